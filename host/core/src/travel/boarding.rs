//! Launches that wait for commits. Each is ordered at once, so that it can be stopped, read and
//! written to like any other, and its machine holds it until [`Order::Proceed`].

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::records::LeftOut;
use towline_proto::travel::Arrival;
use towline_proto::work::{Assignment, Order};
use towline_proto::{DispatchId, LaunchId, Result, RunId};

use super::Journey;
use crate::dispatches::DispatchRecord;
use crate::scope::{Cx, one_line};
use crate::table::{In, Table};
use crate::tasks::TaskRecord;
use crate::{dispatches, events, launches, machines, orders, repos};

const WAITING: Table<Waiting> = Table::new("journey");
/// What a brief says of the commits that its worker starts from. By run and dispatch.
const NOTES: Table<Notes> = Table::new("dispatch-base");

#[derive(Serialize, Deserialize)]
struct Waiting {
    launch: LaunchId,
    dispatch: DispatchId,
    journey: Journey,
}

#[derive(Serialize, Deserialize)]
struct Notes {
    dispatch: DispatchId,
    text: String,
}

/// Sets out to bring the commits of a launch that is about to be ordered. If there are none that
/// can be brought, its brief only says so.
pub(crate) fn board(
    cx: &mut Cx,
    launch: &LaunchId,
    assignment: &mut Assignment,
    journey: Journey,
) -> Result<()> {
    let dispatch = assignment.dispatch.clone();
    if journey.leg().is_none() {
        *assignment = inform(cx, &dispatch, &journey)?;
        return Ok(());
    }
    WAITING.put(cx.tx, launch, &Waiting { launch: launch.clone(), dispatch, journey });
    cx.live.traffic.boarded.insert(launch.clone());
    Ok(())
}

pub(super) fn waiting(cx: &Cx) -> Result<BTreeSet<LaunchId>> {
    Ok(WAITING.whole().all(cx.tx)?.into_iter().map(|waiting| waiting.launch).collect())
}

/// With the topic that a `worker-start` waits on.
pub(super) fn stored(cx: &Cx, launch: &LaunchId) -> Result<Option<(Journey, String)>> {
    Ok(WAITING.get(cx.tx, launch)?.map(|it| (it.journey.afresh(), it.dispatch.to_string())))
}

pub(super) fn is_wanted(cx: &Cx, launch: &LaunchId) -> Result<bool> {
    Ok(launches::get(cx, launch)?.is_some_and(|launch| !launch.has_ended() && !launch.stop_ordered))
}

/// Lets the launch go on, or has it fail.
pub(super) fn conclude(cx: &mut Cx, id: &LaunchId, journey: &Journey) -> Result<()> {
    let Waiting { dispatch, .. } = WAITING.linked(cx.tx, id)?;
    WAITING.delete(cx.tx, id);
    let (machine, launch) = (machines::get(cx, &journey.to.machine)?, launches::get(cx, id)?);
    let (Some(machine), Some(mut launch), true) = (machine, launch, is_wanted(cx, id)?) else {
        return Ok(());
    };
    let (mut arrival, mut brief) = (
        journey.base().map(|base| Arrival { base, repo: None, conflicting: journey.conflicts.sides.clone() }),
        None,
    );
    if let Ok(arrival) = &mut arrival {
        if let Some((gift, offshoot)) = repos::receive(cx, &journey.to)?.zip(launch.offshoot.as_mut()) {
            (offshoot.repo_id, arrival.repo) = (gift.id(), Some(gift.path));
            launch.save(cx);
        }
        if let Some(record) = dispatches::get(cx, &dispatch)? {
            brief = Some(inform(cx, &dispatch, journey)?.brief);
            let left = journey.legs.iter().filter(|leg| leg.missed.is_some());
            let left: Vec<_> = left.filter_map(|leg| Some(&leg.of.as_ref()?.0)).collect();
            let data = json!({"dispatchId": dispatch, "commit": arrival.base, "bytes": journey.carried, "unmerged": left, "conflicts": journey.conflicts.files});
            events::log(cx, &machine, "base_arrived", Some(&record.run), data)?;
        }
    }
    let arrival = arrival.map_err(|error| error.message);
    orders::give(cx, &machine.id, Order::Proceed { launch: id.clone(), arrival, brief }).map(drop)
}

/// Writes down which results a worker starts from, and gives its brief with that.
fn inform(cx: &mut Cx, dispatch: &DispatchId, journey: &Journey) -> Result<Assignment> {
    let (mut held, mut left) = (String::new(), String::new());
    for (leg, work) in
        journey.legs.iter().filter_map(|leg| Some((leg, leg.of.as_ref().and(leg.work.as_ref())?)))
    {
        match &leg.missed {
            None if !journey.conflicts.is_empty() && work.left_out.is_empty() => {
                held += &format!("  {}, commit {}\n", leg.label, work.commit)
            }
            None if !work.left_out.is_empty() => {
                held += &format!("  {}, without {}\n", leg.label, LeftOut::listed(&work.left_out))
            }
            None if work.is_partial => {
                held += &format!("  {}, without some files that it did not commit\n", leg.label)
            }
            None => held += &format!("  {}\n", leg.label),
            Some(why) => {
                left +=
                    &format!("  {}, commit {}: {}\n", leg.label, work.commit, one_line(&why.message, 1000))
            }
        }
    }
    let headings = [
        (held, "Your worktree starts from the results of:"),
        (
            journey.conflicts.files.iter().map(|file| format!("  {file}\n")).collect(),
            "They conflict. Edit these files, from the top of your worktree, so that they keep what each side\n\
             meant and have no conflict marker left. No git command is needed. Until then success is refused.",
        ),
        (left, "These results are NOT in your worktree:"),
    ];
    let parts = headings.iter().filter(|(lines, _)| !lines.is_empty());
    let text: String = parts.map(|(lines, heading)| format!("\n{heading}\n{lines}")).collect();
    let dispatch = dispatches::linked(cx, dispatch)?;
    if !text.is_empty() {
        NOTES.put(cx.tx, In(&dispatch.run, &dispatch.id), &Notes { dispatch: dispatch.id.clone(), text });
    }
    dispatch.assignment(cx)
}

/// A worker that goes on in an earlier one's folder is told what that one was.
pub(crate) fn pass_on_notes(cx: &mut Cx, earlier: &DispatchId, to: &DispatchRecord, cwd: &str) -> Result<()> {
    let launch = dispatches::linked(cx, earlier)?.process(cx)?;
    let is_same = launch.is_some_and(|it| it.machine == to.machine && it.cwd.as_deref() == Some(cwd));
    if let Some(notes) = NOTES.get(cx.tx, In(&to.run, earlier))?.filter(|_| is_same) {
        NOTES.put(cx.tx, In(&to.run, &to.id), &Notes { dispatch: to.id.clone(), ..notes });
    }
    Ok(())
}

/// For the brief of a task's present worker.
pub(crate) fn notes(cx: &Cx, task: &TaskRecord) -> Result<String> {
    let notes = task.dispatch.as_ref().map(|id| NOTES.get(cx.tx, In(&task.run, id))).transpose()?;
    Ok(notes.flatten().map(|notes| notes.text).unwrap_or_default())
}

pub(crate) fn clear(cx: &mut Cx, run: &RunId) -> Result<()> {
    NOTES.within(run).clear(cx.tx)
}
