//! What stands behind a report: the state of the worker's folder, and the check that was run there.

use std::fmt;
use std::time::Duration;

use crate::{Code, Error};

shapes! {
    /// A command that must pass before a report of success counts.
    pub struct Verify {
        /// One line for the system's shell.
        pub command: String,
        pub timeout_ms: u64,
    }

    /// What the relay found on the worker's machine when it reported. A worker has no say in it.
    #[derive(Default)]
    #[serde(default)]
    pub struct Evidence {
        /// `HEAD`; null outside a git repository and before its first commit.
        pub commit: Option<String>,
        pub branch: Option<String>,
        /// Whether there were uncommitted changes or untracked files; null if git could not tell.
        pub dirty: Option<bool>,
        /// The main checkout of its repository.
        pub repo: Option<String>,
        /// Towline's commit on top of `commit`, of files that were not committed.
        pub snapshot: Option<String>,
        /// Some uncommitted files are in neither commit.
        pub is_partial: bool,
        pub check: Option<CheckRun>,
    }

    /// One run of a `--verify` command.
    #[derive(Default)]
    #[serde(default)]
    pub struct CheckRun {
        pub command: String,
        pub passed: bool,
        /// As a shell reports it; null if it could not be run or was cut short.
        pub exit_code: Option<i32>,
        pub timed_out: bool,
        pub duration_ms: u64,
        /// The end of what it wrote to stdout and stderr.
        pub output: String,
    }
}

impl Verify {
    pub const TIMEOUT_MS: u64 = 30 * 60 * 1000;
}

impl Evidence {
    /// The commit that stands for the work.
    pub fn result(&self) -> Option<&str> {
        self.snapshot.as_deref().or(self.commit.as_deref())
    }

    pub fn failed_check(&self) -> Option<&CheckRun> {
        self.check.as_ref().filter(|check| !check.passed)
    }

    /// The commit as people read it, such as `3f9a1c2e on fix-lexer, with uncommitted changes`.
    pub fn revision(&self) -> Option<String> {
        let branch = self.branch.as_ref().map(|branch| format!(" on {branch}")).unwrap_or_default();
        let dirt = if self.dirty == Some(true) { ", with uncommitted changes" } else { "" };
        Some(format!("{:.8}{branch}{dirt}", self.commit.as_ref()?))
    }
}

impl CheckRun {
    /// The most of its output that is kept, in bytes.
    pub const OUTPUT: usize = 6000;

    /// What happened, and under it what the command wrote.
    pub fn account(&self) -> String {
        format!("{self}\n{}", self.output).trim_end().to_owned()
    }

    /// What a worker is told when this run refuses its report.
    pub fn refusal(&self) -> Error {
        Error::new(Code::VerifyFailed, format!("the report was refused: the check {}", self.account()))
            .next("The task is still yours: fix the cause, then report again")
            .next("If you cannot, report --outcome failed")
            .with("check", serde_json::json!(self))
    }
}

/// Such as `` `cargo test` failed with status 101 after 12s ``.
impl fmt::Display for CheckRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.duration_ms < 1000 { 1 } else { 1000 };
        let took = humantime::format_duration(Duration::from_millis(self.duration_ms / unit * unit));
        write!(f, "`{}` ", self.command)?;
        match self.exit_code {
            _ if self.passed => write!(f, "passed in {took}"),
            _ if self.timed_out => write!(f, "was ended at its time limit, after {took}"),
            Some(code) => write!(f, "failed with status {code} after {took}"),
            None => f.write_str("did not run to its end"),
        }
    }
}
