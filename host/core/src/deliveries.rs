//! Handing mail out. A delivery is repeated until it is acknowledged; only then is its mail read.

use serde::{Deserialize, Serialize};
use towline_proto::calls::Headline;
use towline_proto::records::{Message, MessageType};
use towline_proto::{Code, DeliveryId, Error, Result, Time, limits};

use super::actors::ActorId;
use super::caller::Caller;
use super::leases::{self, Audience};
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
    /// It went to a tool that may not have shown it to its model, so that `--take` proves nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unseen: bool,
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

    /// It is in the result of a call of `caller`'s, for the first time or again.
    pub(super) fn hand(&mut self, cx: &mut Cx, caller: &Caller) -> Result<()> {
        let audience = Audience::of(cx, &caller.id, &caller.context)?;
        if std::mem::replace(&mut self.unseen, audience.is_gone()) != self.unseen {
            DELIVERIES.put(cx.tx, &self.id, self);
        }
        match audience {
            Audience::Watched(mut launch) => leases::grant(cx, &mut launch, &self.slots),
            Audience::Present | Audience::Gone => Ok(()),
        }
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

    /// Ends it with its mail still unread. Acknowledging it later is no error, and does nothing.
    fn give_back(mut self, cx: &mut Cx) {
        for slot in std::mem::take(&mut self.slots) {
            OUT.delete(cx.tx, &slot.mailbox);
            cx.changed(&slot.mailbox);
        }
        self.close(cx, State::Acknowledged);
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

fn holding(cx: &Cx, slot: &Slot) -> Result<Option<Delivery>> {
    let delivery = outstanding(cx, std::slice::from_ref(&slot.mailbox))?;
    Ok(delivery.filter(|delivery| delivery.slots.iter().any(|own| own.id == slot.id)))
}

/// Whether a message is in a delivery that has not been acknowledged.
pub(super) fn is_out(cx: &Cx, slot: &Slot) -> Result<bool> {
    Ok(holding(cx, slot)?.is_some())
}

/// A model did not see this message, and so not all of a delivery that still holds it.
pub(super) fn doubt(cx: &mut Cx, slot: &Slot) -> Result<()> {
    if let Some(delivery) = holding(cx, slot)? {
        DELIVERIES.put(cx.tx, delivery.id.clone(), &Delivery { unseen: true, ..delivery });
    }
    Ok(())
}

/// Frees the mail that was handed to tools whose model did not see it.
pub(super) fn take_back_unseen(cx: &mut Cx, mailboxes: &[Mailbox]) -> Result<()> {
    for mailbox in mailboxes.chunks(1) {
        if let Some(delivery) = outstanding(cx, mailbox)?.filter(|delivery| delivery.unseen) {
            delivery.give_back(cx);
        }
    }
    Ok(())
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
        if bytes > leases::room(caller) && !slots.is_empty() {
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
    let delivery =
        Delivery { id, consumer: caller.id.clone(), at: cx.now, state: State::Out, slots, unseen: false };
    DELIVERIES.put(cx.tx, &delivery.id, &delivery);
    Ok(Some(delivery))
}

/// `by_take` is set if the command did it by itself, and so nobody has read the delivery's id.
pub(super) fn acknowledge(cx: &mut Cx, caller: &Caller, id: &DeliveryId, by_take: bool) -> Result<()> {
    let Some(delivery) = DELIVERIES.get(cx.tx, id)?.filter(|delivery| delivery.consumer == caller.id) else {
        let message = format!("{} is not a delivery to {}", clipped(id.as_str(), 80), caller.address);
        return Err(Error::new(Code::StaleDelivery, message).next("towline check"));
    };
    match delivery.state {
        State::Out if by_take && delivery.unseen => delivery.give_back(cx),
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
