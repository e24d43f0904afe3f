//! Telling a coordinator, once each, that its run has finished or has stalled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::queue::{self, Wait};
use super::timers::Timers;
use crate::mail::{Draft, messages, questions, recipients};
use crate::prelude::*;
use crate::records::{dispatches, events, landings, links, machines, moves, tasks};
use crate::transfer::driver;
use crate::workers::{capacity, hints, moving, pauses};

/// How long a cause that tends to pass by itself, such as a dropped link, must last to be a stall.
const GRACE: Duration = Duration::from_secs(60);
const ROUND: Duration = Duration::from_secs(20);
/// A quota that is reset within this does not keep a run from finishing overnight.
const QUOTA_PATIENCE: Duration = Duration::from_secs(12 * 60 * 60);
const MOST_LISTED: usize = 20;

/// What holds one task, and so the run, back.
pub(crate) struct Cause {
    pub(crate) task: TaskRecord,
    pub(crate) what: String,
    /// The command that helps.
    pub(crate) remedy: String,
    may_pass: bool,
}

pub(crate) fn watched(cx: &Cx) -> Result<Vec<RunId>> {
    Ok(WATCHED_RUNS.whole().all(cx.tx)?.into_iter().map(|watch| watch.run).collect())
}

pub(crate) fn judge(cx: &mut Cx, run: &RunId) -> Result<()> {
    use TaskStatus::{Cancelled, Completed, Failed};
    let due = cx.memory_mut::<Timers>().stalls.remove(run);
    cx.memory_mut::<Timers>().rounds.remove(run);
    let Some(watched) = WATCHED_RUNS.get(cx.tx, run)? else { return Ok(()) };
    let counts = tasks::counts(cx, run)?;
    let landing = landing(cx, run)?;
    if landing.is_empty() && counts.keys().all(|status| matches!(status, Completed | Failed | Cancelled)) {
        queue::unwatch(cx, run);
        return tell_finish(cx, run);
    }
    let is_moving = is_moving(cx, run)? || landing.iter().any(|(_, awaited)| awaited.is_none());
    if is_moving || counts.contains_key(&TaskStatus::Dispatched) {
        cx.host.memory.get_mut::<Timers>().rounds.insert(run.clone(), cx.now + ROUND);
    }
    if is_moving {
        return queue::watch(cx, run, true);
    }
    if watched.told_of_stall {
        return Ok(());
    }
    let (causes, due) = (causes(cx, run)?, due.unwrap_or(cx.now + GRACE));
    if due > cx.now && causes.iter().any(|cause| cause.may_pass) {
        cx.memory_mut::<Timers>().stalls.insert(run.clone(), due);
        return Ok(());
    }
    WATCHED_RUNS.put(cx.tx, run, &RunWatch { told_of_stall: true, ..watched });
    tell_stall(cx, run, &causes)
}

/// The run's tasks that are in a branch's queue, each with the machine that it waits for, if any.
fn landing(cx: &Cx, run: &RunId) -> Result<Vec<(TaskId, Option<MachineId>)>> {
    let own = landings::queued(cx)?.into_iter().filter(|landing| landing.run == *run);
    own.map(|landing| Ok((landing.task.clone(), landing.awaited(cx)?))).collect()
}

