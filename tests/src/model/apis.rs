//! How each provider's API spells a conversation and an answer.

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Api {
    Anthropic,
    Responses,
    Gemini,
}

/// What matters of a conversation's entry.
pub(super) enum Item {
    Prompt(String),
    Call,
    Search,
    /// A tool's result, as JSON.
    Output(String),
    /// The model's text, which ends a turn.
    Answer,
}

#[derive(Clone)]
pub(super) struct Tool {
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

pub(super) enum Step {
    Call(Tool, Value),
    /// For the tool of this name.
    Search(String),
    Say,
}

/// Of each answer. Anthropic counts the cached ones apart from the input, and the others within it.
const INPUT_TOKENS: u64 = 100;
const CACHED_TOKENS: u64 = 40;
const OUTPUT_TOKENS: u64 = 7;

pub(super) fn list(value: &Value) -> &[Value] {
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
            let is_output =
                |part: &&Value| part["type"] == "tool_result" || part["functionResponse"].is_object();
            let outputs = list(parts).iter().filter(is_output).chain(entry.get("output"));
            items.extend(outputs.map(|output| Item::Output(output.to_string())));
            if entry["type"] == "tool_search_call"
                || list(parts).iter().any(|part| part["name"] == "ToolSearch")
            {
                items.push(Item::Search);
            } else if entry["type"] == "function_call" || list(parts).iter().any(is_call) {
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
    /// The events of a reply up to its words, and the rest.
    pub(super) fn paused_reply(self, request: &Value, number: usize) -> [Vec<Value>; 2] {
        let mut rest = self.answer(request, Step::Say, number);
        let words = match self {
            Self::Anthropic => rest.drain(..3).collect(),
            Self::Responses => {
                let mut item = rest[1]["item"].clone();
                item["content"] = json!([]);
                let added = json!({"type": "response.output_item.added", "item": item});
                vec![rest.remove(0), added, json!({"type": "response.output_text.delta", "delta": "done"})]
            }
            Self::Gemini => {
                let content = rest[0]["candidates"][0]["content"].clone();
                rest[0]["candidates"][0]["content"]["parts"][0]["text"] = json!("");
                vec![json!({"candidates": [{"content": content}]})]
            }
        };
        [words, rest]
    }

    pub(super) fn answer(self, request: &Value, step: Step, number: usize) -> Vec<Value> {
        match self {
            Self::Anthropic => anthropic(request, step, number),
            Self::Responses => responses(step, number),
            Self::Gemini => gemini(step),
        }
    }
}

fn anthropic(request: &Value, step: Step, number: usize) -> Vec<Value> {
    let tool = match step {
        Step::Call(tool, input) => Some((tool.name, input)),
        Step::Search(name) => Some(("ToolSearch".into(), json!({"query": format!("select:{name}")}))),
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
        "content": [], "usage": {"input_tokens": INPUT_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": 0},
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
    let item = match step {
        Step::Call(Tool { namespace, name }, input) => json!({
            "type": "function_call", "call_id": format!("call_{number}"), "namespace": namespace,
            "name": name, "arguments": input.to_string(),
        }),
        Step::Search(name) => json!({
            "type": "tool_search_call", "call_id": format!("call_{number}"), "execution": "client",
            "arguments": {"query": name},
        }),
        Step::Say => json!({
            "type": "message", "role": "assistant", "id": format!("msg_{number}"),
            "content": [{"type": "output_text", "text": "done"}],
        }),
    };
    let id = format!("resp_{number}");
    let input = INPUT_TOKENS + CACHED_TOKENS;
    let usage = json!({
        "input_tokens": input, "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS, "total_tokens": input + OUTPUT_TOKENS,
    });
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ]
}

fn gemini(step: Step) -> Vec<Value> {
    let part = match step {
        Step::Call(tool, input) => json!({"functionCall": {"name": tool.name, "args": input}}),
        Step::Search(_) | Step::Say => json!({"text": "done"}),
    };
    vec![json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS + CACHED_TOKENS, "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
        },
    })]
}
