//! Bringing tasks onto a branch, and removing what they left: `land` and `clean`.

use super::Warning;
use crate::records::{HoldReason, Leftover, PullRequest, TaskName, TaskState, TaskSummary};
use crate::{Name, TaskId};

arguments! {
    /// Merge tasks into your branch, each once its check has passed there
    #[command(after_help = "Examples:\n  towline land fix-lexer\n  towline land --all --push\n  towline land fix-lexer --pr")]
    pub struct Land {
        /// The tasks' names or ids [default: the only one that fits]
        #[arg(value_name = "TASK")]
        #[serde(default)]
        pub tasks: Vec<String>,
        /// All of this repository's that are done
        #[arg(long)]
        #[serde(default)]
        pub all: bool,
        /// The branch [default: the one that each task was started from]
        #[arg(long, value_name = "BRANCH")]
        pub into: Option<String>,
        /// Keep the worker's own commits, rather than make one for the task
        #[arg(long)]
        #[serde(default)]
        pub keep_commits: bool,
        /// Hold a task that conflicts or fails the check, rather than send it back to its worker
        #[arg(long)]
        #[serde(default)]
        pub no_repair: bool,
        /// Push the branch afterwards, with your own credentials
        #[arg(long)]
        #[serde(default)]
        pub push: bool,
        /// Open a pull request for each task, or update the one that it has, and leave your branch alone
        #[arg(long)]
        #[serde(default)]
        pub pr: bool,
        /// Refuse unless the task's result is still the commit whose id starts with this
        #[arg(long)]
        pub commit: Option<String>,
        /// Set a variable again, if the host has restarted since it was given
        #[arg(long, value_name = "K=V")]
        #[serde(default)]
        pub env: Vec<String>,
    }

    /// Remove landed and dropped tasks' worktrees, branches, refs and logs
    #[command(after_help = "Examples:\n  towline clean --dry-run\n  towline clean")]
    pub struct Clean {
        /// Say what would go, and remove nothing
        #[arg(long)]
        #[serde(default)]
        pub dry_run: bool,
    }
}

shapes! {
    #[derive(Default)]
    pub struct LandReply {
        pub landed: Vec<LandedTask>,
        pub held: Vec<HeldTask>,
        /// Those whose pull requests are open.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub opened: Vec<OpenedTask>,
        /// Still in the queue.
        pub landing: Vec<TaskName>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<Warning>,
    }

    pub struct LandedTask {
        pub id: TaskId,
        pub name: String,
        pub commit: String,
        pub detail: String,
    }

    pub struct OpenedTask {
        pub id: TaskId,
        pub name: String,
        pub number: u64,
        pub url: String,
    }

    pub struct HeldTask {
        pub id: TaskId,
        pub name: String,
        pub reason: HoldReason,
        pub message: String,
        /// The command to run now.
        pub next: Option<String>,
    }

    #[derive(Default)]
    pub struct CleanReply {
        pub removed: Vec<Cleaned>,
        pub kept: Vec<Cleaned>,
    }

    pub struct Cleaned {
        /// The task's name.
        pub task: String,
        pub machine: Name,
        #[serde(flatten)]
        pub leftover: Leftover,
    }
}

impl LandReply {
    pub const PUSH_FAILED: &str = "push_failed";

    /// Lists a task by where it stands. `is_queued` says whether it is still on its way.
    pub fn add(&mut self, task: TaskSummary, is_queued: bool) {
        let TaskSummary { id, name, state, detail, held, commit, next, push_error, pull_request, .. } = task;
        let unpushed = push_error.map(|why| format!("{name} has landed, but was not pushed: {why}"));
        self.warnings.extend(unpushed.map(|message| Warning { code: Self::PUSH_FAILED.into(), message }));
        match (commit.filter(|_| state == TaskState::Landed), held) {
            (Some(commit), _) => {
                self.landed.push(LandedTask { id, name, commit, detail: detail.unwrap_or_default() })
            }
            (None, Some(reason)) => {
                self.held.push(HeldTask { id, name, reason, message: detail.unwrap_or_default(), next })
            }
            (None, None) if is_queued => self.landing.push(TaskName { id, name }),
            (None, None)
                if let Some(PullRequest { number, url, .. }) =
                    pull_request.filter(|_| state == TaskState::InReview) =>
            {
                self.opened.push(OpenedTask { id, name, number, url })
            }
            (None, None) => {
                let message = format!("Its state is {state}");
                self.held.push(HeldTask { id, name, reason: HoldReason::NotDone, message, next });
            }
        }
    }
}
