//! The verbs that the page may call. The host judges each as it would the command.

use serde::Deserialize;
use serde_json::{Value, json};
use towline_proto::calls::*;
use towline_proto::{Error, Result};

use super::transcript;
use crate::client::Deadline;
use crate::client::{Checked, Client, RequestId};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    verb: String,
    arguments: Value,
    /// The retry key of a change.
    key: Option<String>,
}

pub(super) fn make(client: &Client, body: &[u8]) -> Result<Value> {
    let asked: Asked = serde_json::from_slice(body).map_err(|cause| Error::invalid(cause.to_string()))?;
    macro_rules! one_of {
        ($($call:ident),*) => {
            match asked.verb.as_str() {
                $($call::VERB => typed::<$call>(client, asked),)*
                verb => Err(Error::forbidden(format!("the dashboard does not offer the verb {verb:.60?}"))),
            }
        };
    }
    let mut result = one_of! {
        Changes, Status, Pending, Explain, Events, RunList, RunShow, TaskList, WorkerList, WorkerShow, WorkerRead,
        ChatList, ChatRead, ChatVisual, TerminalList, TerminalRead,
        Reply, GateResolve, ChatApprove, ChatDeny, RunUse, CommentIssue, CommentPr,
        ChatSend, TerminalSend, WorkerStop, ChatClose, TerminalClose
    }?;
    for turn in result.pointer_mut("/transcript/messages").and_then(Value::as_array_mut).into_iter().flatten()
    {
        let text = turn["text"].as_str().unwrap_or_default();
        turn["parts"] = match turn["role"].as_str() {
            Some("assistant") => json!(transcript::reply(text)),
            Some("user") => json!([transcript::Part::Html(transcript::html(text))]),
            _ => continue,
        };
    }
    Ok(result)
}

fn typed<C: Checked>(client: &Client, Asked { arguments, key, .. }: Asked) -> Result<Value> {
    let call: C =
        serde_path_to_error::deserialize(arguments).map_err(|cause| Error::invalid(cause.to_string()))?;
    let answer = match C::EFFECT {
        // One try, as a wait that can be hung up on. The page rides through outages itself.
        Effect::Read => client.persist(Deadline::after(0), |_| call.clone()),
        _ => client.call(&call, &key.map_or_else(|| Ok(RequestId::fresh()), |key| RequestId::chosen(&key))?),
    };
    Ok(answer?.json)
}
