//! Whether a recorded start can still be made, and the values of its variables. Those may be secrets, so the
//! store has only their names.

use std::collections::BTreeMap;

use crate::auth::lookup;
use crate::prelude::*;

/// For each task, as `NAME=value`.
pub type PlanValues = BTreeMap<TaskId, Vec<String>>;

#[derive(Default)]
pub(crate) struct Variables {
    /// From a plan's file. They are on a disk already, and so may be kept beside the store.
    planned: PlanValues,
    is_changed: bool,
    /// From `--env`. They are only ever in memory.
    given: PlanValues,
}

impl Variables {
    pub(crate) fn from_plans(planned: PlanValues) -> Self {
        Self { planned, ..Self::default() }
    }

    pub(crate) fn set(&mut self, task: &TaskId, planned: Vec<String>, given: Vec<String>) {
        self.is_changed |= self.planned.remove(task).unwrap_or_default() != planned;
        self.given.remove(task);
        for (all, values) in [(&mut self.planned, planned), (&mut self.given, given)] {
            all.extend((!values.is_empty()).then(|| (task.clone(), values)));
        }
    }

    pub(crate) fn remove(&mut self, task: &TaskId) {
        self.set(task, Vec::new(), Vec::new());
    }

    /// Each of `names` with its value, or else those that have none.
    pub(crate) fn get(&self, task: &TaskId, names: &[String]) -> Result<Vec<String>, Vec<String>> {
        let known = Vec::from_iter(
            [&self.planned, &self.given].into_iter().filter_map(|all| all.get(task)).flatten().cloned(),
        );
        let lost = Vec::from_iter(
            names.iter().filter(|name| known.iter().all(|it| variable_name(it) != *name)).cloned(),
        );
        if lost.is_empty() { Ok(known) } else { Err(lost) }
    }

    pub(crate) fn take_change(&mut self) -> Option<&PlanValues> {
        std::mem::take(&mut self.is_changed).then_some(&self.planned)
    }
}

impl StartRecord {
    /// If not, it must be recorded anew.
    pub(crate) fn retry_can_help(&self, cx: &Cx) -> Result<bool> {
        let has_values = cx.memory::<Variables>().get(&self.task, &self.launching.call.env).is_ok();
        let mut has_machine = false;
        for candidate in &self.machines {
            has_machine |= MACHINES.get(cx.tx, &candidate.id)?.is_some();
        }
        let asker = self.asker.recall(cx);
        Ok(has_values
            && has_machine
            && asker.is_ok_and(|it| lookup::coordinated_task(cx, &it, &self.task, None).is_ok()))
    }
}

/// Whether the host starts the task again once it is readied.
pub(crate) fn can_repeat(cx: &Cx, task: &TaskId) -> Result<bool> {
    STARTS.get(cx.tx, task)?.map_or(Ok(false), |start| start.retry_can_help(cx))
}
