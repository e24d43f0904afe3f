use std::collections::BTreeMap;

use super::{HeldComment, Warning, WatchedRepo};
use crate::records::{
    Approval, Budget, Gate, LogEvent, Machine, Question, Quota, Run, Spent, TaskStatus, Worker,
};
use crate::{List, Name, RunId, Time};

arguments! {
    /// Show the fleet at a glance; starts nothing
    #[command(after_help = "Examples:\n  towline status\n  towline status --watch")]
    pub struct Status {}

    /// List the questions, gates, permission prompts and GitHub comments that wait for an answer
    #[command(after_help = "Example:\n  towline pending")]
    pub struct Pending {
        /// Only this run's
        #[arg(long)]
        pub run: Option<RunId>,
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// Show who did what from where, refusals included
    #[command(after_help = "Examples:\n  towline events --run run_3f9a\n  towline events --follow\n  towline events --refused --member ana --since 2h\n  towline events --jsonl")]
    pub struct Events {
        /// Only this run's
        #[arg(long)]
        pub run: Option<RunId>,
        /// Only these kinds, such as run_created,machine_joined
        #[arg(long)]
        pub kind: Option<List<String>>,
        /// Only this actor's: an address, or a name on any machine
        #[arg(long, value_name = "ADDRESS")]
        pub actor: Option<String>,
        /// Only those from this machine
        #[arg(long)]
        pub machine: Option<Name>,
        /// Only those from this member's machines
        #[arg(long)]
        pub member: Option<Name>,
        /// Only those of the last while, such as 2h, or since a time in UTC
        #[arg(long, value_name = "WHEN")]
        pub since: Option<String>,
        /// Only refused calls and links
        #[arg(long)]
        #[serde(default)]
        pub refused: bool,
        /// Keep printing new events
        #[arg(long)]
        #[serde(default)]
        pub follow: bool,
        /// At most this many [default: 100]
        #[arg(long)]
        pub limit: Option<u32>,
        /// Those after this one; 0 is the start [default: the latest]
        #[arg(long)]
        pub cursor: Option<String>,
    }
}

shapes! {
    /// The part of `status` that the host knows.
    pub struct FleetReply {
        pub machines: Vec<Machine>,
        /// The newest open runs.
        pub runs: Vec<RunSummary>,
        /// Older ones are open too.
        #[serde(default)]
        pub more_runs: bool,
        /// Active workers: those that wait for somebody or are out of touch, then the newest.
        pub workers: Vec<Worker>,
        /// How many are active, listed or not.
        #[serde(default)]
        pub worker_count: usize,
        /// The active workers on each machine, whoever's they are.
        #[serde(default)]
        pub machine_workers: BTreeMap<Name, u64>,
        /// The caller is on a viewer's machine, and can change nothing.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub is_viewer: bool,
        /// How many questions, gates, permission prompts and GitHub comments wait for an answer.
        pub pending: usize,
        /// The oldest of those.
        #[serde(default)]
        pub waiting: Vec<Awaited>,
        #[serde(default)]
        pub github: Vec<WatchedRepo>,
        /// Those that are known, on the machines that the caller sees.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub quotas: Vec<Quota>,
        /// What has gone wrong in the last three days with no call to tell it to, newest first.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<Warning>,
    }

    pub struct Awaited {
        /// `question`, `gate`, `permission` or `comment`.
        pub kind: String,
        pub since: Time,
        /// Its start, on one line.
        pub text: String,
    }

    pub struct RunSummary {
        pub run: Run,
        pub tasks: BTreeMap<TaskStatus, u64>,
        /// By its workers.
        #[serde(default)]
        pub spent: Spent,
        #[serde(default, skip_serializing_if = "Budget::is_empty")]
        pub budget: Budget,
    }

    pub struct PendingReply {
        pub questions: Vec<Question>,
        pub gates: Vec<Gate>,
        pub approvals: Vec<Approval>,
        #[serde(default)]
        pub comments: Vec<HeldComment>,
        /// Those that the caller may see but not answer, by their ids, or for a comment by its run's.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub read_only: Vec<String>,
        pub count: usize,
        pub next_cursor: Option<String>,
    }

    pub struct EventsReply {
        /// Oldest first.
        pub events: Vec<LogEvent>,
        /// Gives the events after these.
        pub cursor: String,
        /// Set if more follow already.
        pub next_cursor: Option<String>,
        /// With no cursor: older events were left out.
        pub has_earlier: bool,
    }
}
