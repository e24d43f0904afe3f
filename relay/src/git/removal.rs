//! Removing a worktree, and what speaks against it.

use towline_proto::git::{Checkout, Tree, is_within};

use super::filters::Occasion;
use super::notes::WorktreeNote;
use super::session::Session;
use super::{locating, submodules};
use crate::prelude::*;
use crate::{blocking, locked};

/// A process that runs, or is about to.
#[derive(Clone)]
pub(crate) struct Occupant {
    pub(crate) address: String,
    /// The key of a worktree that was made for it.
    pub(crate) key: String,
    pub(crate) folder: Option<String>,
}

impl Session<'_> {
    pub(super) async fn remove(
        &self,
        repo: &str,
        path: &str,
        force: bool,
        occupants: impl FnOnce() -> Vec<Occupant>,
    ) -> Result<Checkout> {
        let _changing = self.worktrees.changing.lock().await;
        let checkout = self.locate_with_list(repo, false).await?;
        let Some(tree) = checkout.worktrees.iter().find(|tree| tree.path == path).cloned() else {
            return Err(Error::new(Code::WorktreeNotFound, format!("{repo} has no worktree at {path}")));
        };
        if path == checkout.repo {
            return Err(Error::forbidden(format!(
                "{path} is the repository itself, which Towline never removes"
            )));
        }
        let mut register = self.register().await?;
        let made = register.at(path).cloned();
        let unmerged = self.unmerged(repo, &tree).await?;
        if !force {
            self.require_unused(path, made.as_ref().map(|made| made.key.as_str()), occupants()).await?;
            self.require_nothing_lost(&checkout, path, unmerged).await?;
        }

        let exists = tokio::fs::try_exists(path).await.unwrap_or(true);
        // Unless forced, git looks at the worktree's files again, by the worktree's own config.
        let git = self.git(if exists && !force { path } else { repo }).slow();
        let git = self.filters(&git, Occasion::Plain).await?.given_to(git);
        // It refuses any worktree with submodules, which have been looked at by now.
        let forced = if force || !submodules::declared(&git, path.as_ref()).await.is_empty() {
            &["--force"][..]
        } else {
            &[]
        };
        git.run(&[&["worktree", "remove"], forced, &["--", path]].concat()).await?;
        register.set(path, None).await?;
        self.remove_note::<WorktreeNote>(path).await;
        if let Some(made) = made.filter(|made| unmerged == 0 && Some(&made.branch) == tree.branch.as_ref()) {
            // It is deleted only if it is still where it was found to be merged.
            let (branch, head) =
                (format!("refs/heads/{}", made.branch), tree.head.as_ref().unwrap_or(&made.base));
            if let Err(error) = self.git(repo).run(&["update-ref", "--no-deref", "-d", &branch, head]).await {
                tracing::warn!("a removed worktree's branch stays: {error}");
            }
        }
        Ok(Checkout { current: Some(tree), ..checkout })
    }

    /// How many of its commits no other branch, remote branch or tag has.
    async fn unmerged(&self, repo: &str, tree: &Tree) -> Result<u64> {
        let Some(head) = &tree.head else { return Ok(0) };
        let own = format!("--exclude={}", tree.branch.as_deref().unwrap_or("HEAD"));
        let count = ["rev-list", "--count", head, "--not", &own, "--branches", "--remotes", "--tags", "--"];
        self.git(repo).run(&count).await?.parse().map_err(Error::io("cannot count commits"))
    }

    pub(super) async fn require_unused(
        &self,
        path: &str,
        key: Option<&str>,
        occupants: Vec<Occupant>,
    ) -> Result<()> {
        let is_setting_up = key.is_some_and(|key| {
            locked(&self.worktrees.setups).get(key).is_some_and(|it| it.strong_count() > 0)
        });
        let (folder, key) = (path.to_owned(), key.map(String::from));
        let mut users = blocking(move || {
            let is_inside = |occupant: &Occupant| {
                let cwd = occupant.folder.as_deref().and_then(|cwd| locating::resolved(cwd).ok());
                Some(&occupant.key) == key.as_ref() || cwd.is_some_and(|cwd| is_within(&cwd, &folder))
            };
            Ok(occupants.into_iter().filter(is_inside).map(|occupant| occupant.address).collect::<Vec<_>>())
        })
        .await?;
        users.extend(is_setting_up.then(|| "its setup command".to_owned()));
        if users.is_empty() {
            return Ok(());
        }
        Err(Error::new(Code::WorktreeBusy, format!("{path} is in use by {}", users.join(", ")))
            .next("Stop or release what runs there, or add --force"))
    }

    async fn require_nothing_lost(&self, checkout: &Checkout, path: &str, unmerged: u64) -> Result<()> {
        let (mut changes, mut in_submodules) = (String::new(), 0);
        if tokio::fs::try_exists(path).await.unwrap_or(true) {
            // Git is kept out of the submodules, whose configs are not trusted.
            let status = ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty"];
            let git = self.git(path).slow();
            changes = self.filters(&git, Occasion::Plain).await?.given_to(git.clone()).run(&status).await?;
            for (_, inner) in submodules::declared(&git, path.as_ref()).await {
                let folder = Path::new(path).join(inner);
                in_submodules += match locating::is_checkout(&folder) {
                    true => {
                        let unpushed = ["rev-list", "HEAD", "--branches", "--not", "--remotes", "--"];
                        let commits = self.git(&folder).run(&unpushed).await?;
                        self.changes_in_submodule(&folder).await?.len() + commits.lines().count()
                    }
                    false => folder.read_dir().map_or(0, Iterator::count),
                };
            }
        }
        let untracked = changes.lines().filter(|line| line.starts_with("??")).count();
        let inside = |other: &&Tree| other.path != path && is_within(&other.path, path);
        let counts = [
            ("uncommitted changes", (changes.lines().count() - untracked) as u64),
            ("untracked files", untracked as u64),
            ("unmerged commits", unmerged),
            ("changes in submodules", in_submodules as u64),
            ("worktrees inside it", checkout.worktrees.iter().filter(inside).count() as u64),
        ];
        let held: Vec<_> = counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(what, count)| format!("{what}: {count}"))
            .collect();
        if held.is_empty() {
            return Ok(());
        }
        Err(Error::new(Code::WorktreeHasWork, format!("{path} holds work ({})", held.join(", ")))
            .next("Commit it and merge or push it, or give it up with --force"))
    }
}
