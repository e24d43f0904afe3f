//! What the host has a machine do, and what it hears back. All of it travels as JSON: a field
//! added after a release needs a default.

mod event;
mod order;

use serde::{Deserialize, Serialize};

pub use self::event::*;
pub use self::order::*;
use crate::agents::AgentLaunch;
use crate::budget::LaunchBudget;
use crate::files::{FileAnswer, FileQuery};
use crate::git::{Checkout, GitQuery, NewWorktree};
use crate::landing::{LandingAnswer, LandingQuery};
use crate::moving::{MoveAnswer, MoveQuery};
use crate::records::{Check, Mode, Turn, Verify};
use crate::transfer::{TransferAnswer, TransferQuery};
use crate::{Actor, DispatchId, EnvironmentId, Error, LaunchId, RunId, TaskId, codec};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Size {
    pub rows: u16,
    pub cols: u16,
}

/// One process to start under a keeper.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub id: LaunchId,
    pub actor: Actor,
    pub mode: Mode,
    pub program: Program,
    /// The user's home if none.
    pub cwd: Option<String>,
    /// Set over the machine's own environment. Never identity.
    pub env: Vec<Variable>,
    /// `env` is the whole environment, as for the `exec` of a version 1 relay.
    pub env_is_whole: bool,
    /// Whoever attaches has no terminal: no echo, and line ends are left alone.
    pub piped: bool,
    pub screen: Option<Size>,
    /// A chat also gets its brief as its first turn.
    pub assignment: Option<Assignment>,
    /// An ended launch of the same chat. This one goes on with its transcript, its `env` and its
    /// assignment, and gets no first turn.
    #[serde(default)]
    pub resumes: Option<LaunchId>,
    /// Give it an `orca` command and `ORCA_*` twins of Towline's variables.
    #[serde(default)]
    pub orca_compat: bool,
    /// To be made first, and used in place of `cwd`. [`Event::WorktreeMade`] follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<NewWorktree>,
    /// The caller's, which never left this machine. Without one it gets the login environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<LaunchBudget>,
    /// Another agent's launch, which had the task in this folder. What that said and changed is added to the brief.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takes_over: Option<LaunchId>,
    /// Set for a reviewer. The diffs are added to its brief.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviews: Option<Change>,
    /// Its chat comes from another machine, and what that has said arrives before its worktree's base. With a
    /// conversation to go on with, its first turn is its assignment's `sequel`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moved: bool,
}

/// What is reviewed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub base: Option<crate::transfer::Commit>,
    pub commit: crate::transfer::Commit,
    /// The result that the last verdict was on.
    pub since: Option<crate::transfer::Commit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A program and its arguments, read by no shell.
    Command(Vec<String>),
    /// The user's shell, interactive or running one line.
    Shell(Option<String>),
    Agent(Box<AgentLaunch>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    /// Values may be secrets, so the host keeps them in memory only. One that was lost to a
    /// restart fails the launch.
    pub value: Option<String>,
}

impl Variable {
    /// What the failure of such a launch says. The host may have the value still.
    pub const LOST: &str = "was lost in a restart, since values are never stored";

    /// Whether a launch failed for that.
    pub fn was_lost(failure: &str) -> bool {
        failure.starts_with("the value of ") && failure.ends_with(Self::LOST)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub run: RunId,
    pub task: TaskId,
    pub dispatch: DispatchId,
    pub brief: String,
    /// Given in place of the brief to a process that has had an earlier round's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequel: Option<String>,
    /// Run when it reports success.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// Its exit status is its report.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub report_exit: bool,
}

/// How a process ended. Both are unknown if its keeper went with it, as in a reboot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> Option<i32> {
        self.code.or(self.signal.map(|signal| signal.saturating_add(128)))
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.code, self.signal) {
            (Some(code), _) => write!(f, "exited with status {code}"),
            (_, Some(signal)) => write!(f, "was killed by signal {signal}"),
            _ => f.write_str("is gone, with no exit status: its keeper was killed or its machine restarted"),
        }
    }
}

