//! Pi's rpc mode. What Pi calls a turn is one call of its model; ours ends when it has settled.

use serde_json::{Value, json};
use towline_proto::records::{Role, Usage};

use crate::agents::driver::{Driver, Failure, Prompt, Signal};
use crate::agents::json::{self, content, list, text};
use crate::agents::quota::Refusal;

#[derive(Default)]
pub(crate) struct Pi {
    /// Of its model's last answer, since it may retry after one.
    error: Option<String>,
    is_running: bool,
    /// It has settled, and the end of the turn waits until every steer is accounted for.
    is_settled: bool,
    steers: Vec<Steer>,
}

/// One that its model has not been given.
struct Steer {
    number: u64,
    text: String,
    /// Pi has answered that it has it.
    is_accepted: bool,
}

fn clear_queue() -> Signal {
    Signal::Send(json!({"type": "clear_queue"}))
}

impl Pi {
    fn heard(&mut self, event: &Value) -> Vec<Signal> {
        let error = (event["success"] == false).then(|| text(&event["error"]).to_owned());
        match (text(&event["type"]), text(&event["command"]), error) {
            ("response", "get_state", Some(error)) => vec![Signal::Failed(Failure::Refused(error))],
            ("response", "get_state", None) => {
                vec![Signal::Conversation(text(&event["data"]["sessionId"]).to_owned()), Signal::Up]
            }
            ("response", "prompt", error) if let Ok(number) = text(&event["id"]).parse::<u64>() => {
                self.steers.retain(|steer| steer.number != number || error.is_none());
                self.steers.iter_mut().for_each(|steer| steer.is_accepted |= steer.number == number);
                // It came too late for the last run, and starts another.
                self.is_settled &= event["data"]["disposition"] != "started";
                self.settle()
            }
            ("response", "clear_queue", _) => {
                let cleared = list(&event["data"]["steering"]);
                let taken = self.steers.extract_if(.., |steer| steer.is_accepted);
                let taken = taken.filter(|steer| !cleared.iter().any(|text| *text == steer.text));
                let taken = Vec::from_iter(taken.map(|steer| Signal::Steered(steer.number)));
                taken.into_iter().chain(self.settle()).collect()
            }
            ("response", "prompt", Some(error)) => ended(Some(error)),
            // An extension took it, and may have begun another session.
            ("response", "prompt", None) if event["data"]["disposition"] == "handled" => {
                [vec![Signal::Taken, Signal::Ended(None)], self.open()].into_iter().flatten().collect()
            }
            ("agent_start", ..) => {
                (self.is_running, self.is_settled) = (true, false);
                vec![Signal::Busy]
            }
            ("agent_settled", ..) => {
                (self.is_running, self.is_settled) = (false, true);
                self.settle()
            }
            ("message_update", ..) if event["assistantMessageEvent"]["type"] == "text_delta" => {
                vec![Signal::Writes(text(&event["assistantMessageEvent"]["delta"]).to_owned())]
            }
            ("message_end", ..) => self.message(&event["message"]),
            ("extension_ui_request", ..) => Vec::from_iter(dialog(event)),
            _ => Vec::new(),
        }
    }

    /// Pi would keep a steer that it has not read for its next prompt, so that is taken back first.
    fn settle(&mut self) -> Vec<Signal> {
        match &self.steers[..] {
            _ if !self.is_settled => Vec::new(),
            [] => {
                self.is_settled = false;
                ended(self.error.take())
            }
            steers => Vec::from_iter(steers.iter().all(|steer| steer.is_accepted).then(clear_queue)),
        }
    }

    fn message(&mut self, message: &Value) -> Vec<Signal> {
        let said = content(&message["content"]);
        match text(&message["role"]) {
            "user" if let Some(at) = self.steers.iter().position(|steer| steer.text == said) => {
                vec![Signal::Steered(self.steers.remove(at).number)]
            }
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

    fn can_steer(&self) -> bool {
        true
    }

    fn steer(&mut self, number: u64, text: &str) -> Vec<Signal> {
        if !self.is_running {
            return Vec::new();
        }
        self.steers.push(Steer { number, text: text.to_owned(), is_accepted: false });
        let id = number.to_string();
        vec![Signal::Send(json!({"id": id, "type": "prompt", "message": text, "streamingBehavior": "steer"}))]
    }

    fn interrupt(&mut self, _: bool) -> Vec<Signal> {
        if self.is_running { vec![clear_queue(), Signal::Send(json!({"type": "abort"}))] } else { Vec::new() }
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        json::message(line, |event| self.heard(event))
    }
}

fn ended(error: Option<String>) -> Vec<Signal> {
    let refusal = error.as_deref().and_then(Refusal::of_text);
    refusal.map(Signal::Refused).into_iter().chain([Signal::Ended(error)]).collect()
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
