use crate::Time;

arguments! {
    /// Show where a message or request is, or what a task, worker or run waits on
    #[command(after_help = "Examples:\n  towline explain task_3f9a\n  towline explain msg_77c1\n  towline explain req_0b5e")]
    pub struct Explain {
        /// A message, task, dispatch, gate or run; a worker's address; or a request id
        pub id: String,
    }
}

words! {
    pub enum Explained {
        Message = "message",
        Request = "request",
        Task = "task",
        Worker = "worker",
        Run = "run",
    }
}

shapes! {
    pub struct ExplainReply {
        pub id: String,
        pub kind: Explained,
        pub title: String,
        pub state: String,
        /// Where it is now, or its first root cause.
        pub summary: String,
        /// In order. Those still to come are not `done`.
        pub steps: Vec<Milestone>,
        /// What it waits on: a tree, with each cause before those behind it.
        pub causes: Vec<Hindrance>,
        /// How many tasks a long tree leaves out.
        pub omitted: usize,
        /// What would move it.
        pub next: Vec<Remedy>,
    }

    pub struct Milestone {
        /// For mail `queued`, `checked`, `stored`, `delivered`, `acknowledged` and `answered`.
        pub name: String,
        pub done: bool,
        /// By the host's clock, but for `queued`, which is by its own machine's.
        pub at: Option<Time>,
        pub detail: String,
    }

    #[derive(Default)]
    pub struct Hindrance {
        /// 0 for what the subject itself waits on.
        pub depth: usize,
        /// With its state, if it is a record or a machine.
        pub id: Option<String>,
        pub state: Option<String>,
        pub text: String,
        pub since: Option<Time>,
        /// Nothing lies behind it.
        pub root: bool,
    }

    pub struct Remedy {
        pub why: String,
        /// Quoted for a shell. Words in capitals are to be filled in.
        pub command: String,
    }
}

impl ExplainReply {
    pub fn new(id: impl ToString, kind: Explained, title: impl ToString, state: impl ToString) -> Self {
        Self {
            id: id.to_string(),
            kind,
            title: title.to_string(),
            state: state.to_string(),
            summary: String::new(),
            steps: Vec::new(),
            causes: Vec::new(),
            omitted: 0,
            next: Vec::new(),
        }
    }

    /// Adds a step, which is done if it has a time.
    pub fn step(&mut self, name: &str, at: Option<Time>, detail: impl ToString) {
        self.steps.push(Milestone { name: name.into(), done: at.is_some(), at, detail: detail.to_string() });
    }
}

impl Remedy {
    /// `line` is what follows `towline`.
    pub fn new(why: impl ToString, line: impl std::fmt::Display) -> Self {
        Self { why: why.to_string(), command: format!("towline {line}") }
    }
}
