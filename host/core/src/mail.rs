//! Messages and the mailboxes that they wait in.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_proto::records::{Message, MessageType, Priority};
use towline_proto::work::Order;
use towline_proto::{MessageId, Origin, Result, RunId, Time, limits};

use super::actors::{self, ActorId, ActorRecord};
use super::caller::Caller;
use super::scope::Cx;
use super::table::{In, Range, Seq, Table};
use super::{deliveries, orders, passage, questions, runs};

/// Written once: what changes is kept apart, so that a long body is never written again.
const MESSAGES: Table<MessageRecord> = Table::new("message");
const DELIVERED: Table<Time> = Table::new("message-delivered");
const HISTORY: Table<MessageId> = Table::new("mailbox");
/// By mailbox and type, so that a wait for one type does not read past the others.
const UNREAD: Table<Slot> = Table::new("unread");

/// A dispatch's mail waits in its assignee's mailbox, and so outlives the dispatch.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mailbox {
    Run(RunId),
    Actor(ActorId),
}

impl Display for Mailbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(id) => id.fmt(f),
            Self::Actor(id) => id.fmt(f),
        }
    }
}

/// Where a message lands, and how that is shown.
#[derive(Clone)]
pub(super) struct Recipient {
    pub(super) mailbox: Mailbox,
    pub(super) handle: String,
    pub(super) run: Option<RunId>,
}

/// A message's place in its mailbox.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Slot {
    pub(super) id: MessageId,
    pub(super) mailbox: Mailbox,
    pub(super) kind: MessageType,
    pub(super) seq: Seq,
}

impl Slot {
    fn key(&self) -> impl Display {
        In(In(&self.mailbox, self.kind), self.seq)
    }

    pub(super) fn mark_delivered(&self, cx: &mut Cx) -> Result<()> {
        if DELIVERED.get(cx.tx, &self.id)?.is_none() {
            DELIVERED.put(cx.tx, &self.id, &cx.now);
        }
        Ok(())
    }

    pub(super) fn mark_read(&self, cx: &mut Cx) {
        UNREAD.delete(cx.tx, self.key());
    }

    pub(super) fn mark_unread(&self, cx: &mut Cx) {
        UNREAD.put(cx.tx, self.key(), self);
        cx.changed(&self.mailbox);
    }

