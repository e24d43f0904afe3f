//! Launches that wait for commits. Each is ordered at once, so that it can be stopped, read and
//! written to like any other, and its machine holds it until [`Order::Proceed`].

use std::collections::BTreeSet;

use towline_proto::transfer::Arrival;
use towline_proto::work::{Assignment, Order};

use super::repos;
use super::steps::Transfer;
use crate::prelude::*;
use crate::records::{events, links, machines, moves, orders};

/// Sets out to bring the commits of a launch that is about to be ordered. If there are none that
/// can be brought, its brief only says so.
pub(crate) fn fetch_for(
    cx: &mut Cx,
    launch: &LaunchId,
    assignment: &mut Assignment,
    plan: TransferPlan,
) -> Result<()> {
    let dispatch = assignment.dispatch.clone();
    if plan.items.iter().all(|item| item.missed.is_some()) {
        *assignment = inform(cx, &dispatch, &Transfer::new(plan))?;
        return Ok(());
    }
    BASE_TRANSFERS.put(cx.tx, launch, &BaseTransfer { launch: launch.clone(), dispatch, plan });
    cx.host.effects.base_transfers.insert(launch.clone());
    Ok(())
}

pub(crate) fn waiting(cx: &Cx) -> Result<BTreeSet<LaunchId>> {
    Ok(BASE_TRANSFERS.whole().all(cx.tx)?.into_iter().map(|waiting| waiting.launch).collect())
}

/// With the topic that a `worker-start` waits on.
pub(crate) fn stored(cx: &Cx, launch: &LaunchId) -> Result<Option<(Transfer, String)>> {
    Ok(BASE_TRANSFERS.get(cx.tx, launch)?.map(|it| (Transfer::new(it.plan), it.dispatch.to_string())))
}

pub(crate) fn is_wanted(cx: &Cx, launch: &LaunchId) -> Result<bool> {
    Ok(LAUNCHES.get(cx.tx, launch)?.is_some_and(|launch| !launch.has_ended() && !launch.stop_ordered))
}

/// A checkout that may have been sent the commit for which a transfer waits on the machine `away`.
///
/// Only a commit that a trusted machine named as a base is looked for, and only on its member's machines.
/// Otherwise a worker could report the id of somebody's commit, and have it brought.
pub(crate) fn substitute(cx: &Cx, transfer: &Transfer, away: &MachineId) -> Result<Option<RepoRecord>> {
    let Some(item) =
        transfer.item().filter(|it| it.from == *away && it.of.is_none() && transfer.to.machine != *away)
    else {
        return Ok(None);
    };
    let source = MACHINES.get(cx.tx, away)?.filter(|it| it.trusted);
    let Some((source, repo)) = source.zip(repos::at(cx, away, &item.depot.folder)?) else { return Ok(None) };
    for MachineRecord { id, member, .. } in machines::all(cx)? {
        let is_new = id != transfer.to.machine && !transfer.substitutes.contains(&id);
        if is_new
            && member == source.member
            && links::is_online(cx, &id)
            && let Some(checkout) =
                repos::related(cx, &id, &repo)?.or(repos::matching(cx, &id, repo.origin.as_deref())?)
        {
            return Ok(Some(checkout));
        }
    }
    Ok(None)
}

