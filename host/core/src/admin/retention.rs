//! Dropping old mail, receipts, events and output, a slice at a time so that calls are not held up.

use std::time::Duration;

use serde::Deserialize;
use towline_proto::store::Direction;

use super::redaction;
use crate::calls::receipts;
use crate::prelude::*;
use crate::records::runs;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const SLICE: usize = 100;

/// Where a sweep has got to.
#[derive(Clone, Default)]
pub(crate) struct Sweep {
    table: usize,
    after: Option<String>,
}

#[derive(Deserialize)]
struct Dated {
    at: Time,
}

pub(crate) fn upkeep(cx: &mut Cx) -> Result<()> {
    let backups = cx.host.config.backups;
    if backups.keep > 0 {
        cx.output(Output::Job {
            ticket: None,
            job: SnapshotJob::Rotate { keep: backups.keep, every: backups.every() },
        });
    }
    if cx.memory::<Option<Sweep>>().is_none()
        && LAST_SWEEP.get(cx.tx, Only)?.is_none_or(|at| at > cx.now || cx.now.since(at) >= DAY)
    {
        *cx.memory_mut::<Option<Sweep>>() = Some(Sweep::default());
    }
    Ok(())
}

/// Does one slice of the sweep, if one is under way.
pub(crate) fn step(cx: &mut Cx) -> Result<()> {
    let Some(Sweep { table, after }) = cx.memory_mut::<Option<Sweep>>().take() else {
        return Ok(());
    };
    let mut expiring = ALL.iter().filter_map(|table| {
        table
            .lifetimes
            .iter()
            .find_map(|it| if let Lifetime::Expires(rule) = it { Some((table.name, *rule)) } else { None })
    });
    let Some((name, rule)) = expiring.nth(table) else {
        LAST_SWEEP.put(cx.tx, Only, &cx.now);
        return Ok(());
    };
    let prefix = format!("{name}/");
    let slice = cx.tx.scan_bytes(&prefix, after.as_deref(), Direction::Ascending, SLICE)?;
    let mut after =
        slice.last().map(|(key, _)| key[prefix.len()..].to_owned()).filter(|_| slice.len() == SLICE);
    for (key, bytes) in slice {
        if !expire(cx, rule, key, &bytes)? {
            after = None;
            break;
        }
    }
    *cx.memory_mut::<Option<Sweep>>() = Some(Sweep { table: table + usize::from(after.is_none()), after });
    Ok(())
}

/// Applies its table's rule to one record. False if the table is in order of age, and this one is too young.
fn expire(cx: &mut Cx, rule: Expiry, key: String, bytes: &[u8]) -> Result<bool> {
    let (now, kept) = (cx.now, cx.host.config.retention);
    let older = |at: Time, days: std::num::NonZeroU32| now.since(at) > DAY * days.get();
    let is_past_retries = |at: Time| now.since(at) > receipts::LIFETIME;
    match rule {
        Expiry::Message => match cx.tx.decode::<MessageRecord>(&key, bytes)? {
            record if !older(record.message.created_at, kept.mail_days) => return Ok(false),
            record if record.is_done_with(cx)? => record.delete(cx)?,
            _ => {}
        },
        Expiry::Event => match cx.tx.decode::<EventRecord>(&key, bytes)? {
            record if older(record.event.at, kept.event_days) => record.delete(cx),
            _ => return Ok(false),
        },
        Expiry::Launch => {
            let launch: LaunchRecord = cx.tx.decode(&key, bytes)?;
            match launch.ended_at {
                Some(at) if older(at, kept.output_days) => free(cx, launch)?,
                None if launch.has_ended() || MACHINES.get(cx.tx, &launch.machine)?.is_none() => {
                    LaunchRecord { ended_at: Some(now), ..launch }.save(cx);
                }
                _ => {}
            }
        }
        Expiry::Receipt => match cx.tx.decode::<Receipt>(&key, bytes)? {
            receipt if is_past_retries(receipt.at) => cx.tx.delete(key),
            receipt => redaction::blank(cx, receipt)?.into_iter().for_each(|it| cx.tx.put(key.clone(), &it)),
        },
        Expiry::Lease => {
            let Lease { at, state, .. } = cx.tx.decode(&key, bytes)?;
            if matches!(state, LeaseState::Acknowledged | LeaseState::Fenced) && is_past_retries(at) {
                cx.tx.delete(key);
            }
        }
        Expiry::Quoting => match cx.tx.decode(&key, bytes)? {
            Dated { at } if older(at, kept.mail_days) || is_past_retries(at) => cx.tx.delete(key),
            _ => {}
        },
    }
    Ok(true)
}

/// A chat that coordinates an open run will be resumed from its latest launch, so that one stays.
fn free(cx: &mut Cx, mut launch: LaunchRecord) -> Result<()> {
    let Some(actor) = ACTORS.get(cx.tx, &launch.actor)? else { return launch.forget(cx) };
    let is_latest = actor.actor.kind() == ActorKind::Chat && actor.launch.as_ref() == Some(&launch.id);
    if is_latest && !runs::open_of(cx, &actor.id)?.is_empty() {
        return Ok(());
    }
    launch.free(cx)
}
