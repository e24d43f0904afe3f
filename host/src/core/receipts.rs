//! What became of each change, so that repeating it changes nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_proto::{Error, Result, Time};

use super::actors::ActorId;
use super::scope::{Cx, digest};
use super::table::Table;

const RECEIPTS: Table<Receipt> = Table::new("receipt");
pub(super) const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    /// A digest of the verb and its arguments.
    pub(super) call: String,
    pub(super) at: Time,
    pub(super) state: State,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    /// A flow is under way; this is its memo.
    Pending(String),
    Completed(Value),
    /// A queued call was refused. Its id is free again.
    Refused(Error),
}

fn key(actor: &ActorId, request_id: &str) -> String {
    digest(&[actor.as_str(), request_id])
}

pub(super) fn find(cx: &Cx, actor: &ActorId, request_id: &str) -> Result<Option<Receipt>> {
    let receipt = RECEIPTS.get(cx.tx, key(actor, request_id))?;
    Ok(receipt.filter(|receipt| cx.now.since(receipt.at) <= LIFETIME))
}

pub(super) fn record(cx: &mut Cx, actor: &ActorId, request_id: &str, call: String, state: State) {
    RECEIPTS.put(cx.tx, key(actor, request_id), &Receipt { call, at: cx.now, state });
}

pub(super) fn forget(cx: &mut Cx, actor: &ActorId, request_id: &str) {
    RECEIPTS.delete(cx.tx, key(actor, request_id));
}
