//! Checks that every record can be read and agrees with its indexes, and that nothing waits in silence.

use super::scan::{self, sound};
use crate::prelude::*;

const MOST_PROBLEMS: usize = 100;

pub fn verify(tx: &Tx) -> Result<VerifyReply> {
    let mut reply = VerifyReply::default();
    let mut note = |problem: Option<String>| {
        reply.checked += 1;
        reply.problem_count += u64::from(problem.is_some());
        reply.problems.extend(problem.filter(|_| reply.problem_count <= MOST_PROBLEMS as u64));
        Ok(())
    };
    scan::walk(tx, "", |key, bytes| note(check_links(tx, key, bytes)?))?;
    for (key, stored, due) in scan::miscounts(tx)? {
        note(Some(
            stored.map_or(format!("{key} is missing"), |it| {
                format!("{key} is {it}, but its index holds {due}")
            }),
        ))?;
    }
    scan::each(tx, &DISPATCHES, |key, it| {
        note(check_dispatch(tx, &it)?.map(|fault| format!("{key} {fault}")))
    })?;
    scan::each(tx, &RUNS, |key, run| {
        let problem = || format!("{key} has unfinished tasks and no coordinator, and nobody was told");
        note((has_work_for_coordinator(tx, &run)? && !is_attended(tx, &run)?).then(problem))
    })?;
    scan::each(tx, &UNREAD, |key, slot| {
        let is_held = match &slot.mailbox {
            Mailbox::Actor(actor) => is_present(tx, actor)? || sound(tx, &TOLD, actor)? >= Some(slot.seq),
            Mailbox::Run(run) => sound(tx, &RUNS, run)?.map_or(Ok(true), |run| is_attended(tx, &run))?,
        };
        note((!is_held).then(|| format!("{key} has no reader, and nobody was told")))
    })?;
    for slot in scan::stranded_mail(tx)? {
        note(Some(format!("{} was never delivered, and nobody holds it", MESSAGES.key(slot.id))))?;
    }
    Ok(VerifyReply { ok: reply.problem_count == 0, ..reply })
}

fn check_links(tx: &Tx, key: &str, bytes: &[u8]) -> Result<Option<String>> {
    let Some(links) = scan::links(key, bytes) else { return Ok(Some(format!("{key} cannot be read"))) };
    for link in links {
        match link {
            Link::Needs(other) | Link::Entry(other, _) if tx.get_bytes(&other)?.is_none() => {
                return Ok(Some(format!("{key} lacks {other}")));
            }
            Link::IndexOf(target) => return scan::stale(tx, key, &target),
            _ => {}
        }
    }
    Ok(None)
}

/// A worker holds a dispatched task, and no other.
fn check_dispatch(tx: &Tx, dispatch: &DispatchRecord) -> Result<Option<&'static str>> {
    let is_held = |task: TaskRecord| {
        task.status == TaskStatus::Dispatched && task.dispatch.as_ref() == Some(&dispatch.id)
    };
    if dispatch.is_active() != sound(tx, &TASKS, &dispatch.task)?.is_some_and(is_held) {
        return Ok(Some("and its task disagree on whether it is active"));
    }
    let has_gone = has_ended(tx, &dispatch.launch)? || sound(tx, &MACHINES, &dispatch.machine)?.is_none();
    Ok((dispatch.is_active() && has_gone).then_some("holds its task, but its worker has gone"))
}

fn has_work_for_coordinator(tx: &Tx, run: &RunRecord) -> Result<bool> {
    use TaskStatus::{Blocked, Dispatched, Pending, Ready};
    let counts = sound(tx, &TASK_COUNTS, &run.id)?.unwrap_or_default();
    // A worker's report resumes an agent's chat.
    let will_resume = counts.contains_key(&Dispatched)
        && sound(tx, &ACTORS, &run.coordinator)?.is_some_and(|it| it.agent.is_some());
    Ok([Pending, Ready, Blocked, Dispatched].iter().any(|it| counts.contains_key(it)) && !will_resume)
}

fn has_ended(tx: &Tx, launch: &Option<LaunchId>) -> Result<bool> {
    launch
        .as_ref()
        .map_or(Ok(false), |id| Ok(sound(tx, &LAUNCHES, id)?.is_some_and(|launch| launch.has_ended())))
}

fn is_present(tx: &Tx, actor: &ActorId) -> Result<bool> {
    sound(tx, &ACTORS, actor)?.map_or(Ok(false), |actor| Ok(!has_ended(tx, &actor.launch)?))
}

/// Whether a run has a coordinator, needs none, or is known to have none.
fn is_attended(tx: &Tx, run: &RunRecord) -> Result<bool> {
    Ok(run.closed_at.is_some() || is_present(tx, &run.coordinator)? || sound(tx, &TOLD, &run.id)?.is_some())
}
