//! What a rule leaves for a higher room to follow up, before the same commit.

use std::collections::BTreeSet;

use towline_proto::{DispatchId, LaunchId, MachineId, RunId, TaskId};

use crate::model::ActorId;

/// The sets hold what to look at, never what was found: a refused call may leave an entry behind.
#[derive(Clone, Default)]
pub(crate) struct Effects {
    pub(crate) tasks: BTreeSet<TaskId>,
    pub(crate) runs: BTreeSet<RunId>,
    pub(crate) ended_dispatches: BTreeSet<DispatchId>,
    /// Those that came, went or were given another cap.
    pub(crate) changed_machines: BTreeSet<MachineId>,
    /// Those whose links must be closed.
    pub(crate) removed_machines: BTreeSet<MachineId>,
    /// Those that may have both a free slot and a queue.
    pub(crate) free_machines: BTreeSet<MachineId>,
    /// Those whose agent may have stalled, or be due for its release.
    pub(crate) launches: BTreeSet<LaunchId>,
    /// Launches whose commits are to be brought.
    pub(crate) base_transfers: BTreeSet<LaunchId>,
    /// Tasks whose landings, if they have any, may have to go on.
    pub(crate) landings: BTreeSet<TaskId>,
    /// Tasks whose state, as `ls` gives it, may have changed.
    pub(crate) states: BTreeSet<TaskId>,
    /// Actors that may have gone, or be left with work.
    pub(crate) holders: BTreeSet<ActorId>,
}

impl Effects {
    pub(crate) fn task_moved(&mut self, task: &TaskId, run: &RunId) {
        self.tasks.insert(task.clone());
        self.landings.insert(task.clone());
        self.states.insert(task.clone());
        self.runs.insert(run.clone());
    }
}
