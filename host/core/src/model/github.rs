//! What is kept of GitHub.

use serde::{Deserialize, Serialize};
use towline_proto::github::RepoName;
use towline_proto::{LaunchId, MessageId, Result, RunId, Time};

use super::actor::ActorId;

/// It is stored, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub author: Option<String>,
    pub url: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RepoWatch {
    pub(crate) repo: RepoName,
    pub(crate) api_url: String,
    /// A restored store has lost its latest claims, so it starts a new watch.
    pub(crate) epoch: u64,
    /// By the host's clock.
    pub(crate) turned_on: Time,
    /// None until GitHub has answered.
    pub(crate) marks: Option<Marks>,
}

/// By GitHub's clock.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// Whatever was made before this is history.
    pub(crate) start: Time,
    /// It moves only on news, so that a quiet repository's requests stay the same and cost nothing.
    pub(crate) read_to: Time,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PostRecord {
    pub(crate) run: RunId,
    pub(crate) repo: RepoName,
    pub(crate) number: u64,
    /// Its URL, or why GitHub refused it.
    pub(crate) outcome: Option<Result<String, String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Unposted {
    pub(crate) number: u64,
    pub(crate) marker: String,
    pub(crate) body: String,
    pub(crate) at: Time,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Thread {
    pub(crate) run: RunId,
    pub(crate) repo: RepoName,
    pub(crate) issue: u64,
    /// The one that was attached last.
    pub(crate) pull: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier_pulls: Vec<u64>,
    /// The latest chat that was started for it, and its launch until that has started or failed.
    pub(crate) chat: ActorId,
    pub(crate) starting: Option<LaunchId>,
    /// Coordinators that have started or are starting: the first, and one for each revival.
    pub(crate) lives: u32,
    /// The latest one was started only for a merge, and is not among them.
    #[serde(default)]
    pub(crate) is_uncounted: bool,
    pub(crate) failed_starts: u32,
    pub(crate) last_failure: Option<String>,
}

impl Thread {
    pub(crate) fn pulls(&self) -> Vec<u64> {
        self.earlier_pulls.iter().chain(&self.pull).copied().collect()
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RemarkState {
    New,
    /// In the prompt of the launch that is starting.
    Prompt,
    Mail(MessageId),
    /// Shown in `pending`, with this reason.
    Held(String),
}
