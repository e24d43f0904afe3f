//! What machines say of their processes.

use serde_json::json;
use towline_proto::calls::Warning;
use towline_proto::records::{Activity, DispatchStatus, Mode, ProcessStatus, TerminalState, WorkerState};
use towline_proto::work::Event;
use towline_proto::{ActorKind, LaunchId, Result};

use super::dispatches::{self, DispatchRecord, End, Start};
use super::launches::{self, LaunchRecord};
use super::machines::{self, MachineRecord};
use super::mail::{self, Draft};
use super::scope::{Cx, clipped};
use super::warnings::Notice;
use super::{
    actors, approvals, calls, custody, epochs, events, leases, proofs, questions, reports, runs, schedule,
    stalls, starting, turns,
};

const MOST_WARNINGS: usize = 20;
const WARNING_BYTES: usize = 2000;

fn cut(warning: &str) -> String {
    warning[..warning.floor_char_boundary(WARNING_BYTES)].to_owned()
}

/// An event from `machine`. It speaks only for its own launches, and may repeat itself.
pub(super) fn hear(cx: &mut Cx, machine: &MachineRecord, event: Event) -> Result<()> {
    let id = match &event {
        Event::Announced { launch, .. }
        | Event::WorktreeMade { launch, .. }
        | Event::Started { launch, .. }
        | Event::StartFailed { launch, .. }
        | Event::Activity { launch, .. }
        | Event::Conversation { launch, .. }
        | Event::TurnEnded { launch, .. }
        | Event::Used { launch, .. }
        | Event::Confirms { launch }
        | Event::Confirmed { launch, .. }
        | Event::Receipt { launch, .. }
        | Event::Approval { launch, .. }
        | Event::ApprovalClosed { launch, .. }
        | Event::Exited { launch, .. } => launch,
        Event::Injected { dispatch } => {
            let dispatch = dispatches::get(cx, dispatch)?.filter(|dispatch| dispatch.machine == machine.id);
            return dispatch.map_or(Ok(()), |mut dispatch| dispatch.confirm(cx));
        }
        Event::Checking { dispatch } => return proofs::hear(cx, machine, dispatch, None),
        Event::Examined { dispatch, evidence, task } if dispatches::get(cx, dispatch)?.is_none() => {
            return epochs::salvage_evidence(cx, machine, dispatch, task.as_ref(), evidence);
        }
        Event::Examined { dispatch, evidence, .. } => {
            return proofs::hear(cx, machine, dispatch, Some(*evidence.clone()));
        }
        Event::Damaged { text, launch } => return damaged(cx, machine, text, launch.as_ref()),
        Event::Unheard { .. } => return Ok(()),
    };
    let launch = launches::get(cx, id)?;
    if let (None, Event::Exited { exit, tail, .. }) = (&launch, &event) {
        return epochs::salvage_exit(cx, machine, *exit, tail);
    }
    let launch = launch.filter(|launch| launch.machine == machine.id && !launch.has_ended());
    let Some(mut launch) = launch else { return Ok(()) };
    match event {
        Event::Announced { secret_hash, warnings, .. } => {
            let kept =
                |Warning { code, message }: &Warning| Warning { code: cut(code), message: cut(message) };
            launch.warnings = warnings.iter().take(MOST_WARNINGS).map(kept).collect();
            launch.secret_hash = Some(clipped(&secret_hash, 128));
            launch.outbox = cx.live.links.outbox(&machine.id).map(String::from);
        }
        Event::WorktreeMade { path, .. } => {
            let Some(offshoot) = launch.offshoot.as_mut().filter(|it| it.path.is_none()) else {
                return Ok(());
            };
            offshoot.path = Some(clipped(&path, 4096));
            launch.cwd.clone_from(&offshoot.path);
            let data = json!({"worktreeId": offshoot.resource().map(|made| made.id)});
            let run = dispatch_of(cx, &launch)?.map(|dispatch| dispatch.run);
            events::log(cx, machine, "worktree_created", run.as_ref(), data)?;
        }
        Event::Started { pid, program, cwd, .. } if launch.status == ProcessStatus::Starting => {
            launch.status = ProcessStatus::Running;
            launch.pid = Some(pid);
            runs::held_by(cx, &launch.actor)?.iter().for_each(|run| custody::taken_up(cx, run));
            (launch.program, launch.cwd) = (Some(clipped(&program, 4096)), Some(clipped(&cwd, 4096)));
            if let Some(mut dispatch) = dispatch_of(cx, &launch)? {
                reports::lacking(cx, machine, &dispatch, &launch.warnings)?;
                dispatch.confirm(cx)?;
            }
        }
        Event::Activity { activity, .. } => {
            launch.activity = activity;
            if activity == Activity::Working {
                launch.pause = None;
                working_on(cx, &launch)?.map_or(Ok(()), |dispatch| stalls::went_on(cx, dispatch, false))?;
            }
        }
        Event::Used { usage, .. } => {
            launch.usage = usage;
            working_on(cx, &launch)?.map_or(Ok(()), |dispatch| stalls::went_on(cx, dispatch, true))?;
        }
        Event::Confirms { .. } => launch.confirms = true,
        Event::Confirmed { seen, missed, .. } => leases::confirm(cx, &mut launch, &seen, &missed)?,
        Event::Conversation { id, .. } => actors::set_conversation(cx, &launch.actor, &clipped(&id, 256))?,
        Event::TurnEnded { error, usage, background, .. } => {
            (launch.activity, launch.usage, launch.ended_a_turn) = (Activity::Done, usage, true);
            approvals::close(cx, &mut launch, None)?;
            if let Some(dispatch) = working_on(cx, &launch)? {
                stalls::turn_ended(cx, &mut launch, dispatch, error, background)?;
            }
        }
        Event::Receipt { delivery, taken, .. } => turns::close(cx, &mut launch, Some(&delivery), taken)?,
        Event::Approval { id, tool, detail, answerable, context, questions, .. } => {
            let request = approvals::Request { id, tool, detail, answerable, context, questions };
            approvals::open(cx, machine, &mut launch, request)?;
        }
        Event::ApprovalClosed { id, .. } => approvals::close(cx, &mut launch, Some(&id))?,
        Event::StartFailed { stage, error, .. } => {
            launch.failure = Some(clipped(&error, 4096));
            return ended(cx, machine, &mut launch, Some(clipped(&stage, 40)), &[]);
        }
        Event::Exited { exit, tail, .. } => {
            launch.exit = Some(exit);
            return ended(cx, machine, &mut launch, None, &tail);
        }
        _ => return Ok(()),
    }
    if launch.is_idle() {
        leases::expire(cx, &mut launch)?;
    }
    launch.save(cx);
    if launch.is_idle() {
        // Before any mail can start another turn.
        schedule::release_after_turn(cx, &launch.id)?;
        if let Some(mut launch) = launches::get(cx, &launch.id)? {
            turns::offer(cx, &mut launch)?;
        }
    }
    stalls::judge(cx, &launch.id)
}

