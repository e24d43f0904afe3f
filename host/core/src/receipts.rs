//! What became of each change, so that repeating it changes nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use towline_proto::{DispatchId, Error, GateId, MessageId, Result, RunId, TaskId, Time, request_time};

use super::actors::ActorId;
use super::scope::{Cx, digest};
use super::table::Table;
use towline_proto::store::Direction;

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

/// The fields of a result that hold somebody's text.
const TEXTS: [&str; 14] = [
    "subject",
    "body",
    "payload",
    "question",
    "options",
    "answer",
    "answer_body",
    "resolution",
    "spec",
    "result",
    "task_title",
    "objective",
    "outcome",
    "preamble",
];

/// Blanks, in a stored receipt, the texts of records that have been deleted since. It still shows that
/// its call was applied.
pub(super) fn blank(cx: &mut Cx, key: &str, mut receipt: Value) -> Result<()> {
    if receipt.pointer_mut("/state/completed").map(|result| blank_within(cx, result)).transpose()?
        == Some(true)
    {
        cx.tx.put(key.to_owned(), &receipt);
    }
    Ok(())
}

pub(super) fn blank_all(cx: &mut Cx) -> Result<()> {
    let (prefix, mut after) = (format!("{TABLE}/"), None::<String>);
    loop {
        let some = cx.tx.scan::<Value>(&prefix, after.as_deref(), Direction::Ascending, 256)?;
        let Some((last, _)) = some.last() else { return Ok(()) };
        after = Some(last.clone());
        some.into_iter().try_for_each(|(key, receipt)| blank(cx, &format!("{prefix}{key}"), receipt))?;
    }
}

/// True if it changed anything.
fn blank_within(cx: &Cx, value: &mut Value) -> Result<bool> {
    let mut is_changed = false;
    let ids = ["/id", "/message_id", "/messageId", "/dispatch/id"];
    if ids.into_iter().find_map(|at| value.pointer(at)?.as_str()).map(|id| is_deleted(cx, id)).transpose()?
        == Some(true)
    {
        for field in TEXTS {
            let blank = match (field, &value[field]) {
                ("subject" | "body" | "question" | "spec" | "objective", Value::String(_)) => "".into(),
                ("options", Value::String(_)) => "[]".into(),
                ("options", Value::Array(_)) => Value::Array(Vec::new()),
                (_, Value::String(_)) => Value::Null,
                _ => continue,
            };
            is_changed |= std::mem::replace(&mut value[field], blank) != value[field];
        }
    }
    let inner: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    inner.into_iter().try_fold(is_changed, |is_changed, inner| Ok(blank_within(cx, inner)? || is_changed))
}

fn is_deleted(cx: &Cx, id: &str) -> Result<bool> {
    let tables = [
        (MessageId::PREFIX, "message"),
        (TaskId::PREFIX, "task"),
        (RunId::PREFIX, "run"),
        (GateId::PREFIX, "gate"),
        (DispatchId::PREFIX, "dispatch"),
    ];
    match tables.into_iter().find(|(prefix, _)| id.starts_with(prefix)) {
        Some((_, table)) => Ok(cx.tx.get_bytes(&format!("{table}/{id}"))?.is_none()),
        None => Ok(false),
    }
}
