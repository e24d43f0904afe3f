//! Making a worktree. It is safe to repeat.

use towline_proto::calls::Warning;
use towline_proto::git::{NewWorktree, WORKTREES_FOLDER, folder_name};

use super::command::Git;
use super::notes::WorktreeNote;
use super::progress::Progress;
use super::register::{Made, Stage};
use super::session::Session;
use super::{copies, isolated, locating};
use crate::prelude::*;
use crate::{blocking, os};

impl Session<'_> {
    /// Gives the worktree's folder, and what it lacks. An error that leaves it behind names it in its `path`.
    pub(crate) async fn make(&self, key: &str, new: &NewWorktree) -> Result<(String, Vec<Warning>)> {
        new.validate()?;
        let turn = self.worktrees.turn(key);
        let _making = turn.lock().await;
        if let Some(made) = self.register().await?.by_key(key).filter(|made| made.stage != Stage::Named) {
            return Ok((made.path.clone(), made.warnings.clone()));
        }
        let progress = self.progress(key).await?;
        let made = async {
            let made = self.add(key, new, &progress).await?;
            let warnings = self.fill(&made, new, &progress).await;
            Ok((made.path.clone(), warnings.map_err(|error| error.with("path", made.path.as_str()))?))
        };
        let made = made.await;
        progress.finish().await;
        made
    }

    /// Gives it a name, a branch and an empty folder.
    async fn add(&self, key: &str, new: &NewWorktree, progress: &Progress) -> Result<Made> {
        let _changing = self.worktrees.changing.lock().await;
        let mut register = self.register().await?;
        let checkout = match register.by_key(key) {
            Some(_) => self.locate_with_list(&new.from, new.guarded).await?,
            None => self.locate(&new.from, new.guarded).await?,
        };
        if !checkout.is_git || checkout.repo != new.repo {
            let message = format!("{} is no longer in the git repository {}", new.from, new.repo);
            return Err(Error::new(Code::RepoNotFound, message));
        }
        let mut git = self.git(&new.from).holding(&progress.lock);
        if new.guarded {
            isolated::refuse_links(&git).await?;
            git = git.by_towline();
        }
        let made = match register.by_key(key).cloned() {
            Some(made) => made,
            None => {
                let base = base(&git, new).await?;
                let (path, branch) = self.free_name(&git, new).await?;
                let (key, stage) = (key.to_owned(), Stage::Named);
                let made = Made { key, path, branch, base, stage, warnings: Vec::new() };
                register.set(&made.path, Some(made.clone())).await?;
                made
            }
        };
        let path = &made.path;
        if checkout
            .worktrees
            .iter()
            .any(|tree| tree.path == *path && tree.branch.as_ref() == Some(&made.branch))
        {
            return Ok(made);
        }
        if Path::new(path).exists() {
            // Git was killed as it added this. It holds nothing yet.
            let _ = tokio::fs::remove_file(Path::new(path).join(".git")).await;
            let _ = tokio::fs::remove_dir(path).await;
            let _ = git.run(&["worktree", "remove", "--force", "--force", "--", path]).await;
        }
        if let Err(error) = add(&git, &made).await {
            register.set(path, None).await?;
            return Err(error);
        }
        Ok(made)
    }

    async fn fill(&self, made: &Made, new: &NewWorktree, progress: &Progress) -> Result<Vec<Warning>> {
        let git = self.git(&made.path).slow().holding(&progress.lock);
        // Whoever left these is gone, since the lock was free.
        let index = git.index().await?;
        for left in ["index.lock", "locked"] {
            let _ = tokio::fs::remove_file(index.with_file_name(left)).await;
        }
        let mut warnings = self.check_out(&git, &made.base.clone().try_into()?, new.guarded).await?;
        if let Some(rules) = &new.rules {
            warnings.extend(self.lacking_filters(&git, &rules.filters).await?);
        }
        warnings.extend(self.fill_submodules(&git, made.path.as_ref(), new.from.as_ref(), new.guarded).await);
        let mut copied = BTreeSet::new();
        if let Some(copies) = &new.copies {
            copied = self.copy_in(made.path.as_ref(), &new.repo, copies, new.guarded).await?;
            warnings.extend(copies::missing(copies, &copied));
        }
        let NewWorktree { rules, conflicting, task_base, .. } = new.clone();
        if rules.is_some() || !conflicting.is_empty() || !copied.is_empty() || task_base.is_some() {
            let note = WorktreeNote { rules, conflicting, copied, task_base, ..WorktreeNote::default() };
            self.set_note(&made.path, note).await?;
        } else {
            self.remove_note::<WorktreeNote>(&made.path).await;
        }
        let _changing = self.worktrees.changing.lock().await;
        let filled = Made { stage: Stage::CheckedOut, warnings: warnings.clone(), ..made.clone() };
        self.register().await?.set(&made.path, Some(filled)).await?;
        Ok(warnings)
    }

    /// Where a repository's worktrees are made.
    pub(super) async fn parent_folder(&self, repo: &str) -> Result<String> {
        let (repo, home) = (repo.to_owned(), self.worktrees.home.clone());
        blocking(move || {
            let parent = parent_path(&repo)?;
            std::fs::create_dir_all(&parent)
                .map_err(Error::io(format!("cannot make {}", parent.display())))?;
            let parent = locating::resolved(&parent.to_string_lossy())?;
            if os::real_path(&home).is_ok_and(|home| Path::new(&parent).starts_with(home)) {
                let message = format!("{parent} is inside Towline's home, which uninstall deletes");
                return Err(Error::new(Code::InvalidHome, message));
            }
            Ok(parent)
        })
        .await
    }

    /// A folder and a branch that nothing has yet.
    async fn free_name(&self, git: &Git, new: &NewWorktree) -> Result<(String, String)> {
        let parent = self.parent_folder(&new.repo).await?;
        let names = ["for-each-ref", "--format=%(refname:strip=2)", "refs/heads"];
        let (branches, records) = tokio::try_join!(git.run(&names), git.records())?;
        // Git keeps branches as files, on systems that may ignore case, so none can be below another.
        let branches = branches.to_lowercase();
        let is_below =
            |low: &str, high: &str| low.strip_prefix(high).is_some_and(|rest| rest.starts_with('/'));
        let is_blocked = branches.lines().any(|other| is_below(&new.name.to_lowercase(), other));
        let name = if is_blocked { new.name.replace('/', "-") } else { new.name.clone() };
        let (branches, mut number) = (BTreeSet::from_iter(branches.lines()), 1);
        loop {
            let branch = if number == 1 { name.clone() } else { format!("{name}-{number}") };
            // As git prints it, which is with `/` on Windows too.
            let path = format!("{parent}/{}", branch.replace('/', "-"));
            let lowered = branch.to_lowercase();
            let folder = format!("{lowered}/");
            let is_taken = branches.contains(lowered.as_str())
                || branches.range(folder.as_str()..).next().is_some_and(|other| other.starts_with(&folder))
                || tokio::fs::symlink_metadata(&path).await.is_ok()
                // Git may still list a worktree there whose folder has gone. It names its records after that folder.
                || records.join("worktrees").join(branch.replace('/', "-")).exists()
                    && self.locate_with_list(&new.from, false).await?.worktrees.iter().any(|tree| tree.path == path);
            if !is_taken {
                return Ok((path, branch));
            }
            number += 1;
        }
    }
}

