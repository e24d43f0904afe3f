//! Which tasks must land before another.

use std::collections::BTreeSet;

use towline_proto::transfer::Commit;

use crate::prelude::*;

/// The nearest of the task's dependencies whose work its branch lacks. One that changed nothing, or worked on
/// another checkout, passes on those of its own.
pub(crate) fn unlanded(cx: &Cx, task: &TaskRecord) -> Result<Vec<TaskRecord>> {
    let Some(own) = ORIGINS.get(cx.tx, &task.id)? else { return Ok(Vec::new()) };
    let (mut next, mut seen, mut found) =
        ([&task.deps[..], &own.after].concat(), BTreeSet::new(), Vec::new());
    while let Some(id) = next.pop() {
        let dep = TASKS.find(cx.tx, seen.insert(id.clone()).then_some(&id))?;
        let Some(dep) = dep.filter(|dep| dep.landed().is_none()) else { continue };
        let is_same =
            ORIGINS.get(cx.tx, &id)?.is_some_and(|it| it.machine == own.machine && it.repo == own.repo);
        let has_work = dep.status != TaskStatus::Completed
            || dep.result(cx)?.is_some_and(|it| it.base != Some(it.commit));
        // A dropped task can be taken out of `deps`, but not out of a base.
        let is_given_up =
            dep.status == TaskStatus::Cancelled && !task.deps.contains(&id) && own.after.contains(&id);
        match is_same && has_work && !is_given_up {
            true => found.push(dep),
            false => next.extend(dep.deps),
        }
    }
    found.sort_by_key(|dep| dep.seq);
    Ok(found)
}

pub(super) enum Verdict {
    Ready,
    /// For some that are on their way.
    Waits,
    Held(Hold),
}

pub(super) fn judge(cx: &Cx, task: &TaskRecord) -> Result<Verdict> {
    let deps = unlanded(cx, task)?;
    for dep in &deps {
        let stage = LANDINGS.get(cx.tx, &dep.id)?.map(|it| it.stage);
        let is_reviewed = stage == Some(LandingStage::Waiting)
            && dep.rounds > 0
            && !matches!(dep.status, TaskStatus::Failed | TaskStatus::Blocked)
            && REVIEWS.get(cx.tx, &dep.id)?.is_some();
        if is_reviewed
            || stage.is_some_and(|it| it.is_in_queue() || matches!(it, LandingStage::Repairing(..)))
        {
            continue;
        }
        let message = match dep.status {
            TaskStatus::Cancelled => format!(
                "It builds on {}, which was dropped\nTo land it all the same, first: towline task-update --id {} --deps []",
                dep.name(),
                task.id
            ),
            _ if let Some(pull) = LANDINGS.get(cx.tx, &dep.id)?.and_then(|it| it.pull?.opened) => {
                format!("It builds on {}, and goes on by itself once #{} is merged", dep.name(), pull.number)
            }
            _ => format!("It builds on {}, which has not landed", dep.name()),
        };
        return Ok(Verdict::Held(Hold::new(HoldReason::Dependency, message)));
    }
    Ok(if deps.is_empty() { Verdict::Ready } else { Verdict::Waits })
}

/// The dependencies that landed on the other side: through a pull request if this task is for the user's own branch, and
/// on that branch if it `is_pull`. Each has the commit that it became.
pub(super) fn landed_apart(cx: &Cx, task: &TaskRecord, is_pull: bool) -> Result<Vec<(TaskRecord, Commit)>> {
    let Some(own) = ORIGINS.get(cx.tx, &task.id)? else { return Ok(Vec::new()) };
    let became = |dep: TaskRecord| {
        let landed = dep
            .landed()
            .filter(|it| it.on.repo == own.repo && it.merged.is_some() != is_pull && it.from != it.commit)?;
        let commit = landed
            .merged
            .as_ref()
            .map_or(Ok(landed.commit.clone()), |it| it.commit.clone().try_into())
            .ok()?;
        Some((dep, commit))
    };
    let deps =
        task.deps.iter().filter_map(|id| TASKS.get(cx.tx, id).transpose()).collect::<Result<Vec<_>>>()?;
    Ok(deps.into_iter().filter_map(became).collect())
}
