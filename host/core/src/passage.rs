//! The moments of a message's way that its own record does not hold.

use towline_proto::{MessageId, Result, Time};

use super::caller::Caller;
use super::scope::Cx;
use super::table::Table;

/// By the clock of its sender's machine. None for mail from the host's own.
const QUEUED: Table<Time> = Table::new("message-queued");
/// None for mail that was read as it was handed over, such as an agent's turn.
const ACKNOWLEDGED: Table<Time> = Table::new("message-acknowledged");

pub(super) fn sent(cx: &mut Cx, caller: &Caller, id: &MessageId) {
    if let Some(at) = &caller.context.queued_at {
        QUEUED.put(cx.tx, id, at);
    }
}

pub(super) fn acknowledged(cx: &mut Cx, id: &MessageId) {
    ACKNOWLEDGED.put(cx.tx, id, &cx.now);
}

pub(super) fn forget(cx: &mut Cx, id: &MessageId) {
    QUEUED.delete(cx.tx, id);
    ACKNOWLEDGED.delete(cx.tx, id);
}

pub(super) fn queued_at(cx: &Cx, id: &MessageId) -> Result<Option<Time>> {
    QUEUED.get(cx.tx, id)
}

pub(super) fn acknowledged_at(cx: &Cx, id: &MessageId) -> Result<Option<Time>> {
    ACKNOWLEDGED.get(cx.tx, id)
}
