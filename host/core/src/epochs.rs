//! Going on from a backup, in a world that has moved on since.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::calls::RestoreReply;
use towline_proto::link::Envelope;
use towline_proto::records::{Evidence, MessageType};
use towline_proto::work::{Exit, Order};
use towline_proto::{Actor, DispatchId, LaunchId, Name, Result, TaskId, Time};

use super::actors::{self, ActorId, ActorRecord};
use super::io::Setup;
use super::machines::{self, MachineRecord};
use super::mail::{self, Draft};
use super::scope::{Cx, clipped};
use super::table::{In, Table};
use super::{Core, IDENTITY, events, launches, links, members, orders, recipients, turns};
use crate::tx::Tx;

const RESTORE: Table<Restore> = Table::new("restore");
/// Launches that this store never ordered, once they have been reported. By machine.
const STRANGERS: Table<()> = Table::new("launch-unknown");

/// By machine: what is known of a dispatch that this store never made, whose exit is about to follow as its report.
const EXITING: Table<String> = Table::new("dispatch-unknown");
/// For how long after a restore the words of unknown workers are passed on.
const SALVAGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Serialize, Deserialize)]
struct Restore {
    at: Time,
    by: ActorId,
}

/// Makes a store that was filled from a backup fit to serve.
pub fn begin_epoch(tx: &mut Tx, now: Time, setup: Setup, by: Name) -> Result<RestoreReply> {
    let mut never_sent = Vec::new();
    let mut core = Core::open(tx, now, setup, &mut never_sent)?;
    let cx = &mut Cx::new(tx, now, &mut core.live, &mut never_sent);
    // From the clock, so that a second restore of one backup outranks the first.
    let mut identity = IDENTITY.linked(cx.tx, "")?;
    identity.epoch = now.millis().max(identity.epoch + 1);
    IDENTITY.put(cx.tx, "", &identity);
    members::void_invitations(cx, |_| true)?;

    let mut reply = RestoreReply { epoch: identity.epoch, ..RestoreReply::default() };
    for machine in machines::all(cx)? {
        for order in orders::hold(cx, &machine.id, identity.epoch)? {
            reply.held_orders += 1;
            take_back(cx, order)?;
        }
        if machine.id == cx.live.setup.machine {
            links::forget_marks(cx, &machine.id)?;
            let fresh = ActorRecord::new(Actor::Name(by.clone()), &machine, now);
            let mut actor = actors::get(cx, &fresh.id)?.unwrap_or(fresh);
            actor.save(cx)?;
            RESTORE.put(cx.tx, "", &Restore { at: now, by: actor.id });
            events::of_machine(cx, &machine, "host_restored", json!({"epoch": identity.epoch}))?;
        } else {
            reply.machines.push(machine.name);
        }
    }
    for id in members::BY_AGE.whole().all(cx.tx)? {
        reply.members_to_confirm.push(members::linked(cx, &id)?.name);
    }
    Ok(reply)
}

/// Undoes what the record expects of an order that will never be sent.
fn take_back(cx: &mut Cx, order: Order) -> Result<()> {
    // If its machine never had it, the launch would wait for ever. A repeat changes nothing.
    if let Order::Proceed { launch, .. } = &order
        && let Some(launch) = launches::get(cx, launch)?
    {
        return orders::give(cx, &launch.machine, order).map(drop);
    }
    let (Order::Stop { launch } | Order::Mail { launch, .. }) = &order else { return Ok(()) };
    let Some(mut launch) = launches::get(cx, launch)? else { return Ok(()) };
    match &order {
        Order::Mail { delivery, .. } => turns::close(cx, &mut launch, Some(delivery), false)?,
        _ => launch.stop_ordered = false,
    }
    launch.save(cx);
    Ok(())
}

