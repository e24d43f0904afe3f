//! All that has happened to one task: `task-show`.

use crate::Time;
use crate::records::{Evidence, ReviewVerdict, Task, TaskSummary, Usage, Verdict, Worker};

arguments! {
    /// Show a task's spec, and each attempt with its reports, checks, verdicts and escalations
    #[command(after_help = "Example:\n  towline task-show fix-lexer")]
    pub struct TaskShow {
        /// The task's name or id [default: the only one that fits]
        pub task: Option<String>,
    }
}

shapes! {
    pub struct TaskShowReply {
        pub task: Task,
        /// With the whole of its `detail`.
        pub summary: TaskSummary,
        pub usage: Usage,
        /// How many reports have been accepted.
        pub rounds: u32,
        /// Oldest first.
        pub attempts: Vec<Attempt>,
        /// Only the latest 50 attempts, rounds and escalations are given, and it has had more.
        pub has_earlier: bool,
        /// The checkout that it was started from, if that is on the caller's machine.
        pub repo: Option<String>,
        /// Whether the caller may revise, retry, land, steer and drop it.
        pub can_steer: bool,
        /// Whether it has work in git that the caller may read.
        pub has_diff: bool,
    }

    /// One dispatch of a task.
    pub struct Attempt {
        pub worker: Worker,
        /// Why it ended, unless it reported.
        pub failure: Option<String>,
        pub rounds: Vec<ReportedRound>,
        /// They are mail, which a run's viewers do not read.
        pub escalations: Vec<Escalation>,
    }

    pub struct ReportedRound {
        pub number: u32,
        /// The feedback that began it.
        pub requests: Vec<String>,
        /// Null once its mail has been deleted.
        pub report: Option<RoundReport>,
        pub commit: Option<String>,
        pub evidence: Option<Evidence>,
        pub review: Option<RoundReview>,
    }

    pub struct RoundReport {
        pub outcome: Verdict,
        pub subject: String,
        pub body: String,
        pub files_modified: Vec<String>,
        pub report_path: Option<String>,
        pub at: Time,
    }

    pub struct RoundReview {
        pub verdict: ReviewVerdict,
        /// An agent's name, or a person's address.
        pub by: String,
        pub text: String,
    }

    pub struct Escalation {
        pub subject: String,
        pub body: String,
        pub at: Time,
    }
}
