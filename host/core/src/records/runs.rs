//! Runs.

use std::collections::BTreeMap;

use towline_proto::store::Direction;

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

    /// Saves it after a change to its coordinator, to whether it is closed, or to its mail once it is.
    pub(crate) fn relist(&mut self, tx: &mut Tx, change: impl FnOnce(&mut Self)) -> Result<()> {
        self.unlist(tx);
        change(self);
        RUNS_BY_AGE.put(tx, self.seq, &self.id);
        RUNS_BY_COORDINATOR.put(tx, In(&self.coordinator, self.seq), &self.id);
        if self.closed_at.is_none() {
            OPEN_RUNS.put(tx, self.seq, &self.id);
            OPEN_RUNS_BY_COORDINATOR.put(tx, In(&self.coordinator, self.seq), &self.id);
        } else {
            let newest = MAILBOXES.within(&self.id).after(tx, None, Direction::Descending, 1)?.pop();
            self.last_mail = newest.map(|(seq, _)| seq);
            self.last_mail.inspect(|seq| CLOSED_RUNS_BY_MAIL.put(tx, In(&self.coordinator, seq), &self.id));
        }
        RUNS.put(tx, &self.id, self);
        Ok(())
    }

    pub(crate) fn unlist(&self, tx: &mut Tx) {
        RUNS_BY_AGE.delete(tx, self.seq);
        RUNS_BY_COORDINATOR.delete(tx, In(&self.coordinator, self.seq));
        OPEN_RUNS.delete(tx, self.seq);
        OPEN_RUNS_BY_COORDINATOR.delete(tx, In(&self.coordinator, self.seq));
        self.last_mail.inspect(|seq| CLOSED_RUNS_BY_MAIL.delete(tx, In(&self.coordinator, seq)));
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
        last_mail: None,
    };
    OBJECTIVES.put(cx.tx, &run.id, objective);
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

/// As [`held_by`], without those that are closed.
pub(crate) fn open_of(cx: &Cx, actor: &ActorId) -> Result<Vec<RunId>> {
    OPEN_RUNS_BY_COORDINATOR.within(actor).all(cx.tx)
}

/// Due once the message `seq` has been added to a mailbox or deleted from it.
pub(crate) fn note_mail(cx: &mut Cx, mailbox: &Mailbox, seq: Seq) -> Result<()> {
    let Mailbox::Run(id) = mailbox else { return Ok(()) };
    let run = RUNS.get(cx.tx, id)?.filter(|run| run.closed_at.is_some() && run.last_mail <= Some(seq));
    run.map_or(Ok(()), |mut run| run.relist(cx.tx, |_| ()))
}
