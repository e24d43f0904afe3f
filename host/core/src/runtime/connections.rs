//! The host's end of each link, from its hello to its close.

use towline_proto::link::{Down, HostHello, RelayHello, Up};
use towline_proto::transfer::TransferAnswer;
use towline_proto::work::{Answer, Order};

use super::{outbox, running};
use crate::admin::restore;
use crate::calls::waits::Parking;
use crate::calls::{Waits, Wakeup};
use crate::landing;
use crate::prelude::*;
use crate::records::links::OpenLink;
use crate::records::{Links, events, launches, machines, orders};
use crate::transfer::driver;
use crate::workers::quotas;

pub(crate) fn welcome(cx: &mut Cx, link: LinkId, machine: &MachineId, hello: &RelayHello) -> Result<()> {
    let machine = match admit(cx, machine, hello) {
        Ok(machine) => machine,
        Err(error) => {
            cx.output(Output::Welcome { link, hello: Err(error.clone()) });
            if hello.epoch > cx.host.epoch {
                // Each try would push the restored host's link aside.
                cx.memory_mut::<Links>().dialling(machine.clone(), LinkState::Offline, Some(error.message));
                cx.output(Output::HangUp { machine: machine.clone() });
            }
            return Ok(());
        }
    };
    // The newest link wins: the older one may be half-open.
    hang_up(cx, &machine.id)?;
    let outbox = digest(&[&hello.outbox]);
    let outbox_mark = outbox::meet_outbox(cx, &machine, &outbox)?;
    let (setup, own) = (&cx.host.setup, machines::host(cx)?);
    let moved_to = (own.kind != MachineKind::Host).then_some(own.name);
    let ours = HostHello {
        host: setup.host.clone(),
        machine: moved_to,
        pid: setup.pid,
        epoch: cx.host.epoch,
        outbox_mark,
    };
    cx.output(Output::Welcome { link, hello: Ok(ours) });

    let links = cx.memory_mut::<Links>();
    let RelayHello { can_pause, takes_raw_chunks, .. } = *hello;
    let open =
        OpenLink { machine: machine.id.clone(), outbox, round_trip: None, can_pause, takes_raw_chunks };
    links.open.insert(link, open);
    links.by_machine.insert(machine.id.clone(), link);
    links.dialling.remove(&machine.id);
    cx.host.effects.changed_machines.insert(machine.id.clone());
    orders::applied(cx, &machine.id, hello.order_mark)?;
    orders::resend(cx, &machine.id, link)?;
    doubt_all_but(cx, &machine.id, &hello.running)?;
    restore::meet(cx, &machine, &hello.running)?;
    events::of_machine(cx, &machine, EventKind::MachineOnline, json!({"incarnation": hello.incarnation}))
}

/// A relay cannot vouch for a process that it no longer knows. Most often its exit is on its way, but that may have been
/// lost, so nothing is left to wait for it.
fn doubt_all_but(cx: &mut Cx, machine: &MachineId, running: &[LaunchId]) -> Result<()> {
    for mut launch in launches::open_on(cx, machine)?.into_iter().filter(|it| !running.contains(&it.id)) {
        if launch.status == ProcessStatus::Running && launch.outbox.take().is_some() {
            launch.save(cx);
        }
        quotas::leave(cx, &launch, false)?;
        // A second stop has the exit told again.
        if launch.stop_ordered {
            orders::give(cx, machine, Order::Stop { launch: launch.id })?;
        }
    }
    Ok(())
}

fn admit(cx: &Cx, machine: &MachineId, hello: &RelayHello) -> Result<MachineRecord> {
    let machine = MACHINES.get(cx.tx, machine)?;
    let machine =
        machine.ok_or_else(|| Error::new(Code::MachineNotFound, "this machine has been removed"))?;
    if hello.host != cx.host.setup.host || hello.machine != machine.id {
        let message = format!("the relay reached as {} belongs to another host or machine", machine.name);
        return Err(Error::new(Code::InvalidHome, message).next("Give each machine its own --remote-home"));
    }
    if hello.epoch > cx.host.epoch {
        let message = "this relay has served the host since a later restore or move, so this host's store is out of date";
        return Err(Error::new(Code::VersionMismatch, message));
    }
    Ok(machine)
}

/// Ends a machine's link, if it has one.
pub(crate) fn hang_up(cx: &mut Cx, machine: &MachineId) -> Result<()> {
    let Some(link) = cx.memory::<Links>().to(machine) else { return Ok(()) };
    cx.output(Output::Close { link });
    close(cx, link)
}

pub(crate) fn close(cx: &mut Cx, link: LinkId) -> Result<()> {
    let Some(OpenLink { machine, .. }) = cx.memory_mut::<Links>().open.remove(&link) else {
        return Ok(());
    };
    cx.memory_mut::<Links>().by_machine.remove(&machine);
    cx.host.effects.changed_machines.insert(machine.clone());
    for ticket in cx.memory::<Waits>().made_on(link) {
        running::cancel(cx, ticket);
    }
    let machine = MACHINES.get(cx.tx, &machine)?;
    let name = machine.as_ref().map_or("that machine", |machine| machine.name.as_str());
    for ticket in cx.memory::<Waits>().asking(link) {
        let error = Error::new(Code::LinkDown, format!("the link to {name} dropped before it answered"));
        running::resume(cx, ticket, Wakeup::Answered(Err(error)))?;
    }
    machine.map_or(Ok(()), |machine| events::of_machine(cx, &machine, EventKind::MachineOffline, json!({})))
}

pub(crate) fn receive(cx: &mut Cx, link: LinkId, message: Up) -> Result<()> {
    // A replaced link's last words are sent again on the new one.
    let Some(OpenLink { machine, outbox, .. }) = cx.memory::<Links>().open.get(&link).cloned() else {
        return Ok(());
    };
    let Some(machine) = MACHINES.get(cx.tx, &machine)? else { return Ok(()) };
    match message {
        Up::Entry { seq, item } => {
            let outcome = outbox::settle(cx, machine, &outbox, seq, item)?;
            cx.send(link, Down::Settled { seq, outcome });
        }
        Up::Call { id, envelope } => {
            if let Some(outcome) = running::start(cx, machine, &envelope, Some((link, id)))? {
                cx.send(link, Down::Reply { id, outcome });
            }
        }
        Up::Cancel { id } => {
            if let Some(ticket) = cx.memory::<Waits>().made_as(link, id) {
                running::cancel(cx, ticket);
            }
        }
        Up::Typed { id, text } => {
            if let Some(ticket) = cx.memory::<Waits>().made_as(link, id) {
                cx.output(Output::Typed { ticket, text: Some(text) });
            }
        }
        Up::Applied { mark } => orders::applied(cx, &machine.id, mark)?,
        Up::Answer { id, answer } => {
            let parked = cx.memory::<Waits>().get(Ticket(id));
            if parked.is_some_and(|parked| matches!(parked.on, Parking::Answer(asked, _) if asked == link)) {
                running::resume(cx, Ticket(id), Wakeup::Answered(answer.parse().flatten()))?;
            } else {
                driver::receive(cx, link, id, || answer.parse().flatten())?;
                landing::driver::receive(cx, link, id, &answer)?;
                crate::pulls::polling::receive(cx, link, id, &answer)?;
            }
        }
        Up::Chunk { id, bytes } => {
            driver::receive(cx, link, id, || Ok(Answer::Travel { answer: TransferAnswer::Chunk { bytes } }))?;
        }
    }
    Ok(())
}
