//! Writing mail: `send`, `reply` and `ask`.

use crate::auth::{Caller, access, lookup};
use crate::calls::{Flow, Next, Rule, Step, Wakeup, receipts};
use crate::mail::tool_results::{self, Audience};
use crate::mail::{Draft, Recipient, loops, mailboxes, messages, questions, recipients};
use crate::prelude::*;
use crate::records::events;
use crate::work::attendance;
use crate::workers::{approvals, reports, view};

const EXITED: &str = "recipient_exited";

/// `answers` is the question to which it is the reply.
fn post(
    cx: &mut Cx,
    caller: &Caller,
    draft: Draft,
    to: Recipient,
    answers: Option<&MessageId>,
) -> Result<MessageRecord> {
    caller.register(cx)?;
    let record = messages::store(cx, draft, to)?;
    match mailboxes::consumer(cx, &record.mailbox)? {
        Some(reader) if !loops::admit(cx, caller, &reader)? => loops::hold(cx, caller, &record)?,
        _ => record.offer(cx)?,
    }
    messages::note_queued(cx, caller, record.id());
    let Message { id, kind, run_id, to_handle, .. } = &record.message;
    // The caller's machine sees this event, so it must not show a run that the caller may not know.
    let (run, to) = match recipients::is_disclosed(cx, caller, run_id.as_ref())? {
        true => (run_id.as_ref(), Some(to_handle)),
        false => (None, None),
    };
    let mut data = json!({"messageId": id, "type": kind, "to": to});
    answers.into_iter().for_each(|question| data["questionId"] = json!(question));
    events::log(cx, caller, EventKind::MessageSent, run, data)?;
    Ok(record)
}

/// A message as its sender may see it. `to` is the address that the sender knows.
fn as_sent(cx: &Cx, caller: &Caller, record: MessageRecord, to: &str) -> Result<Message> {
    let message = record.view(cx)?;
    Ok(match recipients::is_disclosed(cx, caller, message.run_id.as_ref())? {
        true => message,
        false => Message { run_id: None, to_handle: to.into(), ..message },
    })
}

fn draft(call: &SendMail, caller: &Caller) -> Result<Draft> {
    Ok(Draft {
        priority: call.priority.unwrap_or(Priority::Normal),
        subject: call.subject.clone().unwrap_or_default(),
        body: call.body.clone().unwrap_or_default(),
        thread_id: call.thread_id.clone(),
        payload: call.payload()?,
        ..Draft::by(caller, call.kind.unwrap_or(MessageType::Status))
    })
}

impl Rule for SendMail {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<SendReply> {
        self.validate()?;
        let draft = draft(self, caller)?;
        match draft.kind {
            MessageType::WorkerDone => return reports::report(cx, caller, draft, self.verdict()?),
            MessageType::Heartbeat => return reports::heartbeat(cx, caller, draft),
            _ => {}
        }
        let run = recipients::senders_run(cx, caller, self.run.as_ref())?;
        let text = self.to.as_deref().unwrap_or_default();
        if let Ok(Address::Group(group)) = text.parse() {
            let members = view::group(cx, caller, &group, &run.ok_or_else(lookup::run_required)?)?;
            if members.is_empty() {
                let message = format!("{} matches no other worker of your run", clipped(text, 200));
                return Err(Error::new(Code::TerminalNotFound, message).next("towline worker-list"));
            }
            let sent = members.into_iter().map(|to| post(cx, caller, draft.clone(), to, None)?.view(cx));
            let messages = sent.collect::<Result<Vec<_>>>()?;
            return Ok(SendReply {
                recipients: Some(messages.len()),
                messages: Some(messages),
                ..SendReply::default()
            });
        }
        let to = recipients::resolve(cx, caller, self.to.as_deref(), run.as_ref())?;
        let mut warnings = warnings(cx, caller, &to.mailbox)?;
        let record = post(cx, caller, draft, to, None)?;
        warnings.extend(loops::warning(cx, &record)?);
        // The sender of a call that was queued may never see its warnings.
        if caller.context.queued_at.is_none() && warnings.iter().any(|warning| warning.code == EXITED) {
            attendance::known_unread(cx, &record);
        }
        Ok(SendReply { message: Some(as_sent(cx, caller, record, text)?), warnings, ..SendReply::default() })
    }

