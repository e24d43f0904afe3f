//! What a keeper must know of an agent.

use crate::environments::Variables;
use crate::prelude::*;
use crate::variables;

/// An agent's keeper writes events, the first of which is its start.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AgentPlan {
    /// Nothing that it starts may outlive it.
    pub(crate) restricted: bool,
    pub(crate) reach: CliAccess,
    /// These are for an agent that takes them over its protocol.
    pub(crate) conversation: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) effort: Option<String>,
    /// Its folder, if its conversation names those of another machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) moved_to: Option<String>,
    /// Set unless it is driven over its pipes.
    pub(crate) terminal: Option<TerminalPlan>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TerminalPlan {
    /// Without one, nothing is known of what it does and it cannot be woken.
    pub(crate) link: Option<Link>,
    /// Its first prompt is among its arguments.
    pub(crate) prompted: bool,
}

/// What connects to the keeper on a terminal agent's behalf.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Link {
    Hooks,
    /// The view itself, at `socket`. It expects what its program is with the arguments `server`.
    Codex {
        server: Vec<String>,
        socket: PathBuf,
    },
}

/// What an agent needs in order to reach Towline.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CliAccess {
    pub(crate) cli: String,
    pub(crate) path: String,
    /// For the MCP server. One is the launch's secret, so no value goes on a command line.
    pub(crate) variables: BTreeMap<String, String>,
    /// Folders outside its workspace that its sandbox should let it write.
    pub(crate) writable: Vec<String>,
}

impl CliAccess {
    pub(crate) fn of(environment: &Variables) -> Self {
        let text = |value: &OsStr| value.to_string_lossy().into_owned();
        let get = |name: &str| environment.get(OsStr::new(name)).map(|value| text(value));
        let all = environment.iter().map(|(name, value)| (text(name), text(value)));
        Self {
            cli: get(variables::CLI_COMMAND).unwrap_or_default(),
            path: get("PATH").unwrap_or_default(),
            variables: all.filter(|(name, _)| name.starts_with("TOWLINE_")).collect(),
            writable: [variables::SPOOL, variables::SCRATCH].into_iter().filter_map(get).collect(),
        }
    }
}
