use towline_proto::calls::*;

use super::{Verb, ids, or_blank};
use crate::commands::Topic;
use crate::output::{Page, quoted};

fn details(worktree: &Worktree, page: &mut Page) {
    page.fields([
        ("Id", worktree.id.clone()),
        ("Branch", or_blank(&worktree.branch)),
        ("Commit", format!("{:.12}", or_blank(&worktree.head))),
    ]);
}

impl Verb for RepoAdd {
    const TOPIC: Topic = Topic::Worktrees;

    fn render(&self, RepoReply { repo }: &RepoReply, page: &mut Page) {
        let kind = if repo.is_git { "repository" } else { "plain folder" };
        page.line(format!("Added the {kind} {} on {}", repo.path, repo.machine));
        page.fields([
            ("Id", repo.id.clone()),
            ("Origin", or_blank(&repo.origin)),
            ("Setup", or_blank(&repo.setup)),
        ]);
        if repo.origin.is_none() {
            page.line(format!(
                "It has no origin; from other machines, name it with --repo {}",
                quoted(&repo.name)
            ));
        }
    }

    fn ids(reply: &RepoReply) -> Option<Vec<String>> {
        ids([&reply.repo.id])
    }
}

impl Verb for RepoList {
    const TOPIC: Topic = Topic::Worktrees;

    fn render(&self, reply: &RepoListReply, page: &mut Page) {
        let rows = reply.repos.iter().map(|repo| {
            let origin = if repo.added { or_blank(&repo.origin) } else { "(not added)".to_owned() };
            [repo.id.clone(), repo.machine.to_string(), repo.path.clone(), origin]
        });
        page.table(
            ["REPO", "MACHINE", "FOLDER", "ORIGIN"],
            rows,
            "No repositories. Add one: towline repo add .",
        );
        page.more(&reply.next_cursor);
    }

    fn ids(reply: &RepoListReply) -> Option<Vec<String>> {
        ids(reply.repos.iter().map(|repo| &repo.id))
    }
}

impl Verb for WorktreeCreate {
    const TOPIC: Topic = Topic::Worktrees;

    fn render(&self, WorktreeReply { worktree }: &WorktreeReply, page: &mut Page) {
        page.line(format!("Made {} on {}", worktree.path, worktree.machine));
        details(worktree, page);
        page.next(
            "Work there",
            format!("terminal create --worktree {}", quoted(&format!("id:{}", worktree.id))),
        );
    }

    fn ids(reply: &WorktreeReply) -> Option<Vec<String>> {
        ids([&reply.worktree.id])
    }
}

impl Verb for WorktreeList {
    const TOPIC: Topic = Topic::Worktrees;

    fn render(&self, reply: &WorktreeListReply, page: &mut Page) {
        let rows = reply.worktrees.iter().map(|worktree| {
            [or_blank(&worktree.branch), format!("{:.12}", or_blank(&worktree.head)), worktree.id.clone()]
        });
        page.table(
            ["BRANCH", "COMMIT", "WORKTREE"],
            rows,
            "No worktrees. Add a repository: towline repo add PATH",
        );
        reply.unreadable.iter().for_each(|why| page.aside(format!("warning: {why}")));
        page.more(&reply.next_cursor);
    }

    fn ids(reply: &WorktreeListReply) -> Option<Vec<String>> {
        ids(reply.worktrees.iter().map(|worktree| &worktree.id))
    }
}

impl Verb for WorktreeCurrent {
    const TOPIC: Topic = Topic::Worktrees;

    fn render(&self, WorktreeReply { worktree }: &WorktreeReply, page: &mut Page) {
        page.line(format!("{} on {}", worktree.path, worktree.machine));
        details(worktree, page);
    }

    fn ids(reply: &WorktreeReply) -> Option<Vec<String>> {
        ids([&reply.worktree.id])
    }
}

impl Verb for WorktreeRm {
    const TOPIC: Topic = Topic::Worktrees;

    fn render(&self, WorktreeReply { worktree }: &WorktreeReply, page: &mut Page) {
        page.line(format!("Removed {} on {}", worktree.path, worktree.machine));
        details(worktree, page);
    }
}
