//! The keeper's socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use towline_proto::limits;
use towline_proto::work::Size;

use super::{Keeper, Reader, View, screen};
use crate::launches::folder;
use crate::launches::protocol::{Reply, Request};
use crate::sys::{Listener, Socket};

/// How long a terminal must be quiet to count as idle.
const QUIET: Duration = Duration::from_millis(500);
/// Programs take an Enter that comes with a paste for a part of it.
const BEFORE_ENTER: Duration = Duration::from_millis(100);
const END_OF_INPUT: u8 = 0x04;

pub(super) fn serve(keeper: &Arc<Keeper>, listener: &Listener) {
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

fn answer(keeper: &Keeper, mut connection: &Socket) {
    let mut line = Vec::new();
    let _ = BufReader::new(connection.take(limits::FRAME as u64)).read_until(b'\n', &mut line);
    let reply = match folder::decode("the request to a keeper", &line) {
        Ok(request) => keeper.answer(request),
        Err(error) => Reply::Refused { message: error.message },
    };
    let _ = connection.write_all(&folder::encode(&reply));
}

fn refused(message: &str) -> Reply {
    Reply::Refused { message: message.to_owned() }
}

impl Keeper {
    fn answer(&self, request: Request) -> Reply {
        match request {
            Request::Await { cursor, wait_ms, attached } => {
                let limit = Duration::from_millis(wait_ms.min(u32::MAX.into()));
                if attached {
                    self.held().reader = Some(Reader { cursor, until: Instant::now() + limit });
                    self.changed.notify_all();
                }
                let mut held = self.wait_while(limit, |held| held.log.end() <= cursor);
                if attached {
                    held.reader = Some(Reader { cursor, until: Instant::now() });
                }
                Reply::Done
            }
            Request::Screen => {
                let held = self.held();
                let View::Terminal(screen) = &held.view else { return refused("it has no screen") };
                Reply::Screen {
                    redraw: screen.redraw(),
                    rows: screen.full_screen_rows(),
                    cursor: held.log.end(),
                }
            }
            Request::Idle { wait_ms } => {
                Reply::Idle { idle: self.falls_idle(Duration::from_millis(wait_ms)) }
            }
            Request::Type { bytes, size } => self.type_in(bytes, size),
            Request::Give { key, text } => self.give(key, &text),
            Request::Stop => {
                self.end_tree();
                Reply::Done
            }
        }
    }

    fn falls_idle(&self, limit: Duration) -> bool {
        let began = Instant::now();
        loop {
            let until_idle = QUIET.saturating_sub(self.held().active.elapsed());
            let left = limit.saturating_sub(began.elapsed());
            if until_idle.is_zero() || left.is_zero() {
                return until_idle.is_zero();
            }
            thread::sleep(until_idle.min(left));
        }
    }

    fn type_in(&self, bytes: Vec<u8>, size: Option<Size>) -> Reply {
        let mut held = self.held();
        match (&mut held.view, size) {
            (View::Chat(_), _) => return refused("a chat takes turns, not keys"),
            (View::Terminal(screen), Some(size)) => screen.resize(size),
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

    fn give(&self, key: String, text: &str) -> Reply {
        let held = &mut *self.held();
        if held.given.contains(&key) {
            return Reply::Done;
        }
        if self.input.is_full() {
            return refused(NOT_READING);
        }
        held.given.insert(key);
        held.active = Instant::now();
        match &mut held.view {
            View::Chat(chat) => chat.say(text, &mut held.log, &self.input),
            View::Piped => self.input.write((screen::printable(text) + "\n").into_bytes()),
            View::Terminal(screen) => {
                self.input.write(screen.paste(text));
                self.input.pause(BEFORE_ENTER);
                self.input.write(b"\r".to_vec());
            }
        }
        self.changed.notify_all();
        Reply::Done
    }
}

const NOT_READING: &str = "the process is not reading its input, and 2 MiB are waiting for it";
