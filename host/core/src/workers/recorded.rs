//! Whether a recorded start can still be made, and the values of its variables. Those may be secrets, so the
//! store has only their names.

use std::collections::BTreeMap;

use towline_proto::List;

use crate::auth::{Caller, access, lookup};
use crate::prelude::*;

/// For each task, as `NAME=value`.
pub type PlanValues = BTreeMap<TaskId, Vec<String>>;

#[derive(Clone, Default)]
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

    /// Adds values from `--env`, over any of the same names.
    pub(crate) fn add(&mut self, task: &TaskId, values: &[String]) {
        if !values.is_empty() {
            let given = self.given.entry(task.clone()).or_default();
            given.retain(|old| values.iter().all(|new| variable_name(new) != variable_name(old)));
            given.extend_from_slice(values);
        }
    }

    /// No start that is on record needs them any more. Another round may, so they stay in memory.
    pub(crate) fn take_off_disk(&mut self, task: &TaskId) {
        if let Some(planned) = self.planned.remove(task) {
            let given = self.given.insert(task.clone(), planned).unwrap_or_default();
            self.add(task, &given);
            self.is_changed = true;
        }
    }

    pub(crate) fn remove(&mut self, task: &TaskId) {
        self.set(task, Vec::new(), Vec::new());
    }

    /// Each of `names` with its value, or else those that have none.
    pub(crate) fn get(&self, task: &TaskId, names: &[String]) -> Result<Vec<String>, Vec<String>> {
        let known = Vec::from_iter(
            [&self.planned, &self.given]
                .into_iter()
                .filter_map(|all| all.get(task))
                .flatten()
                .filter(|pair| names.iter().any(|name| name == variable_name(pair)))
                .cloned(),
        );
        let lost = Vec::from_iter(
            names.iter().filter(|name| known.iter().all(|it| variable_name(it) != *name)).cloned(),
        );
        if lost.is_empty() { Ok(known) } else { Err(lost) }
    }

    /// The same, with the advice for a call that can give them again.
    pub(crate) fn require(&self, task: &TaskRecord, names: &[String]) -> Result<Vec<String>> {
        self.get(&task.id, names).map_err(|lost| {
            let flags =
                String::from_iter(lost.iter().map(|name| format!(" --env {}", towline_proto::quoted(name))));
            let (name, lost) = (task.name(), lost.join(", "));
            Error::invalid(format!(
                "{name} needs the value of {lost}, which the host no longer has; add{flags}"
            ))
        })
    }

    pub(crate) fn take_change(&mut self) -> Option<&PlanValues> {
        std::mem::take(&mut self.is_changed).then_some(&self.planned)
    }
}

impl StartRecord {
    /// Its task, if the caller has the right to this start.
    pub(crate) fn task_for(&self, cx: &Cx, caller: &Caller) -> Result<TaskRecord> {
        if self.launching.again.is_none() {
            return Ok(lookup::coordinated_task(cx, caller, &self.task, None)?.0);
        }
        let task = TASKS.linked(cx.tx, &self.task)?;
        lookup::steered_run(cx, caller, &task).map(|_| task)
    }

    /// If not, it must be recorded anew.
    pub(crate) fn retry_can_help(&self, cx: &Cx) -> Result<bool> {
        let has_values = cx.memory::<Variables>().get(&self.task, &self.launching.call.env).is_ok();
        let mut has_machine = false;
        for candidate in &self.machines {
            has_machine |= MACHINES.get(cx.tx, &candidate.id)?.is_some();
        }
        let asker = self.asker.recall(cx);
        Ok(has_values && has_machine && asker.is_ok_and(|it| self.task_for(cx, &it).is_ok()))
    }
}

/// Whether the host starts the task again once it is readied.
pub(crate) fn can_repeat(cx: &Cx, task: &TaskId) -> Result<bool> {
    STARTS.get(cx.tx, task)?.map_or(Ok(false), |start| start.retry_can_help(cx))
}

/// The machines that a start may be made on, if the caller may start it on each.
pub(crate) fn machines(cx: &Cx, caller: &Caller, call: &WorkerStart) -> Result<Vec<MachineRecord>> {
    let all = named_machines(cx, caller, call)?;
    let Some(MachineRecord { name, .. }) = all.iter().find(|machine| !machine.accepts_work()) else {
        return Ok(all);
    };
    Err(Error::forbidden(format!("{name} starts only what is asked for on it at that moment"))
        .next(format!("Name other machines, or on {name} join again with --accept-work")))
}

/// The same for `do` and its later rounds, which the caller's own machine takes even if it accepts no work.
pub(crate) fn named_machines(cx: &Cx, caller: &Caller, call: &WorkerStart) -> Result<Vec<MachineRecord>> {
    let names: Option<List<String>> =
        call.on.as_deref().map(str::parse).transpose().map_err(Error::invalid)?;
    let names = names.as_ref().map_or(vec![None], |names| names.iter().map(|it| Some(it.as_str())).collect());
    let mut machines = Vec::<MachineRecord>::new();
    for name in names {
        let machine = access::target(cx, caller, name)?;
        if machines.iter().all(|listed| listed.id != machine.id) {
            machines.push(machine);
        }
    }
    if machines.is_empty() { Err(Error::invalid("--on names no machine")) } else { Ok(machines) }
}
