//! How a worker's word, or its end, settles its task and reaches its coordinator.

use super::rounds::{self, LaterReport};
use super::{evidence, hints};
use crate::auth::Caller;
use crate::calls::waits;
use crate::mail::{Draft, Recipient, messages, recipients};
use crate::prelude::*;
use crate::records::Cause;

/// The dispatch that a report or heartbeat is about: the one that it names, or else its sender's.
fn subject_of(cx: &Cx, caller: &Caller, payload: &Value) -> Result<Option<DispatchRecord>> {
    if let Some(id) = payload["dispatchId"].as_str() {
        return DISPATCHES.get(cx.tx, DispatchId::from(id));
    }
    let own = caller.dispatch(cx)?;
    let other_task =
        payload["taskId"].as_str().filter(|id| own.as_ref().is_none_or(|own| own.task.as_str() != *id));
    let task = other_task.map(|id| TASKS.get(cx.tx, TaskId::from(id))).transpose()?.flatten();
    let named = task.and_then(|task| task.dispatch).map(|id| DISPATCHES.linked(cx.tx, &id)).transpose()?;
    Ok(named.filter(|named| named.assignee == caller.id).or(own))
}

/// As [`subject_of`], if the caller may speak for it.
fn own_subject(cx: &Cx, caller: &Caller, payload: &Value) -> Result<DispatchRecord> {
    let dispatch = subject_of(cx, caller, payload)?.filter(|dispatch| dispatch.assignee == caller.id);
    let dispatch = dispatch.ok_or_else(|| {
        Error::new(
            Code::SenderNotAssignee,
            format!("{} does not hold the dispatch that this is about", caller.address),
        )
        .next("towline whoami")
    })?;
    match payload["taskId"].as_str() {
        Some(task) if task != dispatch.task.as_str() => {
            let message = format!("{} is for {}, not {}", dispatch.id, dispatch.task, clipped(task, 80));
            Err(Error::new(Code::TaskDispatchMismatch, message).next("Send it again with no ids"))
        }
        _ => Ok(dispatch),
    }
}

fn require_active(dispatch: &DispatchRecord) -> Result<()> {
    if dispatch.is_active() {
        return Ok(());
    }
    let why = dispatch.last_failure().map(|why| format!(": {why}")).unwrap_or_default();
    Err(Error::new(Code::InactiveDispatch, format!("{} is already {}{why}", dispatch.id, dispatch.status()))
        .next("Stop working on that task, and see your mail: towline check --take"))
}

fn task_status(verdict: Verdict) -> TaskStatus {
    if verdict == Verdict::Succeeded { TaskStatus::Completed } else { TaskStatus::Failed }
}

fn lifecycle(dispatch: &DispatchRecord, action: &str, duplicate: bool) -> Option<Lifecycle> {
    let (task_id, dispatch_id) = (dispatch.task.clone(), dispatch.id.clone());
    Some(Lifecycle { action: action.into(), task_id, dispatch_id, duplicate })
}

pub(crate) fn coordinator_of(cx: &Cx, dispatch: &DispatchRecord) -> Result<Recipient> {
    Ok(recipients::run(&RUNS.linked(cx.tx, &dispatch.run)?))
}

pub(crate) fn report(cx: &mut Cx, caller: &Caller, draft: Draft, verdict: Verdict) -> Result<SendReply> {
    let mut dispatch = own_subject(cx, caller, &draft.payload.clone().unwrap_or_default())?;
    let action = task_status(verdict).as_str();
    let found = evidence::offered(cx, caller, &dispatch)?;
    let sequel = rounds::judge(cx, &dispatch, &draft, verdict, found.as_ref())?;
    if let (Some(LaterReport::Repeat), Some((_, first))) = (&sequel, dispatch.report()) {
        let message = format!("{} had already reported this; nothing new was sent", dispatch.id);
        return Ok(SendReply {
            message: MESSAGES.get(cx.tx, first)?.map(|first| first.view(cx)).transpose()?,
            lifecycle: lifecycle(&dispatch, action, true),
            warnings: vec![Warning { code: "duplicate_report".into(), message }],
            ..SendReply::default()
        });
    }
    if sequel != Some(LaterReport::Round) {
        require_active(&dispatch)?;
    }
    let earlier = dispatch.evidence.take().filter(|_| sequel.is_some());
    evidence::take(cx, caller, &mut dispatch)?;
    if let Some((evidence, earlier)) = dispatch.evidence.as_mut().zip(earlier) {
        evidence.is_unchanged =
            evidence.result() == earlier.result() && evidence.left_out == earlier.left_out;
    }
    evidence::require_passed(cx, &dispatch, verdict)?;
    let record = settle(cx, caller, &mut dispatch, draft, verdict)?;
    messages::note_queued(cx, caller, record.id());
    let message = Some(record.view(cx)?);
    let warning = |files| Warning {
        code: "files_left_out".into(),
        message: format!(
            "your result lacks {files}. If they matter, mend that and report again, or escalate"
        ),
    };
    let warnings = Vec::from_iter(dispatch.evidence.as_ref().and_then(Evidence::lost_work).map(warning));
    Ok(SendReply {
        message,
        lifecycle: lifecycle(&dispatch, action, false),
        warnings,
        ..SendReply::default()
    })
}

