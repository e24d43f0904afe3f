//! How each provider's API spells a conversation and an answer.

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub(super) enum Api {
    Anthropic,
    Responses,
    Gemini,
}

/// What matters of a conversation's entry.
pub(super) enum Item {
    Prompt(String),
    Call,
    /// The model's text, which ends a turn.
    Answer,
}

pub(super) enum Step {
    Run(String),
    Call((String, Value)),
    Tool((String, Value)),
    Say,
}

const INPUT_TOKENS: u64 = 100;
const OUTPUT_TOKENS: u64 = 7;

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Api {
    pub(super) fn at(path: &str) -> Option<Self> {
        match path.split('?').next()? {
            "/v1/messages" => Some(Self::Anthropic),
            "/v1/responses" => Some(Self::Responses),
            path => path.ends_with(":streamGenerateContent").then_some(Self::Gemini),
        }
    }

    pub(super) fn items(self, request: &Value) -> Vec<Item> {
        let (entries, parts) = match self {
            Self::Anthropic => ("messages", "content"),
            Self::Responses => ("input", "content"),
            Self::Gemini => ("contents", "parts"),
        };
        let mut items = Vec::new();
        for entry in list(&request[entries]) {
            let is_call = |part: &Value| part["type"] == "tool_use" || part["functionCall"].is_object();
            let parts = &entry[parts];
            if entry["type"] == "function_call" || list(parts).iter().any(is_call) {
                items.push(Item::Call);
            } else if entry["role"] == "assistant" || entry["role"] == "model" {
                items.push(Item::Answer);
            } else {
                let texts = list(parts).iter().map(|part| &part["text"]).chain([parts]);
                items.extend(texts.filter_map(Value::as_str).map(|text| Item::Prompt(text.to_owned())));
            }
        }
        items
    }

    /// The events of a streamed answer. `number` makes its ids unique.
    pub(super) fn answer(self, request: &Value, step: Step, number: usize) -> Vec<Value> {
        match self {
            Self::Anthropic => anthropic(request, step, number),
            Self::Responses => responses(step, number),
            Self::Gemini => gemini(step),
        }
    }
}

fn anthropic(request: &Value, step: Step, number: usize) -> Vec<Value> {
    let shell =
        if list(&request["tools"]).iter().any(|tool| tool["name"] == "bash") { "bash" } else { "Bash" };
    let tool = match step {
        Step::Run(command) => Some((shell.to_owned(), json!({"command": command}))),
        Step::Call((name, input)) => Some((format!("mcp__towline__{name}"), input)),
        Step::Tool(tool) => Some(tool),
        Step::Say => None,
    };
    let (block, delta, reason) = match tool {
        Some((name, input)) => (
            json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        None => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": "done"}), "end_turn")
        }
    };
    let message = json!({
        "id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": request["model"],
        "content": [], "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0},
    });
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}),
        json!({"type": "message_stop"}),
    ]
}

fn responses(step: Step, number: usize) -> Vec<Value> {
    let call = |namespace: Option<&str>, name: &str, input: Value| {
        json!({
            "type": "function_call", "call_id": format!("call_{number}"), "namespace": namespace,
            "name": name, "arguments": input.to_string(),
        })
    };
    let item = match step {
        Step::Run(command) => call(None, "exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
        Step::Call((name, input)) => call(Some("mcp__towline"), &name, input),
        Step::Tool((name, input)) => call(None, &name, input),
        Step::Say => json!({
            "type": "message", "role": "assistant", "id": format!("msg_{number}"),
            "content": [{"type": "output_text", "text": "done"}],
        }),
    };
    let id = format!("resp_{number}");
    let total = INPUT_TOKENS + OUTPUT_TOKENS;
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": total});
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ]
}

fn gemini(step: Step) -> Vec<Value> {
    let call = |name: &str, input: Value| json!({"functionCall": {"name": name, "args": input}});
    let part = match step {
        Step::Run(command) => call("run_shell_command", json!({"command": command})),
        Step::Call((name, input)) => call(&format!("mcp_towline_{name}"), input),
        Step::Tool((name, input)) => call(&name, input),
        Step::Say => json!({"text": "done"}),
    };
    vec![json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS},
    })]
}
