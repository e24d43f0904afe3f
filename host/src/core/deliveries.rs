//! Handing mail out. A delivery is repeated until it is acknowledged; only then is its mail read.

use serde::{Deserialize, Serialize};
use towline_proto::calls::Headline;
use towline_proto::records::{Message, MessageType};
use towline_proto::{Code, DeliveryId, Error, Result, Time, limits};

use super::actors::ActorId;
use super::caller::Caller;
use super::mail::{self, Mailbox, Slot};
use super::passage;
use super::scope::{Cx, clipped};
use super::table::{Paging, Range, Table, size};

const DELIVERIES: Table<Delivery> = Table::new("delivery");
/// The unacknowledged delivery that holds some of a mailbox's mail.
const OUT: Table<DeliveryId> = Table::new("delivery-out");

#[derive(Serialize, Deserialize)]
pub(super) struct Delivery {
    pub(super) id: DeliveryId,
    consumer: ActorId,
    at: Time,
    state: State,
    /// Emptied once it is over.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Out,
    Acknowledged,
    /// Its mail went back to unread.
    Fenced,
}

impl Delivery {
    pub(super) fn messages(&self, cx: &Cx) -> Result<Vec<Message>> {
        self.slots.iter().map(|slot| mail::linked(cx, &slot.id)?.view(cx)).collect()
    }

    /// What has come since, urgent kinds first so that chatter cannot hide a report.
    pub(super) fn newer(&self, cx: &Cx, mailboxes: &[Mailbox]) -> Result<Vec<Headline>> {
        let (urgent, other): (Vec<_>, Vec<_>) = MessageType::ALL.iter().partition(|kind| kind.needs_action());
        let mut slots = Vec::new();
        for kinds in [urgent, other] {
            let room = 2 * limits::DELIVERY_MESSAGES;
            slots.extend(oldest(cx, mailboxes, &kinds, room)?);
        }
        slots.retain(|slot| self.slots.iter().all(|own| own.id != slot.id));
        slots.truncate(limits::DELIVERY_MESSAGES);
        slots.sort_by_key(|slot| slot.seq);
        let headline = |slot: Slot| {
            let Message { id, kind, from_handle, subject, .. } = mail::linked(cx, &slot.id)?.message;
            Ok(Headline { id, kind, from_handle, subject })
        };
        slots.into_iter().map(headline).collect()
    }

    fn close(mut self, cx: &mut Cx, state: State) {
        for slot in std::mem::take(&mut self.slots) {
            OUT.delete(cx.tx, &slot.mailbox);
            if state == State::Acknowledged {
                slot.mark_read(cx);
                passage::acknowledged(cx, &slot.id);
            }
        }
        self.state = state;
        DELIVERIES.put(cx.tx, &self.id, &self);
    }
}

/// The oldest unread mail of these kinds.
pub(super) fn oldest(
    cx: &Cx,
    mailboxes: &[Mailbox],
    kinds: &[MessageType],
    most: usize,
) -> Result<Vec<Slot>> {
    let paging = Paging::oldest(&None, most as u32)?;
    Ok(Range::merged_page(&mail::unread(mailboxes, kinds), cx.tx, paging, |slot| Ok(Some(slot)))?.items)
}

pub(super) fn outstanding(cx: &Cx, mailboxes: &[Mailbox]) -> Result<Option<Delivery>> {
    for mailbox in mailboxes {
        if let Some(id) = OUT.get(cx.tx, mailbox)? {
            return DELIVERIES.linked(cx.tx, id).map(Some);
        }
    }
    Ok(None)
}

/// Whether a message is in a delivery that has not been acknowledged.
pub(super) fn is_out(cx: &Cx, slot: &Slot) -> Result<bool> {
    let delivery = outstanding(cx, std::slice::from_ref(&slot.mailbox))?;
    Ok(delivery.is_some_and(|delivery| delivery.slots.iter().any(|own| own.id == slot.id)))
}

/// Hands out the oldest unread mail, and `wanted` however far back it is. None if there is no mail.
pub(super) fn form(
    cx: &mut Cx,
    caller: &Caller,
    mailboxes: &[Mailbox],
    wanted: Option<Slot>,
    most: usize,
) -> Result<Option<Delivery>> {
    let others = oldest(cx, mailboxes, MessageType::ALL, most)?;
    let others = others.into_iter().filter(|slot| wanted.as_ref().is_none_or(|wanted| wanted.id != slot.id));
    let (mut slots, mut bytes) = (Vec::new(), 0);
    for slot in wanted.clone().into_iter().chain(others).take(most) {
        bytes += size(&mail::linked(cx, &slot.id)?.message);
        if bytes > limits::PAGE_BYTES && !slots.is_empty() {
            break;
        }
        slots.push(slot);
    }
    if slots.is_empty() {
        return Ok(None);
    }
    slots.sort_by_key(|slot| slot.seq);
    let id = DeliveryId::mint(cx.random());
    for slot in &slots {
        slot.mark_delivered(cx)?;
        OUT.put(cx.tx, &slot.mailbox, &id);
    }
    let delivery = Delivery { id, consumer: caller.id.clone(), at: cx.now, state: State::Out, slots };
    DELIVERIES.put(cx.tx, &delivery.id, &delivery);
    Ok(Some(delivery))
}

pub(super) fn acknowledge(cx: &mut Cx, caller: &Caller, id: &DeliveryId) -> Result<()> {
    let Some(delivery) = DELIVERIES.get(cx.tx, id)?.filter(|delivery| delivery.consumer == caller.id) else {
        let message = format!("{} is not a delivery to {}", clipped(id.as_str(), 80), caller.address);
        return Err(Error::new(Code::StaleDelivery, message).next("towline check"));
    };
    match delivery.state {
        State::Out => delivery.close(cx, State::Acknowledged),
        State::Acknowledged => {}
        State::Fenced => {
            let message =
                format!("{id} was taken back: its run has a new coordinator, or its mail was reset");
            return Err(Error::new(Code::ConsumerFenced, message).next("towline check"));
        }
    }
    Ok(())
}

/// Takes back a mailbox's unacknowledged delivery.
pub(super) fn fence(cx: &mut Cx, mailbox: &Mailbox) -> Result<()> {
    if let Some(delivery) = outstanding(cx, std::slice::from_ref(mailbox))? {
        delivery.close(cx, State::Fenced);
    }
    Ok(())
}
