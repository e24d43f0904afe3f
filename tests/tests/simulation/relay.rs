//! The real uplink, inside a model of the relay's daemon and of the processes that call it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use towline_proto::codec::Json;
use towline_proto::link::{CallerId, Context, Down, Item, Up, Uplink};
use towline_proto::local::{Outage, Response};
use towline_proto::work::{Event, Exit, Order};
use towline_proto::{Actor, Claim, Code, DispatchId, LaunchId, MachineId, MachineKind, TerminalId};

use crate::disk::Disk;
use crate::host::{envelope, hello, stamp};
use crate::network::{ToHost, ToRelay};
use crate::run::{Sabotage, Simulation};
use crate::verdict::{Call, Fate, Kind};

const WORKTREES: &str = "/worktrees";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// Its worktree is still to be made.
    Ordered,
    /// On disk, and spawned once its announcement is.
    Recorded,
    Running,
    Ended,
    /// Its end is safe in the outbox.
    Reported,
}

pub(crate) struct Process {
    pub(crate) launch: LaunchId,
    pub(crate) terminal: TerminalId,
    pub(crate) stage: Stage,
    /// The dispatch last delivered to it.
    pub(crate) dispatch: DispatchId,
    pub(crate) worktree: Option<String>,
}

/// Who waits on the uplink.
#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    /// By its place among the calls made.
    Call(usize),
    /// A process's supervisor, with the stage that follows its event.
    Supervisor(usize, Stage),
}

#[derive(Default)]
pub(crate) struct Relay {
    pub(crate) machine: MachineId,
    pub(crate) disk: Disk,
    pub(crate) processes: Vec<Process>,
    incarnation: u32,
    order_mark: u64,
    /// None while the relay is dead.
    pub(crate) uplink: Option<Uplink>,
    waiting: BTreeMap<CallerId, Waiting>,
    callers: u64,
    ever_sent: BTreeSet<u64>,
}

impl Relay {
    fn wait(&mut self, who: Option<Waiting>) -> CallerId {
        self.callers += 1;
        self.waiting.extend(who.map(|who| (CallerId(self.callers), who)));
        CallerId(self.callers)
    }
}

impl Simulation {
    pub(crate) fn start_relay(&mut self) {
        if self.relay.uplink.is_some() {
            return;
        }
        self.relay.incarnation += 1;
        let (records, patience) = (self.relay.disk.open(), Duration::from_secs(2));
        self.relay.uplink = Some(Uplink::new(self.now(), self.relay.incarnation, records, patience));
        (0..self.relay.processes.len()).for_each(|process| self.supervise(process));
    }

    pub(crate) fn kill_relay(&mut self) {
        self.relay.uplink = None;
        self.relay.waiting.clear();
        // A git that it has started runs on.
        self.landings.questions.retain(|_| self.random.bool());
        self.relay.disk.interrupt(&mut self.random);
        if let Some(connection) = self.network.current() {
            connection.relay_open = false;
            connection.up.truncate(self.random.usize(..=connection.up.len()));
        }
        let calls = self.facts.calls.iter_mut();
        calls.filter(|call| call.fate == Fate::Waiting).for_each(|call| call.fate = Fate::Unknown);
    }

    pub(crate) fn reboot(&mut self) {
        self.kill_relay();
        self.relay.disk.cut_power(&mut self.random);
        (0..self.relay.processes.len()).for_each(|process| self.end(process));
    }

    pub(crate) fn dial(&mut self) {
        self.start_relay();
        self.relay_drops_link();
        let mut hello = hello(self.relay.machine.clone(), self.relay.incarnation);
        let unreported = self.relay.processes.iter().filter(|process| process.stage != Stage::Reported);
        hello.running = unreported.map(|process| process.launch.clone()).collect();
        hello.order_mark = self.relay.order_mark;
        self.network.connect(hello);
    }

    pub(crate) fn relay_drops_link(&mut self) {
        if let Some(connection) = self.network.current() {
            connection.relay_open = false;
            self.uplink(|uplink, now| uplink.handle_unlinked(now, None));
        }
    }

    /// False if no frame can pass.
    pub(crate) fn relay_reads(&mut self) -> bool {
        let connection = self.network.current().filter(|connection| !connection.stalled);
        let Some(frame) = connection.and_then(|connection| connection.down.pop_front()) else { return false };
        self.trace(format_args!("  relay gets {frame:?}"));
        match frame {
            ToRelay::Hello(hello) => {
                let file = self.relay.disk.records.clone();
                self.uplink(|uplink, _| uplink.handle_linked(hello.outbox_mark, file));
            }
            ToRelay::Message(Down::Settled { seq, outcome }) => {
                self.uplink(|uplink, now| uplink.handle_settled(now, seq, outcome));
            }
            ToRelay::Message(Down::Reply { id, outcome }) => {
                self.uplink(|uplink, _| uplink.handle_reply(id, outcome))
            }
            ToRelay::Message(Down::Order { seq, order }) => self.obey(seq, order.parse().unwrap()),
            ToRelay::Message(Down::Query { id, query }) => {
                let link = self.network.current().expect("it was just read from").id;
                self.landings.questions.push((link, id, query.parse().unwrap()));
            }
            ToRelay::Message(_) => {}
        }
        true
    }

