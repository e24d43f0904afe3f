//! Bringing the records of an earlier format up to date. That is one commit, so a kill leaves it undone or done.

use serde::Deserialize;

use super::scan;
use crate::prelude::*;

/// The fields in which format 1 kept a dispatch's state.
#[derive(Deserialize)]
struct OldState {
    status: DispatchStatus,
    state: WorkerState,
    terminal_state: Value,
    start: Start,
    report: Option<(Verdict, MessageId)>,
    last_failure: Option<String>,
    completed_at: Option<Time>,
}

/// The fields in which format 1 kept the mail that a launch held.
#[derive(Deserialize)]
struct OldMail {
    offer: Option<OldOffer>,
    #[serde(default)]
    leases: Vec<OldLease>,
}

#[derive(Deserialize)]
struct OldOffer {
    id: DeliveryId,
    slots: Vec<Slot>,
}

#[derive(Deserialize)]
struct OldLease {
    slot: Slot,
    awaited: bool,
    returned: bool,
}

/// Gives a dispatch one state, and mail one lease. A record that has them already, or is damaged, stays as it is.
pub(crate) fn to_format_2(tx: &mut Tx, now: Time) -> Result<()> {
    let (mut dispatches, mut launches) = (Vec::new(), Vec::new());
    scan::walk(tx, &format!("{}/", DISPATCHES.name), |key, bytes| {
        dispatches.extend(dispatch(bytes, now).map(|record| (key.to_owned(), record)));
        Ok(())
    })?;
    dispatches.into_iter().for_each(|(key, record)| tx.put(key, &record));
    scan::walk(tx, &format!("{}/", LAUNCHES.name), |_, bytes| {
        let mail = serde_json::from_slice::<OldMail>(bytes)
            .ok()
            .filter(|it| it.offer.is_some() || !it.leases.is_empty());
        launches.extend(mail.zip(serde_json::from_slice::<LaunchRecord>(bytes).ok()));
        Ok(())
    })?;
    for (OldMail { offer, leases }, launch) in launches {
        let turn = offer.map(|OldOffer { id, slots }| (id, LeaseState::Turn(launch.id.clone()), slots));
        let of_tools = leases.into_iter().map(|OldLease { slot, awaited, returned }| {
            let id = format!("{}{}", DeliveryId::PREFIX, digest(&[launch.id.as_str(), slot.id.as_str()]));
            let state = LeaseState::Tool { launch: launch.id.clone(), awaited, returned };
            (id.as_str().into(), state, vec![slot])
        });
        for (id, state, slots) in turn.into_iter().chain(of_tools) {
            Lease { id, consumer: launch.actor.clone(), at: now, state, slots, unseen: false }.save(tx);
        }
        LAUNCHES.put(tx, &launch.id, &launch);
    }
    Ok(())
}

fn dispatch(bytes: &[u8], now: Time) -> Option<Value> {
    let mut record: Value = serde_json::from_slice(bytes).ok()?;
    let old = OldState::deserialize(&record).ok()?;
    let why = old.last_failure.unwrap_or_default();
    let ending = match (old.report, old.status, old.state) {
        (Some((verdict, message)), ..) => Ending::Reported(verdict, message),
        (_, DispatchStatus::Completed, _) => Ending::MarkedCompleted,
        (_, DispatchStatus::CircuitBroken, _) => Ending::CircuitBroken(why),
        (.., WorkerState::StopUnknown) => Ending::Stopping(why),
        (.., WorkerState::Stopped) => Ending::Stopped(why),
        (.., WorkerState::Abandoned) => Ending::Abandoned(why),
        _ => Ending::Failed(why),
    };
    record["state"] = json!(match old.status {
        DispatchStatus::Pending if old.state == WorkerState::OutcomeUnknown => DispatchState::Overdue,
        DispatchStatus::Pending => DispatchState::Starting,
        DispatchStatus::Dispatched => DispatchState::Working,
        _ => {
            let release = Release::deserialize(old.terminal_state).ok()?;
            DispatchState::Ended { at: old.completed_at.unwrap_or(now), ending, start: old.start, release }
        }
    });
    let gone = ["status", "terminal_state", "start", "report", "last_failure", "completed_at"];
    record.as_object_mut()?.retain(|field, _| !gone.contains(&field.as_str()));
    Some(record)
}
