//! Dropping old mail, receipts, events and output, a slice at a time so that calls are not held up.

use std::time::Duration;

use serde::Deserialize;
use towline_proto::{ActorKind, Result, Time};

use super::io::{Chore, Output};
use super::launches::LaunchRecord;
use super::scope::Cx;
use super::table::Table;
use super::{actors, events, machines, mail, receipts, runs};

const LAST_SWEEP: Table<Time> = Table::new("swept");
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const SLICE: usize = 100;
const TABLES: [&str; 7] = ["message", "event", "launch", "receipt", "delivery", "refusal", "warning"];

/// Where a sweep has got to.
#[derive(Default)]
pub(super) struct Sweep {
    table: usize,
    after: Option<String>,
}

/// What the bookkeeping tables have in common. Only a delivery has a state that keeps it.
#[derive(Deserialize)]
struct Dated {
    at: Time,
    #[serde(default)]
    state: serde_json::Value,
}

pub(super) fn upkeep(cx: &mut Cx) -> Result<()> {
    let backups = cx.live.config.backups;
    if backups.keep > 0 {
        cx.output(Output::Chore {
            ticket: None,
            chore: Chore::Rotate { keep: backups.keep, every: backups.every() },
        });
    }
    if cx.live.sweep.is_none()
        && LAST_SWEEP.get(cx.tx, "")?.is_none_or(|at| at > cx.now || cx.now.since(at) >= DAY)
    {
        cx.live.sweep = Some(Sweep::default());
    }
    Ok(())
}

/// Does one slice of the sweep, if one is under way.
pub(super) fn step(cx: &mut Cx) -> Result<()> {
    let Some(Sweep { table, after }) = cx.live.sweep.take() else { return Ok(()) };
    let (now, kept) = (cx.now, cx.live.config.retention);
    let older = |at: Time, days: std::num::NonZeroU32| now.since(at) > DAY * days.get();
    let prefix = format!("{}/", TABLES[table]);
    let slice = cx.tx.scan::<serde_json::Value>(
        &prefix,
        after.as_deref(),
        towline_proto::store::Direction::Ascending,
        SLICE,
    )?;
    let mut after = slice.last().map(|(key, _)| key.clone()).filter(|_| slice.len() == SLICE);
    for (key, record) in slice {
        let key = format!("{prefix}{key}");
        let unreadable = |cause| cx.tx.damaged(&key, cause);
        match TABLES[table] {
            "message" => {
                let record = mail::MessageRecord::deserialize(record).map_err(unreadable)?;
                if !older(record.message.created_at, kept.mail_days) {
                    // Their ids are in order of age.
                    after = None;
                    break;
                }
                if record.is_done_with(cx)? {
                    record.delete(cx);
                }
            }
            "event" => {
                let record = events::EventRecord::deserialize(record).map_err(unreadable)?;
                if !older(record.event.at, kept.event_days) {
                    // They are in order of age.
                    after = None;
                    break;
                }
                record.delete(cx);
            }
            "launch" => {
                let mut launch = LaunchRecord::deserialize(record).map_err(unreadable)?;
                match launch.ended_at {
                    Some(at) if older(at, kept.output_days) => free(cx, launch)?,
                    None if launch.has_ended() || machines::get(cx, &launch.machine)?.is_none() => {
                        launch.ended_at = Some(now);
                        launch.save(cx);
                    }
                    _ => {}
                }
            }
            table => {
                let Dated { at, state } = Dated::deserialize(&record).map_err(unreadable)?;
                // A refusal holds the mail that was refused, and a warning may quote some.
                let is_old_mail = matches!(table, "refusal" | "warning") && older(at, kept.mail_days);
                if is_old_mail || (now.since(at) > receipts::LIFETIME && state != "out") {
                    cx.tx.delete(key);
                } else if table == "receipt" {
                    receipts::blank(cx, &key, record)?;
                }
            }
        }
    }
    let table = table + usize::from(after.is_none());
    if table < TABLES.len() {
        cx.live.sweep = Some(Sweep { table, after });
    } else {
        LAST_SWEEP.put(cx.tx, "", &now);
    }
    Ok(())
}

/// A chat that coordinates an open run will be resumed from its latest launch, so that one stays.
fn free(cx: &mut Cx, mut launch: LaunchRecord) -> Result<()> {
    let Some(actor) = actors::get(cx, &launch.actor)? else { return launch.forget(cx) };
    if actor.actor.kind() == ActorKind::Chat && actor.launch.as_ref() == Some(&launch.id) {
        for run in runs::held_by(cx, &actor.id)? {
            if runs::linked(cx, &run)?.closed_at.is_none() {
                return Ok(());
            }
        }
    }
    launch.free(cx)
}
