use crate::prelude::*;
use crate::verb::Ids;

fn commented(CommentReply { repo, number, url, .. }: &CommentReply, page: &mut Page) {
    page.line(match url {
        Some(url) => format!("Posted {url}"),
        None => format!("Waiting: the host posts it on {repo}#{number} once it can. Do not send it again"),
    });
}

impl Verb for CommentIssue {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(&reply.url));

    fn render(&self, reply: &CommentReply, page: &mut Page) {
        commented(reply, page);
    }
}

impl Verb for CommentPr {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(&reply.url));

    fn render(&self, reply: &CommentReply, page: &mut Page) {
        commented(reply, page);
    }
}

impl Verb for RunLink {
    fn render(&self, reply: &RunLinkReply, page: &mut Page) {
        page.line(format!("Attached {}#{} to {}", reply.repo, reply.pr, reply.run_id));
    }
}

pub(crate) fn table(repos: &[WatchedRepo], page: &mut Page) {
    if repos.is_empty() {
        return;
    }
    let rows = repos.iter().map(|repo| {
        let polled = repo.polled_at.map(|at| format!("{} ago", age(at)));
        let waiting = repo.waiting_posts.to_string();
        [repo.name.clone(), repo.state.to_string(), or_blank(&polled), waiting, or_blank(&repo.last_error)]
    });
    page.gap();
    page.table(["GITHUB", "STATE", "POLLED", "UNPOSTED", "ERROR"], rows, "");
}

pub(crate) fn held(comment: &HeldComment, page: &mut Page) {
    let author = comment.author.as_deref().unwrap_or("GitHub");
    page.line(format!("{}  outside text from {author}, {} ago", comment.url, age(comment.created_at)));
    page.block(&comment.body);
    let take = page.command(format!("run-use --id {}", comment.run_id));
    page.fields([("Held", comment.reason.clone()), ("Take the run", take)]);
}
