//! What a keeper must know of an agent.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::launches::agent::Reach;

/// An agent's keeper writes events, the first of which is its start.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::launches) struct AgentPlan {
    /// Nothing that it starts may outlive it.
    pub(in crate::launches) restricted: bool,
    pub(in crate::launches) reach: Reach,
    /// These are for an agent that takes them over its protocol.
    pub(in crate::launches) conversation: Option<String>,
    pub(in crate::launches) model: Option<String>,
    pub(in crate::launches) effort: Option<String>,
    /// Set unless it is driven over its pipes.
    pub(in crate::launches) terminal: Option<TerminalPlan>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::launches) struct TerminalPlan {
    /// Without one, nothing is known of what it does and it cannot be woken.
    pub(in crate::launches) link: Option<Link>,
    /// Its first prompt is among its arguments.
    pub(in crate::launches) prompted: bool,
}

/// What connects to the keeper on a terminal agent's behalf.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::launches) enum Link {
    Hooks,
    /// The view itself, at `socket`. It expects what its program is with the arguments `server`.
    Codex {
        server: Vec<String>,
        socket: PathBuf,
    },
}