fn tell_restorer(
    cx: &mut Cx,
    machine: &MachineRecord,
    restore: &Restore,
    subject: String,
    body: String,
) -> Result<()> {
    let Some(restorer) = actors::get(cx, &restore.by)? else { return Ok(()) };
    let draft = Draft { subject, body, ..Draft::notice(machine.origin(), MessageType::Escalation) };
    mail::post(cx, draft, recipients::actor(cx, &restorer, None)?).map(drop)
}

/// Reports, once, the processes of a relay that were started after the backup. They are left alone.
pub(super) fn meet(cx: &mut Cx, machine: &MachineRecord, running: &[LaunchId]) -> Result<()> {
    let Some(restore) = RESTORE.get(cx.tx, "")? else { return Ok(()) };
    let mut unknown = Vec::new();
    for id in running
        .iter()
        .filter(|id| id.as_str().len() < 64 && !id.as_str().contains(char::is_control))
        .take(1000)
    {
        if launches::get(cx, id)?.is_none() && STRANGERS.get(cx.tx, In(&machine.id, id))?.is_none() {
            STRANGERS.put(cx.tx, In(&machine.id, id), &());
            unknown.push(id.as_str());
        }
    }
    if unknown.is_empty() {
        return Ok(());
    }
    events::of_machine(cx, machine, "unknown_processes", json!({"launches": unknown}))?;
    let subject = format!("{} runs processes that were started after the backup", machine.name);
    let body = format!(
        "They run on, but cannot act as themselves, and their tasks may show as ready. Look before you start those \
         again: each has its brief and output under launches/ in the relay's home.\n{}",
        unknown.join("\n")
    );
    tell_restorer(cx, machine, &restore, subject, body)
}

/// Keeps the words of a worker that the backup did not know, whose call has just been refused.
pub(super) fn salvage(cx: &mut Cx, machine: &MachineRecord, envelope: &Envelope) -> Result<()> {
    let (Some(restore), Some(dispatch)) = (recent(cx)?, &envelope.stamp.dispatch) else { return Ok(()) };
    if envelope.body.parse().is_ok_and(|body| body["type"] == "heartbeat") {
        return Ok(());
    }
    let (verb, dispatch) = (clipped(&envelope.verb, 40), clipped(dispatch.as_str(), 40));
    let subject =
        format!("A {verb} from {dispatch} on {}, a worker that was started after the backup", machine.name);
    tell_restorer(cx, machine, &restore, subject, mail::quoted(envelope.body.as_str()).to_owned())
}

fn recent(cx: &Cx) -> Result<Option<Restore>> {
    Ok(RESTORE.get(cx.tx, "")?.filter(|restore| cx.now.since(restore.at) < SALVAGE))
}

/// Keeps the evidence of a dispatch that the backup did not know, for [`salvage_exit`].
pub(super) fn salvage_evidence(
    cx: &mut Cx,
    machine: &MachineRecord,
    dispatch: &DispatchId,
    task: Option<&TaskId>,
    evidence: &Evidence,
) -> Result<()> {
    if recent(cx)?.is_some() {
        let text = json!({"dispatchId": dispatch, "taskId": task, "evidence": evidence}).to_string();
        EXITING.put(cx.tx, &machine.id, &clipped(&text, 16_000));
    }
    Ok(())
}

/// A process that the backup did not know has ended. Its exit may have been its report.
pub(super) fn salvage_exit(cx: &mut Cx, machine: &MachineRecord, exit: Exit, tail: &[String]) -> Result<()> {
    let (Some(restore), Some(about)) = (recent(cx)?, EXITING.get(cx.tx, &machine.id)?) else { return Ok(()) };
    EXITING.delete(cx.tx, &machine.id);
    let subject =
        format!("A worker on {} that was started after the backup {exit}, which is its report", machine.name);
    let body = format!(
        "Its task may show as ready.\n{about}\n\nLast output:\n{}",
        clipped(&tail.join("\n"), 16_000)
    );
    tell_restorer(cx, machine, &restore, subject, body)
}
