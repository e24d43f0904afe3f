//! What is kept of GitHub.

use serde::{Deserialize, Serialize};
use towline_proto::github::RepoName;
use towline_proto::{LaunchId, MessageId, Result, RunId, Time};

use super::actor::ActorId;

/// Stored, as a [`Remark`] is: a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub author: Option<String>,
    pub url: String,
}

/// One thing that was said or done on GitHub.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub kind: RemarkKind,
    /// GitHub's, unique within its kind.
    pub id: u64,
    /// Of the issue or pull request.
    pub number: u64,
    pub author: Option<String>,
    pub url: String,
    pub body: String,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemarkKind {
    /// The issue's own text.
    Issue,
    Comment,
    /// Of the issue to the bot.
    Assignment,
    Review,
    ReviewComment,
    FailedCheck,
    FailedStatus,
    Merge,
}

impl RemarkKind {
    pub(crate) fn is_by_a_person(self) -> bool {
        !matches!(self, Self::FailedCheck | Self::FailedStatus | Self::Merge)
    }

    /// It is part of a claim's key, so a released word never changes.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Issue => "issue",
            Self::Comment => "comment",
            Self::Assignment => "assignment",
            Self::Review => "review",
            Self::ReviewComment => "review comment",
            Self::FailedCheck => "failed check",
            Self::FailedStatus => "failed status",
            Self::Merge => "merge",
        }
    }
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
    pub(crate) pull: Option<u64>,
    /// The latest chat that was started for it, and its launch until that has started or failed.
    pub(crate) chat: ActorId,
    pub(crate) starting: Option<LaunchId>,
    /// Coordinators that have started or are starting: the first, and one for each revival.
    pub(crate) lives: u32,
    pub(crate) failed_starts: u32,
    pub(crate) last_failure: Option<String>,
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
