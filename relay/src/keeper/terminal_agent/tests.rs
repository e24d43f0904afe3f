//! Orders of events that the real agents cannot be made to give at will.

use serde_json::{Value, json};

use crate::agents::codex::view::CodexView;
use crate::agents::driver::{Driver, Signal};
use crate::agents::fuzz;
use crate::agents::hooks::Hooks;
use crate::process::AgentPlan;

/// The signals that decide whether it is idle and whether mail counts as delivered.
fn hear(protocol: &mut impl Driver, heard: Value) -> Vec<Signal> {
    let mut signals = protocol.hear(&heard.to_string());
    signals.retain(|signal| matches!(signal, Signal::Up | Signal::Away | Signal::Taken | Signal::Ended(_)));
    signals
}

fn waits(peer: u64) -> Value {
    json!({"peer": peer, "hook": {"wait": true}})
}

fn event(name: &str, prompt: &str, at: u64) -> Value {
    json!({"peer": 99, "hook": {"at": at, "event": {"hook_event_name": name, "prompt": prompt}}})
}

#[test]
fn an_agent_is_idle_only_while_a_hook_waits() {
    let mut hooks = Hooks::new(true);
    assert_eq!(hear(&mut hooks, event("UserPromptSubmit", "brief", 1)), []);
    assert_eq!(hear(&mut hooks, event("Stop", "", 2)), []);
    assert_eq!(hear(&mut hooks, waits(1)), [Signal::Ended(None)]);
    hear(&mut hooks, waits(2));
    assert_eq!(hear(&mut hooks, json!({"peer": 1})), [Signal::Up]);
    assert_eq!(hear(&mut hooks, json!({"peer": 2})), [Signal::Away]);
}

#[test]
fn an_agent_whose_brief_is_on_its_way_is_not_idle() {
    assert_eq!(hear(&mut Hooks::new(true), waits(1)), []);
    assert_eq!(hear(&mut Hooks::new(false), waits(1)), [Signal::Up]);
}

#[test]
fn a_prompt_that_crosses_mail_is_no_receipt() {
    let mut hooks = Hooks::new(false);
    hear(&mut hooks, waits(1));
    let Some(Signal::Send(sent)) = hooks.say("mail").pop() else { panic!("nothing was sent") };
    assert_eq!(hear(&mut hooks, event("UserPromptSubmit", "mail", 1)), []);
    let whole = sent["message"]["wake"].as_str().unwrap();
    assert_eq!(hear(&mut hooks, event("UserPromptSubmit", whole, 2)), [Signal::Taken]);
}

#[test]
fn a_status_from_before_the_turn_does_not_end_it() {
    let mut hooks = Hooks::new(true);
    hear(&mut hooks, waits(1));
    hear(&mut hooks, event("UserPromptSubmit", "brief", 10));
    let idle = |at: u64| json!({"status": {"status": "idle", "statusUpdatedAt": at}});
    assert_eq!(hear(&mut hooks, idle(9)), []);
    assert_eq!(hear(&mut hooks, idle(11)), [Signal::Ended(None)]);
}

#[test]
fn mail_goes_to_the_thread_that_codex_shows() {
    let mut view = CodexView::new(AgentPlan::default(), false);
    for (id, method, ephemeral) in [
        ("old", "thread/start", false),
        ("new", "thread/resume", false),
        ("title", "thread/start", true),
        ("other", "thread/read", false),
    ] {
        hear(&mut view, json!({"peer": 1, "view": {"id": id, "method": method}}));
        let thread = json!({"id": id, "ephemeral": ephemeral});
        hear(&mut view, json!({"peer": 1, "server": {"id": id, "result": {"thread": thread}}}));
    }
    let Some(Signal::Send(sent)) = view.say("mail").pop() else { panic!("nothing was sent") };
    assert_eq!((&sent["to"], &sent["message"]["params"]["threadId"]), (&json!(1), &json!("new")));
    assert_eq!(hear(&mut view, json!({"peer": 2})), []);
    assert_eq!(hear(&mut view, json!({"peer": 1})), [Signal::Away]);
}

#[test]
fn fuzzed_hooks_and_views_tell_the_host_nothing_twice_or_without_bound() {
    fuzz::stream("hooks", || Hooks::new(false));
    fuzz::stream("codex-view", || CodexView::new(AgentPlan::default(), false));
}
