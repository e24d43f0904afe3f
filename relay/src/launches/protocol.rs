//! What a relay and a keeper say to each other: lines of versioned JSON. A connection to the
//! keeper's socket carries one request and its reply. A newer relay must speak to an older keeper,
//! so these types only gain variants, and fields with defaults.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use towline_proto::agents::Protocol;
use towline_proto::work::Size;
use towline_proto::{DeliveryId, codec};

use super::agent::Reach;

/// What to run. It holds secrets, so it comes on the keeper's stdin and is never stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) program: OsString,
    /// The first is the program's name as it was given.
    pub(super) arguments: Vec<OsString>,
    pub(super) cwd: OsString,
    pub(super) environment: Vec<(OsString, OsString)>,
    pub(super) wiring: Wiring,
    /// Its owner shows all its output, from the first byte, at a terminal of their own.
    pub(super) attended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) agent: Option<AgentPlan>,
}

/// An agent's keeper writes events, the first of which is its start.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AgentPlan {
    /// Nothing that it starts may outlive it.
    pub(super) restricted: bool,
    pub(super) reach: Reach,
    /// These are for an agent that takes them over its protocol.
    pub(super) conversation: Option<String>,
    pub(super) model: Option<String>,
    pub(super) effort: Option<String>,
    /// Set unless it is driven over its pipes.
    pub(super) terminal: Option<TerminalPlan>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TerminalPlan {
    /// Without one, nothing is known of what it does and it cannot be woken.
    pub(super) link: Option<Link>,
    /// Its first prompt is among its arguments.
    pub(super) prompted: bool,
}

/// What connects to the keeper on a terminal agent's behalf.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Link {
    Hooks,
    /// The view itself, at `socket`. It expects what its program is with the arguments `server`.
    Codex {
        server: Vec<String>,
        socket: PathBuf,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Wiring {
    Terminal(Size),
    /// Bytes pass unchanged, and stderr joins stdout.
    Piped,
    Chat(Protocol),
    /// As `Piped`, with no input and no reader. Nothing that it starts outlives it.
    Batch,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Request {
    /// [`Reply::Done`], once the log goes past `cursor` or the time is up.
    /// `attached` is set for one who passes every byte on to a terminal or pipe.
    Await {
        cursor: u64,
        wait_ms: u64,
        attached: bool,
    },
    /// [`Reply::Screen`].
    Screen,
    /// [`Reply::Idle`], once a chat has no turn or a terminal is quiet.
    Idle {
        wait_ms: u64,
    },
    Type {
        #[serde(with = "codec::bytes")]
        bytes: Vec<u8>,
        size: Option<Size>,
    },
    /// A turn for a chat, a paste for a terminal. A repeated `key` gives nothing.
    Give {
        key: String,
        text: String,
    },
    /// The keeper ends once the whole tree has.
    Stop,
    /// [`Reply::Done`], once the events go past `cursor` or the time is up.
    Events {
        cursor: u64,
        wait_ms: u64,
    },
    /// As [`Request::Give`], and a receipt follows among the events.
    Mail {
        delivery: DeliveryId,
        text: String,
    },
    Decide(Decision),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Reply {
    Done,
    Idle {
        idle: bool,
    },
    Screen {
        #[serde(with = "codec::bytes")]
        redraw: Vec<u8>,
        /// Only while a program has the whole screen, when its log would not read as lines.
        rows: Option<Vec<String>>,
        cursor: u64,
    },
    Refused {
        message: String,
    },
}

/// The answer to a permission prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Decision {
    pub(super) approval: String,
    pub(super) allow: bool,
    pub(super) reason: Option<String>,
}
