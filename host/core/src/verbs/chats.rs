use towline_proto::work::Order;

use super::processes::{self, FOLLOW_MS, Process, START_PATIENCE_MS};
use crate::auth::{Caller, agents};
use crate::calls::{Flow, Next, Rule, Step, Wakeup};
use crate::mail::{leases, loops};
use crate::prelude::*;
use crate::records::{dispatches, events, links, orders};
use crate::workers::launching::{self, Wanted};
use crate::workers::placement::search::Flags;
use crate::workers::{approvals, moving, placement};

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
        until: launch.pause().and_then(|pause| pause.until()),
        agent: actor.agent.as_ref().map(|agent| agent.name.clone()),
        mode: launch.mode,
        cwd: launch.cwd.clone(),
        usage: actor.usage(Some(launch)),
        pid: launch.pid,
        exit_code: launch.exit.and_then(|exit| exit.status()),
    }
}

fn shown(cx: &Cx, step: Step<Process>) -> Result<Step<ChatReply>> {
    step.map(|process| Ok(ChatReply { chat: view(cx, &process) }))
}

/// Orders a chat's stop.
fn close(cx: &mut Cx, caller: &Caller, mut process: Process) -> Result<Progress> {
    process.launch.stop(cx)?;
    if let Some(dispatch) = dispatches::of_launch(cx, &process.launch)? {
        moving::cancel(cx, &dispatch.task, "its chat was closed")?;
    }
    events::log(cx, caller, EventKind::ChatClosed, None, json!({"address": process.actor.address()}))?;
    Ok(Progress::Launch(process.launch.id))
}

impl Flow for ChatStart {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        limits::check("the prompt", self.prompt.as_deref().unwrap_or_default(), limits::BODY)?;
        self.resume(cx, caller, &Progress::Placing, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if *progress != Progress::Placing {
            let step = Process::started(cx, progress.launch()?, &wakeup)?;
            return shown(cx, step);
        }
        let flags = Flags { on: self.on.as_deref(), cwd: self.cwd.as_deref(), ..Flags::default() };
        placement::then(self, cx, caller, flags, wakeup, |cx, place| {
            let program = launching::program(cx, caller, self.agent_flags(), &self.command)?;
            let mut planned =
                launching::plan(cx, caller, Wanted { place, mode: Mode::Chat, program, env: &self.env })?;
            if planned.actor.agent.is_some() {
                caller.register(cx)?;
                planned.actor.starter = Some(caller.id.clone());
            }
            let machine = planned.actor.machine.clone();
            let launch = planned.order(cx, caller, None)?;
            if let Some(text) = self.prompt.clone() {
                orders::give(cx, &machine, Order::Turn { launch: launch.clone(), text, is_urgent: false })?;
            }
            self.resume(cx, caller, &Progress::Launch(launch), Wakeup::Changed)
        })
    }
}

/// Waits for a later launch of a chat to start. Unlike a first one's failure, its own leaves the chat be.
fn resumed(cx: &Cx, id: &LaunchId, wakeup: &Wakeup) -> Result<Step<ChatReply>> {
    match LAUNCHES.get(cx.tx, id)? {
        Some(launch) if launch.failure.is_some() => {
            Err(Error::new(Code::LaunchFailed, launch.failure.unwrap_or_default()))
        }
        Some(launch) if launch.status != ProcessStatus::Starting || wakeup.is_timeout() => {
            shown(cx, Step::Done(Process::of_launch(cx, id)?))
        }
        None if wakeup.is_timeout() => {
            Err(Error::new(Code::LaunchFailed, "the chat's process did not stop in time"))
        }
        _ => Ok(processes::watch(id, START_PATIENCE_MS)),
    }
}

impl Flow for ChatSend {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        limits::check("the text", &self.text, limits::BODY)?;
        let mut actor = find(cx, caller, &self.id)?.actor;
        agents::require_may_instruct(cx, caller, &actor)?;
        if !loops::admit(cx, caller, &actor.id)? {
            loops::tell(cx, caller, &format!("Its turn for {} was refused", actor.address()))?;
            return Ok(Step::Undone(loops::refusal()));
        }
        let launch = launching::for_input(cx, &mut actor)?;
        let order = Order::Turn { launch: launch.id.clone(), text: self.text.clone(), is_urgent: self.steer };
        orders::give(cx, &launch.machine, order)?;
        events::log(cx, caller, EventKind::ChatTurn, None, json!({"address": actor.address()}))?;
        resumed(cx, &launch.id, &Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        resumed(cx, progress.launch()?, &wakeup)
    }
}

