//! `towline clean`: removing what a task that has landed or been dropped has left in a repository.

use towline_proto::git::is_within;
use towline_proto::landing::{Cleanup, LandingAnswer, UsedWorktree, dropped_ref, pull_ref};
use towline_proto::records::{LeftOut, Leftover, LeftoverKind};
use towline_proto::transfer::{Commit, Work, plain_name};

use super::command::Git;
use super::notes::WorktreeNote;
use super::register::Made;
use super::removal::Occupant;
use super::session::Session;
use super::snapshot;
use crate::prelude::*;

struct Cleaning<'a> {
    session: &'a Session<'a>,
    asked: &'a Cleanup,
    git: Git,
    removed: Vec<Leftover>,
    kept: Vec<Leftover>,
    /// That of the work in the last worktree.
    base: Option<Commit>,
}

impl Session<'_> {
    pub(crate) async fn clean(&self, asked: &Cleanup, occupants: &[Occupant]) -> Result<LandingAnswer> {
        let git = self.git(&asked.repo).slow().by_towline();
        let mut cleaning =
            Cleaning { session: self, asked, git, removed: Vec::new(), kept: Vec::new(), base: None };
        let mut work = None;
        if Path::new(&asked.repo).exists() {
            for used in &asked.worktrees {
                if let Err(error) = cleaning.worktree(used, occupants).await {
                    cleaning
                        .kept
                        .push(Leftover::new(LeftoverKind::Worktree, &used.path).because(error.message));
                }
            }
            work = cleaning.refs().await?;
        }
        Ok(LandingAnswer::Cleaned { removed: cleaning.removed, kept: cleaning.kept, work })
    }
}