fn settle<'a>(
    cx: &mut Cx,
    cause: impl Into<Cause<'a>>,
    dispatch: &mut DispatchRecord,
    mut draft: Draft,
    verdict: Verdict,
) -> Result<MessageRecord> {
    /// The message has the rest.
    const RESULT_BODY: usize = 16_000;
    let cause = cause.into();
    rounds::record(cx, dispatch, verdict, Some(&draft).filter(|_| cause.actor.is_some()))?;
    dispatch.wording = Some(rounds::wording(&draft));
    dispatch.earlier_rounds += u32::from(dispatch.report().is_some());
    let mut payload = about(dispatch, draft.payload.take());
    payload["outcome"] = json!(verdict);
    let mut result = json!({
        "outcome": verdict,
        "reportedBy": dispatch.assignee_handle,
        "subject": draft.subject,
        "body": clipped(&draft.body, RESULT_BODY),
        "filesModified": payload["filesModified"].as_array().map_or(&[][..], |files| &files[..files.len().min(200)]),
        "reportPath": payload["reportPath"].as_str().map(|path| clipped(path, 4096)),
    });
    // The payload is the worker's own, so nothing in it may pass for evidence.
    payload.as_object_mut().map(|fields| fields.shift_remove("evidence"));
    if dispatch.earlier_rounds > 0 {
        let round = json!(dispatch.earlier_rounds + 1);
        (payload["round"], result["round"]) = (round.clone(), round);
        let is_new = dispatch.evidence.as_ref().is_some_and(|evidence| !evidence.is_unchanged);
        if let outdated @ [_, ..] = &rounds::outdated(cx, &dispatch.task)?[..]
            && is_new
        {
            payload["startedFromEarlierRound"] = json!(outdated);
        }
    }
    if let Some(evidence) = &dispatch.evidence {
        (payload["evidence"], result["evidence"]) = (json!(evidence), json!(evidence));
    }
    let message =
        messages::post(cx, Draft { payload: Some(payload), ..draft }, coordinator_of(cx, dispatch)?)?;
    result["messageId"] = json!(message.id());
    rounds::amend(cx, &dispatch.task, |round| round.report = Some(message.id().clone()))?;
    RESULTS.put(cx.tx, &dispatch.task, &result.to_string());
    let ending = Ending::Reported(verdict, message.id().clone());
    dispatch.end(cx, cause, ending, Move::Settled(task_status(verdict)))?;
    Ok(message)
}

/// A payload with the ids of its task and dispatch.
pub(crate) fn about(dispatch: &DispatchRecord, payload: Option<Value>) -> Value {
    let mut payload = payload.filter(Value::is_object).unwrap_or_else(|| json!({}));
    payload["taskId"] = json!(dispatch.task);
    payload["dispatchId"] = json!(dispatch.id);
    payload
}

/// Updates a time. It is never mail, so the message in its reply is not stored.
pub(crate) fn heartbeat(cx: &mut Cx, caller: &Caller, draft: Draft) -> Result<SendReply> {
    let mut dispatch = own_subject(cx, caller, &draft.payload.clone().unwrap_or_default())?;
    require_active(&dispatch)?;
    dispatch.last_heartbeat_at = Some(cx.now);
    dispatch.save(cx)?;
    let to = coordinator_of(cx, &dispatch)?;
    let message = Some(messages::unsent(cx, draft, &to));
    Ok(SendReply {
        message,
        lifecycle: lifecycle(&dispatch, "heartbeat_recorded", false),
        ..SendReply::default()
    })
}

