use crate::records::{Task, TaskStatus};
use crate::{List, RunId, TaskId};

arguments! {
    /// Add a task to a run
    #[command(after_help = "Examples:\n  towline task-create --spec \"Write the lexer\"\n  towline task-create --spec-file parser.md --deps task_3f9a,task_77c1")]
    pub struct TaskCreate {
        /// What to do
        #[arg(long, value_name = "TEXT")]
        pub spec: String,
        /// A short title
        #[arg(long, value_name = "TEXT")]
        pub task_title: Option<String>,
        /// What to call its worker
        #[arg(long, value_name = "TEXT")]
        pub display_name: Option<String>,
        /// Tasks that must complete first
        #[arg(long, value_name = "LIST")]
        pub deps: Option<List<TaskId>>,
        /// The task that this is part of
        #[arg(long)]
        pub parent: Option<TaskId>,
        /// The run [default: your current one]
        #[arg(long)]
        pub run: Option<RunId>,
    }

    /// List a run's tasks, oldest first
    #[command(after_help = "Example:\n  towline task-list --ready")]
    pub struct TaskList {
        /// Only those with this status
        #[arg(long)]
        pub status: Option<TaskStatus>,
        /// Only those that can start
        #[arg(long, conflicts_with = "status")]
        #[serde(default)]
        pub ready: bool,
        /// Cut each spec to one short line
        #[arg(long)]
        #[serde(default)]
        pub brief: bool,
        /// The run [default: your current one]
        #[arg(long)]
        pub run: Option<RunId>,
        /// At most this many
        #[arg(long)]
        pub limit: Option<u32>,
        /// Go on from an earlier page
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// Edit, settle or cancel a task
    #[command(after_help = "Examples:\n  towline task-update --id task_3f9a --status cancelled\n  towline task-update --id task_3f9a --deps []")]
    pub struct TaskUpdate {
        /// The task
        #[arg(long)]
        pub id: TaskId,
        /// Its new status
        #[arg(long)]
        pub status: Option<TaskStatus>,
        /// Its result, as JSON or plain text
        #[arg(long, value_name = "TEXT")]
        pub result: Option<String>,
        /// Its new spec
        #[arg(long, value_name = "TEXT")]
        pub spec: Option<String>,
        /// Its new dependencies, in place of the old
        #[arg(long, value_name = "LIST")]
        pub deps: Option<List<TaskId>>,
        /// The run that it must be in
        #[arg(long)]
        pub run: Option<RunId>,
    }
}

shapes! {
    pub struct TaskReply {
        pub task: Task,
    }

    pub struct TaskListReply {
        pub run_id: RunId,
        pub tasks: Vec<Task>,
        pub count: usize,
        pub next_cursor: Option<String>,
    }
}
