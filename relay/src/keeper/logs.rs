//! Where a keeper writes what it hears.

use std::time::SystemTime;

use towline_proto::limits;
use towline_proto::records::{Role, Turn};
use towline_proto::work::Event;

use crate::process::folder;
use crate::process::log::{self, Writer};

pub(crate) struct Logs {
    pub(super) output: log::Writer,
    /// An agent has them from its start, and a plain command once it can be paused.
    pub(super) events: Option<log::Writer>,
    pub(super) is_agent: bool,
    /// The end of the events, which a full disk has not taken yet.
    pub(super) unwritten: Vec<u8>,
}

impl Logs {
    /// A plain command's start is told by the relay, and it has no turns to tell of.
    pub(super) fn tell_of_agent(&mut self, events: &[Event]) {
        if self.is_agent {
            self.tell(events);
        }
    }

    /// In one write, so that the relay finds them together.
    pub(super) fn tell(&mut self, events: &[Event]) {
        if self.events.is_some() {
            self.unwritten.extend(events.iter().flat_map(folder::encode));
            self.flush();
        }
    }

    /// Writes what the disk takes of the events. True if none are left.
    pub(super) fn flush(&mut self) -> bool {
        if let Some(log) = self.events.as_mut().filter(|_| !self.unwritten.is_empty()) {
            let before = log.end();
            // Its end shows how much a failed write took.
            let _ = log.append(&self.unwritten);
            self.unwritten.drain(..(log.end() - before) as usize);
        }
        self.unwritten.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    Stdout,
    Stderr,
}

/// A turn that would not fit one page of output becomes several.
pub(crate) fn record(role: Role, text: &str, log: &mut Writer) {
    if text.len() < limits::OUTPUT_PAGE {
        let turn = Turn { role, text: text.to_owned(), at: SystemTime::now().into() };
        let line = serde_json::json!(turn).to_string() + "\n";
        if line.len() <= limits::OUTPUT_PAGE {
            let _ = log.append(line.as_bytes());
            return;
        }
    }
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    record(role, first, log);
    record(role, second, log);
}
