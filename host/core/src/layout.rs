//! How records and indexes hang together, for [`verify`](super::verify) and [`repair`](super::repair). It reads raw
//! JSON and spells the keys anew, so that it does not share a mistake with the code that wrote them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_proto::Result;

use super::{actors, deliveries, dispatches, events, launches, machines, mail, members, runs, tasks};
use crate::tx::Tx;
use towline_proto::store::Direction;

/// Keys that must exist for each record of a table. `{a/b}` is a field; where one is null, none is due.
pub(super) const NEEDS: &[(&str, &[&str])] = &[
    ("machine", &["machine-name/{name}", "machine-age/{seq}"]),
    ("actor", &["machine/{machine}", "launch/{launch}"]),
    ("run", &["run-age/{seq}", "run-objective/{id}", "run-coordinator/{coordinator}/{seq}"]),
    (
        "task",
        &[
            "run/{run}",
            "task-spec/{id}",
            "run-task/{run}/{seq}",
            "run-task-status/{run}/{status}/{seq}",
            "dispatch/{dispatch}",
        ],
    ),
    ("gate", &["task/{gate/task_id}", "gate-of/{gate/task_id}/{seq}", "gate-of/{gate/run_id}/{seq}"]),
    (
        "dispatch",
        &[
            "task/{task}",
            "worker/{run}/{seq}",
            "worker/{machine}/{seq}",
            "worker/{owner}/{seq}",
            "worker-state/{run}/{terminal_state}/{seq}",
            "worker-state/{machine}/{terminal_state}/{seq}",
        ],
    ),
    (
        "start",
        &["task/{task}", "start-queue/{queued_on/0}/{seq}", "start-run-queue/{run}/{queued_on/0}/{seq}"],
    ),
    ("plan-task", &["task/{task}"]),
    ("message", &["mailbox/{mailbox}/{seq}"]),
    ("event", &["run-event/{event/runId}/{event/seq}"]),
    ("unread", &["message/{id}"]),
];

/// Indexes whose values are ids, with the table that they point into and how their keys must end.
pub(super) const POINTS: &[(&str, &str, &str)] = &[
    ("machine-name", "machine", "{name}"),
    ("machine-age", "machine", "{seq}"),
    ("actor-kind", "actor", "{seq}"),
    ("actor-name", "actor", "{machine}"),
    ("run-age", "run", "{seq}"),
    ("run-coordinator", "run", "{coordinator}/{seq}"),
    ("run-task", "task", "{run}/{seq}"),
    ("run-task-status", "task", "{run}/{status}/{seq}"),
    ("task-dependant", "task", "{id}"),
    ("gate-of", "gate", "{seq}"),
    ("worker", "dispatch", "{seq}"),
    ("worker-state", "dispatch", "{terminal_state}/{seq}"),
    ("mailbox", "message", "{mailbox}/{seq}"),
    ("question-asker", "message", "{from}/{seq}"),
    ("start-queue", "start", "{seq}"),
    ("start-run-queue", "start", "{seq}"),
    ("delivery-out", "delivery", ""),
    ("launch-open", "launch", "{machine}/{id}"),
];

/// Indexes whose keys are `scope/word/…`, with the table of their counts by scope and word.
pub(super) const COUNTED: &[(&str, &str)] =
    &[("run-task-status", "run-task-count"), ("worker-state", "worker-count")];

/// None if the record under `key` is not what its table holds.
fn decode(key: &str, bytes: &[u8]) -> Option<Value> {
    fn is<T: DeserializeOwned>(record: &Value) -> bool {
        T::deserialize(record).is_ok()
    }
    let is_sound = match table_of(key) {
        "actor" => is::<actors::ActorRecord>,
        "delivery" => is::<deliveries::Delivery>,
        "dispatch" => is::<dispatches::DispatchRecord>,
        "event" => is::<events::EventRecord>,
        "gate" => is::<tasks::GateRecord>,
        "launch" => is::<launches::LaunchRecord>,
        "machine" => is::<machines::MachineRecord>,
        "member" => is::<members::MemberRecord>,
        "message" => is::<mail::MessageRecord>,
        "run" => is::<runs::RunRecord>,
        "task" => is::<tasks::TaskRecord>,
        "unread" => is::<mail::Slot>,
        "task-spec" | "run-objective" => is::<String>,
        table if POINTS.iter().any(|(index, ..)| *index == table) => is::<String>,
        _ => is::<Value>,
    };
    serde_json::from_slice(bytes).ok().filter(is_sound)
}

pub(super) fn table_of(key: &str) -> &str {
    key.split('/').next().unwrap_or_default()
}

/// The outer none is for a record that is missing, and the inner for one that is damaged.
pub(super) fn get(tx: &Tx, key: &str) -> Result<Option<Option<Value>>> {
    Ok(tx.get_bytes(key)?.map(|bytes| decode(key, &bytes)))
}

/// Null unless it is there and sound.
pub(super) fn record(tx: &Tx, key: &str) -> Result<Value> {
    Ok(get(tx, key)?.flatten().unwrap_or_default())
}

/// Visits each record whose key starts with `prefix`. A damaged one comes as none.
pub(super) fn walk(
    tx: &Tx,
    prefix: &str,
    mut visit: impl FnMut(&str, Option<Value>) -> Result<()>,
) -> Result<()> {
    let mut after = None::<String>;
    loop {
        let some = tx.scan_bytes(prefix, after.as_deref(), Direction::Ascending, 64)?;
        let Some((last, _)) = some.last() else { return Ok(()) };
        after = Some(last[prefix.len()..].to_owned());
        some.iter().try_for_each(|(key, bytes)| visit(key, decode(key, bytes)))?;
    }
}

/// The sound records of a table that `is_wanted` picks, with their keys.
pub(super) fn select(
    tx: &Tx,
    table: &str,
    is_wanted: impl Fn(&str, &Value) -> bool,
) -> Result<Vec<(String, Value)>> {
    let mut found = Vec::new();
    walk(tx, &format!("{table}/"), |key, record| {
        found.extend(record.filter(|record| is_wanted(key, record)).map(|record| (key.to_owned(), record)));
        Ok(())
    })?;
    Ok(found)
}

/// What the table `counts` must hold for `index`, by key.
pub(super) fn recount(tx: &Tx, index: &str, counts: &str) -> Result<BTreeMap<String, Value>> {
    let mut found = BTreeMap::<String, Value>::new();
    walk(tx, &format!("{index}/"), |key, _| {
        if let [_, scope, word, ..] = key.split('/').collect::<Vec<_>>()[..] {
            let count = &mut found.entry(format!("{counts}/{scope}")).or_default()[word];
            *count = (count.as_u64().unwrap_or_default() + 1).into();
        }
        Ok(())
    })?;
    Ok(found)
}

/// A key with a record's fields filled in. None if one of them is null.
pub(super) fn spell(template: &str, record: &Value) -> Option<String> {
    let parts = template.split(['{', '}']).enumerate();
    parts
        .map(
            |(at, part)| {
                if at % 2 == 0 { Some(part.to_owned()) } else { word(record.pointer(&format!("/{part}"))?) }
            },
        )
        .collect()
}

fn word(field: &Value) -> Option<String> {
    match field {
        Value::String(text) => Some(text.clone()),
        Value::Number(seq) => Some(format!("{:016x}", seq.as_u64()?)),
        Value::Object(variant) => word(variant.values().next()?),
        _ => None,
    }
}
