//! Claude's hooks, and the Pi extension that speaks as they do. One hook at a time waits in the
//! background, and mail is the answer that it gets.

use serde_json::{Value, json};
use towline_proto::records::Role;

use super::claude::{protocol, usage};
use super::driver::{Driver, Prompt, Signal};
use super::json::{self, addressed, text};
use super::quota::Refusal;

/// Their prompts want more than a yes or no.
const QUESTIONS: [&str; 2] = [protocol::QUESTION, "ExitPlanMode"];
pub(crate) const DIALOG: &str = "a dialog";

/// Claude gives its model only the start of a hook's text that has more characters.
const LONGEST_STEER: usize = 10_000;

#[derive(Default)]
pub(crate) struct Hooks {
    waiter: Option<u64>,
    stage: Stage,
    /// The last line of the text that it has yet to take in.
    mark: Option<String>,
    said: u64,
    /// By their numbers. They go with the next result of a tool.
    steers: Vec<(u64, String)>,
    asking: Vec<Asking>,
    /// It shows a dialog that no hook told of.
    in_dialog: bool,
    has_background: bool,
}

/// The hook of an open prompt.
struct Asking {
    peer: u64,
    at: u64,
    input: Value,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Resting,
    /// A prompt is on its way to it.
    Prompted,
    Working {
        since: u64,
    },
    /// With its provider's error. It is not idle until it can be woken.
    Stopped(Option<String>),
}

fn release(peer: u64) -> Signal {
    Signal::Send(addressed(peer, json!({})))
}

impl Hooks {
    pub(crate) fn new(prompted: bool) -> Self {
        Self { stage: if prompted { Stage::Prompted } else { Stage::Resting }, ..Self::default() }
    }

    fn called(&mut self, peer: u64, call: &Value) -> Vec<Signal> {
        if call["wait"] == true {
            return Vec::from_iter(self.waiter.replace(peer).map(release));
        }
        let (event, at) = (&call["event"], call["at"].as_u64().unwrap_or_default());
        let mut signals = match text(&event["hook_event_name"]) {
            "PermissionRequest" => {
                self.asking.push(Asking { peer, at, input: event["tool_input"].clone() });
                return vec![Signal::Asks(Box::new(prompt(peer, event)))];
            }
            "PreToolUse" => {
                let answer = Signal::Send(addressed(peer, json!({"print": protocol::before_command(event)})));
                return event["agent_id"]
                    .is_null()
                    .then_some(Signal::Calls)
                    .into_iter()
                    .chain([answer])
                    .collect();
            }
            // A subagent may work on while the conversation rests.
            _ if event["agent_id"].is_string() => Vec::new(),
            "UserPromptSubmit" => {
                self.stage = Stage::Working { since: at };
                let said = text(&event["prompt"]);
                let is_ours = self.mark.take_if(|mark| said.contains(&*mark)).is_some();
                let taken = if is_ours { Signal::Taken } else { Signal::Typed(said.to_owned()) };
                vec![
                    Signal::Conversation(text(&event["session_id"]).to_owned()),
                    Signal::Busy,
                    taken,
                    Signal::Confirms,
                ]
            }
            // Another hook may have refused to let the turn end.
            "PostToolUse" | "PostToolUseFailure" => {
                self.stage = Stage::Working { since: at };
                let call = json::call(text(&event["tool_name"]), &event["tool_input"]);
                vec![
                    Signal::Busy,
                    call,
                    Signal::Given(format!("{} {}", event["tool_response"], event["error"])),
                ]
            }
            "PiAnswer" => vec![Signal::Used(super::pi::protocol::used(&event["usage"])), Signal::Calls],
            "PiToolResult" => vec![Signal::Given(text(&event["tool_response"]).to_owned())],
            "Stop" => {
                self.has_background = !json::list(&event["background_tasks"]).is_empty();
                self.stage = Stage::Stopped(None);
                vec![Signal::Record(Role::Assistant, text(&event["last_assistant_message"]).to_owned())]
            }
            "StopFailure" => {
                let words = ["last_assistant_message", "error_details", "error"].map(|field| &event[field]);
                let error = words.into_iter().find_map(Value::as_str).unwrap_or("the turn failed");
                self.stage = Stage::Stopped(Some(error.to_owned()));
                let refusal = Refusal::of_claude(text(&event["error"]), None).or(Refusal::of_text(error));
                Vec::from_iter(refusal.map(Signal::Refused))
            }
            _ => Vec::new(),
        };
        // A tool that has run was allowed, perhaps at the terminal.
        signals.extend(self.withdraw(|asking| asking.input == event["tool_input"]));
        let name = text(&event["hook_event_name"]);
        let has_result = ["PostToolUse", "PostToolUseFailure", "PiToolResult"].contains(&name);
        match self.steers.first().filter(|_| has_result && event["agent_id"].is_null()) {
            Some(_) => signals.extend(self.give_steers(peer, name)),
            None => signals.push(release(peer)),
        }
        signals
    }

    fn give_steers(&mut self, peer: u64, hook: &str) -> Vec<Signal> {
        let (numbers, texts): (Vec<_>, Vec<_>) = self.steers.drain(..).unzip();
        let output =
            json!({"hookSpecificOutput": {"hookEventName": hook, "additionalContext": texts.join("\n")}});
        let answer = Signal::Send(addressed(peer, json!({"print": output})));
        [answer].into_iter().chain(numbers.into_iter().map(Signal::Steered)).collect()
    }

