//! A repository's setup command, which prepares each new worktree.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use towline_proto::git::NewWorktree;
use towline_proto::transfer::Commit;

use super::command::Git;
use super::filters::Occasion;
use super::fingerprints::Fingerprints;
use super::notes::WorktreeNote;
use super::progress::Progress;
use super::register::{Made, Stage};
use super::session::Session;
use super::{command, conflicts};
use crate::environments::Environment;
use crate::os;
use crate::prelude::*;

impl Session<'_> {
    /// Runs it in the worktree made for `key`, unless it has succeeded there before. With `on`, it runs on the
    /// files of that commit, so that nothing runs that a worker has written since.
    pub(crate) async fn set_up(
        &self,
        key: &str,
        new: &NewWorktree,
        on: Option<&Commit>,
        environment: &Environment,
    ) -> Result<()> {
        let Some(line) = new.setup.as_ref().filter(|_| !new.guarded) else { return Ok(()) };
        let turn = self.worktrees.turn(key);
        let _setting_up = turn.lock().await;
        let made = self.register().await?.by_key(key).filter(|made| made.stage != Stage::SetUp).cloned();
        let Some(made) = made else { return Ok(()) };
        let progress = self.progress(key).await?;
        let done = async {
            let status = match (progress.recorded(0), progress.recorded(1)) {
                (_, Some(status)) => Ok(status),
                (begun, None) => {
                    if begun.is_some() {
                        // It was cut short, and need not be safe to run on top of its own half.
                        self.git(&made.path).slow().run(&["clean", "--quiet", "-ffdx"]).await?;
                    }
                    self.show_work(&made.path, new, on, false).await?;
                    run(line, &made.path, &new.repo, environment, &progress).await
                }
            };
            self.show_work(&made.path, new, on, true).await?;
            let why = match status {
                Ok(0) => return self.note_setup(&made.path).await,
                Ok(status) => {
                    format!("exit status: {status}\n{}", last_output(&progress).unwrap_or_default())
                }
                Err(cause) => cause.to_string(),
            };
            Err(Error::new(Code::SetupFailed, format!("the setup command failed in {}: {why}", made.path)))
        };
        let done = done.await.map_err(|error| error.with("path", made.path.as_str()));
        progress.finish().await;
        done
    }

    async fn show_work(
        &self,
        path: &str,
        new: &NewWorktree,
        since: Option<&Commit>,
        is_shown: bool,
    ) -> Result<()> {
        let Some(since) = since else { return self.show_conflicts(path, new, is_shown).await };
        let git = self.filters(&self.git(path), Occasion::Plain).await?.given_to(self.git(path).slow());
        let [from, to] = if is_shown { [since.as_str(), "HEAD"] } else { ["HEAD", since.as_str()] };
        let files = git.changed(from, to).await?;
        // Git removes only a file that its index has, and an earlier try may have changed that.
        git.run(&["read-tree", "--reset", from]).await?;
        restore(&git, &["--staged", &format!("--source={to}")], files.iter().map(|file| &file.0[..])).await
    }

    /// A command such as `npm ci` cannot read markers, so it runs with the first side's files in their place.
    async fn show_conflicts(&self, path: &str, new: &NewWorktree, is_shown: bool) -> Result<()> {
        let Some(first) = new.conflicting.first() else { return Ok(()) };
        let git = self.filters(&self.git(path), Occasion::Plain).await?.given_to(self.git(path).slow());
        let files = conflicts::between(&git, "HEAD", &new.conflicting).await?;
        let source = format!("--source={}", if is_shown { "HEAD" } else { first.as_str() });
        restore(&git, &[&source], files.iter().map(String::as_bytes)).await
    }

    /// What is there now is not the worker's work.
    async fn note_setup(&self, path: &str) -> Result<()> {
        let (top, note) = (Path::new(path), self.note::<WorktreeNote>(path).await?.unwrap_or_default());
        let filters = self.filters(&self.git(top), Occasion::Plain).await?;
        let changes = self.staging(top, filters, note.rules.as_ref(), None).await?.changes().await?;
        let setup = Fingerprints::take(top, changes.all().into_iter().collect()).await?;
        self.set_note(path, WorktreeNote { setup, ..note }).await?;
        let _changing = self.worktrees.changing.lock().await;
        let mut register = self.register().await?;
        let done = register.at(path).map(|made| Made { stage: Stage::SetUp, ..made.clone() });
        register.set(path, done).await
    }
}

async fn restore(git: &Git, flags: &[&str], files: impl Iterator<Item = &[u8]>) -> Result<()> {
    let listed = Vec::from_iter(files.map(|file| [b":(literal)", file, b"\0"].concat())).concat();
    if listed.is_empty() {
        return Ok(());
    }
    let restore = ["restore", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul"];
    git.feed(&[&restore, flags].concat(), &listed).await.map(drop)
}

async fn run(
    line: &str,
    folder: &str,
    repo: &str,
    environment: &Environment,
    progress: &Progress,
) -> io::Result<u32> {
    // Not a pipe, which a server that the command leaves running would keep open.
    let log = File::create(progress.folder.join("log"))?;
    let mut command = os::recorded_line(line, &progress.record());
    environment.give_to(&mut command);
    command.current_dir(folder).env("TOWLINE_REPO_PATH", repo).stdout(log.try_clone()?).stderr(log);
    let status =
        command::finish(command.into(), progress.lock.try_clone()?.into(), command::SLOW).await?.status;
    status.code().map(i32::unsigned_abs).ok_or_else(|| io::Error::other(status.to_string()))
}

fn last_output(progress: &Progress) -> io::Result<String> {
    let (mut log, mut end) = (File::open(progress.folder.join("log"))?, Vec::new());
    log.seek(SeekFrom::End(-4096)).or_else(|_| log.seek(SeekFrom::Start(0)))?;
    log.take(4096).read_to_end(&mut end)?;
    Ok(command::last_words(&end))
}
