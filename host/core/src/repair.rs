//! Doing without a record that is damaged or missing, so that it costs no other.
//!
//! Where other records need it, a stand-in is made from what they and the indexes say. Otherwise it is dropped.
//! This reads whole tables, which is fine for something so rare.

mod stand_ins;

use serde_json::{Value, json};
use towline_proto::{HostId, MachineId, Result, Time};

use self::stand_ins::Sources;
use super::layout::{self, COUNTED, NEEDS, POINTS, select, spell, table_of};
use crate::tx::Tx;

/// Gives what the damage has cost, or none if nothing could be done.
pub fn repair(
    tx: &mut Tx,
    now: Time,
    host: &HostId,
    machine: &MachineId,
    key: &str,
) -> Result<Option<&'static str>> {
    let was_there = tx.get_bytes(key)?.is_some();
    tx.delete(key.to_owned());
    let stand_in = Sources { tx, now, host, machine }.stand_in(key)?;
    let (is_needed, cost) = match stand_in {
        Some((record, cost)) => {
            tx.put(key.to_owned(), &record);
            (true, cost)
        }
        None => (drop_with_dependants(tx, key)?, cost_of_dropping(table_of(key))),
    };
    let has_changed = reindex(tx)? || is_needed || was_there;
    // The next opening then looks for whatever has been left with nobody to hold it.
    tx.delete("custody/".into());
    Ok(has_changed.then_some(cost))
}

fn cost_of_dropping(table: &str) -> &'static str {
    match table {
        "dispatch" => {
            "That attempt at a task is lost. If it was active, its task is now blocked and its process runs on."
        }
        "gate" => "That gate is lost. If it was pending, its task is blocked until it is set to ready.",
        "actor" => "That chat, terminal or name is no longer known. Its mail and its dispatches are kept.",
        "machine" => "That machine is no longer known. Add it again, and abandon the workers that it had.",
        "start" => {
            "The host no longer starts that task by itself. Apply its plan, or ask for its start, again."
        }
        "order" => "That order is not carried out. Look for a process that never starts or stops.",
        "delivery" => "The mail that it had handed out comes again.",
        "receipt" => "A retry of the call that it recorded would be applied a second time.",
        _ => "It has been dropped.",
    }
}

/// True if any record referred to it.
fn drop_with_dependants(tx: &mut Tx, key: &str) -> Result<bool> {
    tx.delete(key.to_owned());
    let id = json!(key.split_once('/').unwrap_or_default().1);
    let mut is_needed = false;
    let names_it = |task: &Value| {
        task["dispatch"] == id || task["pending_gates"].as_array().is_some_and(|it| it.contains(&id))
    };
    for (key, mut task) in
        select(tx, "task", |_, task| matches!(table_of(key), "dispatch" | "gate") && names_it(task))?
    {
        // Nobody knows any more whether it may go on.
        if task["dispatch"] != id || task["status"] == "dispatched" {
            (task["status"], task["held"]) = (json!("blocked"), json!(true));
        }
        if task["dispatch"] == id {
            task["dispatch"] = Value::Null;
        }
        task["pending_gates"].as_array_mut().into_iter().for_each(|gates| gates.retain(|gate| *gate != id));
        tx.put(key, &task);
        is_needed = true;
    }
    let mut dependants = select(tx, "open", |_, open| open["gate"] == id || open["question"] == id)?;
    if table_of(key) == "chat-program" {
        dependants.extend(select(tx, "actor", |_, actor| actor["id"] == id)?);
    }
    if POINTS.iter().all(|(index, ..)| *index != table_of(key)) {
        for (table, needs) in
            NEEDS.iter().filter(|(_, needs)| needs.iter().any(|it| table_of(it) == table_of(key)))
        {
            dependants.extend(select(tx, table, |_, it| {
                needs.iter().any(|need| spell(need, it).as_deref() == Some(key))
            })?);
        }
    }
    for (dependant, _) in &dependants {
        drop_with_dependants(tx, dependant)?;
    }
    Ok(is_needed || !dependants.is_empty())
}

/// Makes the indexes and counts agree with the records. True if they did not.
fn reindex(tx: &mut Tx) -> Result<bool> {
    let mut changes = Vec::new();
    for (index, table, ending) in POINTS {
        layout::walk(tx, &format!("{index}/"), |key, id| {
            let Some(Value::String(id)) = id else { return Ok(()) };
            let fits = |record: Value| spell(ending, &record).is_some_and(|ending| key.ends_with(&ending));
            if !layout::get(tx, &format!("{table}/{id}"))?.is_some_and(|record| record.is_none_or(fits)) {
                changes.push((key.to_owned(), None));
            }
            Ok(())
        })?;
    }
    for (table, needs) in NEEDS {
        layout::walk(tx, &format!("{table}/"), |key, record| {
            for needed in needs.iter().filter_map(|need| spell(need, record.as_ref()?)) {
                let entry = match table_of(&needed) {
                    "run-event" => record.as_ref().map(|record| record["event"]["seq"].clone()),
                    index if POINTS.iter().any(|it| it.0 == index) => Some(json!(key[table.len() + 1..])),
                    _ => None,
                };
                if entry.is_some() && tx.get_bytes(&needed)?.is_none() {
                    changes.push((needed, entry));
                }
            }
            Ok(())
        })?;
    }
    let mut has_changed = apply(tx, changes);
    for (index, counts) in COUNTED {
        let (mut found, mut changes) = (layout::recount(tx, index, counts)?, Vec::new());
        layout::walk(tx, &format!("{counts}/"), |key, stored| {
            let found = Some(found.remove(key).unwrap_or_else(|| json!({})));
            changes.extend((stored != found).then(|| (key.to_owned(), found)));
            Ok(())
        })?;
        changes.extend(found.into_iter().map(|(key, count)| (key, Some(count))));
        has_changed |= apply(tx, changes);
    }
    Ok(has_changed)
}

fn apply(tx: &mut Tx, changes: Vec<(String, Option<Value>)>) -> bool {
    let has_any = !changes.is_empty();
    for (key, record) in changes {
        match record {
            Some(record) => tx.put(key, &record),
            None => tx.delete(key),
        }
    }
    has_any
}
