//! Running git and setup commands: with a time limit, and with no terminal to prompt at.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::process::Command;
use towline_proto::travel::Commit;
use towline_proto::{Code, Error, Result};

use crate::sys;

const QUICK: Duration = Duration::from_secs(120);
/// For what reads or writes every file of a worktree, and for a setup command.
pub(super) const SLOW: Duration = Duration::from_secs(30 * 60);

/// Git in one folder. It runs no hook and no file monitor, and reaches no remote.
#[derive(Clone)]
pub(super) struct Git {
    folder: PathBuf,
    environment: BTreeMap<OsString, OsString>,
    /// Passed in the environment, where any key can be spelled and outranks every file.
    settings: Vec<(String, String)>,
    patience: Duration,
}

impl Git {
    pub(super) fn new(environment: &BTreeMap<OsString, OsString>, folder: &Path) -> Self {
        let settings =
            [("core.hooksPath", sys::NOWHERE), ("core.fsmonitor", ""), ("submodule.recurse", "false")];
        let git = Self {
            folder: folder.to_owned(),
            environment: environment.clone(),
            settings: settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            patience: QUICK,
        };
        git.with("GIT_TERMINAL_PROMPT", "0")
            .with("GIT_OPTIONAL_LOCKS", "0")
            .with("GIT_ALLOW_PROTOCOL", "none")
            .with("LC_ALL", "C")
    }

    pub(super) fn with(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.insert(name.into(), value.as_ref().to_owned());
        self
    }

    pub(super) fn setting(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.to_owned(), value.to_owned()));
        self
    }

    /// The name goes into files that git writes, so the repository's config must not choose it.
    pub(super) fn by_towline(self) -> Self {
        self.with("GIT_COMMITTER_NAME", "Towline").with("GIT_COMMITTER_EMAIL", "towline")
    }

    /// A partial clone fetches files as it checks them out.
    pub(super) fn fetching(self) -> Self {
        self.with("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh")
    }

    pub(super) fn slow(self) -> Self {
        Self { patience: SLOW, ..self }
    }

    /// Turns off the filters that the repository's own config defines. The user's, such as LFS, stay.
    pub(super) async fn without_own_filters(mut self) -> Result<Self> {
        let listed =
            self.find(&["config", "--show-scope", "--name-only", "--get-regexp", r"^filter\."]).await?;
        for (scope, key) in listed.iter().flat_map(|text| text.lines()).filter_map(|it| it.split_once('\t')) {
            if let Some((filter, _)) = key.rsplit_once('.').filter(|_| matches!(scope, "local" | "worktree"))
            {
                let off = [("clean", ""), ("smudge", ""), ("process", ""), ("required", "false")];
                self.settings.extend(off.map(|(part, value)| (format!("{filter}.{part}"), value.to_owned())));
            }
        }
        Ok(self)
    }

    /// What it prints, without the last line end.
    pub(super) async fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = self.output(arguments, Stdio::null()).await?;
        if output.status.success() { Ok(printed(&output)) } else { Err(self.failure(arguments, &output)) }
    }

    /// As [`Git::run`], for the commands that say "there is none" with status 1.
    pub(super) async fn find(&self, arguments: &[&str]) -> Result<Option<String>> {
        self.verdict(arguments).await.map(|(found, printed)| found.then_some(printed))
    }

    /// As [`Git::run`], for the commands that say "no" with status 1 and print why.
    pub(super) async fn verdict(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let output = self.output(arguments, Stdio::null()).await?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((code == 0, printed(&output))),
            _ => Err(self.failure(arguments, &output)),
        }
    }

    /// Gives the bytes that one command prints to another, by way of `file`.
    pub(super) async fn pipe(&self, first: &[&str], second: &[&str], file: &Path) -> Result<()> {
        let succeeded = |arguments, output: Output| {
            if output.status.success() { Ok(output.stdout) } else { Err(self.failure(arguments, &output)) }
        };
        let bytes = succeeded(first, self.output(first, Stdio::null()).await?)?;
        let input = tokio::fs::write(file, bytes).await.and_then(|()| std::fs::File::open(file));
        let input = input.map_err(Error::io(format!("cannot write {}", file.display())))?;
        succeeded(second, self.output(second, input.into()).await?).map(drop)
    }

    /// The folder of the repository's records, which its worktrees share.
    pub(super) async fn records(&self) -> Result<PathBuf> {
        self.run(&["rev-parse", "--path-format=absolute", "--git-common-dir"]).await.map(PathBuf::from)
    }

    pub(super) async fn index(&self) -> Result<PathBuf> {
        self.run(&["rev-parse", "--path-format=absolute", "--git-path", "index"]).await.map(PathBuf::from)
    }

    /// The commit that `--base-branch` means here, if any.
    pub(super) async fn base(&self, name: &str) -> Result<Option<Commit>> {
        let commit = match self.commit(name).await? {
            None => self.commit(&format!("refs/remotes/origin/{name}")).await?,
            commit => commit,
        };
        Ok(commit.and_then(|commit| commit.try_into().ok()))
    }

    /// The commit that `name` means, if any.
    pub(super) async fn commit(&self, name: &str) -> Result<Option<String>> {
        self.find(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
            .await
    }

    async fn output(&self, arguments: &[&str], input: Stdio) -> Result<Output> {
        let mut command = Command::new("git");
        // Not from the folder, where a relative entry of PATH could find a `git` of the repository's.
        command.current_dir("/").arg("-C").arg(&self.folder).args(arguments);
        command.env_clear().envs(&self.environment).env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (index, (key, value)) in self.settings.iter().enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{index}"), key)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        finish_reading(command, input, self.patience).await.map_err(|cause| {
            Error::new(Code::GitFailed, format!("cannot run git in {}: {cause}", self.folder.display()))
        })
    }

    fn failure(&self, arguments: &[&str], output: &Output) -> Error {
        let (verb, folder) = (arguments.first().unwrap_or(&""), self.folder.display());
        Error::new(Code::GitFailed, format!("git {verb} failed in {folder}: {}", last_words(&output.stderr)))
    }
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned()
}

/// The end of a program's output, which is where its error is.
pub(super) fn last_words(output: &[u8]) -> String {
    let end = String::from_utf8_lossy(&output[output.len().saturating_sub(2000)..]);
    super::origin::without_credentials(end.trim())
}

/// Runs a command to its end. If it is late or given up on, its children end with it.
pub(super) async fn finish(command: Command, patience: Duration) -> std::io::Result<Output> {
    finish_reading(command, Stdio::null(), patience).await
}

async fn finish_reading(mut command: Command, input: Stdio, patience: Duration) -> std::io::Result<Output> {
    struct Group(Option<u32>);

    impl Drop for Group {
        fn drop(&mut self) {
            self.0.into_iter().for_each(sys::kill_group);
        }
    }

    sys::detach(command.stdin(input).as_std_mut());
    let child = command.spawn()?;
    let mut group = Group(child.id());
    let late = |_| std::io::Error::other(format!("it did not end within {} seconds", patience.as_secs()));
    let output = tokio::time::timeout(patience, child.wait_with_output()).await.map_err(late)?;
    group.0 = None;
    output
}
