//! Plans: which run each was applied to, and which task each of its names stands for.

mod file;
mod graph;

pub(super) use file::{Gate, Plan, Task};

use serde::{Deserialize, Serialize};
use towline_proto::{Result, RunId, TaskId};

use super::caller::Caller;
use super::runs::{self, RunRecord};
use super::scope::Cx;
use super::table::{In, Table};
use super::{access, dispatches, schedule};

/// The run that each was last applied to, by who can see it, its repository and its name. That run may be gone.
const RUNS: Table<RunId> = Table::new("plan-run");
/// By run, plan and name.
const APPLIED: Table<Applied> = Table::new("plan-task");

/// A task as its plan last had it. Digests tell an edit of the plan from one of the task.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Applied {
    pub(super) name: String,
    pub(super) task: TaskId,
    /// Of its title, spec and dependencies.
    pub(super) work: String,
    pub(super) settings: String,
}

/// No plan's name has a space.
fn key(project: Option<String>, plan: &str) -> String {
    project.map_or_else(|| plan.to_owned(), |project| format!("{project} {plan}"))
}

pub(super) fn open_run(cx: &Cx, caller: &Caller, plan: &str) -> Result<Option<RunRecord>> {
    let find = |project| -> Result<_> {
        let id = RUNS.get(cx.tx, In(dispatches::scope_of(caller), key(project, plan)))?;
        let run = id.map(|id| runs::get(cx, &id)).transpose()?.flatten();
        Ok(run.filter(|run| run.closed_at.is_none() && access::sees_run(caller, run)))
    };
    let (own, Some(path)) = (find(caller.project())?, &caller.context.project) else {
        return find(None);
    };
    // It may have been applied with no repository on record. Its starts then show where that was.
    let Some(run) = find(None)?.filter(|run| own.is_none() && run.project.is_none()) else { return Ok(own) };
    for Applied { task, .. } in applied(cx, &run.id, plan)? {
        if schedule::asked_from(cx, &task)?.is_some_and(|it| it.replace('\\', "/") != path.replace('\\', "/"))
        {
            return Ok(None);
        }
    }
    Ok(Some(run))
}

pub(super) fn bind(cx: &mut Cx, caller: &Caller, plan: &str, run: &RunId) -> Result<()> {
    RUNS.put(cx.tx, In(dispatches::scope_of(caller), key(caller.project(), plan)), run);
    runs::settle_in(cx, caller, run)
}

pub(super) fn applied(cx: &Cx, run: &RunId, plan: &str) -> Result<Vec<Applied>> {
    APPLIED.within(In(run, plan)).all(cx.tx)
}

impl Applied {
    pub(super) fn save(&self, cx: &mut Cx, run: &RunId, plan: &str) {
        APPLIED.put(cx.tx, In(In(run, plan), &self.name), self);
    }
}

pub(super) fn clear(cx: &mut Cx, run: &RunId) -> Result<()> {
    APPLIED.within(run).clear(cx.tx)
}
