use std::collections::BTreeMap;

use super::{SetupChoice, Warning};
use crate::records::{
    Dispatch, Liveness, Mode, ProcessStatus, Terminal, TerminalState, Turn, Verify, Worker, WorkerState,
};
use crate::{DispatchId, List, Name, RunId, TaskId};

budgeted_arguments! {
    /// Start a worker on a task, on this machine or another
    #[command(after_help = "Examples:\n  towline worker-start --agent codex --spec \"Fix the lexer\"\n  towline worker-start --spec \"Run the tests\" --report-exit -- cargo test\n  towline worker-start --task task_3f9a --on box --cwd /srv/app -- ./work.sh")]
    pub struct WorkerStart {
        /// A task that is ready
        #[arg(long)]
        pub task: Option<TaskId>,
        /// Make the task too, and a run if you have none
        #[arg(long, value_name = "TEXT")]
        pub spec: Option<String>,
        /// With --spec: a short title
        #[arg(long, value_name = "TEXT")]
        pub task_title: Option<String>,
        /// With --spec: tasks that it depends on
        #[arg(long, value_name = "LIST")]
        pub deps: Option<List<TaskId>>,
        /// With --spec: the task that it is part of
        #[arg(long)]
        pub parent: Option<TaskId>,
        /// An agent: claude, codex, pi, gemini, or one from config.toml
        #[arg(long, value_name = "ID")]
        pub agent: Option<String>,
        /// The agent's model
        #[arg(long)]
        pub model: Option<String>,
        /// How hard the model thinks, in the agent's own words, such as low or high
        #[arg(long)]
        pub effort: Option<String>,
        /// What the agent may do unasked: ask, edit, auto, or a profile from config.toml
        #[arg(long, value_name = "PROFILE")]
        pub permissions: Option<String>,
        /// The agents that take over, in this order, when the agent's quota is spent
        #[arg(long, value_name = "LIST")]
        pub fallback: Option<List<String>>,
        /// Give the brief to this running chat or terminal, rather than start one
        #[arg(long, value_name = "ADDRESS")]
        pub terminal: Option<String>,
        /// Record the start, and have the host make it once the task is ready and a machine has a free slot
        #[arg(long)]
        #[serde(default)]
        pub when_ready: bool,
        /// The machine; with --when-ready, any of a list such as a,b,c [default: yours]
        #[arg(long, value_name = "MACHINE")]
        pub on: Option<String>,
        /// The folder [default: yours; on another machine, its checkout of your repository]
        #[arg(long, value_name = "DIR")]
        pub cwd: Option<String>,
        /// Work in a worktree: new-child, new-top-level, current, id:ID, path:DIR, branch:NAME, name:NAME or issue:N; with --terminal, the one that it must be in
        #[arg(long, value_name = "SELECTOR")]
        pub worktree: Option<String>,
        /// Of a new worktree and its branch; a number is added if it is taken
        #[arg(long)]
        pub name: Option<String>,
        /// What name: is to find a new worktree by
        #[arg(long, value_name = "NAME")]
        pub display_name: Option<String>,
        /// A note to keep with a new worktree
        #[arg(long, value_name = "TEXT")]
        pub comment: Option<String>,
        /// A repository's id, name, path or origin [default: the one that you are in]
        #[arg(long)]
        pub repo: Option<String>,
        /// What a new worktree starts from: a branch or commit of yours, or task:ID for a task's result
        #[arg(long, value_name = "REF")]
        pub base_branch: Option<String>,
        /// Whether to run the repository's setup command in a new worktree [default: inherit]
        #[arg(long)]
        pub setup: Option<SetupChoice>,
        /// In a terminal, or as a chat over pipes [default: chat for an agent, terminal for a command]
        #[arg(long)]
        pub mode: Option<Mode>,
        /// Set a variable; a name alone passes on your own value
        #[arg(long, value_name = "K=V")]
        #[serde(default)]
        pub env: Vec<String>,
        /// Take the command's exit status as its report
        #[arg(long)]
        #[serde(default)]
        pub report_exit: bool,
        /// Retain the worker from the start, as worker-retain does
        #[arg(long)]
        #[serde(default)]
        pub keep_open: bool,
        /// Accept a report of success only if this passes in the worker's folder; a restricted agent's runs in a sandbox
        #[arg(long, value_name = "CMD")]
        pub verify: Option<String>,
        /// How long that check may run [default: 1800000]
        #[arg(long)]
        pub verify_timeout_ms: Option<u64>,
        /// The task has whichever check its repository has. `do` sets this
        #[arg(skip)]
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        #[schemars(skip)]
        pub verify_is_default: bool,
        /// The failed or stopped dispatch that this replaces
        #[arg(long, value_name = "DISPATCH")]
        pub retry_of: Option<DispatchId>,
        /// How long to wait for the start to be confirmed [default: 60000]
        #[arg(long)]
        pub timeout_ms: Option<u64>,
        /// The run [default: your current one]
        #[arg(long)]
        pub run: Option<RunId>,
        /// The program and its arguments
        #[arg(last = true)]
        #[serde(default)]
        pub command: Vec<String>,
    }
}

