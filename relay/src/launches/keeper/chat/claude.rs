//! Claude Code's stream-json.

use serde_json::{Value, json};
use towline_proto::records::Role;

use super::json::{self, content, list, text};
use super::turns::{Failure, Prompt, Protocol, Signal};

pub(super) struct Claude {
    /// Counts on from a random number, since Claude drops a message whose id it has seen.
    next_id: u128,
    /// The id of the message that it has yet to take in.
    waiting: Option<String>,
    error: Option<String>,
}

impl Claude {
    pub(super) fn new(random: u128) -> Self {
        Self { next_id: random, waiting: None, error: None }
    }

    fn heard(&mut self, message: &Value) -> Vec<Signal> {
        let is_ours = |id: &Value| self.waiting.as_deref() == Some(text(id));
        let conversation = message["session_id"].as_str().map(|id| Signal::Conversation(id.to_owned()));
        match (text(&message["type"]), text(&message["subtype"]), text(&message["state"])) {
            ("control_response", ..) if message["response"]["request_id"] == "initialize" => {
                let error = message["response"]["error"].as_str();
                vec![error.map_or(Signal::Up, |error| Signal::Failed(Failure::Refused(error.to_owned())))]
            }
            ("control_request", ..) => vec![requested(&message["request_id"], &message["request"])],
            ("control_cancel_request", ..) => vec![Signal::Withdraws(message["request_id"].clone())],
            ("system", "init", _) => Vec::from_iter(conversation),
            ("system", "session_state_changed", "running") => vec![Signal::Busy],
            // The end of a turn of its own may cross our message on the way.
            ("system", "session_state_changed", "idle") if self.waiting.is_none() => {
                vec![Signal::Ended(self.error.take())]
            }
            ("user", ..) if is_ours(&message["uuid"]) => self.settled(true),
            ("command_lifecycle", _, "queued" | "started") => Vec::new(),
            // A command such as /clear is not played back.
            ("command_lifecycle", _, state) if is_ours(&message["command_uuid"]) => {
                self.settled(state == "completed")
            }
            ("user" | "assistant", ..) if message["parent_tool_use_id"].is_null() => {
                let is_said = message["type"] == "assistant";
                list(&message["message"]["content"]).iter().filter_map(|part| block(part, is_said)).collect()
            }
            ("result", ..) => self.result(message).into_iter().chain(conversation).collect(),
            _ => Vec::new(),
        }
    }

    fn settled(&mut self, taken: bool) -> Vec<Signal> {
        self.waiting = None;
        Vec::from_iter(taken.then_some(Signal::Taken))
    }

    /// A provider's error has the subtype `success`, and an interrupt is no error.
    fn result(&mut self, result: &Value) -> Vec<Signal> {
        let failed = result["is_error"] == true && !text(&result["terminal_reason"]).starts_with("aborted");
        let said = list(&result["errors"]).iter().chain([&result["result"], &result["subtype"]]);
        self.error = said.filter_map(Value::as_str).next().filter(|_| failed).map(str::to_owned);
        // It counts only if this comes in place of the start.
        let failure = self.error.clone().map(|error| match error.contains("No conversation found") {
            true => Signal::Failed(Failure::Forgotten(error)),
            false => Signal::Failed(Failure::Refused(error)),
        });
        let input = ["input_tokens", "cache_creation_input_tokens"];
        let used = json::used(&result["usage"], [&input, &["cache_read_input_tokens"], &["output_tokens"]]);
        failure.into_iter().chain([used]).collect()
    }
}

impl Protocol for Claude {
    fn open(&mut self) -> Vec<Signal> {
        let request = json!({"subtype": "initialize"});
        vec![Signal::Send(json!({"type": "control_request", "request_id": "initialize", "request": request}))]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        self.next_id = self.next_id.wrapping_add(1);
        let hex = format!("{:032x}", self.next_id);
        let id = format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        let message = json!({"role": "user", "content": text});
        let turn = json!({"type": "user", "uuid": id, "priority": "later", "message": message});
        self.waiting = Some(id);
        vec![Signal::Busy, Signal::Send(turn)]
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        json::message(line, |message| self.heard(message))
    }

    fn explain(&self, denial: &mut Value, reason: &str) {
        denial["response"]["response"]["message"] = reason.into();
    }
}

fn block(block: &Value, is_said: bool) -> Option<Signal> {
    match text(&block["type"]) {
        "text" if is_said => Some(Signal::Record(Role::Assistant, text(&block["text"]).to_owned())),
        "tool_use" => Some(json::call(text(&block["name"]), &block["input"])),
        "tool_result" => Some(Signal::Record(Role::Tool, content(&block["content"]))),
        _ => None,
    }
}

/// What a prompt shows of a tool's input. The approver must see all that is asked for.
pub(super) fn detail(tool: &str, input: &Value) -> String {
    let is_plain = tool == "Bash" && input["dangerouslyDisableSandbox"] != true;
    if is_plain { text(&input["command"]).to_owned() } else { input.to_string() }
}

fn requested(id: &Value, request: &Value) -> Signal {
    let respond = |response| json!({"type": "control_response", "response": response});
    if request["subtype"] != "can_use_tool" {
        let refusal = json!({"subtype": "error", "request_id": id, "error": "Towline does not offer this"});
        return Signal::Send(respond(refusal));
    }
    let answer = |answer| respond(json!({"subtype": "success", "request_id": id, "response": answer}));
    let (tool, input) = (text(&request["tool_name"]), &request["input"]);
    Signal::Asks(Prompt {
        key: id.clone(),
        tool: tool.to_owned(),
        detail: detail(tool, input),
        allow: answer(json!({"behavior": "allow", "updatedInput": input})),
        deny: answer(json!({"behavior": "deny", "message": "This was denied."})),
    })
}
