//! What machines say of their processes.

use towline_proto::git::worktree_around;
use towline_proto::work::Event;

use crate::admin::restore;
use crate::calls::waits;
use crate::mail::{Draft, Notice, messages, questions, tool_results, turns};
use crate::prelude::*;
use crate::records::{Links, actors, dispatches, events, moves, runs};
use crate::scheduler::{release, stalls};
use crate::workers::approvals::{self, Request};
use crate::workers::{budgets, evidence, launching, moving, pauses, quotas, reports, workplace};

const MOST_WARNINGS: usize = 20;
const WARNING_BYTES: usize = 2000;

fn cut(warning: &str) -> String {
    warning[..warning.floor_char_boundary(WARNING_BYTES)].to_owned()
}

/// An event from `machine`. It speaks only for its own launches, and may repeat itself.
pub(crate) fn receive(cx: &mut Cx, machine: &MachineRecord, event: Event) -> Result<()> {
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
        | Event::Steers { launch }
        | Event::Paused { launch, .. }
        | Event::Interrupted { launch }
        | Event::Worked { launch, .. }
        | Event::Quota { launch, .. }
        | Event::Confirmed { launch, .. }
        | Event::Receipt { launch, .. }
        | Event::Approval { launch, .. }
        | Event::ApprovalClosed { launch, .. }
        | Event::Exited { launch, .. } => launch,
        Event::Injected { dispatch, cursor } => {
            let dispatch = DISPATCHES.get(cx.tx, dispatch)?.filter(|dispatch| dispatch.machine == machine.id);
            let Some(mut dispatch) = dispatch else { return Ok(()) };
            dispatch.log_start = dispatch.log_start.or(*cursor);
            return dispatch.settle_start(cx, Start::Confirmed);
        }
        Event::Checking { dispatch } => return evidence::receive(cx, machine, dispatch, None),
        Event::Examined { dispatch, evidence, task } if DISPATCHES.get(cx.tx, dispatch)?.is_none() => {
            return restore::salvage_evidence(cx, machine, dispatch, task.as_ref(), evidence);
        }
        Event::Examined { dispatch, evidence, .. } => {
            return evidence::receive(cx, machine, dispatch, Some(*evidence.clone()));
        }
        Event::Damaged { text, launch } => return damaged(cx, machine, text, launch.as_ref()),
        Event::Unheard { .. } => return Ok(()),
    };
    let launch = LAUNCHES.get(cx.tx, id)?;
    if let (None, Event::Exited { exit, tail, .. }) = (&launch, &event) {
        return restore::salvage_exit(cx, machine, *exit, tail);
    }
    let launch = launch.filter(|launch| launch.machine == machine.id && !launch.has_ended());
    let Some(mut launch) = launch else { return Ok(()) };
    // Until a move is finished, its new launch does not speak for the chat.
    if moves::with_other_place(cx, &launch)?.is_some() && !is_of_process(&event) {
        return Ok(());
    }
    match event {
        Event::Announced { secret_hash, warnings, .. } => {
            let kept =
                |Warning { code, message }: &Warning| Warning { code: cut(code), message: cut(message) };
            launch.warnings = warnings.iter().take(MOST_WARNINGS).map(kept).collect();
            launch.secret_hash = Some(clipped(&secret_hash, 128));
            launch.outbox = cx.memory::<Links>().outbox(&machine.id).map(String::from);
        }
        Event::WorktreeMade { path, .. } => worktree_made(cx, machine, &mut launch, &path)?,
        Event::Started { pid, program, cwd, can_pause, .. } if launch.status == ProcessStatus::Starting => {
            // A restored host may have lost that news, and a damaged outbox cannot repeat it.
            if let Some(top) = worktree_around(&cwd) {
                worktree_made(cx, machine, &mut launch, &top)?;
            }
            launch.status = ProcessStatus::Running;
            (launch.pid, launch.control.can_pause) = (Some(pid), can_pause);
            runs::held_by(cx, &launch.actor)?.iter().for_each(|run| TOLD.delete(cx.tx, run));
            (launch.program, launch.cwd) = (Some(clipped(&program, 4096)), Some(clipped(&cwd, 4096)));
            if let Some(dispatch) = moves::with_other_place(cx, &launch)? {
                launch.save(cx);
                moving::finish(cx, machine, &launch, dispatch)?;
                launch = LAUNCHES.linked(cx.tx, &launch.id)?;
                if moves::with_other_place(cx, &launch)?.is_some() {
                    // Its move was given up, or never let it start.
                    return launch.stop(cx);
                }
            }
            if let Some(mut dispatch) = dispatches::of_launch(cx, &launch)? {
                dispatch.folder = dispatch.folder.or(launch.cwd.clone());
                reports::lacking(cx, machine, &dispatch, &launch.warnings)?;
                dispatch.settle_start(cx, Start::Confirmed)?;
            }
        }
        Event::Activity { activity, .. } => {
            launch.activity = activity;
            if activity == Activity::Working {
                (launch.idle_turn, launch.control.fault) = (None, None);
                working_on(cx, &launch)?.map_or(Ok(()), |dispatch| stalls::went_on(cx, dispatch, false))?;
            }
        }
        Event::Used { usage, .. } => {
            if budgets::count(cx, &mut launch, usage)? {
                quotas::leave(cx, &launch, true)?;
            }
            working_on(cx, &launch)?.map_or(Ok(()), |dispatch| stalls::went_on(cx, dispatch, true))?;
        }
        Event::Confirms { .. } => launch.confirms = true,
        Event::Steers { .. } => launch.control.can_steer = true,
        Event::Paused { pause, .. } => pauses::receive(cx, machine, &mut launch, pause)?,
        Event::Interrupted { .. } => launch.control.is_interrupting = false,
        Event::Worked { time_ms, .. } => budgets::count_time(cx, &mut launch, time_ms)?,
        Event::Quota { used_percent, resets_at, .. } => quotas::change(cx, &launch, |quota| {
            // Another launch's last answer may come after the refusal.
            if quota.retry_at.is_none() {
                (quota.used_percent, quota.resets_at) = (Some(used_percent.clamp(0.0, 100.0)), resets_at);
            }
        })?,
        Event::Confirmed { seen, missed, .. } => tool_results::confirm(cx, &launch.id, &seen, &missed)?,
        Event::Conversation { id, .. } => actors::set_conversation(cx, &launch.actor, &clipped(&id, 256))?,
        Event::TurnEnded { error, usage, background, fault, .. } => {
            (launch.activity, launch.control.fault, launch.ended_a_turn) = (Activity::Done, fault, true);
            let was_answered = budgets::count(cx, &mut launch, usage)?;
            if launch.pause().is_none() {
                quotas::leave(cx, &launch, was_answered)?;
            }
            approvals::close(cx, &mut launch, None)?;
            if let Some(dispatch) = working_on(cx, &launch)? {
                stalls::turn_ended(cx, &mut launch, dispatch, error, background)?;
            }
        }
        Event::Receipt { delivery, taken, .. } => turns::close(cx, &mut launch, Some(&delivery), taken)?,
        Event::Approval { id, tool, detail, answerable, context, questions, .. } => {
            let request = Request { id, tool, detail, answerable, context, questions };
            approvals::open(cx, machine, &mut launch, request)?;
        }
        Event::ApprovalClosed { id, .. } => approvals::close(cx, &mut launch, Some(&id))?,
        Event::StartFailed { stage, error, .. } => {
            launch.failure = Some(clipped(&error, 4096));
            if let Some(dispatch) = dispatches::of_launch(cx, &launch)?
                .filter(|_| stage == "folder" && launch.new_worktree.is_none())
            {
                workplace::note_loss(cx, &dispatch)?;
            }
            return ended(cx, machine, &mut launch, Some(clipped(&stage, 40)), &[]);
        }
        Event::Exited { exit, tail, .. } => {
            launch.exit = Some(exit);
            return ended(cx, machine, &mut launch, None, &tail);
        }
        _ => return Ok(()),
    }
    if launch.is_idle() {
        tool_results::expire(cx, &launch)?;
    }
    launch.save(cx);
    if launch.is_idle() {
        // Before any mail can start another turn.
        release::release_after_turn(cx, &launch.id)?;
    }
    if let Some(mut launch) = LAUNCHES.get(cx.tx, &launch.id)? {
        turns::offer(cx, &mut launch)?;
    }
    stalls::judge(cx, &launch.id)
}

