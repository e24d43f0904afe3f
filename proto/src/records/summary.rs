//! A task as a person follows it, from its prompt to its landing.

use crate::budget::Budget;
use crate::forge::ChecksState;
use crate::{Name, RunId, TaskId, Time};

words! {
    pub enum TaskState {
        NeedsYou = "needs_you",
        Failed = "failed",
        Done = "done",
        Landing = "landing",
        InReview = "in_review",
        Limited = "limited",
        Working = "working",
        Queued = "queued",
        Landed = "landed",
        Dropped = "dropped",
    }

    /// Why a task has not landed.
    pub enum HoldReason {
        Conflict = "conflict",
        CheckFailed = "check_failed",
        CheckChanged = "check_changed",
        LocalChanges = "local_changes",
        NotDone = "not_done",
        Dependency = "dependency",
        /// Its reviewer has not approved it
        Review = "review",
        /// Comments on its pull request are not addressed
        Comments = "comments",
        /// Git or a machine refused a step
        Error = "error",
    }

    pub enum ReviewVerdict {
        /// It may land
        Approve = "approve",
        /// Its author is to change it
        Changes = "changes",
    }

    pub enum LeftoverKind {
        Worktree = "worktree",
        Branch = "branch",
        Ref = "ref",
        Log = "log",
        /// All that a task has on that machine
        Task = "task",
    }
}

impl TaskState {
    /// Whether a task in it always goes on with nobody doing anything.
    pub fn is_moving(self) -> bool {
        matches!(self, Self::Queued | Self::Working | Self::Limited | Self::Landing)
    }
}

shapes! {
    pub struct TaskName {
        pub id: TaskId,
        pub name: String,
    }

    pub struct TaskSummary {
        pub id: TaskId,
        pub name: String,
        pub state: TaskState,
        pub machine: Option<Name>,
        /// Null for a command.
        pub agent: Option<String>,
        /// Lines, in its latest result.
        pub added: u64,
        pub removed: u64,
        pub tokens: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub cost_usd: Option<f64>,
        /// Its own, counted from its start.
        #[serde(default, skip_serializing_if = "Budget::is_empty")]
        pub budget: Budget,
        /// When its quota is reset, if it is `limited` and its provider says.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub until: Option<Time>,
        /// The command to run now.
        pub next: Option<String>,
        pub run_id: RunId,
        pub title: String,
        /// What it is doing or waits for.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub detail: Option<String>,
        /// Why its landing is held.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub held: Option<HoldReason>,
        /// Where its branch was once it had landed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub commit: Option<String>,
        /// Why that commit was not pushed, though a push was asked for.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub push_error: Option<String>,
        /// The task of the agent that is reviewing it now.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub reviewer: Option<TaskName>,
        /// The one on its present result. A reviewer's task has the one that it gave.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub verdict: Option<ReviewVerdict>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub pull_request: Option<PullRequest>,
        /// Set from when its landing is asked for until it has landed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub landing: Option<QueuePlace>,
    }

    pub struct QueuePlace {
        pub branch: String,
        /// In a branch's queue, the lower goes first.
        pub order: u64,
    }

    pub struct PullRequest {
        pub number: u64,
        pub url: String,
        pub checks: ChecksState,
    }

    pub struct ChangedFile {
        pub path: String,
        /// Set if it was renamed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub old_path: Option<String>,
        /// Lines; null for a binary file.
        pub added: Option<u64>,
        pub removed: Option<u64>,
    }

    /// Something that a task left on a machine.
    pub struct Leftover {
        pub kind: LeftoverKind,
        /// Its path, or its name in git.
        pub name: String,
        /// Why it is kept.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
    }
}

impl TaskSummary {
    /// Whether it goes on with nobody doing anything. An open pull request waits for people.
    pub fn is_moving(&self) -> bool {
        self.state.is_moving() || self.state == TaskState::InReview && self.reviewer.is_some()
    }
}

impl Leftover {
    pub fn new(kind: LeftoverKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), reason: None }
    }

    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}
