//! The Agent Client Protocol. A turn lasts as long as its prompt request.

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    ContentBlock, EnvVariable, InitializeRequest, InitializeResponse, LoadSessionRequest, McpServer,
    McpServerStdio, NewSessionRequest, PermissionOptionKind, PromptRequest, PromptResponse,
    RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse, SelectedPermissionOutcome,
    SessionConfigOption, SessionConfigOptionCategory as Category, SessionNotification, SessionUpdate,
    SetSessionConfigOptionRequest, StopReason, ToolCallContent, ToolCallUpdate, ToolKind,
};
use serde::de::DeserializeOwned;
use towline_proto::records::{Role, Usage};

use crate::agents::json::{self, reply, request, text};
use crate::agents::rules;
use crate::agents::turns::{Driver, Failure, Prompt, Signal};
use crate::prelude::*;
use crate::process::AgentPlan;

pub(crate) struct Acp {
    plan: AgentPlan,
    cwd: PathBuf,
    session: String,
    options: Vec<SessionConfigOption>,
    /// Outside a turn, updates are a loaded session's history.
    in_turn: bool,
    /// The answer so far, which comes in pieces.
    answer: String,
}

fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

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
            ("session/prompt", error) => self.ended(result, error),
            ("session/load", Some(error)) => vec![Signal::Failed(Failure::Forgotten(error))],
            (method, Some(error)) => refused(format!("{method}: {error}")),
            ("initialize", None) => match read::<InitializeResponse>(result) {
                Some(agent) if agent.protocol_version == ProtocolVersion::V1 => {
                    vec![self.session(agent.agent_capabilities.load_session)]
                }
                _ => refused("it does not speak version 1 of ACP"),
            },
            ("session/new" | "session/load" | "session/set_config_option", None) => {
                if let Some(id) = result["sessionId"].as_str() {
                    id.clone_into(&mut self.session);
                }
                self.options = json::list(&result["configOptions"]).iter().filter_map(read).collect();
                self.configure()
            }
            _ => Vec::new(),
        }
    }

    fn session(&mut self, can_load: bool) -> Signal {
        let reach = &self.plan.reach;
        let env = reach.variables.iter().map(|(name, value)| EnvVariable::new(name, value)).collect();
        let server = McpServerStdio::new(rules::SERVER, &reach.cli).args(vec!["mcp".into()]).env(env);
        let servers = vec![McpServer::Stdio(server)];
        match self.plan.conversation.clone() {
            None => request("session/new", NewSessionRequest::new(&self.cwd).mcp_servers(servers)),
            Some(_) if !can_load => Signal::Failed(Failure::Forgotten("it cannot load a session".into())),
            Some(id) => {
                self.session.clone_from(&id);
                request("session/load", LoadSessionRequest::new(id, &self.cwd).mcp_servers(servers))
            }
        }
    }

    /// Sets the model and then the effort, whose levels may depend on it.
    fn configure(&mut self) -> Vec<Signal> {
        let model = self.plan.model.take().map(|model| ("--model", Category::Model, model));
        let effort = || self.plan.effort.take().map(|level| ("--effort", Category::ThoughtLevel, level));
        let Some((flag, category, value)) = model.or_else(effort) else {
            return vec![Signal::Conversation(self.session.clone()), Signal::Up];
        };
        let Some(option) = self.options.iter().find(|option| option.category.as_ref() == Some(&category))
        else {
            return refused(format!("it has no setting for {flag}"));
        };
        let setting =
            SetSessionConfigOptionRequest::new(self.session.clone(), option.id.clone(), value.as_str());
        vec![request("session/set_config_option", setting)]
    }

    /// ACP has no receipt, so the first sign of work stands for one.
    fn updated(&mut self, update: SessionUpdate) -> Vec<Signal> {
        let records = match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                self.answer += words(&chunk.content);
                Vec::new()
            }
            SessionUpdate::AgentThoughtChunk(_) => Vec::new(),
            SessionUpdate::ToolCall(call) => vec![self.answered(), Signal::Record(Role::Tool, call.title)],
            SessionUpdate::ToolCallUpdate(update) => vec![Signal::Record(Role::Tool, shown(&update))],
            _ => return Vec::new(),
        };
        [Signal::Taken].into_iter().chain(records).collect()
    }

    fn answered(&mut self) -> Signal {
        Signal::Record(Role::Assistant, std::mem::take(&mut self.answer))
    }

    fn ended(&mut self, result: &Value, error: Option<String>) -> Vec<Signal> {
        self.in_turn = false;
        let reason = read::<PromptResponse>(result).map(|response| response.stop_reason);
        let taken = reason.is_some_and(|reason| reason != StopReason::Cancelled).then_some(Signal::Taken);
        let cut_short = !matches!(reason, None | Some(StopReason::EndTurn | StopReason::Cancelled));
        let error = error.or(cut_short.then(|| format!("it stopped with {}", text(&result["stopReason"]))));
        let used = Signal::Used(used(&result["usage"]));
        taken.into_iter().chain([self.answered(), used, Signal::Ended(error)]).collect()
    }
}

