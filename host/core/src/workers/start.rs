//! Giving a task a new worker, for a caller or for the scheduler.

use super::launching::{self, Planned, Wanted};
use super::placement::search::{Flags, Place};
use super::recorded::Variables;
use super::{budgets, environments, evidence, lifecycle};
use crate::auth::{Caller, access, agents, lookup};
use crate::prelude::*;
use crate::transfer::bases;
use crate::work::{coordination, task_graph};

pub(crate) fn flags(call: &WorkerStart) -> Flags<'_> {
    Flags {
        on: call.on.as_deref(),
        cwd: call.cwd.as_deref(),
        worktree: call.worktree.as_deref(),
        repo: call.repo.as_deref(),
        name: call.name.as_deref(),
        base: call.base_branch.as_deref(),
        setup: call.setup,
        display_name: call.display_name.as_deref(),
        comment: call.comment.as_deref(),
    }
}

pub(crate) fn requested(call: &WorkerStart, machine: Option<Name>) -> LaunchSettings {
    LaunchSettings {
        machine,
        mode: call.mode,
        agent: call.agent.clone(),
        model: call.model.clone(),
        effort: call.effort.clone(),
        permissions: call.permissions.clone(),
        fallback: call.fallbacks().to_vec(),
        command: call.command.clone(),
        cwd: call.cwd.clone(),
        env: call.env.iter().map(|pair| variable_name(pair).to_owned()).collect(),
    }
}

pub(crate) fn launch_worker(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
    place: Place,
) -> Result<DispatchRecord> {
    let machine = place.machine.clone();
    let worker = PlannedWorker::new(call, cx, caller, place)?;
    let (task, run) = task_to_start(call, cx, caller)?;
    budgets::ask(cx, caller, &task, call, false)?;
    let mut asker = (!call.fallbacks().is_empty()).then(|| RecordedCaller::of(caller));
    if let Some(asker) = &mut asker {
        asker.environment = environments::hold(cx, caller, worker.planned.actor.id.as_str(), &[machine])?;
    }
    let dispatch = DispatchRecord { asker, ..worker.order(call, cx, caller, task, &run)? };
    dispatch.save(cx)?;
    cx.memory_mut::<Variables>().add(&dispatch.task, &call.env);
    Ok(dispatch)
}

/// A worker that has been checked, and has no task yet.
pub(crate) struct PlannedWorker {
    pub(crate) planned: Planned,
    placement: Vec<String>,
    origin: Option<TaskOrigin>,
    is_by_restricted: bool,
}

impl PlannedWorker {
    pub(crate) fn new(call: &WorkerStart, cx: &mut Cx, caller: &Caller, place: Place) -> Result<Self> {
        let depth = access::worker_depth(cx, caller)?;
        let usual = if call.agent.is_some() { Mode::Chat } else { Mode::Terminal };
        let program = launching::program(cx, caller, call.agent_flags(), &call.command)?;
        let is_by_restricted = agents::restriction(cx, caller)?.is_some();
        let placement = placement_flags(call, &place, is_by_restricted);
        let origin = place.new.as_ref().and_then(|new| new.origin.clone());
        let wanted = Wanted { place, mode: call.mode.unwrap_or(usual), program, env: &call.env };
        let mut planned = launching::plan(cx, caller, wanted)?;
        (planned.actor.depth, planned.actor.started_as_worker) = (depth, true);
        Ok(Self { planned, placement, origin, is_by_restricted })
    }

