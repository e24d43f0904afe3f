//! All that Towline asks of a forge such as GitHub about a pull request, and what it hears.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::github::{Login, RepoName};

/// The start of each branch that Towline pushes for a pull request.
pub const BRANCH_PREFIX: &str = "towline/";
/// The start of each comment that Towline posts.
pub const MARKER: &str = "<!-- towline request=";

/// It is put to the machine that has the user's checkout. That machine finds the repository from the checkout's remotes,
/// and has the token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ForgeQuery {
    /// [`ForgeAnswer::Opened`], with the pull request that `head` has already if there is one. One that is closed
    /// counts only if it is the `known` one, or was merged.
    Open { head: String, known: Option<u64>, title: String, body: String },
    /// [`ForgeAnswer::News`].
    Read(Reading),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// If it is given, the checkout's must be the same.
    pub repo: Option<RepoName>,
    pub number: u64,
    /// The logins that are heard besides the token's own.
    pub allow: Vec<Login>,
    /// The keys of the remarks to leave out.
    pub seen: BTreeSet<String>,
    /// Each failed check is to have the end of its log, and nothing that asks for no change is wanted.
    pub is_for_worker: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ForgeAnswer {
    Opened {
        pull: Pull,
    },
    News {
        pull: Pull,
        news: PullNews,
    },
    /// It failed for a cause that tends to pass.
    Later {
        why: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    pub repo: RepoName,
    pub number: u64,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullNews {
    pub state: PullState,
    /// The commit that its branch is at.
    pub head: String,
    pub checks: ChecksState,
    pub has_conflict: bool,
    /// The failures are those of its head.
    pub remarks: Vec<Remark>,
    /// Why a part of it could not be read.
    pub gap: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullState {
    Open,
    /// With the commit that it became.
    Merged(String),
    Closed,
}

words! {
    /// The greatest stands for all of a commit's checks.
    #[derive(Default)]
    pub enum ChecksState {
        #[default]
        None = "none",
        Passed = "passed",
        Pending = "pending",
        Failed = "failed",
    }
}

#[derive(Clone, Debug)]
pub struct ForgeFailure {
    pub message: String,
    /// The forge turned down this very request, and would again.
    pub is_final: bool,
}

/// One thing that was said or done on GitHub. It is stored, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    pub fn is_by_a_person(self) -> bool {
        !matches!(self, Self::FailedCheck | Self::FailedStatus | Self::Merge)
    }

    /// It is part of a claim's key, so a released word never changes.
    pub fn word(self) -> &'static str {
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

impl Remark {
    pub fn key(&self) -> String {
        format!("{} {}", self.kind.word(), self.id)
    }

    /// The token may be an allowed person's, so the author does not tell.
    pub fn is_towlines(&self) -> bool {
        self.body.starts_with(MARKER)
    }

    /// Talk in the pull request's conversation does not, and neither does an approval.
    pub fn asks_for_work(&self) -> bool {
        let is_request = ["CHANGES_REQUESTED", "COMMENTED"].iter().any(|state| self.body.starts_with(state));
        self.is_failure()
            || self.kind == RemarkKind::ReviewComment
            || self.kind == RemarkKind::Review && is_request
    }

    pub fn is_failure(&self) -> bool {
        matches!(self.kind, RemarkKind::FailedCheck | RemarkKind::FailedStatus)
    }
}
