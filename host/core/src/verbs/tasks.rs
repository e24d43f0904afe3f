use serde_json::{Value, json};
use towline_proto::calls::*;
use towline_proto::records::{TaskStatus, WorkerState};
use towline_proto::{Code, Error, Result, limits};

use crate::caller::Caller;
use crate::dispatches::{self, End};
use crate::rule::Rule;
use crate::scope::{Cx, one_line};
use crate::table::Paging;
use crate::tasks::{self, Move, TaskRecord};
use crate::{events, hints, runs, schedule};

/// Scripts mostly expect a whole run's tasks or gates in one page.
pub(super) const WHOLE_RUN: u32 = 1000;

impl Rule for TaskCreate {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TaskReply> {
        let run = runs::coordinated(cx, caller, self.run.as_ref())?;
        Ok(TaskReply { task: tasks::create(cx, caller, &run, self)?.view(cx)? })
    }
}

impl Rule for TaskList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TaskListReply> {
        let run = runs::to_read(cx, caller, self.run.as_ref())?;
        let status = self.status.or(self.ready.then_some(TaskStatus::Ready));
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(WHOLE_RUN))?;
        let page = tasks::of_run(&run.id, status).page(cx.tx, paging, |id| {
            let mut task = tasks::linked(cx, &id)?.view(cx)?;
            if self.brief {
                let line = one_line(&task.spec, 159);
                task.spec_truncated = line != task.spec;
                task.spec = line;
            }
            Ok(Some(task))
        })?;
        Ok(TaskListReply {
            run_id: run.id,
            count: page.items.len(),
            next_cursor: page.next_cursor(),
            tasks: page.items,
        })
    }
}

impl Rule for TaskUpdate {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TaskReply> {
        if self.status.is_none() && self.result.is_none() && self.spec.is_none() && self.deps.is_none() {
            return Err(Error::invalid("give at least one of --status, --result, --spec and --deps"));
        }
        let (mut task, run) = tasks::coordinated(cx, caller, &self.id, self.run.as_ref())?;
        run.require_open()?;
        if let Some(spec) = &self.spec {
            require_idle(&task)?;
            task.set_spec(cx, spec)?;
        }
        if let Some(deps) = &self.deps {
            require_idle(&task)?;
            task.set_deps(cx, deps)?;
        }
        if let Some(result) = &self.result {
            limits::check("the result", result, limits::BODY)?;
            let text =
                if result.parse::<Value>().is_ok() { result.clone() } else { json!(result).to_string() };
            tasks::RESULTS.put(cx.tx, &task.id, &text);
        }
        task.save(cx)?;
        if let Some(status) = self.status {
            task = set_status(cx, caller, task, status)?;
        }
        events::log(
            cx,
            caller,
            "task_updated",
            Some(&run.id),
            json!({"taskId": task.id, "status": task.status()}),
        )?;
        Ok(TaskReply { task: task.view(cx)? })
    }
}

/// Refuses a change that a worker would not hear of.
pub(super) fn require_idle(task: &TaskRecord) -> Result<()> {
    match &task.dispatch {
        Some(id) if task.status() == TaskStatus::Dispatched => {
            Err(Error::new(Code::InvalidTransition, format!("{} has a worker at work on it", task.id))
                .next(format!("Send it mail, or first: towline worker-stop --dispatch {id}")))
        }
        _ => Ok(()),
    }
}

fn set_status(cx: &mut Cx, caller: &Caller, mut task: TaskRecord, status: TaskStatus) -> Result<TaskRecord> {
    let active = task.dispatch.as_ref().filter(|_| task.status() == TaskStatus::Dispatched);
    let to = match (status, active) {
        (TaskStatus::Dispatched, Some(_)) => return Ok(task),
        (TaskStatus::Dispatched, None) => {
            return Err(Error::new(Code::InvalidTransition, "only a dispatch makes a task dispatched")
                .next(format!("towline {}", hints::start(cx, &task, None)?)));
        }
        (TaskStatus::Pending | TaskStatus::Ready, _) => Move::Open,
        (TaskStatus::Blocked, _) => Move::Held,
        (settled, None) => Move::Settled(settled),
        (settled, Some(id)) => {
            let why = format!("{} marked its task {settled}", caller.address);
            let end = End::Fenced { state: WorkerState::Abandoned, why, task: Move::Settled(settled) };
            return dispatches::linked(cx, id)?.end(cx, caller, end);
        }
    };
    require_idle(&task)?;
    task.move_to(cx, to)?;
    if to == Move::Open {
        schedule::retry(cx, &task.id)?;
    }
    if status == TaskStatus::Ready && task.status() != status {
        return Err(Error::new(
            Code::InvalidTransition,
            format!("it cannot be ready: {}", task.standing(cx)?),
        )
        .next("Settle what it waits on, or change its --deps"));
    }
    Ok(task)
}
