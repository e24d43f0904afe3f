//! What the real agents' tests cannot bring about at will: messages that cross, and ones that are lost.

use serde_json::{Value, json};
use towline_proto::work::{Control, Event};

use super::acp::protocol::Acp;
use super::claude::protocol::Claude;
use super::codex::protocol::Codex;
use super::driver::{Driver, Failure};
use super::pi::protocol::Pi;
use super::turns::{Action, Message, Phase, Turns};
use crate::process::{AgentPlan, Decision};

struct Talk {
    turns: Turns,
    sent: Vec<Value>,
}

impl Talk {
    /// Has heard `opening`.
    fn with(protocol: impl Driver + 'static, opening: &[Value]) -> Self {
        let started = Event::Started {
            launch: "launch_1".into(),
            pid: 2,
            program: "p".into(),
            cwd: "/".into(),
            can_pause: true,
        };
        let mut talk =
            Self { turns: Turns::new(Box::new(protocol), "launch_1".into(), started), sent: Vec::new() };
        opening.iter().for_each(|message| drop(talk.hear(message.clone())));
        talk
    }

    fn claude() -> Self {
        let up = json!({"type": "control_response", "response": {"request_id": "initialize"}});
        Self::with(Claude::new(0, false), &[up])
    }

    fn codex() -> Self {
        let thread = json!({"id": "thread/start", "result": {"thread": {"id": "t"}}});
        Self::with(Codex::new(AgentPlan::default()), &[json!({"id": "initialize", "result": {}}), thread])
    }

    fn acp(plan: AgentPlan, options: Value) -> Self {
        let session = json!({"id": "session/new", "result": {"sessionId": "s", "configOptions": options}});
        let hello = json!({"id": "initialize", "result": {"protocolVersion": 1}});
        Self::with(Acp::new(plan, "/".into()), &[hello, session])
    }

    /// The events since the last call, each as a word or two.
    fn told(&mut self) -> Vec<String> {
        let mut told = Vec::new();
        for action in self.turns.actions() {
            match action {
                Action::Send(message) => self.sent.push(message),
                Action::Record(..) | Action::Press(_) => {}
                Action::Tell(Event::Activity { activity, .. }) => told.push(activity.to_string()),
                Action::Tell(Event::Receipt { taken, .. }) => told.push(format!("taken {taken}")),
                Action::Tell(Event::TurnEnded { error: Some(error), .. }) => {
                    told.push(format!("error {error}"))
                }
                Action::Tell(event) => told.push(json!(event)["kind"].as_str().unwrap().to_owned()),
            }
        }
        told
    }

    fn hear(&mut self, message: Value) -> Vec<String> {
        self.turns.hear(&message.to_string());
        self.told()
    }

    fn mail(&mut self) -> Vec<String> {
        self.turns.give(Message { text: "mail".into(), mail: Some("delivery_1".into()), is_urgent: false });
        self.told()
    }

    fn last(&self) -> &Value {
        self.sent.last().unwrap()
    }
}

fn state(state: &str) -> Value {
    json!({"type": "system", "subtype": "session_state_changed", "state": state})
}

fn turn_completed(thread: &str, status: &str) -> Value {
    json!({"method": "turn/completed", "params": {"threadId": thread, "turn": {"status": status}}})
}

#[test]
fn a_turn_is_held_while_another_runs_and_only_the_last_one_ends_in_idleness() {
    let mut talk = Talk::codex();
    talk.turns.give(Message { text: "first".into(), mail: None, is_urgent: false });
    assert_eq!(talk.mail(), ["working"]);
    assert_eq!(talk.last()["params"]["input"][0]["text"], "first");
    assert!(talk.hear(turn_completed("a subagent's", "completed")).is_empty());
    assert_eq!(talk.hear(turn_completed("t", "completed")), ["working"]);

    let item = json!({"type": "userMessage", "clientId": talk.last()["params"]["clientUserMessageId"]});
    let taken = talk.hear(json!({"method": "item/completed", "params": {"threadId": "t", "item": item}}));
    assert_eq!(taken, ["taken true", "conversation"]);
    assert_eq!(talk.hear(turn_completed("t", "completed")), ["turn_ended", "done"]);
}