    pub(crate) fn order(
        self,
        call: &WorkerStart,
        cx: &mut Cx,
        caller: &Caller,
        mut task: TaskRecord,
        run: &RunRecord,
    ) -> Result<DispatchRecord> {
        let Self { mut planned, placement, origin, is_by_restricted } = self;
        planned.actor.title = Some(task.label.clone());
        if let Some(origin) = origin
            && ORIGINS.get(cx.tx, &task.id)?.is_none()
        {
            ORIGINS.put(cx.tx, &task.id, &origin);
        }
        let mut dispatch = lifecycle::open(cx, caller, run, &mut task, &mut planned.actor)?;
        dispatch.requested = requested(call, call.on.as_ref().map(|_| planned.actor.machine_name.clone()));
        (dispatch.placement, dispatch.is_by_restricted) = (placement, is_by_restricted);
        evidence::demand(cx, call, &mut dispatch)?;
        if let Some((earlier, cwd)) = call.retry_of.as_ref().zip(planned.launch.cwd.as_ref()) {
            bases::pass_on_notes(cx, earlier, &dispatch, cwd)?;
        }
        planned.launch.budget = budgets::at_start(cx, &dispatch, &planned.actor)?;
        planned.launch.reviews = task.reviews.map(|it| it.change);
        let assignment = dispatch.assignment(cx)?;
        planned.order(cx, caller, Some(assignment))?;
        Ok(dispatch)
    }
}

/// The flags that ask for `place` again, from any folder. A restricted agent has only its own.
fn placement_flags(call: &WorkerStart, place: &Place, is_restricted: bool) -> Vec<String> {
    let flags = match &place.new {
        None if is_restricted => vec![("--worktree", Some("current".into()))],
        None => vec![("--cwd", Some(place.cwd.clone().unwrap_or_else(|| "~".into())))],
        Some(new) => {
            // Outside the caller's repository, `HEAD` would be another commit.
            let own = new.transfer.iter().flat_map(|it| &it.items).find(|item| item.of.is_none());
            let commit = own.and_then(|item| Some(item.work.as_ref()?.commit.to_string()));
            vec![
                ("--worktree", call.worktree.clone()),
                ("--name", Some(new.worktree.name.clone())),
                ("--base-branch", commit.or(new.worktree.base.clone())),
                ("--setup", call.setup.map(|choice| choice.to_string())),
            ]
        }
    };
    flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten().collect()
}

/// The task that a start means, made or readied as its flags say. The first `--name` that it is started with is its own.
pub(crate) fn task_to_start(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
) -> Result<(TaskRecord, RunRecord)> {
    let (mut task, run) = made_or_readied(call, cx, caller)?;
    if let Some(name) = call.name.as_ref().filter(|_| task.dispatch.is_none() && task.display_name.is_none())
    {
        task.rename(cx, name)?;
    }
    Ok((task, run))
}

fn made_or_readied(call: &WorkerStart, cx: &mut Cx, caller: &Caller) -> Result<(TaskRecord, RunRecord)> {
    if let Some(spec) = &call.spec {
        let run = match lookup::coordinated_run(cx, caller, call.run.as_ref()) {
            Err(error) if error.code == Code::RunRequired => {
                coordination::create(cx, caller, &one_line(call.task_title.as_ref().unwrap_or(spec), 200))?
            }
            run => run?,
        };
        let new = TaskCreate {
            spec: spec.clone(),
            task_title: call.task_title.clone(),
            deps: call.deps.clone(),
            parent: call.parent.clone(),
            ..TaskCreate::default()
        };
        return Ok((task_graph::create(cx, caller, &run, &new)?, run));
    }
    let earlier = call.retry_of.as_ref().map(|id| lookup::dispatch(cx, caller, id)).transpose()?;
    let id = call.task.clone().or_else(|| Some(earlier.as_ref()?.task.clone())).unwrap_or_default();
    let (mut task, run) = lookup::coordinated_task(cx, caller, &id, call.run.as_ref())?;
    if let Some(earlier) = earlier {
        if task.dispatch.as_ref() != Some(&earlier.id) {
            let message = format!("{} is not the latest dispatch of {}", earlier.id, task.id);
            return Err(Error::new(Code::TaskNotStartable, message)
                .next(format!("towline dispatch-show --task {id}")));
        }
        if matches!(task.status, TaskStatus::Failed | TaskStatus::Blocked) {
            task.move_to(cx, Move::Open)?;
        }
    }
    Ok((task, run))
}
