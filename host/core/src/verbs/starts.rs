//! Giving a task to a worker: `worker-start`, `dispatch`, and the briefs that they hand over.

use std::time::Duration;

use towline_proto::calls::*;
use towline_proto::records::{Mode, TaskStatus, WorkerState};
use towline_proto::work::Order;
use towline_proto::{ActorKind, Code, Error, Name, Result};

use super::deferring;

use crate::actors::ActorRecord;
use crate::caller::Caller;
use crate::dispatches::{self, DispatchRecord, Start};
use crate::placing::{self, Flags, Place};
use crate::rule::{Awaiting, Flow, News, Rule, Step};
use crate::runs::{self, RunRecord};
use crate::scope::{Cx, one_line};
use crate::starting::{self, Wanted};
use crate::tasks::{self, Move, TaskRecord};
use crate::{access, agents, brief, hints, launches, links, machines, orders, proofs, recipients, travel};

impl Flow for WorkerStart {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<WorkerStartReply>> {
        check_flags(self)?;
        if self.when_ready {
            return self.resume(cx, caller, "", News::Changed);
        }
        proofs::admit(cx, caller, self)?;
        access::worker_depth(cx, caller)?;
        let Some(address) = &self.terminal else {
            return self.resume(cx, caller, placing::MEMO, News::Changed);
        };
        let mut actor = assignee(cx, caller, address, true)?;
        let (mut task, run) = task_to_start(self, cx, caller)?;
        let mut dispatch = dispatches::open(cx, caller, &run, &mut task, &mut actor)?;
        proofs::demand(cx, self, &mut dispatch)?;
        assign(cx, &dispatch, actor, true)?;
        await_start(self, cx, caller, dispatch)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, id: &str, news: News) -> Result<Step<WorkerStartReply>> {
        if self.when_ready {
            return deferring::when_ready(self, cx, caller, id, news);
        }
        if id == placing::MEMO {
            return placing::then(self, cx, caller, flags(self), news, |cx, place| {
                let dispatch = launch_worker(self, cx, caller, place)?;
                await_start(self, cx, caller, dispatch)
            });
        }
        let mut dispatch = dispatches::visible(cx, caller, &id.into())?;
        if dispatch.start == Start::Unconfirmed && dispatch.status.is_active() {
            if !news.is_timeout() {
                return Ok(Step::watch(id, self.timeout_ms.unwrap_or(Self::TIMEOUT_MS)));
            }
            dispatch.state = WorkerState::OutcomeUnknown;
            dispatch.save(cx)?;
        }
        start_reply(cx, dispatch).map(Step::Done)
    }
}

pub(super) fn flags(call: &WorkerStart) -> Flags<'_> {
    Flags {
        on: call.on.as_deref(),
        cwd: call.cwd.as_deref(),
        worktree: call.worktree.as_deref(),
        repo: call.repo.as_deref(),
        name: call.name.as_deref(),
        base: call.base_branch.as_deref(),
        setup: call.setup,
    }
}

pub(super) fn requested(call: &WorkerStart, machine: Option<Name>) -> LaunchSettings {
    LaunchSettings {
        machine,
        mode: call.mode,
        agent: call.agent.clone(),
        model: call.model.clone(),
        effort: call.effort.clone(),
        permissions: call.permissions.clone(),
        command: call.command.clone(),
        cwd: call.cwd.clone(),
        env: call.env.iter().map(|pair| starting::variable_name(pair).to_owned()).collect(),
    }
}

