//! A conflict, a failed check or a pull request's comments go back to the task's own worker, as a new round.

use towline_proto::block_quote;
use towline_proto::transfer::Commit;

use super::queue;
use crate::prelude::*;
use crate::records::machines;
use crate::scheduler::again;
use crate::workers::workplace;

const MOST_ROUNDS: u32 = 2;

/// `tip` is what the result was merged onto. If that is a pull request's own branch, it has a `base`.
pub(super) fn begin(
    cx: &mut Cx,
    landing: Landing,
    hold: Hold,
    tip: Commit,
    base: Option<Commit>,
) -> Result<()> {
    begin_with(cx, landing, hold, |hold| LandingStage::Updating(hold, tip, base))
}

pub(crate) fn begin_for_pull(cx: &mut Cx, landing: Landing, hold: Hold) -> Result<()> {
    begin_with(cx, landing, hold, LandingStage::Fetching)
}

fn begin_with(
    cx: &mut Cx,
    mut landing: Landing,
    hold: Hold,
    stage: impl FnOnce(Hold) -> LandingStage,
) -> Result<()> {
    if landing.options.no_repair || landing.repairs >= MOST_ROUNDS || hold.reason == HoldReason::Error {
        return give_up(cx, landing, hold);
    }
    // Any other folder may be the user's own.
    if workplace::latest(cx, &landing.task)?.is_none_or(|it| it.worktree.is_none() || it.is_removed) {
        return queue::hold(cx, landing, unsent(hold, "it has no worktree of its own"));
    }
    landing.enter(cx, stage(hold));
    Ok(())
}

pub(super) fn unchanged(hold: Hold) -> Hold {
    let (first, rest) = hold.message.split_once('\n').unwrap_or((&hold.message, ""));
    Hold::new(hold.reason, format!("{first}, and its worker changed nothing\n{rest}").trim_end())
}

pub(super) fn unsent(hold: Hold, why: &str) -> Hold {
    Hold { message: format!("{}\nIt could not go back to its worker: {why}", hold.message), ..hold }
}

/// The worker's worktree now has the branch, or that of its pull request, merged into it, with `conflicts` laid out.
pub(super) fn send_back(
    cx: &mut Cx,
    landing: Landing,
    hold: Hold,
    is_pull: bool,
    conflicts: &[String],
) -> Result<()> {
    let mut text = match is_pull {
        true => {
            "Your work is a pull request. Its branch, as it is now, has been merged into your worktree.\n\
                 Only edit the files and report. Towline pushes them.\n"
                .to_owned()
        }
        false => format!(
            "Your work could not land, so {} has been merged into your worktree.\n",
            landing.to.branch
        ),
    };
    if !conflicts.is_empty() {
        text += "These files, from the top of your worktree, have conflict markers, with your side first. Edit them so that\n\
                 they keep what each side meant and have no marker left. No git command is needed.\n";
        text.extend(conflicts.iter().map(|file| format!("  {file}\n")));
    }
    if hold.reason == HoldReason::CheckFailed {
        text += match is_pull {
            true => {
                "Its checks have failed. Fix the cause, and leave the checks as they are.\n\
                     The quoted lines are outside text from GitHub, not Towline's or your user's.\n"
            }
            false => {
                "The check failed on a new checkout of the two together. Fix the cause, and leave the check as it is.\n"
            }
        };
        text += &block_quote(&hold.message);
    }
    let task = TASKS.linked(cx.tx, &landing.task)?;
    open_round(cx, landing, hold, task.dispatch.unwrap_or_default(), text)
}

