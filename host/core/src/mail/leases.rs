//! The one way in which mail is handed out. A [`Lease`] holds it until its arrival is shown, whether `check`,
//! a turn or a tool took it. If that is never shown, the mail is unread again.

use super::mailboxes;
use crate::prelude::*;

/// Hands mail to `consumer`, until whoever `state` names says that it arrived.
pub(crate) fn grant(cx: &mut Cx, consumer: &ActorId, state: LeaseState, slots: Vec<Slot>) -> Result<Lease> {
    let (id, consumer) = (DeliveryId::mint(cx.random()), consumer.clone());
    let lease = Lease { id, consumer, at: cx.now, state, slots, unseen: false };
    for slot in &lease.slots {
        match lease.state {
            LeaseState::Out => {
                slot.mark_delivered(cx).map(|()| LEASES_BY_MAILBOX.put(cx.tx, &slot.mailbox, &lease.id))?
            }
            LeaseState::Turn(_) => slot.mark_read(cx),
            _ => {}
        }
    }
    lease.save(cx.tx);
    Ok(lease)
}

impl Lease {
    pub(crate) fn save(&self, tx: &mut Tx) {
        LEASES.put(tx, &self.id, self);
        self.state.launch().inspect(|launch| LEASES_BY_LAUNCH.put(tx, In(launch, &self.id), &self.id));
    }

    /// Ends it. If its mail has not arrived, that is unread again.
    pub(crate) fn settle(self, cx: &mut Cx, has_arrived: bool) -> Result<()> {
        for slot in &self.slots {
            match self.state {
                _ if MESSAGES.get(cx.tx, &slot.id)?.is_none() => {}
                LeaseState::Out if has_arrived => {
                    slot.mark_read(cx);
                    ACKNOWLEDGED_AT.put(cx.tx, &slot.id, &cx.now);
                }
                // It has been unread all along.
                LeaseState::Out => cx.changed(&slot.mailbox),
                _ if !has_arrived => give_back(cx, slot)?,
                LeaseState::Turn(_) => slot.mark_delivered(cx)?,
                // A run may have passed to another coordinator, who has not seen it.
                LeaseState::Tool { returned: true, .. }
                    if mailboxes::consumer(cx, &slot.mailbox)?.as_ref() == Some(&self.consumer)
                        && !is_out(cx, slot)? =>
                {
                    slot.mark_read(cx)
                }
                _ => {}
            }
        }
        self.remove(cx, LeaseState::Acknowledged);
        Ok(())
    }

    /// Ends it and leaves its mail as it is. One that `check` gave is kept as `state`, for a late acknowledgement.
    pub(crate) fn remove(self, cx: &mut Cx, state: LeaseState) {
        if let Some(launch) = self.state.launch() {
            LEASES_BY_LAUNCH.delete(cx.tx, In(launch, &self.id));
            return LEASES.delete(cx.tx, &self.id);
        }
        self.slots.iter().for_each(|slot| LEASES_BY_MAILBOX.delete(cx.tx, &slot.mailbox));
        Self { state, slots: Vec::new(), ..self }.save(cx.tx);
    }
}

/// The lease that `check` repeats for these mailboxes.
pub(crate) fn outstanding(cx: &Cx, mailboxes: &[Mailbox]) -> Result<Option<Lease>> {
    for mailbox in mailboxes {
        if let Some(id) = LEASES_BY_MAILBOX.get(cx.tx, mailbox)? {
            return LEASES.linked(cx.tx, id).map(Some);
        }
    }
    Ok(None)
}

fn holding(cx: &Cx, slot: &Slot) -> Result<Option<Lease>> {
    let lease = outstanding(cx, std::slice::from_ref(&slot.mailbox))?;
    Ok(lease.filter(|lease| lease.slots.iter().any(|own| own.id == slot.id)))
}

/// Whether `check` has given a message, and it has not been acknowledged.
pub(crate) fn is_out(cx: &Cx, slot: &Slot) -> Result<bool> {
    Ok(holding(cx, slot)?.is_some())
}

/// Those that a launch's keeper is to end.
pub(crate) fn of_launch(cx: &Cx, launch: &LaunchId) -> Result<Vec<Lease>> {
    LEASES.listed(cx.tx, LEASES_BY_LAUNCH.within(launch))
}

pub(crate) fn turn(cx: &Cx, launch: &LaunchId) -> Result<Option<Lease>> {
    Ok(of_launch(cx, launch)?.into_iter().find(|lease| matches!(lease.state, LeaseState::Turn(_))))
}

/// A model did not see this message, and so not all of what `check` gave with it.
pub(crate) fn give_back(cx: &mut Cx, slot: &Slot) -> Result<()> {
    if MESSAGES.get(cx.tx, &slot.id)?.is_some() {
        holding(cx, slot)?.into_iter().for_each(|lease| Lease { unseen: true, ..lease }.save(cx.tx));
        slot.mark_unread(cx);
    }
    Ok(())
}

/// Takes back what `check` gave of a mailbox that has a new reader, or has been reset.
pub(crate) fn fence(cx: &mut Cx, mailbox: &Mailbox) -> Result<()> {
    outstanding(cx, std::slice::from_ref(mailbox))?
        .into_iter()
        .for_each(|lease| lease.remove(cx, LeaseState::Fenced));
    Ok(())
}

/// Makes a launch's mail unread again, for the mailboxes that its agent no longer reads. It may yet see it too.
pub(crate) fn withdraw(cx: &mut Cx, launch: &LaunchId, which: impl Fn(&Mailbox) -> bool) -> Result<()> {
    for mut lease in of_launch(cx, launch)? {
        lease.slots.extract_if(.., |slot| which(&slot.mailbox)).try_for_each(|slot| give_back(cx, &slot))?;
        // A turn still has its receipt to come.
        match lease.slots.is_empty() && matches!(lease.state, LeaseState::Tool { .. }) {
            true => lease.settle(cx, false)?,
            false => lease.save(cx.tx),
        }
    }
    Ok(())
}
