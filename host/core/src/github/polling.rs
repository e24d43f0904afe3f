//! When each repository is polled, and what is done with the answers.

use std::time::Duration;

use towline_proto::github::RepoName;

use super::state::{self, Github, Schedule};
use super::{intake, posts, threads};
use crate::auth::{Caller, access};
use crate::calls::waits;
use crate::prelude::*;

/// How many pull requests are read in each period, for one repository or by one machine, however many are open.
pub(crate) const READS: u32 = 5;

/// Brings the watched repositories in line with the config.
pub(crate) fn configure(cx: &mut Cx) -> Result<()> {
    let config = cx.host.config.github.clone();
    intake::watch_only(cx, config.as_ref())?;
    let mut earlier = std::mem::take(&mut cx.memory_mut::<Github>().repos);
    for name in config.iter().flat_map(|config| &config.repos).map(|repo| &repo.name) {
        let mut schedule = match earlier.remove(name) {
            Some(schedule) => schedule,
            None => Schedule {
                poll_at: Some(cx.now),
                posting: posts::after_restart(cx, name)?,
                polled_at: None,
                poll_error: None,
                post_error: None,
                pulls_read: 0,
            },
        };
        schedule.poll_at = schedule.poll_at.map(|_| cx.now);
        cx.memory_mut::<Github>().repos.entry(name.clone()).or_insert(schedule);
    }
    Ok(())
}

/// Sends the requests that are due.
pub(crate) fn tick(cx: &mut Cx) -> Result<()> {
    let now = cx.now;
    let Some(config) = cx.host.config.github.clone() else { return Ok(()) };
    for name in Vec::from_iter(cx.memory::<Github>().repos.keys().cloned()) {
        posts::send_due(cx, &config, &name)?;
        let schedule = cx.memory_mut::<Github>().repos.get_mut(&name);
        if schedule.and_then(|schedule| schedule.poll_at.take_if(|at| *at <= now)).is_some() {
            let all = threads::pulls(cx, &name)?;
            let count = all.len().min(READS as usize);
            let read = cx.memory_mut::<Github>().repos.get_mut(&name).map_or(0, |it| {
                it.pulls_read += count;
                it.pulls_read - count
            });
            let poll = Poll {
                since: intake::since(cx, &name)?,
                pulls: (read..read + count).map(|at| all[at % all.len()]).collect(),
                config: config.clone(),
                repo: name,
            };
            cx.output(Output::Github(GithubRequest::Poll(poll)));
        }
    }
    Ok(())
}

pub(crate) fn receive(cx: &mut Cx, finding: GithubResponse) -> Result<()> {
    match finding {
        GithubResponse::Polled { repo, polled } => conclude_poll(cx, &repo, polled),
        GithubResponse::Posted { repo, id, url } => posts::conclude(cx, &repo, id, url),
        GithubResponse::Probed { id, found } => {
            let topic = probe_topic(id);
            if waits::is_watched(cx, &topic) {
                cx.memory_mut::<Github>().probes.insert(id, found);
                cx.changed(topic);
            }
            Ok(())
        }
    }
}

fn conclude_poll(cx: &mut Cx, name: &RepoName, polled: Result<Polled, ForgeFailure>) -> Result<()> {
    let Some(config) = cx.host.config.github.clone() else { return Ok(()) };
    let Some(repo) = config.repo(name) else { return Ok(()) };
    let answered = polled.is_ok();
    let error = match polled {
        Ok(polled) => intake::take(cx, &config, repo, polled)?,
        Err(failure) => Some(failure.message),
    };
    threads::route_all(cx, &config, repo)?;
    if let Some(schedule) = cx.host.memory.get_mut::<Github>().repos.get_mut(name) {
        schedule.poll_at = Some(cx.now + Duration::from_secs(config.poll_seconds.get().into()));
        schedule.polled_at = answered.then_some(cx.now).or(schedule.polled_at);
        schedule.poll_error = error.map(|error| one_line(&error, 500));
    }
    Ok(())
}

pub(crate) fn probe_topic(id: u64) -> String {
    format!("github-probe-{id}")
}

/// Asks whether a pull request exists. The answer is a change to [`probe_topic`].
pub(crate) fn probe(cx: &mut Cx, id: u64, repo: &RepoName, number: u64) -> Result<()> {
    let api_url = state::watching(cx, repo)?.api_url.clone();
    cx.output(Output::Github(GithubRequest::Probe { id, api_url, repo: repo.clone(), number }));
    Ok(())
}

pub(crate) fn probed(cx: &mut Cx, id: u64) -> Option<Result<(), ForgeFailure>> {
    cx.memory_mut::<Github>().probes.remove(&id)
}

pub(crate) fn status(cx: &Cx, caller: &Caller) -> Result<Vec<WatchedRepo>> {
    let shown = cx.memory::<Github>().repos.iter().filter(|_| access::acts_for(caller, &MemberId::first()));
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
