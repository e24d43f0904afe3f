//! Tasks, their dependencies and their gates. A task's status changes only here.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::calls::TaskCreate;
use towline_proto::records::{Gate, GateStatus, Obstacle, Task, TaskStatus};
use towline_proto::{Code, DispatchId, Error, GateId, Result, RunId, TaskId, Time, limits};

use super::caller::Caller;
use super::runs::{self, RunRecord};
use super::scope::{Cx, clipped, one_line};
use super::table::{In, Range, Seq, Table};
use super::{access, dispatches, events, plans, questions, schedule, travel};

const TASKS: Table<TaskRecord> = Table::new("task");
/// Long texts are kept apart, since readiness reads many tasks.
pub(super) const SPECS: Table<String> = Table::new("task-spec");
pub(super) const RESULTS: Table<String> = Table::new("task-result");
const BY_RUN: Table<TaskId> = Table::new("run-task");
const BY_STATUS: Table<TaskId> = Table::new("run-task-status");
const COUNTS: Table<BTreeMap<TaskStatus, u64>> = Table::new("run-task-count");
/// By the task that they depend on.
const DEPENDANTS: Table<TaskId> = Table::new("task-dependant");

pub(super) const GATES: Table<GateRecord> = Table::new("gate");
/// By run and by task.
pub(super) const GATES_OF: Table<GateId> = Table::new("gate-of");

#[derive(Serialize, Deserialize)]
pub(super) struct GateRecord {
    pub(super) seq: Seq,
    pub(super) gate: Gate,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TaskRecord {
    pub(super) id: TaskId,
    seq: Seq,
    pub(super) run: RunId,
    parent: Option<TaskId>,
    title: Option<String>,
    display_name: Option<String>,
    /// Its title, or else the start of its spec.
    pub(super) label: String,
    status: TaskStatus,
    /// Blocked by a decision rather than a gate: it was stopped, or set so.
    held: bool,
    deps: Vec<TaskId>,
    pub(super) pending_gates: Vec<GateId>,
    /// Its latest, active or not.
    pub(super) dispatch: Option<DispatchId>,
    /// Workers that exited without a report.
    pub(super) crashes: u32,
    created_at: Time,
    completed_at: Option<Time>,
}

/// Where a task is put. `Open` leaves it to its dependencies and gates.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Move {
    Open,
    Held,
    Dispatched,
    Settled(TaskStatus),
}

impl TaskRecord {
    pub(super) fn status(&self) -> TaskStatus {
        self.status
    }

    pub(super) fn deps(&self) -> &[TaskId] {
        &self.deps
    }

    pub(super) fn is_settled(&self) -> bool {
        self.completed_at.is_some()
    }

    /// Saves it in its new place, and readies or holds back its dependants.
    pub(super) fn move_to(&mut self, cx: &mut Cx, to: Move) -> Result<()> {
        let before = self.status;
        self.held = to == Move::Held;
        self.status = match to {
            Move::Held => TaskStatus::Blocked,
            Move::Dispatched => TaskStatus::Dispatched,
            Move::Settled(status) => status,
            Move::Open if !self.pending_gates.is_empty() => TaskStatus::Blocked,
            Move::Open if self.unmet_deps(cx).next().transpose()?.is_some() => TaskStatus::Pending,
            Move::Open => TaskStatus::Ready,
        };
        TASKS.put(cx.tx, &self.id, &*self);
        if self.status == before {
            return Ok(());
        }
        self.completed_at = matches!(to, Move::Settled(_)).then_some(cx.now);
        TASKS.put(cx.tx, &self.id, &*self);
        self.reindex(cx, Some(before))?;
        if [before, self.status].contains(&TaskStatus::Completed) {
            for id in DEPENDANTS.within(&self.id).all(cx.tx)? {
                linked(cx, &id)?.save(cx)?;
            }
        }
        Ok(())
    }

    /// Saves it where it is, judging its readiness anew.
    pub(super) fn save(&mut self, cx: &mut Cx) -> Result<()> {
        let place = match self.status {
            _ if self.held => Move::Held,
            TaskStatus::Pending | TaskStatus::Ready | TaskStatus::Blocked => Move::Open,
            TaskStatus::Dispatched => Move::Dispatched,
            settled => Move::Settled(settled),
        };
        self.move_to(cx, place)
    }

    fn reindex(&self, cx: &mut Cx, before: Option<TaskStatus>) -> Result<()> {
        cx.live.agenda.task_moved(&self.id, &self.run);
        let mut counts = counts(cx, &self.run)?;
        if let Some(before) = before {
            BY_STATUS.delete(cx.tx, In(In(&self.run, before), self.seq));
            counts.entry(before).and_modify(|count| *count -= 1);
        }
        BY_STATUS.put(cx.tx, In(In(&self.run, self.status), self.seq), &self.id);
        *counts.entry(self.status).or_default() += 1;
        counts.retain(|_, count| *count > 0);
        COUNTS.put(cx.tx, &self.run, &counts);
        Ok(())
    }

