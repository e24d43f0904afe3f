use super::Warning;
use crate::records::TaskStatus;
use crate::{Name, RunId, TaskId};

arguments! {
    /// Make a whole graph of tasks from a TOML plan, and start each when it is ready
    #[command(after_help = "Examples:\n  towline plan apply plan.toml --dry-run\n  towline plan apply plan.toml --env LOG=debug")]
    pub struct PlanApply {
        /// The plan's file; - is stdin
        #[arg(value_name = "PATH")]
        #[serde(skip)]
        pub file: String,
        /// The plan's TOML: version = 1, a name, and [tasks.NAME] tables with spec, deps and worker-start's settings
        #[arg(skip)]
        pub plan: String,
        /// Check the plan and show its graph, changing nothing
        #[arg(long)]
        #[serde(default)]
        pub dry_run: bool,
        /// Set a variable for every task; a name alone passes on your own value
        #[arg(long, value_name = "K=V")]
        #[serde(default)]
        pub env: Vec<String>,
        /// The run [default: the plan's open run, else your current one if it has no tasks, else a new one]
        #[arg(long)]
        pub run: Option<RunId>,
    }
}

words! {
    /// What applying a plan does to one of its tasks.
    pub enum PlanChange {
        Added = "added",
        Updated = "updated",
        Unchanged = "unchanged",
    }
}

shapes! {
    pub struct PlanReply {
        pub name: String,
        /// Null in a dry run that would make the run.
        pub run_id: Option<RunId>,
        pub dry_run: bool,
        /// Each comes after its dependencies, and otherwise as in the plan.
        pub tasks: Vec<PlannedTask>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<Warning>,
    }

    pub struct PlannedTask {
        pub name: String,
        /// Null in a dry run that would add it.
        pub task_id: Option<TaskId>,
        pub change: PlanChange,
        /// Before the host starts anything.
        pub status: TaskStatus,
        /// By name.
        pub deps: Vec<String>,
        /// Their questions.
        pub gates: Vec<String>,
        /// The machines that it may start on; none if the host does not start it.
        pub on: Vec<Name>,
        pub agent: Option<String>,
        pub command: Vec<String>,
    }
}
