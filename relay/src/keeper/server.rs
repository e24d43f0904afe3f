//! The keeper's socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use towline_proto::limits;
use towline_proto::work::{Event, Size};

use super::screen;
use super::state::{Held, Keeper, Reader, View};
use crate::agents::turns::{Message, Turns};
use crate::os::{Listener, Socket, child};
use crate::process::folder::{self, RelayProcess};
use crate::process::protocol::{Reply, Request};

/// How long a terminal must be quiet to count as idle.
const QUIET: Duration = Duration::from_millis(500);
/// Programs take an Enter that comes with a paste for a part of it.
const BEFORE_ENTER: Duration = Duration::from_millis(100);
/// How long a stop waits for an interrupted turn to end.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// Nothing tells a keeper that a guest has left. So a guest who has resized the terminal is answered this often,
/// and has left if it then does not ask again within [`GUEST_RETURN`].
const GUEST_POLL: Duration = Duration::from_secs(2);
const GUEST_RETURN: Duration = Duration::from_secs(3);
const END_OF_INPUT: u8 = 0x04;

pub(crate) fn serve(keeper: &Arc<Keeper>, listener: &Listener) {
    for connection in listener.incoming() {
        let keeper = keeper.clone();
        let answering = connection
            .and_then(|connection| thread::Builder::new().spawn(move || answer(&keeper, &connection)));
        if answering.is_err() {
            // Out of descriptors or threads. The relay asks again.
            thread::sleep(QUIET);
        }
    }
}

fn answer(keeper: &Arc<Keeper>, mut connection: &Socket) {
    let mut line = Vec::new();
    let _ = BufReader::new(connection.take(limits::FRAME as u64)).read_until(b'\n', &mut line);
    let reply = match folder::decode("the request to a keeper", &line) {
        // Otherwise an agent could answer its own prompts, or type into a terminal.
        Ok(_) if !keeper.is_relay(connection) => refused("a keeper answers only its relay"),
        Ok(request) => keeper.answer(request),
        Err(error) => Reply::Refused { message: error.message },
    };
    let _ = connection.write_all(&folder::encode(&reply));
}

fn refused(message: &str) -> Reply {
    Reply::Refused { message: message.to_owned() }
}

impl Keeper {
    fn is_relay(&self, connection: &Socket) -> bool {
        let relay = folder::load::<RelayProcess>(&self.folder.relay_file()).ok().flatten();
        relay.is_some_and(|relay| child::peer(connection) == Some(relay.pid))
    }

    fn answer(self: &Arc<Self>, request: Request) -> Reply {
        match request {
            Request::Await { cursor, wait_ms, attached, written } => {
                let (mut limit, resized) =
                    (Duration::from_millis(wait_ms.min(u32::MAX.into())), self.held().resized);
                if attached && resized.is_some() {
                    limit = limit.min(GUEST_POLL);
                }
                if attached {
                    self.held().reader = Some(Reader { cursor, until: Instant::now() + limit });
                    self.changed.notify_all();
                }
                let end = |held: &Held| {
                    let transcript = held.agent.as_ref().and_then(|agent| agent.transcript_end());
                    transcript.filter(|_| !attached).unwrap_or(held.logs.output.end())
                };
                let mut held = self.wait_while(limit, |held| {
                    let is_resized = attached && resized.is_none() && held.resized.is_some();
                    let has_written = written
                        .zip(held.turns())
                        .is_some_and(|(known, it)| known != it.unfinished.len() as u64);
                    end(held) <= cursor && !is_resized && !has_written
                });
                if attached {
                    held.reader = Some(Reader { cursor, until: Instant::now() });
                }
                let text = written.and(held.turns()).map(|turns| turns.unfinished.clone());
                text.map_or(Reply::Done, |text| Reply::Writing { text, cursor: end(&held) })
            }
            Request::Screen => {
                let held = self.held();
                let View::Terminal(screen) = &held.view else { return refused("it has no screen") };
                // An agent draws all over the screen without taking it.
                let mut plain_rows = Some(screen.rows());
                let rows = plain_rows.take_if(|_| held.agent.is_some() || screen.is_taken());
                let (cursor, size) = (held.logs.output.end(), Some(screen.size()));
                Reply::Screen { redraw: screen.redraw(), rows, plain_rows, cursor, size }
            }
            Request::Idle { wait_ms } => {
                Reply::Idle { idle: self.falls_idle(Duration::from_millis(wait_ms)) }
            }
            Request::Type { bytes, size } => self.type_in(bytes, size),
            Request::Give { key, text, is_urgent } => self.give(key, Message { text, mail: None, is_urgent }),
            Request::Mail { delivery, text, is_urgent } => {
                self.give(delivery.to_string(), Message { text, mail: Some(delivery), is_urgent })
            }
            Request::Decide(decision) => self.with_turns(|turns| turns.decide(&decision)),
            Request::Confirm { mail } => self.with_turns(|turns| turns.confirm(mail)),
            Request::Control { key, control } => {
                let held = &mut *self.held();
                if !held.given.contains(&key)
                    && let Err(cause) = self.control(held, control)
                {
                    return refused(&cause.to_string());
                }
                held.given.insert(key);
                Reply::Done
            }
            Request::Events { cursor, wait_ms } => {
                let is_read =
                    |held: &mut Held| held.logs.events.as_ref().is_none_or(|log| log.end() <= cursor);
                drop(self.wait_while(Duration::from_millis(wait_ms.min(u32::MAX.into())), is_read));
                Reply::Done
            }
            Request::Stop => {
                self.settle_usage();
                self.end_tree();
                Reply::Done
            }
        }
    }

