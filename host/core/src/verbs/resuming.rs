//! `resume`.

use towline_proto::work::Control;

use super::processes::Process;
use super::steering::Addressee;
use crate::auth::{Caller, access, lookup};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::prelude::*;
use crate::records::{accounts, dispatches, links};
use crate::workers::budgets;

const PATIENCE_MS: u64 = 10_000;

impl Flow for Resume {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        if self.no_budget && !self.budget()?.is_empty() {
            return Err(Error::invalid("give new limits or --no-budget, not both"));
        }
        if let Some(run) = &self.run {
            return resume_run(self, cx, caller, run).map(Step::Done);
        }
        let waits = |it: &TaskSummary| {
            it.state == TaskState::Limited
                || it.next.as_ref().is_some_and(|it| it.starts_with("towline resume "))
        };
        let to = Addressee::find(cx, caller, self.task.as_deref(), "is paused", waits)?;
        let was_spent = match &to.task {
            Some(task) => resume_task(self, cx, caller, task, to.actor.as_ref())?,
            None if is_change(self)? => {
                return Err(Error::invalid("only a task or a run has a budget, and this chat has no task"));
            }
            None => false,
        };
        let worker = to
            .task
            .as_ref()
            .map(|task| task.worker(cx))
            .transpose()?
            .flatten()
            .filter(DispatchRecord::is_active);
        let has_failed = to.task.is_none() || worker.as_ref().is_some_and(|it| it.told_error);
        let stands_still = |it: &LaunchRecord| {
            it.pause().is_some() || it.control.is_interrupting || has_failed && it.is_idle()
        };
        let Some(launch) = to.launch(cx)?.filter(stands_still) else {
            return reply(cx, to.task.as_ref(), was_spent).map(Step::Done);
        };
        launch.require_pausable(cx)?;
        if let Some(worker) = worker {
            budgets::impose(cx, &worker)?;
            if launch.pause() == Some(Pause::Unmeasured) && is_unmeasured(cx, &launch.id)? {
                return Err(Error::invalid(
                    "its cost cannot be measured, so it would be paused again at once",
                )
                .next("Set its agent's prices in the host's config.toml, or add --no-budget"));
            }
            DispatchRecord { told_error: false, ..worker }.save(cx)?;
        }
        launch.control(cx, Control::Resume)?;
        self.resume(cx, caller, &Progress::Launch(launch.id), Wakeup::Changed)
    }

    /// Waits to hear that it goes on, so that a `wait` which follows does not find it paused.
    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let Process { launch, .. } = Process::of_launch(cx, progress.launch()?)?;
        let stands_still = launch.pause().is_some_and(|it| !it.is_limit()) || launch.control.fault.is_some();
        if stands_still
            && !launch.has_ended()
            && links::is_online(cx, &launch.machine)
            && !wakeup.is_timeout()
        {
            return Ok(Step::watch(&launch.id, PATIENCE_MS).remembering(progress.clone()));
        }
        let task = TASKS.find(cx.tx, dispatches::of_launch(cx, &launch)?.map(|it| it.task))?;
        reply(cx, task.as_ref(), true).map(Step::Done)
    }
}

fn is_change(call: &Resume) -> Result<bool> {
    Ok(call.no_budget || !call.budget()?.is_empty())
}

fn is_unmeasured(cx: &Cx, launch: &LaunchId) -> Result<bool> {
    let budget = LAUNCHES.linked(cx.tx, launch)?.control.budget;
    Ok(budget.limits.max_cost_usd.is_some() && budget.prices.is_none())
}

/// The account with the call's limits, and with any other that has been reached granted again.
fn changed(call: &Resume, cx: &Cx, caller: &Caller, before: &Account) -> Result<Option<Account>> {
    let (mut account, given) = (before.clone(), call.budget()?);
    if let Some(measure) = given.reached(account.spent_by(cx.now)).next() {
        let used = measure.spelled(account.spent_by(cx.now).get(measure));
        return Err(Error::invalid(format!("it has used {used} already, and a limit counts from its start"))
            .next("Give a higher one, or none to grant the same amount again"));
    }
    if call.no_budget {
        (account.granted, account.renewed_at, account.is_exempt) =
            (Budget::default(), Budget::default(), true);
    }
    account.grant(given);
    account.renew(cx.now);
    if account == *before {
        return Ok(None);
    }
    access::require_at_keyboard(caller, "renew or change a budget").map(|()| Some(account))
}

/// Gives whether a budget was spent.
fn resume_task(
    call: &Resume,
    cx: &mut Cx,
    caller: &Caller,
    task: &TaskRecord,
    actor: Option<&ActorRecord>,
) -> Result<bool> {
    let was_spent = budgets::obstacle(cx, task)?.is_some();
    if let Some(account) = changed(call, cx, caller, &accounts::of_task(cx, &task.id)?)? {
        budgets::set_for_task(cx, caller, task, &account)?;
        actor.map_or(Ok(()), |actor| budgets::require_enforceable(cx, task, actor))?;
    }
    let run = accounts::of_run(cx, &task.run)?;
    if is_change(call)? && !run.reached(cx.now).is_empty() {
        return Err(Error::new(
            Code::BudgetSpent,
            format!("it is the run's budget that is spent, and these limits would be {}'s", task.name()),
        )
        .next(format!("Give them to the run: towline resume --run {}", task.run)));
    }
    if let Some(account) = changed(&Resume::default(), cx, caller, &run)? {
        budgets::set_for_run(cx, caller, &task.run, &account)?;
    }
    Ok(was_spent)
}

fn resume_run(call: &Resume, cx: &mut Cx, caller: &Caller, id: &RunId) -> Result<ResumeReply> {
    if call.task.is_some() {
        return Err(Error::invalid("give a task or --run, not both"));
    }
    let run = lookup::run(cx, caller, id)?;
    access::require_steering(caller, &run, RunRole::Coordinate)?;
    run.require_open()?;
    let before = accounts::of_run(cx, id)?;
    changed(call, cx, caller, &before)?
        .map_or(Ok(()), |account| budgets::set_for_run(cx, caller, id, &account))?;
    let run_budget = accounts::of_run(cx, id)?.budget();
    Ok(ResumeReply {
        task: None,
        was_paused: !before.reached(cx.now).is_empty(),
        budget: Budget::default(),
        run_budget,
    })
}

fn reply(cx: &Cx, task: Option<&TaskRecord>, was_paused: bool) -> Result<ResumeReply> {
    let (budget, run_budget) = match task {
        Some(task) => (accounts::of_task(cx, &task.id)?.budget(), accounts::of_run(cx, &task.run)?.budget()),
        None => Default::default(),
    };
    Ok(ResumeReply { task: task.map(TaskRecord::named), was_paused, budget, run_budget })
}
