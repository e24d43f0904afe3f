//! What the host has a machine do, and what it hears back. All of it travels as JSON: a field
//! added after a release needs a default.

use serde::{Deserialize, Serialize};

use crate::agents::AgentLaunch;
use crate::git::{Checkout, GitQuery, NewWorktree};
use crate::records::{Activity, Check, Evidence, Mode, Turn, Usage, Verify};
use crate::travel::{Arrival, TravelAnswer, TravelQuery};
use crate::{Actor, DeliveryId, DispatchId, Error, LaunchId, RunId, TaskId, codec};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Size {
    pub rows: u16,
    pub cols: u16,
}

/// Waits in the store until its machine has carried it out. Safe to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Order {
    /// Leads to [`Event::Announced`] and [`Event::Started`], or to [`Event::StartFailed`].
    Start(Box<Launch>),
    /// Gives an existing actor a dispatch: its calls are stamped with it from then on. With
    /// `inject`, that happens once the brief is given to it, a chat as a turn and a terminal as
    /// a paste when it is idle, and [`Event::Injected`] follows.
    Assign { actor: Actor, assignment: Assignment, inject: bool },
    /// A turn for a chat, given at most once.
    Turn { launch: LaunchId, text: String },
    /// Ends the whole process tree. [`Event::Exited`] follows, unless it was sent before.
    Stop { launch: LaunchId },
    /// Deletes an ended launch's folder and output.
    Forget { launch: LaunchId },
    /// Runs a name's wake command through the shell, detached, as that name.
    Wake { actor: Actor, command: String },
    /// Mail for an agent that was idle, as a turn of its own, given at most once and never by typing.
    /// [`Event::Receipt`] follows, unless the launch ends first.
    Mail { launch: LaunchId, delivery: DeliveryId, text: String },
    /// Answers the prompt of an [`Event::Approval`].
    Decide { launch: LaunchId, approval: String, allow: bool, reason: Option<String> },
    /// Ends the wait of a launch whose worktree `awaits` its base, or says why it has none. `brief`
    /// replaces that of its assignment.
    Proceed { launch: LaunchId, arrival: Result<Arrival, String>, brief: Option<String> },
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
    /// `env` is the whole environment, as for `exec`.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub run: RunId,
    pub task: TaskId,
    pub dispatch: DispatchId,
    pub brief: String,
    /// Run when it reports success.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// Its exit status is its report.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub report_exit: bool,
}

/// Goes up through the outbox, in order with the calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// Sent as soon as it exists, whatever becomes of the launch.
    WorktreeMade {
        launch: LaunchId,
        path: String,
    },
    /// Sent before the process is spawned, so before its first call.
    Announced {
        launch: LaunchId,
        secret_hash: String,
    },
    Started {
        launch: LaunchId,
        pid: u32,
        program: String,
        cwd: String,
    },
    /// No process is left. `stage` is `transfer`, `worktree`, `setup`, `folder`, `command`, `environment` or `spawn`.
    StartFailed {
        launch: LaunchId,
        stage: String,
        error: String,
    },
    Injected {
        dispatch: DispatchId,
    },
    /// `done` means idle and able to take [`Order::Mail`], so a plain command never says it.
    Activity {
        launch: LaunchId,
        activity: Activity,
    },
    /// An agent's own id for its conversation, whenever that changes.
    Conversation {
        launch: LaunchId,
        id: String,
    },
    /// An agent's turn is over and it is idle. `error` is the provider's, and `usage` is the sum for
    /// this launch so far. Comes after the calls made in the turn.
    TurnEnded {
        launch: LaunchId,
        error: Option<String>,
        usage: Usage,
    },
    /// Whether the agent itself confirmed that it took in an [`Order::Mail`].
    Receipt {
        launch: LaunchId,
        delivery: DeliveryId,
        taken: bool,
    },
    /// An agent waits at a permission prompt. `id` is unique within the launch. Unless `answerable`,
    /// only a person at its terminal can answer.
    Approval {
        launch: LaunchId,
        id: String,
        tool: String,
        detail: String,
        answerable: bool,
    },
    ApprovalClosed {
        launch: LaunchId,
        id: String,
    },
    /// A report is held while its check runs.
    Checking {
        dispatch: DispatchId,
    },
    /// The evidence for an exit that stands for a report, before its [`Event::Exited`]; or for a report
    /// that the relay refused while the link was down.
    Examined {
        dispatch: DispatchId,
        evidence: Evidence,
    },
    /// Comes after all of the launch's calls, and only on evidence.
    Exited {
        launch: LaunchId,
        exit: Exit,
        tail: Vec<String>,
    },
    /// The host refused the entry `seq` after its sender had been told that it was queued.
    Unheard {
        seq: u64,
    },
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
    /// waiting for the first.
    Read { launch: LaunchId, cursor: Option<u64>, limit: u32, wait_ms: u64 },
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
    Travel { query: TravelQuery },
    /// [`Answer::Visual`]. `file` is a bare name in the chat's scratch folder.
    Visual { chat: crate::SessionId, file: String },
    /// [`Answer::Health`].
    Health,
    /// [`Answer::Done`]; then the relay stops its launches and ends. Unless `force`, it refuses
    /// while calls are queued. With `purge` it deletes its home.
    Retire { force: bool, purge: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Answer {
    Done,
    Output(Output),
    Bytes(Bytes),
    Idle { idle: bool },
    Health { checks: Vec<Check> },
    Visual { html: String },
    Travel { answer: TravelAnswer },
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
    }
}
