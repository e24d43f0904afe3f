//! Checks records against their indexes. It reads raw JSON and spells the keys anew, so that it
//! does not share a mistake with the code that wrote them.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_proto::Result;
use towline_proto::calls::VerifyReply;

use crate::store::{Direction, Tx};

/// Keys that must exist for each record of a table. `{a/b}` is a field; where one is null, none is due.
const NEEDS: &[(&str, &[&str])] = &[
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
const POINTS: &[(&str, &str, &str)] = &[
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
const COUNTED: &[(&str, &str)] = &[("run-task-status", "run-task-count"), ("worker-state", "worker-count")];

const MOST_PROBLEMS: usize = 100;

struct Audit<'a> {
    tx: &'a Tx<'a>,
    reply: VerifyReply,
}

pub fn verify(tx: &Tx) -> Result<VerifyReply> {
    let mut audit = Audit { tx, reply: VerifyReply::default() };
    for (table, needs) in NEEDS {
        audit.each(table, |key, record| {
            for needed in needs.iter().filter_map(|need| spell(need, record)) {
                if tx.get::<Value>(&needed)?.is_none() {
                    return Ok(Some(format!("{key} lacks {needed}")));
                }
            }
            Ok(None)
        })?;
    }
    for (index, table, ending) in POINTS {
        audit.each(index, |key, id| {
            let target = format!("{table}/{}", id.as_str().unwrap_or_default());
            Ok(match tx.get::<Value>(&target)? {
                None => Some(format!("{key} points to {target}, which is missing")),
                Some(record) if spell(ending, &record).is_some_and(|ending| key.ends_with(&ending)) => None,
                Some(_) => Some(format!("{key} is out of date for {target}")),
            })
        })?;
    }
    for (index, counts) in COUNTED {
        let mut found = BTreeMap::<String, Value>::new();
        audit.each(index, |key, _| {
            if let [_, scope, word, ..] = key.split('/').collect::<Vec<_>>()[..] {
                let count = &mut found.entry(format!("{counts}/{scope}")).or_default()[word];
                *count = (count.as_u64().unwrap_or_default() + 1).into();
            }
            Ok(None)
        })?;
        audit.each(counts, |key, stored| {
            let found = found.remove(key).unwrap_or_else(|| serde_json::json!({}));
            Ok((*stored != found).then(|| format!("{key} is {stored}, but its index holds {found}")))
        })?;
        found.into_keys().for_each(|key| audit.note(format!("{key} is missing")));
    }
    audit.each("dispatch", |key, dispatch| {
        let task = tx.get::<Value>(&spell("task/{task}", dispatch).unwrap_or_default())?.unwrap_or_default();
        let active = dispatch["status"] == "pending" || dispatch["status"] == "dispatched";
        let holds_task = task["status"] == "dispatched" && task["dispatch"] == dispatch["id"];
        Ok((active != holds_task).then(|| format!("{key} and its task disagree on whether it is active")))
    })?;
    audit.reply.ok = audit.reply.problem_count == 0;
    Ok(audit.reply)
}

impl Audit<'_> {
    /// Notes the problem that `check` finds with each entry of a table.
    fn each(
        &mut self,
        table: &str,
        mut check: impl FnMut(&str, &Value) -> Result<Option<String>>,
    ) -> Result<()> {
        let (prefix, mut after) = (format!("{table}/"), None::<String>);
        loop {
            let some = self.tx.scan::<Value>(&prefix, after.as_deref(), Direction::Ascending, 64)?;
            let Some((last, _)) = some.last() else { return Ok(()) };
            after = Some(last.clone());
            for (key, record) in some {
                self.reply.checked += 1;
                check(&format!("{prefix}{key}"), &record)?.into_iter().for_each(|problem| self.note(problem));
            }
        }
    }

    fn note(&mut self, problem: String) {
        self.reply.problem_count += 1;
        if self.reply.problems.len() < MOST_PROBLEMS {
            self.reply.problems.push(problem);
        }
    }
}

/// A key with a record's fields filled in. None if one of them is null.
fn spell(template: &str, record: &Value) -> Option<String> {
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
