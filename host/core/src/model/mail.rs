//! Messages, and the leases under which they are handed out.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use towline_proto::records::{Message, MessageType, Priority};
use towline_proto::{DeliveryId, GateId, LaunchId, MessageId, RunId, Time};

use super::actor::ActorId;
use crate::kv::Seq;

/// A dispatch's mail waits in its assignee's mailbox, and so outlives the dispatch.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mailbox {
    Run(RunId),
    Actor(ActorId),
}

impl Display for Mailbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(id) => id.fmt(f),
            Self::Actor(id) => id.fmt(f),
        }
    }
}

/// A message's place in its mailbox.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub(crate) id: MessageId,
    pub(crate) mailbox: Mailbox,
    pub(crate) kind: MessageType,
    pub(crate) seq: Seq,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_urgent: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MessageRecord {
    pub(crate) seq: Seq,
    pub(crate) mailbox: Mailbox,
    /// None for the host's own notices.
    pub(crate) from: Option<ActorId>,
    /// As it was when it arrived.
    pub(crate) message: Message,
}

impl MessageRecord {
    pub(crate) fn id(&self) -> &MessageId {
        &self.message.id
    }

    pub(crate) fn slot(&self) -> Slot {
        Slot {
            id: self.id().clone(),
            mailbox: self.mailbox.clone(),
            kind: self.message.kind,
            seq: self.seq,
            is_urgent: self.message.priority == Priority::Urgent,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PendingItem {
    Question(MessageId),
    Gate(GateId),
    Approval(LaunchId, Seq),
    /// From GitHub, with no coordinator to take it.
    Comment(RunId, Seq),
}

/// Mail that has been handed to its reader, who has yet to show that it arrived. Callers know it as a delivery.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) id: DeliveryId,
    pub(crate) consumer: ActorId,
    pub(crate) at: Time,
    pub(crate) state: LeaseState,
    /// Emptied once it is over.
    pub(crate) slots: Vec<Slot>,
    /// It went to a tool that may not have shown it to its model, so that `--take` proves nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) unseen: bool,
}

/// Whose word a lease waits for, or how it ended.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LeaseState {
    /// Given by `check`, which repeats it until its reader acknowledges it.
    Out,
    /// Sent as an agent's turn, whose keeper gives a receipt. `check` does not show it meanwhile.
    Turn(LaunchId),
    /// One message in the result of an agent's tool, whose keeper sees whether the model is given it.
    Tool {
        launch: LaunchId,
        /// The keeper has yet to say.
        awaited: bool,
        /// It has been unread again once. A model that keeps dropping it gets it as its next turn.
        returned: bool,
    },
    Acknowledged,
    /// Its mail went back to unread, for another reader.
    Fenced,
}

impl LeaseState {
    /// The launch whose keeper is to end the lease.
    pub(crate) fn launch(&self) -> Option<&LaunchId> {
        if let Self::Turn(launch) | Self::Tool { launch, .. } = self { Some(launch) } else { None }
    }
}