impl Cleaning<'_> {
    async fn change(&self, arguments: &[&str]) -> Result<()> {
        if self.asked.dry_run { Ok(()) } else { self.git.run(arguments).await.map(drop) }
    }

    /// The error says why it stays.
    async fn worktree(&mut self, used: &UsedWorktree, occupants: &[Occupant]) -> Result<()> {
        let (session, Cleanup { task, keeps_result, dry_run, .. }) = (self.session, self.asked);
        let Some(made) = session.register().await?.by_key(used.launch.as_str()).cloned() else {
            return Ok(());
        };
        let listing = self.git.run(&["worktree", "list", "--porcelain"]).await?;
        let listed = Vec::from_iter(listing.lines().filter_map(|line| line.strip_prefix("worktree ")));
        let mut held = None;
        if Path::new(&made.path).exists() {
            session.require_unused(&made.path, Some(&made.key), occupants.to_vec()).await?;
            if listed.iter().any(|other| *other != made.path && is_within(other, &made.path)) {
                return Err(Error::new(Code::WorktreeHasWork, "another worktree is inside it"));
            }
            held = self.own_work(used).await?;
        }
        if let Some(commit) = held.as_ref().or(used.seen.as_ref()).filter(|_| *keeps_result) {
            self.change(&["update-ref", "--no-deref", &dropped_ref(task), commit.as_str()]).await?;
        }

        let _changing = session.worktrees.changing.lock().await;
        if listed.contains(&made.path.as_str()) {
            self.change(&["worktree", "remove", "--force", "--", &made.path]).await?;
            self.removed.push(Leftover::new(LeftoverKind::Worktree, &made.path));
        }
        self.own_branch(&made, held.as_ref().or(used.seen.as_ref())).await?;
        if !dry_run {
            session.register().await?.set(&made.path, None).await?;
            session.remove_note::<WorktreeNote>(&made.path).await;
            session.remove_baseline(used.depot.folder.as_ref(), task).await;
        }
        Ok(())
    }

    /// What the worktree holds, if that is only what its worker left there.
    async fn own_work(&mut self, used: &UsedWorktree) -> Result<Option<Commit>> {
        let Some(work) = self.session.work(&used.depot, Some(&self.asked.task)).await? else {
            return Ok(None);
        };
        let has_work = |why| Err(Error::new(Code::WorktreeHasWork, why));
        if work.is_partial {
            return has_work(format!("no commit has {}", LeftOut::listed(&work.left_out)));
        }
        if let Some(seen) = used.seen.as_ref().filter(|seen| **seen != work.commit) {
            let changed = self.git.changed(seen.as_str(), work.commit.as_str()).await?;
            if let Some(first) = changed.first() {
                return has_work(format!(
                    "files such as {first} were changed after its worker's last report"
                ));
            }
        }
        self.base = work.base;
        Ok(Some(work.commit))
    }

    async fn own_branch(&mut self, made: &Made, held: Option<&Commit>) -> Result<()> {
        let Some(at) = self.git.commit(&format!("refs/heads/{}", made.branch)).await? else { return Ok(()) };
        if at == made.base || self.git.is_ancestor(&at, held.map_or(&made.base, Commit::as_str)).await? {
            self.branch(&made.branch).await;
        } else {
            let branch = Leftover::new(LeftoverKind::Branch, &made.branch);
            self.kept.push(branch.because("it has commits that are not the task's"));
        }
        Ok(())
    }

    /// Git refuses one that is checked out.
    async fn branch(&mut self, name: &str) {
        let branch = Leftover::new(LeftoverKind::Branch, name);
        match self.change(&["branch", "--quiet", "-D", "--", name]).await {
            Ok(()) => self.removed.push(branch),
            Err(error) => self.kept.push(branch.because(error.message)),
        }
    }

    /// Deletes the task's snapshots and what `worktree fetch` made of it. Gives the result that stays fetchable.
    async fn refs(&mut self) -> Result<Option<Work>> {
        let Cleanup { task, repo, dispatches, results, keeps_result, dry_run, .. } = self.asked;
        let (dropped, fetched) = (dropped_ref(task), "refs/towline/fetched/");
        let mut patterns =
            Vec::from_iter(dispatches.iter().map(|id| format!("{fetched}{}", plain_name(id.as_str()))));
        patterns.push(pull_ref(task));
        // The next look at a worktree that stays needs its snapshots.
        if self.kept.iter().all(|it| it.kind != LeftoverKind::Worktree) {
            patterns.push(snapshot::refs_of(Some(task)));
            // An older relay kept them under no task.
            patterns.extend(results.iter().map(|commit| format!("{}/{commit}", snapshot::refs_of(None))));
        }
        let list = [
            "for-each-ref",
            "--format=%(refname) %(objectname)",
            "refs/heads/towline*",
            "refs/heads/towline*/**",
        ];
        let list = list.into_iter().chain([&dropped].into_iter().chain(&patterns).map(String::as_str));
        let listed = self.git.run(&Vec::from_iter(list)).await?;
        let refs = BTreeMap::from_iter(listed.lines().filter_map(|line| line.split_once(' ')));

        let mut last = refs.get(dropped.as_str()).map(|id| Commit::try_from(id.to_string())).transpose()?;
        // Its worktree may have been removed before.
        if let Some(result) = results.last().filter(|_| *keeps_result && last.is_none())
            && self.git.commit(result.as_str()).await?.is_some()
        {
            self.change(&["update-ref", "--no-deref", &dropped, result.as_str()]).await?;
            last = Some(result.clone());
        }
        let mut deletions = String::new();
        for (name, id) in refs.iter().filter(|(name, _)| name.starts_with("refs/towline/")) {
            if *name == dropped && *keeps_result {
                continue;
            }
            if let Some((_, leaf)) = name.strip_prefix(fetched).and_then(|rest| rest.split_once('/')) {
                let branches = ["towline/", "towline-"].map(|prefix| format!("{prefix}{leaf}"));
                // One that is anywhere else has become the user's.
                for branch in
                    branches.iter().filter(|it| refs.get(format!("refs/heads/{it}").as_str()) == Some(id))
                {
                    self.branch(branch).await;
                }
                if self.kept.iter().any(|it| branches.contains(&it.name)) {
                    continue;
                }
            }
            deletions += &format!("delete {name} {id}\n");
            self.removed.push(Leftover::new(LeftoverKind::Ref, *name));
        }
        if !deletions.is_empty() && !dry_run {
            self.git.feed(&["update-ref", "--no-deref", "--stdin"], deletions.as_bytes()).await?;
        }
        Ok(last
            .filter(|_| *keeps_result)
            .map(|commit| Work { base: self.base.clone(), ..Work::of(repo, commit) }))
    }
}
