//! Giving work out by a task's name: `do`, `revise`, `retry` and `drop`.

use super::{SetupChoice, Warning};
use crate::records::{Mode, TaskName, TaskState};
use crate::{DispatchId, List, RunId};

budgeted_arguments! {
    /// Start an agent on a task, in a worktree of its own
    #[command(after_help = "Examples:\n  towline do \"Fix the lexer\" --on box\n  towline do \"Document the lexer\" --after fix-lexer --land\n  towline do \"Format the code\" --wait -- cargo fmt")]
    pub struct Do {
        /// What to do
        #[arg(value_name = "PROMPT")]
        pub prompt: String,
        /// The task's name, and its worktree's; a number is added if it is taken [default: from the prompt]
        #[arg(long)]
        pub name: Option<String>,
        /// Start once these tasks are done, from their results
        #[arg(long, value_name = "LIST")]
        pub after: Option<List<String>>,
        /// Give it your uncommitted changes too; they are never landed with it
        #[arg(long)]
        #[serde(default)]
        pub with_changes: bool,
        /// Show its progress, put its questions to you, and exit with its outcome
        #[arg(long)]
        #[serde(default)]
        pub wait: bool,
        /// Land it once it is done
        #[arg(long)]
        #[serde(default)]
        pub land: bool,
        /// Open a pull request once it is done
        #[arg(long)]
        #[serde(default)]
        pub pr: bool,
        /// The agent [default: the repository's, or else the only one installed]
        #[arg(long, value_name = "ID")]
        pub agent: Option<String>,
        /// The agent's model
        #[arg(long)]
        pub model: Option<String>,
        /// How hard the model thinks, in the agent's own words
        #[arg(long)]
        pub effort: Option<String>,
        /// What the agent may do unasked [default: the repository's, or else edit]
        #[arg(long, value_name = "PROFILE")]
        pub permissions: Option<String>,
        /// The agents that take over, in this order, when the agent's quota is spent
        #[arg(long, value_name = "LIST")]
        pub fallback: Option<List<String>>,
        /// The machine, or any of a list such as a,b [default: the repository's, or else yours]
        #[arg(long, value_name = "MACHINE")]
        pub on: Option<String>,
        /// The check that its work must pass; an empty one turns it off [default: the repository's]
        #[arg(long, value_name = "CMD")]
        pub verify: Option<String>,
        /// How long that check may run [default: 1800000]
        #[arg(long)]
        pub verify_timeout_ms: Option<u64>,
        /// The title, which becomes its commit's subject [default: the prompt's first line]
        #[arg(long, value_name = "TEXT")]
        pub task_title: Option<String>,
        /// The branch to start from and to land on [default: yours]
        #[arg(long, value_name = "REF")]
        pub base_branch: Option<String>,
        /// new-child, new-top-level or current [default: new-child]
        #[arg(long, value_name = "SELECTOR")]
        pub worktree: Option<String>,
        /// Work in this folder, with no worktree
        #[arg(long, value_name = "DIR")]
        pub cwd: Option<String>,
        /// A repository's id, name, path or origin [default: the one that you are in]
        #[arg(long)]
        pub repo: Option<String>,
        /// Whether to run the repository's setup command [default: inherit]
        #[arg(long)]
        pub setup: Option<SetupChoice>,
        /// In a terminal, or as a chat over pipes [default: chat for an agent, terminal for a command]
        #[arg(long)]
        pub mode: Option<Mode>,
        /// Set a variable; a name alone passes on your own value
        #[arg(long, value_name = "K=V")]
        #[serde(default)]
        pub env: Vec<String>,
        /// Take an agent's exit status as its report, as a command's always is
        #[arg(long)]
        #[serde(default)]
        pub report_exit: bool,
        /// The task that it is part of
        #[arg(long)]
        pub parent: Option<crate::TaskId>,
        /// How long to wait for the start to be confirmed [default: 60000]
        #[arg(long)]
        pub timeout_ms: Option<u64>,
        /// The run [default: that of --after, else your current one, else a new one]
        #[arg(long)]
        pub run: Option<RunId>,
        /// A program and its arguments, to run in place of an agent
        #[arg(last = true)]
        #[serde(default)]
        pub command: Vec<String>,
    }
}

arguments! {
    /// Ask for changes, in the same worktree and conversation
    #[command(after_help = "Example:\n  towline revise fix-lexer \"Keep the old syntax too\"")]
    pub struct Revise {
        /// The task's name or id [default: the only one that fits]
        pub task: Option<String>,
        /// What to change
        #[arg(value_name = "TEXT")]
        pub text: Option<String>,
        /// Show its progress, put its questions to you, and exit with its outcome
        #[arg(long)]
        #[serde(default)]
        pub wait: bool,
        /// Set a variable again, if the host has restarted since it was given
        #[arg(long, value_name = "K=V")]
        #[serde(default)]
        pub env: Vec<String>,
    }

    /// Start a task again with the same settings, keeping its work
    #[command(after_help = "Examples:\n  towline retry fix-lexer\n  towline retry fix-lexer --agent claude --on box --fresh")]
    pub struct Retry {
        /// The task's name or id [default: the only one that fits]
        pub task: Option<String>,
        /// Use this agent instead
        #[arg(long, value_name = "ID")]
        pub agent: Option<String>,
        /// Use this machine instead, or any of a list
        #[arg(long, value_name = "MACHINE")]
        pub on: Option<String>,
        /// Start in a new worktree, without the work so far
        #[arg(long)]
        #[serde(default)]
        pub fresh: bool,
        /// Show its progress, put its questions to you, and exit with its outcome
        #[arg(long)]
        #[serde(default)]
        pub wait: bool,
        /// Set a variable again, if the host has restarted since it was given
        #[arg(long, value_name = "K=V")]
        #[serde(default)]
        pub env: Vec<String>,
    }

    /// Stop a task and mark it unwanted; its last result stays fetchable for 30 days
    #[command(after_help = "Example:\n  towline drop fix-lexer")]
    pub struct DropTask {
        /// The task's name or id [default: the only one that fits]
        pub task: Option<String>,
    }
}

shapes! {
    pub struct StartedReply {
        pub task: TaskName,
        pub run_id: RunId,
        pub state: TaskState,
        /// Null while it is queued.
        pub dispatch_id: Option<DispatchId>,
        pub round: u32,
        /// What it is doing or waits for.
        pub detail: Option<String>,
        /// The command to run now.
        pub next: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<Warning>,
    }

    pub struct DropReply {
        pub task: TaskName,
    }
}
