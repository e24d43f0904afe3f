//! Doing without a record that is damaged or missing, so that it costs no other.
//!
//! Where other records need it, a stand-in is made from what they and the indexes say. Otherwise it is dropped.
//! This reads whole tables, which is fine for something so rare.

use towline_proto::HostId;

use super::reconstruct::Sources;
use super::{migrate, scan};
use crate::prelude::*;

/// Gives what the damage has cost, or none if nothing could be done.
pub fn repair(
    tx: &mut Tx,
    now: Time,
    host: &HostId,
    machine: &MachineId,
    key: &str,
) -> Result<Option<&'static str>> {
    // A damaged record may be what keeps an older store from opening.
    migrate::to_format_2(tx, now)?;
    let was_there = tx.get_bytes(key)?.is_some();
    tx.delete(key.to_owned());
    let stand_in = Sources { tx, now, host, machine }.stand_in(key)?;
    let (is_needed, cost) = match stand_in {
        Some((record, cost)) => {
            tx.put(key.to_owned(), &record);
            (true, cost)
        }
        None => (drop_with_dependants(tx, key)?, cost_of_dropping(scan::table_of(key))),
    };
    let has_changed = reindex(tx)? || is_needed || was_there;
    // The next opening then looks for whatever has been left with nobody to hold it.
    ATTENDANCE_CHECKED.delete(tx, Only);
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
    let (table, id) = key.split_once('/').unwrap_or_default();
    let is_its_dispatch =
        |task: &TaskRecord| task.dispatch.as_ref().is_some_and(|it| DISPATCHES.key(it) == key);
    let tasks = scan::select(tx, &TASKS, |task| {
        is_its_dispatch(task) || task.pending_gates.iter().any(|it| GATES.key(it) == key)
    })?;
    let is_needed = !tasks.is_empty();
    for (_, mut task) in tasks {
        // Nobody knows any more whether it may go on.
        if !is_its_dispatch(&task) || task.status == TaskStatus::Dispatched {
            (task.status, task.held) = (TaskStatus::Blocked, true);
        }
        task.dispatch.take_if(|it| it.as_str() == id);
        task.pending_gates.retain(|gate| gate.as_str() != id);
        TASKS.put(tx, &task.id, &task);
    }
    let is_about_it = |item: &PendingItem| match item {
        PendingItem::Gate(gate) => gate.as_str() == id,
        PendingItem::Question(question) => question.as_str() == id,
        _ => false,
    };
    let mut dependants =
        Vec::from_iter(scan::select(tx, &PENDING, is_about_it)?.into_iter().map(|(key, _)| key));
    let (chat, need) = (format!("{}/{id}", ACTORS.name), Link::Needs(key.to_owned()));
    scan::walk(tx, "", |other, bytes| {
        let needs_it = table == CHAT_PROGRAMS.name && other == chat
            || scan::links(other, bytes).is_some_and(|it| it.contains(&need));
        dependants.extend(needs_it.then(|| other.to_owned()));
        Ok(())
    })?;
    for dependant in &dependants {
        drop_with_dependants(tx, dependant)?;
    }
    Ok(is_needed || !dependants.is_empty())
}

/// Makes the indexes and counts agree with the records. True if they did not.
fn reindex(tx: &mut Tx) -> Result<bool> {
    let (mut stale, mut missing) = (Vec::new(), Vec::new());
    scan::walk(tx, "", |key, bytes| {
        for link in scan::links(key, bytes).into_iter().flatten() {
            match link {
                Link::IndexOf(target) if scan::stale(tx, key, &target)?.is_some() => {
                    stale.push(key.to_owned())
                }
                Link::Entry(entry, value) if tx.get_bytes(&entry)?.is_none() => missing.push((entry, value)),
                _ => {}
            }
        }
        Ok(())
    })?;
    stale.iter().for_each(|key| tx.delete(key.clone()));
    missing.iter().for_each(|(key, value)| tx.put(key.clone(), value));
    let (miscounts, stranded) = (scan::miscounts(tx)?, scan::stranded_mail(tx)?);
    miscounts.iter().for_each(|(key, _, due)| tx.put(key.clone(), due));
    // The lease that held it is lost.
    stranded.iter().for_each(|slot| slot.put_unread(tx));
    Ok(stale.len() + missing.len() + miscounts.len() + stranded.len() > 0)
}
