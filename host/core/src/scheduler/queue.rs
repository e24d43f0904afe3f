//! The recorded starts, and the queues that hold those whose tasks are ready.

use crate::auth::Caller;
use crate::prelude::*;
use crate::records::{events, links, tasks};
use crate::workers::recorded::Variables;
use crate::workers::{budgets, capacity, continuing, environments, fallback, hints, reviews};

impl StartRecord {
    pub(crate) fn save(&self, cx: &mut Cx) {
        STARTS.put(cx.tx, &self.task, self);
        cx.host.effects.task_moved(&self.task, &self.run);
        cx.changed(&self.task);
    }

    /// The machines that it may still be started on.
    pub(crate) fn open_machines(&self, cx: &Cx) -> Result<Vec<MachineId>> {
        let mut open = Vec::new();
        for Candidate { id, refusal, .. } in &self.machines {
            if self.halted.is_none() && refusal.is_none() && MACHINES.get(cx.tx, id)?.is_some() {
                open.push(id.clone());
            }
        }
        Ok(open)
    }

    /// Those of them that no spent budget or quota keeps it from, nor a dependency's review.
    pub(crate) fn takers(&self, cx: &Cx) -> Result<Vec<MachineId>> {
        let (mut takers, task) = (Vec::new(), TASKS.linked(cx.tx, &self.task)?);
        let is_free = budgets::obstacle(cx, &task)?.is_none() && reviews::awaited_by(cx, &task)?.is_none();
        for machine in self.open_machines(cx)?.into_iter().filter(|_| is_free) {
            takers.extend(fallback::choose(cx, &self.launching, &machine)?.map(|_| machine));
        }
        Ok(takers)
    }

    /// The quota that is reset first, if that of every agent that it may have on this machine is spent.
    pub(crate) fn awaited_quota(&self, cx: &Cx, machine: &MachineId) -> Result<Option<QuotaRecord>> {
        let limits = fallback::order(&self.launching)
            .map(|place| fallback::limit(cx, &self.launching.call, place, machine));
        Ok(limits
            .collect::<Result<Option<Vec<_>>>>()?
            .and_then(|all| all.into_iter().min_by_key(|it| it.retry_at)))
    }

    fn enqueue(&mut self, cx: &mut Cx, machines: Vec<MachineId>) {
        for machine in std::mem::replace(&mut self.queued_on, machines) {
            START_QUEUE.delete(cx.tx, In(&machine, self.seq));
            START_QUEUE_BY_RUN.delete(cx.tx, In(In(&self.run, &machine), self.seq));
        }
        for machine in &self.queued_on {
            START_QUEUE.put(cx.tx, In(machine, self.seq), &self.task);
            START_QUEUE_BY_RUN.put(cx.tx, In(In(&self.run, machine), self.seq), &self.task);
            cx.host.effects.free_machines.insert(machine.clone());
        }
    }
}

pub(crate) fn of_run_on(run: &RunId, machine: &MachineId) -> Range<TaskId> {
    START_QUEUE_BY_RUN.within(In(run, machine))
}

/// The values of a recorded start's variables. They go to memory, which no refusal takes back, so
/// they are kept only once nothing can refuse.
#[must_use]
pub(crate) struct Values(TaskId, Vec<String>);

impl Values {
    /// `given` are those that came from `--env`, and not from a plan's file.
    pub(crate) fn keep(self, cx: &mut Cx, given: &[String]) {
        let Self(task, values) = self;
        let (given, planned) = values.into_iter().partition(|value| given.contains(value));
        cx.memory_mut::<Variables>().set(&task, planned, given);
    }
}