pub(super) fn launch_worker(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
    place: Place,
) -> Result<DispatchRecord> {
    let depth = access::worker_depth(cx, caller)?;
    let usual = if call.agent.is_some() { Mode::Chat } else { Mode::Terminal };
    let program = starting::program(cx, caller, call.agent_flags(), &call.command)?;
    let is_by_restricted = agents::restriction(cx, caller)?.is_some();
    let placement = placement(call, &place, is_by_restricted);
    let wanted = Wanted { place, mode: call.mode.unwrap_or(usual), program, env: &call.env };
    let mut planned = starting::plan(cx, caller, wanted)?;
    let (mut task, run) = task_to_start(call, cx, caller)?;
    let actor = &mut planned.actor;
    (actor.depth, actor.started_as_worker, actor.title) = (depth, true, Some(task.label.clone()));
    let mut dispatch = dispatches::open(cx, caller, &run, &mut task, actor)?;
    dispatch.requested = requested(call, call.on.as_ref().map(|_| planned.actor.machine_name.clone()));
    (dispatch.placement, dispatch.is_by_restricted) = (placement, is_by_restricted);
    proofs::demand(cx, call, &mut dispatch)?;
    if let Some((earlier, cwd)) = call.retry_of.as_ref().zip(planned.launch.cwd.as_ref()) {
        travel::pass_on_notes(cx, earlier, &dispatch, cwd)?;
    }
    let assignment = dispatch.assignment(cx)?;
    planned.order(cx, caller, Some(assignment))?;
    Ok(dispatch)
}

