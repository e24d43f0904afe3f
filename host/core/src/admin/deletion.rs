//! Deleting records with all that belongs to them.

use crate::auth::Caller;
use crate::landing;
use crate::mail::{leases, questions, turns};
use crate::prelude::*;
use crate::records::orders::Unstored;
use crate::records::{dispatches, launches, members};
use crate::scheduler::queue;
use crate::workers::{approvals, launching, reports};

pub(crate) fn remove_machine(cx: &mut Cx, caller: &Caller, machine: &MachineRecord) -> Result<()> {
    for dispatch in dispatches::active(cx, &machine.id)? {
        reports::orphaned(cx, caller, machine, dispatch)?;
    }
    for mut launch in launches::open_on(cx, &machine.id)? {
        approvals::close(cx, &mut launch, None)?;
        leases::withdraw(cx, &launch.id, |_| true)?;
        turns::close(cx, &mut launch, None, false)?;
        launch.save(cx);
    }
    for actor in ACTORS.whole().all(cx.tx)?.iter().filter(|actor| actor.machine == machine.id) {
        questions::withdraw(cx, &actor.id)?;
        launching::remove_actor(cx, actor)?;
    }
    members::void_invitations(cx, |invitation| invitation.made_on == machine.id)?;
    delete_machine(cx, machine)
}

/// For one that has no actors.
pub(crate) fn delete_machine(cx: &mut Cx, machine: &MachineRecord) -> Result<()> {
    MACHINES_BY_NAME.delete(cx.tx, &machine.name);
    MACHINES_BY_AGE.delete(cx.tx, machine.seq);
    delete_owned(cx.tx, Owner::Machine, &machine.id)?;
    cx.memory_mut::<Unstored>().retain(|(to, _), _| *to != machine.id);
    cx.host.effects.changed_machines.insert(machine.id.clone());
    cx.host.effects.removed_machines.insert(machine.id.clone());
    cx.output(Output::HangUp { machine: machine.id.clone() });
    cx.changed(&machine.id);
    super::hosting::forget(cx, &machine.id)
}

/// Deletes a run's tasks and dispatches, and the output of their workers that have ended.
pub(crate) fn delete_work(cx: &mut Cx, run: &RunId) -> Result<()> {
    for dispatch in DISPATCHES.listed(cx.tx, dispatches::within(run, None))? {
        match dispatch.own_process(cx)? {
            Some(mut launch) if launch.has_ended() => launch.free(cx)?,
            _ => dispatch.delete_secrets(cx)?,
        }
        // Its title is its task's.
        if let Some(actor) = ACTORS.get(cx.tx, &dispatch.assignee)?.filter(|actor| actor.started_as_worker) {
            ActorRecord { title: None, ..actor }.save(cx)?;
        }
        dispatch.delete(cx)?;
    }
    queue::clear(cx, run)?;
    for GateRecord { seq, gate } in GATES.listed(cx.tx, GATES_OF.within(run))? {
        GATES.delete(cx.tx, &gate.id);
        PENDING.delete(cx.tx, seq);
    }
    for task in TASKS.listed(cx.tx, TASKS_BY_RUN.within(run))? {
        landing::queue::forget(cx, &task.id)?;
        task.give_up_name(cx)?;
        task.unlist_from(cx, task.phase);
        cx.host.effects.tasks.insert(task.id.clone());
        delete_owned(cx.tx, Owner::Task, &task.id)?;
    }
    delete_owned(cx.tx, Owner::Work, run)
}

pub(crate) fn delete_run(cx: &mut Cx, run: &RunRecord) -> Result<()> {
    run.unlist(cx.tx);
    cx.changed(&run.coordinator);
    delete_owned(cx.tx, Owner::Run, &run.id)
}

/// Deletes a run's mail, or with no run all mail.
pub(crate) fn delete_mail(cx: &mut Cx, run: Option<&RunId>) -> Result<()> {
    for id in MAILBOXES.whole().all(cx.tx)? {
        let record = MESSAGES.linked(cx.tx, &id)?;
        if run.is_none() || record.message.run_id.as_ref() == run {
            leases::fence(cx, &record.mailbox)?;
            record.delete(cx)?;
        }
    }
    Ok(())
}
