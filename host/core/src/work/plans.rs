//! Plans: which run each was applied to, and which task each of its names stands for.

use super::coordination;
use crate::auth::{Caller, access, lookup};
use crate::prelude::*;

/// No plan's name has a space.
fn key(project: Option<String>, plan: &str) -> String {
    project.map_or_else(|| plan.to_owned(), |project| format!("{project} {plan}"))
}

pub(crate) fn open_run(cx: &Cx, caller: &Caller, plan: &str) -> Result<Option<RunRecord>> {
    let find = |project| -> Result<_> {
        let id = PLAN_RUNS.get(cx.tx, In(lookup::dispatch_scope(caller), key(project, plan)))?;
        let run = RUNS.find(cx.tx, id)?;
        Ok(run.filter(|run| run.closed_at.is_none() && access::sees_run(caller, run)))
    };
    let (own, Some(path)) = (find(caller.project())?, &caller.context.project) else {
        return find(None);
    };
    // It may have been applied with no repository on record. Its starts then show where that was.
    let Some(run) = find(None)?.filter(|run| own.is_none() && run.project.is_none()) else { return Ok(own) };
    for PlanTask { task, .. } in applied(cx, &run.id, plan)? {
        let asked_from = STARTS.get(cx.tx, &task)?.and_then(|start| Some(start.launching.own?.repo));
        if asked_from.is_some_and(|it| it.replace('\\', "/") != path.replace('\\', "/")) {
            return Ok(None);
        }
    }
    Ok(Some(run))
}

pub(crate) fn bind(cx: &mut Cx, caller: &Caller, plan: &str, run: &RunId) -> Result<()> {
    PLAN_RUNS.put(cx.tx, In(lookup::dispatch_scope(caller), key(caller.project(), plan)), run);
    coordination::settle_in(cx, caller, run)
}

pub(crate) fn applied(cx: &Cx, run: &RunId, plan: &str) -> Result<Vec<PlanTask>> {
    PLAN_TASKS.within(In(run, plan)).all(cx.tx)
}

impl PlanTask {
    pub(crate) fn save(&self, cx: &mut Cx, run: &RunId, plan: &str) {
        PLAN_TASKS.put(cx.tx, In(In(run, plan), &self.name), self);
    }
}
