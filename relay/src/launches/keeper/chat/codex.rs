//! Codex's app-server.

use std::collections::HashMap;

use serde_json::{Value, json};
use towline_proto::records::Role;

use super::json::{self, content, list, reply, request, text};
use super::turns::{Failure, Prompt, Protocol, Signal};
use crate::launches::protocol::AgentPlan;

pub(super) struct Codex {
    plan: AgentPlan,
    pub(super) thread: Value,
    /// The thread's own writable folders, and ours.
    pub(super) roots: Vec<String>,
    /// Names the last message.
    said: u64,
    in_turn: bool,
    /// What each edit under way would do, by its id: its prompt does not say.
    edits: HashMap<String, String>,
}

impl Codex {
    pub(super) fn new(plan: AgentPlan) -> Self {
        Self { plan, thread: Value::Null, roots: Vec::new(), said: 0, in_turn: false, edits: HashMap::new() }
    }

    fn replied(&mut self, message: &Value) -> Vec<Signal> {
        match (text(&message["id"]), json::error(message)) {
            ("turn/start", error) => Vec::from_iter(error.map(|error| Signal::Ended(Some(error)))),
            ("thread/resume", Some(error)) if error.contains("no rollout found") => {
                vec![Signal::Failed(Failure::Forgotten(error))]
            }
            (_, Some(error)) => vec![Signal::Failed(Failure::Refused(error))],
            // With a sandbox named here and not by a flag, Codex would mark the folder trusted in its config.
            ("initialize", None) => {
                let thread = match &self.plan.conversation {
                    Some(id) => request("thread/resume", json!({"threadId": id, "excludeTurns": true})),
                    None => request("thread/start", json!({})),
                };
                vec![Signal::Send(json!({"method": "initialized"})), thread]
            }
            ("thread/start" | "thread/resume", None) => {
                self.thread = message["result"]["thread"]["id"].clone();
                // An earlier launch's spool is not this one's to write.
                let own = list(&message["result"]["runtimeWorkspaceRoots"]).iter().map(text);
                let ours = &self.plan.reach.writable;
                let is_ours =
                    |root: &&str| root.contains("/launches/launch_") || ours.iter().any(|o| o == root);
                self.roots = own.filter(|root| !is_ours(root)).map(str::to_owned).collect();
                // A version that does not list its folders would be left with only ours.
                if !self.roots.is_empty() {
                    self.roots.extend(ours.clone());
                }
                vec![Signal::Conversation(text(&self.thread).to_owned()), Signal::Up]
            }
            _ => Vec::new(),
        }
    }

    fn notified(&mut self, method: &str, params: &Value) -> Vec<Signal> {
        let item = &params["item"];
        match method {
            "serverRequest/resolved" => vec![Signal::Withdraws(params["requestId"].clone())],
            "item/started" if item["type"] == "fileChange" => {
                self.edits.insert(text(&item["id"]).to_owned(), edit(item));
                Vec::new()
            }
            // Its subagents have threads of their own.
            _ if params["threadId"] != self.thread => Vec::new(),
            "turn/started" => {
                self.in_turn = true;
                vec![Signal::Busy]
            }
            "item/started" if item["type"] == "commandExecution" => vec![json::call("shell", item)],
            "item/started" if item["type"] == "mcpToolCall" => {
                vec![json::call(
                    &format!("{}.{}", text(&item["server"]), text(&item["tool"])),
                    &item["arguments"],
                )]
            }
            "item/completed" => Vec::from_iter(self.completed(item)),
            // A resumed thread repeats its last count before any turn.
            "thread/tokenUsage/updated" if self.in_turn => {
                let fields: [&[_]; 3] = [&["inputTokens"], &["cachedInputTokens"], &["outputTokens"]];
                vec![json::used(&params["tokenUsage"]["last"], fields)]
            }
            "turn/completed" => {
                self.edits.clear();
                self.in_turn = false;
                let turn = &params["turn"];
                let error = turn["error"]["message"].as_str().unwrap_or("the turn failed");
                vec![Signal::Ended((turn["status"] == "failed").then(|| error.to_owned()))]
            }
            _ => Vec::new(),
        }
    }

    fn completed(&self, item: &Value) -> Option<Signal> {
        let output = match text(&item["type"]) {
            // The reply to `turn/start` is no receipt: an interrupt can still drop the message.
            "userMessage" => return (item["clientId"] == self.message_id()).then_some(Signal::Taken),
            "agentMessage" => return Some(Signal::Record(Role::Assistant, text(&item["text"]).to_owned())),
            "commandExecution" => text(&item["aggregatedOutput"]).to_owned(),
            "mcpToolCall" => content(&item["result"]["content"]) + text(&item["error"]["message"]),
            "fileChange" => format!("edit: {}", edit(item)),
            _ => return None,
        };
        Some(Signal::Record(Role::Tool, output))
    }

    fn requested(&self, id: &Value, method: &str, params: &Value) -> Signal {
        let decisions = [json!({"decision": "accept"}), json!({"decision": "decline"})];
        let (tool, detail, answers) = match method {
            "item/commandExecution/requestApproval" => (
                "shell",
                params["command"].as_str().map_or_else(|| params.to_string(), str::to_owned),
                decisions,
            ),
            "item/fileChange/requestApproval" => {
                ("edit", self.edits.get(text(&params["itemId"])).cloned().unwrap_or_default(), decisions)
            }
            "item/permissions/requestApproval" => {
                let grant = |permissions| json!({"permissions": permissions, "scope": "turn"});
                let asked = &params["permissions"];
                ("permissions", asked.to_string(), [grant(asked.clone()), grant(json!({}))])
            }
            "mcpServer/elicitation/request" => {
                let answers = [json!({"action": "accept", "content": {}}), json!({"action": "decline"})];
                (text(&params["serverName"]), text(&params["message"]).to_owned(), answers)
            }
            _ => return json::unsupported(id),
        };
        let [allow, deny] = answers.map(|answer| reply(id, answer));
        Signal::Asks(Prompt { key: id.clone(), tool: tool.to_owned(), detail, allow, deny })
    }

    fn message_id(&self) -> String {
        format!("towline-{}", self.said)
    }
}

impl Protocol for Codex {
    fn open(&mut self) -> Vec<Signal> {
        let client = json!({"name": "towline", "version": env!("CARGO_PKG_VERSION")});
        vec![request("initialize", json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}))]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        self.said += 1;
        let turn = json!({
            "threadId": self.thread,
            "input": [{"type": "text", "text": text}],
            "clientUserMessageId": self.message_id(),
            "runtimeWorkspaceRoots": Some(&self.roots).filter(|roots| !roots.is_empty()),
        });
        vec![Signal::Busy, request("turn/start", turn)]
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        json::message(line, |message| match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => vec![self.requested(id, method, &message["params"])],
            (Some(method), None) => self.notified(method, &message["params"]),
            (None, _) => self.replied(message),
        })
    }
}

fn edit(item: &Value) -> String {
    let change = |change: &Value| format!("{}\n{}", text(&change["path"]), text(&change["diff"]));
    Vec::from_iter(list(&item["changes"]).iter().map(change)).join("\n")
}
