//! The values of the variables of recorded starts. They may be secrets, so the store has only their names.

use std::collections::BTreeMap;

use towline_proto::TaskId;

use crate::starting::variable_name;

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
    pub(super) fn from_plans(planned: PlanValues) -> Self {
        Self { planned, ..Self::default() }
    }

    pub(super) fn set(&mut self, task: &TaskId, planned: Vec<String>, given: Vec<String>) {
        self.is_changed |= self.planned.remove(task).unwrap_or_default() != planned;
        self.given.remove(task);
        for (all, values) in [(&mut self.planned, planned), (&mut self.given, given)] {
            all.extend((!values.is_empty()).then(|| (task.clone(), values)));
        }
    }

    pub(super) fn remove(&mut self, task: &TaskId) {
        self.set(task, Vec::new(), Vec::new());
    }

    /// Each of `names` with its value, or else those that have none.
    pub(super) fn get(&self, task: &TaskId, names: &[String]) -> Result<Vec<String>, Vec<String>> {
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
