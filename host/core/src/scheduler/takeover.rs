//! Giving the task of a worker whose quota is spent to one of its fallbacks.

use std::time::Duration;

use super::again;
use crate::mail::{Draft, messages, turns};
use crate::prelude::*;
use crate::records::{dispatches, events};
use crate::workers::{fallback, reports};

/// A task goes back to an earlier agent of its list only if its own is limited for this long. Otherwise two that are
/// refused now and then could pass it to and fro.
const LONG_LIMIT: Duration = Duration::from_secs(5 * 60);

/// The launch may be limited, or another agent's limit may have ended.
pub(crate) fn judge(cx: &mut Cx, id: &LaunchId) -> Result<()> {
    let is_limited = |it: &LaunchRecord| it.pause().is_some_and(|it| it.is_limit()) && !it.stop_ordered;
    let Some(launch) = LAUNCHES.get(cx.tx, id)?.filter(is_limited) else { return Ok(()) };
    let has_fallback = |it: &DispatchRecord| {
        it.is_active() && it.checking_since.is_none() && !it.requested.fallback.is_empty()
    };
    let Some(dispatch) = dispatches::of_launch(cx, &launch)?.filter(has_fallback) else { return Ok(()) };
    let Some(machine) = MACHINES.get(cx.tx, &dispatch.machine)? else { return Ok(()) };
    cx.keep();
    let Err(error) = take_over(cx, &machine, &launch, dispatch) else { return Ok(()) };
    // It stays limited, and so goes on by itself.
    cx.discard();
    events::refusal(cx, &machine, machine.origin(), None, WorkerStart::VERB, &error)
}

fn take_over(
    cx: &mut Cx,
    machine: &MachineRecord,
    launch: &LaunchRecord,
    mut dispatch: DispatchRecord,
) -> Result<()> {
    let recorded =
        STARTS.get(cx.tx, &dispatch.task)?.filter(|_| dispatch.unattended).map(|start| start.asker);
    let Some(asker) = recorded.or(dispatch.asker.clone()) else { return Ok(()) };
    let (caller, task) = (asker.recall(cx)?, TASKS.linked(cx.tx, &dispatch.task)?);
    let mut how = again::settings(cx, &caller, &task, Again::Work)?;
    let own = how.agents.first;
    let is_long = launch.pause().and_then(|it| it.until()).is_some_and(|until| until > cx.now + LONG_LIMIT);
    let Some(next) =
        fallback::choose(cx, &how, &machine.id)?.filter(|next| *next > own || *next < own && is_long)
    else {
        return Ok(());
    };
    how.agents.first = next;
    let [from, to] = [own, next].map(|place| fallback::all(&how.call)[place].clone());
    let unread = turns::take_unread(cx, launch)?;
    if !unread.is_empty() {
        again::add_feedback(
            cx,
            &task,
            format!("This mail came for the agent that had the task before you.\n{unread}"),
            false,
        )?;
    }
    let why = format!("the quota of {from} is spent, and {to} takes over");
    dispatch.is_taken_over = true;
    dispatch.end(cx, machine, Ending::Stopping(why.clone()), Move::Held)?;
    let data = json!({"taskId": task.id, "dispatchId": dispatch.id, "from": from, "to": to});
    events::log(cx, machine, EventKind::WorkerTakenOver, Some(&task.run), data)?;
    // Whoever started it by hand knows it by its dispatch.
    if !dispatch.unattended {
        let draft = Draft {
            subject: format!("Worker is replaced: {}", task.label),
            body: format!(
                "{} has ended: {why}.\nSee the next one: towline dispatch-show --task {}",
                dispatch.id, task.id
            ),
            ..reports::on_behalf(machine, &dispatch, MessageType::Status)
        };
        messages::post(cx, draft, reports::coordinator_of(cx, &dispatch)?)?;
    }
    again::start(cx, &caller, &task.id, how, &[])
}
