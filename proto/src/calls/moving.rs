//! `move`.

use super::Warning;
use crate::Name;
use crate::records::TaskName;

arguments! {
    /// Carry a running task to another machine, with its work and its conversation
    #[command(after_help = "Example:\n  towline move fix-lexer --to box")]
    pub struct MoveTask {
        /// The task's name or id [default: the only one that fits]
        pub task: Option<String>,
        /// Where it is to go on; naming the machine that it is leaving calls a move off
        #[arg(long, value_name = "MACHINE")]
        pub to: String,
        /// Set a variable again, if the host has restarted since it was given
        #[arg(long, value_name = "K=V")]
        #[serde(default)]
        pub env: Vec<String>,
        /// How long to wait; the move goes on afterwards [default: 600000]
        #[arg(long)]
        pub timeout_ms: Option<u64>,
    }
}

impl MoveTask {
    pub const TIMEOUT_MS: u64 = 600_000;
}

shapes! {
    pub struct MoveReply {
        pub task: TaskName,
        /// The one that has the task now.
        pub machine: Name,
        /// The time ran out first, and the move goes on.
        pub is_moving: bool,
        /// What the move waits for.
        pub detail: Option<String>,
        /// The command to run now.
        pub next: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<Warning>,
    }
}
