//! What a relay asks of a running keeper, and the replies.

use serde::{Deserialize, Serialize};
use towline_proto::DeliveryId;
use towline_proto::agents::Handed;
use towline_proto::work::{Control, Size};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Request {
    /// [`Reply::Done`], once the log goes past `cursor` or the time is up.
    /// `attached` is set for one who passes every byte on to a terminal or pipe.
    Await {
        cursor: u64,
        wait_ms: u64,
        attached: bool,
        /// The wait also ends once the reply that is being written has another length than this, and the keeper
        /// gives [`Reply::Writing`]. One of version 1 does neither.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        written: Option<u64>,
    },
    /// [`Reply::Screen`].
    Screen,
    /// [`Reply::Idle`], once a chat has no turn or a terminal is quiet.
    Idle {
        wait_ms: u64,
    },
    Type {
        #[serde(with = "towline_proto::codec::bytes")]
        bytes: Vec<u8>,
        size: Option<Size>,
    },
    /// A turn for a chat, a paste for a terminal. A repeated `key` gives nothing.
    Give {
        key: String,
        text: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_urgent: bool,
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
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_urgent: bool,
    },
    Decide(Decision),
    /// Only for a keeper that has said that it confirms mail. The verdicts follow among the events.
    Confirm {
        mail: Vec<Handed>,
    },
    /// Only for a keeper whose process `can_pause`. A repeated `key` does nothing.
    Control {
        key: String,
        control: Control,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Reply {
    Done,
    Idle {
        idle: bool,
    },
    Screen {
        #[serde(with = "towline_proto::codec::bytes")]
        redraw: Vec<u8>,
        /// Only while a program has the whole screen, when its log would not read as lines.
        rows: Option<Vec<String>>,
        /// The rows at any other time. A keeper of version 1 gives none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        plain_rows: Option<Vec<String>>,
        cursor: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        size: Option<Size>,
    },
    /// The start of the reply that follows `cursor`.
    Writing {
        text: String,
        cursor: u64,
    },
    Refused {
        message: String,
    },
}

/// The answer to a permission prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub(crate) approval: String,
    pub(crate) allow: bool,
    pub(crate) reason: Option<String>,
    /// For a prompt that asks questions, in place of `allow`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) answers: Vec<String>,
}
