//! Turns go in as JSON lines `{"text"}`; answers come out the same way, or as plain lines.

use serde_json::{Value, json};
use towline_proto::records::Role;

use crate::agents::driver::{Driver, Signal};

/// It cannot say when it is busy, so it is always ready for more.
pub(crate) struct Lines;

impl Driver for Lines {
    fn open(&mut self) -> Vec<Signal> {
        vec![Signal::Up]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        vec![Signal::Send(json!({"text": text})), Signal::Taken]
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        vec![Signal::Record(Role::Assistant, message["text"].as_str().unwrap_or(line).to_owned())]
    }
}
