//! The recorded starts, and the queues that hold those whose tasks are ready.

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::calls::WorkerStart;
use towline_proto::git::Checkout;
use towline_proto::records::{TaskStatus, WhenReady};
use towline_proto::{Error, MachineId, Name, Result, RunId, TaskId, limits};

use super::progress;
use crate::caller::{Asker, Caller};
use crate::machines::{self, MachineRecord};
use crate::scope::{Cx, one_line};
use crate::table::{In, Range, Seq, Table, size};
use crate::tasks::{self, TaskRecord};
use crate::{environments, events, hints, slots, starting};

/// By task. One stays until its run is closed, so that a task that is readied again runs again.
const STARTS: Table<StartRecord> = Table::new("start");
/// By machine, oldest first.
const QUEUE: Table<TaskId> = Table::new("start-queue");
/// The same by run and machine.
const RUN_QUEUE: Table<TaskId> = Table::new("start-run-queue");

/// How to start a task.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launching {
    /// Once recorded, it has no machine, and only the names of its variables.
    pub(crate) call: WorkerStart,
    /// The caller's repository as it was when it asked, so that its machine need not be online later.
    pub(crate) own: Option<Checkout>,
    /// A new worktree starts from the results of the task's dependencies.
    pub(crate) from_deps: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StartRecord {
    pub(super) task: TaskId,
    run: RunId,
    pub(super) seq: Seq,
    pub(super) epoch: u64,
    pub(super) asker: Asker,
    pub(super) launching: Launching,
    machines: Vec<Candidate>,
    /// The queues that it is in.
    pub(super) queued_on: Vec<MachineId>,
    /// Its task was ready when it was last looked at.
    was_ready: bool,
    /// Why it stays out of the queues until somebody asks again.
    pub(super) halted: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Candidate {
    id: MachineId,
    name: Name,
    /// Why the task could not be started there.
    refusal: Option<String>,
}

impl StartRecord {
    pub(super) fn save(&self, cx: &mut Cx) {
        STARTS.put(cx.tx, &self.task, self);
        cx.live.agenda.task_moved(&self.task, &self.run);
    }

    pub(super) fn rule_out(&mut self, machine: &MachineId, why: &str) {
        for candidate in self.machines.iter_mut().filter(|candidate| candidate.id == *machine) {
            candidate.refusal = Some(one_line(why, 500));
        }
    }

    /// The machines that it may still be started on.
    fn open_machines(&self, cx: &Cx) -> Result<Vec<MachineId>> {
        let mut open = Vec::new();
        for Candidate { id, refusal, .. } in &self.machines {
            if self.halted.is_none() && refusal.is_none() && machines::get(cx, id)?.is_some() {
                open.push(id.clone());
            }
        }
        Ok(open)
    }

    /// If not, it must be recorded anew.
    fn retry_can_help(&self, cx: &Cx) -> Result<bool> {
        let has_values = cx.live.agenda.values.get(&self.task, &self.launching.call.env).is_ok();
        let mut has_machine = false;
        for candidate in &self.machines {
            has_machine |= machines::get(cx, &candidate.id)?.is_some();
        }
        let asker = self.asker.recall(cx);
        Ok(has_values
            && has_machine
            && asker.is_ok_and(|it| tasks::coordinated(cx, &it, &self.task, None).is_ok()))
    }

    fn enqueue(&mut self, cx: &mut Cx, machines: Vec<MachineId>) {
        for machine in std::mem::replace(&mut self.queued_on, machines) {
            QUEUE.delete(cx.tx, In(&machine, self.seq));
            RUN_QUEUE.delete(cx.tx, In(In(&self.run, &machine), self.seq));
        }
        for machine in &self.queued_on {
            QUEUE.put(cx.tx, In(machine, self.seq), &self.task);
            RUN_QUEUE.put(cx.tx, In(In(&self.run, machine), self.seq), &self.task);
            cx.live.agenda.load_changed(machine);
        }
    }
}

pub(super) fn get(cx: &Cx, task: &TaskId) -> Result<Option<StartRecord>> {
    STARTS.get(cx.tx, task)
}

pub(super) fn linked(cx: &Cx, task: &TaskId) -> Result<StartRecord> {
    STARTS.linked(cx.tx, task)
}

pub(super) fn on(machine: &MachineId) -> Range<TaskId> {
    QUEUE.within(machine)
}

pub(super) fn of_run_on(run: &RunId, machine: &MachineId) -> Range<TaskId> {
    RUN_QUEUE.within(In(run, machine))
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
        cx.live.agenda.values.set(&task, planned, given);
    }
}

/// Records how to start `task`, in place of any earlier record. The call has been checked.
pub(crate) fn record(
    cx: &mut Cx,
    caller: &Caller,
    task: &TaskRecord,
    Launching { call, own, from_deps }: Launching,
    machines: &[MachineRecord],
) -> Result<Values> {
    const LARGEST: usize = 64 * limits::SUBJECT;
    let values = call.env.clone();
    let call = WorkerStart {
        task: Some(task.id.clone()),
        env: values.iter().map(|pair| starting::variable_name(pair).to_owned()).collect(),
        when_ready: false,
        spec: None,
        task_title: None,
        deps: None,
        parent: None,
        on: None,
        retry_of: None,
        ..call
    };
    let mut asker = Asker::of(caller);
    asker.environment = environments::hold(cx, caller, &task.id, machines)?;
    if size(&call) + size(&asker) + size(&values) > LARGEST {
        let limit = limits::spelled(LARGEST);
        return Err(Error::invalid(format!("the settings of a start that waits are limited to {limit}")));
    }
    let mut earlier = get(cx, &task.id)?;
    if let Some(earlier) = earlier.as_mut().filter(|it| it.asker.environment != asker.environment) {
        environments::release(cx, &mut earlier.asker, &task.id)?;
    }
    let start = StartRecord {
        task: task.id.clone(),
        run: task.run.clone(),
        seq: earlier.as_ref().map_or_else(|| cx.next_seq(), |earlier| Ok(earlier.seq))?,
        epoch: cx.live.epoch,
        asker,
        launching: Launching { call, own, from_deps },
        machines: machines
            .iter()
            .map(|it| Candidate { id: it.id.clone(), name: it.name.clone(), refusal: None })
            .collect(),
        queued_on: earlier.map(|earlier| earlier.queued_on).unwrap_or_default(),
        was_ready: false,
        halted: None,
    };
    start.save(cx);
    let names = Vec::from_iter(machines.iter().map(|machine| &machine.name));
    events::log(cx, caller, "start_queued", Some(&task.run), json!({"taskId": task.id, "machines": names}))?;
    Ok(Values(task.id.clone(), values))
}