/// Lets the launch go on, or has it fail.
pub(crate) fn conclude(cx: &mut Cx, id: &LaunchId, transfer: &Transfer) -> Result<()> {
    let BaseTransfer { dispatch, .. } = BASE_TRANSFERS.linked(cx.tx, id)?;
    BASE_TRANSFERS.delete(cx.tx, id);
    let (machine, launch) = (MACHINES.get(cx.tx, &transfer.to.machine)?, LAUNCHES.get(cx.tx, id)?);
    let (Some(machine), Some(mut launch), true) = (machine, launch, is_wanted(cx, id)?) else {
        return Ok(());
    };
    let is_move = note_for_move(cx, &dispatch, id, transfer)?;
    let carried = transfer.carried_work();
    let (mut arrival, mut brief) = (
        transfer.base().map(|base| Arrival {
            base,
            repo: None,
            conflicting: carried.map_or(&transfer.conflicts.sides, |work| &work.conflicting).clone(),
            task_base: carried.and_then(|work| work.base.clone()),
        }),
        None,
    );
    if let Ok(arrival) = &mut arrival {
        if let Some((new_checkout, new_worktree)) =
            repos::receive(cx, &transfer.to)?.zip(launch.new_worktree.as_mut())
        {
            (new_worktree.repo_id, arrival.repo) = (new_checkout.id(), Some(new_checkout.path));
            launch.save(cx);
        }
        // A worker that is moved keeps the brief that it had.
        if let Some(record) = DISPATCHES.get(cx.tx, &dispatch)?.filter(|_| !is_move) {
            brief = Some(inform(cx, &dispatch, transfer)?.brief);
            let left = transfer.items.iter().filter(|item| item.missed.is_some());
            let left: Vec<_> = left.filter_map(|item| Some(&item.of.as_ref()?.0)).collect();
            let data = json!({"dispatchId": dispatch, "commit": arrival.base, "bytes": transfer.carried, "unmerged": left, "conflicts": transfer.conflicts.files});
            events::log(cx, &machine, EventKind::BaseArrived, Some(&record.run), data)?;
        }
    }
    let arrival = arrival.map_err(|error| error.message);
    orders::give(cx, &machine.id, Order::Proceed { launch: id.clone(), arrival, brief }).map(drop)
}

/// False unless a move waits for the launch.
fn note_for_move(cx: &mut Cx, dispatch: &DispatchId, launch: &LaunchId, transfer: &Transfer) -> Result<bool> {
    let Some(mut record) = moves::awaiting(cx, dispatch, launch)? else { return Ok(false) };
    match transfer.base() {
        Ok(commit) => record.carried = Some(commit),
        Err(error) => record.failure = Some(error.message),
    }
    record.save(cx);
    Ok(true)
}

/// Writes down which results a worker starts from, and gives its brief with that.
fn inform(cx: &mut Cx, dispatch: &DispatchId, transfer: &Transfer) -> Result<Assignment> {
    let (mut held, mut left) = (String::new(), String::new());
    for (item, work) in
        transfer.items.iter().filter_map(|item| Some((item, item.of.as_ref().and(item.work.as_ref())?)))
    {
        match &item.missed {
            None if !transfer.conflicts.is_empty() && work.left_out.is_empty() => {
                held += &format!("  {}, commit {}\n", item.label, work.commit)
            }
            None if !work.left_out.is_empty() => {
                held += &format!("  {}, without {}\n", item.label, LeftOut::listed(&work.left_out))
            }
            None if work.is_partial => {
                held += &format!("  {}, without some files that it did not commit\n", item.label)
            }
            None => held += &format!("  {}\n", item.label),
            Some(why) => {
                left +=
                    &format!("  {}, commit {}: {}\n", item.label, work.commit, one_line(&why.message, 1000))
            }
        }
    }
    let headings = [
        (held, "Your worktree starts from the results of:"),
        (
            transfer.conflicts.files.iter().map(|file| format!("  {file}\n")).collect(),
            "They conflict. Edit these files, from the top of your worktree, so that they keep what each side\n\
             meant and have no conflict marker left. No git command is needed. Until then success is refused.",
        ),
        (left, "These results are NOT in your worktree:"),
    ];
    let parts = headings.iter().filter(|(lines, _)| !lines.is_empty());
    let text: String = parts.map(|(lines, heading)| format!("\n{heading}\n{lines}")).collect();
    let dispatch = DISPATCHES.linked(cx.tx, dispatch)?;
    if !text.is_empty() {
        let record = BaseNotes { dispatch: dispatch.id.clone(), text };
        BASE_NOTES.put(cx.tx, In(&dispatch.run, &dispatch.id), &record);
    }
    dispatch.assignment(cx)
}

/// A worker that goes on in an earlier one's folder is told what that one was.
pub(crate) fn pass_on_notes(cx: &mut Cx, earlier: &DispatchId, to: &DispatchRecord, cwd: &str) -> Result<()> {
    let launch = DISPATCHES.linked(cx.tx, earlier)?.process(cx)?;
    let is_same = launch.is_some_and(|it| it.machine == to.machine && it.cwd.as_deref() == Some(cwd));
    if let Some(notes) = BASE_NOTES.get(cx.tx, In(&to.run, earlier))?.filter(|_| is_same) {
        BASE_NOTES.put(cx.tx, In(&to.run, &to.id), &BaseNotes { dispatch: to.id.clone(), ..notes });
    }
    Ok(())
}