    fn refused(&self, cx: &mut Cx, caller: &Caller, error: &Error) -> Result<()> {
        match draft(self, caller) {
            Ok(draft) if draft.kind == MessageType::WorkerDone && error.code != Code::InvalidArgument => {
                reports::refused(cx, caller, draft, error)
            }
            _ => Ok(()),
        }
    }
}

fn warnings(cx: &Cx, caller: &Caller, to: &Mailbox) -> Result<Vec<Warning>> {
    let Some(reader) = mailboxes::consumer(cx, to)? else { return Ok(Vec::new()) };
    let mut warnings = Vec::new();
    for id in questions::asked_by(cx, &reader)? {
        let question = MESSAGES.linked(cx.tx, &id)?;
        if require_reader(cx, caller, &question).is_ok() {
            let (asker, text) =
                (&question.message.from_handle, one_line(&questions::view(&question, None).question, 80));
            let message = format!(
                "{asker} is waiting for an answer to \"{text}\", and this message is not one. \
                 Answer with: towline reply --id {id} --body TEXT"
            );
            warnings.push(Warning { code: "question_open".into(), message });
        }
    }
    if let Mailbox::Actor(id) = to
        && ACTORS.get(cx.tx, id)?.map(|actor| attendance::has_gone(cx, &actor)).transpose()? == Some(true)
    {
        let message = format!("{id} has exited; the message is stored, but nothing is reading its mail");
        warnings.push(Warning { code: EXITED.into(), message });
    }
    Ok(warnings)
}

/// A message may be answered by whoever it is for, and in a run by whoever steers that.
fn require_reader(cx: &Cx, caller: &Caller, record: &MessageRecord) -> Result<()> {
    match &record.mailbox {
        Mailbox::Actor(id) if *id == caller.id => Ok(()),
        Mailbox::Run(id) => access::require_steering(caller, &RUNS.linked(cx.tx, id)?, RunRole::Answer),
        Mailbox::Actor(_) => Err(Error::new(
            Code::ConsumerFenced,
            format!("{} was not sent to {}", record.id(), caller.address),
        )),
    }
}

fn not_found(id: &str) -> Error {
    Error::new(Code::MessageNotFound, format!("there is no message {}", clipped(id, 200)))
        .next("towline inbox")
}

impl Rule for Reply {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ReplyReply> {
        self.validate()?;
        let original = MESSAGES.get(cx.tx, &self.id)?.ok_or_else(|| not_found(self.id.as_str()))?;
        require_reader(cx, caller, &original)?;
        let Message { kind, subject, thread_id, run_id, from_handle, .. } = &original.message;
        if let Some(run) = self.run.as_ref().filter(|run| run_id.as_ref() != Some(run)) {
            return Err(Error::new(Code::MessageNotFound, format!("{} is not a message of {run}", self.id)));
        }
        let question = (*kind == MessageType::Question).then(|| questions::view(&original, Some(&self.body)));
        if let Some(first) = questions::answer_to(cx, &self.id)? {
            if first.message.body != self.body {
                let message = format!("{} was already answered by {}", self.id, first.message.from_handle);
                return Err(Error::new(Code::AnswerConflict, message)
                    .next(format!("To correct it: towline send --to {from_handle} --subject TEXT"))
                    .with("answer", clipped(&first.message.body, 1000)));
            }
            let message = as_sent(cx, caller, first, from_handle)?;
            return Ok(ReplyReply { message, question, duplicate: Some(true) });
        }
        let sender = ACTORS.find(cx.tx, original.from.as_ref())?;
        let sender = sender.ok_or_else(|| {
            Error::new(
                Code::TerminalNotFound,
                format!("{} is from {from_handle}, which takes no mail", self.id),
            )
        })?;
        let draft = Draft {
            subject: format!("Re: {}", clipped(subject.strip_prefix("Re: ").unwrap_or(subject), 240)),
            body: self.body.clone(),
            thread_id: Some(thread_id.clone().unwrap_or_else(|| self.id.to_string())),
            ..Draft::by(caller, MessageType::Status)
        };
        let to = recipients::actor(cx, &sender, run_id.as_ref())?;
        let record = post(cx, caller, draft, to, question.as_ref().map(|_| &self.id))?;
        if question.is_some() {
            questions::answer(cx, &original, record.id());
            approvals::answered(cx, &sender, &self.id)?;
        }
        let duplicate = question.as_ref().map(|_| false);
        Ok(ReplyReply { message: as_sent(cx, caller, record, from_handle)?, question, duplicate })
    }
}

