use serde_json::Value;

use crate::RunId;
use crate::records::Run;

budgeted_arguments! {
    /// Start a run, with you as its coordinator
    #[command(after_help = "Example:\n  towline run-create --objective \"Ship the parser\"")]
    pub struct RunCreate {
        /// What the run is for
        #[arg(long, value_name = "TEXT")]
        pub objective: String,
    }
}

arguments! {
    /// Make a run your current one, becoming its coordinator
    #[command(after_help = "Example:\n  towline run-use --id run_3f9a --takeover")]
    pub struct RunUse {
        /// The run
        #[arg(long)]
        pub id: RunId,
        /// Take it from a coordinator that is still running or waiting
        #[arg(long)]
        #[serde(default)]
        pub takeover: bool,
    }

    /// Show your current run
    #[command(after_help = "Example:\n  towline run-current --json")]
    pub struct RunCurrent {}

    /// Show a run
    #[command(after_help = "Example:\n  towline run-show --id run_3f9a")]
    pub struct RunShow {
        /// The run
        #[arg(long)]
        pub id: RunId,
    }

    /// List the runs that you can see, newest first
    #[command(after_help = "Example:\n  towline run-list --limit 5")]
    pub struct RunList {
        /// Only those with this text in their objective, outcome or id
        #[arg(long, value_name = "TEXT")]
        pub search: Option<String>,
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// End a run that has no active workers
    #[command(after_help = "Example:\n  towline run-close --outcome succeeded")]
    pub struct RunClose {
        /// The run [default: your current one]
        #[arg(long)]
        pub id: Option<RunId>,
        /// How it ended
        #[arg(long, value_name = "TEXT")]
        pub outcome: Option<String>,
    }

    /// Say what became of one of your calls
    #[command(after_help = "Example:\n  towline request-show --request deploy-1")]
    pub struct RequestShow {
        /// Its retry key
        #[arg(long)]
        pub request: String,
    }

    /// Delete tasks, mail or both, in one run or in all
    #[command(after_help = "Examples:\n  towline reset --messages --run run_3f9a --yes\n  towline reset --all --yes")]
    pub struct Reset {
        /// Runs, with their tasks and mail
        #[arg(long)]
        #[serde(default)]
        pub all: bool,
        /// Tasks, with their dispatches and gates
        #[arg(long)]
        #[serde(default)]
        pub tasks: bool,
        /// Mail and questions
        #[arg(long)]
        #[serde(default)]
        pub messages: bool,
        /// Only in this run
        #[arg(long)]
        pub run: Option<RunId>,
        /// Do not ask first
        #[arg(long)]
        #[serde(default)]
        pub yes: bool,
    }
}

words! {
    pub enum RequestState {
        Completed = "completed",
        Pending = "pending",
        Queued = "queued",
        Absent = "absent",
    }
}

shapes! {
    pub struct RunReply {
        /// Null if none is bound.
        pub run: Option<Run>,
    }

    pub struct RunListReply {
        pub runs: Vec<Run>,
        pub next_cursor: Option<String>,
    }

    pub struct RequestReply {
        pub request_id: String,
        pub state: RequestState,
        /// The result that the call gave.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub receipt: Option<Value>,
    }

    pub struct ResetReply {
        /// `all`, `tasks` or `messages`.
        pub reset: String,
    }
}