/// `lost` is a launch whose machine no longer knows what it was ordered to do.
fn damaged(cx: &mut Cx, machine: &MachineRecord, text: &str, lost: Option<&LaunchId>) -> Result<()> {
    let (what, cost) = text.split_once('\n').unwrap_or((text, ""));
    let subject = format!("On {}: {}", machine.name, clipped(what, 200));
    let mut notice = Notice::new("data_damaged", subject, clipped(cost, 4000));
    let launch = lost.map(|id| launches::get(cx, id)).transpose()?.flatten();
    if let Some(mut launch) = launch.filter(|launch| launch.machine == machine.id && !launch.has_ended()) {
        notice.body = format!("It is the record of {}. {}", launch.actor, notice.body);
        turns::close(cx, &mut launch, None, false)?;
        launch.save(cx);
        if std::mem::take(&mut launch.stop_ordered) {
            launch.stop(cx)?;
        }
        if let Some(mut dispatch) = working_on(cx, &launch)? {
            // Nothing would examine its work.
            dispatch.report_exit = false;
            dispatch.save(cx)?;
            let draft = Draft { payload: Some(reports::about(&dispatch, None)), ..notice.draft(machine) };
            mail::post(cx, draft, reports::coordinator_of(cx, &dispatch)?)?;
        }
    }
    events::of_machine(cx, machine, notice.code, json!({}))?;
    notice.raise(cx, machine)
}