arguments! {
    /// Assign a ready task to an actor that already exists
    #[command(after_help = "Example:\n  towline dispatch --task task_3f9a --to term_77c1 --inject")]
    pub struct DispatchTask {
        /// The task
        #[arg(long)]
        pub task: TaskId,
        /// A chat, a terminal or a name
        #[arg(long, value_name = "ADDRESS", required_unless_present = "dry_run")]
        pub to: Option<String>,
        /// Give it the brief: a chat as a turn, a terminal as a paste once it is idle
        #[arg(long)]
        #[serde(default)]
        pub inject: bool,
        /// Show the brief and change nothing
        #[arg(long)]
        #[serde(default)]
        pub dry_run: bool,
        /// Show the brief too
        #[arg(long)]
        #[serde(default)]
        pub return_preamble: bool,
        /// The run that the task must be in
        #[arg(long)]
        pub run: Option<RunId>,
    }

    /// Show a task's latest dispatch
    #[command(after_help = "Example:\n  towline dispatch-show --task task_3f9a --preamble")]
    pub struct DispatchShow {
        /// The task
        #[arg(long)]
        pub task: TaskId,
        /// Show its brief too
        #[arg(long)]
        #[serde(default)]
        pub preamble: bool,
        /// The coordinator to name in that brief; on the command line, --from
        #[arg(skip)]
        pub coordinator: Option<String>,
    }

    /// Print your own brief again
    #[command(after_help = "Example:\n  towline brief")]
    pub struct Brief {}

    /// Show a worker and its dispatch
    #[command(after_help = "Example:\n  towline worker-show --dispatch ctx_3f9a")]
    pub struct WorkerShow {
        /// The worker's dispatch
        #[arg(long)]
        pub dispatch: DispatchId,
    }

    /// List workers, newest first
    #[command(after_help = "Example:\n  towline worker-list --terminal-state reclaimable")]
    pub struct WorkerList {
        /// The run [default: your current one, or else all that you can see]
        #[arg(long)]
        pub run: Option<RunId>,
        /// Those of all your runs, and of the open runs that are shared with you
        #[arg(long, conflicts_with = "run")]
        #[serde(default)]
        pub all: bool,
        /// Only those whose process is in this state
        #[arg(long)]
        pub terminal_state: Option<TerminalState>,
        /// Accepted for older scripts: workers on every machine are always listed
        #[arg(long)]
        #[serde(skip)]
        pub include_remote: bool,
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// Read a worker's output
    #[command(after_help = "Example:\n  towline worker-read --dispatch ctx_3f9a --follow")]
    pub struct WorkerRead {
        /// The worker's dispatch
        #[arg(long)]
        pub dispatch: DispatchId,
        /// Which output [default: auto]
        #[arg(long)]
        pub source: Option<Source>,
        /// Go on from an earlier read; 0 is the start
        #[arg(long)]
        pub cursor: Option<String>,
        /// At most this many lines or turns [default: 100]
        #[arg(long)]
        pub limit: Option<u32>,
        /// Keep printing until the worker exits
        #[arg(long)]
        #[serde(default)]
        pub follow: bool,
        /// With `follow`: also give the reply that is being written, once it has another length in bytes than this
        #[arg(skip)]
        pub written: Option<u64>,
    }

    /// End a worker's whole process tree
    #[command(after_help = "Example:\n  towline worker-stop --dispatch ctx_3f9a")]
    pub struct WorkerStop {
        /// The worker's dispatch
        #[arg(long)]
        pub dispatch: DispatchId,
    }

    /// Take a task from its worker, leaving the process alone
    #[command(after_help = "Example:\n  towline worker-abandon --dispatch ctx_3f9a")]
    pub struct WorkerAbandon {
        /// The worker's dispatch
        #[arg(long)]
        pub dispatch: DispatchId,
    }

    /// Close a worker that has settled, keeping its output
    #[command(after_help = "Example:\n  towline worker-release --dispatch ctx_3f9a")]
    pub struct WorkerRelease {
        /// The worker's dispatch
        #[arg(long)]
        pub dispatch: DispatchId,
    }

    /// Mark a worker as one to keep open
    #[command(after_help = "Example:\n  towline worker-retain --dispatch ctx_3f9a")]
    pub struct WorkerRetain {
        /// The worker's dispatch
        #[arg(long)]
        pub dispatch: DispatchId,
    }
}

impl WorkerStart {
    pub const TIMEOUT_MS: u64 = 60_000;

    pub fn makes_worktree(&self) -> bool {
        self.worktree.as_deref().is_some_and(|selector| selector.starts_with("new-"))
    }

    pub fn fallbacks(&self) -> &[String] {
        self.fallback.as_deref().unwrap_or_default()
    }

    pub fn verification(&self) -> Option<Verify> {
        let timeout_ms = self.verify_timeout_ms.unwrap_or(Verify::TIMEOUT_MS);
        Some(Verify { command: self.verify.clone()?, timeout_ms, is_default: self.verify_is_default })
    }

    pub fn agent_flags(&self) -> AgentFlags<'_> {
        AgentFlags {
            agent: &self.agent,
            model: &self.model,
            effort: &self.effort,
            permissions: &self.permissions,
        }
    }
}

