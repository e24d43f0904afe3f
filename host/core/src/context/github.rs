//! What the core wants of GitHub, and what comes of it.

use towline_proto::Time;
use towline_proto::forge::{ForgeFailure, Remark};
use towline_proto::github::{GithubConfig, RepoName};

use crate::model::Issue;

#[derive(Debug)]
pub enum GithubRequest {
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
pub enum GithubResponse {
    Polled { repo: RepoName, polled: Result<Polled, ForgeFailure> },
    Posted { repo: RepoName, id: u64, url: Result<String, ForgeFailure> },
    Probed { id: u64, found: Result<(), ForgeFailure> },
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
