//! A run's tasks and their counts.

use std::collections::BTreeMap;

use crate::prelude::*;

pub(crate) fn not_found(id: &TaskId) -> Error {
    Error::new(Code::TaskNotFound, format!("no task {} is in view", clipped(id.as_str(), 80)))
        .next("towline task-list")
}

pub(crate) fn of_run(run: &RunId, status: Option<TaskStatus>) -> Range<TaskId> {
    status.map_or_else(|| TASKS_BY_RUN.within(run), |status| TASKS_BY_STATUS.within(In(run, status)))
}

pub(crate) fn counts(cx: &Cx, run: &RunId) -> Result<BTreeMap<TaskStatus, u64>> {
    Ok(TASK_COUNTS.get(cx.tx, run)?.unwrap_or_default())
}
