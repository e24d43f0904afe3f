//! Whether a task's result has the approval that it needs.

use crate::prelude::*;
use crate::transfer::repos;

/// After this many requests for changes in a row, a person decides.
pub(crate) const MOST_ROUNDS: u32 = 3;

/// Why a result may not land yet.
#[derive(PartialEq)]
pub(crate) enum Unapproved {
    /// This agent is to review it.
    Due(String),
    /// The reviewer's task.
    Underway(TaskId),
    /// Only a person can move it on. The first line stands alone.
    Undecided(String),
}

impl ReviewRecord {
    pub(crate) fn save(&self, cx: &mut Cx, task: &TaskRecord) -> Result<()> {
        REVIEWS.put(cx.tx, &task.id, self);
        cx.host.effects.task_moved(&task.id, &task.run);
        let dependants = DEPENDANTS.within(&task.id).all(cx.tx)?;
        cx.host.effects.tasks.extend(dependants);
        cx.changed(&task.id);
        Ok(())
    }
}

pub(crate) fn of(cx: &Cx, task: &TaskId) -> Result<ReviewRecord> {
    Ok(REVIEWS.get(cx.tx, task)?.unwrap_or_default())
}

/// The one that its repository has now.
pub(crate) fn usual_agent(cx: &Cx, task: &TaskId) -> Result<Option<String>> {
    let repo = match LANDINGS.get(cx.tx, task)? {
        Some(Landing { to, .. }) => repos::at(cx, &to.machine, &to.repo)?,
        None => repos::of_task(cx, task)?,
    };
    Ok(repo.and_then(|repo| repo.defaults.reviewer))
}

/// None if it is approved, needs no review, or has no result to review.
pub(crate) fn unapproved(cx: &Cx, task: &TaskRecord) -> Result<Option<Unapproved>> {
    if task.status != TaskStatus::Completed || task.fate.is_some() || task.reviews.is_some() {
        return Ok(None);
    }
    let review = of(cx, &task.id)?;
    let agent = review.agent.clone().map_or_else(|| usual_agent(cx, &task.id), |own| Ok(Some(own)))?;
    let Some(agent) = agent else { return Ok(None) };
    let Some(RoundResult { commit, .. }) = task.result(cx)?.filter(|it| it.base.as_ref() != Some(&it.commit))
    else {
        return Ok(None);
    };
    let is_current = |it: &TaskRecord| it.reviews.as_ref().is_some_and(|it| it.change.commit == commit);
    if let Some(reviewer) = TASKS.find(cx.tx, review.reviewer.as_ref())?.filter(is_current) {
        return Ok(Some(Unapproved::Underway(reviewer.id)));
    }
    let (verdict, asked) = (review.verdict_on(&commit), review.latest.as_ref().map_or("", |it| &it.text));
    let why = match &review.failure {
        _ if verdict.is_some_and(|it| it.verdict == ReviewVerdict::Approve) => return Ok(None),
        Some((its, why)) if *its == commit => why.clone(),
        _ if review.refusals >= MOST_ROUNDS => {
            format!("Its reviewer has asked for changes {MOST_ROUNDS} times\n{asked}")
        }
        _ if verdict.is_some() => format!("Its worker made none of the changes that were asked for\n{asked}"),
        _ => return Ok(Some(Unapproved::Due(agent))),
    };
    Ok(Some(Unapproved::Undecided(format!("{why}\n{}", choices(task)))))
}

/// What a person can do about a task that is undecided.
pub(crate) fn choices(task: &TaskRecord) -> String {
    let name = task.name();
    format!(
        "Read its diff, and then run one of:\n  towline verdict approve --task {name}\n  towline revise {name} TEXT\n  towline review {name}"
    )
}

/// A dependency whose result may still be sent back, so that nothing should start from it yet.
pub(crate) fn awaited_by(cx: &Cx, task: &TaskRecord) -> Result<Option<TaskRecord>> {
    for id in task.deps.iter().filter(|_| task.dispatch.is_none()) {
        let Some(dep) = REVIEWS.get(cx.tx, id)?.map(|_| TASKS.linked(cx.tx, id)).transpose()? else {
            continue;
        };
        if matches!(unapproved(cx, &dep)?, Some(Unapproved::Underway(_) | Unapproved::Undecided(_))) {
            return Ok(Some(dep));
        }
    }
    Ok(None)
}
