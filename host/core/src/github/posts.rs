//! Comments that wait to be posted, in order for each repository.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use towline_proto::forge::MARKER;
use towline_proto::github::{GithubConfig, RepoName};
use towline_proto::store::Direction;

use super::state::{self, Github, Posting, log, watching};
use crate::calls::waits;
use crate::mail::{Draft, messages, recipients};
use crate::prelude::*;
use crate::records::machines::host;

/// A retry key is any text, and must not end the marker.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// GitHub's limit in characters, which the marker counts towards.
const LONGEST: usize = 65_536;
/// GitHub ends a request after ten seconds, so by then a post that was cut off is there or never will be.
const SETTLING: Duration = Duration::from_secs(12);
/// How far apart the host's clock and GitHub's may be.
const SKEW: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) fn waiting(cx: &Cx, repo: &RepoName) -> Result<usize> {
    Ok(UNPOSTED.within(repo).all(cx.tx)?.len())
}

pub(crate) fn after_restart(cx: &Cx, repo: &RepoName) -> Result<Posting> {
    Ok(if waiting(cx, repo)? == 0 { Posting::Idle } else { Posting::Due(cx.now + SETTLING) })
}

pub(crate) fn topic(id: Seq) -> String {
    format!("github-post-{id}")
}

pub(crate) fn queue(cx: &mut Cx, thread: &Thread, number: u64, request: &str, text: &str) -> Result<Seq> {
    watching(cx, &thread.repo)?;
    if text.trim().is_empty() {
        return Err(Error::invalid("the comment is empty"));
    }
    // Request ids repeat between callers, and can be guessed.
    let marker = format!("{MARKER}{} post={:032x} -->", utf8_percent_encode(request, ESCAPED), cx.random());
    // At the end, an unclosed code fence would show it.
    let body = format!("{marker}\n\n{text}");
    let (length, room) = (text.chars().count(), LONGEST - (body.len() - text.len()));
    if length > room {
        let message = format!(
            "the comment is {length} characters; GitHub's limit is {LONGEST}, which leaves {room} beside the marker"
        );
        return Err(Error::invalid(message).next("Shorten it, or post it in parts"));
    }
    let id = cx.next_seq()?;
    let record = PostRecord { run: thread.run.clone(), repo: thread.repo.clone(), number, outcome: None };
    POSTS.put(cx.tx, id, &record);
    UNPOSTED.put(cx.tx, In(&thread.repo, id), &Unposted { number, marker, body, at: cx.now });
    if let Some(schedule) = cx.host.memory.get_mut::<Github>().repos.get_mut(&thread.repo)
        && schedule.posting == Posting::Idle
    {
        schedule.posting = Posting::Due(cx.now);
    }
    Ok(id)
}

pub(crate) fn send_due(cx: &mut Cx, config: &GithubConfig, repo: &RepoName) -> Result<()> {
    let Some(schedule) = cx.host.memory.get_mut::<Github>().repos.get_mut(repo) else { return Ok(()) };
    if schedule.posting.due().is_none_or(|at| at > cx.now) {
        return Ok(());
    }
    let next = UNPOSTED.within(repo).after(cx.tx, None, Direction::Ascending, 1)?.pop();
    schedule.posting = if next.is_some() { Posting::Out } else { Posting::Idle };
    if let Some((Seq(id), Unposted { number, marker, body, at })) = next {
        let (api_url, repo, since) = (config.api_url.clone(), repo.clone(), at - SKEW);
        let post = Post { id, api_url, repo, number, marker, body, since };
        cx.output(Output::Github(GithubRequest::Post(post)));
    }
    Ok(())
}

pub(crate) fn conclude(
    cx: &mut Cx,
    repo: &RepoName,
    id: u64,
    url: Result<String, ForgeFailure>,
) -> Result<()> {
    let is_over = url.as_ref().err().is_none_or(|failure| failure.is_final);
    let outcome = url.map_err(|failure| one_line(&failure.message, 500));
    if let Some(schedule) = cx.host.memory.get_mut::<Github>().repos.get_mut(repo) {
        schedule.posting = Posting::Due(if is_over { cx.now } else { cx.now + SETTLING });
        schedule.post_error = outcome.clone().err().filter(|_| !is_over);
    }
    let id = Seq(id);
    let Some(mut post) = POSTS.get(cx.tx, id)?.filter(|post| is_over && post.outcome.is_none()) else {
        return Ok(());
    };
    match &outcome {
        Ok(url) => log(cx, EventKind::GithubPosted, Some(&post.run), json!({"url": url}))?,
        Err(why) => {
            log(cx, EventKind::GithubPostRefused, Some(&post.run), json!({"error": why}))?;
            if !waits::is_watched(cx, topic(id)) {
                give_back(cx, id, &post, why)?;
            }
        }
    }
    post.outcome = Some(outcome);
    POSTS.put(cx.tx, id, &post);
    UNPOSTED.delete(cx.tx, In(repo, id));
    cx.changed(topic(id));
    Ok(())
}

/// Mails a refused comment to a coordinator who no longer waits for it.
fn give_back(cx: &mut Cx, id: Seq, post: &PostRecord, why: &str) -> Result<()> {
    let Some(run) = RUNS.get(cx.tx, &post.run)? else { return Ok(()) };
    // Mail would resume one that has ended, outside the budget.
    if !state::has_coordinator(cx, &run)? {
        return Ok(());
    }
    let Unposted { marker, body, .. } = UNPOSTED.linked(cx.tx, In(&post.repo, id))?;
    let draft = Draft {
        subject: format!("A comment on {}#{} was not posted", post.repo, post.number),
        body: format!("{why}\n\nIt said:{}", body.strip_prefix(&marker).unwrap_or(&body)),
        ..Draft::notice(host(cx)?.origin(), MessageType::Escalation)
    };
    messages::post(cx, draft, recipients::run(&run)).map(drop)
}

/// What has become of a post. GitHub's refusal is the error.
pub(crate) fn view(cx: &Cx, id: Seq) -> Result<CommentReply> {
    let PostRecord { run, repo, number, outcome } = POSTS.linked(cx.tx, id)?;
    let url = outcome.transpose().map_err(|why| Error::new(Code::GithubFailed, why))?;
    let state = if url.is_some() { PostState::Posted } else { PostState::Waiting };
    Ok(CommentReply { run_id: run, repo: repo.to_string(), number, state, url })
}