    fn obey(&mut self, seq: u64, order: Order) {
        if seq > self.relay.order_mark {
            let find = |wanted: &dyn Fn(&Process) -> bool| self.relay.processes.iter().position(wanted);
            match order {
                Order::Start(launch) if find(&|process| process.launch == launch.id).is_none() => {
                    let Actor::Terminal(terminal) = launch.actor else {
                        panic!("a worker is a terminal here")
                    };
                    let dispatch = launch.assignment.expect("a worker has a task").dispatch;
                    let made = launch.worktree.map(|_| format!("{WORKTREES}/{}", launch.id));
                    self.relay.processes.push(Process {
                        launch: launch.id,
                        terminal,
                        stage: if made.is_some() { Stage::Ordered } else { Stage::Recorded },
                        worktree: made.or(launch.cwd.filter(|folder| folder.starts_with(WORKTREES))),
                        dispatch,
                    });
                    self.supervise(self.relay.processes.len() - 1);
                }
                Order::Assign { actor, assignment, .. } => {
                    let process = find(&|process| actor == Actor::Terminal(process.terminal.clone()));
                    self.relay.processes[process.expect("a start comes first")].dispatch =
                        assignment.dispatch;
                    self.facts.met("a second task for one worker");
                }
                Order::Stop { launch } => {
                    if let Some(process) = find(&|process| process.launch == launch) {
                        self.end(process);
                    }
                }
                _ => {}
            }
            if self.stormy && self.random.u8(..12) == 0 {
                self.facts.met("a crash between an order and its mark");
                return self.kill_relay();
            }
            self.relay.order_mark = seq;
        }
        self.transmit(Up::Applied { mark: self.relay.order_mark });
    }

    /// Reports the stage that a process is at, as a relay does on every change and every start.
    fn supervise(&mut self, process: usize) {
        let Process { launch, stage, worktree, .. } = &self.relay.processes[process];
        let (launch, cwd) = (launch.clone(), worktree.clone().unwrap_or_else(|| "/".into()));
        let (event, next) = match stage {
            Stage::Ordered => (Event::WorktreeMade { launch, path: cwd }, Some(Stage::Recorded)),
            Stage::Recorded => (
                Event::Announced { secret_hash: launch.to_string(), launch, warnings: Vec::new() },
                Some(Stage::Running),
            ),
            Stage::Running => {
                (Event::Started { launch, pid: 2, program: "sh".into(), cwd, can_pause: true }, None)
            }
            Stage::Ended => {
                (Event::Exited { launch, exit: Exit::default(), tail: Vec::new() }, Some(Stage::Reported))
            }
            Stage::Reported => return,
        };
        if self.relay.uplink.is_some() {
            let caller = self.relay.wait(next.map(|next| Waiting::Supervisor(process, next)));
            self.uplink(|uplink, now| uplink.handle_event(now, caller, &event));
        }
    }

    pub(crate) fn end(&mut self, process: usize) {
        if self.relay.processes[process].stage == Stage::Running {
            self.hang_up(Some(process));
            self.relay.processes[process].stage = Stage::Ended;
            self.supervise(process);
        }
    }

    /// The sender's CLI is killed while it waits.
    pub(crate) fn hang_up(&mut self, sender: Option<usize>) {
        let Some(index) = self.facts.last_call(sender) else { return };
        let waiting = self.relay.waiting.extract_if(.., |_, who| *who == Waiting::Call(index)).next();
        if let Some((caller, _)) = waiting {
            self.facts.calls[index].fate = Fate::Unknown;
            self.uplink(|uplink, _| uplink.handle_hangup(caller));
        }
    }

