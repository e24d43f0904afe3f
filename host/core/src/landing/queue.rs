//! Asking for a landing, and how one ends: landed, held or withdrawn.

use towline_proto::forge::BRANCH_PREFIX;
use towline_proto::git::is_within;
use towline_proto::transfer::Commit;

use crate::auth::{Caller, access, lookup};
use crate::mail::{Draft, Notice, messages, recipients};
use crate::prelude::*;
use crate::records::{Cause, events, machines};
use crate::transfer::repos;
use crate::workers::environments;

/// Beside the task's recorded start, which may hold the same environment.
fn holder(task: &TaskId) -> String {
    format!("{task} landing")
}

/// Whether the caller's machine may have this branch moved. Asked again at each step.
pub(super) fn require_reach(cx: &Cx, caller: &Caller, to: &Target) -> Result<()> {
    let gone = || Error::new(Code::MachineNotFound, "the machine with its branch has been removed");
    let machine = MACHINES.get(cx.tx, &to.machine)?.ok_or_else(gone)?;
    if machine.id == caller.machine.id || access::acts_for(caller, &machine.member) && machine.accepts_work()
    {
        return Ok(());
    }
    Err(Error::forbidden(format!("its branch is on {}, and cannot be moved from here", machine.name))
        .next("Land it there, or take its work: towline worktree fetch"))
}

/// Only a person moves a branch, or an agent where a person has allowed that.
fn require_lander(
    cx: &Cx,
    caller: &Caller,
    run: &RunId,
    to: &Target,
    options: &LandingOptions,
) -> Result<()> {
    require_reach(cx, caller, to)?;
    if options.pr {
        let config =
            THREADS.get(cx.tx, run)?.and_then(|thread| cx.host.config.github.as_ref()?.repo(&thread.repo));
        let is_allowed = config.is_some_and(|it| it.pull_requests && is_within(&it.path, &to.repo));
        return if is_allowed { Ok(()) } else { access::require_at_keyboard(caller, "open a pull request") };
    }
    if options.push {
        access::require_at_keyboard(caller, "push")?;
    }
    if repos::at(cx, &to.machine, &to.repo)?.is_some_and(|repo| repo.defaults.landed_by == Landers::Agents) {
        return Ok(());
    }
    let advice = "A person can let agents land here: towline repo set --landed-by agents";
    access::require_at_keyboard(caller, "move a branch").map_err(|error| error.next(advice))
}

/// The branch of the checkout that a task was started from, or `into` there.
pub(crate) fn target(task: &TaskRecord, origin: TaskOrigin, into: Option<&str>) -> Result<Target> {
    let detached = || {
        Error::invalid(format!(
            "{} starts from a detached HEAD, and so has no branch to land on",
            task.name()
        ))
        .next("Start it from a branch, or once it is done: towline land TASK --into BRANCH")
    };
    let branch = into.map(String::from).or(origin.branch).ok_or_else(detached)?;
    if branch.is_empty() || branch.len() > limits::SUBJECT || branch.contains(char::is_control) {
        return Err(Error::invalid("--into takes the name of a branch"));
    }
    Ok(Target { machine: origin.machine, repo: origin.repo, branch })
}

/// For `--land`, `--pr` and a plan: the task is to land whenever it is done.
pub(crate) fn ask_standing(cx: &mut Cx, caller: &Caller, task: &TaskRecord, pr: bool) -> Result<()> {
    let apart = || {
        Error::invalid("only a task in a new worktree of the repository that you are in can land by itself")
    };
    let to = target(task, ORIGINS.get(cx.tx, &task.id)?.ok_or_else(apart)?, None)?;
    ask(cx, caller, task, to, LandingOptions { is_standing: true, pr, ..LandingOptions::default() })
}

