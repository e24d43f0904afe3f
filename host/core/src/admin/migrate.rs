//! Bringing the records of an earlier format up to date. That is one commit, so a kill leaves it undone or done.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::scan;
use crate::prelude::*;
use crate::records::accounts;
use crate::workers::workplace;

/// The fields in which format 1 kept a dispatch's state.
#[derive(Deserialize)]
struct OldState {
    status: DispatchStatus,
    state: WorkerState,
    terminal_state: Value,
    start: Start,
    report: Option<(Verdict, MessageId)>,
    last_failure: Option<String>,
    completed_at: Option<Time>,
}

/// The fields in which format 1 kept the mail that a launch held.
#[derive(Deserialize)]
struct OldMail {
    offer: Option<OldOffer>,
    #[serde(default)]
    leases: Vec<OldLease>,
}

#[derive(Deserialize)]
struct OldOffer {
    id: DeliveryId,
    slots: Vec<Slot>,
}

#[derive(Deserialize)]
struct OldLease {
    slot: Slot,
    awaited: bool,
    returned: bool,
}

pub(crate) fn from_format(cx: &mut Cx, format: u32) -> Result<()> {
    if format < 2 {
        to_format_2(cx.tx, cx.now)?;
    }
    if format < 3 {
        to_format_3(cx)?;
    }
    // Format 4 lists open and closed runs apart.
    scan::select(cx.tx, &RUNS, |_| true)?.into_iter().try_for_each(|(_, mut run)| run.relist(cx.tx, |_| ()))
}

/// Gives each task a name, its rounds, its spending and a list of its dispatches, and each dispatch its folder and worktree.
fn to_format_3(cx: &mut Cx) -> Result<()> {
    let mut launches = scan::select(cx.tx, &LAUNCHES, |launch| launch.new_worktree.is_some())?;
    // Of two that were given one path, the later has it.
    launches.sort_by_key(|(_, launch)| (launch.ended_at.is_none(), launch.ended_at));
    let mut worktrees = BTreeMap::new();
    for (_, launch) in launches {
        worktrees.extend(workplace::note_making(cx, &launch)?.map(|made| (launch.actor, made)));
    }

    let mut tasks = BTreeMap::from_iter(
        scan::select(cx.tx, &TASKS, |_| true)?.into_iter().map(|(_, it)| (it.id.clone(), it)),
    );
    let mut dispatches = scan::select(cx.tx, &DISPATCHES, |_| true)?;
    dispatches.sort_by_key(|(_, dispatch)| dispatch.seq);
    let mut projects = BTreeMap::<_, BTreeSet<_>>::new();
    for (_, mut dispatch) in dispatches {
        let launch =
            dispatch.launch.as_ref().map(|id| scan::sound(cx.tx, &LAUNCHES, id)).transpose()?.flatten();
        dispatch.folder = launch.filter(|it| it.pid.is_some()).and_then(|it| it.cwd);
        dispatch.worktree = worktrees.remove(&dispatch.assignee);
        let repo = dispatch.worktree.as_ref().map(|it| digest(&[dispatch.machine.as_str(), &it.repo]));
        projects.entry((dispatch.run.clone(), dispatch.machine.clone())).or_default().extend(repo);
        DISPATCHES.put(cx.tx, &dispatch.id, &dispatch);
        DISPATCHES_BY_TASK.put(cx.tx, In(&dispatch.task, dispatch.seq), &dispatch.id);
        let Some(task) = tasks.get_mut(&dispatch.task) else { continue };
        // Format 1 counted by the agent, so one that had several tasks counts for its last.
        let worker = scan::sound(cx.tx, &ACTORS, &dispatch.assignee)?;
        if let Some(actor) = worker.filter(|actor| actor.dispatch.as_ref() == Some(&dispatch.id)) {
            let latest =
                actor.launch.as_ref().map(|id| scan::sound(cx.tx, &LAUNCHES, id)).transpose()?.flatten();
            let usage = actor.usage(latest.as_ref());
            if usage != Usage::default() && scan::sound(cx.tx, &RUNS, &dispatch.run)?.is_some() {
                accounts::charge(cx, &dispatch, Spent { usage, time_ms: 0 })?;
            }
        }
        if dispatch.report().is_some() {
            // Only a dispatch's last round was kept.
            task.rounds += dispatch.earlier_rounds + 1;
            let round = Round {
                result: dispatch.result(),
                dispatch: dispatch.id,
                account: None,
                report: None,
                verdict: None,
            };
            ROUNDS.put(cx.tx, In(&task.id, Seq(task.rounds.into())), &round);
        }
    }

    let mut tasks = Vec::from_iter(tasks.into_values());
    tasks.sort_by_key(|task| task.seq);
    for mut task in tasks {
        let Some(run) = scan::sound(cx.tx, &RUNS, &task.run)? else { continue };
        let is_open = run.closed_at.is_none() && task.status != TaskStatus::Cancelled;
        task.phase = if is_open { Phase::Open } else { Phase::Archived };
        // Format 1 tied no run to a repository, but the worktrees on the run's own machine may all be of one.
        let only = projects
            .get(&(run.id, run.made_on.clone()))
            .filter(|all| all.len() == 1)
            .and_then(BTreeSet::first);
        task.project = run.project.or(only.cloned()).unwrap_or_else(|| run.made_on.to_string());
        task.list(cx);
        task.rename(cx, &task.usual_name())?;
    }
    Ok(())
}