    /// A call by a process, or with none by the name `cron`. Each sender makes one at a time, and
    /// mostly repeats one whose outcome it does not know.
    pub(crate) fn call(&mut self, sender: Option<usize>, kind: Kind) {
        self.start_relay();
        let process = sender.map(|process| &self.relay.processes[process]);
        let last = self.facts.last_call(sender).map(|index| (index, self.facts.calls[index].fate));
        if process.is_some_and(|process| process.stage != Stage::Running)
            || matches!(last, Some((_, Fate::Waiting)))
        {
            return;
        }
        let dispatch = process.map(|process| process.dispatch.clone());
        let claim = match process {
            Some(Process { terminal, launch, .. }) => Claim {
                terminal: Some(terminal.clone()),
                launch: Some(launch.to_string()),
                ..Claim::default()
            },
            None => Claim { name: Some("cron".into()), ..Claim::default() },
        };
        let index = match last {
            Some((index, Fate::Unknown))
                if self.facts.calls[index].dispatch == dispatch && self.random.u8(..4) > 0 =>
            {
                self.facts.met("a retry of a call whose outcome was unknown");
                self.facts.calls[index].retried = true;
                index
            }
            _ => {
                let (dispatch, fate) = (dispatch.clone(), Fate::Waiting);
                self.facts.calls.push(Call { sender, kind, dispatch, fate, retried: false, seq: None });
                self.facts.calls.len() - 1
            }
        };
        let call = &mut self.facts.calls[index];
        (call.fate, call.seq) = (Fate::Waiting, None);
        let subject = format!("call {index}");
        let body = match call.kind {
            Kind::Mail | Kind::Unqueued => json!({"to": "lead@host", "subject": subject}),
            Kind::Misaddressed => json!({"to": "nobody@host", "subject": subject}),
            Kind::Report => json!({"type": "worker_done", "outcome": "succeeded", "subject": subject}),
        };
        let outage = if call.kind == Kind::Unqueued { Outage::Fail } else { Outage::Queue };
        let mut stamp = stamp(MachineKind::Command, self.relay.machine.clone(), self.relay.incarnation);
        stamp.dispatch = dispatch;
        let (mut envelope, caller) =
            (envelope("send", subject, claim, stamp, &body), self.relay.wait(Some(Waiting::Call(index))));
        let evidence = sender.and_then(|process| self.evidence(process));
        envelope.context = Json::new(&Context { evidence, ..Context::default() });
        self.uplink(|uplink, now| uplink.handle_call(now, caller, envelope, outage));
    }

    /// False if the disk had nothing to do.
    pub(crate) fn disk_works(&mut self, sync_fails: bool) -> bool {
        let Some(result) = self.relay.disk.finish(sync_fails) else { return false };
        self.uplink(|uplink, now| uplink.handle_disk(now, result));
        true
    }

    /// Gives the uplink an input, if the relay is alive, and carries out what follows.
    pub(crate) fn uplink(&mut self, input: impl FnOnce(&mut Uplink, towline_proto::Time)) {
        let now = self.now();
        let Some(uplink) = &mut self.relay.uplink else { return };
        input(uplink, now);
        if let Some(job) = uplink.poll_disk() {
            assert!(self.relay.disk.job.replace(job).is_none(), "the disk does one job at a time");
        }
        let messages: Vec<_> = std::iter::from_fn(|| uplink.poll_transmit()).collect();
        let responses: Vec<_> = std::iter::from_fn(|| uplink.poll_response()).collect();
        messages.into_iter().for_each(|message| self.transmit(message));
        responses.into_iter().for_each(|(caller, response)| self.respond(caller, response));
    }

    pub(crate) fn transmit(&mut self, message: Up) {
        if let Up::Entry { seq, item } = &message {
            if let Item::Call(call) = item {
                let index: usize = call.request_id["call ".len()..].parse().unwrap();
                self.facts.calls[index].seq = Some(*seq);
            }
            if !self.relay.ever_sent.insert(*seq) {
                self.facts.met("an entry sent twice");
                if self.sabotage == Some(Sabotage::Replay) {
                    return;
                }
            }
        }
        self.network.current().expect("only a link is written to").up.push_back(ToHost::Message(message));
    }

    fn respond(&mut self, caller: CallerId, response: Response) {
        self.trace(format_args!("  {caller:?} hears {response:?}"));
        match self.relay.waiting.remove(&caller) {
            Some(Waiting::Call(index)) => {
                let call = &mut self.facts.calls[index];
                call.fate = match response {
                    Response::Queued => Fate::Queued,
                    Response::Done(Ok(_)) => Fate::Done,
                    Response::Done(Err(refusal)) => match refusal.parse().unwrap().code {
                        Code::OperationUnknown => Fate::Unknown,
                        // That says nothing of its earlier attempt.
                        Code::LinkDown | Code::OutboxFull if call.retried => Fate::Unknown,
                        Code::LinkDown | Code::OutboxFull => Fate::NotSent,
                        _ => Fate::Refused,
                    },
                    other => panic!("{other:?} answers no call"),
                };
            }
            Some(Waiting::Supervisor(process, next)) => {
                self.relay.processes[process].stage = next;
                self.supervise(process);
            }
            None => {}
        }
    }
}
