//! Git's part in landing a task: the commit that a branch is to move to, the worktree in which that is checked,
//! the move itself, and the merge that goes back to a worker.

mod branch;
mod candidate;
mod own_commits;
mod proposal;
pub(crate) mod remotes;
mod trial;
mod update;
