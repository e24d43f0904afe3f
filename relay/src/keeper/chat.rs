//! A chat: a process that speaks a [`Driver`](crate::agents::driver::Driver) over its pipes. Its log is a turn on each line.

use towline_proto::agents::Protocol;
use towline_proto::records::Role;
use towline_proto::work::{Event, Exit};
use towline_proto::{LaunchId, limits};

use super::input::Input;
use super::logs::{self, Channel, Logs};
use crate::agents::driver::Failure;
use crate::agents::registry;
use crate::agents::turns::{self, Action, Phase, Turns};
use crate::process::folder::{FORGOTTEN, failed};
use crate::process::{AgentPlan, Process, State, plain};

/// A longer line is taken in pieces.
const LONGEST_LINE: usize = 2 * limits::BODY;
/// An agent's message means nothing in pieces, and may hold images.
pub(crate) const LONGEST_MESSAGE: usize = 64 * limits::BODY;
/// How much may wait for a turn's end before more is refused.
pub(crate) const BACKLOG: usize = 8 * limits::BODY;
/// How many lines of stderr explain a failed start.
const COMPLAINTS: usize = 10;

pub(crate) struct Chat {
    pub(super) turns: Turns,
    protocol: Protocol,
    /// The start of a line, for each channel.
    unfinished: [Vec<u8>; 2],
    /// Its last words before it was up.
    complaints: Vec<String>,
}

impl Chat {
    pub(super) fn new(protocol: Protocol, agent: AgentPlan, launch: LaunchId, process: &Process) -> Self {
        let driver = (registry::find(protocol, |_| false).driver)(agent, process);
        let turns = Turns::new(driver, launch.clone(), process.started(launch));
        Self { turns, protocol, unfinished: Default::default(), complaints: Vec::new() }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.turns.phase == Phase::Idle
    }

    pub(super) fn is_full(&self) -> bool {
        self.turns.held_bytes() >= BACKLOG
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.turns.phase, Phase::Failed(_))
    }

    pub(super) fn has_turns(&self) -> bool {
        self.protocol != Protocol::Lines
    }

    pub(super) fn heard(&mut self, channel: Channel, bytes: &[u8], logs: &mut Logs, input: &Input) {
        let is_message = channel == Channel::Stdout && self.protocol != Protocol::Lines;
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut self.unfinished[channel as usize];
            line.extend(piece);
            if piece.ends_with(b"\n") || line.len() >= if is_message { LONGEST_MESSAGE } else { LONGEST_LINE }
            {
                self.close(channel, logs, input);
            }
        }
    }

    /// Takes what has come on `channel` as a whole line.
    pub(super) fn close(&mut self, channel: Channel, logs: &mut Logs, input: &Input) {
        let line = std::mem::take(&mut self.unfinished[channel as usize]);
        let line = String::from_utf8_lossy(&line);
        match (channel, line.trim_end_matches(['\r', '\n'])) {
            (_, "") => {}
            (Channel::Stdout, line) => self.turns.hear(line),
            (Channel::Stderr, line) if self.protocol == Protocol::Lines => {
                logs::record(Role::System, line, &mut logs.output);
            }
            // Agents colour their logs even on a pipe.
            (Channel::Stderr, line) => self.note(plain::lines(line.as_bytes()).join("\n"), logs),
        }
        self.perform(logs, input);
    }

    /// The process has ended. Gives the launch's last state if it never came up.
    pub(super) fn end(&mut self, exit: Exit, stopped: bool, logs: &mut Logs, input: &Input) -> Option<State> {
        self.turns.close();
        self.perform(logs, input);
        match &self.turns.phase {
            Phase::Failed(Failure::Refused(why)) => {
                Some(failed("agent", format!("the agent did not start: {why}")))
            }
            Phase::Failed(Failure::Forgotten(why)) => {
                let note = format!("Its earlier conversation cannot be resumed, so it starts afresh: {why}");
                logs::record(Role::System, &note, &mut logs.output);
                Some(failed(FORGOTTEN, why))
            }
            Phase::Starting if !stopped => {
                let said = String::from_iter(self.complaints.iter().map(|line| format!("\n{line}")));
                Some(failed("agent", format!("the agent {exit} before it was ready{said}")))
            }
            Phase::Starting | Phase::Idle | Phase::Busy | Phase::Away => None,
        }
    }

    pub(super) fn perform(&mut self, logs: &mut Logs, input: &Input) {
        let mut events: Vec<Event> = Vec::new();
        for action in self.turns.actions() {
            match action {
                Action::Send(message) => input.write(format!("{message}\n").into_bytes()),
                Action::Press(_) => {}
                Action::Record(Role::System, text) => self.note(text, logs),
                Action::Record(role, text) => logs::record(role, &text, &mut logs.output),
                Action::Tell(event) => events.push(event),
            }
        }
        logs.tell_of_agent(&events);
    }

    fn note(&mut self, text: String, logs: &mut Logs) {
        logs::record(Role::System, &text, &mut logs.output);
        if self.turns.phase == Phase::Starting {
            self.complaints.push(turns::excerpt(text));
            self.complaints.drain(..self.complaints.len().saturating_sub(COMPLAINTS));
        }
    }
}
