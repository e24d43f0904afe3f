//! The prompts that agents wait at. One for permission is told as an escalation, and an agent's own
//! questions are passed on as questions.

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::agents::AgentQuestion;
use towline_proto::records::{Approval, MessageType, Priority};
use towline_proto::work::Order;
use towline_proto::{MessageId, Result, Time, limits};

use super::actors::{self, ActorRecord};
use super::launches::{self, LaunchRecord};
use super::machines::MachineRecord;
use super::mail::{self, Draft, Recipient};
use super::questions::{self, OPEN, Open};
use super::scope::{Cx, clipped, one_line};
use super::table::Seq;
use super::{deliveries, dispatches, orders, recipients, reports};

/// More than an agent has open at once; it bounds what a relay can make the host keep.
const MOST: usize = 64;
const MOST_QUESTIONS: usize = 16;

/// A prompt as its keeper tells it.
pub(super) struct Request {
    pub(super) id: String,
    pub(super) tool: String,
    pub(super) detail: String,
    pub(super) answerable: bool,
    pub(super) context: String,
    pub(super) questions: Vec<AgentQuestion>,
}

/// A prompt that waits for the answers to these questions.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Asked {
    id: String,
    questions: Vec<MessageId>,
    /// They are on their way to the agent, and so out of its mailbox.
    answered: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Prompt {
    pub(super) seq: Seq,
    /// The agent's own.
    pub(super) id: String,
    tool: String,
    detail: String,
    pub(super) answerable: bool,
    pub(super) at: Time,
    /// The mail that told of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    notice: Option<MessageId>,
}

impl Prompt {
    /// Unlike the agent's own id, it is never used twice, so an answer cannot land on a later prompt.
    pub(super) fn public_id(&self) -> String {
        format!("approval_{:x}", self.seq.0)
    }

    /// By its keeper, which says how much is missing, or by a host of version 1.
    fn is_cut(&self) -> bool {
        let missing = self.detail.rsplit_once("… (").and_then(|(_, end)| end.strip_suffix(" more bytes)"));
        missing.is_some_and(|count| count.parse::<u64>().is_ok())
            || self.detail.len() > limits::PROMPT
            || self.detail.strip_suffix('…').is_some_and(|kept| kept.chars().count() == 8000)
    }

    pub(super) fn view(&self, actor: &ActorRecord) -> Approval {
        Approval {
            id: self.public_id(),
            address: actor.address(),
            machine: actor.machine_name.clone(),
            dispatch_id: actor.dispatch.clone(),
            tool: self.tool.clone(),
            detail: self.detail.clone(),
            is_cut: self.is_cut(),
            answerable: self.answerable,
            created_at: self.at,
        }
    }
}

pub(super) fn open(
    cx: &mut Cx,
    machine: &MachineRecord,
    launch: &mut LaunchRecord,
    request: Request,
) -> Result<()> {
    let id = clipped(&request.id, 256);
    let open =
        Vec::from_iter(launch.prompts.iter().map(|it| &it.id).chain(launch.asked.iter().map(|it| &it.id)));
    let actor = actors::get(cx, &launch.actor)?.filter(|_| open.len() < MOST && !open.contains(&&id));
    let Some(actor) = actor else { return Ok(()) };
    let letter = letter(cx, machine, &actor)?;
    if let Some((draft, to)) = &letter
        && (1..=MOST_QUESTIONS).contains(&request.questions.len())
    {
        let questions = request.questions.iter().map(|asked| ask(cx, asked, draft.clone(), to.clone()));
        launch.asked.push(Asked { id, questions: questions.collect::<Result<_>>()?, answered: false });
        return Ok(());
    }
    let seq = cx.next_seq()?;
    OPEN.put(cx.tx, seq, &Open::Approval(launch.id.clone(), seq));
    let (tool, detail) = (clipped(&request.tool, 200), bounded(&request.detail).to_owned());
    let mut prompt =
        Prompt { seq, id, tool, detail, answerable: request.answerable, at: cx.now, notice: None };
    if let Some((draft, to)) = letter {
        prompt.notice = Some(mail::post(cx, notice(&prompt, &request, draft), to)?.message.id);
    }
    launch.prompts.push(prompt);
    Ok(())
}