/// Records how to start `task`, in place of any earlier record. The call has been checked.
pub(crate) fn record(
    cx: &mut Cx,
    caller: &Caller,
    task: &TaskRecord,
    Launching { call, own, from_deps, again, agents }: Launching,
    machines: &[MachineRecord],
) -> Result<Values> {
    const LARGEST: usize = 64 * limits::SUBJECT;
    let values = call.env.clone();
    let call = WorkerStart {
        task: Some(task.id.clone()),
        env: values.iter().map(|pair| variable_name(pair).to_owned()).collect(),
        when_ready: false,
        spec: None,
        task_title: None,
        deps: None,
        parent: None,
        on: None,
        retry_of: None,
        ..call
    };
    let mut asker = RecordedCaller::of(caller);
    asker.environment = environments::hold(cx, caller, task.id.as_str(), machines)?;
    if size(&call) + size(&asker) + size(&values) > LARGEST {
        let limit = limits::spelled(LARGEST);
        return Err(Error::invalid(format!("the settings of a start that waits are limited to {limit}")));
    }
    let mut earlier = STARTS.get(cx.tx, &task.id)?;
    if let Some(earlier) = earlier.as_mut().filter(|it| it.asker.environment != asker.environment) {
        environments::release(cx, &mut earlier.asker, task.id.as_str())?;
    }
    let is_restart = again.is_some();
    let replaces = again.and(task.dispatch.clone()).or(earlier.as_ref().and_then(|it| it.replaces.clone()));
    // A plan that is applied again does not throw away the work of a round that is still to start.
    let again = again.or(earlier.as_ref().and_then(|it| it.launching.again).filter(|_| from_deps));
    // The same goes for the fallback that has taken over.
    let is_same = |it: &&StartRecord| {
        from_deps && !is_restart && fallback::all(&it.launching.call) == fallback::all(&call)
    };
    let agents = earlier.as_ref().filter(is_same).map_or(agents, |it| it.launching.agents.clone());
    let start = StartRecord {
        task: task.id.clone(),
        run: task.run.clone(),
        seq: earlier.as_ref().map_or_else(|| cx.next_seq(), |earlier| Ok(earlier.seq))?,
        epoch: cx.host.restore_epoch,
        asker,
        launching: Launching { call, own, from_deps, again, agents },
        machines: machines
            .iter()
            .map(|it| Candidate { id: it.id.clone(), name: it.name.clone(), refusal: None })
            .collect(),
        queued_on: earlier.map(|earlier| earlier.queued_on).unwrap_or_default(),
        was_ready: false,
        halted: None,
        replaces,
    };
    start.save(cx);
    let names = Vec::from_iter(machines.iter().map(|machine| &machine.name));
    let data = json!({"taskId": task.id, "machines": names});
    events::log(cx, caller, EventKind::StartQueued, Some(&task.run), data)?;
    Ok(Values(task.id.clone(), values))
}

/// Forgets why a task's start was given up, since its coordinator wants it tried again.
pub(crate) fn retry(cx: &mut Cx, task: &TaskId) -> Result<()> {
    let Some(mut start) = STARTS.get(cx.tx, task)? else { return Ok(()) };
    start.machines.iter_mut().for_each(|candidate| candidate.refusal = None);
    start.launching.agents = AgentOrder::default();
    (start.halted, start.was_ready, start.epoch) = (None, false, cx.host.restore_epoch);
    start.save(cx);
    Ok(())
}

/// Puts a task in the queues that it belongs in, and in no other.
pub(crate) fn follow_task(cx: &mut Cx, id: &TaskId) -> Result<()> {
    let (task, start) = (TASKS.get(cx.tx, id)?, STARTS.get(cx.tx, id)?);
    match task.as_ref().filter(|task| task.fate.is_none()) {
        Some(task) if RUNS.linked(cx.tx, &task.run)?.closed_at.is_none() => {
            if start.is_none() || task.status == TaskStatus::Completed && LANDINGS.get(cx.tx, id)?.is_none() {
                cx.memory_mut::<Variables>().take_off_disk(id);
            }
        }
        _ => cx.memory_mut::<Variables>().remove(id),
    }
    let Some((task, mut start)) = task.zip(start) else { return Ok(()) };
    let is_ready = task.status == TaskStatus::Ready;
    if matches!(task.status, TaskStatus::Completed | TaskStatus::Cancelled) {
        environments::release(cx, &mut start.asker, id.as_str())?;
    }
    if !task.is_settled() {
        watch(cx, &task.run, is_ready && !start.was_ready)?;
    }
    let machines =
        if is_ready && !continuing::must_wait(cx, &start)? { start.takers(cx)? } else { Vec::new() };
    start.enqueue(cx, machines);
    start.was_ready = is_ready;
    start.save(cx);
    cx.host.effects.tasks.remove(id);
    Ok(())
}

/// Leaves a task to be started by hand.
pub(crate) fn forget(cx: &mut Cx, task: &TaskId) -> Result<()> {
    if let Some(mut start) = STARTS.get(cx.tx, task)? {
        start.enqueue(cx, Vec::new());
        environments::release(cx, &mut start.asker, task.as_str())?;
        STARTS.delete(cx.tx, task);
        cx.host.effects.task_moved(task, &start.run);
    }
    Ok(())
}

