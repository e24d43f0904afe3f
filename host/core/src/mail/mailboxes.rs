//! A mailbox's history and its unread mail.

use crate::prelude::*;

impl Slot {
    pub(crate) fn key(&self) -> In<In<&Mailbox, MessageType>, Seq> {
        In(In(&self.mailbox, self.kind), self.seq)
    }

    pub(crate) fn mark_delivered(&self, cx: &mut Cx) -> Result<()> {
        if DELIVERED_AT.get(cx.tx, &self.id)?.is_none() {
            DELIVERED_AT.put(cx.tx, &self.id, &cx.now);
        }
        Ok(())
    }

    pub(crate) fn mark_read(&self, cx: &mut Cx) {
        UNREAD.delete(cx.tx, self.key());
        if self.is_urgent {
            URGENT.delete(cx.tx, In(&self.mailbox, self.seq));
        }
    }

    pub(crate) fn put_unread(&self, tx: &mut Tx) {
        UNREAD.put(tx, self.key(), self);
        if self.is_urgent {
            URGENT.put(tx, In(&self.mailbox, self.seq), self);
        }
    }

    pub(crate) fn mark_unread(&self, cx: &mut Cx) {
        self.put_unread(cx.tx);
        cx.changed(&self.mailbox);
    }

    pub(crate) fn is_unread(&self, cx: &Cx) -> Result<bool> {
        Ok(UNREAD.get(cx.tx, self.key())?.is_some())
    }
}

/// Who consumes a mailbox now.
pub(crate) fn consumer(cx: &Cx, mailbox: &Mailbox) -> Result<Option<ActorId>> {
    Ok(match mailbox {
        Mailbox::Run(id) => RUNS.get(cx.tx, id)?.map(|run| run.coordinator),
        Mailbox::Actor(id) => Some(id.clone()),
    })
}

pub(crate) fn history(mailboxes: &[Mailbox]) -> Vec<Range<MessageId>> {
    mailboxes.iter().map(|mailbox| MAILBOXES.within(mailbox)).collect()
}

pub(crate) fn unread(mailboxes: &[Mailbox], kinds: &[MessageType]) -> Vec<Range<Slot>> {
    mailboxes
        .iter()
        .flat_map(|mailbox| kinds.iter().map(move |kind| UNREAD.within(In(mailbox, kind))))
        .collect()
}
