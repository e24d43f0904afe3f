use crate::auth::{Caller, lookup};
use crate::calls::Rule;
use crate::prelude::*;
use crate::records::{events, tasks};
use crate::scheduler::queue;
use crate::work::task_graph;
use crate::workers::hints;

/// Scripts mostly expect a whole run's tasks or gates in one page.
pub(crate) const WHOLE_RUN: u32 = 1000;

impl Rule for TaskCreate {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TaskReply> {
        let run = lookup::coordinated_run(cx, caller, self.run.as_ref())?;
        let task = task_graph::create(cx, caller, &run, self)?;
        Ok(TaskReply { task: view(cx, &task)? })
    }
}

impl Rule for TaskList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TaskListReply> {
        let run = lookup::run_to_read(cx, caller, self.run.as_ref())?;
        let status = self.status.or(self.ready.then_some(TaskStatus::Ready));
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(WHOLE_RUN))?;
        let page = tasks::of_run(&run.id, status).page(cx.tx, paging, |id| {
            let mut task = view(cx, &TASKS.linked(cx.tx, &id)?)?;
            if self.brief {
                let line = one_line(&task.spec, 159);
                task.spec_truncated = line != task.spec;
                task.spec = line;
            }
            Ok(Some(task))
        })?;
        let next_cursor = page.next_cursor();
        Ok(TaskListReply { run_id: run.id, count: page.items.len(), next_cursor, tasks: page.items })
    }
}

impl Rule for TaskUpdate {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TaskReply> {
        if self.status.is_none() && self.result.is_none() && self.spec.is_none() && self.deps.is_none() {
            return Err(Error::invalid("give at least one of --status, --result, --spec and --deps"));
        }
        let (mut task, run) = lookup::coordinated_task(cx, caller, &self.id, self.run.as_ref())?;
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
            RESULTS.put(cx.tx, &task.id, &text);
        }
        task.save(cx)?;
        if let Some(status) = self.status {
            task = set_status(cx, caller, task, status)?;
        }
        let data = json!({"taskId": task.id, "status": task.status});
        events::log(cx, caller, EventKind::TaskUpdated, Some(&run.id), data)?;
        Ok(TaskReply { task: view(cx, &task)? })
    }
}

/// Refuses a change that a worker would not hear of.
pub(crate) fn require_idle(task: &TaskRecord) -> Result<()> {
    match &task.dispatch {
        Some(id) if task.status == TaskStatus::Dispatched => {
            Err(Error::new(Code::InvalidTransition, format!("{} has a worker at work on it", task.id))
                .next(format!("Send it mail, or first: towline worker-stop --dispatch {id}")))
        }
        _ => Ok(()),
    }
}

fn set_status(cx: &mut Cx, caller: &Caller, mut task: TaskRecord, status: TaskStatus) -> Result<TaskRecord> {
    let active = task.dispatch.as_ref().filter(|_| task.status == TaskStatus::Dispatched);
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
            let ending = if settled == TaskStatus::Completed {
                Ending::MarkedCompleted
            } else {
                Ending::Abandoned(why)
            };
            return DISPATCHES.linked(cx.tx, id)?.end(cx, caller, ending, Move::Settled(settled));
        }
    };
    require_idle(&task)?;
    task.move_to(cx, to)?;
    if to == Move::Open {
        queue::retry(cx, &task.id)?;
    }
    if status == TaskStatus::Ready && task.status != status {
        return Err(Error::new(
            Code::InvalidTransition,
            format!("it cannot be ready: {}", task.standing(cx)?),
        )
        .next("Settle what it waits on, or change its --deps"));
    }
    Ok(task)
}

pub(super) fn view(cx: &Cx, task: &TaskRecord) -> Result<Task> {
    let dispatch = task.dispatch.as_ref().map(|id| DISPATCHES.linked(cx.tx, id)).transpose()?;
    let active = dispatch.filter(|dispatch| dispatch.is_active());
    Ok(Task {
        id: task.id.clone(),
        run_id: task.run.clone(),
        parent_id: task.parent.clone(),
        task_title: task.title.clone(),
        display_name: task.display_name.clone(),
        spec: SPECS.linked(cx.tx, &task.id)?,
        status: task.status,
        deps: json!(task.deps).to_string(),
        result: RESULTS.get(cx.tx, &task.id)?,
        created_at: task.created_at,
        completed_at: task.completed_at,
        assignee_handle: active.as_ref().map(|dispatch| dispatch.assignee_handle.clone()),
        dispatch_id: active.map(|dispatch| dispatch.id),
        waiting_on: task.obstacles(cx)?,
        spec_truncated: false,
        when_ready: queue::view(cx, task)?,
    })
}
