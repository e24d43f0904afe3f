//! What became of each change, so that repeating it changes nothing.

use std::time::Duration;

use serde_json::value::RawValue;
use towline_proto::request_time;

use crate::prelude::*;

pub(crate) const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Most ids are made by the CLI. Their receipts lie in order of age, so that a new one needs no old page.
fn key(actor: &ActorId, request_id: &str) -> String {
    request_time(request_id).unwrap_or_default().to_owned() + &digest(&[actor.as_str(), request_id])
}

pub(crate) fn find(cx: &Cx, actor: &ActorId, request_id: &str) -> Result<Option<Receipt>> {
    let receipt = RECEIPTS.get(cx.tx, key(actor, request_id))?;
    Ok(receipt.filter(|receipt| cx.now.since(receipt.at) <= LIFETIME))
}

pub(crate) fn record(
    cx: &mut Cx,
    actor: &ActorId,
    request_id: &str,
    call: String,
    state: ReceiptState<Box<RawValue>>,
) {
    // The result is JSON already, so it is written as it is.
    cx.tx.put(RECEIPTS.key(key(actor, request_id)), &Receipt { call, at: cx.now, state });
}

pub(crate) fn forget(cx: &mut Cx, actor: &ActorId, request_id: &str) {
    RECEIPTS.delete(cx.tx, key(actor, request_id));
}
