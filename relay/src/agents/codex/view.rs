//! What passes between Codex's terminal view and its server. It is a chat's protocol, except that
//! the view picks the thread, starts turns of its own and answers whatever a chat could not.

use serde_json::{Value, json};

use super::protocol::{Codex, OURS};
use crate::agents::driver::{Driver, Prompt, Signal};
use crate::agents::json::{self, addressed, content, text};
use crate::process::AgentPlan;

const PERMISSIONS: [&str; 3] = ["sandbox", "permissions", "approvalPolicy"];

pub(crate) struct CodexView {
    chat: Codex,
    /// Its first prompt is on its way.
    prompted: bool,
    /// The connection whose thread the view shows.
    peer: Option<u64>,
    /// The view's requests for a thread to show, by peer and id.
    opening: Vec<(u64, Value)>,
}

/// Whether the server's message answers the keeper rather than the view.
pub(crate) fn is_ours(message: &Value) -> bool {
    (message["id"] == "turn/start" || text(&message["id"]).starts_with(OURS)) && message["method"].is_null()
}

impl CodexView {
    pub(crate) fn new(plan: AgentPlan, prompted: bool) -> Self {
        Self { chat: Codex::new(plan), prompted, peer: None, opening: Vec::new() }
    }

    fn view_said(&mut self, peer: u64, mut message: Value) -> Signal {
        match text(&message["method"]) {
            "thread/start" | "thread/resume" | "thread/fork" => {
                self.opening.push((peer, message["id"].clone()));
                // The view knows only the user's file, and would undo the launch's own permissions.
                let is_kept = message["params"]["ephemeral"] != true;
                if let Some(params) = message["params"].as_object_mut().filter(|_| is_kept) {
                    params.retain(|name, _| !PERMISSIONS.contains(&name.as_str()));
                }
            }
            // Its sandbox must be able to write the spool in these turns too.
            "turn/start" if self.peer.is_some() && message["params"]["threadId"] == self.chat.thread => {
                let params = message["params"].as_object_mut().filter(|_| !self.chat.roots.is_empty());
                let roots = params.map(|params| params.entry("runtimeWorkspaceRoots").or_insert(Value::Null));
                match roots {
                    Some(roots @ Value::Null) => *roots = json!(self.chat.roots),
                    // An older view names its own folders each time.
                    Some(Value::Array(roots)) => {
                        let ours = self.chat.plan.reach.writable.iter().map(|folder| json!(folder));
                        roots.extend(Vec::from_iter(ours.filter(|folder| !roots.contains(folder))));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        Signal::Send(addressed(peer, message))
    }

    fn server_said(&mut self, peer: u64, message: &Value) -> Vec<Signal> {
        let (method, item) = (text(&message["method"]), &message["params"]["item"]);
        if method.is_empty() && !is_ours(message) {
            let asked = self.opening.iter().position(|(from, id)| *from == peer && *id == message["id"]);
            let thread = &message["result"]["thread"];
            // It makes titles in threads that are not kept.
            let is_shown = thread["id"].is_string() && thread["ephemeral"] != true;
            return match asked.map(|at| self.opening.remove(at)) {
                Some(_) if is_shown => self.show(peer, &message["result"]),
                _ => Vec::new(),
            };
        }
        if self.peer != Some(peer) {
            return Vec::new();
        }
        let mut signals = self.chat.hear(&message.to_string());
        // The view answers the requests that a chat turns down.
        signals.retain(|signal| !matches!(signal, Signal::Send(reply) if reply["method"].is_null()));
        for signal in &mut signals {
            // A yes or no would leave it without its answers.
            if let (Signal::Asks(prompt), "item/tool/requestUserInput") = (signal, method) {
                (prompt.allow, prompt.deny) = (Value::Null, Value::Null);
            }
        }
        let is_prompt = method == "item/completed" && item["type"] == "userMessage";
        if is_prompt && message["params"]["threadId"] == self.chat.thread {
            self.prompted = false;
            if !signals.iter().any(|signal| matches!(signal, Signal::Taken | Signal::Steered(_))) {
                signals.push(Signal::Typed(content(&item["content"])));
            }
            signals.push(Signal::Conversation(text(&self.chat.thread).to_owned()));
        }
        self.address(signals)
    }

    fn show(&mut self, peer: u64, opened: &Value) -> Vec<Signal> {
        self.peer = Some(peer);
        self.chat.hear(&json!({"id": "thread/start", "result": opened}).to_string());
        let is_busy = self.prompted || opened["thread"]["status"]["type"] == "active";
        vec![Signal::Away, if is_busy { Signal::Busy } else { Signal::Up }]
    }

    fn address(&self, mut signals: Vec<Signal>) -> Vec<Signal> {
        let address =
            |message: &mut Value| *message = addressed(self.peer.unwrap_or_default(), message.take());
        for signal in &mut signals {
            match signal {
                Signal::Send(message) => address(message),
                Signal::Asks(prompt) if !prompt.allow.is_null() => {
                    [&mut prompt.allow, &mut prompt.deny].into_iter().for_each(address)
                }
                _ => {}
            }
        }
        signals
    }
}

impl Driver for CodexView {
    fn open(&mut self) -> Vec<Signal> {
        vec![Signal::Away]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        let signals = self.chat.say(text);
        self.address(signals)
    }

    fn can_steer(&self) -> bool {
        true
    }

    fn steer(&mut self, number: u64, text: &str) -> Vec<Signal> {
        let signals = self.chat.steer(number, text);
        self.address(signals)
    }

    fn interrupt(&mut self, ends_commands: bool) -> Vec<Signal> {
        let signals = self.chat.interrupt(ends_commands);
        self.address(signals)
    }

    fn has_keyboard(&self) -> bool {
        true
    }

    fn answer(&self, prompt: &Prompt, answers: &[String]) -> Value {
        addressed(self.peer.unwrap_or_default(), self.chat.answer(prompt, answers))
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        json::message(line, |heard| {
            let peer = heard["peer"].as_u64().unwrap_or_default();
            match (heard.get("view"), heard.get("server")) {
                (Some(message), _) => vec![self.view_said(peer, message.clone())],
                (_, Some(message)) => self.server_said(peer, message),
                _ => Vec::from_iter(self.peer.take_if(|shown| *shown == peer).map(|_| Signal::Away)),
            }
        })
    }
}