/// Gives a dispatch one state, and mail one lease. A record that has them already, or is damaged, stays as it is.
pub(crate) fn to_format_2(tx: &mut Tx, now: Time) -> Result<()> {
    let (mut dispatches, mut launches) = (Vec::new(), Vec::new());
    scan::walk(tx, &format!("{}/", DISPATCHES.name), |key, bytes| {
        dispatches.extend(dispatch(bytes, now).map(|record| (key.to_owned(), record)));
        Ok(())
    })?;
    dispatches.into_iter().for_each(|(key, record)| tx.put(key, &record));
    scan::walk(tx, &format!("{}/", LAUNCHES.name), |_, bytes| {
        let mail = serde_json::from_slice::<OldMail>(bytes)
            .ok()
            .filter(|it| it.offer.is_some() || !it.leases.is_empty());
        launches.extend(mail.zip(serde_json::from_slice::<LaunchRecord>(bytes).ok()));
        Ok(())
    })?;
    for (OldMail { offer, leases }, launch) in launches {
        let turn = offer.map(|OldOffer { id, slots }| (id, LeaseState::Turn(launch.id.clone()), slots));
        let of_tools = leases.into_iter().map(|OldLease { slot, awaited, returned }| {
            let id = format!("{}{}", DeliveryId::PREFIX, digest(&[launch.id.as_str(), slot.id.as_str()]));
            let state = LeaseState::Tool { launch: launch.id.clone(), awaited, returned };
            (id.as_str().into(), state, vec![slot])
        });
        for (id, state, slots) in turn.into_iter().chain(of_tools) {
            Lease { id, consumer: launch.actor.clone(), at: now, state, slots, unseen: false }.save(tx);
        }
        LAUNCHES.put(tx, &launch.id, &launch);
    }
    Ok(())
}

fn dispatch(bytes: &[u8], now: Time) -> Option<Value> {
    let mut record: Value = serde_json::from_slice(bytes).ok()?;
    let old = OldState::deserialize(&record).ok()?;
    let why = old.last_failure.unwrap_or_default();
    let ending = match (old.report, old.status, old.state) {
        (Some((verdict, message)), ..) => Ending::Reported(verdict, message),
        (_, DispatchStatus::Completed, _) => Ending::MarkedCompleted,
        (_, DispatchStatus::CircuitBroken, _) => Ending::CircuitBroken(why),
        (.., WorkerState::StopUnknown) => Ending::Stopping(why),
        (.., WorkerState::Stopped) => Ending::Stopped(why),
        (.., WorkerState::Abandoned) => Ending::Abandoned(why),
        _ => Ending::Failed(why),
    };
    record["state"] = json!(match old.status {
        DispatchStatus::Pending if old.state == WorkerState::OutcomeUnknown => DispatchState::Overdue,
        DispatchStatus::Pending => DispatchState::Starting,
        DispatchStatus::Dispatched => DispatchState::Working,
        _ => {
            let release = Release::deserialize(old.terminal_state).ok()?;
            DispatchState::Ended { at: old.completed_at.unwrap_or(now), ending, start: old.start, release }
        }
    });
    let gone = ["status", "terminal_state", "start", "report", "last_failure", "completed_at"];
    record.as_object_mut()?.retain(|field, _| !gone.contains(&field.as_str()));
    Some(record)
}
