//! Claude Code's stream-json.

use serde_json::{Value, json};
use towline_proto::Time;
use towline_proto::records::Role;

use super::usage::Meter;
use crate::agents::driver::{Driver, Failure, Prompt, Signal};
use crate::agents::json::{self, content, list, text};
use crate::agents::quota::{self, Refusal, Window};
use crate::agents::rules::{self, Verdict};

/// Its tool for asking its user.
pub(crate) const QUESTION: &str = "AskUserQuestion";

/// The hook that runs after each step's tools, before the model is called again.
const STEP: &str = "towline-step";

#[derive(Default)]
pub(crate) struct Claude {
    /// Counts on from a random number, since Claude drops a message whose id it has seen.
    next_id: u128,
    /// The messages that it has yet to take in, by their ids, each with the signal that confirms it.
    waiting: Vec<(String, Signal)>,
    error: Option<String>,
    refusal: Option<Refusal>,
    /// When the quota that is spent is reset.
    reset: Option<Time>,
    resumes: bool,
    meter: Meter,
    counts_steps: bool,
    has_background: bool,
}

impl Claude {
    pub(crate) fn new(random: u128, resumes: bool) -> Self {
        Self { next_id: random, resumes, ..Self::default() }
    }

    /// With no priority, a message joins the turn that is running.
    fn send(&mut self, text: &str, priority: Option<&str>, confirmation: Signal) -> Signal {
        self.next_id = self.next_id.wrapping_add(1);
        let hex = format!("{:032x}", self.next_id);
        let id = format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        let mut message = json!({"type": "user", "uuid": id, "message": {"role": "user", "content": text}});
        priority.inspect(|priority| message["priority"] = json!(priority));
        self.waiting.push((id, confirmation));
        Signal::Send(message)
    }

    /// Only Claude's own totals have an answer's output and its cost, so a step waits for those.
    fn stepped(&self, id: &Value) -> Signal {
        if !self.counts_steps {
            return Signal::Send(success(id, json!({})));
        }
        let mut request = control("get_usage", json!({"skip_behaviors": true}));
        request["request_id"] = format!("{STEP} {}", text(id)).into();
        Signal::Send(request)
    }

    fn limits(&mut self, info: &Value) -> Vec<Signal> {
        let resets_at = quota::epoch_seconds(&info["resetsAt"]);
        self.reset = resets_at.filter(|_| info["status"] == "rejected");
        let windows =
            info["unifiedWindows"].as_object().into_iter().flat_map(|all| all.values()).chain([info]);
        let windows = windows.filter_map(|it| {
            let used_percent = (100.0 * it["utilization"].as_f64()?).round();
            Some(Window { used_percent, resets_at: quota::epoch_seconds(&it["resetsAt"]) })
        });
        Vec::from_iter(Window::nearest_to_limit(windows).map(Signal::Quota))
    }

    fn heard(&mut self, message: &Value) -> Vec<Signal> {
        let is_ours = |id: &Value| self.waiting.iter().any(|(ours, _)| id == ours);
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
            ("control_response", ..)
                if let Some((STEP, id)) = text(&message["response"]["request_id"]).split_once(' ') =>
            {
                let used = self.meter.step(&message["response"]["response"]["session"]);
                let [go, stop] = [true, false].map(|goes| success(&id.into(), json!({"continue": goes})));
                vec![Signal::UsedInAll(used), Signal::Step { go, stop }]
            }
            ("control_request", ..) if message["request"]["callback_id"] == STEP => {
                vec![self.stepped(&message["request_id"])]
            }
            ("stream_event", ..) if message["parent_tool_use_id"].is_null() => match &message["event"] {
                // An answer that broke off is begun again.
                event if event["type"] == "message_start" => {
                    vec![Signal::Record(Role::Assistant, String::new())]
                }
                event => {
                    Vec::from_iter(event["delta"]["text"].as_str().map(|it| Signal::Writes(it.to_owned())))
                }
            },
            ("rate_limit_event", ..) => self.limits(&message["rate_limit_info"]),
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
            ("system", "session_state_changed", "idle") if self.waiting.is_empty() => self
                .refusal
                .take()
                .map(Signal::Refused)
                .into_iter()
                .chain([Signal::Ended(self.error.take())])
                .collect(),
            ("user", ..) if is_ours(&message["uuid"]) => self.settled(&message["uuid"], true),
            ("command_lifecycle", _, "queued" | "started") => Vec::new(),
            // A command such as /clear is not played back.
            ("command_lifecycle", _, state) if is_ours(&message["command_uuid"]) => {
                self.settled(&message["command_uuid"], state == "completed")
            }
            (kind @ ("user" | "assistant"), ..) => {
                let (is_said, said) = (kind == "assistant", &message["message"]);
                let used = is_said.then(|| Signal::UsedInAll(self.meter.answer(said)));
                if is_said && message["parent_tool_use_id"].is_null() {
                    self.refusal = Refusal::of_claude(text(&message["error"]), self.reset);
                }
                // What a subagent says and sees is not in the conversation.
                let own = list(&said["content"]).iter().filter(|_| message["parent_tool_use_id"].is_null());
                own.flat_map(|part| block(part, is_said)).chain(used).collect()
            }
            ("result", ..) => self.result(message).into_iter().chain(conversation).collect(),
            _ => Vec::new(),
        }
    }

    fn settled(&mut self, id: &Value, taken: bool) -> Vec<Signal> {
        let settled = self.waiting.extract_if(.., |(ours, _)| id == ours);
        settled.filter(|_| taken).map(|(_, confirmation)| confirmation).collect()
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
        let hooks = json!({
            "PreToolUse": [{"matcher": "Bash", "hookCallbackIds": ["towline"]}],
            "PostToolBatch": [{"hookCallbackIds": [STEP]}],
        });
        vec![Signal::Send(control("initialize", json!({"hooks": hooks})))]
    }

    fn say(&mut self, text: &str) -> Vec<Signal> {
        vec![Signal::Busy, self.send(text, Some("later"), Signal::Taken)]
    }

    fn can_steer(&self) -> bool {
        true
    }

    fn steer(&mut self, number: u64, text: &str) -> Vec<Signal> {
        vec![self.send(text, None, Signal::Steered(number))]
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

    /// Otherwise what waits would start another turn at once.
    fn interrupt(&mut self, _: bool) -> Vec<Signal> {
        vec![Signal::Send(control("interrupt", json!({"cancel_queued": true})))]
    }

    fn count_steps(&mut self, is_limited: bool) -> bool {
        self.counts_steps = is_limited;
        is_limited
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

fn respond(response: &Value) -> Value {
    json!({"type": "control_response", "response": response})
}

fn success(id: &Value, answer: impl serde::Serialize) -> Value {
    respond(&json!({"subtype": "success", "request_id": id, "response": answer}))
}

fn requested(id: &Value, request: &Value) -> Signal {
    let answer = |answer: Value| success(id, answer);
    let input = &request["input"];
    match text(&request["subtype"]) {
        "can_use_tool" => Signal::Asks(Box::new(Prompt {
            allow: answer(json!({"behavior": "allow", "updatedInput": input})),
            deny: answer(json!({"behavior": "deny", "message": "This was denied."})),
            ..prompt(id.clone(), text(&request["tool_name"]), input, request)
        })),
        "hook_callback" => Signal::Send(answer(before_command(input))),
        _ => Signal::Send(respond(
            &json!({"subtype": "error", "request_id": id, "error": "Towline does not offer this"}),
        )),
    }
}
