//! Making a recorded start. It may go on from the task's last worker: in its conversation, in its folder, or with its
//! work in a new worktree.

use std::collections::{BTreeSet, VecDeque};

use towline_proto::work::{Order, Program};

use super::placement::deferred;
use super::placement::search::{Flags, Place};
use super::start::{self, PlannedWorker};
use super::workplace::{self, Workplace};
use super::{evidence, launching, lifecycle};
use crate::auth::{Caller, access, agents};
use crate::prelude::*;
use crate::records::{launches, orders};
use crate::transfer::results;
use crate::work::brief;

/// `call` names the machine, and has the values of its variables. No machine is asked anything.
pub(crate) fn start(
    cx: &mut Cx,
    caller: &Caller,
    mut task: TaskRecord,
    call: &WorkerStart,
    how: &Launching,
) -> Result<()> {
    let (run, machine) = (RUNS.linked(cx.tx, &task.run)?, access::target(cx, caller, call.on.as_deref())?);
    let last = workplace::latest(cx, &task.id)?.filter(|_| how.again.is_some_and(|it| it != Again::Fresh));
    let mut dispatch = match last {
        Some(last) if last.dispatch.machine == machine.id && !last.is_removed => {
            let agent =
                same_agent(cx, &last.dispatch, call)?.filter(|_| how.again == Some(Again::Conversation));
            match agent {
                Some(chat) if chat.actor.kind() == ActorKind::Chat => {
                    instruct(cx, caller, call, (&mut task, &run), chat, last)?
                }
                agent => {
                    // A chat that was kept for this round is not to stay in the folder beside another agent.
                    if how.again == Some(Again::Conversation) && agent.is_none() {
                        last.dispatch.clone().dismiss(cx, caller, Move::Held)?;
                    }
                    let is_another = call.agent.is_some()
                        && last
                            .dispatch
                            .requested
                            .agent
                            .as_ref()
                            .is_some_and(|it| Some(it) != call.agent.as_ref());
                    let place = Place { machine, cwd: Some(last.depot.folder), chosen: None, new: None };
                    let mut worker = PlannedWorker::new(call, cx, caller, place)?;
                    worker.planned.launch.takes_over =
                        last.dispatch.launch.filter(|_| is_another || last.dispatch.is_taken_over);
                    if let Program::Agent(next) = &mut worker.planned.launch.program {
                        next.conversation = agent.and_then(|it| it.conversation);
                    }
                    worker.order(call, cx, caller, task, &run)?
                }
            }
        }
        last => {
            let from_deps = how.from_deps && call.makes_worktree() && last.is_none();
            let base =
                if from_deps { results_for(cx, &task)? } else { None }.or_else(|| call.base_branch.clone());
            let flags = Flags { base: base.as_deref(), ..start::flags(call) };
            let mut place = deferred::settled(cx, caller, flags, how.own.clone())?;
            last.map_or(Ok(()), |last| bring_work(cx, caller, &mut place, last))?;
            PlannedWorker::new(call, cx, caller, place)?.order(call, cx, caller, task, &run)?
        }
    };
    (dispatch.unattended, dispatch.retry_of) = (true, call.retry_of.clone());
    dispatch.save(cx)
}

/// The results that a task builds on, as `--base-branch` spells them. A dependency that left none,
/// such as a step done by hand, passes on those of its own.
fn results_for(cx: &Cx, task: &TaskRecord) -> Result<Option<String>> {
    let mut next = VecDeque::from(task.deps.clone());
    let (mut seen, mut results) = (BTreeSet::new(), Vec::new());
    while let Some(dep) = next.pop_front() {
        if !seen.insert(dep.clone()) {
            continue;
        }
        if results::has_result(cx, &dep)? {
            results.push(format!("task:{dep}"));
        } else {
            next.extend(TASKS.linked(cx.tx, &dep)?.deps.iter().cloned());
        }
    }
    Ok((!results.is_empty()).then(|| results.join(",")))
}

