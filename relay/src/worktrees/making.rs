//! Making a worktree and running its setup command. Both are safe to repeat.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use towline_proto::git::{NewWorktree, WORKTREES_FOLDER, folder_name};
use towline_proto::{Code, Error, Result};

use super::git::{self, Git};
use super::register::{Made, Stage};
use super::{Workshop, locating};
use crate::blocking;
use crate::sys;

impl Workshop<'_> {
    /// Gives the worktree's folder. An error that leaves it behind names it in its `path`.
    pub(crate) async fn make(&self, key: &str, new: &NewWorktree) -> Result<String> {
        new.validate()?;
        let _changing = self.worktrees.changing.lock().await;
        let mut register = self.register().await?;
        let earlier = register.by_key(key).cloned();
        if let Some(made) = earlier.as_ref().filter(|made| made.stage != Stage::Named) {
            return Ok(made.path.clone());
        }
        let checkout = self.locate(&new.from, new.guarded).await?;
        if !checkout.is_git || checkout.repo != new.repo {
            let message = format!("{} is no longer in the git repository {}", new.from, new.repo);
            return Err(Error::new(Code::RepoNotFound, message));
        }
        let mut git = self.git(&new.from);
        if new.guarded {
            refuse_links(&git).await?;
            git = git.by_towline();
        }
        let made = match earlier {
            Some(made) => made,
            None => {
                let base = base(&git, new).await?;
                let listed: Vec<_> = checkout.worktrees.iter().map(|tree| tree.path.as_str()).collect();
                let (path, branch) = self.free_name(&git, new, &listed).await?;
                let made = Made { key: key.to_owned(), path, branch, base, stage: Stage::Named };
                register.set(&made.path, Some(made.clone())).await?;
                made
            }
        };
        let path = made.path.clone();
        if !checkout.worktrees.iter().any(|tree| tree.path == path)
            && let Err(error) = add(&git, &made).await
        {
            register.set(&path, None).await?;
            return Err(error);
        }
        let filled = async {
            self.check_out(&made.path, &made.base.clone().try_into()?, new.guarded).await?;
            register.set(&path, Some(Made { stage: Stage::CheckedOut, ..made.clone() })).await
        };
        filled.await.map_err(|error| error.with("path", path.as_str()))?;
        Ok(path)
    }

    /// A folder and a branch that nothing has yet.
    async fn free_name(&self, git: &Git, new: &NewWorktree, listed: &[&str]) -> Result<(String, String)> {
        let (repo, home) =
            (folder_name(&new.repo).replace(char::is_control, "-"), self.worktrees.home.clone());
        let parent = blocking(move || {
            let parent = Path::new(&locating::resolved("~")?).join(WORKTREES_FOLDER).join(repo);
            std::fs::create_dir_all(&parent)
                .map_err(Error::io(format!("cannot make {}", parent.display())))?;
            let parent = locating::resolved(&parent.to_string_lossy())?;
            if sys::real_path(&home).is_ok_and(|home| Path::new(&parent).starts_with(home)) {
                let message = format!("{parent} is inside Towline's home, which uninstall deletes");
                return Err(Error::new(Code::InvalidHome, message));
            }
            Ok(parent)
        })
        .await?;
        let branches = git.run(&["for-each-ref", "--format=%(refname:strip=2)", "refs/heads"]).await?;
        let mut number = 1;
        loop {
            let branch = if number == 1 { new.name.clone() } else { format!("{}-{number}", new.name) };
            let path = Path::new(&parent).join(branch.replace('/', "-")).display().to_string();
            let is_taken = branches.lines().any(|other| other.eq_ignore_ascii_case(&branch))
                || listed.contains(&path.as_str())
                || tokio::fs::symlink_metadata(&path).await.is_ok();
            if !is_taken {
                return Ok((path, branch));
            }
            number += 1;
        }
    }

    /// Runs the setup command of the worktree made for `key`, unless it has succeeded before.
    pub(crate) async fn set_up(&self, key: &str, new: &NewWorktree) -> Result<()> {
        let Some(line) = new.setup.as_ref().filter(|_| !new.guarded) else { return Ok(()) };
        let turn = self.worktrees.turn(key);
        let _setting_up = turn.lock().await;
        let made = self.register().await?.by_key(key).filter(|made| made.stage != Stage::SetUp).cloned();
        let Some(made) = made else { return Ok(()) };
        let failed = |why: String| {
            let message = format!("the setup command failed in {}: {why}", made.path);
            Error::new(Code::SetupFailed, message).with("path", made.path.as_str())
        };
        match self.run_setup(line, &made.path, &new.repo).await {
            Ok(None) => {}
            Ok(Some(why)) => return Err(failed(why)),
            Err(cause) => return Err(failed(cause.to_string())),
        }
        let _changing = self.worktrees.changing.lock().await;
        let mut register = self.register().await?;
        let done = register.at(&made.path).map(|made| Made { stage: Stage::SetUp, ..made.clone() });
        register.set(&made.path, done).await
    }

    /// Gives its status and last output if it fails.
    async fn run_setup(&self, line: &str, folder: &str, repo: &str) -> std::io::Result<Option<String>> {
        // Not a pipe, which a server that the command leaves running would keep open.
        let mut log = tempfile::tempfile_in(&self.worktrees.home)?;
        let mut command = tokio::process::Command::from(sys::shell_line(line));
        command.current_dir(folder).env_clear().envs(&self.environment);
        command.env("TOWLINE_REPO_PATH", repo).stdout(log.try_clone()?).stderr(log.try_clone()?);
        let status = git::finish(command, git::SLOW).await?.status;
        if status.success() {
            return Ok(None);
        }
        let mut end = Vec::new();
        log.seek(SeekFrom::End(-4096)).or_else(|_| log.seek(SeekFrom::Start(0)))?;
        log.take(4096).read_to_end(&mut end)?;
        Ok(Some(format!("{status}\n{}", git::last_words(&end))))
    }
}

async fn base(git: &Git, new: &NewWorktree) -> Result<String> {
    let name = new.base.as_deref().unwrap_or("HEAD");
    git.base(name).await?.map(|commit| commit.to_string()).ok_or_else(|| {
        Error::new(Code::GitFailed, format!("{} has no branch or commit {name:?} to start from", new.repo))
            .next("Commit or fetch it there first")
    })
}

/// An earlier try may have got as far as the branch.
async fn add(git: &Git, Made { path, branch, base, .. }: &Made) -> Result<()> {
    let full = format!("refs/heads/{branch}");
    if git.commit(&full).await?.as_ref() != Some(base) {
        git.run(&["update-ref", "--no-deref", &full, base, ""]).await?;
    }
    git.run(&["worktree", "add", "--quiet", "--no-checkout", "--", path, branch]).await.map(drop)
}

/// Git would follow a symbolic link among its records, and write wherever that leads.
pub(super) async fn refuse_links(git: &Git) -> Result<()> {
    let records = git.records().await?;
    blocking(move || {
        let written = ["refs", "logs", "reftable", "worktrees", "objects"];
        let mut waiting = Vec::from(written.map(|name| records.join(name)));
        while let Some(path) = waiting.pop() {
            if path.is_symlink() {
                let path = path.display();
                return Err(Error::forbidden(format!(
                    "{path} is a symbolic link that git could write through"
                )));
            }
            waiting.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        Ok(())
    })
    .await
}