/// Puts a task in its branch's queue, once it is done. One that is on its way there stays as it is.
pub(crate) fn ask(
    cx: &mut Cx,
    caller: &Caller,
    task: &TaskRecord,
    to: Target,
    mut options: LandingOptions,
) -> Result<()> {
    lookup::steered_run(cx, caller, task)?;
    require_lander(cx, caller, &task.run, &to, &options)?;
    let earlier = LANDINGS.get(cx.tx, &task.id)?;
    if let Some(Landing { to: its, .. }) =
        earlier.as_ref().filter(|it| it.is_published() && (!options.pr || it.to != to))
    {
        let message =
            format!("{} has a pull request for {}, and lands through that", task.name(), its.branch);
        return Err(Error::new(Code::InvalidTransition, message)
            .next(format!("To update it: towline land {} --pr", task.name())));
    }
    let is_at_rest = |it: &Landing| {
        matches!(it.stage, LandingStage::Waiting | LandingStage::Open | LandingStage::Held(..))
    };
    if let Some(mut earlier) = earlier.clone().filter(|it| !is_at_rest(it)) {
        if earlier.to != to || earlier.options.pr != options.pr {
            let message = format!("{} is on its way to {} already", task.name(), earlier.to.branch);
            return Err(Error::new(Code::InvalidTransition, message));
        }
        earlier.options.push |= options.push;
        earlier.options.accepted = options.accepted.or(earlier.options.accepted);
        earlier.save(cx);
        return Ok(());
    }
    if task.fate.is_some() {
        return Ok(());
    }
    let mut asker = RecordedCaller::of(caller);
    asker.environment =
        environments::hold(cx, caller, &holder(&task.id), std::slice::from_ref(&caller.machine))?;
    // Another clone may have a task of the same name.
    let head = format!("{BRANCH_PREFIX}{}-{:.6}", task.name(), &task.id.as_str()[TaskId::PREFIX.len()..]);
    let pull = earlier
        .as_ref()
        .and_then(|it| it.pull.clone())
        .unwrap_or(PullRecord { head, ..PullRecord::default() });
    let pull = options.pr.then_some(PullRecord { round: None, ..pull });
    options.is_standing |= options.pr;
    if let Some(mut earlier) = earlier {
        options.is_standing |= earlier.options.is_standing;
        if earlier.asker.environment != asker.environment {
            environments::release(cx, &mut earlier.asker, &holder(&task.id))?;
        }
    }
    let (seq, epoch, run) = (cx.next_seq()?, cx.host.restore_epoch, task.run.clone());
    events::log(cx, caller, EventKind::LandingQueued, Some(&run), json!({"taskId": task.id}))?;
    let stage =
        if task.status == TaskStatus::Completed { LandingStage::Queued } else { LandingStage::Waiting };
    Landing { task: task.id.clone(), run, seq, epoch, asker, to, options, repairs: 0, stage, pull }.save(cx);
    Ok(())
}

/// The task's own, or else the one that its repository has now.
pub(super) fn check_of(cx: &Cx, landing: &Landing) -> Result<Option<Verify>> {
    let own = TASKS.linked(cx.tx, &landing.task)?.worker(cx)?.and_then(|it| it.verify);
    let usual = repos::at(cx, &landing.to.machine, &landing.to.repo)?.and_then(|repo| repo.defaults.verify);
    let timeout_ms = own.as_ref().map_or(Verify::TIMEOUT_MS, |it| it.timeout_ms);
    let usual = usual.map(|command| Verify { command, timeout_ms, is_default: true });
    Ok(own.filter(|it| !it.is_default).or(usual))
}

pub(crate) fn forget(cx: &mut Cx, task: &TaskId) -> Result<()> {
    let Some(mut landing) = LANDINGS.get(cx.tx, task)? else { return Ok(()) };
    environments::release(cx, &mut landing.asker, &holder(task))?;
    LANDINGS.delete(cx.tx, task);
    LANDING_QUEUE.delete(cx.tx, landing.seq);
    WATCHED_PULLS.delete(cx.tx, task);
    landing.note_change(cx);
    Ok(())
}

/// The task is to have other work done on it first. Only a standing request outlasts that.
pub(crate) fn withdraw(cx: &mut Cx, task: &TaskId) -> Result<()> {
    match LANDINGS.get(cx.tx, task)? {
        Some(landing) if landing.pull.is_some() && landing.stage.is_past_recall() => Ok(()),
        Some(mut landing) if landing.options.is_standing => {
            landing.pull.iter_mut().for_each(|pull| pull.round = None);
            Landing { repairs: 0, stage: LandingStage::Waiting, ..landing }.save(cx);
            Ok(())
        }
        _ => forget(cx, task),
    }
}

/// Takes it out of the queue, and tells somebody who can move it.
pub(crate) fn hold(cx: &mut Cx, mut landing: Landing, hold: Hold) -> Result<()> {
    let (task, host) = (TASKS.linked(cx.tx, &landing.task)?, machines::host(cx)?);
    let result = task.result(cx)?.map(|it| it.commit);
    landing.enter(cx, LandingStage::Held(hold.clone(), result));
    let data = json!({"taskId": task.id, "reason": hold.reason});
    events::log(cx, &host, EventKind::LandingHeld, Some(&task.run), data)?;

    let body = format!(
        "{}\nNext: towline {}",
        messages::quoted(&hold.message),
        remedy(&task, hold.reason, landing.options.pr)
    );
    let notice =
        Notice::new("landing_held", format!("{} cannot land on {}", task.name(), landing.to.branch), body);
    let payload = Some(json!({"event": notice.code, "taskId": task.id, "reason": hold.reason}));
    let (run, draft) = (RUNS.linked(cx.tx, &task.run)?, Draft { payload, ..notice.draft(&host) });
    messages::post(cx, draft, recipients::run(&run))?;
    // The run's mail may go to an agent.
    let is_heard = run.coordinator == landing.asker.id && matches!(landing.asker.actor, Actor::Name(_));
    match MACHINES.get(cx.tx, &landing.to.machine)?.filter(|_| !is_heard) {
        Some(machine) => notice.raise(cx, &machine),
        None => Ok(()),
    }
}

