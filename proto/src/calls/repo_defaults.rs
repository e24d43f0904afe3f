use super::Repo;
use crate::List;
use crate::records::Budget;

budgeted_arguments! {
    /// Set this repository's defaults and the budget of each of its runs, or show them; an empty text removes a default
    #[command(after_help = "Examples:\n  towline repo set --verify \"cargo test\" --agent codex\n  towline repo set --run-on alpha,beta --setup \"npm ci\" --copy .env")]
    pub struct RepoSet {
        /// The check that work must pass, when it is reported and before it lands
        #[arg(long, value_name = "CMD")]
        pub verify: Option<String>,
        /// The agent that `do` starts
        #[arg(long, value_name = "ID")]
        pub agent: Option<String>,
        /// What that agent may do unasked
        #[arg(long, value_name = "PROFILE")]
        pub permissions: Option<String>,
        /// The agent that reviews each task; nothing lands without its approval or a person's
        #[arg(long, value_name = "ID")]
        pub reviewer: Option<String>,
        /// The machines that `do` picks from
        #[arg(long, value_name = "LIST")]
        pub run_on: Option<List<String>>,
        /// A shell command that prepares each new worktree
        #[arg(long, value_name = "TEXT")]
        pub setup: Option<String>,
        /// Ignored files, such as .env, that each worktree gets and no result holds
        #[arg(long, value_name = "LIST")]
        pub copy: Option<List<String>>,
        /// Who may land tasks [default: people]
        #[arg(long)]
        pub landed_by: Option<Landers>,
        /// Forget what `approve --always` has allowed
        #[arg(long)]
        #[serde(default)]
        pub forget_approvals: bool,
        /// Remove the budget of its runs
        #[arg(long)]
        #[serde(default)]
        pub no_budget: bool,
    }
}

words! {
    #[derive(Default)]
    pub enum Landers {
        #[default]
        People = "people",
        /// People, and the agents that coordinate
        Agents = "agents",
    }
}

shapes! {
    #[derive(Default)]
    #[serde(default)]
    pub struct RepoDefaults {
        pub verify: Option<String>,
        pub agent: Option<String>,
        pub permissions: Option<String>,
        pub reviewer: Option<String>,
        pub run_on: Vec<String>,
        pub copy: Vec<String>,
        pub landed_by: Landers,
        /// What `approve --always` has allowed.
        pub approved: Vec<Approved>,
    }

    pub struct Approved {
        pub tool: String,
        pub detail: String,
    }

    pub struct RepoSetReply {
        pub repo: Repo,
        pub defaults: RepoDefaults,
        /// For each of its runs that has none of its own.
        #[serde(default)]
        pub budget: Budget,
    }
}
