//! Carrying a running task to another machine: its process is ended, and the same chat is started there. The dispatch
//! and the mailbox stay what they were. Every step follows from the store, so a restart loses none.

pub(crate) mod admission;
mod destination;

use towline_proto::moving::Departure;
use towline_proto::work::Program;

use self::admission::Movable;
use super::{budgets, environments, launching, reports};
use crate::auth::Caller;
use crate::calls::waits;
use crate::mail::{Draft, messages, recipients};
use crate::prelude::*;
use crate::records::{dispatches, events, links, machines, moves};
use crate::transfer::driver;

/// Has the old process ended. Gives what the caller should know.
pub(crate) fn begin(
    cx: &mut Cx,
    caller: &Caller,
    movable: Movable,
    found: Departure,
) -> Result<Vec<Warning>> {
    let permissions = movable.permissions_there(cx, &found);
    let warning =
        permissions.as_deref().filter(|it| *it == "ask" && movable.agent.permissions.is_none()).map(|_| {
            let message =
                "it was started with no --permissions, so on its new machine it has the profile ask".into();
            Warning { code: "permissions_lowered".into(), message }
        });
    let Movable { dispatch, mut launch, to, .. } = movable;
    let mut asker = RecordedCaller::of(caller);
    asker.environment = environments::hold(cx, caller, dispatch.id.as_str(), std::slice::from_ref(&to))?;
    // They stay open as ordinary questions, whose answers come as mail.
    launch.asked.retain(|asked| asked.answered);
    launch.stop(cx)?;
    let data = json!({"taskId": dispatch.task, "dispatchId": dispatch.id, "from": dispatch.machine_name, "to": to.name});
    events::log(cx, caller, EventKind::MoveStarted, Some(&dispatch.run), data)?;
    let (task, id) = (dispatch.task.clone(), dispatch.id.clone());
    DispatchRecord { move_failure: None, told_idle: false, told_error: false, ..dispatch }.save(cx)?;
    let rules = found.rules;
    MoveRecord {
        task,
        dispatch: id,
        asker,
        to: to.id,
        permissions,
        rules,
        launch: None,
        carried: None,
        failure: None,
    }
    .save(cx);
    Ok(Vec::from_iter(warning))
}

/// Takes the next step of the task's move, if it has one and a step is due.
pub(crate) fn follow(cx: &mut Cx, task: &TaskId) -> Result<()> {
    let Some(record) = MOVES.get(cx.tx, task)? else { return Ok(()) };
    let mut dispatch = DISPATCHES.linked(cx.tx, &record.dispatch)?;
    let new = LAUNCHES.find(cx.tx, record.launch.as_ref())?;
    let (Some(actor), Some(old)) = (ACTORS.get(cx.tx, &dispatch.assignee)?, dispatch.process(cx)?) else {
        let why = "its chat was removed";
        return dispatch.cancel(cx, why).and_then(|()| give_up(cx, record, why).map(drop));
    };
    let why = match (&record.failure, new) {
        _ if !dispatch.is_active() => {
            let why = dispatch.last_failure().unwrap_or("it reported first").to_owned();
            return give_up(cx, record, &why).map(drop);
        }
        _ if !old.has_ended() && old.stop_ordered => return Ok(()),
        _ if !old.has_ended() => return give_up(cx, record, "the host was restored").map(drop),
        (Some(why), _) => why.clone(),
        _ if MACHINES.get(cx.tx, &record.to)?.is_none() => "that machine was removed".into(),
        (_, Some(new)) if !new.has_ended() => return Ok(()),
        (_, Some(new)) if new.stop_ordered => {
            let why = "it was stopped on its way to another machine";
            return dispatch.cancel(cx, why).and_then(|()| give_up(cx, record, why).map(drop));
        }
        (_, Some(new)) => {
            new.failure.unwrap_or_else(|| format!("its process {}", new.exit.unwrap_or_default()))
        }
        (_, None) => {
            cx.keep();
            let Err(error) = destination::order(cx, record.clone(), dispatch) else { return Ok(()) };
            cx.discard();
            error.message
        }
    };
    go_back(cx, record, actor, &why)
}

/// Somebody wants the task's process ended, so a move of it is to start no other. The task is set aside.
pub(crate) fn cancel(cx: &mut Cx, task: &TaskId, why: &str) -> Result<()> {
    let dispatch = DISPATCHES.find(cx.tx, MOVES.get(cx.tx, task)?.map(|it| it.dispatch))?;
    dispatch.map_or(Ok(()), |mut dispatch| dispatch.cancel(cx, why))
}

/// Starts the chat again where it was.
fn go_back(cx: &mut Cx, record: MoveRecord, mut actor: ActorRecord, why: &str) -> Result<()> {
    let dispatch = give_up(cx, record, why)?;
    launching::resume(cx, &mut actor, Mode::Chat, None)?;
    let draft = Draft {
        subject: "Go on with your task".into(),
        body: "You were stopped in order to be moved to another machine, and stay here after all. Your folder is as you \
               left it. A command that was running may not have finished. `towline brief` prints your task."
            .into(),
        ..Draft::notice(machines::host(cx)?.origin(), MessageType::Status)
    };
    messages::post(cx, draft, recipients::dispatch(&dispatch))?;
    if waits::is_watched(cx, &dispatch.id) {
        return Ok(());
    }
    let failure = dispatch.move_failure.as_deref().unwrap_or_default();
    let body = format!("It {failure}\nIt goes on where it was, on {}.", dispatch.machine_name);
    reports::escalate(cx, &dispatch, "Worker could not be moved", body)
}

