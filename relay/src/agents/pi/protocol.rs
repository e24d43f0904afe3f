//! Pi's rpc mode. What Pi calls a turn is one call of its model; ours ends when it has settled.

use serde_json::{Value, json};
use towline_proto::records::{Role, Usage};

use crate::agents::json::{self, content, list, text};
use crate::agents::turns::{Driver, Failure, Prompt, Signal};

#[derive(Default)]
pub(crate) struct Pi {
    /// Of its model's last answer, since it may retry after one.
    error: Option<String>,
}

impl Pi {
    fn heard(&mut self, event: &Value) -> Vec<Signal> {
        let error = (event["success"] == false).then(|| text(&event["error"]).to_owned());
        match (text(&event["type"]), text(&event["command"]), error) {
            ("response", "get_state", Some(error)) => vec![Signal::Failed(Failure::Refused(error))],
            ("response", "get_state", None) => {
                vec![Signal::Conversation(text(&event["data"]["sessionId"]).to_owned()), Signal::Up]
            }
            ("response", "prompt", Some(error)) => vec![Signal::Ended(Some(error))],
            // An extension took it, and may have begun another session.
            ("response", "prompt", None) if event["data"]["disposition"] == "handled" => {
                [vec![Signal::Taken, Signal::Ended(None)], self.open()].into_iter().flatten().collect()
            }
            ("agent_start", ..) => vec![Signal::Busy],
            ("agent_settled", ..) => vec![Signal::Ended(self.error.take())],
            ("message_end", ..) => self.message(&event["message"]),
            ("extension_ui_request", ..) => Vec::from_iter(dialog(event)),
            _ => Vec::new(),
        }
    }

    fn message(&mut self, message: &Value) -> Vec<Signal> {
        let said = content(&message["content"]);
        match text(&message["role"]) {
            "user" => vec![Signal::Taken, Signal::Confirms],
            "toolResult" => vec![Signal::Given(said.clone()), Signal::Record(Role::Tool, said)],
            "assistant" => {
                self.error =
                    (message["stopReason"] == "error").then(|| text(&message["errorMessage"]).into());
                let used = Signal::Used(used(&message["usage"]));
                let calls = list(&message["content"]).iter().filter(|part| part["type"] == "toolCall");
                let calls = calls
                    .flat_map(|call| [Signal::Calls, json::call(text(&call["name"]), &call["arguments"])]);
                [used, Signal::Record(Role::Assistant, said)].into_iter().chain(calls).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Driver for Pi {
    fn open(&mut self) -> Vec<Signal> {
        vec![Signal::Send(json!({"type": "get_state"}))]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        let prompt = json!({"type": "prompt", "message": text, "streamingBehavior": "followUp"});
        vec![Signal::Busy, Signal::Send(prompt)]
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        json::message(line, |event| self.heard(event))
    }
}

/// Of one answer of its model.
pub(crate) fn used(counts: &Value) -> Usage {
    let tokens = json::used(counts, [&["input", "cacheWrite"], &["cacheRead"], &["output"]]);
    // It gives 0 for a model whose price it does not know.
    Usage { cost_usd: json::cost(&counts["cost"]["total"]).filter(|cost| *cost > 0.0), ..tokens }
}

/// Pi asks nothing itself, but its extensions may. Only a yes or no can be passed on.
fn dialog(request: &Value) -> Option<Signal> {
    let answer =
        |field: &str, value| json!({"type": "extension_ui_response", "id": request["id"], field: value});
    match text(&request["method"]) {
        "confirm" => Some(Signal::Asks(Box::new(Prompt {
            key: request["id"].clone(),
            tool: text(&request["title"]).to_owned(),
            detail: text(&request["message"]).to_owned(),
            allow: answer("confirmed", true),
            deny: answer("confirmed", false),
            ..Prompt::default()
        }))),
        "select" | "input" | "editor" => Some(Signal::Send(answer("cancelled", true))),
        _ => None,
    }
}
