//! The host's end of each link: hellos, the outbox's mark, and which machines are online.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::codec::Json;
use towline_proto::link::{Down, Envelope, HostHello, Item, Outcome, RelayHello, Up};
use towline_proto::records::{LinkState, MessageType};
use towline_proto::work::Event;
use towline_proto::{Code, Error, MachineId, Result, Time};

use super::actors::ActorId;
use super::io::{LinkId, Output, Ticket};
use super::machines::{self, MachineRecord};
use super::mail::{self, Draft};
use super::receipts::{self, State};
use super::rule::News;
use super::scope::{Cx, digest};
use super::table::{In, Seq, Table};
use super::waits::Parking;
use super::warnings::Notice;
use super::{caller, calls, epochs, events, hearing, launches, leases, orders, recipients, travel};

/// The last entry settled, by machine and outbox.
const MARKS: Table<u64> = Table::new("mark");
/// By machine, outbox and entry. A success needs no such record: it has its receipt.
const REFUSALS: Table<Refusal> = Table::new("refusal");

#[derive(Serialize, Deserialize)]
struct Refusal {
    error: Error,
    at: Time,
    /// Until the sender has been told by mail.
    untold: Option<Untold>,
}

#[derive(Serialize, Deserialize)]
struct Untold {
    sender: ActorId,
    verb: String,
    request_id: String,
    arguments: String,
}

#[derive(Clone)]
struct Link {
    machine: MachineId,
    outbox: String,
    round_trip: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Links {
    open: BTreeMap<LinkId, Link>,
    by_machine: BTreeMap<MachineId, LinkId>,
    dialling: BTreeMap<MachineId, (LinkState, Option<String>)>,
}

impl Links {
    pub(super) fn to(&self, machine: &MachineId) -> Option<LinkId> {
        self.by_machine.get(machine).copied()
    }

    /// Tells the relay's present records from any that it has lost.
    pub(super) fn outbox(&self, machine: &MachineId) -> Option<&str> {
        Some(&self.open.get(&self.to(machine)?)?.outbox)
    }

    pub(super) fn round_trip(&self, machine: &MachineId) -> Option<Duration> {
        self.open.get(&self.to(machine)?)?.round_trip
    }

    /// With the reason, if it is not online.
    pub(super) fn state(&self, machine: &MachineId) -> (LinkState, Option<String>) {
        match (self.to(machine), self.dialling.get(machine)) {
            (Some(_), _) => (LinkState::Online, None),
            (None, None | Some((LinkState::Online, _))) => (LinkState::Connecting, None),
            (None, Some(dialling)) => dialling.clone(),
        }
    }

    pub(super) fn timed(&mut self, link: LinkId, time: Duration) {
        if let Some(link) = self.open.get_mut(&link) {
            link.round_trip = Some(time);
        }
    }

