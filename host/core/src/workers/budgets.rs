//! Budgets: which can be measured, who may set one, and what each keeper is told to hold its launch to.

use towline_proto::agents::{AgentLaunch, Protocol};
use towline_proto::budget::LaunchBudget;
use towline_proto::work::Control;

use super::fallback;
use crate::auth::{Caller, access, agents};
use crate::prelude::*;
use crate::records::{accounts, dispatches, events, launches, links, tasks};

/// Gives a task the budget that its start asks for, and refuses a start whose budgets cannot be held. A start with no
/// budget leaves the task's as it is, unless it `replaces` that.
pub(crate) fn ask(
    cx: &mut Cx,
    caller: &Caller,
    task: &TaskRecord,
    call: &WorkerStart,
    replaces: bool,
) -> Result<()> {
    let (mut account, asked) = (accounts::of_task(cx, &task.id)?, call.budget()?);
    if asked != account.asked && (replaces || !asked.is_empty()) {
        if !account.budget().is_empty() {
            access::require_at_keyboard(caller, "change a task's budget")?;
        }
        account = Account { spent: account.spent, asked, granted: asked, ..Account::default() };
        set_for_task(cx, caller, task, &account)?;
    }
    let budgets = [account.budget(), accounts::of_run(cx, &task.run)?.budget()];
    for place in 0..=call.fallbacks().len() {
        let WorkerStart { agent, model, mode, terminal, .. } = fallback::with_agent(cx, call, place)?;
        let agent = agent.map(|name| AgentLaunch { name, model, ..AgentLaunch::default() });
        // What runs already is judged as it gets the task.
        if terminal.is_none() {
            require_measurable(cx, budgets, agent.as_ref(), mode == Some(Mode::Terminal))?;
        }
    }
    Ok(())
}

/// The budgets are a task's and its run's. A command may work under a run's limit on tokens or cost.
fn require_measurable(
    cx: &Cx,
    [own, runs]: [Budget; 2],
    agent: Option<&AgentLaunch>,
    is_terminal: bool,
) -> Result<()> {
    let counts = |budget: Budget| budget.max_tokens.is_some() || budget.max_cost_usd.is_some();
    let Some(agent @ AgentLaunch { name, model, .. }) = agent else {
        let unseen =
            Error::invalid("Towline cannot see a command's tokens or cost, so only --max-time limits one");
        return if counts(own) { Err(unseen) } else { Ok(()) };
    };
    let whose = if counts(own) { "this task's" } else { "this run's" };
    match agents::protocol(cx, name) {
        Some(Protocol::Acp | Protocol::Lines) if counts(own.or(runs)) => {
            let message =
                format!("{name} does not say what it uses while it works, so {whose} budget cannot be held");
            Err(Error::invalid(message).next("Limit it by --max-time instead"))
        }
        _ if own.or(runs).max_cost_usd.is_none() || agents::prices(cx, agent).is_some() => Ok(()),
        // Pi gives a cost for the models that it knows. Its keeper pauses it at the first answer that has none.
        Some(Protocol::Pi) => Ok(()),
        Some(Protocol::Claude) if !is_terminal => Ok(()),
        _ => {
            let (place, model) =
                (if is_terminal { " in a terminal" } else { "" }, model.as_deref().unwrap_or("default"));
            Err(Error::invalid(format!("{name} gives no cost{place}, so {whose} limit on cost cannot be held"))
                .next(format!("Set input, cached_input and output under [agents.{name}.prices.{model:?}] in the host's config.toml"))
                .next("Or limit it by --max-tokens instead"))
        }
    }
}

/// Asked as each dispatch is made.
pub(crate) fn admit(cx: &Cx, task: &TaskRecord, actor: &ActorRecord) -> Result<()> {
    if let Some(why) = obstacle(cx, task)? {
        let message = format!("{} cannot start: {why}", task.name());
        return Err(Error::new(Code::BudgetSpent, message).next(format!("towline resume {}", task.name())));
    }
    require_enforceable(cx, task, actor)
}

pub(crate) fn require_enforceable(cx: &Cx, task: &TaskRecord, actor: &ActorRecord) -> Result<()> {
    let budgets = [accounts::of_task(cx, &task.id)?.budget(), accounts::of_run(cx, &task.run)?.budget()];
    if !is_pausable(actor) && !budgets[0].is_empty() {
        let message =
            format!("{} is neither an agent nor a command that was started for this task", actor.address());
        return Err(Error::invalid(format!("{message}, so no budget can pause it")));
    }
    if !is_pausable(actor) || budgets.iter().all(Budget::is_empty) {
        return Ok(());
    }
    require_measurable(cx, budgets, actor.agent.as_ref(), actor.actor.kind() == ActorKind::Terminal)?;
    launches::of(cx, actor)?
        .filter(|it| !it.has_ended())
        .map_or(Ok(()), |launch| launch.require_pausable(cx))?;
    links::require_pausing(cx, &actor.machine)
}

/// Somebody's own shell is never suspended.
pub(crate) fn is_pausable(actor: &ActorRecord) -> bool {
    actor.agent.is_some() || actor.started_as_worker
}

/// Which budget keeps the task from going on, if any does.
pub(crate) fn obstacle(cx: &Cx, task: &TaskRecord) -> Result<Option<String>> {
    let spent = |whose: &str, account: Account| {
        let measure = *account.reached(cx.now).first()?;
        let (used, most) = (account.spent_by(cx.now).get(measure), account.budget().get(measure)?);
        Some(format!("{whose} budget is spent ({} of {})", measure.spelled(used), measure.spelled(most)))
    };
    Ok(spent("its", accounts::of_task(cx, &task.id)?)
        .or(spent("its run's", accounts::of_run(cx, &task.run)?)))
}

