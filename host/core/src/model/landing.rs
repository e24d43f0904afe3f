//! A task's way onto a branch.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_proto::forge::{ChecksState, Pull};
use towline_proto::landing::{Branch, Proposal, PullBranch};
use towline_proto::records::{HoldReason, PullRequest};
use towline_proto::transfer::Commit;
use towline_proto::{DispatchId, RunId, TaskId, Time};

use super::work::{RecordedCaller, Target};
use crate::kv::Seq;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Landing {
    pub(crate) task: TaskId,
    pub(crate) run: RunId,
    /// Its place in the queue.
    pub(crate) seq: Seq,
    pub(crate) epoch: u64,
    pub(crate) asker: RecordedCaller,
    pub(crate) to: Target,
    pub(crate) options: LandingOptions,
    /// How often it has gone back to its worker.
    pub(crate) repairs: u32,
    pub(crate) stage: LandingStage,
    /// Set if it goes through a pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pull: Option<PullRecord>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PullRecord {
    /// Its branch.
    pub(crate) head: String,
    /// What is being checked or pushed.
    pub(crate) proposed: Option<Proposal>,
    pub(crate) pushed: Option<Proposal>,
    pub(crate) pushed_at: Time,
    /// Where the branch was before each push.
    pub(crate) replaced: Vec<Commit>,
    pub(crate) opened: Option<Pull>,
    pub(crate) checks: ChecksState,
    /// The keys of the failures, comments and conflicts that have been acted on.
    pub(crate) seen: BTreeSet<String>,
    /// The subject of its next commit and what that answers, while its worker has news from it.
    pub(crate) round: Option<(String, Hold)>,
    /// Why it could not be opened or read last time.
    pub(crate) error: Option<String>,
}

impl PullRecord {
    pub(crate) fn view(&self) -> Option<PullRequest> {
        self.opened.as_ref().map(|it| PullRequest {
            number: it.number,
            url: it.url.clone(),
            checks: self.checks,
        })
    }

    pub(crate) fn branch(&self, task: &TaskId) -> PullBranch {
        PullBranch { task: task.clone(), head: self.head.clone(), earlier: self.pushed.clone() }
    }
}

impl Landing {
    pub(crate) fn branch(&self) -> Branch {
        let environment = self.asker.environment.clone().filter(|_| self.to.machine == self.asker.machine);
        Branch { repo: self.to.repo.clone(), name: self.to.branch.clone(), environment }
    }

    /// For a stage that only a pull request has.
    pub(crate) fn pull_mut(&mut self) -> &mut PullRecord {
        self.pull.get_or_insert_default()
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.stage == LandingStage::Opening || self.pull.as_ref().is_some_and(|it| it.opened.is_some())
    }

    /// Its branch may be on the remote.
    pub(crate) fn is_published(&self) -> bool {
        self.pull.as_ref().is_some_and(|it| it.pushed.is_some()) || self.stage == LandingStage::Publishing
    }
}

/// A pull request that `run-link` has attached to a run which is not for an issue.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LinkedPull {
    pub(crate) run: RunId,
    pub(crate) seq: Seq,
    pub(crate) asker: RecordedCaller,
    /// The checkout on the asker's machine.
    pub(crate) folder: String,
    pub(crate) pull: Pull,
    pub(crate) seen: BTreeSet<String>,
    /// Its run has been told that it cannot be read.
    pub(crate) is_failing: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LandingOptions {
    pub(crate) keep_commits: bool,
    pub(crate) no_repair: bool,
    pub(crate) push: bool,
    #[serde(default)]
    pub(crate) pr: bool,
    /// By `--land` or a plan, so it holds for the task's later rounds too.
    pub(crate) is_standing: bool,
    /// The result that a person asked for by name, and so accepts even if it changes the check's scripts.
    pub(crate) accepted: Option<Commit>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LandingStage {
    /// For the task to be done, and approved if it has a reviewer.
    Waiting,
    Queued,
    Checking(MergeCommit),
    /// The branch may have moved already. Nothing but its machine's answer ends this.
    Moving(MergeCommit),
    Pushing(Commit),
    /// The proposal is being pushed to the pull request's branch.
    Publishing,
    /// The pull request is being looked for, or made.
    Opening,
    /// The pull request has the task's result, and waits for people.
    Open,
    /// What the worker needs to mend its pull request is being fetched.
    Fetching(Hold),
    /// The branch's tip is being merged into the worker's worktree. For a pull request's own branch, its base follows.
    Updating(Hold, Commit, #[serde(default)] Option<Commit>),
    /// The worker has it back. The dispatch is the one whose result could not land.
    Repairing(Hold, DispatchId),
    /// With the result that it is about.
    Held(Hold, Option<Commit>),
}

impl LandingStage {
    pub(crate) fn is_in_queue(&self) -> bool {
        !matches!(self, Self::Waiting | Self::Open | Self::Repairing(..) | Self::Held(..))
    }

    /// Its step may have had its effect, so it is seen through whatever becomes of the task.
    pub(crate) fn is_past_recall(&self) -> bool {
        matches!(self, Self::Moving(_) | Self::Pushing(_) | Self::Publishing | Self::Opening)
    }
}

/// `commit` is `result` merged onto `tip`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct MergeCommit {
    /// Tells its check from any other of the same commit.
    pub(crate) attempt: String,
    pub(crate) result: Commit,
    pub(crate) tip: Commit,
    pub(crate) commit: Commit,
}

/// Why a task cannot land as it is.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(crate) reason: HoldReason,
    /// Its first line stands alone.
    pub(crate) message: String,
}

impl Hold {
    pub(crate) fn new(reason: HoldReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}