/// Asking and waiting are two calls, so that the question can be queued and the wait repeated.
impl Flow for Ask {
    fn effect(&self) -> Effect {
        if self.question.is_some() { Effect::Queued } else { Effect::Read }
    }

    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        self.validate()?;
        let Some(question) = &self.question else {
            let id = asked(cx, caller, self.resume.as_deref().unwrap_or_default())?;
            return self.resume(cx, caller, &Progress::Question(id), Wakeup::Changed);
        };
        let run = recipients::senders_run(cx, caller, self.run.as_ref())?;
        let to = recipients::resolve(cx, caller, self.to.as_deref(), run.as_ref())?;
        let mut payload = json!({"options": self.options.as_deref().unwrap_or_default()});
        if let Some(dispatch) = caller.dispatch(cx)? {
            (payload["taskId"], payload["dispatchId"]) = (json!(dispatch.task), json!(dispatch.id));
        }
        let draft = Draft {
            subject: one_line(question, 200),
            body: question.clone(),
            payload: Some(payload),
            ..Draft::by(caller, MessageType::Question)
        };
        Ok(Step::Done(ask_reply(post(cx, caller, draft, to, None)?)))
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let Progress::Question(id) = progress else { return Err(progress.unfit()) };
        let question = MESSAGES.get(cx.tx, id)?.filter(|record| record.message.kind == MessageType::Question);
        let question = question.ok_or_else(|| not_found(id.as_str()))?;
        if question.from.as_ref() != Some(&caller.id) {
            return Err(Error::new(
                Code::ConsumerFenced,
                format!("{id} was not asked by {}", caller.address),
            ));
        }
        let answer = questions::answer_to(cx, question.id())?;
        if answer.is_none() && !wakeup.is_timeout() {
            return Ok(
                Step::watch(id, self.timeout_ms.unwrap_or(Self::TIMEOUT_MS)).remembering(progress.clone())
            );
        }
        let Some(answer) = answer else {
            return Ok(Step::Done(AskReply { timed_out: true, ..ask_reply(question) }));
        };
        let (slot, mut reply) = (answer.slot(), ask_reply(question));
        let audience = Audience::of(cx, &caller.id, &caller.context)?;
        // The asker has it now, so `check` need not hand it out as well.
        if !audience.is_gone() {
            slot.mark_delivered(cx)?;
            slot.mark_read(cx);
        }
        if let Audience::Watched(launch) = audience {
            reply.answer_id = Some(slot.id.clone());
            tool_results::watch(cx, &launch, &[slot])?;
        }
        reply.warnings.extend(tool_results::warning(caller, &answer.message));
        Ok(Step::Done(AskReply { answer: Some(answer.message.body), ..reply }))
    }
}

/// The question that `--resume` means, by its message id or by the request that asked it.
fn asked(cx: &Cx, caller: &Caller, id: &str) -> Result<MessageId> {
    match receipts::find(cx, &caller.id, id)?.map(|receipt| receipt.state) {
        Some(ReceiptState::Completed(result)) => Ok(result["messageId"].as_str().unwrap_or(id).into()),
        Some(ReceiptState::Refused(error)) => Err(error),
        _ => Ok(id.into()),
    }
}

fn ask_reply(question: MessageRecord) -> AskReply {
    let Message { id, thread_id, .. } = question.message;
    AskReply { message_id: Some(id), thread_id, ..AskReply::default() }
}
