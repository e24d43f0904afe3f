//! What each task and each run has used, and may use.

use crate::prelude::*;

pub(crate) fn of_task(cx: &Cx, task: &TaskId) -> Result<Account> {
    Ok(ACCOUNTS.get(cx.tx, task)?.unwrap_or_default())
}

pub(crate) fn of_run(cx: &Cx, run: &RunId) -> Result<Account> {
    let project = RUNS.get(cx.tx, run)?.and_then(|run| run.project);
    let usual = RUN_BUDGETS.find(cx.tx, project)?.unwrap_or_default();
    Ok(Account { usual, ..ACCOUNTS.get(cx.tx, run)?.unwrap_or_default() })
}

/// Adds to what a dispatch's task and run have used. A run's time is not the sum of its workers'.
pub(crate) fn charge(cx: &mut Cx, dispatch: &DispatchRecord, more: Spent) -> Result<()> {
    let (mut task, mut run) = (of_task(cx, &dispatch.task)?, of_run(cx, &dispatch.run)?);
    task.spent.time_ms = task.spent.time_ms.saturating_add(more.time_ms);
    (task.spent.usage, run.spent.usage) = (task.spent.usage + more.usage, run.spent.usage + more.usage);
    ACCOUNTS.put(cx.tx, &dispatch.task, &task);
    ACCOUNTS.put(cx.tx, &dispatch.run, &run);
    if !run.budget().is_empty() {
        cx.host.effects.runs.insert(dispatch.run.clone());
    }
    Ok(())
}
