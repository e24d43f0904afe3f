//! Questions, and the list of all that waits for an answer.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_proto::records::{Question, QuestionStatus};
use towline_proto::{GateId, LaunchId, MessageId, Result, RunId};

use super::actors::ActorId;
use super::mail::{self, MessageRecord};
use super::scope::Cx;
use super::table::{In, Seq, Table};
use towline_proto::store::Direction;

/// By age.
pub(super) const OPEN: Table<Open> = Table::new("open");
/// Open questions, by asker and age.
const ASKED: Table<MessageId> = Table::new("question-asker");
/// The reply that answered each.
const ANSWERS: Table<MessageId> = Table::new("question-answer");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Open {
    Question(MessageId),
    Gate(GateId),
    Approval(LaunchId, Seq),
    /// From GitHub, with no coordinator to take it.
    Comment(RunId, Seq),
}

pub(super) fn open(cx: &mut Cx, question: &MessageRecord) {
    OPEN.put(cx.tx, question.seq, &Open::Question(question.id().clone()));
    if let Some(asker) = &question.from {
        ASKED.put(cx.tx, In(asker, question.seq), question.id());
    }
}

pub(super) fn close(cx: &mut Cx, question: &MessageRecord) {
    OPEN.delete(cx.tx, question.seq);
    if let Some(asker) = &question.from {
        ASKED.delete(cx.tx, In(asker, question.seq));
    }
    cx.changed(question.id());
}

pub(super) fn answer(cx: &mut Cx, question: &MessageRecord, reply: &MessageId) {
    ANSWERS.put(cx.tx, question.id(), reply);
    close(cx, question);
}

pub(super) fn forget(cx: &mut Cx, question: &MessageRecord) {
    ANSWERS.delete(cx.tx, question.id());
    close(cx, question);
}

pub(super) fn answer_to(cx: &Cx, question: &MessageId) -> Result<Option<MessageRecord>> {
    Ok(ANSWERS.get(cx.tx, question)?.map(|id| mail::get(cx, &id)).transpose()?.flatten())
}

/// An actor's open questions, oldest first.
pub(super) fn asked_by(cx: &Cx, actor: &ActorId) -> Result<Vec<MessageId>> {
    ASKED.within(actor).first(cx.tx, 20)
}

/// Nobody waits on this actor's questions any more. They can still be answered.
pub(super) fn withdraw(cx: &mut Cx, actor: &ActorId) -> Result<()> {
    for (seq, _) in ASKED.within(actor).after(cx.tx, None, Direction::Ascending, usize::MAX)? {
        OPEN.delete(cx.tx, seq);
        ASKED.delete(cx.tx, In(actor, seq));
    }
    Ok(())
}

pub(super) fn view(question: &MessageRecord, answer: Option<&str>) -> Question {
    let message = &question.message;
    let payload: Value = message.payload.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default();
    Question {
        message_id: message.id.clone(),
        run_id: message.run_id.clone(),
        asker_handle: message.from_handle.clone(),
        question: if message.body.is_empty() { &message.subject } else { &message.body }.clone(),
        options: serde_json::from_value(payload["options"].clone()).unwrap_or_default(),
        status: if answer.is_some() { QuestionStatus::Answered } else { QuestionStatus::Pending },
        answer_body: answer.map(String::from),
        created_at: message.created_at,
    }
}
