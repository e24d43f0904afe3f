//! Making a run, and handing it to a coordinator.

use crate::auth::Caller;
use crate::mail::{leases, loops};
use crate::prelude::*;
use crate::records::{events, runs};

impl RunRecord {
    /// Makes the caller its coordinator, and it the caller's current run.
    pub(crate) fn bind(&mut self, cx: &mut Cx, caller: &Caller) -> Result<()> {
        let mut actor = caller.record(cx)?;
        if let Some(project) = caller.project() {
            for (project, id) in std::mem::take(&mut actor.project_runs) {
                let is_open = RUNS.get(cx.tx, &id)?.is_some_and(|run| run.closed_at.is_none());
                actor.project_runs.extend(is_open.then_some((project, id)));
            }
            actor.project_runs.insert(project, self.id.clone());
        }
        self.hand_to(cx, &mut actor)
    }

    pub(crate) fn hand_to(&mut self, cx: &mut Cx, actor: &mut ActorRecord) -> Result<()> {
        let earlier = ACTORS.get(cx.tx, &self.coordinator)?.filter(|earlier| earlier.id != actor.id);
        if let Some(launch) = earlier.and_then(|earlier| earlier.launch) {
            leases::withdraw(cx, &launch, |mailbox| *mailbox == Mailbox::Run(self.id.clone()))?;
            loops::release_run(cx, self)?;
        }
        TOLD.delete(cx.tx, &self.id);
        cx.changed(&self.coordinator);
        self.relist(cx.tx, |run| {
            (run.coordinator, run.coordinator_handle, run.updated_at) =
                (actor.id.clone(), actor.address(), cx.now);
        })?;
        actor.current_run = Some(self.id.clone());
        actor.save(cx)
    }
}

pub(crate) fn create(cx: &mut Cx, caller: &Caller, objective: &String) -> Result<RunRecord> {
    limits::check("the objective", objective, limits::BODY)?;
    let mut run = runs::record(cx, &caller.machine, &caller.record(cx)?, objective)?;
    run.project = caller.project();
    run.bind(cx, caller)?;
    events::log(cx, caller, EventKind::RunCreated, Some(&run.id), json!({}))?;
    Ok(run)
}

/// A run that is of no repository becomes one of the caller's, as it gets a task there.
pub(crate) fn settle_in(cx: &mut Cx, caller: &Caller, id: &RunId) -> Result<()> {
    let (mut run, mut actor) = (RUNS.linked(cx.tx, id)?, caller.record(cx)?);
    let Some(project) = caller.project().filter(|_| run.project.is_none()) else { return Ok(()) };
    run.project = Some(project.clone());
    run.save(cx);
    if actor.current_run.as_ref() != Some(id) {
        return Ok(());
    }
    actor.project_runs.insert(project, id.clone());
    actor.save(cx)
}
