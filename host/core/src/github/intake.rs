//! Which of a poll's remarks count. Each is claimed in the commit that acts on it.

use std::time::Duration;

use towline_proto::github::{GithubConfig, RepoConfig, RepoName};

use super::state::log;
use super::{mentions, threads};
use crate::prelude::*;

/// GitHub may list a change some time after the time that it gives it.
const OVERLAP: Duration = Duration::from_secs(5 * 60);

/// Starts and ends watches. What happens in a repository while it has none is history.
pub(crate) fn watch_only(cx: &mut Cx, config: Option<&GithubConfig>) -> Result<()> {
    for watch in GITHUB_WATCHES.whole().all(cx.tx)? {
        let wanted =
            |config: &GithubConfig| config.repo(&watch.repo).is_some() && config.api_url == watch.api_url;
        if !config.is_some_and(wanted) || watch.epoch != cx.host.restore_epoch {
            GITHUB_WATCHES.delete(cx.tx, &watch.repo);
        }
    }
    let Some(config) = config else { return Ok(()) };
    for RepoConfig { name, .. } in &config.repos {
        if GITHUB_WATCHES.get(cx.tx, name)?.is_none() {
            let (repo, api_url) = (name.clone(), config.api_url.clone());
            let watch =
                RepoWatch { repo, api_url, epoch: cx.host.restore_epoch, turned_on: cx.now, marks: None };
            GITHUB_WATCHES.put(cx.tx, name, &watch);
        }
    }
    Ok(())
}

pub(crate) fn since(cx: &Cx, repo: &RepoName) -> Result<Time> {
    let watch = GITHUB_WATCHES.linked(cx.tx, repo)?;
    Ok(watch.marks.map_or(watch.turned_on, |marks| marks.read_to) - OVERLAP)
}

/// Gives what `status` should show as wrong.
pub(crate) fn take(
    cx: &mut Cx,
    config: &GithubConfig,
    repo: &RepoConfig,
    mut polled: Polled,
) -> Result<Option<String>> {
    let mut watch = GITHUB_WATCHES.linked(cx.tx, &repo.name)?;
    let is_first = watch.marks.is_none();
    let mut marks = watch.marks.unwrap_or_else(|| {
        let waited = Duration::from_secs(polled.our_time.since(watch.turned_on).as_secs());
        let start = polled.their_time - waited;
        Marks { start, read_to: start }
    });
    // While no coordinator can be ordered, what would start one stays unclaimed and is read again.
    let unable = threads::plan(cx, repo).err().map(|error| error.message);

    polled.remarks.sort_by_key(|(_, remark)| (remark.at, remark.kind != RemarkKind::Issue, remark.id));
    for (subject, remark) in polled.remarks {
        let claim = In(In(&repo.name, remark.kind.word()), remark.id);
        if remark.is_towlines() || GITHUB_CLAIMS.get(cx.tx, &claim)?.is_some() {
            continue;
        }
        match subject {
            Subject::Pull(number) => match threads::of_pull(cx, &repo.name, number)? {
                Some(thread) if is_news(config, &remark) => thread.add(cx, &remark)?,
                _ => continue,
            },
            Subject::Issue(_) if remark.at < marks.start || !calls(config, &remark) => continue,
            // GitHub's times are whole seconds. Of the first second, what was already there is history.
            Subject::Issue(_) if is_first && remark.at == marks.start => {}
            Subject::Issue(_) if !is_allowed(config, &remark) => {
                let data = json!({"author": remark.author, "url": remark.url});
                log(cx, EventKind::GithubNotAllowed, None, data)?;
            }
            Subject::Issue(issue) => match threads::of_issue(cx, &repo.name, issue.number)? {
                Some(_) if remark.kind == RemarkKind::Assignment => {}
                Some(thread) => thread.add(cx, &remark)?,
                None if unable.is_some() => continue,
                None => threads::open(cx, repo, &issue, &remark)?,
            },
        }
        GITHUB_CLAIMS.put(cx.tx, claim, &cx.now);
    }

    // The first poll asked by the host's clock. A change made during a poll may be in only some of its lists.
    if let Some(latest) = polled.latest.filter(|_| !is_first && unable.is_none()) {
        marks.read_to = marks.read_to.max(latest.min(polled.their_time));
    }
    if watch.marks.replace(marks) != Some(marks) {
        GITHUB_WATCHES.put(cx.tx, &repo.name, &watch);
    }
    Ok(unable.or(polled.gap))
}

fn calls(config: &GithubConfig, remark: &Remark) -> bool {
    remark.kind == RemarkKind::Assignment
        || config.bot.as_ref().is_some_and(|bot| mentions::mentions(&remark.body, bot))
}

fn is_allowed(config: &GithubConfig, remark: &Remark) -> bool {
    remark.author.as_deref().is_some_and(|author| config.allows(author))
}

/// On an attached pull request, nothing needs a mention.
fn is_news(config: &GithubConfig, remark: &Remark) -> bool {
    !remark.kind.is_by_a_person() || is_allowed(config, remark)
}
