//! Runs for GitHub issues. The core decides, and sends [`Errand`]s for whatever GitHub must be asked;
//! each ends in a [`Finding`], and is safe to repeat.
//!
//! `intake` claims what a poll found, `threads` gets it to a coordinator, and `posts` answers.

mod errands;
mod intake;
mod mentions;
pub(super) mod posts;
mod prompt;
pub(super) mod threads;

pub use errands::{Errand, Failure, Finding, Issue, Kind, Poll, Polled, Post, Remark, Subject};

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use towline_proto::calls::{WatchState, WatchedRepo};
use towline_proto::github::{GithubConfig, RepoName};
use towline_proto::{Code, Error, Result, RunId, Time};

use super::access::{self, MemberId};
use super::caller::Caller;
use super::events;
use super::io::Output;
use super::machines::{self, MachineRecord};
use super::scope::{Cx, one_line};

/// What the core holds of GitHub only in memory.
#[derive(Default)]
pub(super) struct Github {
    repos: BTreeMap<RepoName, Schedule>,
    /// By the number of the probe: whether it found its pull request.
    probes: BTreeMap<u64, Result<(), Failure>>,
}

struct Schedule {
    /// None while a poll is out.
    poll_at: Option<Time>,
    posting: posts::Posting,
    polled_at: Option<Time>,
    poll_error: Option<String>,
    post_error: Option<String>,
}

impl Github {
    pub(super) fn deadline(&self) -> Option<Time> {
        self.repos.values().flat_map(|repo| [repo.poll_at, repo.posting.due()]).flatten().min()
    }

    /// Moves every errand with the clock, so that each is due as soon as it was.
    pub(super) fn set_back(&mut self, by: Duration) {
        for schedule in self.repos.values_mut() {
            schedule.poll_at = schedule.poll_at.map(|at| at - by);
            if let posts::Posting::Due(at) = &mut schedule.posting {
                *at = *at - by;
            }
        }
    }
}

/// Brings the watched repositories in line with the config.
pub(super) fn configure(cx: &mut Cx) -> Result<()> {
    let config = cx.live.config.github.clone();
    intake::watch_only(cx, config.as_ref())?;
    let mut earlier = std::mem::take(&mut cx.live.github.repos);
    for name in config.iter().flat_map(|config| &config.repos).map(|repo| &repo.name) {
        let mut schedule = match earlier.remove(name) {
            Some(schedule) => schedule,
            None => Schedule {
                poll_at: Some(cx.now),
                posting: posts::after_restart(cx, name)?,
                polled_at: None,
                poll_error: None,
                post_error: None,
            },
        };
        schedule.poll_at = schedule.poll_at.map(|_| cx.now);
        cx.live.github.repos.entry(name.clone()).or_insert(schedule);
    }
    Ok(())
}

/// Sends the errands that are due.
pub(super) fn tick(cx: &mut Cx) -> Result<()> {
    let now = cx.now;
    let Some(config) = cx.live.config.github.clone() else { return Ok(()) };
    for name in Vec::from_iter(cx.live.github.repos.keys().cloned()) {
        posts::send_due(cx, &config, &name)?;
        let schedule = cx.live.github.repos.get_mut(&name);
        if schedule.and_then(|schedule| schedule.poll_at.take_if(|at| *at <= now)).is_some() {
            let poll = Poll {
                since: intake::since(cx, &name)?,
                pulls: threads::pulls(cx, &name)?,
                config: config.clone(),
                repo: name,
            };
            cx.output(Output::Github(Errand::Poll(poll)));
        }
    }
    Ok(())
}

pub(super) fn hear(cx: &mut Cx, finding: Finding) -> Result<()> {
    match finding {
        Finding::Polled { repo, polled } => conclude_poll(cx, &repo, polled),
        Finding::Posted { repo, id, url } => posts::conclude(cx, &repo, id, url),
        Finding::Probed { id, found } => {
            let topic = probe_topic(id);
            if !cx.live.waits.watching(topic.clone()).is_empty() {
                cx.live.github.probes.insert(id, found);
                cx.changed(topic);
            }
            Ok(())
        }
    }
}

fn conclude_poll(cx: &mut Cx, name: &RepoName, polled: Result<Polled, Failure>) -> Result<()> {
    let Some(config) = cx.live.config.github.clone() else { return Ok(()) };
    let Some(repo) = config.repo(name) else { return Ok(()) };
    let answered = polled.is_ok();
    let error = match polled {
        Ok(polled) => intake::take(cx, &config, repo, polled)?,
        Err(failure) => Some(failure.message),
    };
    threads::route_all(cx, &config, repo)?;
    if let Some(schedule) = cx.live.github.repos.get_mut(name) {
        schedule.poll_at = Some(cx.now + Duration::from_secs(config.poll_seconds.get().into()));
        schedule.polled_at = answered.then_some(cx.now).or(schedule.polled_at);
        schedule.poll_error = error.map(|error| one_line(&error, 500));
    }
    Ok(())
}

pub(super) fn probe_topic(id: u64) -> String {
    format!("github-probe-{id}")
}

/// Asks whether a pull request exists. The answer is a change to [`probe_topic`].
pub(super) fn probe(cx: &mut Cx, id: u64, repo: &RepoName, number: u64) -> Result<()> {
    let api_url = watching(cx, repo)?.api_url.clone();
    cx.output(Output::Github(Errand::Probe { id, api_url, repo: repo.clone(), number }));
    Ok(())
}

pub(super) fn probed(cx: &mut Cx, id: u64) -> Option<Result<(), Failure>> {
    cx.live.github.probes.remove(&id)
}

fn watching<'a>(cx: &'a Cx, repo: &RepoName) -> Result<&'a GithubConfig> {
    cx.live.config.github.as_ref().filter(|config| config.repo(repo).is_some()).ok_or_else(|| {
        Error::new(Code::InvalidConfig, format!("{repo} is no longer in the host's config.toml"))
    })
}

pub(super) fn status(cx: &Cx, caller: &Caller) -> Result<Vec<WatchedRepo>> {
    let shown = cx.live.github.repos.iter().filter(|_| access::acts_for(caller, &MemberId::first()));
    let view = |(name, schedule): (&RepoName, &Schedule)| {
        let last_error = schedule.poll_error.clone().or(schedule.post_error.clone());
        let state = match (&last_error, schedule.polled_at) {
            (Some(_), _) => WatchState::Failing,
            (None, Some(_)) => WatchState::Watching,
            (None, None) => WatchState::Starting,
        };
        let (polled_at, waiting_posts) = (schedule.polled_at, posts::waiting(cx, name)?);
        Ok(WatchedRepo { name: name.to_string(), state, polled_at, last_error, waiting_posts })
    };
    shown.map(view).collect()
}

fn host(cx: &Cx) -> Result<MachineRecord> {
    let id = &cx.live.setup.machine;
    machines::get(cx, id)?.ok_or_else(|| cx.tx.fail("the host's own machine", "it is missing"))
}

fn log(cx: &mut Cx, kind: &str, run: Option<&RunId>, data: Value) -> Result<()> {
    let host = host(cx)?;
    events::log(cx, &host, kind, run, data)
}
