//! What the parts of this room share.

use std::collections::BTreeMap;
use std::time::Duration;

use towline_proto::github::{GithubConfig, RepoName};

use crate::prelude::*;
use crate::records::{events, launches, machines};

/// What the core holds of GitHub only in memory.
#[derive(Clone, Default)]
pub(crate) struct Github {
    pub(crate) repos: BTreeMap<RepoName, Schedule>,
    /// By the number of the probe: whether it found its pull request.
    pub(crate) probes: BTreeMap<u64, Result<(), ForgeFailure>>,
}

#[derive(Clone)]
pub(crate) struct Schedule {
    /// None while a poll is out.
    pub(crate) poll_at: Option<Time>,
    pub(crate) posting: Posting,
    pub(crate) polled_at: Option<Time>,
    pub(crate) poll_error: Option<String>,
    pub(crate) post_error: Option<String>,
    /// Counts on, so that they take turns.
    pub(crate) pulls_read: usize,
}

impl Github {
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.repos.values().flat_map(|repo| [repo.poll_at, repo.posting.due()]).flatten().min()
    }

    /// Moves every request with the clock, so that each is due as soon as it was.
    pub(crate) fn set_back(&mut self, by: Duration) {
        for schedule in self.repos.values_mut() {
            schedule.poll_at = schedule.poll_at.map(|at| at - by);
            if let Posting::Due(at) = &mut schedule.posting {
                *at = *at - by;
            }
        }
    }
}

pub(crate) fn watching<'a>(cx: &'a Cx, repo: &RepoName) -> Result<&'a GithubConfig> {
    cx.host.config.github.as_ref().filter(|config| config.repo(repo).is_some()).ok_or_else(|| {
        Error::new(Code::InvalidConfig, format!("{repo} is no longer in the host's config.toml"))
    })
}

pub(crate) fn log(cx: &mut Cx, kind: EventKind, run: Option<&RunId>, data: Value) -> Result<()> {
    let host = machines::host(cx)?;
    events::log(cx, &host, kind, run, data)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Posting {
    Idle,
    Due(Time),
    Out,
}

impl Posting {
    pub(crate) fn due(self) -> Option<Time> {
        if let Self::Due(at) = self { Some(at) } else { None }
    }
}

/// A name has no process to end, so it is always there for its mail.
pub(crate) fn has_coordinator(cx: &Cx, run: &RunRecord) -> Result<bool> {
    let Some(actor) = ACTORS.get(cx.tx, &run.coordinator)? else { return Ok(false) };
    let ended = launches::of(cx, &actor)?.is_some_and(|launch| launch.has_ended());
    Ok(!ended && MACHINES.get(cx.tx, &actor.machine)?.is_some())
}
