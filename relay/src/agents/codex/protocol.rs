//! Codex's app-server.

use std::collections::HashMap;

use serde_json::{Value, json};
use towline_proto::records::{Role, Usage};

use crate::agents::driver::{Driver, Failure, Prompt, Signal};
use crate::agents::json::{self, content, list, reply, request, text};
use crate::agents::quota::{self, Refusal, Window};
use crate::agents::tail::Tail;
use crate::process::AgentPlan;

/// What a request for approval may say beside the command or edit.
const CONTEXT: [(&str, &str); 6] = [
    ("Why it asks", "reason"),
    ("Folder", "cwd"),
    ("Network", "networkApprovalContext"),
    ("Permissions", "additionalPermissions"),
    ("Would also write under", "grantRoot"),
    ("Call", "_meta"),
];

/// Starts the id of a steer, and that of each request whose reply does not matter.
pub(crate) const OURS: &str = "towline-";

#[derive(Default)]
pub(crate) struct Codex {
    pub(crate) plan: AgentPlan,
    pub(crate) thread: Value,
    /// The thread's own writable folders, and ours.
    pub(crate) roots: Vec<String>,
    /// Names the last message.
    said: u64,
    in_turn: bool,
    turn: Value,
    /// Codex leaves its commands running when a turn is interrupted.
    ends_commands: bool,
    window: Option<Window>,
    /// The thread's file, unless the server sends its entries: it does only for a thread that we began.
    rollout: Option<Tail>,
    /// Summed in two ways: as each answer comes, which only a new thread tells, and after its tools.
    answered: Usage,
    stepped: Usage,
    /// Each thread's last total, which it repeats whenever its rate limits change.
    totals: HashMap<String, Value>,
    /// What each edit under way would do, by its id: its prompt does not say.
    edits: HashMap<String, String>,
}

impl Codex {
    pub(crate) fn new(plan: AgentPlan) -> Self {
        Self { plan, ..Self::default() }
    }

