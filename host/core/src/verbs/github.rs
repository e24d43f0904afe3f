use towline_proto::forge::{ForgeAnswer, Reading};
use towline_proto::github::RepoName;
use towline_proto::landing::Branch;
use towline_proto::work::Query;

use crate::auth::{Caller, agents, lookup};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::github::{polling, posts, threads};
use crate::prelude::*;
use crate::pulls::links;
use crate::pulls::polling::forge_answer;
use crate::records::events;
use crate::workers::environments;
use crate::workers::placement::search;

const PATIENCE_MS: u64 = 25_000;

fn own_run(cx: &Cx, caller: &Caller) -> Result<RunRecord> {
    if lookup::current_run(cx, caller)?.is_none() && caller.dispatch(cx)?.is_some() {
        return Err(Error::forbidden(
            "only a run's coordinator speaks for it on GitHub, and you are a worker",
        )
        .next("Tell your coordinator: towline send --subject \"…\""));
    }
    let run = lookup::coordinated_run(cx, caller, None)?;
    run.require_open().map(|()| run)
}

/// The thread of the run that the caller coordinates.
fn thread(cx: &Cx, caller: &Caller) -> Result<Thread> {
    let run = own_run(cx, caller)?;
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
        let pull = self.pr.or(thread.pull).filter(|it| thread.pulls().contains(it)).ok_or_else(|| {
            let which = self.pr.map(|number| format!(" #{number}")).unwrap_or_default();
            Error::new(Code::RunNotLinked, format!("{} has no pull request{which}", thread.run))
                .next("towline run-link --pr NUMBER")
        })?;
        comment(cx, caller, &thread, pull, &self.body)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        posted(cx, progress, &wakeup)
    }
}

/// From a number or a URL, which also names a repository.
fn parse(given: &str) -> Result<(Option<RepoName>, u64)> {
    let parsed = || match given.trim().split_once("/pull/") {
        Some((before, rest)) => {
            let start = before[..before.rfind('/')?].rfind('/').map_or(0, |at| at + 1);
            Some((
                Some(before[start..].to_owned().try_into().ok()?),
                rest.split(['/', '#', '?']).next()?.parse().ok()?,
            ))
        }
        None => Some((None, given.trim().trim_start_matches('#').trim_end_matches('/').parse().ok()?)),
    };
    parsed().ok_or_else(|| {
        Error::invalid(format!("{:?} is not the number or URL of a pull request", clipped(given, 200)))
    })
}

/// The number of a pull request that `thread` may have.
fn pull_for(cx: &Cx, thread: &Thread, given: &str) -> Result<u64> {
    let (repo, (named, number)) = (&thread.repo, parse(given)?);
    if named.is_some_and(|it| it != *repo) {
        return Err(Error::invalid(format!("{:?} is not a pull request in {repo}", clipped(given, 200))));
    }
    if thread.earlier_pulls.len() >= links::MOST {
        return Err(Error::invalid(format!("a run follows up to {} pull requests", links::MOST)));
    }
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
        let Some(thread) = THREADS.get(cx.tx, &own_run(cx, caller)?.id)? else {
            let (repo, number) = parse(&self.pr)?;
            let branch = Branch {
                repo: checkout(cx, caller)?,
                name: String::new(),
                environment: environments::given(cx, caller, &caller.machine.id)?,
            };
            let query = links::reading(cx, branch, Reading { repo, number, ..Reading::default() });
            return Ok(Step::ask(caller.machine.id.clone(), Query::Landing { query }));
        };
        environments::decline(cx, caller)?;
        let (number, Seq(id)) = (pull_for(cx, &thread, &self.pr)?, cx.next_seq()?);
        polling::probe(cx, id, &thread.repo, number)?;
        Ok(Step::watch(polling::probe_topic(id), PATIENCE_MS).remembering(Progress::Probe(id, thread.run)))
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if matches!(wakeup, Wakeup::Answered(_)) {
            return link(cx, caller, forge_answer(wakeup.answer(Some))?).map(Step::Done);
        }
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
        (thread.earlier_pulls, thread.pull) =
            (thread.pulls().into_iter().filter(|it| *it != pr).collect(), Some(pr));
        thread.save(cx);
        events::log(cx, caller, EventKind::RunLinked, Some(&thread.run), json!({"pr": pr}))?;
        Ok(Step::Done(RunLinkReply { run_id: thread.run, repo, issue: Some(thread.issue), pr }))
    }
}

/// A restricted agent has only its own folder.
fn checkout(cx: &Cx, caller: &Caller) -> Result<String> {
    let folder = match agents::restriction(cx, caller)? {
        Some(_) => search::own_folder(cx, caller)?,
        None => caller.context.project.clone(),
    };
    folder.ok_or_else(|| {
        Error::new(Code::RepoNotFound, "run this in the repository that the pull request is for")
    })
}

/// For a run that is not for an issue.
fn link(cx: &mut Cx, caller: &Caller, answer: ForgeAnswer) -> Result<RunLinkReply> {
    let pull = match answer {
        ForgeAnswer::News { pull, .. } | ForgeAnswer::Opened { pull } => pull,
        ForgeAnswer::Later { why } => return Err(Error::new(Code::GithubFailed, why)),
    };
    let run = own_run(cx, caller)?.id;
    let reply =
        RunLinkReply { run_id: run.clone(), repo: pull.repo.to_string(), issue: None, pr: pull.number };
    let folder = checkout(cx, caller)?;
    links::add(cx, caller, &run, folder, pull)?;
    events::log(cx, caller, EventKind::RunLinked, Some(&run), json!({"pr": reply.pr})).map(|()| reply)
}
