//! Questions, and the list of all that waits for an answer.

use towline_proto::store::Direction;

use crate::prelude::*;

pub(crate) fn open(cx: &mut Cx, question: &MessageRecord) {
    PENDING.put(cx.tx, question.seq, &PendingItem::Question(question.id().clone()));
    if let Some(asker) = &question.from {
        QUESTIONS_BY_ASKER.put(cx.tx, In(asker, question.seq), question.id());
    }
}

pub(crate) fn close(cx: &mut Cx, question: &MessageRecord) {
    PENDING.delete(cx.tx, question.seq);
    if let Some(asker) = &question.from {
        QUESTIONS_BY_ASKER.delete(cx.tx, In(asker, question.seq));
    }
    cx.changed(question.id());
}

pub(crate) fn answer(cx: &mut Cx, question: &MessageRecord, reply: &MessageId) {
    ANSWERS.put(cx.tx, question.id(), reply);
    close(cx, question);
}

pub(crate) fn answer_to(cx: &Cx, question: &MessageId) -> Result<Option<MessageRecord>> {
    Ok(ANSWERS.get(cx.tx, question)?.map(|id| MESSAGES.get(cx.tx, &id)).transpose()?.flatten())
}

/// An actor's open questions, oldest first.
pub(crate) fn asked_by(cx: &Cx, actor: &ActorId) -> Result<Vec<MessageId>> {
    QUESTIONS_BY_ASKER.within(actor).first(cx.tx, 20)
}

/// Nobody waits on this actor's questions any more. They can still be answered.
pub(crate) fn withdraw(cx: &mut Cx, actor: &ActorId) -> Result<()> {
    for (seq, _) in QUESTIONS_BY_ASKER.within(actor).after(cx.tx, None, Direction::Ascending, usize::MAX)? {
        PENDING.delete(cx.tx, seq);
        QUESTIONS_BY_ASKER.delete(cx.tx, In(actor, seq));
    }
    Ok(())
}

pub(crate) fn view(question: &MessageRecord, answer: Option<&str>) -> Question {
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
