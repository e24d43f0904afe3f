use crate::auth::{Caller, lookup};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::github::{polling, posts, threads};
use crate::prelude::*;
use crate::records::events;

const PATIENCE_MS: u64 = 25_000;

/// The thread of the run that the caller coordinates.
fn thread(cx: &Cx, caller: &Caller) -> Result<Thread> {
    if lookup::current_run(cx, caller)?.is_none() && caller.dispatch(cx)?.is_some() {
        return Err(Error::forbidden(
            "only a run's coordinator speaks for it on GitHub, and you are a worker",
        )
        .next("Tell your coordinator: towline send --subject \"…\""));
    }
    let run = lookup::coordinated_run(cx, caller, None)?;
    run.require_open()?;
    THREADS
        .get(cx.tx, &run.id)?
        .ok_or_else(|| Error::new(Code::RunNotLinked, format!("{} is not for a GitHub issue", run.id)))
}

fn comment(cx: &mut Cx, caller: &Caller, thread: &Thread, number: u64, body: &str) -> Next<CommentIssue> {
    let id = posts::queue(cx, thread, number, &caller.request_id, body)?;
    events::log(cx, caller, EventKind::GithubComment, Some(&thread.run), json!({"number": number}))?;
    posted(cx, &Progress::Post(id), &Wakeup::Changed)
}

fn posted(cx: &Cx, progress: &Progress, wakeup: &Wakeup) -> Next<CommentIssue> {
    let Progress::Post(id) = *progress else { return Err(progress.unfit()) };
    let reply = posts::view(cx, id)?;
    if reply.state == PostState::Posted || wakeup.is_timeout() {
        return Ok(Step::Done(reply));
    }
    Ok(Step::watch(posts::topic(id), PATIENCE_MS).remembering(Progress::Post(id)))
}

impl Flow for CommentIssue {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let thread = thread(cx, caller)?;
        comment(cx, caller, &thread, thread.issue, &self.body)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        posted(cx, progress, &wakeup)
    }
}

impl Flow for CommentPr {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let thread = thread(cx, caller)?;
        let pull = thread.pull.ok_or_else(|| {
            Error::new(Code::RunNotLinked, format!("{} has no pull request", thread.run))
                .next("towline run-link --pr NUMBER")
        })?;
        comment(cx, caller, &thread, pull, &self.body)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        posted(cx, progress, &wakeup)
    }
}

/// The number of a pull request that `thread` may have.
fn pull_for(cx: &Cx, thread: &Thread, given: &str) -> Result<u64> {
    let repo = &thread.repo;
    let lower = given.to_ascii_lowercase();
    let number = lower.split_once(&format!("/{repo}/pull/")).map_or(&*lower, |(_, number)| number);
    let number = number.trim_start_matches('#').trim_end_matches('/').parse().map_err(|_| {
        Error::invalid(format!(
            "{:?} is not the number or URL of a pull request in {repo}",
            clipped(given, 200)
        ))
    })?;
    match threads::of_pull(cx, repo, number)? {
        Some(other) if other.run != thread.run => {
            Err(Error::forbidden(format!("{repo}#{number} is attached to another open run")))
        }
        _ => Ok(number),
    }
}

/// GitHub is asked first: an issue's number would let `comment-pr` write on any thread.
impl Flow for RunLink {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let thread = thread(cx, caller)?;
        let (number, Seq(id)) = (pull_for(cx, &thread, &self.pr)?, cx.next_seq()?);
        polling::probe(cx, id, &thread.repo, number)?;
        Ok(Step::watch(polling::probe_topic(id), PATIENCE_MS).remembering(Progress::Probe(id, thread.run)))
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let Progress::Probe(id, run) = progress else { return self.start(cx, caller) };
        let found = polling::probed(cx, *id);
        let mut thread = thread(cx, caller)?;
        let (repo, pr) = (thread.repo.to_string(), pull_for(cx, &thread, &self.pr)?);
        let unconfirmed = |why: &str| {
            Error::new(
                Code::GithubFailed,
                format!("cannot confirm that {repo}#{pr} is a pull request: {why}"),
            )
        };
        match found.filter(|_| thread.run == *run) {
            Some(found) => found.map_err(|failure| unconfirmed(&failure.message))?,
            None if wakeup.is_timeout() => return Err(unconfirmed("GitHub has not answered")),
            None => return self.start(cx, caller),
        }
        thread.pull = Some(pr);
        thread.save(cx);
        events::log(cx, caller, EventKind::RunLinked, Some(&thread.run), json!({"pr": pr}))?;
        Ok(Step::Done(RunLinkReply { run_id: thread.run, repo, issue: thread.issue, pr }))
    }
}
