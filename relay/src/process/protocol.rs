//! What a relay and a keeper say to each other: lines of versioned JSON. A connection to the
//! keeper's socket carries one request and its reply. A newer relay must speak to an older keeper,
//! so these types only gain variants, and fields with defaults.

pub(crate) mod agent;
mod requests;

use towline_proto::agents::Protocol;
use towline_proto::budget::LaunchBudget;
use towline_proto::work::Size;

use crate::prelude::*;

pub(crate) use self::agent::*;
pub(crate) use self::requests::*;

/// What to run. It holds secrets, so it comes on the keeper's stdin and is never stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) program: OsString,
    /// The first is the program's name as it was given.
    pub(crate) arguments: Vec<OsString>,
    pub(crate) cwd: OsString,
    pub(crate) environment: Vec<(OsString, OsString)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) umask: Option<u32>,
    pub(crate) wiring: Wiring,
    /// Its owner shows all its output, from the first byte, at a terminal of their own.
    pub(crate) attended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) agent: Option<AgentPlan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) budget: Option<LaunchBudget>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wiring {
    Terminal(Size),
    /// Bytes pass unchanged, and stderr joins stdout.
    Piped,
    Chat(Protocol),
    /// As `Piped`, with no input and no reader. Nothing that it starts outlives it.
    Batch,
}
