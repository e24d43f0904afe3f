//! Going on from a backup, in a world that has moved on since.

use std::time::Duration;

use towline_proto::link::Envelope;
use towline_proto::work::{Control, Exit, Order};

use crate::mail::{Draft, messages, recipients, turns};
use crate::prelude::*;
use crate::records::{events, orders};

/// For how long after a restore the words of unknown workers are passed on.
const SALVAGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Undoes what the record expects of an order that will never be sent.
pub(crate) fn take_back(cx: &mut Cx, order: Order) -> Result<()> {
    // If its machine never had it, the launch would wait for ever. A repeat changes nothing.
    if let Order::Proceed { launch, .. } = &order
        && let Some(launch) = LAUNCHES.get(cx.tx, launch)?
    {
        return orders::give(cx, &launch.machine, order).map(drop);
    }
    let (Order::Stop { launch } | Order::Mail { launch, .. } | Order::Control { launch, .. }) = &order else {
        return Ok(());
    };
    let Some(mut launch) = LAUNCHES.get(cx.tx, launch)? else { return Ok(()) };
    match &order {
        Order::Mail { delivery, .. } => turns::close(cx, &mut launch, Some(delivery), false)?,
        Order::Control { control: Control::Budget(_), .. } => {
            launch.control(cx, Control::Budget(launch.control.budget))?
        }
        Order::Control { .. } => launch.control.is_interrupting = false,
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
    let Some(restorer) = ACTORS.get(cx.tx, &restore.by)? else { return Ok(()) };
    let draft = Draft { subject, body, ..Draft::notice(machine.origin(), MessageType::Escalation) };
    messages::post(cx, draft, recipients::actor(cx, &restorer, None)?).map(drop)
}

/// Reports, once, the processes of a relay that were started after the backup. They are left alone.
pub(crate) fn meet(cx: &mut Cx, machine: &MachineRecord, running: &[LaunchId]) -> Result<()> {
    let Some(restore) = RESTORE.get(cx.tx, Only)? else { return Ok(()) };
    let mut unknown = Vec::new();
    for id in running
        .iter()
        .filter(|id| id.as_str().len() < 64 && !id.as_str().contains(char::is_control))
        .take(1000)
    {
        if LAUNCHES.get(cx.tx, id)?.is_none() && UNKNOWN_LAUNCHES.get(cx.tx, In(&machine.id, id))?.is_none() {
            UNKNOWN_LAUNCHES.put(cx.tx, In(&machine.id, id), &());
            unknown.push(id.as_str());
        }
    }
    if unknown.is_empty() {
        return Ok(());
    }
    events::of_machine(cx, machine, EventKind::UnknownProcesses, json!({"launches": unknown}))?;
    let subject = format!("{} runs processes that were started after the backup", machine.name);
    let body = format!(
        "They run on, but cannot act as themselves, and their tasks may show as ready. Look before you start those \
         again: each has its brief and output under launches/ in the relay's home.\n{}",
        unknown.join("\n")
    );
    tell_restorer(cx, machine, &restore, subject, body)
}

/// Keeps the words of a worker that the backup did not know, whose call has just been refused.
pub(crate) fn salvage(cx: &mut Cx, machine: &MachineRecord, envelope: &Envelope) -> Result<()> {
    let (Some(restore), Some(dispatch)) = (recent(cx)?, &envelope.stamp.dispatch) else { return Ok(()) };
    if envelope.body.parse().is_ok_and(|body| body["type"] == "heartbeat") {
        return Ok(());
    }
    let (verb, dispatch) = (clipped(&envelope.verb, 40), clipped(dispatch.as_str(), 40));
    let subject =
        format!("A {verb} from {dispatch} on {}, a worker that was started after the backup", machine.name);
    tell_restorer(cx, machine, &restore, subject, messages::quoted(envelope.body.as_str()).to_owned())
}

fn recent(cx: &Cx) -> Result<Option<Restore>> {
    Ok(RESTORE.get(cx.tx, Only)?.filter(|restore| cx.now.since(restore.at) < SALVAGE))
}

/// Keeps the evidence of a dispatch that the backup did not know, for [`salvage_exit`].
pub(crate) fn salvage_evidence(
    cx: &mut Cx,
    machine: &MachineRecord,
    dispatch: &DispatchId,
    task: Option<&TaskId>,
    evidence: &Evidence,
) -> Result<()> {
    if recent(cx)?.is_some() {
        let text = json!({"dispatchId": dispatch, "taskId": task, "evidence": evidence}).to_string();
        UNKNOWN_EXITS.put(cx.tx, &machine.id, &clipped(&text, 16_000));
    }
    Ok(())
}

/// A process that the backup did not know has ended. Its exit may have been its report.
pub(crate) fn salvage_exit(cx: &mut Cx, machine: &MachineRecord, exit: Exit, tail: &[String]) -> Result<()> {
    let (Some(restore), Some(about)) = (recent(cx)?, UNKNOWN_EXITS.get(cx.tx, &machine.id)?) else {
        return Ok(());
    };
    UNKNOWN_EXITS.delete(cx.tx, &machine.id);
    let subject =
        format!("A worker on {} that was started after the backup {exit}, which is its report", machine.name);
    let body = format!(
        "Its task may show as ready.\n{about}\n\nLast output:\n{}",
        clipped(&tail.join("\n"), 16_000)
    );
    tell_restorer(cx, machine, &restore, subject, body)
}
