//! A running task on its way to another machine.

use serde::{Deserialize, Serialize};
use towline_proto::git::AddRules;
use towline_proto::transfer::Commit;
use towline_proto::{DispatchId, LaunchId, MachineId, TaskId};

use super::work::RecordedCaller;

/// The dispatch and its chat belong to the old machine until the new process has started, so a move that fails has
/// nothing to undo.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MoveRecord {
    pub(crate) task: TaskId,
    pub(crate) dispatch: DispatchId,
    pub(crate) asker: RecordedCaller,
    pub(crate) to: MachineId,
    /// The agent's profile there.
    pub(crate) permissions: Option<String>,
    pub(crate) rules: Option<AddRules>,
    /// The new one, which is ordered once the old one has ended.
    pub(crate) launch: Option<LaunchId>,
    /// The work, once it has arrived.
    pub(crate) carried: Option<Commit>,
    /// Why the task is to go on where it was. Set only while the new process cannot have started.
    pub(crate) failure: Option<String>,
}
