//! Writing, storing and deleting messages.

use super::{leases, mailboxes, questions};
use crate::auth::Caller;
use crate::prelude::*;
use crate::records::runs;

/// Where a message lands, and how that is shown.
#[derive(Clone)]
pub(crate) struct Recipient {
    pub(crate) mailbox: Mailbox,
    pub(crate) handle: String,
    pub(crate) run: Option<RunId>,
}

impl MessageRecord {
    /// Puts it among its mailbox's unread mail, and has its reader told.
    pub(crate) fn offer(&self, cx: &mut Cx) -> Result<()> {
        self.slot().mark_unread(cx);
        if let Some(reader) = mailboxes::consumer(cx, &self.mailbox)? {
            if self.message.kind.needs_action() {
                cx.urgent.push((reader.clone(), self.slot()));
            }
            cx.mailed.insert(reader);
        }
        Ok(())
    }

    pub(crate) fn is_delivered(&self, cx: &Cx) -> Result<bool> {
        Ok(DELIVERED_AT.get(cx.tx, self.id())?.is_some())
    }

    /// Whether it has been read, and nothing waits on it.
    pub(crate) fn is_done_with(&self, cx: &Cx) -> Result<bool> {
        let slot = self.slot();
        let read = self.is_delivered(cx)? && !slot.is_unread(cx)?;
        Ok(read && !leases::is_out(cx, &slot)? && PENDING.get(cx.tx, self.seq)?.is_none())
    }

    pub(crate) fn delete(&self, cx: &mut Cx) -> Result<()> {
        questions::close(cx, self);
        self.slot().mark_read(cx);
        MAILBOXES.delete(cx.tx, In(&self.mailbox, self.seq));
        runs::note_mail(cx, &self.mailbox, self.seq)?;
        delete_owned(cx.tx, Owner::Message, self.id())
    }

    pub(crate) fn view(self, cx: &Cx) -> Result<Message> {
        let delivered_at = DELIVERED_AT.get(cx.tx, self.id())?;
        // Mail that is on offer to an agent is neither unread nor yet delivered.
        let read = u8::from(delivered_at.is_some() && !self.slot().is_unread(cx)?);
        Ok(Message { read, delivered_at, ..self.message })
    }
}

#[derive(Clone)]
pub(crate) struct Draft {
    pub(crate) from: Option<ActorId>,
    pub(crate) from_handle: String,
    pub(crate) origin: Origin,
    pub(crate) kind: MessageType,
    pub(crate) priority: Priority,
    pub(crate) subject: String,
    pub(crate) body: String,
    pub(crate) thread_id: Option<String>,
    pub(crate) payload: Option<Value>,
}

impl Draft {
    /// From the host itself. No actor's address is a bare word, so none can pass for it.
    pub(crate) fn notice(origin: Origin, kind: MessageType) -> Self {
        Self {
            from: None,
            from_handle: "towline".into(),
            origin,
            kind,
            priority: if kind == MessageType::Escalation { Priority::High } else { Priority::Normal },
            subject: String::new(),
            body: String::new(),
            thread_id: None,
            payload: None,
        }
    }

    pub(crate) fn by(caller: &Caller, kind: MessageType) -> Self {
        let (from, from_handle) = (Some(caller.id.clone()), caller.address.clone());
        Self { from, from_handle, priority: Priority::Normal, ..Self::notice(caller.origin.clone(), kind) }
    }
}

/// Somebody's text inside a notice, which must itself fit in a frame.
pub(crate) fn quoted(text: &str) -> &str {
    &text[..text.floor_char_boundary(limits::BODY + 4 * limits::SUBJECT)]
}

fn unused_id(cx: &mut Cx) -> Result<MessageId> {
    loop {
        let id = MessageId::mint_at(cx.now, cx.random());
        if MESSAGES.get(cx.tx, &id)?.is_none() {
            return Ok(id);
        }
    }
}

fn compose(cx: &Cx, id: MessageId, draft: Draft, to: &Recipient) -> Message {
    let own_thread = (draft.kind == MessageType::Question).then(|| id.to_string());
    Message {
        id,
        run_id: to.run.clone(),
        from_handle: draft.from_handle,
        to_handle: to.handle.clone(),
        subject: draft.subject,
        body: draft.body,
        kind: draft.kind,
        priority: draft.priority,
        thread_id: draft.thread_id.or(own_thread),
        payload: draft.payload.map(|payload| payload.to_string()),
        read: 0,
        created_at: cx.now,
        delivered_at: None,
        origin: draft.origin,
    }
}

/// A message that goes nowhere.
pub(crate) fn unsent(cx: &mut Cx, draft: Draft, to: &Recipient) -> Message {
    let id = MessageId::mint(cx.random());
    Message { read: 1, ..compose(cx, id, draft, to) }
}

pub(crate) fn post(cx: &mut Cx, draft: Draft, to: Recipient) -> Result<MessageRecord> {
    let record = store(cx, draft, to)?;
    record.offer(cx).map(|()| record)
}

/// As [`post`], but nobody reads it before [`MessageRecord::offer`].
pub(crate) fn store(cx: &mut Cx, draft: Draft, to: Recipient) -> Result<MessageRecord> {
    let (id, from) = (unused_id(cx)?, draft.from.clone());
    let record = MessageRecord {
        seq: cx.next_seq()?,
        from,
        message: compose(cx, id, draft, &to),
        mailbox: to.mailbox,
    };
    MESSAGES.put(cx.tx, record.id(), &record);
    MAILBOXES.put(cx.tx, In(&record.mailbox, record.seq), record.id());
    runs::note_mail(cx, &record.mailbox, record.seq)?;
    if record.message.kind == MessageType::Question {
        questions::open(cx, &record);
    }
    if let Some(dispatch) = escalated_by(cx, &record)? {
        ESCALATIONS.put(cx.tx, In(&dispatch.task, record.seq), &(dispatch.id, record.id().clone()));
    }
    Ok(record)
}

/// The dispatch whose worker sends this escalation to its run: the one that it names, or else that worker's latest.
fn escalated_by(cx: &Cx, record: &MessageRecord) -> Result<Option<DispatchRecord>> {
    let (MessageType::Escalation, Mailbox::Run(run), Some(sender)) =
        (record.message.kind, &record.mailbox, &record.from)
    else {
        return Ok(None);
    };
    let payload: Value = record.message.payload.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default();
    let named = payload["dispatchId"]
        .as_str()
        .filter(|id| id.len() <= 64 && !id.contains(char::is_control))
        .map(DispatchId::from);
    let latest = ACTORS.get(cx.tx, sender)?.and_then(|actor| actor.dispatch);
    Ok(DISPATCHES.find(cx.tx, named.or(latest))?.filter(|it| it.assignee == *sender && it.run == *run))
}

pub(crate) fn note_queued(cx: &mut Cx, caller: &Caller, id: &MessageId) {
    if let Some(at) = &caller.context.queued_at {
        QUEUED_AT.put(cx.tx, id, at);
    }
}
