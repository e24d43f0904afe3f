//! Releasing the workers that the host started, once they have settled.

use std::time::Duration;

use super::timers::Timers;
use crate::prelude::*;
use crate::records::dispatches;

/// How long an agent that has reported gets to end its turn. Some tell only then what it has used.
const LAST_WORDS: Duration = Duration::from_secs(15);

pub(crate) fn if_due(cx: &mut Cx, mut dispatch: DispatchRecord) -> Result<()> {
    let launch = dispatch.process(cx)?;
    let is_due = match dispatch.terminal_state() {
        // Abandoning promises to leave the process alone.
        TerminalState::Reclaimable if dispatch.worker_state() == WorkerState::Abandoned => {
            TASKS.linked(cx.tx, &dispatch.task)?.is_settled()
        }
        TerminalState::Reclaimable => true,
        TerminalState::ReleasePending => launch.as_ref().is_some_and(|launch| !launch.stop_ordered),
        _ => false,
    };
    if !dispatch.unattended || !is_due {
        return Ok(());
    }
    let actor = ACTORS.get(cx.tx, &dispatch.assignee)?;
    let is_own_agent = actor.is_some_and(|actor| actor.agent.is_some() && actor.started_as_worker);
    let in_turn =
        launch.filter(|launch| is_own_agent && launch.activity == Activity::Working && !launch.has_ended());
    // A clock that was set back must not draw it out.
    let reported = dispatch.report().and(dispatch.view().completed_at).filter(|at| *at <= cx.now);
    let Some((launch, due)) = in_turn.zip(reported.map(|at| at + LAST_WORDS).filter(|due| *due > cx.now))
    else {
        return dispatch.release(cx);
    };
    cx.memory_mut::<Timers>().agents.insert(launch.id.clone(), due);
    // It keeps its slot meanwhile.
    dispatch.set_release(Release::Pending);
    dispatch.save(cx)
}

/// This launch's turn is over, or its time for that may be.
pub(crate) fn release_after_turn(cx: &mut Cx, id: &LaunchId) -> Result<()> {
    let actor =
        LAUNCHES.get(cx.tx, id)?.map(|launch| ACTORS.get(cx.tx, &launch.actor)).transpose()?.flatten();
    let dispatch = actor.map(|actor| dispatches::latest(cx, &actor)).transpose()?.flatten();
    dispatch.map_or(Ok(()), |dispatch| if_due(cx, dispatch))
}