async fn base(git: &Git, new: &NewWorktree) -> Result<String> {
    let name = new.base.as_deref().unwrap_or("HEAD");
    git.base(name).await?.map(|commit| commit.to_string()).ok_or_else(|| {
        let why = match name {
            "HEAD" => "has no commit yet; make a first one".to_owned(),
            _ => format!("has no branch or commit {name:?} to start from"),
        };
        Error::new(Code::GitFailed, format!("{} {why}", new.repo)).next("Commit or fetch it there first")
    })
}

/// An earlier try may have got as far as the branch.
async fn add(git: &Git, Made { path, branch, base, .. }: &Made) -> Result<()> {
    let full = format!("refs/heads/{branch}");
    if git.commit(&full).await?.as_ref() != Some(base) {
        git.run(&["update-ref", "--no-deref", &full, base, ""]).await?;
    }
    // The branch is new, and unforced git would read every worktree once more to see that none has it.
    git.run(&["worktree", "add", "--quiet", "--force", "--no-checkout", "--", path, branch]).await.map(drop)
}

/// The folder for a repository's worktrees, whether it is there or not.
pub(super) fn parent_path(repo: &str) -> Result<PathBuf> {
    let name = folder_name(repo).replace(char::is_control, "-");
    Ok(Path::new(&locating::resolved("~")?).join(WORKTREES_FOLDER).join(name))
}
