//! The steps of a landing, and the clean-up after it, as the host asks a machine for them. Each is safe to repeat.

use serde::{Deserialize, Serialize};

use crate::forge::{ForgeAnswer, ForgeQuery};
use crate::records::{CheckRun, Leftover, Verify};
use crate::transfer::{Commit, Copies, RepoFolder, Work, plain_name};
use crate::{DispatchId, EnvironmentId, LaunchId, TaskId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LandingQuery {
    /// Makes the commit that the branch would move to. No branch or file changes.
    Merge(Box<Merge>),
    /// [`LandingAnswer::Checked`].
    Check(Box<LandingCheck>),
    /// [`LandingAnswer::Done`]. Ends the task's check, and removes the worktree of that.
    Cancel { task: TaskId, repo: String },
    /// Moves the branch, only if it is still at `from`. With `is_repeat`, an earlier try may have done so.
    Advance { branch: Branch, from: Commit, to: Commit, is_repeat: bool },
    /// [`LandingAnswer::Done`].
    Push { branch: Branch, commit: Commit },
    /// [`LandingAnswer::Updated`]. Merges `tip` into a worker's worktree, and leaves any conflicts in its files.
    /// The task's changes are then counted from `base`, or else from `tip`.
    Update { depot: RepoFolder, task: TaskId, tip: Commit, base: Option<Commit> },
    /// What a worker is to merge before it mends its pull request: [`LandingAnswer::Diverged`], or `with_base`
    /// [`LandingAnswer::Conflict`].
    Fetch { branch: Branch, pull: Box<PullBranch>, with_base: bool },
    /// Moves the pull request's branch on the remote, only if it is still at `from`.
    Publish { branch: Branch, head: String, from: Option<Commit>, to: Commit },
    /// [`LandingAnswer::Forge`].
    Forge { branch: Branch, query: ForgeQuery },
    /// [`LandingAnswer::Cleaned`].
    Clean(Box<Cleanup>),
}

/// A branch of the user's own checkout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    pub repo: String,
    pub name: String,
    /// That of whoever asked, which may hold their git identity and their way to sign.
    pub environment: Option<EnvironmentId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    pub branch: Branch,
    pub result: Commit,
    /// What the task started from. Only what it changed since is merged.
    pub base: Option<Commit>,
    pub message: String,
    /// Set to keep the worker's own commits, which are those that none of these has.
    pub keep_commits: Option<Vec<Commit>>,
    /// The command of the check that is to follow.
    pub check: Option<String>,
    /// Where that runs, below the top of the repository.
    pub subfolder: Option<String>,
    /// A person has accepted the check's scripts as they are in this commit.
    pub accepted: Option<Commit>,
    /// The commits of its dependencies that the branch may lack.
    pub needs: Vec<Commit>,
    /// Set if the commit is for a pull request. `branch` is then the remote's.
    pub pull: Option<PullBranch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullBranch {
    pub task: TaskId,
    pub head: String,
    /// What was pushed last.
    pub earlier: Option<Proposal>,
}

/// A commit for a pull request's branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub commit: Commit,
    /// Where the branch is before it, if that exists.
    pub from: Option<Commit>,
    pub result: Commit,
    /// The latest commit of the base branch that it has.
    pub base: Commit,
    /// It has the files of `result` merged onto `base`, with nothing that others have pushed.
    pub own: Commit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LandingCheck {
    pub task: TaskId,
    /// Letters and digits. A check that is asked for again under the same one is not run again.
    pub attempt: String,
    pub repo: String,
    pub commit: Commit,
    pub subfolder: Option<String>,
    pub setup: Option<String>,
    pub verify: Verify,
    /// A restricted agent wrote what it runs.
    pub is_restricted: bool,
    pub environment: Option<EnvironmentId>,
    /// The worker's own, each as `NAME=value`.
    pub variables: Vec<String>,
    pub copies: Option<Copies>,
}

/// What one task has left in one repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cleanup {
    pub task: TaskId,
    pub repo: String,
    /// Oldest first.
    pub worktrees: Vec<UsedWorktree>,
    pub dispatches: Vec<DispatchId>,
    /// Its processes, which have ended.
    pub launches: Vec<LaunchId>,
    /// Those of its rounds that were taken there.
    pub results: Vec<Commit>,
    /// Its last result is to stay fetchable.
    pub keeps_result: bool,
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsedWorktree {
    /// The one that it was made for. Another may have been given the same path since.
    pub launch: LaunchId,
    pub path: String,
    /// Where its worker ran.
    pub depot: RepoFolder,
    /// What that worker was last seen to have there. Anything newer is somebody else's work.
    pub seen: Option<Commit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LandingAnswer {
    Done,
    /// `commit` is `tip` if the branch has all of the work already.
    Merged {
        tip: Commit,
        commit: Commit,
    },
    Conflict {
        tip: Commit,
        files: Vec<String>,
    },
    Lacks {
        commit: Commit,
    },
    Proposed {
        proposal: Box<Proposal>,
    },
    /// `tip` has the files of a pull request's branch, and descends from the task's last pushed result.
    Diverged {
        tip: Commit,
        base: Commit,
        files: Vec<String>,
    },
    Forge {
        answer: ForgeAnswer,
    },
    /// The merge would change the check's own scripts.
    ScriptsChanged {
        files: Vec<String>,
    },
    /// Moving the branch would overwrite what the user has not committed.
    Blocked {
        checkout: String,
        files: Vec<String>,
    },
    Checked {
        run: CheckRun,
    },
    /// The branch is no longer where it was.
    Moved,
    Updated {
        conflicts: Vec<String>,
    },
    /// `work` is what the last worktree held, if it was to stay fetchable.
    Cleaned {
        removed: Vec<Leftover>,
        kept: Vec<Leftover>,
        work: Option<Work>,
    },
}

/// Where a dropped task's last result is kept.
pub fn dropped_ref(task: &TaskId) -> String {
    format!("refs/towline/dropped/{}", plain_name(task.as_str()))
}

/// What keeps the commits of a task's [`Proposal`] from git's garbage collection.
pub fn pull_ref(task: &TaskId) -> String {
    format!("refs/towline/pulls/{}", plain_name(task.as_str()))
}