/// A refused report may hold the only account of real work, so its coordinator gets the text.
pub(crate) fn refused(cx: &mut Cx, caller: &Caller, draft: Draft, error: &Error) -> Result<()> {
    let payload = draft.payload.clone().unwrap_or_default();
    let dispatch = subject_of(cx, caller, &payload)?.filter(|dispatch| dispatch.assignee == caller.id);
    let Some(mut dispatch) = dispatch else { return Ok(()) };
    if evidence::is_about_evidence(error) && dispatch.is_active() {
        // The worker is still at it, so the coordinator hears only if it then stops.
        evidence::take(cx, caller, &mut dispatch)?;
        evidence::log_failure(cx, caller, &dispatch)?;
        return dispatch.save(cx);
    }
    if dispatch.checking_since.take().is_some() {
        dispatch.save(cx)?;
    }
    let outcome = payload["outcome"].as_str().map(|outcome| clipped(outcome, 40));
    let escalation = Draft {
        kind: MessageType::Escalation,
        subject: format!("Refused report: {}", clipped(&draft.subject, 200)),
        body: format!(
            "This report was refused ({}): {}\nOutcome: {}\nSubject: {}\n\n{}",
            error.code,
            error.message,
            outcome.as_deref().unwrap_or("none"),
            clipped(&draft.subject, 1024),
            messages::quoted(&draft.body),
        ),
        payload: Some(about(&dispatch, Some(json!({"refused": error.code, "outcome": outcome})))),
        thread_id: None,
        ..draft
    };
    messages::post(cx, escalation, coordinator_of(cx, &dispatch)?).map(drop)
}

/// What the host says in a worker's name.
pub(crate) fn on_behalf(machine: &MachineRecord, dispatch: &DispatchRecord, kind: MessageType) -> Draft {
    let (from, from_handle) = (Some(dispatch.assignee.clone()), dispatch.assignee_handle.clone());
    Draft { from, from_handle, payload: Some(about(dispatch, None)), ..Draft::notice(machine.origin(), kind) }
}

/// Tells a worker's coordinator of trouble, in the worker's name. The task's label ends the subject.
pub(crate) fn escalate(cx: &mut Cx, dispatch: &DispatchRecord, subject: &str, body: String) -> Result<()> {
    let Some(machine) = MACHINES.get(cx.tx, &dispatch.machine)? else { return Ok(()) };
    let subject = format!("{subject}: {}", TASKS.linked(cx.tx, &dispatch.task)?.label);
    let draft = Draft { subject, body, ..on_behalf(&machine, dispatch, MessageType::Escalation) };
    messages::post(cx, draft, coordinator_of(cx, dispatch)?).map(drop)
}

fn retry_advice(cx: &Cx, dispatch: &DispatchRecord, task: &TaskRecord) -> Result<String> {
    if LANDINGS.get(cx.tx, &task.id)?.is_some_and(|it| matches!(it.stage, LandingStage::Repairing(..))) {
        return Ok(
            "It was repairing a landing. The host sends it back again, or tells you that it is held.".into()
        );
    }
    Ok(format!("The task is now {}. To try again: towline {}", task.status, hints::retry(cx, dispatch)?))
}

pub(crate) fn never_started(
    cx: &mut Cx,
    dispatch: &DispatchRecord,
    task: &TaskRecord,
    why: &str,
) -> Result<()> {
    escalate(cx, dispatch, "Worker failed to start", format!("{why}\n{}", retry_advice(cx, dispatch, task)?))
}

/// A worker has started without something that it should have. Whoever waits on the start is told there.
pub(crate) fn lacking(
    cx: &mut Cx,
    machine: &MachineRecord,
    dispatch: &DispatchRecord,
    warnings: &[Warning],
) -> Result<()> {
    let is_heard = waits::is_watched(cx, &dispatch.id);
    if warnings.is_empty() || is_heard || *dispatch.start() != Start::Unconfirmed {
        return Ok(());
    }
    let draft = Draft {
        subject: format!("Worker started with warnings: {}", TASKS.linked(cx.tx, &dispatch.task)?.label),
        body: Vec::from_iter(warnings.iter().map(|warning| warning.message.as_str())).join("\n"),
        ..on_behalf(machine, dispatch, MessageType::Status)
    };
    messages::post(cx, draft, coordinator_of(cx, dispatch)?).map(drop)
}

