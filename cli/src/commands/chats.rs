use clap::Arg;
use towline_proto::records::Approval;

use super::terminals::{self, process};
use crate::attach::{Attachment, Role};
use crate::prelude::*;
use crate::verb::Ids;

impl Verb for ChatStart {
    const IDS: Option<Ids<Self>> = Some(|reply| ids([&reply.chat.id]));

    fn render(&self, ChatReply { chat }: &ChatReply, page: &mut Page) {
        page.line(format!("Started {} on {}", chat.address, chat.machine));
        page.next("Read it", format!("chat read {}", chat.id));
    }
}

impl Verb for ChatSend {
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

impl Verb for ChatList {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.chats.iter().map(|chat| &chat.id)));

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
}

impl Verb for ChatClose {
    fn render(&self, ChatReply { chat }: &ChatReply, page: &mut Page) {
        page.line(terminals::closed(&chat.address, chat.status, &chat.machine));
    }
}

impl Verb for ChatRm {
    fn render(&self, ChatReply { chat }: &ChatReply, page: &mut Page) {
        page.line(format!("Deleted {}", chat.address));
    }
}

impl Verb for ChatOpen {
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

pub(crate) fn open_approval(approval: &Approval, page: &mut Page) {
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
    fn render(&self, DecisionReply { approval, .. }: &DecisionReply, page: &mut Page) {
        page.line(format!("Allowed {} to use {}", approval.address, approval.tool));
    }
}

impl Verb for ChatDeny {
    fn render(&self, DecisionReply { approval, .. }: &DecisionReply, page: &mut Page) {
        page.line(format!("Denied {} the use of {}", approval.address, approval.tool));
    }
}