/// Does nothing unless the launch was to get a worktree, and has none yet.
fn worktree_made(cx: &mut Cx, machine: &MachineRecord, launch: &mut LaunchRecord, path: &str) -> Result<()> {
    let Some(new_worktree) = launch.new_worktree.as_mut().filter(|it| it.path.is_none()) else {
        return Ok(());
    };
    new_worktree.path = Some(clipped(path, 4096));
    launch.cwd.clone_from(&new_worktree.path);
    let data = json!({"worktreeId": new_worktree.resource().map(|made| made.id)});
    let (worktree, mut run) = (workplace::note_making(cx, launch)?, None);
    if let Some(dispatch) = dispatches::of_launch(cx, launch)? {
        run = Some(dispatch.run.clone());
        DispatchRecord { worktree, ..dispatch }.save(cx)?;
    } else if let Some(mut dispatch) = moves::with_other_place(cx, launch)? {
        run = Some(dispatch.run.clone());
        let place = dispatch.other_places.iter_mut().find(|place| place.launch == launch.id);
        place.into_iter().for_each(|place| place.worktree.clone_from(&worktree));
        dispatch.save(cx)?;
    }
    events::log(cx, machine, EventKind::WorktreeCreated, run.as_ref(), data)
}

fn is_of_process(event: &Event) -> bool {
    matches!(
        event,
        Event::Announced { .. }
            | Event::WorktreeMade { .. }
            | Event::Started { .. }
            | Event::StartFailed { .. }
            | Event::Exited { .. }
    )
}

