//! Telling a coordinator that its worker has stopped with no report.
//!
//! The end of a turn is no stall while something is due to start the next one. It is judged again
//! whenever that may have changed, and told at most once.

use std::time::Duration;

use super::timers::Timers;
use crate::mail::questions;
use crate::prelude::*;
use crate::records::{dispatches, runs};
use crate::workers::{evidence, pauses, reports};

/// How long an agent may wait for work in its background, which may be a server that never ends.
const BACKGROUND: Duration = Duration::from_secs(10 * 60);

/// An agent has gone idle with `dispatch` still open. A provider's error is told once, until a turn
/// gets past it: whoever wakes the agent each time would otherwise never stop.
pub(crate) fn turn_ended(
    cx: &mut Cx,
    launch: &mut LaunchRecord,
    mut dispatch: DispatchRecord,
    error: Option<String>,
    background: bool,
) -> Result<()> {
    let was_told = std::mem::replace(&mut dispatch.told_error, error.is_some());
    if was_told != dispatch.told_error {
        dispatch.save(cx)?;
    }
    match error {
        Some(_) if was_told => Ok(()),
        Some(error)
            if let Some(why) = pauses::cause(cx, &dispatch, launch)?.filter(|_| launch.pause().is_none()) =>
        {
            let body = format!(
                "It needs a person: {why}.\nThen: towline resume {}\n\n{}",
                dispatch.id,
                clipped(&error, 4000)
            );
            reports::escalate(cx, &dispatch, "Worker's provider refuses its account", body)
        }
        Some(error) => tell(cx, &dispatch, "Worker's provider gave an error", &clipped(&error, 4000)),
        None => {
            let background_until = background.then(|| cx.now + BACKGROUND);
            launch.idle_turn = Some(IdleTurn { dispatch: dispatch.id, background_until });
            Ok(())
        }
    }
}

/// The agent is at work again, so its next stop is another one. `answered` is set once its provider has.
pub(crate) fn went_on(cx: &mut Cx, mut dispatch: DispatchRecord, answered: bool) -> Result<()> {
    if dispatch.told_idle || (dispatch.told_error && answered) {
        (dispatch.told_idle, dispatch.told_error) = (false, dispatch.told_error && !answered);
        dispatch.save(cx)?;
    }
    Ok(())
}

/// Something has changed for this launch, or time has passed.
pub(crate) fn judge(cx: &mut Cx, id: &LaunchId) -> Result<()> {
    let Some(mut launch) = LAUNCHES.get(cx.tx, id)?.filter(LaunchRecord::is_idle) else { return Ok(()) };
    let Some(IdleTurn { dispatch, background_until }) = launch.idle_turn.clone() else { return Ok(()) };
    let dispatch = DISPATCHES.get(cx.tx, &dispatch)?.filter(|it| it.state == DispatchState::Working);
    let Some(mut dispatch) = dispatch else { return Ok(()) };
    if let Some(until) = background_until.filter(|until| *until > cx.now) {
        cx.memory_mut::<Timers>().agents.insert(id.clone(), until);
        return Ok(());
    }
    if is_waiting(cx, &launch, &dispatch)? {
        return Ok(());
    }
    (launch.idle_turn, dispatch.told_idle) = (None, true);
    cx.host.effects.landings.insert(dispatch.task.clone());
    launch.save(cx);
    dispatch.save(cx)?;
    let mut why = "Its turn has ended.".to_owned();
    if background_until.is_some() {
        why += &format!(
            " What it left in the background still runs, {} minutes later.",
            BACKGROUND.as_secs() / 60
        );
    }
    if let Some(check) = evidence::failed_check(&dispatch) {
        why += &format!(" Its report was refused: the check {}", check.account());
    }
    tell(cx, &dispatch, "Worker stopped without a report", &why)
}

/// When a worker ends, its coordinator may have nothing left to wait for.
pub(crate) fn coordinators_launch(cx: &Cx, worker: &DispatchRecord) -> Result<Option<LaunchId>> {
    let coordinator =
        RUNS.get(cx.tx, &worker.run)?.map(|run| ACTORS.get(cx.tx, &run.coordinator)).transpose()?;
    Ok(coordinator.flatten().and_then(|actor| actor.launch))
}

/// Whether mail, an answer, a check, the end of a pause or a worker of its own is still to come.
fn is_waiting(cx: &Cx, launch: &LaunchRecord, dispatch: &DispatchRecord) -> Result<bool> {
    let mut is_waiting = !LEASES_BY_LAUNCH.within(&launch.id).is_empty(cx.tx)? || launch.stop_ordered;
    is_waiting |= launch.pause().is_some();
    is_waiting |=
        dispatch.checking_since.is_some() || !questions::asked_by(cx, &dispatch.assignee)?.is_empty();
    for run in runs::open_of(cx, &dispatch.assignee)? {
        is_waiting |= !dispatches::active(cx, run)?.is_empty();
    }
    Ok(is_waiting)
}

fn tell(cx: &mut Cx, dispatch: &DispatchRecord, subject: &str, why: &str) -> Result<()> {
    let id = &dispatch.id;
    let body = format!(
        "{why}\nIt is idle and still holds its task.\nRead it: towline worker-read --dispatch {id}\n\
         Wake it: towline send --to dispatch:{id} --subject TEXT"
    );
    reports::escalate(cx, dispatch, subject, body)
}