    fn unmet_deps(&self, cx: &Cx) -> impl Iterator<Item = Result<TaskRecord>> {
        let deps = self.deps.iter().map(|id| linked(cx, id));
        deps.filter(|dep| !dep.as_ref().is_ok_and(|dep| dep.status == TaskStatus::Completed))
    }

    pub(super) fn obstacles(&self, cx: &Cx) -> Result<Vec<Obstacle>> {
        if !matches!(self.status, TaskStatus::Pending | TaskStatus::Blocked) {
            return Ok(Vec::new());
        }
        let obstacle = |id: &str, status: &str| Obstacle { id: id.into(), status: status.into() };
        let deps =
            self.unmet_deps(cx).map(|dep| dep.map(|dep| obstacle(dep.id.as_str(), dep.status.as_str())));
        let gates =
            self.pending_gates.iter().map(|id| Ok(obstacle(id.as_str(), GateStatus::Pending.as_str())));
        deps.chain(gates).collect()
    }

    /// Its status, and what it waits on, for a refusal.
    pub(super) fn standing(&self, cx: &Cx) -> Result<String> {
        let obstacles = self.obstacles(cx)?;
        let listed: Vec<_> =
            obstacles.iter().take(5).map(|it| format!("{} ({})", it.id, it.status)).collect();
        let waits =
            if listed.is_empty() { String::new() } else { format!(", waiting on {}", listed.join(", ")) };
        Ok(format!("{} is {}{waits}", self.id, self.status))
    }

    /// The refusal of a start.
    pub(super) fn not_startable(&self, cx: &Cx) -> Result<Error> {
        let error =
            Error::new(Code::TaskNotStartable, self.standing(cx)?).with("status", self.status.as_str());
        Ok(match (&self.dispatch, self.status) {
            (Some(id), TaskStatus::Dispatched) => error.next(format!("towline worker-show --dispatch {id}")),
            (Some(id), TaskStatus::Failed | TaskStatus::Blocked) => {
                error.next(format!("Add --retry-of {id}"))
            }
            (_, TaskStatus::Pending) => error.next("Add --when-ready, and the host starts it once it is"),
            _ => error.next("towline task-list"),
        })
    }

    /// The label follows with the next [`TaskRecord::set_spec`].
    pub(super) fn set_title(&mut self, title: &str) -> Result<()> {
        limits::check("the title", title, limits::SUBJECT)?;
        self.title = Some(title.to_owned());
        Ok(())
    }

    pub(super) fn set_spec(&mut self, cx: &mut Cx, spec: &String) -> Result<()> {
        limits::check("the spec", spec, limits::BODY)?;
        self.label = one_line(self.title.as_ref().unwrap_or(spec), 80);
        SPECS.put(cx.tx, &self.id, spec);
        Ok(())
    }

    pub(super) fn set_deps(&mut self, cx: &mut Cx, deps: &[TaskId]) -> Result<()> {
        if deps.len() > limits::DEPENDENCIES {
            let (given, most) = (deps.len(), limits::DEPENDENCIES);
            return Err(Error::invalid(format!("{given} dependencies were given; the limit is {most}")));
        }
        for old in std::mem::take(&mut self.deps) {
            DEPENDANTS.delete(cx.tx, In(old, &self.id));
        }
        let mut seen = BTreeSet::new();
        for dep in deps.iter().filter(|dep| seen.insert(*dep)) {
            if get(cx, dep)?.is_none_or(|dep| dep.run != self.run) {
                let message =
                    format!("the dependency {} is not a task of {}", clipped(dep.as_str(), 80), self.run);
                return Err(Error::new(Code::InvalidDependency, message).next("towline task-list"));
            }
            DEPENDANTS.put(cx.tx, In(dep, &self.id), &self.id);
            self.deps.push(dep.clone());
        }
        self.refuse_cycle(cx)
    }

    /// Walks dependants rather than dependencies, so that a new task, which has none, costs nothing.
    fn refuse_cycle(&self, cx: &Cx) -> Result<()> {
        let mut depends_on = BTreeMap::new();
        let mut frontier = vec![self.id.clone()];
        while let Some(id) = frontier.pop() {
            for dependant in DEPENDANTS.within(&id).all(cx.tx)? {
                if dependant == self.id {
                    let chain = std::iter::successors(Some(&id), |id| depends_on.get(*id));
                    let cycle: Vec<_> = [&self.id].into_iter().chain(chain).map(TaskId::as_str).collect();
                    let message = format!("these dependencies would form a cycle: {}", cycle.join(" -> "));
                    return Err(Error::new(Code::InvalidDependency, message));
                }
                depends_on.entry(dependant.clone()).or_insert_with(|| {
                    frontier.push(dependant);
                    id.clone()
                });
            }
        }
        Ok(())
    }