fn give_up(cx: &mut Cx, record: MoveRecord, why: &str) -> Result<DispatchRecord> {
    if let Some(mut new) = LAUNCHES.find(cx.tx, record.launch.as_ref())? {
        new.stop(cx)?;
        new.delete_secrets(cx)?;
    }
    let (mut dispatch, to) =
        (DISPATCHES.linked(cx.tx, &record.dispatch)?, machines::name_of(cx, &record.to)?);
    dispatch.move_failure = Some(format!("was not moved to {to}: {}", clipped(why, 4000)));
    dispatch.save(cx)?;
    let data = json!({"taskId": dispatch.task, "dispatchId": dispatch.id, "to": to});
    events::log(cx, &machines::host(cx)?, EventKind::MoveFailed, Some(&dispatch.run), data)?;
    close(cx, record, &dispatch).map(|()| dispatch)
}

fn close(cx: &mut Cx, mut record: MoveRecord, dispatch: &DispatchRecord) -> Result<()> {
    MOVES.delete(cx.tx, &record.task);
    environments::release(cx, &mut record.asker, dispatch.id.as_str())?;
    cx.host.effects.free_machines.insert(record.to);
    cx.host.effects.task_moved(&dispatch.task, &dispatch.run);
    cx.changed(&dispatch.task);
    Ok(())
}

/// The launch has started on `machine`. If a move waits for it, the dispatch and its chat are that machine's from now on.
pub(crate) fn finish(
    cx: &mut Cx,
    machine: &MachineRecord,
    new: &LaunchRecord,
    mut dispatch: DispatchRecord,
) -> Result<()> {
    let record =
        moves::awaiting(cx, &dispatch.id, &new.id)?.filter(|it| it.carried.is_some() && !new.stop_ordered);
    let (Some(record), Some(old)) = (record, dispatch.process(cx)?) else { return Ok(()) };
    let mut actor = ACTORS.linked(cx.tx, &dispatch.assignee)?;
    actor.earlier_usage = actor.usage(Some(&old));
    let mut actor = destination::chat_there(cx, &record, actor, machine);
    actor.launch = Some(new.id.clone());
    actor.save(cx)?;
    if let Some(agent) = actor.agent {
        CHAT_PROGRAMS.put(cx.tx, &actor.id, &(Program::Agent(agent.into()), new.cwd.clone()));
    }
    old.delete_secrets(cx)?;

    // It is indexed by its machine.
    dispatch.delete(cx)?;
    let arrived = dispatch.other_places.extract_if(.., |place| place.launch == new.id).last();
    let left = OtherPlace {
        machine: std::mem::replace(&mut dispatch.machine, machine.id.clone()),
        machine_name: std::mem::replace(&mut dispatch.machine_name, machine.name.clone()),
        launch: old.id,
        folder: std::mem::replace(&mut dispatch.folder, new.cwd.clone()),
        worktree: std::mem::replace(&mut dispatch.worktree, arrived.and_then(|place| place.worktree)),
        carried: record.carried.clone(),
    };
    let data = json!({"taskId": dispatch.task, "dispatchId": dispatch.id, "from": left.machine_name, "to": machine.name});
    dispatch.other_places.push(left);
    (dispatch.launch, dispatch.log_start, dispatch.evidence) = (Some(new.id.clone()), None, None);
    (dispatch.requested.machine, dispatch.requested.permissions) =
        (Some(machine.name.clone()), record.permissions.clone());
    dispatch.save(cx)?;
    events::log(cx, machine, EventKind::WorkerMoved, Some(&dispatch.run), data)?;
    close(cx, record, &dispatch)?;
    budgets::impose(cx, &dispatch)
}

/// The dispatch whose move has ended this launch, or has ordered it in vain. Such an end is not the worker's.
pub(crate) fn ended_for(cx: &Cx, launch: &LaunchRecord) -> Result<Option<DispatchRecord>> {
    match dispatches::of_launch(cx, launch)? {
        Some(dispatch) => Ok(moves::of(cx, &dispatch)?.map(|_| dispatch)),
        None => moves::with_other_place(cx, launch),
    }
}

/// The machine that is not online, and holds the move up.
pub(crate) fn awaited(cx: &Cx, record: &MoveRecord, dispatch: &DispatchRecord) -> Option<MachineId> {
    let next = record
        .launch
        .as_ref()
        .map_or(&dispatch.machine, |new| driver::awaited(cx, new).unwrap_or(&record.to));
    Some(next.clone()).filter(|it| !links::is_online(cx, it))
}

/// How far it has got, and the machine to name in the `move` that helps now.
pub(crate) fn standing(cx: &Cx, record: &MoveRecord, dispatch: &DispatchRecord) -> Result<(String, String)> {
    let (to, awaited) = (machines::name_of(cx, &record.to)?, awaited(cx, record, dispatch));
    let step = match (&awaited, &record.launch) {
        (Some(machine), _) => format!("Waiting for {}, which is not online", machines::name_of(cx, machine)?),
        (_, Some(new)) => driver::standing(cx, new)?.unwrap_or_else(|| "It is starting there".into()),
        (_, None) => "Its process is ending".into(),
    };
    if record.failure.is_some() {
        return Ok((format!("Its move to {to} is called off. {step}"), dispatch.machine_name.to_string()));
    }
    let goes_back = awaited.as_ref() == Some(&record.to) && record.can_be_called_off(cx)?;
    Ok((
        format!("It is moving to {to}. {step}"),
        if goes_back { dispatch.machine_name.to_string() } else { to },
    ))
}