/// `lost` is a launch whose machine no longer knows what it was ordered to do.
fn damaged(cx: &mut Cx, machine: &MachineRecord, text: &str, lost: Option<&LaunchId>) -> Result<()> {
    let (what, cost) = text.split_once('\n').unwrap_or((text, ""));
    let subject = format!("On {}: {}", machine.name, clipped(what, 200));
    let mut notice = Notice::new("data_damaged", subject, clipped(cost, 4000));
    let launch = LAUNCHES.find(cx.tx, lost)?;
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
            messages::post(cx, draft, reports::coordinator_of(cx, &dispatch)?)?;
        }
    }
    events::of_machine(cx, machine, EventKind::DataDamaged, json!({}))?;
    notice.raise(cx, machine)
}

fn working_on(cx: &Cx, launch: &LaunchRecord) -> Result<Option<DispatchRecord>> {
    Ok(dispatches::of_launch(cx, launch)?.filter(|dispatch| dispatch.state == DispatchState::Working))
}

fn ended(
    cx: &mut Cx,
    machine: &MachineRecord,
    launch: &mut LaunchRecord,
    failed_stage: Option<String>,
    tail: &[String],
) -> Result<()> {
    (launch.status, launch.ended_at) = (ProcessStatus::Exited, Some(cx.now));
    cx.host.effects.holders.insert(launch.actor.clone());
    quotas::leave(cx, launch, false)?;
    approvals::close(cx, launch, None)?;
    tool_results::expire(cx, launch)?;
    turns::close(cx, launch, None, false)?;
    launch.save(cx);
    let data = json!({"address": launch.actor, "exit": launch.exit, "failedStage": failed_stage});
    if let Some(dispatch) = moving::ended_for(cx, launch)? {
        cx.host.effects.tasks.insert(dispatch.task);
        return events::log(cx, machine, EventKind::ProcessEnded, Some(&dispatch.run), data);
    }
    if let Some(mut actor) =
        ACTORS.get(cx.tx, &launch.actor)?.filter(|actor| actor.actor.kind() == ActorKind::Chat)
    {
        // A change of view is not the end of the chat, nor of its dispatch.
        if let Some(view) = launch.gives_way_to.clone() {
            return launching::resume(cx, &mut actor, Mode::Terminal, Some(view)).map(drop);
        }
        if launch.mode == Mode::Terminal && !launch.stop_ordered {
            return launching::resume(cx, &mut actor, Mode::Chat, None).map(drop);
        }
    }
    questions::withdraw(cx, &launch.actor)?;
    let dispatch = dispatches::of_launch(cx, launch)?;
    events::log(cx, machine, EventKind::ProcessEnded, dispatch.as_ref().map(|dispatch| &dispatch.run), data)?;

    let Some(mut dispatch) = dispatch else {
        // A start that waits on the launch tells its own caller.
        let is_heard = waits::is_watched(cx, &launch.id);
        let Some(body) = launch.failure.clone().filter(|_| !is_heard) else { return Ok(()) };
        let actor = ACTORS.get(cx.tx, &launch.actor)?;
        let starter = MACHINES.find(cx.tx, actor.map(|actor| actor.made_from))?;
        let notice = Notice::new("start_failed", format!("{} failed to start", launch.actor), body);
        return notice.raise(cx, starter.as_ref().unwrap_or(machine));
    };
    // Its next round may be waiting for this.
    cx.host.effects.tasks.insert(dispatch.task.clone());
    let (id, failed) =
        (dispatch.id.clone(), Start::Failed { stage: failed_stage.unwrap_or_else(|| "input".into()) });
    match (&mut dispatch.state, &launch.failure) {
        (DispatchState::Ended { ending, release, .. }, _) => {
            if let Ending::Stopping(why) = ending {
                *ending = Ending::Stopped(std::mem::take(why));
            }
            if *release == Release::Pending {
                *release = Release::Released;
            }
            let found = dispatch.evidence_at_exit.take();
            dispatch.save(cx)?;
            found
                .map_or(Ok(()), |found| reports::exited_after_report(cx, machine, dispatch, launch, found))?;
        }
        (_, Some(why)) => {
            // Whoever waits on the start is told there; otherwise it takes mail.
            let unheard = !tool_results::is_awaited(cx, id.to_string())?;
            let task = dispatch.end(cx, machine, Ending::Failed(why.clone()), Move::Open)?;
            if unheard {
                reports::never_started(cx, &dispatch, &task, why)?;
            }
        }
        (_, None) => reports::exited(cx, machine, dispatch, launch, tail)?,
    }
    DISPATCHES.linked(cx.tx, id)?.settle_start(cx, failed)
}
