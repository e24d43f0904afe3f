use towline_proto::TerminalId;
use towline_proto::work::{Answer, Program, Query, Variable};

use super::processes::{self, FOLLOW_MS, Process, STOP_PATIENCE_MS};
use super::terminal_view::{view, with_output};
use crate::auth::{Caller, access, agents};
use crate::calls::{Flow, Next, Rule, Step, Wakeup};
use crate::prelude::*;
use crate::records::{Links, events, launches};
use crate::workers::launching::{self, Wanted};
use crate::workers::placement;
use crate::workers::placement::search::{Flags, Place, Selector};

fn find(cx: &Cx, caller: &Caller, handle: &TerminalId) -> Result<Process> {
    // A chat in its terminal view is a terminal too, under its own address.
    let chat = || Process::at(cx, caller, handle.as_str(), ActorKind::Chat).ok();
    Process::at(cx, caller, handle.as_str(), ActorKind::Terminal)
        .or_else(|error| chat().filter(|chat| chat.launch.mode == Mode::Terminal).ok_or(error))
}

fn shown(cx: &Cx, step: Step<Process>) -> Result<Step<TerminalReply>> {
    step.map(|process| Ok(TerminalReply { terminal: view(cx, &process)? }))
}

pub(super) fn started(cx: &mut Cx, launch: &LaunchId, wakeup: &Wakeup) -> Result<Step<TerminalReply>> {
    let step = Process::started(cx, launch, wakeup)?;
    shown(cx, step)
}

impl Flow for Exec {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let program = Program::Command(self.command.clone());
        let wanted = Wanted { place: placement::here(cx, caller)?, mode: Mode::Terminal, program, env: &[] };
        let mut planned = launching::plan(cx, caller, wanted)?;
        planned.actor.title = Some(one_line(&self.command.join(" "), 80));
        let launch = &mut planned.launch;
        (launch.screen, launch.piped) = (caller.context.screen, caller.context.screen.is_none());
        if let Some(env) = caller.context.env.clone() {
            launch.env = env.into_iter().map(|(name, value)| Variable { name, value: Some(value) }).collect();
            launch.env_is_whole = true;
        }
        let launch = planned.order(cx, caller, None)?;
        started(cx, &launch, &Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        started(cx, progress.launch()?, &wakeup)
    }
}

impl Flow for TerminalCreate {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        limits::check("the title", self.title.as_deref().unwrap_or_default(), limits::SUBJECT)?;
        Selector::require_existing(self.worktree.as_deref())?;
        self.resume(cx, caller, &Progress::Placing, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if *progress != Progress::Placing {
            return started(cx, progress.launch()?, &wakeup);
        }
        let (on, cwd, worktree) = (self.on.as_deref(), self.cwd.as_deref(), self.worktree.as_deref());
        placement::then(
            self,
            cx,
            caller,
            Flags { on, cwd, worktree, ..Flags::default() },
            wakeup,
            |cx, place| {
                let program = Program::Shell(self.command.clone());
                let wanted = Wanted { place, mode: Mode::Terminal, program, env: &self.env };
                let mut planned = launching::plan(cx, caller, wanted)?;
                planned.actor.title = self.title.clone();
                let launch = planned.order(cx, caller, None)?;
                started(cx, &launch, &Wakeup::Changed)
            },
        )
    }
}

fn in_worktree(selector: &str) -> Result<Flags<'_>> {
    Selector::require_existing(Some(selector))?;
    Ok(Flags { worktree: Some(selector), ..Flags::default() })
}

impl Flow for TerminalList {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let list = |cx: &mut Cx, place: Option<Place>| {
            let paging = Paging::newest(&self.cursor, self.limit.unwrap_or(Paging::USUAL))?;
            let page =
                Process::list(cx, caller, ActorKind::Terminal, paging, |Process { launch, .. }| {
                    let is_wanted =
                        place.as_ref().is_none_or(|place| place.holds(launch) && !launch.has_ended());
                    is_wanted.then(|| (launch.id.clone(), launch.machine.clone()))
                })?;
            TerminalPage { next_cursor: page.next_cursor(), launches: page.items, ..TerminalPage::default() }
                .gather(cx, Wakeup::Changed)
        };
        match (progress, &self.worktree) {
            (Progress::Listing(page), _) => page.clone().gather(cx, wakeup),
            (_, None) => list(cx, None),
            (_, Some(selector)) => {
                placement::then(self, cx, caller, in_worktree(selector)?, wakeup, |cx, place| {
                    list(cx, Some(place))
                })
            }
        }
    }
}

