//! Runs.

use std::collections::BTreeMap;

use crate::prelude::*;

impl RunRecord {
    pub(crate) fn view(&self, cx: &Cx) -> Result<Run> {
        Ok(Run {
            id: self.id.clone(),
            objective: OBJECTIVES.linked(cx.tx, &self.id)?,
            coordinator_handle: self.coordinator_handle.clone(),
            consumer_generation: self.generation,
            created_at: self.created_at,
            updated_at: self.updated_at,
            closed_at: self.closed_at,
            outcome: self.outcome.clone(),
        })
    }

    pub(crate) fn save(&mut self, cx: &mut Cx) {
        self.updated_at = cx.now;
        RUNS.put(cx.tx, &self.id, self);
    }
}

/// A new run of `machine`'s member, which is saved when it is handed to its coordinator.
pub(crate) fn record(
    cx: &mut Cx,
    machine: &MachineRecord,
    coordinator: &ActorRecord,
    objective: &String,
) -> Result<RunRecord> {
    let run = RunRecord {
        id: RunId::mint(cx.random()),
        seq: cx.next_seq()?,
        owner: machine.member.clone(),
        made_on: machine.id.clone(),
        coordinator: coordinator.id.clone(),
        coordinator_handle: coordinator.address(),
        generation: 1,
        created_at: cx.now,
        updated_at: cx.now,
        closed_at: None,
        outcome: None,
        shares: BTreeMap::new(),
        project: None,
    };
    OBJECTIVES.put(cx.tx, &run.id, objective);
    RUNS_BY_AGE.put(cx.tx, run.seq, &run.id);
    Ok(run)
}

pub(crate) fn not_found(id: &RunId) -> Error {
    Error::new(Code::RunNotFound, format!("no run {} is in view", clipped(id.as_str(), 80)))
        .next("towline run-list")
}

/// The runs that an actor coordinates, oldest first.
pub(crate) fn held_by(cx: &Cx, actor: &ActorId) -> Result<Vec<RunId>> {
    RUNS_BY_COORDINATOR.within(actor).all(cx.tx)
}