/// The process of an active dispatch has ended.
pub(crate) fn exited(
    cx: &mut Cx,
    machine: &MachineRecord,
    mut dispatch: DispatchRecord,
    launch: &LaunchRecord,
    tail: &[String],
) -> Result<()> {
    const TAIL_LINES: usize = 40;
    let exit = launch.exit.unwrap_or_default();
    let lines: Vec<_> =
        tail[tail.len().saturating_sub(TAIL_LINES)..].iter().map(|line| clipped(line, 1000)).collect();
    let output = lines.join("\n");
    let payload = Some(about(&dispatch, Some(json!({"exitCode": exit.status(), "signal": exit.signal}))));

    let status = exit.status().filter(|_| dispatch.report_exit && !launch.stop_ordered);
    let verdict = status.map(|status| if status == 0 { Verdict::Succeeded } else { Verdict::Failed });
    let refusal = verdict.and_then(|verdict| evidence::require_passed(cx, &dispatch, verdict).err());
    if let Some(verdict) = verdict.filter(|_| refusal.is_none()) {
        let subject = format!("{}: {exit}", TASKS.linked(cx.tx, &dispatch.task)?.label);
        let draft = Draft {
            subject,
            body: output,
            payload,
            ..on_behalf(machine, &dispatch, MessageType::WorkerDone)
        };
        return settle(cx, machine, &mut dispatch, draft, verdict).map(drop);
    }
    let fault = dispatch.evidence.as_ref().and_then(Evidence::fault).map(|(_, why)| why);
    let (subject, why, check) =
        match (evidence::failed_check(&dispatch), fault.or(refusal.map(|it| it.message))) {
            (Some(check), _) => (
                "Worker exited with its check failing",
                format!("its check {check}, and its process {exit}"),
                format!("\n\nThe check {}", check.account()),
            ),
            (None, Some(fault)) => (
                "Worker exited with no whole result",
                format!("{fault}, and its process {exit}"),
                format!("\n\nIts work does not count: {fault}"),
            ),
            (None, None) => {
                let is_command = !dispatch.requested.command.is_empty() && exit.status() == Some(0);
                let advice = if is_command { " with no report, and report_exit was not set" } else { "" };
                ("Worker exited without a report", format!("its process {exit}{advice}"), String::new())
            }
        };
    let task = dispatch.crash(cx, machine, why)?;
    let output = if output.is_empty() { output } else { format!("\n\nLast output:\n{output}") };
    let draft = Draft {
        subject: format!("{subject}: {}", task.label),
        body: format!("Its process {exit}.\n{}{check}{output}", retry_advice(cx, &dispatch, &task)?),
        payload,
        ..on_behalf(machine, &dispatch, MessageType::Escalation)
    };
    messages::post(cx, draft, coordinator_of(cx, &dispatch)?).map(drop)
}

/// A worker whose exit is a report had reported already. What it did in between is another round.
pub(crate) fn exited_after_report(
    cx: &mut Cx,
    machine: &MachineRecord,
    mut dispatch: DispatchRecord,
    launch: &LaunchRecord,
    found: Evidence,
) -> Result<()> {
    let exit = launch.exit.unwrap_or_default();
    let Some((earlier, _)) = dispatch.report().filter(|_| rounds::has_new_work(&dispatch, &found)) else {
        return Ok(());
    };
    // A status of 0 does not take back a failure that it put into words.
    let verdict = if exit.status() == Some(0) { earlier } else { Verdict::Failed };
    let label = TASKS.linked(cx.tx, &dispatch.task)?.label;
    let draft = Draft {
        subject: format!("{label}: {exit}"),
        payload: Some(about(&dispatch, Some(json!({"exitCode": exit.status(), "signal": exit.signal})))),
        ..on_behalf(machine, &dispatch, MessageType::WorkerDone)
    };
    let is_round = rounds::judge(cx, &dispatch, &draft, verdict, Some(&found))? == Some(LaterReport::Round);
    dispatch.evidence = Some(Evidence { is_unchanged: false, ..found });
    if is_round && verdict == earlier && evidence::require_passed(cx, &dispatch, verdict).is_ok() {
        return settle(cx, machine, &mut dispatch, draft, verdict).map(drop);
    }
    let folder = launch.cwd.as_deref().unwrap_or("its folder");
    let draft = Draft {
        kind: MessageType::Escalation,
        subject: format!("Worker changed files after its report: {label}"),
        body: format!("Its process {exit}. The changes do not count as a round, and are only in {folder}."),
        ..draft
    };
    messages::post(cx, draft, coordinator_of(cx, &dispatch)?).map(drop)
}

/// Its machine is being removed, so nothing more will be heard of this worker.
pub(crate) fn orphaned(
    cx: &mut Cx,
    caller: &Caller,
    machine: &MachineRecord,
    mut dispatch: DispatchRecord,
) -> Result<()> {
    let why = format!("its machine was removed by {}", caller.address);
    // The machine is the event's cause, since the caller may be an admin who does not see this run.
    let task = dispatch.end(cx, machine, Ending::Abandoned(why.clone()), Move::Open)?;
    let draft = Draft {
        subject: format!("Worker abandoned: {}", task.label),
        body: format!("{} was given up: {why}.\n{}", dispatch.id, retry_advice(cx, &dispatch, &task)?),
        payload: Some(about(&dispatch, None)),
        ..Draft::notice(caller.origin.clone(), MessageType::Escalation)
    };
    messages::post(cx, draft, coordinator_of(cx, &dispatch)?).map(drop)
}
