//! `move`.

use std::time::Duration;

use towline_proto::moving::{MoveAnswer, MoveQuery};
use towline_proto::work::{Answer, Query};

use super::picking;
use crate::auth::{Caller, lookup};
use crate::calls::{Awaiting, Flow, Next, Step, Wakeup};
use crate::prelude::*;
use crate::records::{machines, moves, tasks};
use crate::transfer::steps::unfit;
use crate::workers::environments;
use crate::workers::moving::{self, admission};
use crate::workers::recorded::Variables;

impl Flow for MoveTask {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if let Progress::Starting(task, warnings) = progress {
            return outcome(self, cx, caller, task, warnings.clone(), wakeup.is_timeout());
        }
        let is_running = |task: &TaskRecord| Ok(task.status == TaskStatus::Dispatched);
        let task = picking::pick(cx, caller, self.task.as_deref(), "is at work", is_running)?;
        let (dispatch, actor, to) = admission::authorize(cx, caller, &task, &self.to)?;
        let mut warnings = Vec::new();
        match moves::of(cx, &dispatch)? {
            Some(record) => redirect(cx, caller, &task, record, &dispatch, &to)?,
            None if to.id == dispatch.machine => {}
            None => {
                let movable = admission::admit(cx, &task, dispatch, &actor, to)?;
                require_values(self, cx, &task, &actor)?;
                let ask = |machine: &MachineId, query| {
                    Ok(Step::ask(machine.clone(), Query::Move { query })
                        .remembering(Progress::Machine(machine.clone())))
                };
                let found = match answer(cx, progress, wakeup)? {
                    None => return ask(&movable.to.id, MoveQuery::CanArrive),
                    Some((asked, MoveAnswer::Done)) if *asked == movable.to.id => {
                        let query = MoveQuery::CanLeave { source: movable.source, depot: movable.depot };
                        return ask(&movable.dispatch.machine, query);
                    }
                    Some((asked, MoveAnswer::Departure(found))) if *asked == movable.dispatch.machine => {
                        found
                    }
                    Some(_) => return Err(unfit()),
                };
                admission::require_whole(&task, &found)?;
                warnings = moving::begin(cx, caller, movable, found)?;
                cx.memory_mut::<Variables>().add(&task.id, &self.env);
            }
        }
        environments::decline(cx, caller)?;
        outcome(self, cx, caller, &task.id, warnings, false)
    }
}

/// What a machine has said, if the call has asked one.
fn answer<'a>(
    cx: &Cx,
    progress: &'a Progress,
    wakeup: Wakeup,
) -> Result<Option<(&'a MachineId, MoveAnswer)>> {
    let (Progress::Machine(asked), Wakeup::Answered(answer)) = (progress, wakeup) else { return Ok(None) };
    match answer {
        Ok(Answer::Move { answer }) => Ok(Some((asked, answer))),
        Err(error) if error.code != Code::VersionMismatch => Err(error),
        _ => {
            let name = machines::name_of(cx, asked)?;
            Err(Error::new(
                Code::VersionMismatch,
                format!("{name} has an older Towline, which cannot move a task"),
            )
            .next(format!("Upgrade Towline on {name}")))
        }
    }
}

fn require_values(call: &MoveTask, cx: &Cx, task: &TaskRecord, actor: &ActorRecord) -> Result<()> {
    let is_its =
        |pair: &String| pair.contains('=') && actor.variables.iter().any(|it| it == variable_name(pair));
    if !call.env.iter().all(is_its) {
        return Err(Error::invalid("--env takes NAME=value, for a variable that the task was started with"));
    }
    let others =
        actor.variables.iter().filter(|name| call.env.iter().all(|pair| variable_name(pair) != *name));
    cx.memory::<Variables>().require(task, &Vec::from_iter(others.cloned())).map(drop)
}

/// A move is under way. The caller may wait for it, or call it off.
fn redirect(
    cx: &mut Cx,
    caller: &Caller,
    task: &TaskRecord,
    record: MoveRecord,
    dispatch: &DispatchRecord,
    to: &MachineRecord,
) -> Result<()> {
    if to.id == dispatch.machine && record.can_be_called_off(cx)? {
        MoveRecord { failure: Some(format!("{} called the move off", caller.address)), ..record }.save(cx);
    } else if to.id != record.to {
        let (name, (standing, helps)) = (task.name(), moving::standing(cx, &record, dispatch)?);
        return Err(Error::new(Code::ActorBusy, format!("{name} cannot go to {} now. {standing}", to.name))
            .next(format!("towline move {name} --to {helps}")));
    }
    Ok(())
}

fn outcome(
    call: &MoveTask,
    cx: &Cx,
    caller: &Caller,
    id: &TaskId,
    mut warnings: Vec<Warning>,
    is_late: bool,
) -> Result<Step<MoveReply>> {
    let task = TASKS.get(cx.tx, id)?.ok_or_else(|| tasks::not_found(id))?;
    lookup::steered_run(cx, caller, &task)?;
    let worker = task.worker(cx)?.ok_or_else(|| tasks::not_found(id))?;
    let is_moving = MOVES.get(cx.tx, id)?.is_some();
    if is_moving && !is_late {
        let patience = Duration::from_millis(call.timeout_ms.unwrap_or(MoveTask::TIMEOUT_MS));
        let awaiting = Awaiting::Change {
            topics: vec![id.to_string(), worker.id.to_string()],
            patience,
            for_mail: false,
        };
        return Ok(Step::Later { progress: Progress::Starting(id.clone(), warnings), awaiting });
    }
    let TaskSummary { name, detail, next, .. } = task.summary(cx)?;
    if !is_moving && worker.machine_name.as_str() != call.to {
        let failure = worker.move_failure.as_deref().unwrap_or("was not moved");
        let rest = if worker.is_active() {
            format!("\nIt goes on where it was, on {}", worker.machine_name)
        } else {
            String::new()
        };
        let error = Error::new(Code::LaunchFailed, format!("{name} {failure}{rest}"));
        return Ok(Step::Undone(next.into_iter().fold(error, Error::next)));
    }
    warnings.extend(worker.process(cx)?.filter(|_| !is_moving).into_iter().flat_map(|it| it.warnings));
    let detail = detail.filter(|_| is_moving);
    Ok(Step::Done(MoveReply {
        task: task.named(),
        machine: worker.machine_name,
        is_moving,
        detail,
        next,
        warnings,
    }))
}
