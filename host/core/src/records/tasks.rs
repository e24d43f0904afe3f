//! A run's tasks and their counts.

use std::collections::BTreeMap;

use crate::prelude::*;

impl TaskRecord {
    /// Saves it on the list that it now belongs on.
    pub(crate) fn relist(&mut self, cx: &mut Cx) -> Result<()> {
        let before = self.phase;
        self.phase = match &self.fate {
            Some(fate) if fate.removed != Removed::All => Phase::Finished,
            None if self.status != TaskStatus::Cancelled
                && RUNS.linked(cx.tx, &self.run)?.closed_at.is_none() =>
            {
                Phase::Open
            }
            _ => Phase::Archived,
        };
        if before != self.phase {
            self.unlist_from(cx, before);
            self.list(cx);
            cx.host.effects.tasks.insert(self.id.clone());
            cx.host.effects.landings.insert(self.id.clone());
        }
        TASKS.put(cx.tx, &self.id, &*self);
        cx.host.effects.states.insert(self.id.clone());
        cx.changed(&self.id);
        Ok(())
    }

    pub(crate) fn list(&self, cx: &mut Cx) {
        for project in [&self.project, Phase::ANYWHERE] {
            TASKS_BY_PHASE.put(cx.tx, In(In(self.phase, project), self.seq), &self.id);
        }
    }

    pub(crate) fn unlist_from(&self, cx: &mut Cx, phase: Phase) {
        for project in [&self.project, Phase::ANYWHERE] {
            TASKS_BY_PHASE.delete(cx.tx, In(In(phase, project), self.seq));
        }
    }

    pub(crate) fn worker(&self, cx: &Cx) -> Result<Option<DispatchRecord>> {
        self.dispatch.as_ref().map(|id| DISPATCHES.linked(cx.tx, id)).transpose()
    }

    /// What would land. None unless it is completed.
    pub(crate) fn result(&self, cx: &Cx) -> Result<Option<RoundResult>> {
        Ok(self.worker(cx)?.filter(|_| self.status == TaskStatus::Completed).and_then(|it| it.result()))
    }
}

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

/// Has the scheduler look again at the run's tasks that are ready.
pub(crate) fn reconsider(cx: &mut Cx, run: &RunId) -> Result<()> {
    let ready = of_run(run, Some(TaskStatus::Ready)).all(cx.tx)?;
    cx.host.effects.tasks.extend(ready);
    Ok(())
}
