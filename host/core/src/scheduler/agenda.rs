//! Working through the effects that rules have left, before the same commit. It keeps a queue of ready tasks for
//! each machine, makes a recorded start when a slot is free, releases what has settled, and judges each run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use towline_proto::work::Variable;

use super::release::{self, release_after_turn};
use super::timers::Timers;
use super::{progress, queue, run_budgets, stalls, takeover};
use crate::auth::{Caller, access};
use crate::prelude::*;
use crate::records::{dispatches, events, launches, links};
use crate::work::attendance;
use crate::workers::recorded::Variables;
use crate::workers::{budgets, capacity, continuing, environments, fallback, moving, quotas};

/// Does all that is due. False if nothing was.
pub(crate) fn catch_up(cx: &mut Cx) -> Result<bool> {
    let mut has_worked = false;
    while step(cx)? {
        has_worked = true;
    }
    Ok(has_worked)
}

fn step(cx: &mut Cx) -> Result<bool> {
    if let Some(id) = cx.host.effects.ended_dispatches.pop_first() {
        follow_dispatch(cx, &id)?;
    } else if let Some(id) = cx.host.effects.changed_machines.pop_first() {
        follow_machine(cx, id)?;
    } else if let Some(id) = cx.host.effects.tasks.pop_first() {
        if cx.memory::<Timers>().paused_until.is_some() {
            moving::cancel(cx, &id, "every worker was stopped")?;
        }
        moving::follow(cx, &id)?;
        queue::follow_task(cx, &id)?;
    } else if let Some(start) = next_in_line(cx)? {
        attempt(cx, start)?;
    } else if let Some(id) = cx.host.effects.launches.pop_first() {
        release_after_turn(cx, &id)?;
        stalls::judge(cx, &id)?;
        takeover::judge(cx, &id)?;
    } else if let Some(id) = cx.host.effects.runs.pop_first() {
        run_budgets::judge(cx, &id)?;
        progress::judge(cx, &id)?;
    } else if let Some(id) = cx.host.effects.holders.pop_first() {
        attendance::review(cx, &id)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// A machine came, went or was given another cap, or one of its quotas was spent or reset.
fn follow_machine(cx: &mut Cx, id: MachineId) -> Result<()> {
    if MACHINES.get(cx.tx, &id)?.is_none() {
        cx.host.effects.tasks.extend(START_QUEUE.within(&id).all(cx.tx)?);
    }
    cx.host.effects.tasks.extend(MOVES.whole().all(cx.tx)?.into_iter().map(|it| it.task));
    // Their deadlines are lost with a restart.
    let open = launches::open_on(cx, &id)?;
    cx.host.effects.launches.extend(open.into_iter().map(|launch| launch.id));
    for dispatch in dispatches::active(cx, &id)? {
        cx.host.effects.runs.insert(dispatch.run);
    }
    if let Some(due) = quotas::expire(cx, &id)? {
        cx.memory_mut::<Timers>().quotas.insert(id.clone(), due);
    }
    let watched = progress::watched(cx)?;
    cx.host.effects.runs.extend(watched);
    cx.host.effects.free_machines.insert(id);
    Ok(())
}

/// Releases a worker that has settled, and decides whether its task may be started again.
fn follow_dispatch(cx: &mut Cx, id: &DispatchId) -> Result<()> {
    let Some(mut dispatch) = DISPATCHES.get(cx.tx, id)? else { return Ok(()) };
    if let Some(mut asker) = dispatch.asker.take() {
        environments::release(cx, &mut asker, dispatch.assignee.as_str())?;
        dispatch.save(cx)?;
    }
    budgets::impose(cx, &dispatch)?;
    let task = TASKS.linked(cx.tx, &dispatch.task)?;
    if task.status == TaskStatus::Ready
        && task.dispatch.as_ref() == Some(id)
        && let Some(mut start) = STARTS.get(cx.tx, &task.id)?.filter(|it| it.replaces.as_ref() != Some(id))
    {
        weigh_end(cx, &dispatch, &mut start)?;
        start.save(cx);
    }
    cx.host.effects.launches.extend(stalls::coordinators_launch(cx, &dispatch)?);
    cx.host.effects.holders.insert(RUNS.linked(cx.tx, &dispatch.run)?.coordinator.clone());
    release::if_due(cx, dispatch)
}

/// A dispatch has left its task ready. Only a crash is tried again as it was.
fn weigh_end(cx: &Cx, dispatch: &DispatchRecord, start: &mut StartRecord) -> Result<()> {
    match dispatch.process(cx)? {
        _ if dispatch.worker_state() == WorkerState::Abandoned => {
            start.halted = Some(format!("its worker {} was given up, and may still be running", dispatch.id));
        }
        Some(launch) if launch.stop_ordered => {
            start.halted = Some(format!("its worker {} was closed on purpose", dispatch.id));
        }
        // The next order carries the values again.
        Some(LaunchRecord { failure: Some(why), .. }) if Variable::was_lost(&why) => {}
        Some(LaunchRecord { failure: Some(why), .. }) if dispatch.unattended => {
            start.give_up(&dispatch.machine, &why);
        }
        _ => {}
    }
    Ok(())
}

/// How many workers a machine has, if it can take another now.
fn load_if_free(cx: &Cx, id: &MachineId) -> Result<Option<(u64, MachineRecord)>> {
    let Some(machine) = MACHINES.get(cx.tx, id)?.filter(|_| links::is_online(cx, id)) else {
        return Ok(None);
    };
    let load = capacity::taken(cx, id)?;
    Ok(capacity::has_room(&machine, load).then_some((load, machine)))
}

/// The task that has waited longest for any machine that has a free slot.
fn next_in_line(cx: &mut Cx) -> Result<Option<StartRecord>> {
    if cx.memory::<Timers>().paused_until.is_some() {
        return Ok(None);
    }
    let mut heads = Vec::new();
    for machine in std::mem::take(&mut cx.host.effects.free_machines) {
        if let Some(task) = START_QUEUE.within(&machine).first(cx.tx, 1)?.pop()
            && load_if_free(cx, &machine)?.is_some()
        {
            heads.push(STARTS.linked(cx.tx, &task)?);
            cx.host.effects.free_machines.insert(machine);
        }
    }
    Ok(heads.into_iter().min_by_key(|start| start.seq))
}

/// Makes the recorded call on the least loaded of its machines. A refusal rules that machine out.
fn attempt(cx: &mut Cx, mut start: StartRecord) -> Result<()> {
    if start.takers(cx)? != start.queued_on || continuing::must_wait(cx, &start)? {
        // This takes it out of the queues in which it no longer belongs.
        start.save(cx);
        return Ok(());
    }
    let free = start.queued_on.iter().filter_map(|id| load_if_free(cx, id).transpose());
    let free = free.collect::<Result<Vec<_>>>()?;
    let Some((_, machine)) = free.into_iter().min_by_key(|(load, _)| *load) else {
        return Err(cx.tx.fail(start.task.as_str(), "it is in the queue of a machine that it does not name"));
    };
    let place = fallback::choose(cx, &start.launching, &machine.id)?.unwrap_or_default();
    if std::mem::replace(&mut start.launching.agents.first, place) != place {
        start.save(cx);
    }
    let (caller, task, call) = match recall(cx, &start, &machine) {
        Ok(recalled) => recalled,
        Err(error) => {
            start.halted = Some(error.message);
            start.save(cx);
            return Ok(());
        }
    };
    cx.keep();
    let launch = AssertUnwindSafe(|| continuing::start(cx, &caller, task, &call, &start.launching));
    // The start would be made again after a crash, so a bug must be a refusal.
    let bug = |_| Err(Error::new(Code::StoreFailed, "the host met a bug; its log has more"));
    let Err(error) = catch_unwind(launch).unwrap_or_else(bug) else { return Ok(()) };
    cx.discard();
    let (origin, address) = (caller.origin.clone(), Some(caller.address.as_str()));
    events::refusal(cx, &caller.machine, origin, address, WorkerStart::VERB, &error)?;
    start.give_up(&machine.id, &[vec![error.message], error.data.next_steps].concat().join(". "));
    start.save(cx);
    Ok(())
}

/// Who asked, with the rights that they have now, and the call as they would type it.
fn recall(
    cx: &Cx,
    start: &StartRecord,
    machine: &MachineRecord,
) -> Result<(Caller, TaskRecord, WorkerStart)> {
    if start.epoch != cx.host.restore_epoch {
        return Err(Error::forbidden("the host was restored, and the task may have run since the backup"));
    }
    let caller = start.asker.recall(cx)?;
    access::require_role(&caller, WorkerStart::VERB, WorkerStart::EFFECT)?;
    let task = start.task_for(cx, &caller)?;
    let mut call = fallback::with_agent(cx, &start.launching.call, start.launching.agents.first)?;
    call.env = cx.memory::<Variables>().get(&task.id, &call.env).map_err(|lost| {
        Error::invalid(format!(
            "the host restarted and no longer has the value of {}; those of --env are only in memory",
            lost.join(", ")
        ))
    })?;
    (call.on, call.retry_of) = (Some(machine.name.to_string()), task.dispatch.clone());
    Ok((caller, task, call))
}
