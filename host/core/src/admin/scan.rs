//! Reading a store that may be damaged, for `verify` and repair. No read here fails on a record that cannot be decoded.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_proto::store::Direction;

use crate::prelude::*;

pub(crate) fn table_of(key: &str) -> &str {
    key.split('/').next().unwrap_or_default()
}

/// None if the record is not what its table holds.
pub(crate) fn links(key: &str, bytes: &[u8]) -> Option<Vec<Link>> {
    match ALL.iter().find(|table| table.name == table_of(key)) {
        Some(table) => (table.links)(bytes),
        None => serde_json::from_slice::<Value>(bytes).ok().map(|_| Vec::new()),
    }
}

/// None unless it is there and sound.
pub(crate) fn sound<K, V>(tx: &Tx, table: &Table<K, V>, key: impl Key<K>) -> Result<Option<V>>
where
    V: Serialize + DeserializeOwned + Clone + 'static,
{
    Ok(tx.get_bytes(&table.key(key))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

/// Visits each record whose key starts with `prefix`.
pub(crate) fn walk(tx: &Tx, prefix: &str, mut visit: impl FnMut(&str, &[u8]) -> Result<()>) -> Result<()> {
    let mut after = None::<String>;
    loop {
        let some = tx.scan_bytes(prefix, after.as_deref(), Direction::Ascending, 64)?;
        let Some((last, _)) = some.last() else { return Ok(()) };
        after = Some(last[prefix.len()..].to_owned());
        some.iter().try_for_each(|(key, bytes)| visit(key, bytes))?;
    }
}

/// Visits each sound record of a table.
pub(crate) fn each<K, V: DeserializeOwned>(
    tx: &Tx,
    table: &Table<K, V>,
    mut visit: impl FnMut(&str, V) -> Result<()>,
) -> Result<()> {
    walk(tx, &format!("{}/", table.name), |key, bytes| {
        serde_json::from_slice(bytes).map_or(Ok(()), |it| visit(key, it))
    })
}

/// The sound records of a table that `is_wanted` picks, with their keys.
pub(crate) fn select<K, V: DeserializeOwned>(
    tx: &Tx,
    table: &Table<K, V>,
    is_wanted: impl Fn(&V) -> bool,
) -> Result<Vec<(String, V)>> {
    let mut found = Vec::new();
    each(tx, table, |key, record| {
        found.extend(is_wanted(&record).then(|| (key.to_owned(), record)));
        Ok(())
    })?;
    Ok(found)
}

/// Why the entry `key` of an index does not belong to the record `target`. A damaged record has the benefit of the doubt.
pub(crate) fn stale(tx: &Tx, key: &str, target: &str) -> Result<Option<String>> {
    let Some(bytes) = tx.get_bytes(target)? else {
        return Ok(Some(format!("{key} points to {target}, which is missing")));
    };
    let is_listed =
        |link: &Link| matches!(link, Link::Entry(entry, _) | Link::MayHave(entry) if entry == key);
    let is_stale = links(target, &bytes).is_some_and(|links| !links.iter().any(is_listed));
    Ok(is_stale.then(|| format!("{key} is out of date for {target}")))
}

/// The counts that differ from their indexes: the key, what is stored, and what should be.
pub(crate) fn miscounts(tx: &Tx) -> Result<Vec<(String, Option<Value>, Value)>> {
    let (mut found, mut wrong) = (BTreeMap::<String, Value>::new(), Vec::new());
    for (index, counts) in COUNTED {
        walk(tx, &format!("{index}/"), |key, _| {
            if let [_, scope, word, ..] = key.split('/').collect::<Vec<_>>()[..] {
                let count = &mut found.entry(format!("{counts}/{scope}")).or_default()[word];
                *count = (count.as_u64().unwrap_or_default() + 1).into();
            }
            Ok(())
        })?;
        walk(tx, &format!("{counts}/"), |key, bytes| {
            let (stored, due) =
                (serde_json::from_slice(bytes).ok(), found.remove(key).unwrap_or_else(|| json!({})));
            wrong.extend((stored.as_ref() != Some(&due)).then(|| (key.to_owned(), stored, due)));
            Ok(())
        })?;
    }
    Ok(wrong.into_iter().chain(found.into_iter().map(|(key, due)| (key, None, due))).collect())
}

/// The messages that are not unread, were never delivered, and are on their way to nobody.
pub(crate) fn stranded_mail(tx: &Tx) -> Result<Vec<Slot>> {
    let (mut underway, mut stranded) = (BTreeSet::new(), Vec::new());
    for (_, id) in select(tx, &OPEN_LAUNCHES, |_| true)? {
        for question in
            sound(tx, &LAUNCHES, id)?.into_iter().flat_map(|it| it.asked).flat_map(|it| it.questions)
        {
            underway.extend(sound(tx, &ANSWERS, question)?);
        }
    }
    for (_, lease) in select(tx, &LEASES, |lease| matches!(lease.state, LeaseState::Turn(_)))? {
        for slot in lease.slots {
            let reader = match slot.mailbox {
                Mailbox::Run(run) => sound(tx, &RUNS, run)?.map(|run| run.coordinator),
                Mailbox::Actor(actor) => Some(actor),
            };
            underway.extend((reader.as_ref() == Some(&lease.consumer)).then_some(slot.id));
        }
    }
    underway.extend(select(tx, &HELD_MAIL, |_| true)?.into_iter().map(|(_, slot)| slot.id));
    each(tx, &MESSAGES, |_, message| {
        let slot = message.slot();
        let is_placed = tx.get_bytes(&DELIVERED_AT.key(&slot.id))?.is_some()
            || tx.get_bytes(&UNREAD.key(slot.key()))?.is_some();
        stranded.extend((!is_placed && !underway.contains(&slot.id)).then_some(slot));
        Ok(())
    })?;
    Ok(stranded)
}