    /// No hook tells of an interrupt, or of a prompt that was answered at the terminal.
    fn seen(&mut self, status: &Value) -> Vec<Signal> {
        let at = status["statusUpdatedAt"].as_u64().unwrap_or_default();
        if status["status"] == "waiting" {
            let is_news =
                status["waitingFor"] == "dialog open" && !std::mem::replace(&mut self.in_dialog, true);
            let dialog =
                Prompt::at_terminal(DIALOG.into(), DIALOG, "It waits at a dialog of its own.".into());
            return Vec::from_iter(is_news.then_some(Signal::Asks(Box::new(dialog))));
        }
        if status["status"] != "busy" && matches!(self.stage, Stage::Working { since } if since < at) {
            self.stage = Stage::Stopped(None);
        }
        let mut signals = self.withdraw(|asking| asking.at < at);
        signals.extend(std::mem::take(&mut self.in_dialog).then(|| Signal::Withdraws(DIALOG.into())));
        signals
    }

    fn withdraw(&mut self, which: impl Fn(&Asking) -> bool) -> Vec<Signal> {
        let closed = self.asking.extract_if(.., |asking| which(asking));
        closed.flat_map(|Asking { peer, .. }| [Signal::Withdraws(peer.into()), release(peer)]).collect()
    }

    fn readiness(&mut self) -> Option<Signal> {
        match (&mut self.stage, self.waiter) {
            (Stage::Resting, Some(_)) => Some(Signal::Up),
            (Stage::Resting, None) => Some(Signal::Away),
            (Stage::Stopped(error), Some(_)) => {
                let error = error.take();
                self.steers.clear();
                (self.stage, self.mark, self.in_dialog) = (Stage::Resting, None, false);
                Some(Signal::Ended(error))
            }
            _ => None,
        }
    }
}

impl Driver for Hooks {
    fn open(&mut self) -> Vec<Signal> {
        vec![Signal::Away]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        let Some(waiter) = self.waiter.take() else { return vec![Signal::Away] };
        self.said += 1;
        // At the end, it also shows that nothing was cut off.
        let mark = format!("(End of Towline message {})", self.said);
        let wake = json!({"wake": format!("{}\n{mark}", text.trim_end())});
        (self.stage, self.mark) = (Stage::Prompted, Some(mark));
        vec![Signal::Busy, Signal::Send(addressed(waiter, wake))]
    }

    fn can_steer(&self) -> bool {
        true
    }

    fn steer(&mut self, number: u64, text: &str) -> Vec<Signal> {
        let waiting: usize = self.steers.iter().map(|(_, text)| text.len() + 1).sum();
        if !matches!(self.stage, Stage::Working { .. }) || waiting + text.len() > LONGEST_STEER {
            return Vec::new();
        }
        self.steers.push((number, text.to_owned()));
        vec![Signal::Busy]
    }

    /// Escape, which means something else between turns.
    fn interrupt(&mut self, _: bool) -> Vec<Signal> {
        self.steers.clear();
        Vec::from_iter(matches!(self.stage, Stage::Working { .. }).then_some(Signal::Press("\x1b")))
    }

    fn has_keyboard(&self) -> bool {
        true
    }

    fn hear(&mut self, line: &str) -> Vec<Signal> {
        let mut signals = json::message(line, |heard| {
            let peer = heard["peer"].as_u64().unwrap_or_default();
            if let Some(call) = heard.get("hook") {
                self.called(peer, call)
            } else if let Some(answers) = heard.get("usage") {
                json::list(answers).iter().map(|counts| Signal::Used(usage::tokens(counts))).collect()
            } else if let Some(status) = heard.get("status") {
                self.seen(status)
            } else {
                self.waiter.take_if(|waiter| *waiter == peer);
                self.withdraw(|asking| asking.peer == peer)
            }
        });
        signals.extend(self.readiness());
        signals
    }

    fn explain(&self, denial: &mut Value, reason: &str) {
        if let Some(message) = denial.pointer_mut("/message/print/hookSpecificOutput/decision/message") {
            *message = reason.into();
        }
    }

    fn answer(&self, prompt: &Prompt, answers: &[String]) -> Value {
        let allow = json!({"behavior": "allow", "updatedInput": protocol::answered(&prompt.form, answers)});
        decision(prompt.key.as_u64().unwrap_or_default(), allow)
    }

    fn has_background(&self) -> bool {
        self.has_background
    }
}

fn decision(peer: u64, decision: Value) -> Value {
    let output = json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}});
    addressed(peer, json!({"print": output}))
}

fn prompt(peer: u64, event: &Value) -> Prompt {
    let tool = text(&event["tool_name"]);
    let answer = |answer| if QUESTIONS.contains(&tool) { Value::Null } else { decision(peer, answer) };
    Prompt {
        allow: answer(json!({"behavior": "allow"})),
        deny: answer(json!({"behavior": "deny", "message": "This was denied."})),
        ..protocol::prompt(peer.into(), tool, &event["tool_input"], event)
    }
}
