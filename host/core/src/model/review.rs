//! A task's reviews.

use serde::{Deserialize, Serialize};
use towline_proto::TaskId;
use towline_proto::records::ReviewVerdict;
use towline_proto::transfer::Commit;
use towline_proto::work::Change;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ReviewRecord {
    /// From its plan or its first review. Until then, its repository's counts.
    pub(crate) agent: Option<String>,
    /// The task of the reviewer that is at work.
    pub(crate) reviewer: Option<TaskId>,
    pub(crate) latest: Option<VerdictRecord>,
    /// How often in a row a reviewer has asked for changes.
    pub(crate) refusals: u32,
    /// Why the review of this result cannot go on by itself.
    pub(crate) failure: Option<(Commit, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct VerdictRecord {
    pub(crate) commit: Commit,
    pub(crate) verdict: ReviewVerdict,
    /// An agent's name, or a person's address.
    pub(crate) by: String,
    pub(crate) text: String,
}

/// What makes a task a reviewer's.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Reviewing {
    pub(crate) task: TaskId,
    pub(crate) agent: String,
    pub(crate) change: Change,
    pub(crate) verdict: Option<ReviewVerdict>,
}

impl ReviewRecord {
    pub(crate) fn verdict_on(&self, commit: &Commit) -> Option<&VerdictRecord> {
        self.latest.as_ref().filter(|it| it.commit == *commit)
    }
}
