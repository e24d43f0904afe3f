//! Reading agents' JSON loosely: each release of theirs adds messages and fields.

use serde_json::{Value, json};
use towline_proto::agents::AgentQuestion;
use towline_proto::records::{Role, Usage};

use super::driver::Signal;

/// Gives a message to `hear`. Any other line, such as a wrapper's banner, goes in the transcript.
pub(crate) fn message(line: &str, hear: impl FnOnce(&Value) -> Vec<Signal>) -> Vec<Signal> {
    match serde_json::from_str(line) {
        Ok(message @ Value::Object(_)) => hear(&message),
        _ => vec![Signal::Record(Role::System, line.to_owned())],
    }
}

/// Empty unless it is a string.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Content that is either a string or blocks, some of which have text.
pub(crate) fn content(value: &Value) -> String {
    let texts = list(value).iter().map(|block| &block["text"]).chain([value]);
    Vec::from_iter(texts.filter_map(Value::as_str)).join("\n")
}

/// A tool's call for the transcript.
pub(crate) fn call(tool: &str, input: &Value) -> Signal {
    Signal::Record(Role::Tool, format!("{tool}: {}", input["command"].as_str().unwrap_or(&input.to_string())))
}

/// Each of input, cached input and output is the sum of the fields named for it.
pub(crate) fn used(counts: &Value, fields: [&[&str]; 3]) -> Usage {
    let sum =
        |names: &[&str]| names.iter().filter_map(|name| counts[name].as_u64()).fold(0, u64::saturating_add);
    let [input_tokens, cached_input_tokens, output_tokens] = fields.map(sum);
    Usage { input_tokens, cached_input_tokens, output_tokens, cost_usd: None }
}

/// For a provider whose input tokens include those that it read from its cache.
pub(crate) fn without_cached(usage: Usage) -> Usage {
    Usage { input_tokens: usage.input_tokens.saturating_sub(usage.cached_input_tokens), ..usage }
}

/// In dollars. The bound keeps any sum of them a number.
pub(crate) fn cost(value: &Value) -> Option<f64> {
    value.as_f64().filter(|cost| (0.0..1e9).contains(cost))
}

/// A line for each of these fields that a request has, under its label.
pub(crate) fn context(request: &Value, fields: &[(&str, &str)]) -> String {
    let line = |(label, field): &(&str, &str)| match &request[field] {
        Value::Null => None,
        Value::String(text) => Some(format!("{label}: {text}")),
        other => Some(format!("{label}: {other}")),
    };
    Vec::from_iter(fields.iter().filter_map(line)).join("\n")
}

/// The `questions` of Claude's or Codex's tool for asking its user.
pub(crate) fn questions(input: &Value) -> Vec<AgentQuestion> {
    let question = |asked: &Value| {
        let (mut words, options) = (text(&asked["question"]).to_owned(), list(&asked["options"]));
        for option in options.iter().filter(|option| !text(&option["description"]).is_empty()) {
            words += &format!("\n- {}: {}", text(&option["label"]), text(&option["description"]));
        }
        if asked["multiSelect"] == true {
            words += "\nThe answer may name several, with commas between them.";
        }
        AgentQuestion {
            text: words,
            options: options.iter().map(|it| text(&it["label"]).to_owned()).collect(),
        }
    };
    list(&input["questions"]).iter().map(question).collect()
}

/// A JSON-RPC request. Each method is asked once at a time, so its name serves as the id.
pub(crate) fn request(method: &str, params: impl serde::Serialize) -> Signal {
    Signal::Send(json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}))
}

pub(crate) fn reply(id: &Value, result: impl serde::Serialize) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

/// An agent waits for ever for a request that is ignored.
pub(crate) fn unsupported(id: &Value) -> Signal {
    let error = json!({"code": -32601, "message": "Towline does not offer this"});
    Signal::Send(json!({"jsonrpc": "2.0", "id": id, "error": error}))
}

/// The message of a JSON-RPC reply that is an error.
pub(crate) fn error(reply: &Value) -> Option<String> {
    let error = reply.get("error").filter(|error| !error.is_null())?;
    Some(match &error["data"] {
        Value::Null => text(&error["message"]).to_owned(),
        data => format!("{}: {data}", text(&error["message"])),
    })
}

pub(crate) fn addressed(peer: u64, message: Value) -> Value {
    json!({"to": peer, "message": message})
}
