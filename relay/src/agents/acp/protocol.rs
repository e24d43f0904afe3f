//! The Agent Client Protocol. A turn lasts as long as its prompt request.

use towline_proto::records::{Role, Usage};

use crate::agents::driver::{Driver, Failure, Prompt, Signal};
use crate::agents::json::{self, reply, request, text};
use crate::agents::quota::Refusal;
use crate::agents::rules;
use crate::prelude::*;
use crate::process::AgentPlan;

pub(crate) struct Acp {
    plan: AgentPlan,
    cwd: PathBuf,
    session: String,
    options: Vec<Value>,
    /// Outside a turn, updates are a loaded session's history.
    in_turn: bool,
    /// The answer so far, which comes in pieces.
    answer: String,
}

const VERSION: u64 = 1;
/// The code of an error.
pub(crate) const LOGIN_REQUIRED: i64 = -32000;

fn refused(why: impl Into<String>) -> Vec<Signal> {
    vec![Signal::Failed(Failure::Refused(why.into()))]
}

impl Acp {
    pub(crate) fn new(plan: AgentPlan, cwd: PathBuf) -> Self {
        Self { plan, cwd, session: String::new(), options: Vec::new(), in_turn: false, answer: String::new() }
    }

    fn replied(&mut self, message: &Value) -> Vec<Signal> {
        let result = &message["result"];
        match (text(&message["id"]), json::error(message)) {
            ("session/prompt", error) => {
                let refusal = match &message["error"]["code"] {
                    code if *code == LOGIN_REQUIRED => Some(Refusal::LOGIN),
                    code => error.as_deref().and_then(|error| Refusal::of(code.as_u64(), error)),
                };
                refusal.map(Signal::Refused).into_iter().chain(self.ended(result, error)).collect()
            }
            ("session/load", Some(error)) => vec![Signal::Failed(Failure::Forgotten(error))],
            (method, Some(error)) => refused(format!("{method}: {error}")),
            ("initialize", None) if result["protocolVersion"] == VERSION => {
                vec![self.session(result["agentCapabilities"]["loadSession"] == true)]
            }
            ("initialize", None) => refused("it does not speak version 1 of ACP"),
            ("session/new" | "session/load" | "session/set_config_option", None) => {
                if let Some(id) = result["sessionId"].as_str() {
                    id.clone_into(&mut self.session);
                }
                self.options = json::list(&result["configOptions"]).to_vec();
                self.configure()
            }
            _ => Vec::new(),
        }
    }

    fn session(&mut self, can_load: bool) -> Signal {
        let reach = &self.plan.reach;
        let env =
            Vec::from_iter(reach.variables.iter().map(|(name, value)| json!({"name": name, "value": value})));
        let server = json!({"name": rules::SERVER, "command": reach.cli, "args": ["mcp"], "env": env});
        let mut params = json!({"cwd": self.cwd.to_string_lossy(), "mcpServers": [server]});
        match self.plan.conversation.clone() {
            None => request("session/new", params),
            Some(_) if !can_load => Signal::Failed(Failure::Forgotten("it cannot load a session".into())),
            Some(id) => {
                params["sessionId"] = id.as_str().into();
                self.session = id;
                request("session/load", params)
            }
        }
    }

    /// Sets the model and then the effort, whose levels may depend on it.
    fn configure(&mut self) -> Vec<Signal> {
        let model = self.plan.model.take().map(|model| ("--model", "model", model));
        let effort = || self.plan.effort.take().map(|level| ("--effort", "thought_level", level));
        let Some((flag, category, value)) = model.or_else(effort) else {
            return vec![Signal::Conversation(self.session.clone()), Signal::Up];
        };
        let Some(option) = self.options.iter().find(|option| option["category"] == category) else {
            return refused(format!("it has no setting for {flag}"));
        };
        let setting = json!({"sessionId": self.session, "configId": option["id"], "value": value});
        vec![request("session/set_config_option", setting)]
    }

    /// ACP has no receipt, so the first sign of work stands for one.
    fn updated(&mut self, update: &Value) -> Vec<Signal> {
        let records = match text(&update["sessionUpdate"]) {
            "agent_message_chunk" => {
                let piece = text(&update["content"]["text"]);
                self.answer += piece;
                vec![Signal::Writes(piece.to_owned())]
            }
            "agent_thought_chunk" => Vec::new(),
            "tool_call" => {
                vec![self.answered(), Signal::Record(Role::Tool, text(&update["title"]).to_owned())]
            }
            "tool_call_update" => vec![self.answered(), Signal::Record(Role::Tool, shown(update))],
            _ => return Vec::new(),
        };
        [Signal::Taken].into_iter().chain(records).collect()
    }

