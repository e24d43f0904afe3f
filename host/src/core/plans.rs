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
use super::{access, dispatches};

/// The run that each was last applied to, by who can see it and the plan's name. That run may be gone.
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

pub(super) fn open_run(cx: &Cx, caller: &Caller, plan: &str) -> Result<Option<RunRecord>> {
    let id = RUNS.get(cx.tx, In(dispatches::scope_of(caller), plan))?;
    let run = id.map(|id| runs::get(cx, &id)).transpose()?.flatten();
    Ok(run.filter(|run| run.closed_at.is_none() && access::sees_run(caller, run)))
}

pub(super) fn bind(cx: &mut Cx, caller: &Caller, plan: &str, run: &RunId) {
    RUNS.put(cx.tx, In(dispatches::scope_of(caller), plan), run);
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
