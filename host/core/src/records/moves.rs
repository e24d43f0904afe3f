//! Moves that are under way, and the places that a dispatch has left behind.

use super::dispatches;
use crate::prelude::*;

impl MoveRecord {
    pub(crate) fn save(&self, cx: &mut Cx) {
        MOVES.put(cx.tx, &self.task, self);
        cx.host.effects.tasks.insert(self.task.clone());
        cx.changed(&self.task);
    }

    /// Whether the new process is known not to have been let start.
    pub(crate) fn can_be_called_off(&self, cx: &Cx) -> Result<bool> {
        self.launch.as_ref().map_or(Ok(true), |launch| Ok(BASE_TRANSFERS.get(cx.tx, launch)?.is_some()))
    }
}

pub(crate) fn of(cx: &Cx, dispatch: &DispatchRecord) -> Result<Option<MoveRecord>> {
    Ok(MOVES.get(cx.tx, &dispatch.task)?.filter(|it| it.dispatch == dispatch.id && dispatch.is_active()))
}

pub(crate) fn is_moving(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    dispatches::latest(cx, actor)?.map_or(Ok(false), |dispatch| Ok(of(cx, &dispatch)?.is_some()))
}

/// The move that has ordered this launch, and waits for it.
pub(crate) fn awaiting(cx: &Cx, dispatch: &DispatchId, launch: &LaunchId) -> Result<Option<MoveRecord>> {
    let record = DISPATCHES.get(cx.tx, dispatch)?.map(|it| of(cx, &it)).transpose()?;
    Ok(record.flatten().filter(|it| it.launch.as_ref() == Some(launch)))
}

/// The dispatch that has this launch among its other places.
pub(crate) fn with_other_place(cx: &Cx, launch: &LaunchRecord) -> Result<Option<DispatchRecord>> {
    let actor = ACTORS.get(cx.tx, &launch.actor)?.filter(|it| it.launch.as_ref() != Some(&launch.id));
    let Some(latest) = DISPATCHES.find(cx.tx, actor.and_then(|it| it.dispatch))? else { return Ok(None) };
    let has_it = |it: &DispatchRecord| it.other_places.iter().any(|place| place.launch == launch.id);
    Ok(dispatches::of_task(cx, &latest.task)?.into_iter().find(has_it))
}
