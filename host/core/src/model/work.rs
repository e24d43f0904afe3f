//! Runs, tasks and gates, and the starts that the host makes later.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_proto::calls::{RunRole, WorkerStart};
use towline_proto::git::Checkout;
use towline_proto::records::{Gate, TaskStatus};
use towline_proto::{
    Actor, Code, DispatchId, EnvironmentId, Error, GateId, MachineId, Name, Origin, Result, RunId, TaskId,
    Time,
};

use super::actor::ActorId;
use super::machine::MemberId;
use super::text::one_line;
use crate::kv::Seq;

/// A task as its plan last had it. Digests tell an edit of the plan from one of the task.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PlanTask {
    pub(crate) name: String,
    pub(crate) task: TaskId,
    /// Of its title, spec and dependencies.
    pub(crate) work: String,
    pub(crate) settings: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GateRecord {
    pub(crate) seq: Seq,
    pub(crate) gate: Gate,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskRecord {
    pub(crate) id: TaskId,
    pub(crate) seq: Seq,
    pub(crate) run: RunId,
    pub(crate) parent: Option<TaskId>,
    pub(crate) title: Option<String>,
    pub(crate) display_name: Option<String>,
    /// Its title, or else the start of its spec.
    pub(crate) label: String,
    pub(crate) status: TaskStatus,
    /// Blocked by a decision rather than a gate: it was stopped, or set so.
    pub(crate) held: bool,
    pub(crate) deps: Vec<TaskId>,
    pub(crate) pending_gates: Vec<GateId>,
    /// Its latest, active or not.
    pub(crate) dispatch: Option<DispatchId>,
    /// Workers that exited without a report.
    pub(crate) crashes: u32,
    pub(crate) created_at: Time,
    pub(crate) completed_at: Option<Time>,
}

/// Where a task is put. `Open` leaves it to its dependencies and gates.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Move {
    Open,
    Held,
    Dispatched,
    Settled(TaskStatus),
}

impl TaskRecord {
    pub(crate) fn is_settled(&self) -> bool {
        self.completed_at.is_some()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub(crate) id: RunId,
    pub(crate) seq: Seq,
    pub(crate) owner: MemberId,
    pub(crate) made_on: MachineId,
    pub(crate) coordinator: ActorId,
    pub(crate) coordinator_handle: String,
    pub(crate) generation: u64,
    pub(crate) created_at: towline_proto::Time,
    pub(crate) updated_at: towline_proto::Time,
    pub(crate) closed_at: Option<towline_proto::Time>,
    pub(crate) outcome: Option<String>,
    #[serde(default)]
    pub(crate) shares: BTreeMap<MemberId, RunRole>,
    /// The repository in which it was made, or else in which it first got a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) project: Option<String>,
}

impl RunRecord {
    pub(crate) fn require_open(&self) -> Result<()> {
        match self.closed_at {
            None => Ok(()),
            Some(at) => Err(Error::new(Code::RunClosed, format!("{} was closed at {at}", self.id))
                .next("towline run-create --objective TEXT")),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunWatch {
    pub(crate) run: RunId,
    pub(crate) told_of_stall: bool,
}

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