/// Deletes a run's starts.
pub(crate) fn clear(cx: &mut Cx, run: &RunId) -> Result<()> {
    unwatch(cx, run);
    tasks::of_run(run, None).all(cx.tx)?.iter().try_for_each(|task| forget(cx, task))
}

/// Why the host has not started a ready task.
pub(crate) struct Wait {
    /// It follows the task's name.
    pub(crate) what: String,
    /// The command that helps.
    pub(crate) remedy: String,
    /// It can go on with nobody asking again.
    pub(crate) may_pass: bool,
}

/// None if it is not ready, or the host was not asked to start it.
pub(crate) fn wait(cx: &Cx, task: &TaskRecord) -> Result<Option<Wait>> {
    if task.status != TaskStatus::Ready {
        return Ok(None);
    }
    let Some((start, view)) = STARTS.get(cx.tx, &task.id)?.zip(view(cx, task)?) else { return Ok(None) };
    if let Some(why) = budgets::obstacle(cx, task)? {
        return Ok(Some(Wait {
            what: format!("is not started: {why}"),
            remedy: format!("resume {}", task.name()),
            may_pass: false,
        }));
    }
    let is_leaving = continuing::must_wait(cx, &start)?;
    let pause = if is_leaving { "its last worker is ending" } else { "the host has yet to start it" };
    let why = view.obstacle.unwrap_or_else(|| pause.into());
    if !start.open_machines(cx)?.is_empty() {
        let what = format!("waits: {why}");
        return Ok(Some(Wait { what, remedy: "machine list".into(), may_pass: true }));
    }
    let remedy = match start.retry_can_help(cx)? {
        true => format!("task-update --id {} --status ready", task.id),
        false if start.launching.from_deps => "plan apply FILE".into(),
        false => hints::start(cx, task, Some("--when-ready"))?,
    };
    Ok(Some(Wait { what: format!("is not started: {why}"), remedy, may_pass: false }))
}

pub(crate) fn view(cx: &Cx, task: &TaskRecord) -> Result<Option<WhenReady>> {
    let Some(start) = STARTS.get(cx.tx, &task.id)? else { return Ok(None) };
    let on = start.machines.iter().map(|candidate| candidate.name.clone()).collect();
    let obstacle = match &start.halted {
        _ if task.status != TaskStatus::Ready => None,
        Some(why) => Some(why.clone()),
        None if let Some(why) = budgets::obstacle(cx, task)? => Some(why),
        None if let Some(dep) = reviews::awaited_by(cx, task)? => {
            Some(format!("{} is not approved yet", dep.name()))
        }
        None => {
            let each =
                start.machines.iter().filter_map(|candidate| standing(cx, &start, candidate).transpose());
            Some(each.collect::<Result<Vec<_>>>()?.join("; ")).filter(|text| !text.is_empty())
        }
    };
    Ok(Some(WhenReady { on, obstacle }))
}

/// What keeps a machine from taking the task now.
fn standing(
    cx: &Cx,
    start: &StartRecord,
    Candidate { id, name, refusal }: &Candidate,
) -> Result<Option<String>> {
    let Some(machine) = MACHINES.get(cx.tx, id)? else { return Ok(Some(format!("{name} has been removed"))) };
    let load = capacity::taken(cx, id)?;
    Ok(match (refusal, machine.max_workers) {
        (Some(why), _) => Some(format!("it could not be started on {name}: {why}")),
        _ if !links::is_online(cx, id) => Some(format!("{name} is {}", machine.state(cx).0)),
        _ if let Some(QuotaRecord { agent, resets_at, .. }) = start.awaited_quota(cx, id)? => {
            let until =
                resets_at.filter(|at| *at > cx.now).map(|at| format!(" until {}", at.to_the_second()));
            Some(format!("the quota of {agent} on {name} is spent{}", until.unwrap_or_default()))
        }
        (_, Some(most)) if !capacity::has_room(&machine, load) => {
            Some(format!("{name} is at its cap of {most}"))
        }
        _ => None,
    })
}

/// With `anew`, the run has moved, so that its next stall is another one.
pub(crate) fn watch(cx: &mut Cx, run: &RunId, anew: bool) -> Result<()> {
    if WATCHED_RUNS.get(cx.tx, run)?.is_none_or(|watch| anew && watch.told_of_stall) {
        WATCHED_RUNS.put(cx.tx, run, &RunWatch { run: run.clone(), told_of_stall: false });
    }
    Ok(())
}

pub(crate) fn unwatch(cx: &mut Cx, run: &RunId) {
    WATCHED_RUNS.delete(cx.tx, run);
}
