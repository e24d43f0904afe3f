//! What a task or a run waits on, down through its dependencies.

use std::collections::BTreeSet;

use super::finding::Finding;
use super::{messages, worker};
use crate::auth::{Caller, access};
use crate::mail::deliveries;
use crate::prelude::*;
use crate::records::tasks;
use crate::scheduler::queue;
use crate::workers::hints;

/// A tree with more tasks than this, or a deeper one, shows only those that are causes themselves.
const MOST_TASKS: usize = 30;
const DEEPEST: usize = 8;

/// A task that was met on the way down.
struct Visited {
    depth: usize,
    task: TaskRecord,
    /// It was met before, by another way.
    again: bool,
}

pub(crate) fn of_task(cx: &Cx, caller: &Caller, id: &TaskId) -> Result<ExplainReply> {
    let task = TASKS.get(cx.tx, id)?.ok_or_else(|| tasks::not_found(id))?;
    let run = RUNS.linked(cx.tx, &task.run)?;
    let dispatch = task.dispatch.as_ref().map(|id| DISPATCHES.linked(cx.tx, id)).transpose()?;
    if !access::sees_run(caller, &run) {
        // The machine that worked on it sees that work, and nothing of the graph around it.
        let here = dispatch.filter(|dispatch| dispatch.machine == caller.machine.id);
        return worker::of_dispatch(cx, caller, &here.ok_or_else(|| tasks::not_found(id))?);
    }
    let mut reply = ExplainReply::new(id, Explained::Task, &task.label, task.status);
    reply.step("created", Some(task.created_at), format!("in {}", run.id));
    let dispatch = dispatch.map(|dispatch| dispatch.view());
    if dispatch.is_some() || !task.is_settled() {
        let detail = dispatch.as_ref().map(|it| format!("as {}", it.id)).unwrap_or_default();
        reply.step("dispatched", dispatch.map(|dispatch| dispatch.dispatched_at), detail);
    }
    reply.step("settled", task.completed_at, "");
    if run.closed_at.is_some() && !task.is_settled() && task.status != TaskStatus::Dispatched {
        return Ok(Finding::reason("its run is closed, so it will never start").conclude(reply));
    }
    let mut found = own_causes(cx, caller, &task)?;
    let met = descend(cx, unmet(cx, &task)?)?;
    if met.len() > MOST_TASKS || met.iter().any(|met| met.depth > DEEPEST) {
        let (frontier, omitted) = frontier(cx, caller, met)?;
        reply.omitted = omitted;
        found.add(0, frontier);
        return Ok(found.conclude(reply));
    }
    for Visited { depth, task, again } in met {
        let one = match again {
            true => Finding::record(&task.id, task.status, format!("{} (see above)", task.label)),
            false => node(cx, caller, &task)?,
        };
        found.add(depth, one.leading_on());
    }
    Ok(found.conclude(reply))
}

pub(crate) fn of_run(cx: &Cx, caller: &Caller, run: &RunRecord) -> Result<ExplainReply> {
    use TaskStatus::*;
    let (id, view, counts) = (&run.id, run.view(cx)?, tasks::counts(cx, &run.id)?);
    let state = if run.closed_at.is_some() { "closed" } else { "open" };
    let mut reply = ExplainReply::new(id, Explained::Run, one_line(&view.objective, 200), state);
    reply.step("created", Some(view.created_at), format!("coordinated by {}", run.coordinator_handle));
    reply.step("closed", run.closed_at, one_line(run.outcome.as_deref().unwrap_or_default(), 200));
    let tally: Vec<_> = counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
    reply.summary =
        if tally.is_empty() { "it has no tasks".into() } else { format!("tasks: {}", tally.join(", ")) };
    if run.closed_at.is_some() {
        return Ok(reply);
    }
    let mut open = Vec::new();
    for status in [Failed, Blocked, Ready, Dispatched, Pending] {
        open.extend(tasks::of_run(id, Some(status)).all(cx.tx)?);
    }
    let mut found = match (open.is_empty(), counts.is_empty()) {
        (true, true) => Finding::default().remedy("Add one", format!("task-create --run {id} --spec TEXT")),
        (true, false) => {
            Finding::reason("no task is left to do").remedy("Close it", format!("run-close --id {id}"))
        }
        (false, _) => {
            let (frontier, omitted) = frontier(cx, caller, descend(cx, open)?)?;
            reply.omitted = omitted;
            frontier
        }
    };
    if access::require_steering(caller, run, RunRole::Answer).is_ok() {
        let (mailbox, kinds) =
            (Mailbox::Run(id.clone()), MessageType::ALL.iter().filter(|it| it.needs_action()));
        // An open question is shown with its asker.
        let kinds: Vec<_> = kinds.copied().filter(|kind| *kind != MessageType::Question).collect();
        if !deliveries::oldest(cx, std::slice::from_ref(&mailbox), &kinds, 1)?.is_empty() {
            let unread = Finding::reason("reports or escalations wait for its coordinator");
            found.add(0, unread.because(messages::reader(cx, caller, &mailbox)?));
        }
    }
    Ok(found.conclude(reply))
}

