//! The starts that the host makes later.

use serde::{Deserialize, Serialize};
use towline_proto::calls::WorkerStart;
use towline_proto::git::Checkout;
use towline_proto::{Actor, DispatchId, EnvironmentId, MachineId, Name, Origin, RunId, TaskId};

use super::actor::ActorId;
use super::text::one_line;
use crate::kv::Seq;

/// A caller on record, for a call that the host makes for it later.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RecordedCaller {
    pub(crate) actor: Actor,
    pub(crate) id: ActorId,
    pub(crate) address: String,
    pub(crate) machine: MachineId,
    pub(crate) origin: Origin,
    pub(crate) cwd: Option<String>,
    /// From a relay of version 1.
    pub(crate) path: Option<String>,
    /// Set for as long as its machine keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) environment: Option<EnvironmentId>,
    pub(crate) dispatch: Option<DispatchId>,
}

/// How to start a task.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Launching {
    /// Once recorded, it has no machine, and only the names of its variables.
    pub(crate) call: WorkerStart,
    /// The caller's repository as it was when it asked, so that its machine need not be online later.
    pub(crate) own: Option<Checkout>,
    /// A new worktree starts from the results of the task's dependencies.
    pub(crate) from_deps: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StartRecord {
    pub(crate) task: TaskId,
    pub(crate) run: RunId,
    pub(crate) seq: Seq,
    pub(crate) epoch: u64,
    pub(crate) asker: RecordedCaller,
    pub(crate) launching: Launching,
    pub(crate) machines: Vec<Candidate>,
    /// The queues that it is in.
    pub(crate) queued_on: Vec<MachineId>,
    /// Its task was ready when it was last looked at.
    pub(crate) was_ready: bool,
    /// Why it stays out of the queues until somebody asks again.
    pub(crate) halted: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub(crate) id: MachineId,
    pub(crate) name: Name,
    /// Why the task could not be started there.
    pub(crate) refusal: Option<String>,
}

impl StartRecord {
    pub(crate) fn rule_out(&mut self, machine: &MachineId, why: &str) {
        for candidate in self.machines.iter_mut().filter(|candidate| candidate.id == *machine) {
            candidate.refusal = Some(one_line(why, 500));
        }
    }
}