/// Answered over the link that it came on. A query that waits answers by `wait_ms` at the latest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Query {
    /// [`Answer::Output`]. With no cursor, the last `limit` lines or turns. With one, those after it,
    /// waiting for the first. The log counts as ending at `until`.
    Read {
        launch: LaunchId,
        cursor: Option<u64>,
        limit: u32,
        wait_ms: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until: Option<u64>,
        /// The lines are to be those that a terminal shows now, if it has a screen.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        screen: bool,
        /// The wait also ends once the reply that is being written has another length than this.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        written: Option<u64>,
    },
    /// [`Answer::LastOutput`].
    LastOutput { launches: Vec<LaunchId> },
    /// [`Answer::Bytes`]. With no cursor, what redraws the screen. With one, the bytes after it,
    /// waiting for the first.
    Watch { launch: LaunchId, cursor: Option<u64>, wait_ms: u64 },
    /// [`Answer::Done`]. Types into a terminal, after resizing it if a size is given.
    Type {
        launch: LaunchId,
        #[serde(with = "codec::bytes")]
        bytes: Vec<u8>,
        size: Option<Size>,
    },
    /// [`Answer::Idle`], once a terminal's output has been quiet for a moment.
    Idle { launch: LaunchId, wait_ms: u64 },
    /// [`Answer::Checkouts`].
    Git { query: GitQuery },
    /// [`Answer::Travel`].
    Travel { query: TransferQuery },
    /// [`Answer::Landing`].
    Landing { query: LandingQuery },
    /// [`Answer::Files`].
    Files { query: FileQuery },
    /// [`Answer::Move`].
    Move { query: MoveQuery },
    /// [`Answer::Installed`]: of the agents that [`Query::Agents`] would check, those whose programs are there.
    Installed {
        agents: std::collections::BTreeMap<String, crate::agents::AgentConfig>,
        environment: Option<EnvironmentId>,
    },
    /// [`Answer::Visual`]. `file` is a bare name in the chat's scratch folder.
    Visual { chat: crate::SessionId, file: String },
    /// [`Answer::Health`].
    Health,
    /// [`Answer::Health`], of the presets and of these agents of the host's config.
    Agents {
        agents: std::collections::BTreeMap<String, crate::agents::AgentConfig>,
        /// The caller's, in which to ask them. Otherwise the login environment is used.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        environment: Option<crate::EnvironmentId>,
    },
    /// [`Answer::Hosting`]. It is for the part of the daemon that can become the host.
    Hosting { request: serde_json::Value },
    /// [`Answer::Done`]. Every address at which a joined machine may find the host.
    Addresses { addresses: Vec<String> },
    /// [`Answer::Done`]; then the relay stops its launches and ends. Unless `force`, it refuses
    /// while calls are queued. With `purge` it deletes its home.
    Retire {
        force: bool,
        purge: bool,
        /// The machine is being removed, so no launch of it will be resumed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_removed: bool,
    },
}

impl Query {
    /// The chunk of a bundle that it writes.
    pub fn chunk_mut(&mut self) -> Option<&mut Vec<u8>> {
        if let Self::Travel { query: TransferQuery::Write { bytes, .. } } = self { Some(bytes) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Answer {
    Done,
    Output(Output),
    Bytes(Bytes),
    Idle { idle: bool },
    LastOutput { times: Vec<(LaunchId, crate::Time)> },
    Health { checks: Vec<Check> },
    Hosting { reply: serde_json::Value },
    Visual { html: String },
    Travel { answer: TransferAnswer },
    Landing { answer: LandingAnswer },
    Files { answer: FileAnswer },
    Move { answer: MoveAnswer },
    Installed { agents: Vec<String> },
    Checkouts { checkouts: Vec<Result<Checkout, Error>> },
}

/// A terminal's output as plain lines, or a chat's as turns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub lines: Vec<String>,
    pub turns: Vec<Turn>,
    pub cursor: u64,
    /// Some of what was asked for has been dropped from the log.
    pub truncated: bool,
    /// Set once the process has ended and nothing follows `cursor`.
    pub exit: Option<Exit>,
    /// `lines` are the rows of a screen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_screen: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_output_at: Option<crate::Time>,
    /// The start of the reply that follows `cursor`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub unfinished: String,
}

shapes! {
    /// A terminal's output as it was written.
    pub struct Bytes {
        #[serde(with = "codec::bytes")]
        #[schemars(with = "String")]
        pub bytes: Vec<u8>,
        pub cursor: u64,
        /// Set once the process has ended and nothing follows `cursor`.
        pub exit: Option<Exit>,
        /// Of the screen that `bytes` redraw, if its keeper says.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub size: Option<Size>,
    }
}