    fn answered(&mut self) -> Signal {
        Signal::Record(Role::Assistant, std::mem::take(&mut self.answer))
    }

    fn ended(&mut self, result: &Value, error: Option<String>) -> Vec<Signal> {
        self.in_turn = false;
        let reason = result["stopReason"].as_str();
        let taken = reason.is_some_and(|reason| reason != "cancelled").then_some(Signal::Taken);
        let cut_short = !matches!(reason, None | Some("end_turn" | "cancelled"));
        let error = error.or(cut_short.then(|| format!("it stopped with {}", text(&result["stopReason"]))));
        let used = Signal::Used(used(&result["usage"]));
        taken.into_iter().chain([self.answered(), used, Signal::Ended(error)]).collect()
    }
}

impl Driver for Acp {
    fn open(&mut self) -> Vec<Signal> {
        vec![request("initialize", json!({"protocolVersion": VERSION, "clientCapabilities": {}}))]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        self.in_turn = true;
        vec![
            Signal::Busy,
            request(
                "session/prompt",
                json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]}),
            ),
        ]
    }

    fn interrupt(&mut self, _: bool) -> Vec<Signal> {
        let session = json!({"sessionId": self.session});
        vec![Signal::Send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": session}))]
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        json::message(line, |message| match (message["method"].as_str(), message.get("id")) {
            (Some("session/request_permission"), Some(id)) if message["params"]["toolCall"].is_object() => {
                let said = self.in_turn.then(|| self.answered());
                said.into_iter().chain([prompt(id, &message["params"])]).collect()
            }
            (Some(_), Some(id)) => vec![json::unsupported(id)],
            (Some("session/update"), None) if self.in_turn => self.updated(&message["params"]["update"]),
            (Some(_), None) => Vec::new(),
            (None, _) => self.replied(message),
        })
    }
}

/// Gemini counts cached tokens among the input, and others apart from it. Their total tells which.
fn used(counts: &Value) -> Usage {
    let count = |name: &str| counts[name].as_u64().unwrap_or_default();
    let usage = json::used(
        counts,
        [&["inputTokens", "cachedWriteTokens"], &["cachedReadTokens"], &["outputTokens", "thoughtTokens"]],
    );
    let apart = [usage.input_tokens, usage.cached_input_tokens, count("outputTokens")];
    let is_apart = count("totalTokens") >= apart.into_iter().fold(0, u64::saturating_add);
    if is_apart { usage } else { json::without_cached(usage) }
}

fn shown(call: &Value) -> String {
    let parts = json::list(&call["content"]).iter().filter_map(|part| match text(&part["type"]) {
        "content" => Some(text(&part["content"]["text"]).to_owned()),
        "diff" => Some(format!("{}\n{}", text(&part["path"]), text(&part["newText"]))),
        _ => None,
    });
    Vec::from_iter(parts).join("\n")
}

fn prompt(id: &Value, asked: &Value) -> Signal {
    // Never an option that is remembered, which could change the agent's settings.
    let [allow, deny] = ["allow_once", "reject_once"].map(|kind| {
        let outcome = match json::list(&asked["options"]).iter().find(|option| option["kind"] == kind) {
            Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
            None => json!({"outcome": "cancelled"}),
        };
        reply(id, json!({"outcome": outcome}))
    });
    let call = &asked["toolCall"];
    if is_towlines(call) {
        return Signal::Send(allow);
    }
    let tool = call["name"].as_str().or(call["kind"].as_str()).unwrap_or("other").to_owned();
    let input = input(call).map(Value::to_string).unwrap_or_default();
    let parts = [text(&call["title"]).to_owned(), input, shown(call)];
    let detail = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n");
    Signal::Asks(Box::new(Prompt { key: id.clone(), tool, detail, allow, deny, ..Prompt::default() }))
}

fn input(call: &Value) -> Option<&Value> {
    call.get("rawInput").filter(|input| !input.is_null())
}

/// ACP cannot approve a server beforehand. This trusts only fields that the model does not write.
fn is_towlines(call: &Value) -> bool {
    if call["kind"] == "execute" {
        // Gemini gives no input, and titles its shell calls with the command.
        let title =
            call["title"].as_str().filter(|_| text(&call["toolCallId"]).starts_with("run_shell_command_"));
        return input(call)
            .map_or(title, |input| input["command"].as_str())
            .is_some_and(rules::is_plain_call);
    }
    let tool = text(&call["name"]).strip_prefix("mcp__").and_then(|name| name.split_once("__"));
    tool.is_some_and(|(server, _)| server == rules::SERVER)
        || call["_meta"]["gemini-cli"]["mcp"]["server_name"] == rules::SERVER
}