/// What follows `towline`, for a task that is held.
pub(crate) fn remedy(task: &TaskRecord, reason: HoldReason, is_pull: bool) -> String {
    let name = task.name();
    match reason {
        HoldReason::Conflict | HoldReason::CheckFailed | HoldReason::Comments => {
            format!("revise {name} TEXT")
        }
        HoldReason::NotDone => format!("retry {name}"),
        HoldReason::Review => format!("diff {name}"),
        _ if is_pull => format!("land {name} --pr"),
        _ => format!("land {name}"),
    }
}

/// The branch has moved from `from` to `commit`, or had all of the work already.
pub(crate) fn landed(
    cx: &mut Cx,
    mut landing: Landing,
    from: Commit,
    commit: Commit,
    merged: Option<MergedPull>,
) -> Result<()> {
    let (mut task, host) = (TASKS.linked(cx.tx, &landing.task)?, machines::host(cx)?);
    // Its coordinator may have given it to another worker while the branch was moving.
    if task.worker(cx)?.is_none_or(|it| !it.is_active()) {
        task.move_to(cx, Move::Settled(TaskStatus::Completed))?;
        let landed =
            Landed { on: landing.to.clone(), from, commit: commit.clone(), push_error: None, merged };
        task.fate = Some(Fate { at: cx.now, landed: Some(landed), removed: Removed::Nothing });
        task.relist(cx)?;
    }
    let data = json!({"taskId": task.id, "commit": commit, "askedBy": landing.asker.address});
    events::log(cx, &host, EventKind::TaskLanded, Some(&task.run), data)?;
    for id in DEPENDANTS.within(&task.id).all(cx.tx)? {
        requeue_dependants(cx, &id)?;
    }
    if landing.options.push {
        landing.enter(cx, LandingStage::Pushing(commit));
        return Ok(());
    }
    forget(cx, &task.id)
}

/// Marks a task unwanted. Its worker has been ended.
pub(crate) fn drop_task<'a>(cx: &mut Cx, cause: impl Into<Cause<'a>>, id: &TaskId) -> Result<()> {
    forget(cx, id)?;
    let mut task = TASKS.linked(cx.tx, id)?;
    task.fate = Some(Fate { at: cx.now, landed: None, removed: Removed::Nothing });
    task.move_to(cx, Move::Settled(TaskStatus::Cancelled))?;
    task.relist(cx)?;
    events::log(cx, cause, EventKind::TaskDropped, Some(&task.run), json!({"taskId": task.id}))
}

/// A task that was held for a dependency is tried again. One with no landing may only have passed that on.
fn requeue_dependants(cx: &mut Cx, id: &TaskId) -> Result<()> {
    let (mut next, mut seen) = (vec![id.clone()], std::collections::BTreeSet::new());
    while let Some(id) = next.pop() {
        match LANDINGS.get(cx.tx, &id)? {
            Some(mut it) if matches!(&it.stage, LandingStage::Held(hold, _) if hold.reason == HoldReason::Dependency) => {
                it.enter(cx, LandingStage::Queued)
            }
            None if seen.insert(id.clone()) => next.extend(DEPENDANTS.within(&id).all(cx.tx)?),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn pushed(cx: &mut Cx, landing: Landing, failure: Option<String>) -> Result<()> {
    let mut task = TASKS.linked(cx.tx, &landing.task)?;
    if let (Some(why), Some(Fate { landed: Some(landed), .. })) = (failure, &mut task.fate) {
        landed.push_error = Some(why.clone());
        task.relist(cx)?;
        let notice = Notice::new(
            LandReply::PUSH_FAILED,
            format!("{} has landed, but was not pushed", task.name()),
            why,
        );
        let (draft, run) = (notice.draft(&machines::host(cx)?), RUNS.linked(cx.tx, &task.run)?);
        messages::post(cx, draft, recipients::run(&run))?;
    }
    forget(cx, &task.id)
}