impl Driver for Acp {
    fn open(&mut self) -> Vec<Signal> {
        vec![request("initialize", InitializeRequest::new(ProtocolVersion::V1))]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        self.in_turn = true;
        vec![
            Signal::Busy,
            request("session/prompt", PromptRequest::new(self.session.clone(), vec![text.into()])),
        ]
    }

    fn interrupt(&mut self) -> Option<Value> {
        Some(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}}))
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        json::message(line, |message| match (message["method"].as_str(), message.get("id")) {
            (Some("session/request_permission"), Some(id)) => {
                vec![
                    read(&message["params"])
                        .map_or_else(|| json::unsupported(id), |asked| prompt(id, &asked)),
                ]
            }
            (Some(_), Some(id)) => vec![json::unsupported(id)],
            (Some("session/update"), None) if self.in_turn => {
                let notice = read::<SessionNotification>(&message["params"]);
                notice.map(|notice| self.updated(notice.update)).unwrap_or_default()
            }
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

fn words(block: &ContentBlock) -> &str {
    if let ContentBlock::Text(block) = block { &block.text } else { "" }
}

fn shown(call: &ToolCallUpdate) -> String {
    let parts = call.fields.content.iter().flatten().filter_map(|part| match part {
        ToolCallContent::Content(part) => Some(words(&part.content).to_owned()),
        ToolCallContent::Diff(diff) => Some(format!("{}\n{}", diff.path.display(), diff.new_text)),
        _ => None,
    });
    Vec::from_iter(parts).join("\n")
}

fn prompt(id: &Value, asked: &RequestPermissionRequest) -> Signal {
    // Never an option that is remembered, which could change the agent's settings.
    let [allow, deny] = [PermissionOptionKind::AllowOnce, PermissionOptionKind::RejectOnce].map(|kind| {
        let chosen = asked.options.iter().find(|option| option.kind == kind);
        let chosen = chosen.map(|option| SelectedPermissionOutcome::new(option.option_id.clone()));
        let outcome = chosen.map_or(RequestPermissionOutcome::Cancelled, RequestPermissionOutcome::Selected);
        reply(id, RequestPermissionResponse::new(outcome))
    });
    let call = &asked.tool_call;
    if is_towlines(call) {
        return Signal::Send(allow);
    }
    let fields = &call.fields;
    let tool =
        fields.name.clone().unwrap_or_else(|| text(&json!(fields.kind.unwrap_or_default())).to_owned());
    let parts = [fields.title.clone(), fields.raw_input.as_ref().map(Value::to_string), Some(shown(call))];
    let detail = Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join("\n");
    Signal::Asks(Box::new(Prompt { key: id.clone(), tool, detail, allow, deny, ..Prompt::default() }))
}

/// ACP cannot approve a server beforehand. This trusts only fields that the model does not write.
fn is_towlines(call: &ToolCallUpdate) -> bool {
    let fields = &call.fields;
    if fields.kind == Some(ToolKind::Execute) {
        // Gemini gives no input, and titles its shell calls with the command.
        let title = fields.title.as_deref().filter(|_| call.tool_call_id.0.starts_with("run_shell_command_"));
        let command = fields.raw_input.as_ref().map_or(title, |input| input["command"].as_str());
        return command.is_some_and(rules::is_plain_call);
    }
    let tool = fields.name.as_deref().and_then(|name| name.strip_prefix("mcp__")?.split_once("__"));
    tool.is_some_and(|(server, _)| server == rules::SERVER)
        || json!(call.meta)["gemini-cli"]["mcp"]["server_name"] == rules::SERVER
}
