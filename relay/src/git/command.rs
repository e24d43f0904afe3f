//! Running git and setup commands: with a time limit, and with no terminal to prompt at.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::{Output, Stdio};

use tokio::process::Command;
use towline_proto::transfer::Commit;

use super::fingerprints::GitPath;
use super::origin;
use crate::environments::Environment;
use crate::os;
use crate::prelude::*;

/// An older one ignores the settings that turn hooks and filters off.
const OLDEST: (u32, u32) = (2, 32);
const QUICK: Duration = Duration::from_secs(120);
/// For what reads or writes every file of a worktree, and for a setup command.
pub(crate) const SLOW: Duration = Duration::from_secs(30 * 60);

/// Git in one folder. It runs no hook and no file monitor, and reaches no remote.
#[derive(Clone)]
pub(crate) struct Git {
    folder: PathBuf,
    environment: Environment,
    /// Its stdin, so that the lock lasts for as long as git runs.
    lock: Option<Arc<File>>,
    /// Passed in the environment, where any key can be spelled and outranks every file.
    settings: Vec<(String, String)>,
    patience: Duration,
    /// Whether the user signs their commits.
    signs: bool,
}

impl Git {
    pub(super) fn new(environment: &Environment, folder: &Path) -> Self {
        let settings =
            [("core.hooksPath", os::NOWHERE), ("core.fsmonitor", ""), ("submodule.recurse", "false")];
        let git = Self {
            folder: folder.to_owned(),
            environment: environment.clone(),
            lock: None,
            settings: settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            patience: QUICK,
            signs: false,
        };
        git.with("GIT_TERMINAL_PROMPT", "0")
            .with("GIT_OPTIONAL_LOCKS", "0")
            .with("GIT_ALLOW_PROTOCOL", "none")
            .with("LC_ALL", "C")
    }

    pub(super) fn with(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.variables.insert(name.into(), value.as_ref().to_owned());
        self
    }

    pub(super) fn without(mut self, name: &str) -> Self {
        self.environment.variables.remove(OsStr::new(name));
        self
    }

