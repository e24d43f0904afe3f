//! What a task that has landed or been dropped has left on each machine, and when that may go.

use std::collections::BTreeMap;
use std::time::Duration;

use towline_proto::landing::{Cleanup, UsedWorktree};
use towline_proto::transfer::{RepoFolder, Work};

use crate::prelude::*;
use crate::records::dispatches;
use crate::workers::workplace;

/// How long the last result of a dropped task stays fetchable, or one that came too late for its pull request.
const KEPT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Until when its result is kept, if it still is.
pub(crate) fn kept_until(cx: &Cx, task: &TaskRecord) -> Option<Time> {
    task.fate
        .as_ref()
        .filter(|fate| {
            task.reviews.is_none()
                && fate.landed.as_ref().is_none_or(|it| it.merged.as_ref().is_some_and(|it| it.has_more))
        })
        .map(|fate| fate.at + KEPT)
        .filter(|until| *until > cx.now)
}

pub(crate) fn is_due(cx: &Cx, task: &TaskRecord) -> bool {
    match task.fate.as_ref().map(|fate| fate.removed) {
        Some(Removed::Nothing) => true,
        Some(Removed::AllButResult) => kept_until(cx, task).is_none(),
        _ => false,
    }
}

/// Why none of it may go yet.
pub(crate) fn obstacle(cx: &Cx, task: &TaskRecord) -> Result<Option<String>> {
    for id in DEPENDANTS.within(&task.id).all(cx.tx)?.iter().filter(|_| task.landed().is_some()) {
        let dependant = TASKS.linked(cx.tx, id)?;
        if dependant.phase == Phase::Open && workplace::latest(cx, id)?.is_none() && !dependant.is_settled() {
            return Ok(Some(format!("{} has yet to start from its result", dependant.name())));
        }
    }
    for dispatch in dispatches::of_task(cx, &task.id)?.iter().filter(|it| it.retained) {
        if dispatch.own_process(cx)?.is_some_and(|launch| !launch.has_ended() && !launch.stop_ordered) {
            return Ok(Some(format!("its worker {} is retained", dispatch.id)));
        }
    }
    Ok(None)
}

/// The processes that were started for it, and have not gone on to another task.
pub(crate) fn processes(cx: &Cx, task: &TaskId) -> Result<Vec<LaunchRecord>> {
    let mut all = Vec::new();
    for dispatch in dispatches::of_task(cx, task)? {
        for place in &dispatch.other_places {
            all.extend(MACHINES.get(cx.tx, &place.machine)?.and(LAUNCHES.get(cx.tx, &place.launch)?));
        }
        all.extend(dispatch.own_process(cx)?);
    }
    Ok(all)
}

/// One for each repository that may hold something of it. `also` is one into which it may have been fetched.
pub(crate) fn questions(
    cx: &Cx,
    task: &TaskRecord,
    also: Option<(MachineId, String)>,
    dry_run: bool,
) -> Result<Vec<(MachineId, Cleanup)>> {
    let (dispatches, places) = (dispatches::of_task(cx, &task.id)?, workplace::all(cx, &task.id)?);
    let blank = Cleanup {
        task: task.id.clone(),
        dispatches: dispatches.iter().map(|it| it.id.clone()).collect(),
        launches: processes(cx, &task.id)?.into_iter().map(|it| it.id).collect(),
        keeps_result: kept_until(cx, task).is_some(),
        dry_run,
        ..Cleanup::default()
    };
    let mut all = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    let placed = Vec::from_iter(dispatches.iter().cloned().flat_map(DispatchRecord::in_each_place));
    let carried_from = |last: &DispatchRecord| {
        let mut left = dispatches.iter().flat_map(|it| &it.other_places);
        left.find(|place| Some(&place.launch) == last.launch.as_ref())?.carried.clone()
    };
    for (dispatch, made) in placed.iter().filter_map(|it| Some((it, it.worktree.as_ref()?))) {
        let last = places.iter().rfind(|it| it.worktree.as_ref().is_some_and(|it| it.launch == made.launch));
        let seen = last.and_then(|it| RoundResult::of(&it.dispatch.machine, it.dispatch.evidence.as_ref()?));
        // A worker whose report was refused has gone on working since.
        let is_final = last.is_some_and(|it| it.dispatch.report().is_some() || it.dispatch.report_exit);
        let depot = last
            .map_or_else(|| RepoFolder { folder: made.path.clone(), guarded: false }, |it| it.depot.clone());
        let seen =
            seen.filter(|_| is_final).map(|it| it.commit).or(last.and_then(|it| carried_from(&it.dispatch)));
        let used = UsedWorktree { launch: made.launch.clone(), path: made.path.clone(), depot, seen };
        all.entry((dispatch.machine.clone(), made.repo.clone())).or_default().0.push(used);
    }
    for result in ROUNDS.within(&task.id).all(cx.tx)?.into_iter().filter_map(|round| round.result) {
        all.entry((result.machine, result.repo)).or_default().1.push(result.commit);
    }
    for repo in ORIGINS.get(cx.tx, &task.id)?.map(|it| (it.machine, it.repo)).into_iter().chain(also) {
        all.entry(repo).or_default();
    }
    let each = all.into_iter().map(|((machine, repo), (worktrees, results))| {
        (machine, Cleanup { repo, worktrees, results, ..blank.clone() })
    });
    Ok(each.collect())
}

/// Records what a machine has removed. `work` is what it keeps fetchable.
pub(crate) fn note(
    cx: &mut Cx,
    machine: &MachineId,
    asked: &Cleanup,
    kept: &[Leftover],
    work: Option<Work>,
) -> Result<()> {
    let last = workplace::latest(cx, &asked.task)?
        .filter(|it| it.dispatch.machine == *machine && it.dispatch.report().is_none());
    if let Some((last, work)) = last.zip(work) {
        let base = work.base.or(last.dispatch.kept.as_ref().and_then(|it| it.base.clone()));
        let kept = Some(Work { base, ..Work::of(&asked.repo, work.commit) });
        DispatchRecord { kept, ..last.dispatch }.save(cx)?;
    }
    for UsedWorktree { launch, path, .. } in
        asked.worktrees.iter().filter(|it| kept.iter().all(|kept| kept.name != it.path))
    {
        workplace::note_cleaning(
            cx,
            machine,
            &MadeWorktree { launch: launch.clone(), repo: asked.repo.clone(), path: path.clone() },
        )?;
    }
    Ok(())
}
