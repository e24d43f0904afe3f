//! What is kept of a call.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_proto::{Error, Time};

use super::actor::ActorId;
use super::progress::Progress;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) error: Error,
    pub(crate) at: Time,
    /// Until the sender has been told by mail.
    pub(crate) untold: Option<Untold>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Untold {
    pub(crate) sender: ActorId,
    pub(crate) verb: String,
    pub(crate) request_id: String,
    pub(crate) arguments: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receipt<R = Value> {
    /// A digest of the verb and its arguments.
    pub(crate) call: String,
    pub(crate) at: Time,
    pub(crate) state: ReceiptState<R>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReceiptState<R = Value> {
    Pending(Progress),
    Completed(R),
    /// A queued call was refused. Its id is free again.
    Refused(Error),
}