impl Rule for TerminalRename {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TerminalReply> {
        limits::check("the title", self.title.as_deref().unwrap_or_default(), limits::SUBJECT)?;
        let mut process = find(cx, caller, &self.terminal)?;
        if process.actor.id != caller.id {
            agents::require_unrestricted(cx, caller, "rename another terminal")?;
        }
        process.actor.title = self.title.clone().filter(|title| !title.is_empty());
        process.actor.save(cx)?;
        events::log(cx, caller, EventKind::TerminalRenamed, None, json!({"address": self.terminal}))?;
        Ok(TerminalReply { terminal: view(cx, &process)? })
    }
}

impl Flow for TerminalShow {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let process = find(cx, caller, &self.terminal)?;
        match cx.memory::<Links>().to(&process.launch.machine) {
            Some(_) => processes::read(&process.launch, &None, Some(10), 0, None, None),
            None => shown(cx, Step::Done(process)),
        }
    }

    /// The record is worth showing even when its output cannot be had.
    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let output = processes::output(wakeup).unwrap_or_default();
        Ok(Step::Done(TerminalReply { terminal: with_output(cx, progress.launch()?, output)? }))
    }
}

impl Flow for TerminalSend {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        if self.text.is_none() && !self.enter && !self.interrupt {
            return Err(Error::invalid("give --text, --enter or --interrupt"));
        }
        agents::require_unrestricted(cx, caller, "type into a terminal")?;
        limits::check("the text", self.text.as_deref().unwrap_or_default(), limits::BODY)?;
        let launch = launches::running(cx, &find(cx, caller, &self.terminal)?.actor)?;
        events::log(cx, caller, EventKind::TerminalTyped, None, json!({"address": self.terminal}))?;
        Ok(Step::ask(launch.machine, Query::Type { launch: launch.id, bytes: self.keys(), size: None }))
    }

    /// Input is given at most once, so a retry after a lost answer types nothing.
    fn resume(&self, _: &mut Cx, _: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        match wakeup {
            Wakeup::Answered(Ok(_)) => Ok(Step::Done(TerminalSendReply { send: Sent { accepted: true } })),
            Wakeup::Answered(Err(error)) if error.code != Code::LinkDown => Err(error),
            _ => Err(Error::new(
                Code::OperationUnknown,
                "the text was sent once, and may or may not have been typed",
            )
            .next(format!("Look before you type again: towline terminal read --terminal {}", self.terminal))),
        }
    }
}

impl Flow for TerminalRead {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let launch = find(cx, caller, &self.terminal)?.launch;
        match (self.screen, self.follow || self.cursor.is_some()) {
            (true, true) => Err(Error::invalid("a screen has no history, so it takes no cursor")),
            (true, false) => processes::read_screen(&launch, self.limit),
            _ => processes::read(
                &launch,
                &self.cursor,
                self.limit,
                if self.follow { FOLLOW_MS } else { 0 },
                None,
                None,
            ),
        }
    }

    fn resume(&self, cx: &mut Cx, _: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let output = processes::output(wakeup)?;
        let (cursor, truncated) = (output.cursor.to_string(), output.truncated);
        let source = match (output.is_screen, self.screen) {
            (true, _) => "screen",
            (false, true) => "screen-unavailable",
            (false, false) => "stream",
        };
        let (source, next_cursor) = (Some(source.into()), Some(cursor.clone()));
        let terminal = Terminal { source, next_cursor, ..with_output(cx, progress.launch()?, output)? };
        Ok(Step::Done(TerminalReadReply { terminal, cursor, truncated }))
    }
}