/// Whether the host starts the task again once it is readied.
pub(crate) fn can_repeat(cx: &Cx, task: &TaskId) -> Result<bool> {
    get(cx, task)?.map_or(Ok(false), |start| start.retry_can_help(cx))
}

/// The main checkout from which a task's start was asked for, if that is known.
pub(crate) fn asked_from(cx: &Cx, task: &TaskId) -> Result<Option<String>> {
    Ok(get(cx, task)?.and_then(|start| Some(start.launching.own?.repo)))
}

/// Forgets why a task's start was given up, since its coordinator wants it tried again.
pub(crate) fn retry(cx: &mut Cx, task: &TaskId) -> Result<()> {
    let Some(mut start) = get(cx, task)? else { return Ok(()) };
    start.machines.iter_mut().for_each(|candidate| candidate.refusal = None);
    (start.halted, start.was_ready, start.epoch) = (None, false, cx.live.epoch);
    start.save(cx);
    Ok(())
}

/// Puts a task in the queues that it belongs in, and in no other.
pub(super) fn follow_task(cx: &mut Cx, id: &TaskId) -> Result<()> {
    let Some(mut start) = get(cx, id)? else {
        cx.live.agenda.values.remove(id);
        return Ok(());
    };
    let task = tasks::linked(cx, id)?;
    let is_ready = task.status() == TaskStatus::Ready;
    if task.status() == TaskStatus::Completed {
        cx.live.agenda.values.remove(id);
    }
    if matches!(task.status(), TaskStatus::Completed | TaskStatus::Cancelled) {
        environments::release(cx, &mut start.asker, id)?;
    }
    if !task.is_settled() {
        progress::watch(cx, &task.run, is_ready && !start.was_ready)?;
    }
    let machines = if is_ready { start.open_machines(cx)? } else { Vec::new() };
    start.enqueue(cx, machines);
    start.was_ready = is_ready;
    start.save(cx);
    cx.live.agenda.tasks.remove(id);
    Ok(())
}

/// Leaves a task to be started by hand.
pub(crate) fn forget(cx: &mut Cx, task: &TaskId) -> Result<()> {
    if let Some(mut start) = get(cx, task)? {
        start.enqueue(cx, Vec::new());
        environments::release(cx, &mut start.asker, task)?;
        STARTS.delete(cx.tx, task);
        cx.live.agenda.task_moved(task, &start.run);
    }
    Ok(())
}

/// Deletes a run's starts.
pub(crate) fn clear(cx: &mut Cx, run: &RunId) -> Result<()> {
    progress::unwatch(cx, run);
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
    if task.status() != TaskStatus::Ready {
        return Ok(None);
    }
    let Some((start, view)) = get(cx, &task.id)?.zip(view(cx, task)?) else { return Ok(None) };
    let why = view.obstacle.unwrap_or_else(|| "the host is stopping".into());
    if !start.open_machines(cx)?.is_empty() {
        return Ok(Some(Wait {
            what: format!("waits: {why}"),
            remedy: "machine list".into(),
            may_pass: true,
        }));
    }
    let remedy = match start.retry_can_help(cx)? {
        true => format!("task-update --id {} --status ready", task.id),
        false if start.launching.from_deps => "plan apply FILE".into(),
        false => hints::start(cx, task, Some("--when-ready"))?,
    };
    Ok(Some(Wait { what: format!("is not started: {why}"), remedy, may_pass: false }))
}

pub(crate) fn view(cx: &Cx, task: &TaskRecord) -> Result<Option<WhenReady>> {
    let Some(start) = get(cx, &task.id)? else { return Ok(None) };
    let on = start.machines.iter().map(|candidate| candidate.name.clone()).collect();
    let obstacle = match &start.halted {
        _ if task.status() != TaskStatus::Ready => None,
        Some(why) => Some(why.clone()),
        None => {
            let each = start.machines.iter().filter_map(|candidate| standing(cx, candidate).transpose());
            Some(each.collect::<Result<Vec<_>>>()?.join("; ")).filter(|text| !text.is_empty())
        }
    };
    Ok(Some(WhenReady { on, obstacle }))
}

/// What keeps a machine from taking the task now.
fn standing(cx: &Cx, Candidate { id, name, refusal }: &Candidate) -> Result<Option<String>> {
    let Some(machine) = machines::get(cx, id)? else { return Ok(Some(format!("{name} has been removed"))) };
    let load = slots::taken(cx, id)?;
    Ok(match (refusal, machine.max_workers) {
        (Some(why), _) => Some(format!("it could not be started on {name}: {why}")),
        _ if cx.live.links.to(id).is_none() => Some(format!("{name} is {}", machine.state(cx).0)),
        (_, Some(most)) if !slots::has_room(&machine, load) => {
            Some(format!("{name} is at its cap of {most}"))
        }
        _ => None,
    })
}