/// The dispatch's worker, if that is the agent that `call` asks for and has gone on to no other task.
pub(crate) fn same_agent(cx: &Cx, last: &DispatchRecord, call: &WorkerStart) -> Result<Option<ActorRecord>> {
    let Some(actor) = ACTORS.get(cx.tx, &last.assignee)? else { return Ok(None) };
    let is_same = actor.agent.as_ref().is_some_and(|agent| Some(&agent.name) == call.agent.as_ref());
    let is_free = DISPATCHES.find(cx.tx, actor.dispatch.as_ref())?.is_some_and(|it| it.task == last.task);
    Ok((is_same && is_free).then_some(actor))
}

/// Whether the last worker's process has yet to end, before the next may have its folder.
pub(crate) fn must_wait(cx: &Cx, start: &StartRecord) -> Result<bool> {
    if start.launching.again.is_none_or(|again| again == Again::Fresh) {
        return Ok(false);
    }
    let Some(last) = workplace::latest(cx, &start.task)? else { return Ok(false) };
    let launch =
        ACTORS.get(cx.tx, &last.dispatch.assignee)?.map(|actor| launches::of(cx, &actor)).transpose()?;
    Ok(launch.flatten().is_some_and(|launch| launch.stop_ordered && !launch.has_ended()))
}

/// Gives the round to the chat that had the last one, and resumes that if it has ended.
fn instruct(
    cx: &mut Cx,
    caller: &Caller,
    call: &WorkerStart,
    (task, run): (&mut TaskRecord, &RunRecord),
    mut chat: ActorRecord,
    last: Workplace,
) -> Result<DispatchRecord> {
    agents::require_may_instruct(cx, caller, &chat)?;
    if !chat.started_as_worker {
        access::require_driving(cx, caller, &chat)?;
    }
    if launches::of(cx, &chat)?.is_some_and(|launch| launch.has_ended()) {
        launching::resume_for(cx, caller, &mut chat, &last.depot.folder, &call.env)?;
    }
    let mut dispatch = lifecycle::open(cx, caller, run, task, &mut chat)?;
    let DispatchRecord { requested, placement, is_by_restricted, .. } = last.dispatch;
    (dispatch.requested, dispatch.placement, dispatch.is_by_restricted) =
        (requested, placement, is_by_restricted);
    dispatch.folder = Some(last.depot.folder);
    evidence::demand(cx, call, &mut dispatch)?;
    let mut assignment = dispatch.assignment(cx)?;
    assignment.sequel = Some(brief::sequel(cx, task)?);
    orders::give(cx, &chat.machine, Order::Assign { actor: chat.actor, assignment, inject: true })?;
    Ok(dispatch)
}

/// Has a new worktree start from what the last worker had.
fn bring_work(cx: &Cx, caller: &Caller, place: &mut Place, last: Workplace) -> Result<()> {
    let Some(new) = &mut place.new else { return Ok(()) };
    let refusal = |why: &str| {
        Error::new(Code::TaskNotStartable, format!("its work cannot be brought: {why}")).next("Add --fresh")
    };
    let from = MACHINES
        .get(cx.tx, &last.dispatch.machine)?
        .ok_or_else(|| refusal("its machine has been removed"))?;
    if !access::reaches(caller, &from) || !results::may_have(cx, caller, &last.dispatch)? {
        return Err(results::refusal(caller, last.dispatch.task.as_str()));
    }
    let mut item = TransferItem::of(cx, &last.dispatch)?.ok_or_else(|| refusal("it has no commit"))?;
    match (last.is_removed, &item.work) {
        (true, None) => return Err(refusal("its worktree has been removed")),
        (true, Some(_)) => {}
        (false, _) => (item.depot, item.work) = (last.depot, None),
    }
    let transfer = new.transfer.as_mut().ok_or_else(|| refusal("this is not its repository"))?;
    (transfer.items, transfer.carries_on, new.worktree.awaits) = (vec![item], true, true);
    Ok(())
}
