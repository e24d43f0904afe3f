//! What a keeper's threads share.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use towline_proto::limits;
use towline_proto::work::Exit;

use super::chat::Chat;
use super::input::Input;
use super::logs::{Channel, Logs};
use super::pausing::{Plain, Stopwatch};
use super::screen::Screen;
use super::terminal_agent::TerminalAgent;
use crate::agents::turns::Turns;
use crate::os::child;
use crate::process::tree::Tree;
use crate::process::{Folder, Process};

pub(super) const DISK_RETRY: Duration = Duration::from_secs(1);
/// More than any pipe or terminal holds, so all that the process wrote before it ended.
const LAST_OUTPUT: usize = 1024 * 1024;
/// How long a piped process is held back for a reader that is not heard from.
const READER_PATIENCE: Duration = Duration::from_secs(60);
/// An attached reader that has not asked for more this long after an answer has left.
const READER_RETURN: Duration = Duration::from_secs(2);

pub(crate) struct Keeper {
    pub(super) folder: Folder,
    pub(super) process: Process,
    pub(super) attended: bool,
    pub(super) restricted: bool,
    pub(super) input: Input,
    pub(super) held: Mutex<Held>,
    /// Signals any change to `held`.
    pub(super) changed: Condvar,
    pub(super) stop: Once,
    pub(super) watching: Once,
}

pub(crate) struct Held {
    pub(super) logs: Logs,
    pub(super) view: View,
    pub(super) agent: Option<TerminalAgent>,
    pub(super) reader: Option<Reader>,
    /// When a guest last gave the terminal a size, until it has its own again.
    pub(super) resized: Option<Instant>,
    /// The last output or input.
    pub(super) active: Instant,
    pub(super) given: HashSet<String>,
    pub(super) stopwatch: Stopwatch,
    pub(super) plain: Plain,
    pub(super) stopping: bool,
    pub(super) ended: bool,
}

/// Whoever was attached last: how far they have read, and until when they wait for more.
pub(crate) struct Reader {
    pub(super) cursor: u64,
    pub(super) until: Instant,
}

pub(crate) enum View {
    Terminal(Box<Screen>),
    Piped,
    Chat(Box<Chat>),
}

impl Held {
    /// None unless its turns can be told apart and ended.
    pub(super) fn turns(&mut self) -> Option<&mut Turns> {
        match (&mut self.view, &mut self.agent) {
            (View::Chat(chat), _) => chat.has_turns().then_some(&mut chat.turns),
            (_, agent) => agent.as_mut().filter(|agent| agent.is_linked).map(|agent| &mut agent.turns),
        }
    }

    /// Carries out what its turns have left to do.
    pub(super) fn perform(&mut self, input: &Input) {
        match (&mut self.view, &mut self.agent) {
            (View::Chat(chat), _) => chat.perform(&mut self.logs, input),
            (_, agent) => agent.iter_mut().for_each(|agent| agent.perform(&mut self.logs)),
        }
    }
}

impl Keeper {
    pub(super) fn tree(&self) -> Tree<'_> {
        Tree { folder: &self.folder, main: Some(&self.process), kept_here: true }
    }

    pub(super) fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn wait_while(
        &self,
        limit: Duration,
        go_on: impl FnMut(&mut Held) -> bool,
    ) -> MutexGuard<'_, Held> {
        self.changed.wait_timeout_while(self.held(), limit, go_on).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Returns when the main process has ended, and in a stop when all the others have too. Says
    /// whether it was a stop.
    pub(super) fn wait(&self) -> (Exit, bool) {
        let exit = child::wait_for(self.process.pid);
        let stopping = {
            let mut held = self.held();
            held.ended = true;
            self.count_time(&mut held);
            // What a suspended process leaves behind would stay suspended.
            held.stopping || held.plain.is_suspended()
        };
        self.changed.notify_all();
        // With its keeper gone, nothing would show whose a restricted launch's processes are.
        if stopping || self.restricted {
            self.end_tree();
        } else {
            child::hang_up(self.process.pid);
        }
        child::reap();
        (exit, stopping)
    }

    /// Writes the events that a full disk refused, once it has room. Without them, the host would take
    /// an agent whose turn has ended for busy, and give it no more mail.
    pub(super) fn retry_events(&self) {
        loop {
            drop(self.changed.wait_while(self.held(), |held| held.logs.unwritten.is_empty()));
            std::thread::sleep(DISK_RETRY);
            self.held().logs.flush();
            self.changed.notify_all();
        }
    }

    /// A second caller waits for the first.
    pub(super) fn end_tree(&self) {
        self.held().stopping = true;
        self.stop.call_once(|| _ = self.tree().end());
    }

    /// Logs `output` until it ends, or until the process has and children only hold it open.
    pub(super) fn record(&self, channel: Channel, mut output: &File, ended: &io::PipeReader) {
        let mut buffer = vec![0; 64 * 1024];
        let mut allowance = LAST_OUTPUT;
        let readable = child::watch(output, ended);
        while let Ok([true, has_ended]) = readable() {
            let length = match output.read(&mut buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => break,
                Ok(length) => length,
            };
            self.heard(channel, &buffer[..length]);
            if matches!(&self.held().view, View::Chat(chat) if chat.has_failed()) {
                self.end_tree();
            }
            if has_ended {
                allowance = allowance.saturating_sub(length);
            }
            if allowance == 0 {
                break;
            }
        }
        let held = &mut *self.held();
        if let View::Chat(chat) = &mut held.view {
            chat.close(channel, &mut held.logs, &self.input);
        }
    }

    fn heard(&self, channel: Channel, bytes: &[u8]) {
        // A pipe loses nothing, so a piped process waits for its reader before the log drops anything.
        let is_waiting = |held: &mut Held| match (&held.view, &held.reader) {
            (View::Piped, Some(Reader { cursor, until })) => {
                let far_ahead = held.logs.output.end().saturating_sub(*cursor) > limits::KEEPER_LOG / 2;
                far_ahead && !held.ended && until.elapsed() < READER_PATIENCE
            }
            _ => false,
        };
        let mut held = self.held();
        while is_waiting(&mut held) {
            drop(held);
            held = self.wait_while(READER_RETURN, is_waiting);
        }
        let held = &mut *held;
        held.active = Instant::now();
        // With a full disk the output is lost, but the process runs on.
        match &mut held.view {
            View::Chat(chat) => chat.heard(channel, bytes, &mut held.logs, &self.input),
            View::Piped => drop(held.logs.output.append(bytes)),
            View::Terminal(screen) => {
                let answers = screen.show(bytes);
                // A program may hang until its terminal answers. A real one, if attached, will.
                let watched =
                    held.reader.as_ref().is_some_and(|reader| reader.until.elapsed() < READER_RETURN);
                if !answers.is_empty() && !self.attended && !watched && !self.input.is_full() {
                    self.input.write(answers);
                }
                let _ = held.logs.output.append(bytes);
            }
        }
        self.changed.notify_all();
    }
}

impl Keeper {
    pub(crate) fn with_agent(&self, change: impl FnOnce(&mut TerminalAgent)) {
        let held = &mut *self.held();
        if let Some(agent) = &mut held.agent {
            change(agent);
            agent.perform(&mut held.logs);
        }
        self.changed.notify_all();
    }

    pub(super) fn hear(&self, peer: u64, source: &str, message: &Value) {
        self.with_agent(|agent| agent.turns.hear(&json!({"peer": peer, source: message}).to_string()));
    }
}
