use clap::Arg;
use towline_proto::Result;
use towline_proto::calls::*;
use towline_proto::records::ProcessStatus;

use super::terminals::process;
use super::{Reading, Verb, call_once, ids};
use crate::commands::{Invocation, Topic};
use crate::output::Page;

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
        }
        .remark(page);
    }
}

impl Verb for ChatList {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, reply: &ChatListReply, page: &mut Page) {
        let rows = reply.chats.iter().map(|chat| {
            let process = process(chat.status, chat.liveness, chat.exit_code);
            [chat.address.clone(), chat.machine.to_string(), process, chat.activity.to_string()]
        });
        let empty = format!("No chats. Start one: {}", page.command("chat start -- COMMAND"));
        page.table(["CHAT", "MACHINE", "STATUS", "ACTIVITY"], rows, &empty);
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
