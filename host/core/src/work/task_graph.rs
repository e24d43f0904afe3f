//! Tasks, their dependencies and their gates. A task's status changes only here.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{coordination, names};
use crate::auth::Caller;
use crate::prelude::*;
use crate::records::{events, tasks};

impl TaskRecord {
    /// Saves it in its new place, and readies or holds back its dependants.
    pub(crate) fn move_to(&mut self, cx: &mut Cx, to: Move) -> Result<()> {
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
        self.fate.take_if(|_| self.completed_at.is_none());
        self.relist(cx)?;
        self.reindex(cx, Some(before))?;
        if [before, self.status].contains(&TaskStatus::Completed) {
            for id in DEPENDANTS.within(&self.id).all(cx.tx)? {
                let dependant = TASKS.linked_shared(cx.tx, &id)?;
                // In a dense plan, most of them wait on, and writing those again would take megabytes.
                if dependant.status != TaskStatus::Pending
                    || dependant.unmet_deps(cx).next().transpose()?.is_none()
                {
                    Rc::unwrap_or_clone(dependant).save(cx)?;
                }
            }
        }
        Ok(())
    }

    /// Saves it where it is, judging its readiness anew.
    pub(crate) fn save(&mut self, cx: &mut Cx) -> Result<()> {
        let place = match self.status {
            _ if self.held => Move::Held,
            TaskStatus::Pending | TaskStatus::Ready | TaskStatus::Blocked => Move::Open,
            TaskStatus::Dispatched => Move::Dispatched,
            settled => Move::Settled(settled),
        };
        self.move_to(cx, place)
    }

    fn reindex(&self, cx: &mut Cx, before: Option<TaskStatus>) -> Result<()> {
        cx.host.effects.task_moved(&self.id, &self.run);
        let mut counts = tasks::counts(cx, &self.run)?;
        if let Some(before) = before {
            TASKS_BY_STATUS.delete(cx.tx, In(In(&self.run, before), self.seq));
            counts.entry(before).and_modify(|count| *count -= 1);
        }
        TASKS_BY_STATUS.put(cx.tx, In(In(&self.run, self.status), self.seq), &self.id);
        *counts.entry(self.status).or_default() += 1;
        counts.retain(|_, count| *count > 0);
        TASK_COUNTS.put(cx.tx, &self.run, &counts);
        Ok(())
    }

    fn unmet_deps(&self, cx: &Cx) -> impl Iterator<Item = Result<Rc<TaskRecord>>> {
        let deps = self.deps.iter().map(|id| TASKS.linked_shared(cx.tx, id));
        deps.filter(|dep| !dep.as_ref().is_ok_and(|dep| dep.status == TaskStatus::Completed))
    }

    pub(crate) fn obstacles(&self, cx: &Cx) -> Result<Vec<Obstacle>> {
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
    pub(crate) fn standing(&self, cx: &Cx) -> Result<String> {
        let obstacles = self.obstacles(cx)?;
        let listed: Vec<_> =
            obstacles.iter().take(5).map(|it| format!("{} ({})", it.id, it.status)).collect();
        let waits =
            if listed.is_empty() { String::new() } else { format!(", waiting on {}", listed.join(", ")) };
        Ok(format!("{} is {}{waits}", self.id, self.status))
    }

    /// The refusal of a start.
    pub(crate) fn not_startable(&self, cx: &Cx) -> Result<Error> {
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
    pub(crate) fn set_title(&mut self, title: &str) -> Result<()> {
        limits::check("the title", title, limits::SUBJECT)?;
        self.title = Some(title.to_owned());
        Ok(())
    }

    pub(crate) fn set_spec(&mut self, cx: &mut Cx, spec: &String) -> Result<()> {
        limits::check("the spec", spec, limits::BODY)?;
        self.label = one_line(self.title.as_ref().unwrap_or(spec), 80);
        SPECS.put(cx.tx, &self.id, spec);
        Ok(())
    }

    pub(crate) fn set_deps(&mut self, cx: &mut Cx, deps: &[TaskId]) -> Result<()> {
        if deps.len() > limits::DEPENDENCIES {
            let (given, most) = (deps.len(), limits::DEPENDENCIES);
            return Err(Error::invalid(format!("{given} dependencies were given; the limit is {most}")));
        }
        for old in std::mem::take(&mut self.deps) {
            DEPENDANTS.delete(cx.tx, In(old, &self.id));
        }
        let mut seen = BTreeSet::new();
        for dep in deps.iter().filter(|dep| seen.insert(*dep)) {
            if TASKS.shared(cx.tx, dep)?.is_none_or(|dep| dep.run != self.run) {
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

    /// A plan gives its key as the display name.
    pub(crate) fn usual_name(&self) -> String {
        self.display_name
            .clone()
            .filter(|it| !it.trim().is_empty())
            .unwrap_or_else(|| names::from_text(&self.label))
    }

    /// Oldest first.
    pub(crate) fn gates(&self, cx: &Cx) -> Result<Vec<GateRecord>> {
        GATES.listed(cx.tx, GATES_OF.within(&self.id))
    }
}

pub(crate) fn create(cx: &mut Cx, caller: &Caller, run: &RunRecord, call: &TaskCreate) -> Result<TaskRecord> {
    run.require_open()?;
    limits::check("the title", call.task_title.as_deref().unwrap_or_default(), limits::SUBJECT)?;
    limits::check("the display name", call.display_name.as_deref().unwrap_or_default(), limits::SUBJECT)?;
    if let Some(parent) = &call.parent {
        TASKS
            .get(cx.tx, parent)?
            .filter(|parent| parent.run == run.id)
            .ok_or_else(|| tasks::not_found(parent))?;
    }
    coordination::settle_in(cx, caller, &run.id)?;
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
        name: String::new(),
        project: caller.project().or(run.project.clone()).unwrap_or_else(|| run.made_on.to_string()),
        phase: Phase::Open,
        rounds: 0,
        allows_check: false,
        fate: None,
        reviews: None,
    };
    task.set_spec(cx, &call.spec)?;
    task.set_deps(cx, call.deps.as_deref().unwrap_or_default())?;
    TASKS_BY_RUN.put(cx.tx, In(&run.id, task.seq), &task.id);
    task.reindex(cx, None)?;
    task.list(cx);
    task.rename(cx, &task.usual_name())?;
    task.save(cx)?;
    events::log(cx, caller, EventKind::TaskCreated, Some(&run.id), json!({"taskId": task.id}))?;
    Ok(task)
}
