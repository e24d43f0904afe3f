//! A chat: a process that speaks a [`Protocol`] over its pipes. Its log is a turn on each line.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use towline_proto::limits;
use towline_proto::records::{Role, Turn};

use super::Channel;
use super::input::Input;
use crate::launches::log::Writer;
use crate::launches::protocol::ChatProtocol;

/// A longer line is taken in pieces.
const LONGEST_LINE: usize = 2 * limits::BODY;

/// How one kind of program takes turns and answers. It does no I/O.
trait Protocol: Send {
    /// The program is to get a turn.
    fn say(&mut self, text: &str) -> Vec<Action>;
    /// The program wrote a line on its stdout.
    fn hear(&mut self, line: &str) -> Vec<Action>;
}

enum Action {
    /// Write this line to the program.
    Send(String),
    /// Add this to the transcript.
    Record(Role, String),
}

/// Turns go in as JSON lines `{"text"}`; answers come out the same way, or as plain lines.
struct Lines;

#[derive(Serialize, Deserialize)]
struct Line {
    text: String,
}

impl Protocol for Lines {
    fn say(&mut self, text: &str) -> Vec<Action> {
        let line = serde_json::json!(Line { text: text.to_owned() });
        vec![Action::Record(Role::User, text.to_owned()), Action::Send(line.to_string())]
    }

    fn hear(&mut self, line: &str) -> Vec<Action> {
        let object = serde_json::from_str::<Line>(line).ok().filter(|_| line.trim_start().starts_with('{'));
        vec![Action::Record(Role::Assistant, object.map_or_else(|| line.to_owned(), |line| line.text))]
    }
}

pub(super) struct Chat {
    protocol: Box<dyn Protocol>,
    /// The start of a line, for each channel.
    unfinished: [Vec<u8>; 2],
}

impl Chat {
    pub(super) fn new(protocol: ChatProtocol) -> Self {
        let protocol = match protocol {
            ChatProtocol::Lines => Box::new(Lines),
        };
        Self { protocol, unfinished: Default::default() }
    }

    pub(super) fn say(&mut self, text: &str, log: &mut Writer, input: &Input) {
        perform(self.protocol.say(text), log, input);
    }

    pub(super) fn heard(&mut self, channel: Channel, bytes: &[u8], log: &mut Writer, input: &Input) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut self.unfinished[channel as usize];
            line.extend(piece);
            if piece.ends_with(b"\n") || line.len() >= LONGEST_LINE {
                self.close(channel, log, input);
            }
        }
    }

    /// Takes what has come on `channel` as a whole line.
    pub(super) fn close(&mut self, channel: Channel, log: &mut Writer, input: &Input) {
        let line = std::mem::take(&mut self.unfinished[channel as usize]);
        let line = String::from_utf8_lossy(&line);
        let actions = match (channel, line.trim_end_matches(['\r', '\n'])) {
            (_, "") => return,
            (Channel::Stdout, line) => self.protocol.hear(line),
            (Channel::Stderr, line) => vec![Action::Record(Role::System, line.to_owned())],
        };
        perform(actions, log, input);
    }
}

fn perform(actions: Vec<Action>, log: &mut Writer, input: &Input) {
    for action in actions {
        match action {
            Action::Send(line) => input.write((line + "\n").into_bytes()),
            Action::Record(role, text) => record(role, &text, log),
        }
    }
}

/// A turn that would not fit one page of output becomes several.
fn record(role: Role, text: &str, log: &mut Writer) {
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
