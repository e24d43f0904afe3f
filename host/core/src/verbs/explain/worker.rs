//! What a worker waits on.

use super::finding::{Finding, outage};
use crate::auth::{Caller, access};
use crate::mail::{mailboxes, questions};
use crate::prelude::*;
use crate::transfer::driver;
use crate::workers::{evidence, hints, pauses};

pub(crate) fn of_dispatch(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord) -> Result<ExplainReply> {
    let (worker, view) = (dispatch.worker(cx)?, dispatch.view());
    let mut reply =
        ExplainReply::new(&dispatch.id, Explained::Worker, &worker.title, dispatch.worker_state());
    let place = format!("{} to {} on {}", dispatch.task, dispatch.assignee_handle, worker.machine);
    reply.step("dispatched", Some(view.dispatched_at), place);
    if view.last_heartbeat_at.is_some() {
        reply.step("heartbeat", view.last_heartbeat_at, "");
    }
    let revision = dispatch.evidence.as_ref().and_then(|evidence| evidence.revision());
    let revision = revision.filter(|_| view.completed_at.is_some());
    reply.step("settled", view.completed_at, revision.map(|it| format!("at {it}")).unwrap_or_default());
    Ok(causes(cx, caller, dispatch)?.conclude(reply))
}

/// The worker, with its causes behind it.
pub(crate) fn node(cx: &Cx, caller: &Caller, id: &DispatchId) -> Result<Finding> {
    let dispatch = DISPATCHES.linked(cx.tx, id)?;
    let worker = dispatch.worker(cx)?;
    let state = match dispatch.worker_state() {
        WorkerState::Ready if dispatch.checking_since.is_some() => "checking",
        WorkerState::Ready => worker.projection.stage.activity.as_str(),
        state => state.as_str(),
    };
    let who = worker.agent.as_ref().unwrap_or(&dispatch.assignee_handle);
    Ok(Finding::record(id, state, format!("{who} on {}", worker.machine))
        .because(causes(cx, caller, &dispatch)?))
}

fn causes(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord) -> Result<Finding> {
    let id = &dispatch.id;
    if !dispatch.is_active() {
        return ended(cx, caller, dispatch);
    }
    let launch = dispatch.process(cx)?;
    // More than one of these can hold at once.
    let mut found = outage(cx, caller, &dispatch.machine)?.unwrap_or_default();
    if let Some(launch) = &launch {
        found.add(0, prompts(cx, caller, dispatch, launch)?);
        if let Some(why) = pauses::cause(cx, dispatch, launch)? {
            found.add(
                0,
                match launch.pause().is_some_and(|pause| pause.is_limit()) {
                    true => Finding::reason(why).meanwhile("It goes on by itself", format!("wait {id}")),
                    false => Finding::reason(why).remedy("Let it go on", format!("resume {id}")),
                },
            );
        }
        if let Some(doing) = driver::standing(cx, &launch.id)? {
            let source = driver::awaited(cx, &launch.id).map(|id| outage(cx, caller, id)).transpose()?;
            let waiting = Finding::reason(format!("it waits for the commits to start from. {doing}"));
            found.add(0, waiting.because(source.flatten().unwrap_or_default()));
        }
    }
    found.add(0, open_questions(cx, caller, dispatch)?);
    if !found.causes.is_empty() {
        return Ok(found);
    }
    let read = format!("worker-read --dispatch {id}");
    let refused = evidence::failed_check(dispatch).map(|check| {
        let last = check.output.lines().rfind(|line| !line.trim().is_empty());
        let last = last.map(|line| format!(": {}", one_line(line, 200))).unwrap_or_default();
        Finding::reason(format!("its report was refused: {}{last}", one_line(&check.to_string(), 200)))
            .meanwhile("See the check's output", format!("worker-show --dispatch {id}"))
    });
    let fault = dispatch.evidence.as_ref().and_then(|evidence| evidence.fault());
    let refused = refused.or(fault.map(|(_, why)| Finding::reason(format!("its report was refused: {why}"))));
    let was_refused = refused.is_some();
    let found = match (launch, dispatch.checking_since.zip(dispatch.verify.as_ref())) {
        (_, Some((since, verify))) => {
            let text =
                format!("it has reported, and its check is running: `{}`", one_line(&verify.command, 200));
            return Ok(Finding::reason(text).since(since).meanwhile("Wait for it", "check --wait"));
        }
        (None, _) => Finding::reason(format!("{} has not reported", dispatch.assignee_handle))
            .meanwhile("Take the task back", format!("worker-abandon --dispatch {id}")),
        (Some(launch), _) if *dispatch.start() == Start::Unconfirmed => Finding::reason(match launch.pid {
            Some(_) => "it gets its brief once it is idle",
            None if launch.new_worktree.is_some() => "its worktree is being made and set up",
            None => "its machine has not confirmed the start",
        })
        .meanwhile("Give up on it", format!("worker-stop --dispatch {id}")),
        (Some(launch), _) if launch.liveness(cx) == Liveness::Unverifiable => {
            Finding::reason("its relay has lost its records, and cannot tell whether it runs")
                .remedy("Take the task back", format!("worker-abandon --dispatch {id}"))
        }
        (Some(launch), _) if launch.is_idle() => Finding::reason("its turn has ended with no report")
            .remedy("Read it", read)
            .remedy("Wake it", format!("send --to dispatch:{id} --subject TEXT")),
        (Some(_), _) => Finding::reason(if was_refused { "it is still at work" } else { "it is at work" })
            .since(dispatch.view().dispatched_at)
            .meanwhile("Watch it", format!("{read} --follow")),
    };
    let mut all = refused.unwrap_or_default();
    all.add(0, found);
    Ok(all)
}

