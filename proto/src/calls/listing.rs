//! Following tasks: `ls`, `wait` and `report`.

use crate::RunId;
use crate::records::{Approval, Quota, TaskName, TaskState, TaskSummary, Usage};

arguments! {
    /// List this repository's tasks, those that need you first
    #[command(after_help = "Examples:\n  towline ls\n  towline ls --all --search lexer")]
    pub struct Ls {
        /// Those of every repository, and landed and dropped ones too
        #[arg(long)]
        #[serde(default)]
        pub all: bool,
        /// Only those with this text in their name, prompt or report
        #[arg(long, value_name = "TEXT")]
        pub search: Option<String>,
        /// At most this many, newest first [default: 1000]
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// Wait until tasks have ended or one of them needs you
    #[command(after_help = "Examples:\n  towline wait fix-lexer\n  towline wait --timeout-ms 600000")]
    pub struct Wait {
        /// The tasks' names or ids [default: all of this repository's that are under way]
        #[arg(value_name = "TASK")]
        #[serde(default)]
        pub tasks: Vec<String>,
        /// How long to wait [default: for ever; as a tool, 600000]
        #[arg(long)]
        pub timeout_ms: Option<u64>,
        /// Return as soon as anything differs from the reply that had this cursor
        #[arg(skip)]
        pub cursor: Option<String>,
    }

    /// Sum up each task's outcome, rounds, time, tokens and cost, as Markdown
    #[command(after_help = "Example:\n  towline report --since 12h")]
    pub struct Report {
        /// The run [default: all of this repository's tasks]
        #[arg(long)]
        pub run: Option<RunId>,
        /// Only tasks that were worked on in the last while, such as 12h, or since a time in UTC
        #[arg(long, value_name = "WHEN")]
        pub since: Option<String>,
    }
}

impl Wait {
    pub const TIMEOUT_MS: u64 = 600_000;
}

shapes! {
    pub struct LsReply {
        pub tasks: Vec<TaskSummary>,
        pub next_cursor: Option<String>,
        /// Those that are known, on the machines that the caller sees.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub quotas: Vec<Quota>,
    }

    pub struct WaitReply {
        /// Each with the whole of its `detail`.
        pub tasks: Vec<TaskSummary>,
        /// What they wait for a person to answer.
        pub needs: Vec<Need>,
        pub timed_out: bool,
        pub cursor: String,
    }

    pub struct Need {
        pub task: TaskName,
        /// A question's, a gate's or a permission prompt's.
        pub id: String,
        pub text: String,
        pub options: Vec<String>,
        /// Set for a permission prompt.
        pub approval: Option<Approval>,
    }

    pub struct ReportReply {
        pub markdown: String,
        pub tasks: Vec<ReportRow>,
        /// Those that are known, on the machines that the caller sees.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub quotas: Vec<Quota>,
    }

    pub struct ReportRow {
        pub task: TaskName,
        pub state: TaskState,
        pub rounds: u32,
        /// How long its workers had it.
        pub time_ms: u64,
        pub usage: Usage,
    }
}
