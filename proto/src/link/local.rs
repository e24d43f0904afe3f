//! The protocol between the CLI and its machine's relay, on the local socket or in the spool.
//!
//! The CLI writes a `Hello<()>` and one [`Request`] together, in the lowest version that it speaks.
//! The relay answers with a `Hello<Greeting>` and [`Response`]s, of which only a note is not the
//! last. After a call's last response, the CLI may begin again with another hello. The relay may have hung up by then,
//! as version 1 always has, and so nothing is done for a request that gets no greeting.
//!
//! The enums travel as bincode: append variants, and edit nothing else.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::codec::Json;
use crate::link::{Context, Note, Outcome};
use crate::{Claim, HostId, MachineKind, Name};

/// A call before the relay has stamped it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalCall {
    pub verb: String,
    pub request_id: String,
    pub claim: Claim,
    pub body: Json<Value>,
    pub context: Json<Context>,
    pub outage: Outage,
}

/// What the relay does with a call while the link is down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outage {
    /// Answers `link_down`.
    Fail,
    /// Keeps it in the outbox.
    Queue,
    /// Holds it for the link to return, then answers `link_down`.
    Hold { ms: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Call(Box<LocalCall>),
    /// Follows a [`Note::Prompt`] on the same connection.
    Typed(String),
    Status,
    /// Ends the relay, and the host if this relay is the host's own. Workers run on unless `all`.
    Stop {
        all: bool,
    },
    /// From `towline dashboard`, for the server that lives in the relay's process.
    Dashboard(Json<Value>),
    /// From a machine that dials its host. After the greeting, the connection is that machine's.
    Approach,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    Done(Outcome),
    /// The call is on disk and will be applied once.
    Queued,
    Note(Json<Note>),
    Status(Json<RelayStatus>),
    Stopping,
}

shapes! {
    pub struct Greeting {
        pub host: HostId,
    }

    pub struct RelayStatus {
        pub pid: u32,
        pub machine: Name,
        pub kind: MachineKind,
        /// Calls in the outbox.
        pub queued: u64,
        /// Processes that it keeps.
        pub running: u64,
        /// The host's process, while the link is up.
        pub host_pid: Option<u32>,
        /// The host's machine, while the link is up.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub host_machine: Option<Name>,
        /// Why the link is down, if that is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub outage: Option<String>,
    }
}