fn ended(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord) -> Result<Finding> {
    let (id, task) = (&dispatch.id, TASKS.linked(cx.tx, &dispatch.task)?);
    let mut found = Finding::reason(match (dispatch.last_failure(), &dispatch.evidence) {
        (Some(why), _) => one_line(why, 300),
        (None, _) if dispatch.worker_state() != WorkerState::Succeeded => {
            "its task was marked completed".into()
        }
        (None, evidence) => match evidence.as_ref().and_then(|evidence| evidence.check.as_ref()) {
            Some(check) => format!("it reported success, and {}", one_line(&check.to_string(), 200)),
            None => "it reported success".into(),
        },
    });
    if dispatch.worker_state() == WorkerState::StopUnknown {
        let stop = Finding::reason("its machine has not confirmed the stop");
        found.add(0, stop.because(outage(cx, caller, &dispatch.machine)?.unwrap_or_default()));
    }
    let may_retry = matches!(task.status, TaskStatus::Ready | TaskStatus::Failed | TaskStatus::Blocked);
    if may_retry && task.dispatch.as_ref() == Some(id) && task.pending_gates.is_empty() {
        if dispatch.launch.is_some() {
            found = found.remedy("Read its output", format!("worker-read --dispatch {id}"));
        }
        found = found.remedy("Try again", hints::retry(cx, dispatch)?);
    } else if dispatch.terminal_state() == TerminalState::Reclaimable {
        found = found.meanwhile("Close it", format!("worker-release --dispatch {id}"));
    }
    Ok(found)
}

/// What a prompt asks is for those who may answer it.
fn prompts(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord, launch: &LaunchRecord) -> Result<Finding> {
    let mut found = Finding::default();
    let Some(actor) = ACTORS.get(cx.tx, &dispatch.assignee)? else { return Ok(found) };
    let drives = access::drives(cx, caller, &actor)?;
    for prompt in launch.prompts.iter().take(3).map(|prompt| prompt.view(&actor)) {
        let asks = format!("it asks for permission: {} {}", prompt.tool, one_line(&prompt.detail, 120));
        let address = &prompt.address;
        let one = match (drives, prompt.answerable) {
            (false, _) => Finding::reason("it waits at a permission prompt, which its owner can answer"),
            (true, true) => Finding::record(&prompt.id, "pending", asks)
                .remedy("Allow it", format!("chat approve {address}"))
                .remedy("Or refuse it", format!("chat deny {address}")),
            (true, false) => Finding::record(&prompt.id, "pending", asks)
                .remedy("Answer it in its terminal", format!("terminal attach --terminal {address}")),
        };
        found.add(0, one.since(prompt.created_at));
    }
    Ok(found)
}

/// A question's text is shown as `pending` would show it, and to its asker.
fn open_questions(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord) -> Result<Finding> {
    let mut found = Finding::default();
    for id in questions::asked_by(cx, &dispatch.assignee)?.iter().take(3) {
        let question = MESSAGES.linked(cx.tx, id)?;
        let is_party = dispatch.assignee == caller.id
            || mailboxes::consumer(cx, &question.mailbox)?.as_ref() == Some(&caller.id);
        let shown = match &question.mailbox {
            Mailbox::Run(run) if caller.is_name() => {
                is_party || access::sees_run(caller, &RUNS.linked(cx.tx, run)?)
            }
            _ => is_party,
        };
        let text = one_line(&questions::view(&question, None).question, 200);
        let one = match shown {
            true => Finding::record(id, "unanswered", format!("it asks: {text}"))
                .remedy("Answer it", format!("reply --id {id} --body TEXT")),
            false => Finding::reason("it waits for the answer to a question"),
        };
        found.add(0, one.since(question.message.created_at));
    }
    Ok(found)
}
