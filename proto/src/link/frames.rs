//! These travel as bincode: append variants, and edit nothing else.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::codec::Json;
use crate::records::Evidence;
use crate::work::{Answer, Event, Order, Query, Size};
use crate::{Claim, EnvironmentId, Error, Stamp, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame<T> {
    Ping(u64),
    Pong(u64),
    Message(T),
}

/// One call on its way to the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pub verb: String,
    pub request_id: String,
    pub claim: Claim,
    pub stamp: Stamp,
    /// The arguments as given. A retry must repeat them.
    pub body: Json<Value>,
    pub context: Json<Context>,
}

/// The span of a call, which is the same in the relay's log and the host's. The arguments stay out of it,
/// since they may hold secrets.
pub fn call_span(request_id: &str, verb: &str) -> tracing::Span {
    let [id, verb] =
        [request_id, verb].map(|text| &text[..text.floor_char_boundary(crate::limits::REQUEST_ID)]);
    tracing::info_span!("call", id, verb)
}

/// What surrounds a call without being an argument, so that it may differ on a retry.
/// The host never stores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Context {
    /// The caller chose the request id.
    pub keyed: bool,
    /// For calls that start a process: the caller's folder. A `send` gives it to its relay.
    pub cwd: Option<String>,
    /// The main checkout of the git repository that the caller is in. Each has its own current run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// For calls that start a process: the caller's environment, as it is saved on its own machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentId>,
    /// In place of that, a relay of version 1 sends the caller's `PATH`, and for `exec` all its variables.
    pub path: Option<String>,
    pub env: Option<Vec<(String, String)>>,
    /// For `exec`: the caller's terminal, if it has one.
    pub screen: Option<Size>,
    /// For `machine add` and `machine connect`: the caller's SSH agent, and whether a person can
    /// answer a [`Note::Prompt`].
    pub ssh_agent: Option<String>,
    pub interactive: bool,
    /// Agents' own conversation ids that the caller presents as its session id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conversations: Vec<String>,
    /// For a report. The relay alone sets it, over whatever the caller sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Box<Evidence>>,
    /// For a call that can be queued: when the relay of a machine other than the host's took it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_at: Option<Time>,
    /// Set if the result goes to a model, through one of its agent's tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call: Option<crate::agents::ToolCall>,
}

/// A call's result, or why it was refused.
pub type Outcome = Result<Json<Value>, Json<Error>>;

/// One entry of a relay's outbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Item {
    Call(Box<Envelope>),
    Event(Json<Event>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// Sent in order on every link until it is [`Down::Settled`]. `seq` only rises, and may skip.
    /// The host never makes an entry wait.
    Entry {
        seq: u64,
        item: Item,
    },
    /// Sent once, behind every earlier entry. `id` belongs to this link.
    Call {
        id: u64,
        envelope: Box<Envelope>,
    },
    /// The caller has gone.
    Cancel {
        id: u64,
    },
    /// What a person typed at a [`Note::Prompt`].
    Typed {
        id: u64,
        text: String,
    },
    /// Orders up to `mark` are carried out, and on disk as such.
    Applied {
        mark: u64,
    },
    Answer {
        id: u64,
        answer: Json<Result<Answer, Error>>,
    },
    /// The answer to a [`Down::ChunkQuery`] that reads.
    Chunk {
        id: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Down {
    /// The entry is committed, now or earlier. Only a call has an outcome.
    Settled {
        seq: u64,
        outcome: Option<Outcome>,
    },
    Reply {
        id: u64,
        outcome: Outcome,
    },
    /// Something to show or ask before the reply.
    Note {
        id: u64,
        note: Json<Note>,
    },
    /// Sent in order on every link until it is [`Up::Applied`]. `seq` only rises, and may skip.
    Order {
        seq: u64,
        order: Json<Order>,
    },
    /// Sent once; lost with the link.
    Query {
        id: u64,
        query: Json<Query>,
    },
    /// A query that reads or writes a chunk of a bundle. The chunk travels beside the JSON, where it would be a third
    /// larger.
    ChunkQuery {
        id: u64,
        query: Json<Query>,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Note {
    Step { text: String },
    Progress { text: String, done: u64, total: u64 },
    Prompt { text: String, secret: bool },
}
