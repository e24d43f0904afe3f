//! Applying each entry of a relay's outbox once.

use towline_proto::codec::Json;
use towline_proto::link::{Envelope, Item, Outcome};
use towline_proto::work::Event;

use super::{launch_events, running};
use crate::admin::restore;
use crate::auth::claims;
use crate::calls::receipts;
use crate::mail::{Draft, Notice, messages, recipients, tool_results};
use crate::prelude::*;
use crate::records::events;

/// Applies an outbox entry once, however often it comes.
pub(crate) fn settle(
    cx: &mut Cx,
    machine: MachineRecord,
    outbox: &str,
    seq: u64,
    item: Item,
) -> Result<Option<Outcome>> {
    let outbox = In(machine.id.clone(), outbox);
    let entry = In(&outbox, Seq(seq));
    if seq <= OUTBOX_MARKS.get(cx.tx, &outbox)?.unwrap_or_default() {
        let Item::Call(envelope) = item else { return Ok(None) };
        return Ok(Some(match REFUSALS.get(cx.tx, entry)? {
            Some(refusal) => Err(Json::new(&refusal.error)),
            None => repeated(cx, &machine, &envelope)?,
        }));
    }
    OUTBOX_MARKS.put(cx.tx, &outbox, &seq);
    let envelope = match item {
        Item::Call(envelope) => envelope,
        Item::Event(event) => {
            match event.parse() {
                Ok(Event::Unheard { seq }) => tell_sender(cx, &machine, In(&outbox, Seq(seq))).map(drop)?,
                Ok(event) => launch_events::receive(cx, &machine, event)?,
                Err(error) => events::refusal(cx, &machine, machine.origin(), None, "event", &error)?,
            }
            return Ok(None);
        }
    };
    let outcome = running::start(cx, machine.clone(), &envelope, None)?;
    if let Some(Err(error)) = &outcome {
        let sender = claims::identify(cx, &machine, &envelope).ok();
        if sender.is_none() {
            restore::salvage(cx, &machine, &envelope)?;
        }
        let Envelope { verb, request_id, body, context, .. } = *envelope;
        let context = context.parse().unwrap_or_default();
        let caller = sender.as_ref().map(|sender| sender.id.clone());
        let arguments = body.as_str().to_owned();
        let untold = sender.map(|sender| Untold { sender: sender.id, verb, request_id, arguments });
        let error: Error = error.parse()?;
        REFUSALS.put(cx.tx, &entry, &Refusal { error: error.clone(), at: cx.now, untold });
        if let Some(caller) = caller {
            tool_results::refused(cx, &caller, &context, error, |cx| tell_sender(cx, &machine, entry))?;
        }
    }
    Ok(outcome)
}

/// The outcome of a call that was applied before. Its process may have ended since.
fn repeated(cx: &Cx, machine: &MachineRecord, envelope: &Envelope) -> Result<Outcome> {
    let receipt = match claims::identify(cx, machine, envelope) {
        Ok(sender) => receipts::find(cx, &sender.id, &envelope.request_id)?,
        Err(_) => None,
    };
    Ok(match receipt.map(|receipt| receipt.state) {
        Some(ReceiptState::Completed(result)) => {
            Ok(running::with_mutation(&result.to_string(), &envelope.request_id, false))
        }
        _ => Err(Json::new(&Error::unknown("its receipt is gone", &envelope.request_id))),
    })
}

/// Mails a refusal, with all that was sent, to a sender who may not have heard it.
fn tell_sender(
    cx: &mut Cx,
    machine: &MachineRecord,
    entry: impl Key<In<In<MachineId, String>, Seq>>,
) -> Result<Option<Slot>> {
    let Some(mut refusal) = REFUSALS.get(cx.tx, &entry)? else { return Ok(None) };
    let Some(untold) = refusal.untold.take() else { return Ok(None) };
    REFUSALS.put(cx.tx, entry, &refusal);
    let Some(to) = recipients::sender_itself(cx, machine, &untold.sender)? else { return Ok(None) };
    let Error { code, message, .. } = &refusal.error;
    let draft = Draft {
        subject: format!("Your queued {:.40} was refused: {code}", untold.verb),
        body: format!("{message}\n\nYou sent: {}", messages::quoted(&untold.arguments)),
        payload: Some(json!({"requestId": clipped(&untold.request_id, 200), "code": code})),
        ..Draft::notice(machine.origin(), MessageType::Escalation)
    };
    Ok(Some(messages::post(cx, draft, to)?.slot()))
}

/// The outbox's mark. A new one where the machine had another means that the other is lost.
pub(crate) fn meet_outbox(cx: &mut Cx, machine: &MachineRecord, outbox: &str) -> Result<u64> {
    if let Some(mark) = OUTBOX_MARKS.get(cx.tx, In(&machine.id, outbox))? {
        return Ok(mark);
    }
    let had_another = !OUTBOX_MARKS.within(&machine.id).is_empty(cx.tx)?;
    OUTBOX_MARKS.put(cx.tx, In(&machine.id, outbox), &0);
    if had_another {
        let body = "Any mail or report that was still queued there is lost.".into();
        let notice = Notice::new("data_damaged", format!("{} has lost its outbox", machine.name), body);
        // The host's own is empty unless the host has failed, and is left behind when a store is moved by hand.
        if machine.id == cx.host.setup.machine {
            notice.show(cx, machine)?
        } else {
            notice.raise(cx, machine)?
        }
    }
    Ok(0)
}
