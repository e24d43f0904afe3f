//! Running git and setup commands: with a time limit, and with no terminal to prompt at.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::process::Command;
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
    settings: Vec<(String, &'static str)>,
    patience: Duration,
}

impl Git {
    pub(super) fn new(environment: &BTreeMap<OsString, OsString>, folder: &Path) -> Self {
        let settings =
            [("core.hooksPath", sys::NOWHERE), ("core.fsmonitor", ""), ("submodule.recurse", "false")];
        let git = Self {
            folder: folder.to_owned(),
            environment: environment.clone(),
            settings: settings.map(|(key, value)| (key.to_owned(), value)).into(),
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
                self.settings.extend(off.map(|(part, value)| (format!("{filter}.{part}"), value)));
            }
        }
        Ok(self)
    }

    /// What it prints, without the last line end.
    pub(super) async fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = self.output(arguments).await?;
        if output.status.success() { Ok(printed(&output)) } else { Err(self.failure(arguments, &output)) }
    }

    /// As [`Git::run`], for the commands that say "there is none" with status 1.
    pub(super) async fn find(&self, arguments: &[&str]) -> Result<Option<String>> {
        let output = self.output(arguments).await?;
        match output.status.code() {
            Some(0) => Ok(Some(printed(&output))),
            Some(1) => Ok(None),
            _ => Err(self.failure(arguments, &output)),
        }
    }

    /// The commit that `name` means, if any.
    pub(super) async fn commit(&self, name: &str) -> Result<Option<String>> {
        self.find(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
            .await
    }

    async fn output(&self, arguments: &[&str]) -> Result<Output> {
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
        finish(command, self.patience).await.map_err(|cause| {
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
pub(super) async fn finish(mut command: Command, patience: Duration) -> std::io::Result<Output> {
    struct Group(Option<u32>);

    impl Drop for Group {
        fn drop(&mut self) {
            self.0.into_iter().for_each(sys::kill_group);
        }
    }

    sys::detach(command.stdin(Stdio::null()).as_std_mut());
    let child = command.spawn()?;
    let mut group = Group(child.id());
    let late = |_| std::io::Error::other(format!("it did not end within {} seconds", patience.as_secs()));
    let output = tokio::time::timeout(patience, child.wait_with_output()).await.map_err(late)?;
    group.0 = None;
    output
}
