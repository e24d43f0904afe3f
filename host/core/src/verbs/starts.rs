//! Giving a task to a worker: `worker-start`, `dispatch`, and the briefs that they hand over.

use std::time::Duration;

use towline_proto::work::Order;

use super::when_ready;
use crate::auth::{Caller, access, agents, lookup};
use crate::calls::{Awaiting, Flow, Next, Rule, Step, Wakeup};
use crate::mail::recipients;
use crate::prelude::*;
use crate::records::{launches, links, orders, tasks};
use crate::work::brief;
use crate::workers::placement::search::Flags;
use crate::workers::{budgets, evidence, fallback, hints, launching, lifecycle, placement, recorded, start};

impl Flow for WorkerStart {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        check_flags(self)?;
        if self.when_ready {
            return self.resume(cx, caller, &Progress::Begun, Wakeup::Changed);
        }
        evidence::admit(cx, caller, self)?;
        access::worker_depth(cx, caller)?;
        fallback::admit(cx, caller, self)?;
        // A fallback is started when nobody is there to ask for it.
        if !self.fallbacks().is_empty() {
            recorded::machines(cx, caller, self)?;
        }
        match &self.terminal {
            Some(address) if self.worktree.is_none() => start_in(self, cx, caller, address),
            _ => self.resume(cx, caller, &Progress::Placing, Wakeup::Changed),
        }
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if self.when_ready {
            return when_ready::when_ready(self, cx, caller, progress, wakeup);
        }
        if let (Progress::Placing, Some(address)) = (progress, &self.terminal) {
            let actor = recipients::find(cx, caller, address)?;
            access::require_driving(cx, caller, &actor)?;
            // A path or a branch is one of the terminal's machine.
            let is_callers = matches!(self.worktree.as_deref(), Some("current" | "active"));
            let flags =
                Flags { on: (!is_callers).then_some(actor.machine_name.as_str()), ..start::flags(self) };
            return placement::then(self, cx, caller, flags, wakeup, |cx, place| {
                if launches::of(cx, &actor)?.is_some_and(|launch| place.holds(&launch)) {
                    return start_in(self, cx, caller, address);
                }
                Err(Error::new(
                    Code::WorktreeNotFound,
                    format!("{} is not in that worktree", actor.address()),
                )
                .next("Leave out --worktree, and it works where it is"))
            });
        }
        if *progress == Progress::Placing {
            return placement::then(self, cx, caller, start::flags(self), wakeup, |cx, place| {
                let dispatch = start::launch_worker(self, cx, caller, place)?;
                await_start(self, cx, caller, dispatch)
            });
        }
        let Progress::Dispatch(id) = progress else { return Err(progress.unfit()) };
        let mut dispatch = lookup::dispatch(cx, caller, id)?;
        if dispatch.is_starting() {
            if !wakeup.is_timeout() {
                return Ok(Step::watch(id, self.timeout_ms.unwrap_or(Self::TIMEOUT_MS))
                    .remembering(progress.clone()));
            }
            dispatch.state = DispatchState::Overdue;
            dispatch.save(cx)?;
        }
        start_reply(cx, dispatch).map(Step::Done)
    }
}

/// Gives the task to a chat or terminal that runs already.
fn start_in(call: &WorkerStart, cx: &mut Cx, caller: &Caller, address: &str) -> Next<WorkerStart> {
    let mut actor = assignee(cx, caller, address, true)?;
    let (mut task, run) = start::task_to_start(call, cx, caller)?;
    budgets::ask(cx, caller, &task, call, false)?;
    let mut dispatch = lifecycle::open(cx, caller, &run, &mut task, &mut actor)?;
    evidence::demand(cx, call, &mut dispatch)?;
    assign(cx, &dispatch, actor, true)?;
    await_start(call, cx, caller, dispatch)
}

fn await_start(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
    mut dispatch: DispatchRecord,
) -> Result<Step<WorkerStartReply>> {
    dispatch.retry_of = call.retry_of.clone();
    dispatch.save(cx)?;
    call.resume(cx, caller, &Progress::Dispatch(dispatch.id), Wakeup::Changed)
}