    fn replied(&mut self, message: &Value) -> Vec<Signal> {
        match (text(&message["id"]), json::error(message)) {
            (id, _) if id.starts_with(OURS) => Vec::new(),
            ("turn/start", error) => Vec::from_iter(error.map(|error| Signal::Ended(Some(error)))),
            ("thread/resume", Some(error)) if error.contains("no rollout found") => {
                vec![Signal::Failed(Failure::Forgotten(error))]
            }
            (_, Some(error)) => vec![Signal::Failed(Failure::Refused(error))],
            // With a sandbox named here and not by a flag, Codex would mark the folder trusted in its config.
            ("initialize", None) => {
                let thread = match &self.plan.conversation {
                    Some(id) => {
                        let mut params = json!({"threadId": id, "excludeTurns": true});
                        // Otherwise it would work in, and could write to, the folders that its file names.
                        if let Some(cwd) = &self.plan.moved_to {
                            (params["cwd"], params["runtimeWorkspaceRoots"]) = (json!(cwd), json!([cwd]));
                        }
                        request("thread/resume", params)
                    }
                    None => request("thread/start", json!({"experimentalRawEvents": true})),
                };
                vec![Signal::Send(json!({"method": "initialized"})), thread]
            }
            ("thread/start" | "thread/resume", None) => {
                self.thread = message["result"]["thread"]["id"].clone();
                self.rollout =
                    message["result"]["thread"]["path"].as_str().map(|path| Tail::from_end(path.into()));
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
            "rawResponse/completed" => {
                self.answered = self.answered + used(&params["usage"]);
                vec![self.used_in_all()]
            }
            "thread/tokenUsage/updated" => {
                let counts = &params["tokenUsage"];
                let before =
                    self.totals.insert(text(&params["threadId"]).to_owned(), counts["total"].clone());
                // A resumed thread repeats its last count before any turn.
                let is_new = before.map_or(self.in_turn, |before| before != counts["total"]);
                self.stepped = self.stepped + if is_new { used(&counts["last"]) } else { Usage::default() };
                vec![self.used_in_all()]
            }
            "account/rateLimits/updated" => {
                let windows = ["primary", "secondary"].into_iter().filter_map(|name| {
                    let window = &params["rateLimits"][name];
                    let resets_at = quota::epoch_seconds(&window["resetsAt"]);
                    Some(Window { used_percent: window["usedPercent"].as_f64()?, resets_at })
                });
                self.window = Window::nearest_to_limit(windows).or(self.window);
                Vec::from_iter(self.window.map(Signal::Quota))
            }
            // Its subagents have threads of their own.
            _ if params["threadId"] != self.thread => Vec::new(),
            "turn/started" => {
                (self.in_turn, self.turn) = (true, params["turn"]["id"].clone());
                vec![Signal::Busy]
            }
            "item/agentMessage/delta" => vec![Signal::Writes(text(&params["delta"]).to_owned())],
            "item/started" if item["type"] == "commandExecution" => vec![json::call("shell", item)],
            "item/started" if item["type"] == "mcpToolCall" => {
                vec![json::call(
                    &format!("{}.{}", text(&item["server"]), text(&item["tool"])),
                    &item["arguments"],
                )]
            }
            "item/completed" => Vec::from_iter(self.completed(item)),
            "rawResponseItem/completed" => {
                self.rollout = None;
                raw(item)
            }
            "turn/completed" => {
                self.edits.clear();
                self.in_turn = false;
                let turn = &params["turn"];
                let error = turn["error"]["message"].as_str().unwrap_or("the turn failed");
                let clean = std::mem::take(&mut self.ends_commands)
                    .then(|| self.request("clean", "thread/backgroundTerminals/clean", json!({})));
                let refused = self.refusal(&turn["error"]["codexErrorInfo"], error).map(Signal::Refused);
                let ended = Signal::Ended((turn["status"] == "failed").then(|| error.to_owned()));
                clean.into_iter().chain(refused).chain([ended]).collect()
            }
            _ => Vec::new(),
        }
    }

    fn refusal(&self, info: &Value, error: &str) -> Option<Refusal> {
        let spent = self.window.filter(|window| window.used_percent >= 100.0);
        match text(info) {
            // It has one name for these two, and for a plan that includes no use of Codex.
            "usageLimitExceeded" if error.contains("usage limit") => {
                Some(Refusal::Limit { until: spent.and_then(|window| window.resets_at) })
            }
            "usageLimitExceeded" => Some(Refusal::BALANCE),
            name if name.ends_with("SpendLimitExceeded") => Some(Refusal::BALANCE),
            "rateLimitExceeded" | "serverOverloaded" => Some(Refusal::LIMIT),
            "unauthorized" => Some(Refusal::LOGIN),
            _ => Refusal::of(info.as_object()?.values().find_map(|it| it["httpStatusCode"].as_u64()), error),
        }
    }

    /// About the thread.
    fn request(&self, name: &str, method: &str, mut params: Value) -> Signal {
        params["threadId"] = self.thread.clone();
        Signal::Send(
            json!({"jsonrpc": "2.0", "id": format!("{OURS}{name}"), "method": method, "params": params}),
        )
    }

    /// What the thread's file has gained. A call that has its result by now says nothing of what came since.
    fn written(&mut self) -> Vec<Signal> {
        let mut signals = Vec::new();
        let Some(rollout) = &mut self.rollout else { return signals };
        rollout.read_on(|entry| {
            for signal in raw(&entry["payload"]).into_iter().filter(|_| entry["type"] == "response_item") {
                signals.retain(|earlier| *earlier != Signal::Calls);
                signals.push(signal);
            }
        });
        signals
    }

    fn used_in_all(&self) -> Signal {
        let tokens = |it: &Usage| {
            it.input_tokens.saturating_add(it.cached_input_tokens).saturating_add(it.output_tokens)
        };
        Signal::UsedInAll(std::cmp::max_by_key(self.answered, self.stepped, tokens))
    }

    fn completed(&self, item: &Value) -> Option<Signal> {
        let output = match text(&item["type"]) {
            // The reply to `turn/start` is no receipt: an interrupt can still drop the message.
            "userMessage" if let Some(number) = text(&item["clientId"]).strip_prefix("towline-steer-") => {
                return number.parse().ok().map(Signal::Steered);
            }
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
            "item/tool/requestUserInput" => return Signal::Asks(Box::new(questions(id, params))),
            _ => return json::unsupported(id),
        };
        let [allow, deny] = answers.map(|answer| reply(id, answer));
        let context = json::context(params, &CONTEXT);
        Signal::Asks(Box::new(Prompt {
            allow,
            deny,
            context,
            ..Prompt::at_terminal(id.clone(), tool, detail)
        }))
    }

    fn message_id(&self) -> String {
        format!("towline-{}", self.said)
    }
}

impl Driver for Codex {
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

