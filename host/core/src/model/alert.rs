//! Alerts that wait to be sent.

use serde::{Deserialize, Serialize};
use towline_proto::{TaskId, Time};

use crate::kv::Seq;

/// It holds no text. That is written as it is sent, from what is true by then.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct QueuedAlert {
    pub(crate) seq: Seq,
    pub(crate) target: String,
    pub(crate) topic: AlertTopic,
    pub(crate) at: Time,
    pub(crate) due: Time,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AlertTopic {
    /// With a digest of where it stands.
    Task(TaskId, String),
    Pending(Seq),
    Event(Seq),
    Warning(Seq),
}
