use crate::records::{Gate, GateStatus};
use crate::{GateId, List, RunId, TaskId};

arguments! {
    /// Hold a task back until a question is decided
    #[command(after_help = "Example:\n  towline gate-create --task task_3f9a --question \"Ship it?\" --options yes,no")]
    pub struct GateCreate {
        /// The task to hold back
        #[arg(long)]
        pub task: TaskId,
        /// What must be decided
        #[arg(long, value_name = "TEXT")]
        pub question: String,
        /// Suggested answers
        #[arg(long, value_name = "LIST")]
        pub options: Option<List<String>>,
    }

    /// Decide a gate; the first answer wins
    #[command(after_help = "Example:\n  towline gate-resolve --id gate_3f9a --resolution yes")]
    pub struct GateResolve {
        /// The gate
        #[arg(long)]
        pub id: GateId,
        /// The decision
        #[arg(long, value_name = "TEXT")]
        pub resolution: String,
    }

    /// List a run's gates, oldest first
    #[command(after_help = "Example:\n  towline gate-list --status pending")]
    pub struct GateList {
        /// Only this task's
        #[arg(long)]
        pub task: Option<TaskId>,
        /// Only those with this status
        #[arg(long)]
        pub status: Option<GateStatus>,
        /// The run [default: your current one]
        #[arg(long)]
        pub run: Option<RunId>,
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }
}

shapes! {
    pub struct GateReply {
        pub gate: Gate,
    }

    pub struct GateListReply {
        pub run_id: RunId,
        pub gates: Vec<Gate>,
        pub count: usize,
        pub next_cursor: Option<String>,
    }
}