    pub(super) fn dialling(&mut self, machine: MachineId, state: LinkState, error: Option<String>) {
        self.dialling.insert(machine, (state, error));
    }
}

/// The link to a machine that must be online.
pub(super) fn require(cx: &Cx, machine: &MachineId) -> Result<LinkId> {
    if let Some(link) = cx.live.links.to(machine) {
        return Ok(link);
    }
    let Some(machine) = machines::get(cx, machine)? else {
        return Err(Error::new(Code::MachineNotFound, "its machine has been removed"));
    };
    let (name, (state, cause)) = (&machine.name, machine.state(cx));
    let step = match machine.joined {
        Some(_) => format!("It dials in by itself once any towline command has run on {name}"),
        None => format!("towline machine connect {name}"),
    };
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    Err(Error::new(Code::LinkDown, format!("the machine {name} is {state}{cause}")).next(step))
}

pub(super) fn welcome(cx: &mut Cx, link: LinkId, machine: &MachineId, hello: &RelayHello) -> Result<()> {
    let machine = match admit(cx, machine, hello) {
        Ok(machine) => machine,
        Err(error) => {
            cx.output(Output::Welcome { link, hello: Err(error.clone()) });
            if hello.epoch > cx.live.epoch {
                // Each try would push the restored host's link aside.
                cx.live.links.dialling(machine.clone(), LinkState::Offline, Some(error.message));
                cx.output(Output::HangUp { machine: machine.clone() });
            }
            return Ok(());
        }
    };
    // The newest link wins: the older one may be half-open.
    hang_up(cx, &machine.id)?;
    let outbox = digest(&[&hello.outbox]);
    let outbox_mark = meet_outbox(cx, &machine, &outbox)?;
    let setup = &cx.live.setup;
    let ours = HostHello { host: setup.host.clone(), pid: setup.pid, epoch: cx.live.epoch, outbox_mark };
    cx.output(Output::Welcome { link, hello: Ok(ours) });

    let links = &mut cx.live.links;
    links.open.insert(link, Link { machine: machine.id.clone(), outbox, round_trip: None });
    links.by_machine.insert(machine.id.clone(), link);
    links.dialling.remove(&machine.id);
    cx.live.agenda.machine_changed(&machine.id);
    orders::applied(cx, &machine.id, hello.order_mark)?;
    orders::resend(cx, &machine.id, link)?;
    launches::doubt_all_but(cx, &machine.id, &hello.running)?;
    epochs::meet(cx, &machine, &hello.running)?;
    events::of_machine(cx, &machine, "machine_online", json!({"incarnation": hello.incarnation}))
}

fn admit(cx: &Cx, machine: &MachineId, hello: &RelayHello) -> Result<MachineRecord> {
    let machine = machines::get(cx, machine)?;
    let machine =
        machine.ok_or_else(|| Error::new(Code::MachineNotFound, "this machine has been removed"))?;
    if hello.host != cx.live.setup.host || hello.machine != machine.id {
        let message = format!("the relay reached as {} belongs to another host or machine", machine.name);
        return Err(Error::new(Code::InvalidHome, message).next("Give each machine its own --remote-home"));
    }
    if hello.epoch > cx.live.epoch {
        let message =
            "this relay has served a newer restore of the host, so this host's store is out of date";
        return Err(Error::new(Code::VersionMismatch, message));
    }
    Ok(machine)
}

/// Ends a machine's link, if it has one.
pub(super) fn hang_up(cx: &mut Cx, machine: &MachineId) -> Result<()> {
    let Some(link) = cx.live.links.to(machine) else { return Ok(()) };
    cx.output(Output::Close { link });
    close(cx, link)
}

pub(super) fn close(cx: &mut Cx, link: LinkId) -> Result<()> {
    let Some(Link { machine, .. }) = cx.live.links.open.remove(&link) else { return Ok(()) };
    cx.live.links.by_machine.remove(&machine);
    cx.live.agenda.machine_changed(&machine);
    for ticket in cx.live.waits.made_on(link) {
        calls::cancel(cx, ticket);
    }
    let machine = machines::get(cx, &machine)?;
    let name = machine.as_ref().map_or("that machine", |machine| machine.name.as_str());
    for ticket in cx.live.waits.asking(link) {
        let error = Error::new(Code::LinkDown, format!("the link to {name} dropped before it answered"));
        calls::resume(cx, ticket, News::Answered(Err(error)))?;
    }
    machine.map_or(Ok(()), |machine| events::of_machine(cx, &machine, "machine_offline", json!({})))
}

pub(super) fn receive(cx: &mut Cx, link: LinkId, message: Up) -> Result<()> {
    // A replaced link's last words are sent again on the new one.
    let Some(Link { machine, outbox, .. }) = cx.live.links.open.get(&link).cloned() else { return Ok(()) };
    let Some(machine) = machines::get(cx, &machine)? else { return Ok(()) };
    match message {
        Up::Entry { seq, item } => {
            let outcome = settle(cx, machine, &outbox, seq, item)?;
            cx.send(link, Down::Settled { seq, outcome });
        }
        Up::Call { id, envelope } => {
            if let Some(outcome) = calls::start(cx, machine, &envelope, Some((link, id)))? {
                cx.send(link, Down::Reply { id, outcome });
            }
        }
        Up::Cancel { id } => {
            if let Some(ticket) = cx.live.waits.made_as(link, id) {
                calls::cancel(cx, ticket);
            }
        }
        Up::Typed { id, text } => {
            if let Some(ticket) = cx.live.waits.made_as(link, id) {
                cx.output(Output::Typed { ticket, text: Some(text) });
            }
        }
        Up::Applied { mark } => orders::applied(cx, &machine.id, mark)?,
        Up::Answer { id, answer } => {
            let parked = cx.live.waits.get(Ticket(id));
            if parked.is_some_and(|parked| matches!(parked.on, Parking::Answer(asked) if asked == link)) {
                calls::resume(cx, Ticket(id), News::Answered(answer.parse().flatten()))?;
            } else {
                travel::hear(cx, link, id, &answer)?;
            }
        }
    }
    Ok(())
}

/// Applies an outbox entry once, however often it comes.
fn settle(
    cx: &mut Cx,
    machine: MachineRecord,
    outbox: &str,
    seq: u64,
    item: Item,
) -> Result<Option<Outcome>> {
    let outbox = In(&machine.id, outbox).to_string();
    let entry = In(&outbox, Seq(seq));
    if seq <= MARKS.get(cx.tx, &outbox)?.unwrap_or_default() {
        let Item::Call(envelope) = item else { return Ok(None) };
        return Ok(Some(match REFUSALS.get(cx.tx, entry)? {
            Some(refusal) => Err(Json::new(&refusal.error)),
            None => repeated(cx, &machine, &envelope)?,
        }));
    }
    MARKS.put(cx.tx, &outbox, &seq);
    let envelope = match item {
        Item::Call(envelope) => envelope,
        Item::Event(event) => {
            match event.parse() {
                Ok(Event::Unheard { seq }) => tell_sender(cx, &machine, In(&outbox, Seq(seq))).map(drop)?,
                Ok(event) => hearing::hear(cx, &machine, event)?,
                Err(error) => events::refusal(cx, &machine, machine.origin(), None, "event", &error)?,
            }
            return Ok(None);
        }
    };
    let outcome = calls::start(cx, machine.clone(), &envelope, None)?;
    if let Some(Err(error)) = &outcome {
        let sender = caller::identify(cx, &machine, &envelope).ok();
        if sender.is_none() {
            epochs::salvage(cx, &machine, &envelope)?;
        }
        let Envelope { verb, request_id, body, context, .. } = *envelope;
        let context = context.parse().unwrap_or_default();
        let caller = sender.as_ref().map(|sender| sender.id.clone());
        let arguments = body.as_str().to_owned();
        let untold = sender.map(|sender| Untold { sender: sender.id, verb, request_id, arguments });
        let error: Error = error.parse()?;
        REFUSALS.put(cx.tx, &entry, &Refusal { error: error.clone(), at: cx.now, untold });
        if let Some(caller) = caller {
            leases::refused(cx, &caller, &context, error, |cx| tell_sender(cx, &machine, entry))?;
        }
    }
    Ok(outcome)
}

/// The outcome of a call that was applied before. Its process may have ended since.
fn repeated(cx: &Cx, machine: &MachineRecord, envelope: &Envelope) -> Result<Outcome> {
    let receipt = match caller::identify(cx, machine, envelope) {
        Ok(sender) => receipts::find(cx, &sender.id, &envelope.request_id)?,
        Err(_) => None,
    };
    Ok(match receipt.map(|receipt| receipt.state) {
        Some(State::Completed(result)) => {
            Ok(calls::with_mutation(&result.to_string(), &envelope.request_id, false))
        }
        _ => Err(Json::new(&Error::unknown("its receipt is gone", &envelope.request_id))),
    })
}

/// Mails a refusal, with all that was sent, to a sender who may not have heard it.
fn tell_sender(cx: &mut Cx, machine: &MachineRecord, entry: In<&String, Seq>) -> Result<Option<mail::Slot>> {
    let Some(mut refusal) = REFUSALS.get(cx.tx, &entry)? else { return Ok(None) };
    let Some(untold) = refusal.untold.take() else { return Ok(None) };
    REFUSALS.put(cx.tx, entry, &refusal);
    let Some(to) = recipients::sender_itself(cx, machine, &untold.sender)? else { return Ok(None) };
    let Error { code, message, .. } = &refusal.error;
    let draft = Draft {
        subject: format!("Your queued {:.40} was refused: {code}", untold.verb),
        body: format!("{message}\n\nYou sent: {}", mail::quoted(&untold.arguments)),
        payload: Some(json!({"requestId": super::scope::clipped(&untold.request_id, 200), "code": code})),
        ..Draft::notice(machine.origin(), MessageType::Escalation)
    };
    Ok(Some(mail::post(cx, draft, to)?.slot()))
}

/// The outbox's mark. A new one where the machine had another means that the other is lost.
fn meet_outbox(cx: &mut Cx, machine: &MachineRecord, outbox: &str) -> Result<u64> {
    if let Some(mark) = MARKS.get(cx.tx, In(&machine.id, outbox))? {
        return Ok(mark);
    }
    let had_another = !MARKS.within(&machine.id).first(cx.tx, 1)?.is_empty();
    MARKS.put(cx.tx, In(&machine.id, outbox), &0);
    if had_another {
        let body = "Any mail or report that was still queued there is lost.".into();
        let notice = Notice::new("data_damaged", format!("{} has lost its outbox", machine.name), body);
        // The host's own is empty unless the host has failed, and is left behind when a store is moved by hand.
        if machine.id == cx.live.setup.machine {
            notice.show(cx, machine)?
        } else {
            notice.raise(cx, machine)?
        }
    }
    Ok(0)
}

/// For the host's own machine after a restore, whose new home has a new outbox.
pub(super) fn forget_marks(cx: &mut Cx, machine: &MachineId) -> Result<()> {
    MARKS.within(machine).clear(cx.tx)
}

pub(super) fn forget(cx: &mut Cx, machine: &MachineId) -> Result<()> {
    cx.live.links.dialling.remove(machine);
    forget_marks(cx, machine)?;
    REFUSALS.within(machine).clear(cx.tx)
}

/// A refused call's text is kept only in case its sender has to be given it back.
pub(super) fn forget_refused_mail(cx: &mut Cx) -> Result<()> {
    REFUSALS.whole().clear(cx.tx)
}
