use clap::Arg;
use towline_proto::Result;
use towline_proto::calls::*;
use towline_proto::records::{Approval, ProcessStatus};

use super::terminals::process;
use super::{Reading, Step, Verb, call_once, conclude, follow, ids, or_blank};
use crate::attach::{Attachment, Role};
use crate::commands::{Invocation, Topic};
use crate::output::{Format, Page, age};

pub(super) fn transcript(transcript: &Transcript, page: &mut Page) {
    for turn in &transcript.messages {
        page.line(format!("{}:", turn.role));
        page.block(&turn.text);
    }
}

impl Verb for ChatStart {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, ChatReply { chat }: &ChatReply, page: &mut Page) {
        page.line(format!("Started {} on {}", chat.address, chat.machine));
        page.next("Read it", format!("chat read {}", chat.id));
    }

    fn ids(reply: &ChatReply) -> Option<Vec<String>> {
        ids([&reply.chat.id])
    }
}

impl Verb for ChatSend {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, ChatReply { chat }: &ChatReply, page: &mut Page) {
        page.line(format!("Sent a turn to {}", chat.address));
    }

    fn adjust(flags: clap::Command) -> clap::Command {
        flags
            .override_usage("towline chat send [OPTIONS] <ID> <TURN|--text <TEXT>|--text-file <PATH>>")
            .arg(Arg::new("turn").value_name("TURN").help("The same as --text"))
            .mut_group("text-source", |either| either.arg("turn"))
            .mut_arg("text", |text| text.default_value("").hide_default_value(true))
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let call = Self { text: invocation.matches.get_one("turn").cloned().unwrap_or(self.text), ..self };
        call_once(&call, invocation)
    }
}

impl Verb for ChatRead {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, reply: &ChatReadReply, page: &mut Page) {
        transcript(&reply.transcript, page);
        let count = reply.transcript.messages.len();
        let next = (count > 0 || reply.chat.status != ProcessStatus::Exited).then_some(&reply.cursor);
        Reading {
            count,
            limit: self.limit,
            from_cursor: self.cursor.is_some(),
            next,
            truncated: reply.truncated,
            following: self.follow,
        }
        .remark(page);
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        if !self.follow {
            return call_once(&self, invocation);
        }
        follow(self, invocation, |call, reply| {
            call.cursor = Some(reply.cursor);
            Step::after(reply.transcript.messages.len(), reply.chat.status == ProcessStatus::Exited)
        })
    }
}

impl Verb for ChatList {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, reply: &ChatListReply, page: &mut Page) {
        let rows = reply.chats.iter().map(|chat| {
            let process = process(chat.status, chat.liveness, chat.exit_code);
            [
                chat.address.clone(),
                or_blank(&chat.agent),
                chat.machine.to_string(),
                process,
                chat.activity.to_string(),
            ]
        });
        let empty = format!("No chats. Start one: {}", page.command("chat start --agent ID"));
        page.table(["CHAT", "AGENT", "MACHINE", "STATUS", "ACTIVITY"], rows, &empty);
        page.more(&reply.next_cursor);
    }

    fn ids(reply: &ChatListReply) -> Option<Vec<String>> {
        ids(reply.chats.iter().map(|chat| &chat.id))
    }
}

impl Verb for ChatClose {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, ChatReply { chat }: &ChatReply, page: &mut Page) {
        page.line(super::terminals::closed(&chat.address, chat.status, &chat.machine));
    }
}

impl Verb for ChatRm {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, ChatReply { chat }: &ChatReply, page: &mut Page) {
        page.line(format!("Deleted {}", chat.address));
    }
}

impl Verb for ChatOpen {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, ChatReply { chat }: &ChatReply, page: &mut Page) {
        page.line(format!("Left {}; it is a chat again once its terminal view exits", chat.address));
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let (client, console) = (invocation.client()?, &invocation.console);
        let attachment = Attachment::new()?;
        let answer = client.call(&self, &invocation.request)?;
        let view = answer.reply()?.chat.address.as_str().into();
        match attachment.join(&client, &view, Role::Guest, console.format == Format::Json) {
            // The view has exited, and the chat has its pipes back.
            Err(error) if error.code == towline_proto::Code::TerminalNotFound => {}
            ending => _ = ending?,
        }
        conclude(&self, &answer, console)
    }
}

pub(super) fn open_approval(approval: &Approval, page: &mut Page) {
    let Approval { id, address, tool, .. } = approval;
    page.line(format!("{id}  {address} asks to use {tool}, {} ago", age(approval.created_at)));
    page.block(&approval.detail);
    if approval.answerable {
        let [allow, deny] =
            ["approve", "deny"].map(|verb| page.command(format!("chat {verb} {address} --approval {id}")));
        page.fields([("Allow", allow), ("Deny", deny)]);
    } else {
        page.fields([("Answer", page.command(format!("terminal attach --terminal {address}")))]);
    }
}

impl Verb for ChatApprove {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, DecisionReply { approval, .. }: &DecisionReply, page: &mut Page) {
        page.line(format!("Allowed {} to use {}", approval.address, approval.tool));
    }
}

impl Verb for ChatDeny {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, DecisionReply { approval, .. }: &DecisionReply, page: &mut Page) {
        page.line(format!("Denied {} the use of {}", approval.address, approval.tool));
    }
}
