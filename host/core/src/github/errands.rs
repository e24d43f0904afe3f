//! What the core wants of GitHub, and what comes of it.

use serde::{Deserialize, Serialize};
use towline_proto::Time;
use towline_proto::github::{GithubConfig, RepoName};

#[derive(Debug)]
pub enum Errand {
    Poll(Poll),
    Post(Post),
    /// Find out whether a pull request exists.
    Probe {
        id: u64,
        api_url: String,
        repo: RepoName,
        number: u64,
    },
}

#[derive(Debug)]
pub struct Poll {
    pub config: GithubConfig,
    pub repo: RepoName,
    /// Read the issues' news after this, and everything on `pulls`.
    pub since: Time,
    pub pulls: Vec<u64>,
}

/// Post `body`, unless a comment made after `since` starts with `marker`.
#[derive(Debug)]
pub struct Post {
    pub id: u64,
    pub api_url: String,
    pub repo: RepoName,
    pub number: u64,
    pub marker: String,
    pub body: String,
    pub since: Time,
}

#[derive(Debug)]
pub enum Finding {
    Polled { repo: RepoName, polled: Result<Polled, Failure> },
    Posted { repo: RepoName, id: u64, url: Result<String, Failure> },
    Probed { id: u64, found: Result<(), Failure> },
}

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    /// GitHub turned down this very request, and would again.
    pub is_final: bool,
}

#[derive(Debug)]
pub struct Polled {
    /// When the poll began, by GitHub's clock and by the host's.
    pub their_time: Time,
    pub our_time: Time,
    /// The latest change that it saw to any issue or comment.
    pub latest: Option<Time>,
    /// They may repeat, within a poll and across polls.
    pub remarks: Vec<(Subject, Remark)>,
    /// Why a part of some pull request could not be read.
    pub gap: Option<String>,
}

#[derive(Debug)]
pub enum Subject {
    Issue(std::sync::Arc<Issue>),
    Pull(u64),
}

/// Stored, as a [`Remark`] is: a new field needs a default.
#[derive(Debug, Serialize, Deserialize)]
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
    pub kind: Kind,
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
pub enum Kind {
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

impl Kind {
    /// It is part of a claim's key, so a released word never changes.
    pub(super) fn word(self) -> &'static str {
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