/// Empty mail from an agent to its coordinator, or to whoever started its chat.
fn letter(cx: &Cx, machine: &MachineRecord, actor: &ActorRecord) -> Result<Option<(Draft, Recipient)>> {
    let draft = Draft {
        from: Some(actor.id.clone()),
        from_handle: actor.address(),
        ..Draft::notice(machine.origin(), MessageType::Escalation)
    };
    if let Some(dispatch) = dispatches::latest(cx, actor)? {
        let draft = Draft { payload: Some(reports::about(&dispatch, None)), ..draft };
        return Ok(Some((draft, reports::coordinator_of(cx, &dispatch)?)));
    }
    let starter = actor.starter.as_ref().map(|id| actors::get(cx, id)).transpose()?.flatten();
    Ok(starter.map(|starter| (draft, recipients::itself(&starter))))
}

fn bounded(text: &str) -> &str {
    &text[..text.floor_char_boundary(limits::PROMPT + limits::SUBJECT)]
}

fn ask(cx: &mut Cx, asked: &AgentQuestion, mut draft: Draft, to: Recipient) -> Result<MessageId> {
    let options = asked.options.iter().take(100).map(|option| clipped(option, 1000));
    draft.payload.get_or_insert_default()["options"] = options.collect();
    let subject = one_line(asked.text.lines().next().unwrap_or_default(), 200);
    let (kind, body) = (MessageType::Question, bounded(&asked.text).to_owned());
    Ok(mail::post(cx, Draft { kind, priority: Priority::Normal, subject, body, ..draft }, to)?.message.id)
}

/// The agent's words come last, where none can pass for the commands that answer it.
fn notice(prompt: &Prompt, request: &Request, mut draft: Draft) -> Draft {
    let (id, address, tool) = (prompt.public_id(), &draft.from_handle, one_line(&prompt.tool, 200));
    let mut body = match prompt.answerable {
        true => format!(
            "It waits for permission to use {tool}.\nAllow it: towline chat approve {address} --approval {id}\n\
             Refuse it: towline chat deny {address} --approval {id} --reason TEXT\n"
        ),
        false => format!(
            "It waits at {tool}.\nAnswer it in its terminal: towline terminal attach --terminal {address}\n"
        ),
    };
    for part in [&request.context, &request.detail].into_iter().filter(|part| !part.is_empty()) {
        body += &format!("\n{}\n", bounded(part));
    }
    let payload = draft.payload.get_or_insert_default();
    (payload["event"], payload["approvalId"]) = (json!("permission_prompt"), json!(id));
    Draft { subject: format!("Permission prompt: {tool} {}", one_line(&prompt.detail, 120)), body, ..draft }
}

/// A question of this actor's has its answer. A prompt gets all of its answers together.
pub(super) fn answered(cx: &mut Cx, actor: &ActorRecord, question: &MessageId) -> Result<()> {
    let Some(mut launch) = launches::of(cx, actor)? else { return Ok(()) };
    let Some(asked) = launch.asked.iter_mut().find(|it| it.questions.contains(question)) else {
        return Ok(());
    };
    let replies = asked.questions.iter().map(|id| questions::answer_to(cx, id));
    let Some(replies) = replies.collect::<Result<Option<Vec<_>>>>()? else { return Ok(()) };
    asked.answered = true;
    replies.iter().for_each(|reply| reply.slot().mark_read(cx));
    let answers = replies.iter().map(|reply| bounded(&reply.message.body).to_owned()).collect();
    let order = Order::Answer { launch: launch.id.clone(), approval: asked.id.clone(), answers };
    launch.save(cx);
    orders::give(cx, &launch.machine, order).map(drop)
}

/// Closes the prompt with this id of the agent's, or with none all of them.
pub(super) fn close(cx: &mut Cx, launch: &mut LaunchRecord, id: Option<&str>) -> Result<()> {
    for prompt in launch.prompts.extract_if(.., |prompt| id.is_none_or(|id| prompt.id == id)) {
        OPEN.delete(cx.tx, prompt.seq);
        prompt.notice.map_or(Ok(()), |notice| retract(cx, &notice))?;
    }
    for asked in launch.asked.extract_if(.., |asked| id.is_none_or(|id| asked.id == id)) {
        for question in &asked.questions {
            match questions::answer_to(cx, question)? {
                Some(reply) if asked.answered && id.is_some() => reply.slot().mark_delivered(cx)?,
                // The prompt went before it had its answers, so they go as mail.
                Some(reply) => reply.slot().mark_unread(cx),
                None => retract(cx, question)?,
            }
        }
    }
    Ok(())
}

/// Nobody need act on this mail any more.
fn retract(cx: &mut Cx, id: &MessageId) -> Result<()> {
    let Some(record) = mail::get(cx, id)? else { return Ok(()) };
    questions::close(cx, &record);
    if !deliveries::is_out(cx, &record.slot())? {
        record.slot().mark_delivered(cx)?;
        record.slot().mark_read(cx);
    }
    Ok(())
}