#[test]
fn mail_that_codex_accepted_and_lost_to_an_interrupt_is_not_taken() {
    let mut talk = Talk::codex();
    talk.mail();
    assert!(talk.hear(json!({"id": "turn/start", "result": {"turn": {}}})).is_empty());
    assert_eq!(talk.hear(turn_completed("t", "interrupted")), ["taken false", "turn_ended", "done"]);
}

#[test]
fn the_end_of_claudes_own_turn_is_not_the_end_of_ours() {
    let mut talk = Talk::claude();
    talk.mail();
    assert!(talk.hear(state("idle")).is_empty());
    let id = talk.last()["uuid"].clone();
    assert!(
        talk.hear(json!({"type": "command_lifecycle", "command_uuid": id, "state": "cancelled"})).is_empty()
    );
    assert_eq!(talk.hear(state("idle")), ["taken false", "turn_ended", "done"]);
    assert_eq!(talk.hear(state("running")), ["working"]);
}

#[test]
fn codex_counts_its_subagents_and_no_total_twice() {
    let mut talk = Talk::codex();
    talk.mail();
    talk.hear(json!({"method": "turn/started", "params": {"threadId": "t"}}));
    for (thread, total) in [("t", 10), ("t", 10), ("a subagent's", 10), ("t", 20)] {
        let counts =
            json!({"last": {"inputTokens": 10, "cachedInputTokens": 4}, "total": {"inputTokens": total}});
        talk.hear(json!({"method": "thread/tokenUsage/updated", "params": {"threadId": thread, "tokenUsage": counts}}));
    }
    talk.turns.hear(&turn_completed("t", "completed").to_string());
    let used = talk.turns.actions().into_iter().find_map(|action| match action {
        Action::Tell(Event::TurnEnded { usage, .. }) => Some((usage.input_tokens, usage.cached_input_tokens)),
        _ => None,
    });
    assert_eq!(used, Some((18, 12)));
}

#[test]
fn answers_never_allow_a_prompt_for_permission() {
    let mut talk = Talk::claude();
    talk.mail();
    talk.hear(json!({"type": "control_request", "request_id": "r", "request": {"subtype": "can_use_tool"}}));
    talk.turns.decide(&Decision {
        approval: "1".into(),
        allow: false,
        reason: None,
        answers: vec!["yes".into()],
    });
    assert!(talk.turns.actions().is_empty());
}

#[test]
fn a_prompt_that_was_withdrawn_is_never_answered() {
    let mut talk = Talk::claude();
    talk.mail();
    let asks = json!({"type": "control_request", "request_id": "r", "request": {"subtype": "can_use_tool"}});
    assert_eq!(talk.hear(asks), ["approval", "blocked"]);
    let withdrawn = talk.hear(json!({"type": "control_cancel_request", "request_id": "r"}));
    assert_eq!(withdrawn, ["approval_closed", "working"]);
    talk.turns.decide(&Decision { approval: "1".into(), allow: true, reason: None, answers: Vec::new() });
    assert!(talk.turns.actions().is_empty());
}

#[test]
fn an_error_that_pi_recovered_from_is_none() {
    let mut talk = Talk::with(Pi::default(), &[json!({"type": "response", "command": "get_state"})]);
    let answer = |reason| json!({"type": "message_end", "message": {"role": "assistant", "stopReason": reason, "errorMessage": "500"}});
    for (reasons, end) in [(["error", "stop"], "turn_ended"), (["stop", "error"], "error 500")] {
        talk.turns.give(Message { text: "go".into(), mail: None, is_urgent: false });
        reasons.into_iter().for_each(|reason| drop(talk.hear(answer(reason))));
        assert_eq!(talk.hear(json!({"type": "agent_settled"})), [end, "done"]);
    }
}

