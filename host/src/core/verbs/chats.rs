use serde_json::json;
use towline_proto::calls::*;
use towline_proto::records::{Chat, Mode};
use towline_proto::work::{Order, Program};
use towline_proto::{ActorKind, Code, Error, Result, limits};

use super::processes::{self, Process};
use crate::core::caller::Caller;
use crate::core::launches::{self, Wanted};
use crate::core::rule::{Flow, News, Rule, Step};
use crate::core::scope::Cx;
use crate::core::table::Paging;
use crate::core::{events, links, orders};

fn find(cx: &Cx, caller: &Caller, id: &str) -> Result<Process> {
    Process::at(cx, caller, id, ActorKind::Chat)
}

fn view(cx: &Cx, Process { actor, launch }: &Process) -> Chat {
    let address = actor.address();
    Chat {
        id: address.trim_start_matches("session:").into(),
        address,
        machine: actor.machine_name.clone(),
        status: launch.status,
        liveness: launch.liveness(cx),
        activity: launch.activity(cx),
        pid: launch.pid,
        exit_code: launch.exit.and_then(|exit| exit.status()),
    }
}

fn shown(cx: &Cx, step: Step<Process>) -> Result<Step<ChatReply>> {
    step.map(|process| Ok(ChatReply { chat: view(cx, &process) }))
}

/// Orders a chat's stop, and gives its launch's id.
fn close(cx: &mut Cx, caller: &Caller, mut process: Process) -> Result<String> {
    process.launch.stop(cx)?;
    events::log(cx, caller, "chat_closed", None, json!({"address": process.actor.address()}))?;
    Ok(process.launch.id.to_string())
}

impl Flow for ChatStart {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<ChatReply>> {
        limits::check("the prompt", self.prompt.as_deref().unwrap_or_default(), limits::BODY)?;
        let wanted = Wanted {
            on: self.on.as_deref(),
            mode: Mode::Chat,
            program: Program::Command(self.command.clone()),
            cwd: self.cwd.as_deref(),
            env: &self.env,
        };
        let planned = launches::plan(cx, caller, wanted)?;
        let machine = planned.actor.machine.clone();
        let launch = planned.order(cx, caller, None)?;
        if let Some(text) = self.prompt.clone() {
            orders::give(cx, &machine, Order::Turn { launch: launch.clone(), text })?;
        }
        self.resume(cx, caller, launch.as_str(), News::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, launch: &str, news: News) -> Result<Step<ChatReply>> {
        let step = Process::started(cx, launch, &news)?;
        shown(cx, step)
    }
}

impl Rule for ChatSend {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ChatReply> {
        limits::check("the text", &self.text, limits::BODY)?;
        let process = find(cx, caller, &self.id)?;
        let launch = launches::running(cx, &process.actor)?;
        orders::give(cx, &launch.machine, Order::Turn { launch: launch.id, text: self.text.clone() })?;
        events::log(cx, caller, "chat_turn", None, json!({"address": process.actor.address()}))?;
        Ok(ChatReply { chat: view(cx, &process) })
    }
}

impl Flow for ChatRead {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<ChatReadReply>> {
        processes::read(&find(cx, caller, &self.id)?.launch, &self.cursor, self.limit, 0)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, launch: &str, news: News) -> Result<Step<ChatReadReply>> {
        let output = processes::output(news)?;
        Ok(Step::Done(ChatReadReply {
            chat: view(cx, &Process::of_launch(cx, launch)?),
            transcript: Transcript { messages: output.turns },
            cursor: output.cursor.to_string(),
            truncated: output.truncated,
        }))
    }
}

impl Rule for ChatList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ChatListReply> {
        let paging = Paging::newest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let page = Process::list(cx, caller, ActorKind::Chat, paging, |process| view(cx, process))?;
        Ok(ChatListReply { next_cursor: page.next_cursor(), chats: page.items })
    }
}

impl Flow for ChatClose {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<ChatReply>> {
        let launch = close(cx, caller, find(cx, caller, &self.id)?)?;
        self.resume(cx, caller, &launch, News::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, launch: &str, news: News) -> Result<Step<ChatReply>> {
        shown(cx, Process::stopped(cx, launch, &news)?)
    }
}

impl Flow for ChatRm {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<ChatReply>> {
        let process = find(cx, caller, &self.id)?;
        if !process.launch.has_ended() {
            links::require(cx, &process.launch.machine)?;
        }
        let launch = close(cx, caller, process)?;
        self.resume(cx, caller, &launch, News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, launch: &str, news: News) -> Result<Step<ChatReply>> {
        Process::stopped(cx, launch, &news)?.map(|process| {
            if !process.launch.has_ended() {
                let message = "the chat was told to stop, but its machine has not confirmed that it did";
                return Err(
                    Error::new(Code::OperationUnknown, message).next("Run the same command again later")
                );
            }
            process.actor.delete(cx);
            process.launch.forget(cx)?;
            events::log(cx, caller, "chat_removed", None, json!({"address": process.actor.address()}))?;
            Ok(ChatReply { chat: view(cx, &process) })
        })
    }
}