fn working_on(cx: &Cx, launch: &LaunchRecord) -> Result<Option<DispatchRecord>> {
    Ok(dispatch_of(cx, launch)?.filter(|dispatch| dispatch.status == DispatchStatus::Dispatched))
}

fn dispatch_of(cx: &Cx, launch: &LaunchRecord) -> Result<Option<DispatchRecord>> {
    let dispatch = actors::get(cx, &launch.actor)?.map(|actor| dispatches::latest(cx, &actor)).transpose()?;
    Ok(dispatch.flatten().filter(|dispatch| dispatch.launch.as_ref() == Some(&launch.id)))
}

fn ended(
    cx: &mut Cx,
    machine: &MachineRecord,
    launch: &mut LaunchRecord,
    failed_stage: Option<String>,
    tail: &[String],
) -> Result<()> {
    (launch.status, launch.ended_at) = (ProcessStatus::Exited, Some(cx.now));
    cx.live.agenda.holder_changed(&launch.actor);
    approvals::close(cx, launch, None)?;
    leases::expire(cx, launch)?;
    turns::close(cx, launch, None, false)?;
    launch.save(cx);
    if let Some(mut actor) =
        actors::get(cx, &launch.actor)?.filter(|actor| actor.actor.kind() == ActorKind::Chat)
    {
        // A change of view is not the end of the chat, nor of its dispatch.
        if let Some(view) = launch.gives_way_to.clone() {
            return starting::resume(cx, &mut actor, Mode::Terminal, Some(view)).map(drop);
        }
        if launch.mode == Mode::Terminal && !launch.stop_ordered {
            return starting::resume(cx, &mut actor, Mode::Chat, None).map(drop);
        }
    }
    questions::withdraw(cx, &launch.actor)?;
    let dispatch = dispatch_of(cx, launch)?;
    let data = json!({"address": launch.actor, "exit": launch.exit, "failedStage": failed_stage});
    events::log(cx, machine, "process_ended", dispatch.as_ref().map(|dispatch| &dispatch.run), data)?;

    let Some(mut dispatch) = dispatch else {
        // A start that waits on the launch tells its own caller.
        let is_heard = !cx.live.waits.watching(launch.id.to_string()).is_empty();
        let Some(body) = launch.failure.clone().filter(|_| !is_heard) else { return Ok(()) };
        let actor = actors::get(cx, &launch.actor)?;
        let starter = actor.map(|actor| machines::get(cx, &actor.made_from)).transpose()?.flatten();
        let notice = Notice::new("start_failed", format!("{} failed to start", launch.actor), body);
        return notice.raise(cx, starter.as_ref().unwrap_or(machine));
    };
    if dispatch.start == Start::Unconfirmed {
        dispatch.start = Start::Failed { stage: failed_stage.unwrap_or_else(|| "input".into()) };
    }
    if !dispatch.status.is_active() {
        if dispatch.state == WorkerState::StopUnknown {
            dispatch.state = WorkerState::Stopped;
        }
        if dispatch.terminal_state == TerminalState::ReleasePending {
            dispatch.terminal_state = TerminalState::Released;
        }
        let found = dispatch.evidence_at_exit.take();
        dispatch.save(cx)?;
        return found
            .map_or(Ok(()), |found| reports::exited_after_report(cx, machine, dispatch, launch, found));
    }
    match &launch.failure {
        Some(why) => {
            // Whoever waits on the start is told there; otherwise it takes mail.
            let unheard = !calls::is_awaited(cx, dispatch.id.to_string())?;
            let task = dispatch.end(cx, machine, End::NeverStarted(why.clone()))?;
            if unheard { reports::never_started(cx, machine, &dispatch, &task, why) } else { Ok(()) }
        }
        None => reports::exited(cx, machine, dispatch, launch, tail),
    }
}