    pub(super) fn at(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn holding(self, lock: &Arc<File>) -> Self {
        Self { lock: Some(lock.clone()), ..self }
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

    pub(super) fn signing(self) -> Self {
        Self { signs: true, ..self }
    }

    pub(super) fn signs(&self) -> bool {
        self.signs
    }

    /// What it prints, without the last line end.
    pub(super) async fn run(&self, arguments: &[&str]) -> Result<String> {
        self.feed(arguments, &[]).await.map(|output| printed(&output))
    }

    /// As [`Git::run`], for the commands that say "there is none" with status 1.
    pub(super) async fn find(&self, arguments: &[&str]) -> Result<Option<String>> {
        self.verdict(arguments).await.map(|(found, printed)| found.then_some(printed))
    }

    /// As [`Git::run`], for the commands that say "no" with status 1 and print why.
    pub(super) async fn verdict(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let output = self.output(arguments, &[], Stdio::piped()).await?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((code == 0, printed(&output))),
            _ => Err(self.failure(arguments, &output)),
        }
    }

    /// Gives it `input`, and fails unless it succeeds.
    pub(super) async fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Output> {
        let output = self.output(arguments, input, Stdio::piped()).await?;
        if output.status.success() { Ok(output) } else { Err(self.failure(arguments, &output)) }
    }

    pub(super) async fn print_into(&self, arguments: &[&str], file: File) -> Result<()> {
        let output = self.output(arguments, &[], file.into()).await?;
        if output.status.success() { Ok(()) } else { Err(self.failure(arguments, &output)) }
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

    /// A commit by Towline. Its date is its parents' latest, so that every machine makes the same one.
    pub(super) async fn commit_tree(&self, tree: &str, parents: &[&Commit], message: &str) -> Result<Commit> {
        let ids: Vec<_> = parents.iter().map(|parent| parent.as_str()).collect();
        let mut dates = "1".to_owned();
        if !ids.is_empty() {
            dates =
                self.run(&[&["rev-list", "--no-walk", "--timestamp"], &ids[..], &["--"]].concat()).await?;
        }
        let date = format!("@{} +0000", dates.split(' ').next().unwrap_or_default());
        let mut git = self.clone();
        for role in ["AUTHOR", "COMMITTER"] {
            for (field, value) in [("NAME", "Towline"), ("EMAIL", "towline"), ("DATE", &date)] {
                git = git.with(&format!("GIT_{role}_{field}"), value);
            }
        }
        let mut arguments = vec!["commit-tree", "--no-gpg-sign", "-m", message, tree];
        arguments.extend(ids.iter().flat_map(|id| ["-p", id]));
        git.run(&arguments).await?.try_into()
    }

    /// A commit by whoever the config and the environment name.
    pub(super) async fn commit_as_user(
        &self,
        tree: &str,
        parents: &[&Commit],
        message: &[u8],
    ) -> Result<Commit> {
        let signing = if self.signs { "--gpg-sign" } else { "--no-gpg-sign" };
        let mut arguments = vec!["commit-tree", signing, tree];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
        let made = self.feed(&arguments, message).await?;
        printed(&made).try_into()
    }

    pub(super) async fn paths(&self, arguments: &[&str]) -> Result<BTreeSet<GitPath>> {
        Ok(GitPath::list(&self.feed(arguments, &[]).await?.stdout).collect())
    }

    /// The paths in which two commits or trees differ.
    pub(super) async fn changed(&self, from: &str, to: &str) -> Result<BTreeSet<GitPath>> {
        self.paths(&["diff-tree", "-r", "--name-only", "-z", from, to]).await
    }

    pub(super) async fn is_ancestor(&self, earlier: &str, later: &str) -> Result<bool> {
        Ok(self.verdict(&["merge-base", "--is-ancestor", earlier, later]).await?.0)
    }

    pub(super) async fn tree_of(&self, commit: &Commit) -> Result<String> {
        self.run(&["rev-parse", &format!("{commit}^{{tree}}")]).await
    }

    /// Its version, unless it is too old to be run safely.
    pub(super) async fn version(&self) -> Result<String> {
        let said = self.run(&["version"]).await?;
        let version = said.split(' ').nth(2).unwrap_or_default();
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        if numbers.next().zip(numbers.next()) >= Some(OLDEST) {
            return Ok(version.to_owned());
        }
        let (major, minor) = OLDEST;
        let message = format!(
            "git {version} is too old: Towline needs {major}.{minor} or newer to keep hooks from running"
        );
        Err(Error::new(Code::GitFailed, message).next("Upgrade git on that machine"))
    }

    async fn output(&self, arguments: &[&str], input: &[u8], stdout: Stdio) -> Result<Output> {
        let mut command = Command::new("git");
        // Not from the folder, where a relative entry of PATH could find a `git` of the repository's.
        command.current_dir("/").arg("-C").arg(&self.folder).args(arguments);
        self.environment.give_to(command.as_std_mut());
        command.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (index, (key, value)) in self.settings.iter().enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{index}"), key)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command.stdout(stdout).stderr(Stdio::piped());
        let run = async {
            let stdin = match (input, &self.lock) {
                ([], None) => Stdio::null(),
                ([], Some(lock)) => lock.try_clone()?.into(),
                _ => {
                    let mut file = tempfile::tempfile()?;
                    file.write_all(input).and_then(|()| file.rewind())?;
                    file.into()
                }
            };
            finish(command, stdin, self.patience).await
        };
        run.await.map_err(|cause| {
            let message = match cause.kind() {
                std::io::ErrorKind::NotFound => "git is not on the PATH that the login profile sets".into(),
                _ => format!("cannot run git in {}: {cause}", self.folder.display()),
            };
            Error::new(Code::GitFailed, message)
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
pub(crate) fn last_words(output: &[u8]) -> String {
    let end = String::from_utf8_lossy(&output[output.len().saturating_sub(2000)..]);
    origin::without_credentials(end.trim())
}

/// Runs a command to its end. If it is late or given up on, its children end with it.
pub(crate) async fn finish(
    mut command: Command,
    input: Stdio,
    patience: Duration,
) -> std::io::Result<Output> {
    struct Group(Option<u32>);

    impl Drop for Group {
        fn drop(&mut self) {
            self.0.into_iter().for_each(os::kill_group);
        }
    }

    os::detach(command.stdin(input).as_std_mut());
    let child = command.spawn()?;
    let mut group = Group(child.id());
    let late = |_| std::io::Error::other(format!("it did not end within {} seconds", patience.as_secs()));
    let output = tokio::time::timeout(patience, child.wait_with_output()).await.map_err(late)?;
    group.0 = None;
    output
}
