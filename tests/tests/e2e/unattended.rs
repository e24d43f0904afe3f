//! Starts that the host makes when a task is ready, caps, and plans.

mod graphs;
mod plans;
mod rules;
mod starts;

use serde_json::Value;
use towline_tests::{Fields, Shell, wait_for};

/// What the host has said of the caller's runs as `event`, oldest first.
fn notices(inbox: &Value, event: &str) -> Vec<Value> {
    let own = inbox.list("messages").iter().rev().filter(|message| message["from_handle"] == "towline");
    own.filter(|message| message.embedded("payload")["event"] == event).cloned().collect()
}

fn told(shell: &Shell, event: &str) -> Vec<Value> {
    notices(&shell.ok("inbox --limit 1000"), event)
}

#[track_caller]
fn first_told(shell: &Shell, event: &str) -> Value {
    wait_for(event, || told(shell, event).into_iter().next())
}
