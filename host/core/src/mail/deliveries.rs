//! Mail as `check` gives it. A delivery is repeated until it is acknowledged; only then is its mail read.

use super::tool_results::{self, Audience};
use super::{leases, mailboxes};
use crate::auth::Caller;
use crate::prelude::*;

impl Lease {
    pub(crate) fn messages(&self, cx: &Cx) -> Result<Vec<Message>> {
        self.slots.iter().map(|slot| MESSAGES.linked(cx.tx, &slot.id)?.view(cx)).collect()
    }

    /// It is in the result of a call of `caller`'s, for the first time or again.
    pub(crate) fn hand(&mut self, cx: &mut Cx, caller: &Caller) -> Result<()> {
        let audience = Audience::of(cx, &caller.id, &caller.context)?;
        if std::mem::replace(&mut self.unseen, audience.is_gone()) != self.unseen {
            self.save(cx.tx);
        }
        match audience {
            Audience::Watched(launch) => tool_results::watch(cx, &launch, &self.slots),
            Audience::Present | Audience::Gone => Ok(()),
        }
    }

    /// What has come since, urgent kinds first so that chatter cannot hide a report.
    pub(crate) fn newer(&self, cx: &Cx, mailboxes: &[Mailbox]) -> Result<Vec<Headline>> {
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
            let Message { id, kind, from_handle, subject, .. } = MESSAGES.linked(cx.tx, &slot.id)?.message;
            Ok(Headline { id, kind, from_handle, subject })
        };
        slots.into_iter().map(headline).collect()
    }
}

/// The oldest unread mail of these kinds.
pub(crate) fn oldest(
    cx: &Cx,
    mailboxes: &[Mailbox],
    kinds: &[MessageType],
    most: usize,
) -> Result<Vec<Slot>> {
    let paging = Paging::oldest(&None, most as u32)?;
    Ok(Range::merged_page(&mailboxes::unread(mailboxes, kinds), cx.tx, paging, |slot| Ok(Some(slot)))?.items)
}

/// Hands out the oldest unread mail, and `wanted` however far back it is. None if there is no mail.
pub(crate) fn form(
    cx: &mut Cx,
    caller: &Caller,
    mailboxes: &[Mailbox],
    wanted: Option<Slot>,
    most: usize,
) -> Result<Option<Lease>> {
    let others = oldest(cx, mailboxes, MessageType::ALL, most)?;
    let others = others.into_iter().filter(|slot| wanted.as_ref().is_none_or(|wanted| wanted.id != slot.id));
    let (mut slots, mut bytes) = (Vec::new(), 0);
    for slot in wanted.clone().into_iter().chain(others).take(most) {
        bytes += size(&MESSAGES.linked(cx.tx, &slot.id)?.message);
        if bytes > tool_results::room(caller) && !slots.is_empty() {
            break;
        }
        slots.push(slot);
    }
    if slots.is_empty() {
        return Ok(None);
    }
    slots.sort_by_key(|slot| slot.seq);
    leases::grant(cx, &caller.id, LeaseState::Out, slots).map(Some)
}

/// `by_take` is set if the command did it by itself, and so nobody has read the delivery's id.
pub(crate) fn acknowledge(cx: &mut Cx, caller: &Caller, id: &DeliveryId, by_take: bool) -> Result<()> {
    let Some(delivery) =
        LEASES.get(cx.tx, id)?.filter(|it| it.consumer == caller.id && it.state.launch().is_none())
    else {
        let message = format!("{} is not a delivery to {}", clipped(id.as_str(), 80), caller.address);
        return Err(Error::new(Code::StaleDelivery, message).next("towline check"));
    };
    match delivery.state {
        LeaseState::Out => {
            let has_arrived = !(by_take && delivery.unseen);
            delivery.settle(cx, has_arrived)
        }
        LeaseState::Fenced => {
            let message =
                format!("{id} was taken back: its run has a new coordinator, or its mail was reset");
            Err(Error::new(Code::ConsumerFenced, message).next("towline check"))
        }
        _ => Ok(()),
    }
}