impl Flow for TerminalWait {
    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let launch = find(cx, caller, &self.terminal)?.launch;
        let wait_ms = self.timeout_ms.unwrap_or(Self::TIMEOUT_MS);
        let satisfied = match wakeup {
            _ if launch.has_ended() => true,
            Wakeup::TimedOut => false,
            Wakeup::Answered(_) => wakeup.answer(|answer| Some(answer == Answer::Idle { idle: true }))?,
            _ if self.condition == Some(Condition::TuiIdle) => {
                return Ok(Step::ask(launch.machine, Query::Idle { launch: launch.id, wait_ms }));
            }
            _ => return Ok(Step::watch(launch.id, wait_ms)),
        };
        let exit_code = launch.exit.and_then(|exit| exit.status());
        Ok(Step::Done(TerminalWaitReply { wait: Waited { satisfied, exit_code } }))
    }
}

fn close(cx: &mut Cx, caller: &Caller, Process { actor, mut launch }: Process) -> Result<LaunchId> {
    launch.stop(cx)?;
    events::log(cx, caller, EventKind::TerminalClosed, None, json!({"address": actor.address()}))?;
    Ok(launch.id)
}

/// Waits for each in turn.
fn await_closing(cx: &Cx, launches: Vec<LaunchId>, wakeup: &Wakeup) -> Next<TerminalClose> {
    let mut terminals = Vec::new();
    for id in &launches {
        match Process::stopped(cx, id, wakeup)? {
            Step::Done(process) => terminals.push(view(cx, &process)?),
            _ => {
                return Ok(Step::watch(id, STOP_PATIENCE_MS).remembering(Progress::Closing(launches.clone())));
            }
        }
    }
    Ok(Step::Done(TerminalCloseReply { terminal: None, terminals }))
}

impl Flow for TerminalClose {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let progress = match (&self.terminal, self.worktree.is_some(), self.all) {
            (Some(terminal), false, false) => {
                let process = find(cx, caller, terminal)?;
                Progress::Launch(close(cx, caller, process)?)
            }
            (None, true, true) => {
                agents::require_unrestricted(cx, caller, "close the terminals of a worktree")?;
                Progress::Placing
            }
            _ => return Err(Error::invalid("give --terminal, or both --worktree and --all")),
        };
        self.resume(cx, caller, &progress, Wakeup::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        match (progress, &self.worktree) {
            (Progress::Closing(launches), _) => await_closing(cx, launches.clone(), &wakeup),
            (_, None) => Process::stopped(cx, progress.launch()?, &wakeup)?.map(|process| {
                Ok(TerminalCloseReply { terminal: Some(view(cx, &process)?), terminals: Vec::new() })
            }),
            (_, Some(selector)) => {
                placement::then(self, cx, caller, in_worktree(selector)?, wakeup, |cx, place| {
                    let mut closed = Vec::new();
                    for launch in launches::open_on(cx, &place.machine.id)? {
                        let actor = ACTORS
                            .get(cx.tx, &launch.actor)?
                            .filter(|it| it.actor.kind() == ActorKind::Terminal);
                        if let Some(actor) = actor.filter(|_| place.holds(&launch))
                            && access::drives(cx, caller, &actor)?
                        {
                            closed.push(close(cx, caller, Process { actor, launch })?);
                        }
                    }
                    await_closing(cx, closed, &Wakeup::Changed)
                })
            }
        }
    }
}

/// Keystrokes and output pass through and are never stored.
impl Flow for TerminalAttach {
    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let LaunchRecord { id: launch, machine, .. } = find(cx, caller, &self.terminal)?.launch;
        if self.keys.is_some() {
            agents::require_unrestricted(cx, caller, "type into a terminal")?;
        }
        let query = match self.keys.clone() {
            Some(keys) if keys.bytes.len() > limits::BODY => {
                return Err(Error::invalid("too much input at once"));
            }
            Some(Keys { bytes, size }) => Query::Type { launch, bytes, size },
            None => Query::Watch { launch, cursor: self.cursor, wait_ms: FOLLOW_MS },
        };
        Ok(Step::ask(machine, query))
    }

    fn resume(&self, _: &mut Cx, _: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let output = wakeup
            .answer(|answer| Some(if let Answer::Bytes(bytes) = answer { Some(bytes) } else { None }))?;
        Ok(Step::Done(TerminalAttachReply { output }))
    }
}
