//! Claude Code's stream-json.

use serde_json::{Value, json};
use towline_proto::records::Role;

use super::usage::Meter;
use crate::agents::json::{self, content, list, text};
use crate::agents::rules::{self, Verdict};
use crate::agents::turns::{Driver, Failure, Prompt, Signal};

/// Its tool for asking its user.
pub(crate) const QUESTION: &str = "AskUserQuestion";

pub(crate) struct Claude {
    /// Counts on from a random number, since Claude drops a message whose id it has seen.
    next_id: u128,
    /// The id of the message that it has yet to take in.
    waiting: Option<String>,
    error: Option<String>,
    resumes: bool,
    meter: Meter,
    has_background: bool,
}

impl Claude {
    pub(crate) fn new(random: u128, resumes: bool) -> Self {
        let meter = Meter::default();
        Self { next_id: random, waiting: None, error: None, resumes, meter, has_background: false }
    }

    fn heard(&mut self, message: &Value) -> Vec<Signal> {
        let is_ours = |id: &Value| self.waiting.as_deref() == Some(text(id));
        let conversation = message["session_id"].as_str().map(|id| Signal::Conversation(id.to_owned()));
        match (text(&message["type"]), text(&message["subtype"]), text(&message["state"])) {
            ("control_response", ..) if message["response"]["request_id"] == "initialize" => {
                match message["response"]["error"].as_str() {
                    Some(error) => vec![Signal::Failed(Failure::Refused(error.to_owned()))],
                    None if self.resumes => vec![Signal::Send(control("get_usage", json!({})))],
                    None => vec![Signal::Up, Signal::Confirms],
                }
            }
            ("control_response", ..) if message["response"]["request_id"] == "get_usage" => {
                self.meter.resume(&message["response"]["response"]["session"]);
                vec![Signal::Up, Signal::Confirms]
            }
            ("conversation_reset", ..) => {
                self.meter.cleared();
                Vec::new()
            }
            ("system", "background_tasks_changed", _) => {
                self.has_background = !list(&message["tasks"]).is_empty();
                Vec::new()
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
            (kind @ ("user" | "assistant"), ..) => {
                let (is_said, said) = (kind == "assistant", &message["message"]);
                let used = is_said.then(|| Signal::UsedInAll(self.meter.answer(said)));
                // What a subagent says and sees is not in the conversation.
                let own = list(&said["content"]).iter().filter(|_| message["parent_tool_use_id"].is_null());
                own.flat_map(|part| block(part, is_said)).chain(used).collect()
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
        failure.into_iter().chain([Signal::UsedInAll(self.meter.result(result))]).collect()
    }
}

impl Driver for Claude {
    fn open(&mut self) -> Vec<Signal> {
        let hooks = json!({"PreToolUse": [{"matcher": "Bash", "hookCallbackIds": ["towline"]}]});
        vec![Signal::Send(control("initialize", json!({"hooks": hooks})))]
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

    fn answer(&self, prompt: &Prompt, answers: &[String]) -> Value {
        let mut allow = prompt.allow.clone();
        allow["response"]["response"]["updatedInput"] = answered(&prompt.form, answers);
        allow
    }

    fn interrupt(&mut self) -> Option<Value> {
        Some(control("interrupt", json!({})))
    }

    fn has_background(&self) -> bool {
        self.has_background
    }
}

/// Each kind is asked once at a time, so its name serves as the id.
fn control(subtype: &str, mut request: Value) -> Value {
    request["subtype"] = subtype.into();
    json!({"type": "control_request", "request_id": subtype, "request": request})
}

fn block(block: &Value, is_said: bool) -> Vec<Signal> {
    match text(&block["type"]) {
        "text" if is_said => vec![Signal::Record(Role::Assistant, text(&block["text"]).to_owned())],
        "tool_use" => vec![Signal::Calls, json::call(text(&block["name"]), &block["input"])],
        "tool_result" => {
            let result = content(&block["content"]);
            vec![Signal::Given(result.clone()), Signal::Record(Role::Tool, result)]
        }
        _ => Vec::new(),
    }
}

/// A prompt with no way to answer it yet. The approver must see all that is asked for.
pub(crate) fn prompt(key: Value, tool: &str, input: &Value, request: &Value) -> Prompt {
    let is_plain = tool == "Bash" && input["dangerouslyDisableSandbox"] != true;
    let detail = if is_plain { text(&input["command"]).to_owned() } else { input.to_string() };
    let of_request = [("Why it asks", "decision_reason"), ("Path", "blocked_path"), ("Folder", "cwd")];
    let of_input = [("Purpose", "description"), ("In the background", "run_in_background")];
    let lines =
        [json::context(request, &of_request), json::context(input, if is_plain { &of_input } else { &[] })];
    let prompt =
        Prompt { context: lines.join("\n").trim().to_owned(), ..Prompt::at_terminal(key, tool, detail) };
    if tool == QUESTION {
        Prompt { questions: json::questions(input), form: input.clone(), ..prompt }
    } else {
        prompt
    }
}

/// The input of [`QUESTION`] with its answers, which is how it is allowed.
pub(crate) fn answered(input: &Value, answers: &[String]) -> Value {
    let questions = list(&input["questions"]).iter().map(|asked| text(&asked["question"]));
    let mut input = input.as_object().cloned().unwrap_or_default();
    input.insert("answers".into(), questions.zip(answers.iter().map(String::as_str)).collect());
    input.into()
}

/// What the hook before a shell command answers. Claude's rule for Towline's verbs would otherwise prompt
/// for a long text, and let any file be read.
pub(crate) fn before_command(event: &Value) -> Value {
    let mut input = event["tool_input"].clone();
    let mut output = match rules::judge(text(&input["command"])) {
        Verdict::Plain if input["dangerouslyDisableSandbox"] != true => {
            json!({"permissionDecision": "allow"})
        }
        Verdict::Reads(command) => {
            input["command"] = command.into();
            json!({"updatedInput": input})
        }
        Verdict::Unclear if event["permission_mode"] != "bypassPermissions" => json!({
            "permissionDecision": "ask",
            "permissionDecisionReason": "It does not show which files Towline would read and send",
        }),
        _ => return json!({}),
    };
    output["hookEventName"] = "PreToolUse".into();
    json!({"hookSpecificOutput": output})
}

fn requested(id: &Value, request: &Value) -> Signal {
    let respond = |response| json!({"type": "control_response", "response": response});
    let answer = |answer| respond(json!({"subtype": "success", "request_id": id, "response": answer}));
    let input = &request["input"];
    match text(&request["subtype"]) {
        "can_use_tool" => Signal::Asks(Box::new(Prompt {
            allow: answer(json!({"behavior": "allow", "updatedInput": input})),
            deny: answer(json!({"behavior": "deny", "message": "This was denied."})),
            ..prompt(id.clone(), text(&request["tool_name"]), input, request)
        })),
        "hook_callback" => Signal::Send(answer(before_command(input))),
        _ => Signal::Send(respond(
            json!({"subtype": "error", "request_id": id, "error": "Towline does not offer this"}),
        )),
    }
}