fn unmet(cx: &Cx, task: &TaskRecord) -> Result<Vec<TaskId>> {
    let ids = task.obstacles(cx)?.into_iter().filter(|obstacle| obstacle.id.starts_with(TaskId::PREFIX));
    Ok(ids.map(|obstacle| obstacle.id.as_str().into()).collect())
}

/// These tasks and all that they wait on, depth first. A chain may be too long for the stack.
fn descend(cx: &Cx, from: Vec<TaskId>) -> Result<Vec<Visited>> {
    let (mut met, mut seen) = (Vec::new(), BTreeSet::new());
    let mut ahead: Vec<_> = from.into_iter().rev().map(|id| (0, id)).collect();
    while let Some((depth, id)) = ahead.pop() {
        let again = seen.contains(&id);
        // By now the tree is too long to be shown whole.
        if again && met.len() > MOST_TASKS {
            continue;
        }
        let task = TASKS.linked(cx.tx, &id)?;
        if seen.insert(id) {
            ahead.extend(unmet(cx, &task)?.into_iter().rev().map(|id| (depth + 1, id)));
        }
        met.push(Visited { depth, task, again });
    }
    Ok(met)
}

/// The tasks that wait on more than other tasks, those that need somebody first, and how many
/// others there are.
fn frontier(cx: &Cx, caller: &Caller, mut met: Vec<Visited>) -> Result<(Finding, usize)> {
    met.retain(|met| !met.again);
    let own = met.iter().filter(|met| met.task.status != TaskStatus::Pending);
    let mut nodes = own.map(|met| node(cx, caller, &met.task)).collect::<Result<Vec<_>>>()?;
    nodes.sort_by_key(|node| !node.needs_somebody());
    nodes.truncate(MOST_TASKS);
    let (mut found, omitted) = (Finding::default(), met.len() - nodes.len());
    nodes.into_iter().for_each(|node| found.add(0, node));
    Ok((found, omitted))
}

fn node(cx: &Cx, caller: &Caller, task: &TaskRecord) -> Result<Finding> {
    Ok(Finding::record(&task.id, task.status, &task.label).because(own_causes(cx, caller, task)?))
}

/// All but its dependencies.
fn own_causes(cx: &Cx, caller: &Caller, task: &TaskRecord) -> Result<Finding> {
    let id = &task.id;
    if let Some(wait) = queue::wait(cx, task)? {
        let found = Finding::reason(format!("it {}", wait.what));
        return Ok(match wait.may_pass {
            true => found.meanwhile("See its machines", wait.remedy),
            false => found.remedy("Ask for it again", wait.remedy),
        });
    }
    let latest = task.dispatch.as_ref().map(|id| DISPATCHES.linked(cx.tx, id)).transpose()?;
    let failed = latest.as_ref().filter(|dispatch| dispatch.last_failure().is_some());
    let reopen =
        |found: Finding| found.remedy("Open it again", format!("task-update --id {id} --status pending"));
    Ok(match (task.status, &latest, failed) {
        (TaskStatus::Pending, ..) => Finding::default(),
        (TaskStatus::Blocked, ..) if !task.pending_gates.is_empty() => gates(cx, task)?,
        (TaskStatus::Dispatched, Some(dispatch), _) => worker::node(cx, caller, &dispatch.id)?,
        (TaskStatus::Completed, Some(dispatch), None) => worker::node(cx, caller, &dispatch.id)?,
        (TaskStatus::Ready | TaskStatus::Failed | TaskStatus::Blocked, _, Some(dispatch)) => {
            worker::node(cx, caller, &dispatch.id)?
        }
        (TaskStatus::Ready, ..) => {
            Finding::reason("nobody has started it").remedy("Start it", hints::start(cx, task, None)?)
        }
        (TaskStatus::Completed, ..) => Finding::reason("it was marked completed"),
        (status, ..) => reopen(Finding::reason(format!("it was marked {status}"))),
    })
}

fn gates(cx: &Cx, task: &TaskRecord) -> Result<Finding> {
    let mut found = Finding::default();
    for id in task.pending_gates.iter().take(5) {
        let gate = GATES.linked(cx.tx, id)?.gate;
        let one = Finding::record(id, gate.status, format!("a gate asks: {}", one_line(&gate.question, 200)));
        let resolve = format!("gate-resolve --id {id} --resolution TEXT");
        found.add(0, one.since(gate.created_at).remedy("Decide it", resolve));
    }
    Ok(found)
}