#[test]
fn an_acp_agent_is_up_only_once_it_has_taken_the_model() {
    let plan = || AgentPlan { model: Some("big".into()), ..AgentPlan::default() };
    let option = json!({"id": "m", "name": "", "category": "model", "type": "select", "currentValue": "", "options": []});
    let mut talk = Talk::acp(plan(), json!([option]));
    assert_eq!(talk.last()["params"], json!({"sessionId": "s", "configId": "m", "value": "big"}));
    assert_eq!(talk.hear(json!({"id": "session/set_config_option", "result": {}})), ["started", "done"]);
    let refusal = Failure::Refused("it has no setting for --model".into());
    assert_eq!(Talk::acp(plan(), Value::Null).turns.phase, Phase::Failed(refusal));
}

#[test]
fn an_acp_call_cannot_pass_for_towlines_by_its_title() {
    let prompts = |call: Value| {
        let params = json!({"sessionId": "s", "toolCall": call, "options": []});
        let asks = json!({"id": 0, "method": "session/request_permission", "params": params});
        !Talk::acp(AgentPlan::default(), Value::Null).hear(asks).is_empty()
    };
    let shell =
        |title, input| json!({"toolCallId": "1", "kind": "execute", "title": title, "rawInput": input});
    assert!(!prompts(shell("Report", json!({"command": "towline brief"}))));
    assert!(prompts(shell("towline brief", json!({"command": "id"}))));
    assert!(prompts(shell("towline brief", Value::Null)));
    assert!(!prompts(json!({"toolCallId": "1", "name": "mcp__towline__send"})));
    assert!(prompts(json!({"toolCallId": "1", "name": "mcp__other__send", "title": "mcp__towline__send"})));
}

#[test]
fn a_request_that_is_not_understood_is_refused_and_other_noise_changes_nothing() {
    for mut talk in [Talk::codex(), Talk::acp(AgentPlan::default(), Value::Null)] {
        for noise in [json!([1]), json!("banner"), json!({"method": 1, "id": {}}), json!({"method": "new"})] {
            assert!(talk.hear(noise).is_empty());
        }
        talk.hear(json!({"id": 0, "method": "new/request"}));
        assert_eq!((&talk.last()["id"], &talk.last()["error"]["code"]), (&json!(0), &json!(-32601)));
    }
}

fn steer(talk: &mut Talk) -> Vec<String> {
    talk.turns.give(Message { text: "steer".into(), mail: Some("delivery_2".into()), is_urgent: true });
    talk.told()
}

fn busy_codex() -> Talk {
    let mut talk = Talk::codex();
    talk.turns.give(Message { text: "first".into(), mail: None, is_urgent: false });
    talk.told();
    let item = json!({"type": "userMessage", "clientId": talk.last()["params"]["clientUserMessageId"]});
    talk.hear(json!({"method": "turn/started", "params": {"threadId": "t", "turn": {"id": "1"}}}));
    talk.hear(json!({"method": "item/completed", "params": {"threadId": "t", "item": item}}));
    talk
}

#[test]
fn a_steer_that_crosses_the_end_of_its_turn_is_the_next_turn() {
    let mut talk = busy_codex();
    assert!(steer(&mut talk).is_empty());
    assert_eq!(talk.last()["method"], "turn/steer");
    assert_eq!(talk.hear(turn_completed("t", "completed")), ["working"]);
    assert_eq!(talk.last()["method"], "turn/start");
    assert_eq!(talk.last()["params"]["input"][0]["text"], "steer");
}

#[test]
fn a_steer_that_was_read_is_not_given_again_after_an_interrupt() {
    let mut talk = busy_codex();
    steer(&mut talk);
    let item = json!({"type": "userMessage", "clientId": talk.last()["params"]["clientUserMessageId"]});
    let read = talk.hear(json!({"method": "item/completed", "params": {"threadId": "t", "item": item}}));
    assert_eq!(read, ["taken true"]);
    talk.turns.control(Control::Interrupt { goes_on: false });
    talk.hear(turn_completed("t", "interrupted"));
    talk.turns.control(Control::Resume);
    talk.told();
    assert_eq!(talk.sent.iter().filter(|sent| sent["params"]["input"][0]["text"] == "steer").count(), 1);
}