    pub(super) fn view(&self, cx: &Cx) -> Result<Task> {
        let dispatch = self.dispatch.as_ref().map(|id| dispatches::linked(cx, id)).transpose()?;
        let active = dispatch.filter(|dispatch| dispatch.status.is_active());
        Ok(Task {
            id: self.id.clone(),
            run_id: self.run.clone(),
            parent_id: self.parent.clone(),
            task_title: self.title.clone(),
            display_name: self.display_name.clone(),
            spec: SPECS.linked(cx.tx, &self.id)?,
            status: self.status,
            deps: json!(self.deps).to_string(),
            result: RESULTS.get(cx.tx, &self.id)?,
            created_at: self.created_at,
            completed_at: self.completed_at,
            assignee_handle: active.as_ref().map(|dispatch| dispatch.assignee_handle.clone()),
            dispatch_id: active.map(|dispatch| dispatch.id),
            waiting_on: self.obstacles(cx)?,
            spec_truncated: false,
            when_ready: schedule::view(cx, self)?,
        })
    }

    /// Oldest first.
    pub(super) fn gates(&self, cx: &Cx) -> Result<Vec<GateRecord>> {
        GATES_OF.within(&self.id).all(cx.tx)?.iter().map(|id| GATES.linked(cx.tx, id)).collect()
    }
}

pub(super) fn create(cx: &mut Cx, caller: &Caller, run: &RunRecord, call: &TaskCreate) -> Result<TaskRecord> {
    run.require_open()?;
    limits::check("the title", call.task_title.as_deref().unwrap_or_default(), limits::SUBJECT)?;
    limits::check("the display name", call.display_name.as_deref().unwrap_or_default(), limits::SUBJECT)?;
    if let Some(parent) = &call.parent {
        get(cx, parent)?.filter(|parent| parent.run == run.id).ok_or_else(|| not_found(parent))?;
    }
    runs::settle_in(cx, caller, &run.id)?;
    let mut task = TaskRecord {
        id: TaskId::mint(cx.random()),
        seq: cx.next_seq()?,
        run: run.id.clone(),
        parent: call.parent.clone(),
        title: call.task_title.clone(),
        display_name: call.display_name.clone(),
        label: String::new(),
        status: TaskStatus::Pending,
        held: false,
        deps: Vec::new(),
        pending_gates: Vec::new(),
        dispatch: None,
        crashes: 0,
        created_at: cx.now,
        completed_at: None,
    };
    task.set_spec(cx, &call.spec)?;
    task.set_deps(cx, call.deps.as_deref().unwrap_or_default())?;
    BY_RUN.put(cx.tx, In(&run.id, task.seq), &task.id);
    task.reindex(cx, None)?;
    task.save(cx)?;
    events::log(cx, caller, "task_created", Some(&run.id), json!({"taskId": task.id}))?;
    Ok(task)
}

pub(super) fn get(cx: &Cx, id: &TaskId) -> Result<Option<TaskRecord>> {
    TASKS.get(cx.tx, id)
}

pub(super) fn linked(cx: &Cx, id: &TaskId) -> Result<TaskRecord> {
    TASKS.linked(cx.tx, id)
}

pub(super) fn not_found(id: &TaskId) -> Error {
    Error::new(Code::TaskNotFound, format!("no task {} is in view", clipped(id.as_str(), 80)))
        .next("towline task-list")
}

/// A task of a run that the caller coordinates, which must be `run` if that is given.
pub(super) fn coordinated(
    cx: &Cx,
    caller: &Caller,
    id: &TaskId,
    run: Option<&RunId>,
) -> Result<(TaskRecord, RunRecord)> {
    let task =
        get(cx, id)?.filter(|task| run.is_none_or(|run| *run == task.run)).ok_or_else(|| not_found(id))?;
    let run = runs::linked(cx, &task.run)?;
    access::require_coordinator(caller, &run)?;
    Ok((task, run))
}

pub(super) fn dependants(task: &TaskId) -> Range<TaskId> {
    DEPENDANTS.within(task)
}

pub(super) fn of_run(run: &RunId, status: Option<TaskStatus>) -> Range<TaskId> {
    status.map_or_else(|| BY_RUN.within(run), |status| BY_STATUS.within(In(run, status)))
}

pub(super) fn counts(cx: &Cx, run: &RunId) -> Result<BTreeMap<TaskStatus, u64>> {
    Ok(COUNTS.get(cx.tx, run)?.unwrap_or_default())
}

/// Deletes a run's tasks, with all that is kept about them.
pub(super) fn clear(cx: &mut Cx, run: &RunId) -> Result<()> {
    schedule::clear(cx, run)?;
    plans::clear(cx, run)?;
    travel::clear(cx, run)?;
    for id in BY_RUN.within(run).all(cx.tx)? {
        for GateRecord { seq, gate } in linked(cx, &id)?.gates(cx)? {
            GATES.delete(cx.tx, &gate.id);
            questions::OPEN.delete(cx.tx, seq);
        }
        GATES_OF.within(&id).clear(cx.tx)?;
        DEPENDANTS.within(&id).clear(cx.tx)?;
        SPECS.delete(cx.tx, &id);
        RESULTS.delete(cx.tx, &id);
        TASKS.delete(cx.tx, &id);
    }
    COUNTS.delete(cx.tx, run);
    GATES_OF.within(run).clear(cx.tx)?;
    BY_STATUS.within(run).clear(cx.tx)?;
    BY_RUN.within(run).clear(cx.tx)
}