/// Whether a worker is at work, or a task only waits its turn on a machine that is online.
fn is_moving(cx: &Cx, run: &RunId) -> Result<bool> {
    if is_at_work(cx, run)? {
        return Ok(true);
    }
    for machine in machines::all(cx)? {
        let takes_work = links::is_online(cx, &machine.id) && capacity::has_room(&machine, 0);
        if !takes_work || queue::of_run_on(run, &machine.id).is_empty(cx.tx)? {
            continue;
        }
        // Its turn never comes if every slot is held by a worker that cannot be counted on.
        let active = dispatches::counts(cx, &machine.id)?.get(&TerminalState::Active).copied();
        if capacity::has_room(&machine, active.unwrap_or_default()) || is_at_work(cx, &machine.id)? {
            return Ok(true);
        }
    }
    for task in tasks::of_run(run, Some(TaskStatus::Ready)).all(cx.tx)? {
        let Some(start) = STARTS.get(cx.tx, &task)? else { continue };
        for machine in start.open_machines(cx)?.iter().filter(|it| links::is_online(cx, it)) {
            if start.awaited_quota(cx, machine)?.is_some_and(|quota| is_near(cx, quota.retry_at)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn is_near(cx: &Cx, reset: Option<Time>) -> bool {
    reset.is_none_or(|at| at < cx.now + QUOTA_PATIENCE)
}

/// Whether any worker of a run or a machine is.
fn is_at_work(cx: &Cx, scope: &impl Key<Scope>) -> Result<bool> {
    // The first is nearly always enough.
    for most in [1, usize::MAX] {
        for id in dispatches::within(scope, Some(TerminalState::Active)).first(cx.tx, most)? {
            if hindrance(cx, &DISPATCHES.linked(cx.tx, &id)?)?.is_none() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Why an active worker cannot be counted on.
fn hindrance(cx: &Cx, dispatch: &DispatchRecord) -> Result<Option<String>> {
    if let Some(record) = moves::of(cx, dispatch)? {
        let away = MACHINES.find(cx.tx, moving::awaited(cx, &record, dispatch))?;
        return Ok(away.map(|it| format!("is being moved, and waits for {}, which is not online", it.name)));
    }
    let launch = dispatch.process(cx)?;
    let is_lost =
        |it: &LaunchRecord| it.status == ProcessStatus::Running && it.liveness(cx) == Liveness::Unverifiable;
    if !links::is_online(cx, &dispatch.machine) || launch.as_ref().is_some_and(is_lost) {
        return Ok(Some(format!("has a worker on {} that is unverifiable", dispatch.worker(cx)?.machine)));
    }
    if let Some(prompt) = launch.as_ref().and_then(|launch| launch.prompts.first()) {
        return Ok(Some(format!("has a worker that has waited at a permission prompt since {}", prompt.at)));
    }
    if let Some(launch) = &launch
        && let Some(why) = pauses::cause(cx, dispatch, launch)?
    {
        let goes_on = launch.pause().is_some_and(|pause| pause.is_limit() && is_near(cx, pause.until()));
        return Ok((!goes_on).then(|| format!("has a worker that stands still: {why}")));
    }
    if let Some(question) = questions::asked_by(cx, &dispatch.assignee)?.first() {
        return Ok(Some(format!("has a worker that waits for the answer to {question}")));
    }
    let has_stopped = (dispatch.told_idle || dispatch.told_error) && dispatch.checking_since.is_none();
    if has_stopped && launch.as_ref().is_some_and(LaunchRecord::is_idle) {
        return Ok(Some("has a worker whose turn has ended with no report".into()));
    }
    let source = launch.and_then(|launch| driver::awaited(cx, &launch.id));
    let source = MACHINES.find(cx.tx, source)?;
    Ok(source.map(|source| format!("waits for commits from {}, which is not online", source.name)))
}

fn with_status(cx: &Cx, run: &RunId, status: TaskStatus) -> Result<Vec<TaskRecord>> {
    tasks::of_run(run, Some(status)).all(cx.tx)?.iter().map(|id| TASKS.linked(cx.tx, id)).collect()
}

fn ready_again(task: &TaskRecord) -> String {
    format!("task-update --id {} --status ready", task.id)
}

/// For a run that is not moving. A task that only waits for one of these is left out.
pub(crate) fn causes(cx: &Cx, run: &RunId) -> Result<Vec<Cause>> {
    let mut causes = Vec::new();
    let blocked = with_status(cx, run, TaskStatus::Blocked)?;
    let mut needed = BTreeSet::<TaskId>::new();
    for task in with_status(cx, run, TaskStatus::Pending)?.iter().chain(&blocked) {
        needed.extend(task.deps.iter().cloned());
    }
    for status in [TaskStatus::Failed, TaskStatus::Cancelled] {
        for task in with_status(cx, run, status)?.into_iter().filter(|task| needed.contains(&task.id)) {
            let what = format!("{}, and other tasks need it", ending(cx, &task)?);
            causes.push(Cause { what, remedy: ready_again(&task), may_pass: false, task });
        }
    }
    for task in with_status(cx, run, TaskStatus::Ready)? {
        let Wait { what, remedy, may_pass } = queue::wait(cx, &task)?.unwrap_or(Wait {
            what: "is ready, but the host was not asked to start it".into(),
            remedy: hints::start(cx, &task, Some("--when-ready"))?,
            may_pass: true,
        });
        causes.push(Cause { task, what, remedy, may_pass });
    }
    for dispatch in dispatches::active(cx, run)? {
        let what = hindrance(cx, &dispatch)?.unwrap_or_default();
        let (task, remedy) = (TASKS.linked(cx.tx, &dispatch.task)?, format!("explain {}", dispatch.id));
        causes.push(Cause { task, what, remedy, may_pass: true });
    }
    for (task, machine) in landing(cx, run)?.into_iter().filter_map(|(task, machine)| Some((task, machine?)))
    {
        let what = format!("cannot land while {} is not online", machines::name_of(cx, &machine)?);
        causes.push(Cause {
            task: TASKS.linked(cx.tx, &task)?,
            what,
            remedy: "machine list".into(),
            may_pass: true,
        });
    }
    for task in blocked {
        let (what, remedy) = match task.pending_gates.first() {
            Some(gate) => (
                format!("waits at a gate: {}", one_line(&GATES.linked(cx.tx, gate)?.gate.question, 200)),
                format!("gate-resolve --id {gate} --resolution TEXT"),
            ),
            None => ("was stopped or set aside".into(), ready_again(&task)),
        };
        causes.push(Cause { task, what, remedy, may_pass: false });
    }
    Ok(causes)
}

/// How a task that failed or was cancelled came to that.
fn ending(cx: &Cx, task: &TaskRecord) -> Result<String> {
    if task.status == TaskStatus::Cancelled {
        return Ok("was cancelled".into());
    }
    let dispatch = task.dispatch.as_ref().map(|id| DISPATCHES.linked(cx.tx, id)).transpose()?;
    Ok(match dispatch.as_ref().and_then(|dispatch| Some((&dispatch.id, dispatch.last_failure()?))) {
        Some((id, why)) => format!("failed ({id}: {})", one_line(why, 200)),
        None => "failed".into(),
    })
}

/// The first few of `lines`, and how many there are besides.
fn listed(lines: impl ExactSizeIterator<Item = String>) -> String {
    let rest = lines.len().checked_sub(MOST_LISTED).filter(|rest| *rest > 0);
    let rest = rest.map(|rest| format!("And {rest} more: towline task-list\n"));
    lines.take(MOST_LISTED).chain(rest).collect()
}

/// Such as "28 of 30 tasks completed, 2 failed".
pub(crate) fn tally(counts: &BTreeMap<TaskStatus, u64>) -> String {
    let completed = counts.get(&TaskStatus::Completed).copied().unwrap_or_default();
    let others = counts.iter().filter(|(status, _)| **status != TaskStatus::Completed);
    let others: String = others.map(|(status, count)| format!(", {count} {status}")).collect();
    format!("{completed} of {} tasks completed{others}", counts.values().sum::<u64>())
}

fn tell_finish(cx: &mut Cx, run: &RunId) -> Result<()> {
    let failed = with_status(cx, run, TaskStatus::Failed)?;
    let lines = failed.iter().map(|task| Ok(format!("{} ({}) {}\n", task.label, task.id, ending(cx, task)?)));
    let failures = listed(lines.collect::<Result<Vec<_>>>()?.into_iter());
    let (mut gaps, mut landed, mut held) = (Vec::new(), 0, Vec::new());
    for task in with_status(cx, run, TaskStatus::Completed)? {
        landed += u32::from(task.landed().is_some());
        if let Some(Landing { stage: LandingStage::Held(hold, _), .. }) = LANDINGS.get(cx.tx, &task.id)? {
            let why = hold.message.lines().next().unwrap_or_default();
            held.push(format!("{} ({}) has not landed. {why}\n", task.label, task.id));
        }
        let dispatch = task.dispatch.as_ref().map(|id| DISPATCHES.linked(cx.tx, id)).transpose()?;
        let lost = dispatch.and_then(|dispatch| dispatch.evidence?.lost_work());
        gaps.extend(lost.map(|files| {
            format!("{} ({}) has a result without {}\n", task.label, task.id, one_line(&files, 500))
        }));
    }
    let partial =
        if gaps.is_empty() { String::new() } else { format!("; files were left out of {}", gaps.len()) };
    let landings = match (landed, held.len()) {
        (0, 0) => String::new(),
        (_, 0) => format!("; {landed} landed"),
        (_, held) => format!("; {landed} landed, {held} held"),
    };
    let next = match landings.is_empty() {
        true => format!(
            "Land them: towline land --all\nBring their branches home: towline worktree fetch --run {run}"
        ),
        false => format!("Sum them up: towline report --run {run}"),
    };
    let (gaps, held) = (listed(gaps.into_iter()), listed(held.into_iter()));
    let body = format!("{failures}{held}{gaps}See the tasks: towline task-list --run {run}\n{next}");
    let subject = format!("Run finished: {}{landings}{partial}", tally(&tasks::counts(cx, run)?));
    let payload = json!({"event": EventKind::RunFinished});
    tell(cx, run, (MessageType::Status, EventKind::RunFinished), (subject, body), payload)
}

fn tell_stall(cx: &mut Cx, run: &RunId, causes: &[Cause]) -> Result<()> {
    let lines = causes.iter().map(|Cause { task, what, remedy, .. }| {
        format!("{} ({}) {what}\n  towline {remedy}\n", task.label, task.id)
    });
    let body = format!("{}.\n{}", tally(&tasks::counts(cx, run)?), listed(lines));
    let first = causes.first().map(|cause| format!("{} {}", cause.task.label, cause.what));
    let subject = format!("Run stalled: {}", one_line(&first.unwrap_or_default(), 200));
    let shown = causes.iter().take(MOST_LISTED).map(|it| json!({"taskId": it.task.id, "cause": it.what}));
    let payload = json!({"event": EventKind::RunStalled, "causes": Vec::from_iter(shown)});
    tell(cx, run, (MessageType::Escalation, EventKind::RunStalled), (subject, body), payload)
}

fn tell(
    cx: &mut Cx,
    run: &RunId,
    (kind, event): (MessageType, EventKind),
    (subject, body): (String, String),
    mut payload: Value,
) -> Result<()> {
    let Some(host) = MACHINES.get(cx.tx, &cx.host.setup.machine)? else { return Ok(()) };
    let counts = json!(tasks::counts(cx, run)?);
    events::log(cx, &host, event, Some(run), json!({"counts": counts}))?;
    (payload["runId"], payload["counts"]) = (json!(run), counts);
    let draft = Draft { subject, body, payload: Some(payload), ..Draft::notice(host.origin(), kind) };
    messages::post(cx, draft, recipients::run(&RUNS.linked(cx.tx, run)?)).map(drop)
}