/// The flags that choose an agent.
pub struct AgentFlags<'a> {
    pub agent: &'a Option<String>,
    pub model: &'a Option<String>,
    pub effort: &'a Option<String>,
    pub permissions: &'a Option<String>,
}

words! {
    pub enum Source {
        Auto = "auto",
        Terminal = "terminal",
        Transcript = "transcript",
    }
}

shapes! {
    pub struct WorkerStartReply {
        pub run_id: RunId,
        pub task_id: TaskId,
        /// Null while it is `queued`.
        pub dispatch_id: Option<DispatchId>,
        /// `ready`, `failed` or `outcome_unknown`; with `--when-ready`, `queued`.
        pub state: WorkerState,
        pub stage: String,
        pub launch: LaunchReport,
        pub effects: Vec<Resource>,
        /// What a start that did not succeed has left behind.
        pub residual_resources: Vec<Resource>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub failed_stage: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub last_error: Option<String>,
        /// What the worker lacks, such as LFS files or its login profile's variables.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<Warning>,
        /// After a failure: what follows `towline` to try the same start again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub retry: Option<String>,
    }

    pub struct LaunchReport {
        pub requested: LaunchSettings,
        pub effective: LaunchSettings,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct LaunchSettings {
        pub machine: Option<Name>,
        pub mode: Option<Mode>,
        pub agent: Option<String>,
        pub model: Option<String>,
        pub effort: Option<String>,
        pub permissions: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub fallback: Vec<String>,
        pub command: Vec<String>,
        pub cwd: Option<String>,
        /// Names only: values may be secrets.
        pub env: Vec<String>,
    }

    pub struct Resource {
        pub kind: String,
        pub role: String,
        pub id: String,
        /// For a worktree, `created_child` or `created_top_level`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub action: Option<String>,
    }

    pub struct DispatchReply {
        /// Null in a dry run.
        pub dispatch: Option<Dispatch>,
        pub injected: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub preamble: Option<String>,
    }

    pub struct DispatchShowReply {
        pub dispatch: Option<Dispatch>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub preamble: Option<String>,
    }

    pub struct BriefReply {
        pub preamble: String,
    }

    pub struct WorkerShowReply {
        pub dispatch: Dispatch,
        pub worker: Worker,
        /// Null unless it runs in a terminal that the caller may type into.
        pub terminal: Option<Terminal>,
        pub observation: Option<Observation>,
        /// Whether the caller may steer and stop it.
        #[serde(default)]
        pub can_steer: bool,
        /// Whether the caller may give its chat turns, or its terminal keys.
        #[serde(default)]
        pub can_drive: bool,
    }

    pub struct Observation {
        pub status: Liveness,
        /// Whether `status` is that of the very process that was given this dispatch.
        pub exact_worker: bool,
    }

    pub struct WorkerListReply {
        pub workers: Vec<Worker>,
        /// Workers by terminal state, over all pages.
        pub counts: BTreeMap<TerminalState, u64>,
        pub page: Page,
    }

    pub struct Page {
        pub limit: usize,
        pub has_more: bool,
        pub next_cursor: Option<String>,
    }

    pub struct WorkerReadReply {
        pub dispatch_id: DispatchId,
        pub source: Source,
        pub cursor: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub terminal: Option<Tail>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub transcript: Option<Transcript>,
        /// `exited` once the process has ended and nothing follows the cursor.
        pub status: ProcessStatus,
        /// Older output has been dropped from the log.
        pub truncated: bool,
    }

    pub struct Tail {
        pub tail: Vec<String>,
    }

    pub struct Transcript {
        pub messages: Vec<Turn>,
        /// The start of the reply that comes next, if `written` was given.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        pub unfinished: String,
    }

    pub struct WorkerStateReply {
        pub dispatch_id: DispatchId,
        pub state: WorkerState,
    }

    pub struct TerminalStateReply {
        pub dispatch_id: DispatchId,
        pub state: TerminalState,
    }
}