    fn with_turns(&self, change: impl FnOnce(&mut Turns)) -> Reply {
        let held = &mut *self.held();
        match (&mut held.view, &mut held.agent) {
            (View::Chat(chat), _) => change(&mut chat.turns),
            (_, Some(agent)) => change(&mut agent.turns),
            _ => {}
        }
        held.perform(&self.input);
        self.changed.notify_all();
        Reply::Done
    }

    /// Some agents say what a turn has used only at its end, so it is cut short before they are.
    fn settle_usage(&self) {
        let mut held = self.held();
        let View::Chat(chat) = &mut held.view else { return };
        if chat.turns.stop() {
            held.perform(&self.input);
            drop(held);
            let is_busy =
                |held: &mut Held| !held.ended && matches!(&held.view, View::Chat(chat) if !chat.is_idle());
            drop(self.wait_while(LAST_WORDS, is_busy));
        }
    }

    fn falls_idle(&self, limit: Duration) -> bool {
        let is_busy = |held: &mut Held| {
            matches!(&held.view, View::Chat(chat) if !chat.is_idle())
                || held.agent.as_ref().is_some_and(|agent| agent.is_busy())
        };
        if matches!(self.held().view, View::Chat(_)) {
            return !is_busy(&mut self.wait_while(limit, is_busy));
        }
        let began = Instant::now();
        loop {
            // An agent at a permission prompt is quiet too, and would take a paste for its answer.
            if is_busy(&mut self.wait_while(limit.saturating_sub(began.elapsed()), is_busy)) {
                return false;
            }
            let until_idle = QUIET.saturating_sub(self.held().active.elapsed());
            let left = limit.saturating_sub(began.elapsed());
            if until_idle.is_zero() || left.is_zero() {
                return until_idle.is_zero();
            }
            thread::sleep(until_idle.min(left));
        }
    }

    /// Gives the terminal its own size back once no guest is left.
    fn restore_size(&self) {
        loop {
            thread::sleep(QUIET);
            let held = &mut *self.held();
            let last_seen = held.resized.max(held.reader.as_ref().map(|reader| reader.until));
            if let (View::Terminal(screen), true) =
                (&mut held.view, last_seen.is_none_or(|at| at.elapsed() > GUEST_RETURN))
            {
                held.resized = None;
                return screen.restore_size();
            }
        }
    }

    fn type_in(self: &Arc<Self>, bytes: Vec<u8>, size: Option<Size>) -> Reply {
        let mut held = self.held();
        match (&mut held.view, size) {
            (View::Chat(_), _) => return refused("a chat takes turns, not keys"),
            (View::Terminal(screen), Some(size)) => {
                screen.resize(size);
                if !self.attended && held.resized.replace(Instant::now()).is_none() {
                    let keeper = self.clone();
                    let _ = thread::Builder::new().spawn(move || keeper.restore_size());
                    self.changed.notify_all();
                }
            }
            (View::Piped, _) if bytes == [END_OF_INPUT] => {
                self.input.close();
                return Reply::Done;
            }
            _ => {}
        }
        if bytes.is_empty() {
            return Reply::Done;
        }
        if self.input.is_full() {
            return refused(NOT_READING);
        }
        held.active = Instant::now();
        self.input.write(bytes);
        Reply::Done
    }

    fn give(&self, key: String, message: Message) -> Reply {
        let held = &mut *self.held();
        if held.given.contains(&key) {
            return Reply::Done;
        }
        let agent = held.agent.as_mut().filter(|agent| agent.takes(message.mail.as_ref()));
        let is_full = agent.as_ref().is_some_and(|agent| agent.is_full());
        if is_full || self.input.is_full() || matches!(&held.view, View::Chat(chat) if chat.is_full()) {
            return refused(NOT_READING);
        }
        held.given.insert(key);
        held.active = Instant::now();
        match (agent, &mut held.view) {
            (Some(agent), _) => agent.turns.give(message),
            (_, View::Chat(chat)) => chat.turns.give(message),
            // Mail is never typed.
            _ if let Some(delivery) = message.mail => {
                held.logs.tell(&[Event::Receipt { launch: self.folder.launch(), delivery, taken: false }]);
            }
            (_, View::Piped) => self.input.write((screen::printable(&message.text) + "\n").into_bytes()),
            (_, View::Terminal(screen)) => {
                self.input.write(screen.paste(&message.text));
                self.input.pause(BEFORE_ENTER);
                self.input.write(b"\r".to_vec());
            }
        }
        held.perform(&self.input);
        self.changed.notify_all();
        Reply::Done
    }
}

const NOT_READING: &str = "the process is not reading its input, and 2 MiB are waiting for it";