/// The flags that ask for `place` again, from any folder. A restricted agent has only its own.
fn placement(call: &WorkerStart, place: &Place, is_restricted: bool) -> Vec<String> {
    let flags = match &place.new {
        None if is_restricted => vec![("--worktree", Some("current".into()))],
        None => vec![("--cwd", Some(place.cwd.clone().unwrap_or_else(|| "~".into())))],
        Some(new) => {
            // Outside the caller's repository, `HEAD` would be another commit.
            let own = new.journey.iter().flat_map(|it| &it.legs).find(|leg| leg.of.is_none());
            let commit = own.and_then(|leg| Some(leg.work.as_ref()?.commit.to_string()));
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

fn await_start(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
    mut dispatch: DispatchRecord,
) -> Result<Step<WorkerStartReply>> {
    dispatch.retry_of = call.retry_of.clone();
    dispatch.save(cx)?;
    call.resume(cx, caller, dispatch.id.as_str(), News::Changed)
}

fn check_flags(call: &WorkerStart) -> Result<()> {
    let about_new_task = call.task_title.is_some() || call.deps.is_some() || call.parent.is_some();
    let about_new_process =
        call.on.is_some() || call.cwd.is_some() || call.mode.is_some() || !call.env.is_empty();
    let about_new_process =
        about_new_process || call.model.is_some() || call.effort.is_some() || call.permissions.is_some();
    let about_worktree = [&call.worktree, &call.repo, &call.name, &call.base_branch];
    let about_new_process =
        about_new_process || call.setup.is_some() || about_worktree.iter().any(|flag| flag.is_some());
    let fault = match (&call.task, &call.spec) {
        (Some(_), Some(_)) => "give --task or --spec, not both",
        (None, None) if call.retry_of.is_none() => "give --task or --spec",
        (_, None) if about_new_task => "--task-title, --deps and --parent go with --spec",
        (_, Some(_)) if call.retry_of.is_some() => "--retry-of goes with --task, not --spec",
        _ if call.terminal.is_some() == (call.agent.is_some() || !call.command.is_empty()) => {
            "give one of --agent, --terminal and a command after --"
        }
        _ if call.terminal.is_some() && call.when_ready => {
            "--when-ready starts a new worker, so it takes no --terminal"
        }
        _ if !call.when_ready && call.on.as_ref().is_some_and(|on| on.contains(',')) => {
            "--on takes several machines only with --when-ready"
        }
        _ if call.terminal.is_some() && about_new_process => {
            "--terminal takes a process as it is, with none of the flags that start one"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(fault))
}

/// The task that a start means, made or readied as its flags say.
pub(super) fn task_to_start(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
) -> Result<(TaskRecord, RunRecord)> {
    if let Some(spec) = &call.spec {
        let run = match runs::coordinated(cx, caller, call.run.as_ref()) {
            Err(error) if error.code == Code::RunRequired => {
                runs::create(cx, caller, &one_line(call.task_title.as_ref().unwrap_or(spec), 200))?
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
        return Ok((tasks::create(cx, caller, &run, &new)?, run));
    }
    let earlier = call.retry_of.as_ref().map(|id| dispatches::visible(cx, caller, id)).transpose()?;
    let id = call.task.clone().or_else(|| Some(earlier.as_ref()?.task.clone())).unwrap_or_default();
    let (mut task, run) = tasks::coordinated(cx, caller, &id, call.run.as_ref())?;
    if let Some(earlier) = earlier {
        if task.dispatch.as_ref() != Some(&earlier.id) {
            let message = format!("{} is not the latest dispatch of {}", earlier.id, task.id);
            return Err(Error::new(Code::TaskNotStartable, message)
                .next(format!("towline dispatch-show --task {id}")));
        }
        if matches!(task.status(), TaskStatus::Failed | TaskStatus::Blocked) {
            task.move_to(cx, Move::Open)?;
        }
    }
    Ok((task, run))
}

/// An existing actor that the caller may give work to.
fn assignee(cx: &mut Cx, caller: &Caller, address: &str, inject: bool) -> Result<ActorRecord> {
    let mut actor = recipients::find(cx, caller, address)?;
    access::require_driving(cx, caller, &actor)?;
    if actor.actor.kind() != ActorKind::Name {
        if inject {
            agents::require_may_instruct(cx, caller, &actor)?;
            starting::for_input(cx, &mut actor)?;
        }
        launches::running(cx, &actor)?;
    } else if inject {
        return Err(Error::invalid(format!(
            "{} is a name, with no chat or terminal to give a brief to",
            actor.address()
        ))
        .next("Use dispatch without --inject; it can then run: towline brief"));
    }
    links::require(cx, &actor.machine)?;
    Ok(actor)
}

fn assign(cx: &mut Cx, dispatch: &DispatchRecord, actor: ActorRecord, inject: bool) -> Result<u64> {
    let order = Order::Assign { actor: actor.actor, assignment: dispatch.assignment(cx)?, inject };
    orders::give(cx, &actor.machine, order)
}

fn start_reply(cx: &Cx, dispatch: DispatchRecord) -> Result<WorkerStartReply> {
    let launch = dispatch.process(cx)?;
    let (state, stage) = match &dispatch.start {
        Start::Confirmed => (WorkerState::Ready, "input_accepted"),
        Start::Failed { stage } => (WorkerState::Failed, stage.as_str()),
        Start::Unconfirmed if dispatch.status.is_active() => (WorkerState::OutcomeUnknown, "start_ordered"),
        Start::Unconfirmed => (WorkerState::Failed, "start_ordered"),
    };
    let worker = Resource {
        kind: "terminal".into(),
        role: "agent".into(),
        id: dispatch.assignee_handle.clone(),
        action: None,
    };
    let worktree = launch.as_ref().and_then(|launch| launch.offshoot.as_ref()?.resource());
    let (ready, may_run) =
        (state == WorkerState::Ready, launch.as_ref().is_some_and(|launch| !launch.has_ended()));
    let mut effective = dispatch.requested.clone();
    effective.machine = machines::get(cx, &dispatch.machine)?.map(|machine| machine.name);
    let retry = (state == WorkerState::Failed).then(|| hints::retry(cx, &dispatch)).transpose()?;
    let mut warnings = Vec::new();
    if let Some(launch) = launch {
        warnings = launch.warnings;
        (effective.mode, effective.cwd) = (Some(launch.mode), launch.cwd);
        if let (Some(first), Some(found)) = (effective.command.first_mut(), launch.program) {
            *first = found;
        }
    }
    Ok(WorkerStartReply {
        state,
        stage: stage.into(),
        effects: (ready || may_run).then(|| worker.clone()).into_iter().chain(worktree.clone()).collect(),
        residual_resources: may_run
            .then_some(worker)
            .into_iter()
            .chain(worktree)
            .filter(|_| !ready)
            .collect(),
        failed_stage: (state == WorkerState::Failed).then(|| stage.into()),
        last_error: dispatch.last_failure.filter(|_| !ready),
        warnings,
        retry,
        launch: LaunchReport { requested: dispatch.requested, effective },
        run_id: dispatch.run,
        task_id: dispatch.task,
        dispatch_id: Some(dispatch.id),
    })
}

impl Flow for DispatchTask {
    fn effect(&self) -> Effect {
        if self.dry_run { Effect::Read } else { Effect::Change }
    }

    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<DispatchReply>> {
        let (mut task, run) = tasks::coordinated(cx, caller, &self.task, self.run.as_ref())?;
        if self.dry_run {
            let to = self.to.as_ref().map(|to| recipients::find(cx, caller, to)).transpose()?;
            let kind = to.map_or(ActorKind::Terminal, |to| to.actor.kind());
            let preamble = Some(brief::write(cx, &task, kind, &run.coordinator_handle)?);
            return Ok(Step::Done(DispatchReply { dispatch: None, injected: false, preamble }));
        }
        let to = self.to.as_ref().ok_or_else(|| Error::invalid("give --to"))?;
        let mut actor = assignee(cx, caller, to, self.inject)?;
        let mut dispatch = dispatches::open(cx, caller, &run, &mut task, &mut actor)?;
        if !self.inject {
            dispatch.confirm(cx)?;
        }
        let order = assign(cx, &dispatch, actor, self.inject)?;
        self.resume(cx, caller, &format!("{} {order}", dispatch.id), News::Changed)
    }

    /// Waits until the assignee's calls are stamped with the dispatch, so that it can report at once.
    fn resume(&self, cx: &mut Cx, caller: &Caller, memo: &str, news: News) -> Result<Step<DispatchReply>> {
        const PATIENCE: Duration = Duration::from_secs(30);
        let (id, order) = memo.split_once(' ').unwrap_or_default();
        let dispatch = dispatches::visible(cx, caller, &id.into())?;
        let unconfirmed = dispatch.start == Start::Unconfirmed && dispatch.status.is_active();
        let unapplied = orders::is_waiting(cx, &dispatch.machine, order.parse().unwrap_or_default())?;
        if (unconfirmed || unapplied) && !news.is_timeout() {
            let topics = vec![dispatch.id.to_string(), dispatch.machine.to_string()];
            let awaiting = Awaiting::Change { topics, patience: PATIENCE, for_mail: false };
            return Ok(Step::Later { memo: memo.into(), awaiting });
        }
        Ok(Step::Done(DispatchReply {
            dispatch: Some(dispatch.view()),
            injected: self.inject && dispatch.start == Start::Confirmed,
            preamble: self.return_preamble.then(|| dispatch.assignment(cx)).transpose()?.map(|it| it.brief),
        }))
    }
}

impl Rule for DispatchShow {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<DispatchShowReply> {
        let task = tasks::get(cx, &self.task)?.ok_or_else(|| tasks::not_found(&self.task))?;
        let run = runs::linked(cx, &task.run)?;
        let dispatch = task.dispatch.as_ref().map(|id| dispatches::linked(cx, id)).transpose()?;
        let here = dispatch.as_ref().is_some_and(|dispatch| dispatch.machine == caller.machine.id);
        if !here && !access::sees_run(caller, &run) {
            return Err(tasks::not_found(&self.task));
        }
        let kind = dispatch.as_ref().map_or(ActorKind::Terminal, |dispatch| dispatch.assignee_kind);
        let coordinator =
            self.coordinator.as_ref().map_or(run.coordinator_handle, |text| one_line(text, 200));
        let preamble = self.preamble.then(|| brief::write(cx, &task, kind, &coordinator)).transpose()?;
        Ok(DispatchShowReply { dispatch: dispatch.map(|dispatch| dispatch.view()), preamble })
    }
}

impl Rule for Brief {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<BriefReply> {
        let dispatch = caller.dispatch(cx)?.ok_or_else(|| {
            Error::new(Code::DispatchNotFound, format!("{} has not been given a task", caller.address))
        })?;
        Ok(BriefReply { preamble: dispatch.assignment(cx)?.brief })
    }
}