    fn answer(&self, prompt: &Prompt, answers: &[String]) -> Value {
        let ids = list(&prompt.form["questions"]).iter().map(|asked| text(&asked["id"]));
        let answers: Value = ids.zip(answers.iter().map(|answer| json!({"answers": [answer]}))).collect();
        reply(&prompt.key, json!({"answers": answers}))
    }

    fn can_steer(&self) -> bool {
        true
    }

    /// Unlike `turn/start`, this fails if the turn has ended meanwhile.
    fn steer(&mut self, number: u64, text: &str) -> Vec<Signal> {
        let (name, input) = (format!("steer-{number}"), json!([{"type": "text", "text": text}]));
        let steer = json!({"expectedTurnId": self.turn, "input": input, "clientUserMessageId": format!("{OURS}{name}")});
        Vec::from_iter(self.in_turn.then(|| self.request(&name, "turn/steer", steer)))
    }

    fn interrupt(&mut self, ends_commands: bool) -> Vec<Signal> {
        self.ends_commands = ends_commands && self.in_turn;
        Vec::from_iter(
            self.in_turn.then(|| self.request("interrupt", "turn/interrupt", json!({"turnId": self.turn}))),
        )
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        json::message(line, |message| match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => vec![self.requested(id, method, &message["params"])],
            (Some(method), None) => {
                let signals = self.notified(method, &message["params"]);
                let written =
                    if method.to_lowercase().ends_with("delta") { Vec::new() } else { self.written() };
                written.into_iter().chain(signals).collect()
            }
            (None, _) => self.replied(message),
        })
    }
}

fn used(counts: &Value) -> Usage {
    json::without_cached(json::used(counts, [&["inputTokens"], &["cachedInputTokens"], &["outputTokens"]]))
}

/// An entry of the conversation as the model is given it, and so after any cut.
fn raw(item: &Value) -> Vec<Signal> {
    match text(&item["type"]) {
        // These only wait on for a command or a script.
        "function_call" if ["write_stdin", "wait"].contains(&text(&item["name"])) => Vec::new(),
        "function_call" | "custom_tool_call" => vec![Signal::Calls],
        "function_call_output" | "custom_tool_call_output" => vec![Signal::Given(content(&item["output"]))],
        _ => vec![Signal::Confirms],
    }
}

/// One for a secret is left to a terminal, since mail is stored.
fn questions(id: &Value, params: &Value) -> Prompt {
    let asked = list(&params["questions"]);
    let detail = Vec::from_iter(asked.iter().map(|asked| text(&asked["question"]))).join("\n");
    let is_secret = asked.iter().any(|asked| asked["isSecret"] == true);
    let none = reply(id, json!({"answers": {}}));
    Prompt {
        questions: if is_secret { Vec::new() } else { json::questions(params) },
        form: params.clone(),
        allow: none.clone(),
        deny: none,
        ..Prompt::at_terminal(id.clone(), "question", detail)
    }
}

fn edit(item: &Value) -> String {
    let change = |change: &Value| format!("{}\n{}", text(&change["path"]), text(&change["diff"]));
    Vec::from_iter(list(&item["changes"]).iter().map(change)).join("\n")
}