fn check_flags(call: &WorkerStart) -> Result<()> {
    call.budget()?;
    let about_new_task = call.task_title.is_some() || call.deps.is_some() || call.parent.is_some();
    let about_new_process =
        call.on.is_some() || call.cwd.is_some() || call.mode.is_some() || !call.env.is_empty();
    let about_new_process =
        about_new_process || call.model.is_some() || call.effort.is_some() || call.permissions.is_some();
    let about_worktree = [&call.name, &call.base_branch, &call.display_name, &call.comment];
    let about_new_process =
        about_new_process || call.setup.is_some() || about_worktree.iter().any(|flag| flag.is_some());
    let about_new_process =
        about_new_process || call.makes_worktree() || call.repo.is_some() && call.worktree.is_none();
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

/// An existing actor that the caller may give work to.
fn assignee(cx: &mut Cx, caller: &Caller, address: &str, inject: bool) -> Result<ActorRecord> {
    let mut actor = recipients::find(cx, caller, address)?;
    access::require_driving(cx, caller, &actor)?;
    if actor.actor.kind() != ActorKind::Name {
        if inject {
            agents::require_may_instruct(cx, caller, &actor)?;
            launching::for_input(cx, &mut actor)?;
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
    let (state, stage) = match dispatch.start() {
        Start::Confirmed => (WorkerState::Ready, "input_accepted"),
        Start::Failed { stage } => (WorkerState::Failed, stage.as_str()),
        Start::Unconfirmed if dispatch.is_active() => (WorkerState::OutcomeUnknown, "start_ordered"),
        Start::Unconfirmed => (WorkerState::Failed, "start_ordered"),
    };
    let id = dispatch.assignee_handle.clone();
    let worker = Resource { kind: "terminal".into(), role: "agent".into(), id, action: None };
    let worktree = launch.as_ref().and_then(|launch| launch.new_worktree.as_ref()?.resource());
    let (ready, may_run) =
        (state == WorkerState::Ready, launch.as_ref().is_some_and(|launch| !launch.has_ended()));
    let mut effective = dispatch.requested.clone();
    effective.machine = MACHINES.get(cx.tx, &dispatch.machine)?.map(|machine| machine.name);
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
        last_error: dispatch.last_failure().filter(|_| !ready).map(String::from),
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

    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let (mut task, run) = lookup::coordinated_task(cx, caller, &self.task, self.run.as_ref())?;
        if self.dry_run {
            let to = self.to.as_ref().map(|to| recipients::find(cx, caller, to)).transpose()?;
            let kind = to.map_or(ActorKind::Terminal, |to| to.actor.kind());
            let preamble = Some(brief::write(cx, &task, kind, &run.coordinator_handle)?);
            return Ok(Step::Done(DispatchReply { dispatch: None, injected: false, preamble }));
        }
        let to = self.to.as_ref().ok_or_else(|| Error::invalid("give --to"))?;
        let mut actor = assignee(cx, caller, to, self.inject)?;
        let mut dispatch = lifecycle::open(cx, caller, &run, &mut task, &mut actor)?;
        if !self.inject {
            dispatch.settle_start(cx, Start::Confirmed)?;
        }
        let order = assign(cx, &dispatch, actor, self.inject)?;
        self.resume(cx, caller, &Progress::Assigned(dispatch.id, order), Wakeup::Changed)
    }

    /// Waits until the assignee's calls are stamped with the dispatch, so that it can report at once.
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        const PATIENCE: Duration = Duration::from_secs(30);
        let Progress::Assigned(id, order) = progress else { return Err(progress.unfit()) };
        let dispatch = lookup::dispatch(cx, caller, id)?;
        let unconfirmed = dispatch.is_starting();
        let unapplied = orders::is_waiting(cx, &dispatch.machine, *order)?;
        if (unconfirmed || unapplied) && !wakeup.is_timeout() {
            let topics = vec![dispatch.id.to_string(), dispatch.machine.to_string()];
            let awaiting = Awaiting::Change { topics, patience: PATIENCE, for_mail: false };
            return Ok(Step::Later { progress: progress.clone(), awaiting });
        }
        Ok(Step::Done(DispatchReply {
            dispatch: Some(dispatch.view()),
            injected: self.inject && *dispatch.start() == Start::Confirmed,
            preamble: self.return_preamble.then(|| dispatch.assignment(cx)).transpose()?.map(|it| it.brief),
        }))
    }
}

impl Rule for DispatchShow {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<DispatchShowReply> {
        let task = TASKS.get(cx.tx, &self.task)?.ok_or_else(|| tasks::not_found(&self.task))?;
        let run = RUNS.linked(cx.tx, &task.run)?;
        let dispatch = task.dispatch.as_ref().map(|id| DISPATCHES.linked(cx.tx, id)).transpose()?;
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
