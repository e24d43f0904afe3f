//! The pull requests that `run-link` has attached to a run which is not for an issue.

use towline_proto::forge::{ForgeAnswer, ForgeQuery, Pull, PullState, Reading};
use towline_proto::landing::{Branch, LandingQuery};

use crate::auth::Caller;
use crate::github::prompt;
use crate::mail::{Draft, Notice, messages, recipients};
use crate::prelude::*;
use crate::records::machines;
use crate::scheduler::timers::Timers;
use crate::workers::environments;

pub(crate) const MOST: usize = 100;

fn holder(link: &LinkedPull) -> String {
    format!("{} pull {}", link.run, link.seq)
}

/// With the logins that the host's config allows.
pub(crate) fn reading(cx: &Cx, branch: Branch, reading: Reading) -> LandingQuery {
    let allow = cx.host.config.github.as_ref().map(|it| it.allow.clone()).unwrap_or_default();
    LandingQuery::Forge { branch, query: ForgeQuery::Read(Reading { allow, ..reading }) }
}

/// Attaching one again gives it the caller's present token.
pub(crate) fn add(cx: &mut Cx, caller: &Caller, run: &RunId, folder: String, pull: Pull) -> Result<()> {
    let all = LINKED_PULLS.within(run).all(cx.tx)?;
    let earlier = all.iter().find(|it| (&it.pull.repo, it.pull.number) == (&pull.repo, pull.number)).cloned();
    if earlier.is_none() && all.len() >= MOST {
        return Err(Error::invalid(format!("a run follows up to {MOST} open pull requests")));
    }
    let seen = earlier.as_ref().map(|it| it.seen.clone()).unwrap_or_default();
    let mut link = LinkedPull {
        run: run.clone(),
        seq: cx.next_seq()?,
        asker: RecordedCaller::of(caller),
        folder,
        pull,
        seen,
        is_failing: false,
    };
    link.asker.environment =
        environments::hold(cx, caller, &holder(&link), std::slice::from_ref(&caller.machine))?;
    LINKED_PULLS.put(cx.tx, In(run, link.seq), &link);
    cx.host.memory.get_mut::<Timers>().pulls = Some(cx.now);
    earlier.map_or(Ok(()), |earlier| remove(cx, earlier))
}

fn remove(cx: &mut Cx, mut link: LinkedPull) -> Result<()> {
    LINKED_PULLS.delete(cx.tx, In(&link.run, link.seq));
    let holder = holder(&link);
    environments::release(cx, &mut link.asker, &holder)
}

/// Those of open runs. Any other is removed.
pub(super) fn open(cx: &mut Cx) -> Result<Vec<LinkedPull>> {
    let mut open = Vec::new();
    for link in LINKED_PULLS.whole().all(cx.tx)? {
        let is_open = RUNS.get(cx.tx, &link.run)?.is_some_and(|run| run.closed_at.is_none());
        match is_open && MACHINES.get(cx.tx, &link.asker.machine)?.is_some() {
            true => open.push(link),
            false => remove(cx, link)?,
        }
    }
    Ok(open)
}

pub(super) fn question(cx: &Cx, LinkedPull { pull, folder, asker, seen, .. }: &LinkedPull) -> LandingQuery {
    let asked = Reading {
        repo: Some(pull.repo.clone()),
        number: pull.number,
        seen: seen.clone(),
        ..Reading::default()
    };
    reading(
        cx,
        Branch { repo: folder.clone(), name: String::new(), environment: asker.environment.clone() },
        asked,
    )
}

pub(super) fn hear(cx: &mut Cx, mut link: LinkedPull, answer: Result<ForgeAnswer>) -> Result<()> {
    let Some(run) = RUNS.get(cx.tx, &link.run)? else { return Ok(()) };
    let (host, name) = (machines::host(cx)?, format!("{}#{}", link.pull.repo, link.pull.number));
    let tell = |cx: &mut Cx, draft| messages::post(cx, draft, recipients::run(&run)).map(drop);
    let news = match answer {
        Ok(ForgeAnswer::News { news, .. }) => news,
        Err(error) if !link.is_failing => {
            LINKED_PULLS.put(
                cx.tx,
                In(&link.run, link.seq),
                &LinkedPull { is_failing: true, ..link.clone() },
            );
            return tell(
                cx,
                Notice::new(
                    "pull_unreadable",
                    format!("{name} cannot be read"),
                    one_line(&error.message, 2000),
                )
                .draft(&host),
            );
        }
        _ => return Ok(()),
    };
    let mut is_changed = std::mem::take(&mut link.is_failing);
    for remark in news.remarks.iter().filter(|it| link.seen.insert(it.key())) {
        tell(
            cx,
            prompt::as_mail(Draft::notice(host.origin(), MessageType::Escalation), &link.pull.repo, remark),
        )?;
        is_changed = true;
    }
    if news.state == PullState::Closed {
        tell(
            cx,
            Notice::new("pull_closed", format!("{name} was closed without a merge"), link.pull.url.clone())
                .draft(&host),
        )?;
    }
    match news.state {
        PullState::Open if is_changed => LINKED_PULLS.put(cx.tx, In(&link.run, link.seq), &link),
        PullState::Open => {}
        _ => remove(cx, link)?,
    }
    Ok(())
}