impl Flow for ChatOpen {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        agents::require_unrestricted(cx, caller, "open a terminal")?;
        let Process { mut actor, mut launch } = find(cx, caller, &self.id)?;
        if actor.agent.is_none() {
            return Err(Error::invalid("this chat is a plain command, which has no terminal view"));
        }
        links::require(cx, &actor.machine)?;
        let view = match (launch.mode, launch.gives_way_to.clone()) {
            _ if launch.has_ended() => launching::resume(cx, &mut actor, Mode::Terminal, None)?,
            (Mode::Terminal, _) => launch.id,
            (Mode::Chat, Some(view)) => view,
            (Mode::Chat, None)
                if launch.activity(cx) != Activity::Done || leases::turn(cx, &launch.id)?.is_some() =>
            {
                return Err(Error::new(
                    Code::ActorBusy,
                    format!("{} is in the middle of a turn", actor.address()),
                )
                .next(format!("Wait for it, or end the turn with: towline chat close {}", actor.address())));
            }
            (Mode::Chat, None) => {
                let view = LaunchId::mint(cx.random());
                launch.stop(cx)?;
                launch.gives_way_to = Some(view.clone());
                launch.save(cx);
                view
            }
        };
        events::log(cx, caller, EventKind::ChatOpened, None, json!({"address": actor.address()}))?;
        resumed(cx, &view, &Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        resumed(cx, progress.launch()?, &wakeup)
    }
}

/// Answers the prompt `which`, or else the oldest, of a chat or a terminal agent.
pub(super) fn decide(
    cx: &mut Cx,
    caller: &Caller,
    id: &str,
    which: Option<&str>,
    allow: bool,
    reason: Option<String>,
) -> Result<DecisionReply> {
    agents::require_unrestricted(cx, caller, "answer a permission prompt")?;
    limits::check("the reason", reason.as_deref().unwrap_or_default(), 16 * limits::SUBJECT)?;
    let found =
        find(cx, caller, id).or_else(|error| Process::at(cx, caller, id, ActorKind::Terminal).or(Err(error)));
    let Process { actor, mut launch } = found?;
    let address = actor.address();
    if actor.id == caller.id {
        return Err(Error::forbidden("an agent cannot answer its own permission prompt"));
    }
    let prompt =
        launch.prompts.iter().find(|prompt| which.is_none_or(|which| which == prompt.public_id())).cloned();
    let prompt = prompt.ok_or_else(|| {
        Error::new(Code::ApprovalNotFound, format!("{address} waits at no such prompt"))
            .next("towline pending")
    })?;
    if !prompt.answerable {
        return Err(Error::new(Code::ApprovalNotFound, "this prompt can be answered only in its terminal")
            .next(format!("towline terminal attach --terminal {address}")));
    }
    approvals::close(cx, &mut launch, Some(&prompt.id))?;
    launch.save(cx);
    let order = Order::Decide { launch: launch.id.clone(), approval: prompt.id.clone(), allow, reason };
    orders::give(cx, &launch.machine, order)?;
    let data = json!({"address": address, "approvalId": prompt.public_id()});
    let kind = if allow { EventKind::PromptApproved } else { EventKind::PromptDenied };
    events::log(cx, caller, kind, None, data)?;
    Ok(DecisionReply { approval: prompt.view(&actor), allowed: allow })
}

impl Rule for ChatApprove {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<DecisionReply> {
        decide(cx, caller, &self.id, self.approval.as_deref(), true, None)
    }
}

impl Rule for ChatDeny {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<DecisionReply> {
        decide(cx, caller, &self.id, self.approval.as_deref(), false, self.reason.clone())
    }
}

impl Flow for ChatRead {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let wait_ms = if self.follow { FOLLOW_MS } else { 0 };
        processes::read(
            &find(cx, caller, &self.id)?.launch,
            &self.cursor,
            self.limit,
            wait_ms,
            None,
            self.written,
        )
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let output = processes::output(wakeup)?;
        Ok(Step::Done(ChatReadReply {
            chat: view(cx, &Process::of_launch(cx, progress.launch()?)?),
            transcript: Transcript { messages: output.turns, unfinished: output.unfinished },
            cursor: output.cursor.to_string(),
            truncated: output.truncated,
        }))
    }
}

impl Rule for ChatList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ChatListReply> {
        let paging = Paging::newest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
        let page = Process::list(cx, caller, ActorKind::Chat, paging, |process| Some(view(cx, process)))?;
        Ok(ChatListReply { next_cursor: page.next_cursor(), chats: page.items })
    }
}

impl Flow for ChatClose {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let launch = close(cx, caller, find(cx, caller, &self.id)?)?;
        self.resume(cx, caller, &launch, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        shown(cx, Process::stopped(cx, progress.launch()?, &wakeup)?)
    }
}

impl Flow for ChatRm {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let process = find(cx, caller, &self.id)?;
        if !process.launch.has_ended() {
            links::require(cx, &process.launch.machine)?;
        }
        let launch = close(cx, caller, process)?;
        self.resume(cx, caller, &launch, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        Process::stopped(cx, progress.launch()?, &wakeup)?.map(|process| {
            if !process.launch.has_ended() {
                let message = "the chat was told to stop, but its machine has not confirmed that it did";
                return Err(
                    Error::new(Code::OperationUnknown, message).next("Run the same command again later")
                );
            }
            launching::remove_actor(cx, &process.actor)?;
            process.launch.forget(cx)?;
            let data = json!({"address": process.actor.address()});
            events::log(cx, caller, EventKind::ChatRemoved, None, data)?;
            Ok(ChatReply { chat: view(cx, &process) })
        })
    }
}