/// For a launch of the dispatch's worker that has used `own` so far. It has what is left of the task's budget, and of
/// the run's tokens and cost, so that it cannot spend past either while its machine is out of touch.
fn for_launch(cx: &Cx, dispatch: &DispatchRecord, actor: &ActorRecord, own: Spent) -> Result<LaunchBudget> {
    // An agent that was started for the task may go on to another round of it.
    let applies = if dispatch.is_active() {
        is_pausable(actor)
    } else {
        actor.agent.is_some() && actor.started_as_worker
    };
    let (task, run) = (accounts::of_task(cx, &dispatch.task)?, accounts::of_run(cx, &dispatch.run)?);
    let limits = Budget::of(|measure| {
        let is_shared = measure != Measure::Time && actor.agent.is_some();
        let of_run = run.left(measure, cx.now).filter(|left| is_shared || *left == 0.0);
        let left =
            task.left(measure, cx.now).into_iter().chain(of_run).reduce(f64::min).filter(|_| applies)?;
        Some(if left == 0.0 { left } else { own.get(measure) + left })
    });
    let prices =
        actor.agent.as_ref().filter(|_| limits.max_cost_usd.is_some()).and_then(|it| agents::prices(cx, it));
    Ok(LaunchBudget { limits, prices })
}

/// For a new launch of the dispatch's worker.
pub(crate) fn at_start(
    cx: &Cx,
    dispatch: &DispatchRecord,
    actor: &ActorRecord,
) -> Result<Option<LaunchBudget>> {
    Ok(Some(for_launch(cx, dispatch, actor, Spent::default())?).filter(|budget| !budget.limits.is_empty()))
}

/// Tells the dispatch's keeper of a change to its budget.
pub(crate) fn impose(cx: &mut Cx, dispatch: &DispatchRecord) -> Result<()> {
    let actor =
        ACTORS.get(cx.tx, &dispatch.assignee)?.filter(|it| it.dispatch.as_ref() == Some(&dispatch.id));
    let launch = dispatch.process(cx)?.filter(|it| !it.has_ended() && !it.stop_ordered);
    let Some((actor, mut launch)) = actor.zip(launch) else { return Ok(()) };
    let budget =
        for_launch(cx, dispatch, &actor, Spent { usage: launch.usage, time_ms: launch.control.worked_ms })?;
    if budget == launch.control.budget || launch.require_pausable(cx).is_err() {
        return Ok(());
    }
    launch.control.budget = budget;
    launch.save(cx);
    launch.control(cx, Control::Budget(budget))
}

pub(crate) fn set_for_task(cx: &mut Cx, caller: &Caller, task: &TaskRecord, account: &Account) -> Result<()> {
    ACCOUNTS.put(cx.tx, &task.id, account);
    cx.host.effects.task_moved(&task.id, &task.run);
    cx.changed(&task.id);
    task.worker(cx)?.map_or(Ok(()), |worker| impose(cx, &worker))?;
    let data = json!({"taskId": task.id, "budget": account.budget()});
    events::log(cx, caller, EventKind::BudgetSet, Some(&task.run), data)
}

pub(crate) fn set_for_run(cx: &mut Cx, caller: &Caller, run: &RunId, account: &Account) -> Result<()> {
    ACCOUNTS.put(cx.tx, run, account);
    cx.host.effects.runs.insert(run.clone());
    tasks::reconsider(cx, run)?;
    for state in [TerminalState::Active, TerminalState::Reclaimable, TerminalState::Retained] {
        for dispatch in DISPATCHES.listed(cx.tx, dispatches::within(run, Some(state)))? {
            impose(cx, &dispatch)?;
        }
    }
    events::log(cx, caller, EventKind::BudgetSet, Some(run), json!({"budget": account.budget()}))
}

/// A launch has used `usage` in all. Gives whether that is more than before, since events may repeat.
pub(crate) fn count(cx: &mut Cx, launch: &mut LaunchRecord, usage: Usage) -> Result<bool> {
    let agent = ACTORS.get(cx.tx, &launch.actor)?.and_then(|actor| actor.agent);
    let usage = Usage { cost_usd: usage.cost_usd.filter(|cost| (0.0..1e9).contains(cost)), ..usage };
    let prices = agent.filter(|_| usage.tokens() > 0).and_then(|agent| agents::prices(cx, &agent));
    let more = usage.priced(prices).beyond(launch.usage);
    let earlier = launch.usage;
    launch.usage = earlier + more;
    if launch.usage != earlier {
        charge(cx, launch, Spent { usage: more, time_ms: 0 })?;
    }
    Ok(more.tokens() > 0)
}

/// The same for its time at work.
pub(crate) fn count_time(cx: &mut Cx, launch: &mut LaunchRecord, time_ms: u64) -> Result<()> {
    let more = time_ms.saturating_sub(launch.control.worked_ms);
    launch.control.worked_ms += more;
    charge(cx, launch, Spent { time_ms: more, ..Spent::default() })
}

fn charge(cx: &mut Cx, launch: &LaunchRecord, more: Spent) -> Result<()> {
    dispatches::of_launch(cx, launch)?.map_or(Ok(()), |dispatch| accounts::charge(cx, &dispatch, more))
}