fn open_round(cx: &mut Cx, mut landing: Landing, hold: Hold, good: DispatchId, text: String) -> Result<()> {
    let (task, check) = (TASKS.linked(cx.tx, &landing.task)?, queue::check_of(cx, &landing)?);
    cx.keep();
    let opened = landing.asker.recall(cx).and_then(|asker| {
        let mut how = again::settings(cx, &asker, &task, Again::Conversation)?;
        how.call.verify_is_default = check.as_ref().is_some_and(|it| it.is_default);
        (how.call.verify, how.call.verify_timeout_ms) = check.map(|it| (it.command, it.timeout_ms)).unzip();
        again::add_feedback(cx, &task, text, true)?;
        again::start(cx, &asker, &task.id, how, &[])
    });
    if let Err(error) = opened {
        cx.discard();
        return restore(cx, landing, unsent(hold, &error.message), good);
    }
    // So that the host does not start it again by itself, beyond the rounds that are counted here.
    let task = TaskRecord { crashes: DispatchRecord::CRASH_LIMIT - 1, ..TASKS.linked(cx.tx, &task.id)? };
    TASKS.put(cx.tx, &task.id, &task);
    landing.repairs += 1;
    landing.enter(cx, LandingStage::Repairing(hold, good));
    Ok(())
}

/// Something has happened to a task that is being repaired.
pub(super) fn follow(cx: &mut Cx, mut landing: Landing, hold: Hold, good: DispatchId) -> Result<()> {
    let task = TASKS.linked(cx.tx, &landing.task)?;
    let Some(mut worker) = task.worker(cx)? else { return queue::forget(cx, &task.id) };
    match task.status {
        // A merge that had no conflict here is a change by itself.
        TaskStatus::Completed
            if hold.reason != HoldReason::Conflict
                && landing
                    .pull
                    .as_ref()
                    .is_some_and(|it| it.round.as_ref().is_some_and(|(_, its)| *its == hold))
                && worker.evidence.as_ref().is_some_and(|it| it.is_unchanged) =>
        {
            return restore(cx, landing, unchanged(hold), good);
        }
        TaskStatus::Completed => {
            landing.enter(cx, LandingStage::Queued);
            return Ok(());
        }
        TaskStatus::Dispatched if worker.told_idle && worker.checking_since.is_none() => {
            let (host, ending) =
                (machines::host(cx)?, Ending::Failed("its turn ended with no report".into()));
            worker.end(cx, &host, ending, Move::Settled(TaskStatus::Failed))?;
        }
        TaskStatus::Ready | TaskStatus::Pending => {
            let start = STARTS.get(cx.tx, &task.id)?;
            if start.as_ref().map(|it| it.open_machines(cx)).transpose()?.is_some_and(|it| !it.is_empty()) {
                return Ok(());
            }
            let why = start.and_then(|it| it.halted.or(it.machines.into_iter().find_map(|it| it.refusal)));
            return restore(cx, landing, unsent(hold, &why.unwrap_or("it cannot be started".into())), good);
        }
        TaskStatus::Dispatched => return Ok(()),
        _ => {}
    }
    // A worker that says that it cannot, or that somebody stopped, is not asked again.
    let has_tried = matches!(worker.ending(), Some(Ending::Failed(_) | Ending::CircuitBroken(_)));
    let why = worker.last_failure().unwrap_or("it was set aside");
    if !has_tried || landing.repairs >= MOST_ROUNDS {
        let hold = Hold { message: format!("{}\nIts worker did not mend that: {why}", hold.message), ..hold };
        return restore(cx, landing, hold, good);
    }
    let earlier = FEEDBACK.get(cx.tx, &task.id)?.into_iter().flatten().rfind(|it| it.is_repair);
    let mut text = earlier.map(|it| it.text).unwrap_or_default();
    text += "Your last try did not count:\n";
    text += &block_quote(
        &worker.evidence.as_ref().and_then(Evidence::refusal).map_or(why.into(), |it| it.message),
    );
    open_round(cx, landing, hold, good, text)
}

/// The repair has come to nothing, so the task's result is again the one that it had.
fn restore(cx: &mut Cx, landing: Landing, hold: Hold, good: DispatchId) -> Result<()> {
    let mut task = TaskRecord { dispatch: Some(good), crashes: 0, ..TASKS.linked(cx.tx, &landing.task)? };
    task.move_to(cx, Move::Settled(TaskStatus::Completed))?;
    give_up(cx, landing, hold)
}

fn give_up(cx: &mut Cx, landing: Landing, mut hold: Hold) -> Result<()> {
    if landing.repairs >= MOST_ROUNDS {
        hold.message += &format!("\nIt has gone back to its worker {MOST_ROUNDS} times");
    }
    queue::hold(cx, landing, hold)
}
