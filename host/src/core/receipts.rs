//! What became of each change, so that repeating it changes nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use towline_proto::{Error, Result, Time, request_time};

use super::actors::ActorId;
use super::scope::{Cx, digest};
use super::table::Table;

const TABLE: &str = "receipt";
const RECEIPTS: Table<Receipt> = Table::new(TABLE);
/// The same records, written with a result that is JSON already.
const WRITTEN: Table<Receipt<Box<RawValue>>> = Table::new(TABLE);
pub(super) const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt<R = Value> {
    /// A digest of the verb and its arguments.
    pub(super) call: String,
    pub(super) at: Time,
    pub(super) state: State<R>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State<R = Value> {
    /// A flow is under way; this is its memo.
    Pending(String),
    Completed(R),
    /// A queued call was refused. Its id is free again.
    Refused(Error),
}

/// Most ids are made by the CLI. Their receipts lie in order of age, so that a new one needs no old page.
fn key(actor: &ActorId, request_id: &str) -> String {
    request_time(request_id).unwrap_or_default().to_owned() + &digest(&[actor.as_str(), request_id])
}

pub(super) fn find(cx: &Cx, actor: &ActorId, request_id: &str) -> Result<Option<Receipt>> {
    let receipt = RECEIPTS.get(cx.tx, key(actor, request_id))?;
    Ok(receipt.filter(|receipt| cx.now.since(receipt.at) <= LIFETIME))
}

pub(super) fn record(
    cx: &mut Cx,
    actor: &ActorId,
    request_id: &str,
    call: String,
    state: State<Box<RawValue>>,
) {
    WRITTEN.put(cx.tx, key(actor, request_id), &Receipt { call, at: cx.now, state });
}

pub(super) fn forget(cx: &mut Cx, actor: &ActorId, request_id: &str) {
    RECEIPTS.delete(cx.tx, key(actor, request_id));
}
