//! Tasks and gates.

use serde::{Deserialize, Serialize};
use towline_proto::records::{Gate, TaskStatus};
use towline_proto::{DispatchId, GateId, RunId, TaskId, Time};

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