    pub(super) fn is_unread(&self, cx: &Cx) -> Result<bool> {
        Ok(UNREAD.get(cx.tx, self.key())?.is_some())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct MessageRecord {
    pub(super) seq: Seq,
    pub(super) mailbox: Mailbox,
    /// None for the host's own notices.
    pub(super) from: Option<ActorId>,
    /// As it was when it arrived.
    pub(super) message: Message,
}

impl MessageRecord {
    pub(super) fn id(&self) -> &MessageId {
        &self.message.id
    }

    pub(super) fn slot(&self) -> Slot {
        Slot { id: self.id().clone(), mailbox: self.mailbox.clone(), kind: self.message.kind, seq: self.seq }
    }

    /// Puts it among its mailbox's unread mail, and has its reader told.
    pub(super) fn offer(&self, cx: &mut Cx) -> Result<()> {
        self.slot().mark_unread(cx);
        if let Some(reader) = consumer(cx, &self.mailbox)? {
            if self.message.kind.needs_action() {
                cx.needs_action(reader.clone(), self.slot());
            }
            cx.mail_came(reader);
        }
        Ok(())
    }

    pub(super) fn is_delivered(&self, cx: &Cx) -> Result<bool> {
        Ok(DELIVERED.get(cx.tx, self.id())?.is_some())
    }

    /// Whether it has been read, and nothing waits on it.
    pub(super) fn is_done_with(&self, cx: &Cx) -> Result<bool> {
        let slot = self.slot();
        let read = self.is_delivered(cx)? && !slot.is_unread(cx)?;
        Ok(read && !deliveries::is_out(cx, &slot)? && questions::OPEN.get(cx.tx, self.seq)?.is_none())
    }

    pub(super) fn delete(&self, cx: &mut Cx) {
        questions::forget(cx, self);
        passage::forget(cx, self.id());
        self.slot().mark_read(cx);
        HISTORY.delete(cx.tx, In(&self.mailbox, self.seq));
        DELIVERED.delete(cx.tx, self.id());
        MESSAGES.delete(cx.tx, self.id());
    }

    pub(super) fn view(self, cx: &Cx) -> Result<Message> {
        let delivered_at = DELIVERED.get(cx.tx, self.id())?;
        // Mail that is on offer to an agent is neither unread nor yet delivered.
        let read = u8::from(delivered_at.is_some() && !self.slot().is_unread(cx)?);
        Ok(Message { read, delivered_at, ..self.message })
    }
}

#[derive(Clone)]
pub(super) struct Draft {
    pub(super) from: Option<ActorId>,
    pub(super) from_handle: String,
    pub(super) origin: Origin,
    pub(super) kind: MessageType,
    pub(super) priority: Priority,
    pub(super) subject: String,
    pub(super) body: String,
    pub(super) thread_id: Option<String>,
    pub(super) payload: Option<Value>,
}

impl Draft {
    /// From the host itself. No actor's address is a bare word, so none can pass for it.
    pub(super) fn notice(origin: Origin, kind: MessageType) -> Self {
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

    pub(super) fn by(caller: &Caller, kind: MessageType) -> Self {
        let (from, from_handle) = (Some(caller.id.clone()), caller.address.clone());
        Self { from, from_handle, priority: Priority::Normal, ..Self::notice(caller.origin.clone(), kind) }
    }
}

/// Somebody's text inside a notice, which must itself fit in a frame.
pub(super) fn quoted(text: &str) -> &str {
    &text[..text.floor_char_boundary(limits::BODY + 4 * limits::SUBJECT)]
}

fn unused_id(cx: &mut Cx) -> Result<MessageId> {
    loop {
        let id = MessageId::mint_at(cx.now, cx.random());
        if get(cx, &id)?.is_none() {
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
pub(super) fn unsent(cx: &mut Cx, draft: Draft, to: &Recipient) -> Message {
    let id = MessageId::mint(cx.random());
    Message { read: 1, ..compose(cx, id, draft, to) }
}

pub(super) fn post(cx: &mut Cx, draft: Draft, to: Recipient) -> Result<MessageRecord> {
    let record = store(cx, draft, to)?;
    record.offer(cx).map(|()| record)
}

/// As [`post`], but nobody reads it before [`MessageRecord::offer`].
pub(super) fn store(cx: &mut Cx, draft: Draft, to: Recipient) -> Result<MessageRecord> {
    let (id, from) = (unused_id(cx)?, draft.from.clone());
    let record = MessageRecord {
        seq: cx.next_seq()?,
        from,
        message: compose(cx, id, draft, &to),
        mailbox: to.mailbox,
    };
    MESSAGES.put(cx.tx, record.id(), &record);
    HISTORY.put(cx.tx, In(&record.mailbox, record.seq), record.id());
    if record.message.kind == MessageType::Question {
        questions::open(cx, &record);
    }
    Ok(record)
}

/// Who consumes a mailbox now.
pub(super) fn consumer(cx: &Cx, mailbox: &Mailbox) -> Result<Option<ActorId>> {
    Ok(match mailbox {
        Mailbox::Run(id) => runs::get(cx, id)?.map(|run| run.coordinator),
        Mailbox::Actor(id) => Some(id.clone()),
    })
}

/// Runs the wake command of a name whose mail needs action, unless a wait of its own has been handed that.
pub(super) fn wake(cx: &mut Cx, reader: &ActorId, slot: &Slot) -> Result<()> {
    let Some(ActorRecord { wake: Some(command), actor, machine, .. }) = actors::get(cx, reader)? else {
        return Ok(());
    };
    if slot.is_unread(cx)? && !deliveries::is_out(cx, slot)? {
        orders::give(cx, &machine, Order::Wake { actor, command })?;
    }
    Ok(())
}

pub(super) fn get(cx: &Cx, id: &MessageId) -> Result<Option<MessageRecord>> {
    MESSAGES.get(cx.tx, id)
}

pub(super) fn linked(cx: &Cx, id: &MessageId) -> Result<MessageRecord> {
    MESSAGES.linked(cx.tx, id)
}

pub(super) fn history(mailboxes: &[Mailbox]) -> Vec<Range<MessageId>> {
    mailboxes.iter().map(|mailbox| HISTORY.within(mailbox)).collect()
}

pub(super) fn unread(mailboxes: &[Mailbox], kinds: &[MessageType]) -> Vec<Range<Slot>> {
    mailboxes
        .iter()
        .flat_map(|mailbox| kinds.iter().map(move |kind| UNREAD.within(In(mailbox, kind))))
        .collect()
}

/// In no order of age.
pub(super) fn unread_in(mailbox: &Mailbox) -> Range<Slot> {
    UNREAD.within(mailbox)
}

pub(super) fn all_unread() -> Range<Slot> {
    UNREAD.whole()
}

/// Deletes a run's mail, or with no run all mail.
pub(super) fn clear(cx: &mut Cx, run: Option<&RunId>) -> Result<()> {
    for id in HISTORY.whole().all(cx.tx)? {
        let record = linked(cx, &id)?;
        if run.is_none() || record.message.run_id.as_ref() == run {
            deliveries::fence(cx, &record.mailbox)?;
            record.delete(cx);
        }
    }
    Ok(())
}
