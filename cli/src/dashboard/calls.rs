//! The verbs that the page may call. The host judges each as it would the command.

use std::path::{Path, PathBuf};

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
    /// The folder of this machine that the call is made in.
    folder: Option<PathBuf>,
}

pub(super) fn make(client: Client, body: &[u8]) -> Result<Value> {
    let asked: Asked = serde_json::from_slice(body).map_err(|cause| Error::invalid(cause.to_string()))?;
    let client = &client.inside(asked.folder.as_deref().map(real_folder).transpose()?);
    macro_rules! one_of {
        ($($call:ident),*) => {
            match asked.verb.as_str() {
                $($call::VERB => typed::<$call>(client, asked),)*
                verb => Err(Error::forbidden(format!("the dashboard does not offer the verb {verb:.60?}"))),
            }
        };
    }
    let mut result = one_of! {
        Changes, Status, Pending, Explain, Events, RunList, RunShow, TaskList, TaskShow, Ls, Diff, RepoList,
        WorkerList, WorkerShow, WorkerRead, ChatList, ChatRead, ChatVisual, TerminalList, TerminalRead,
        Do, Revise, Land, Retry, DropTask, Steer, Interrupt, Resume,
        Reply, GateResolve, ChatApprove, ChatDeny, RunUse, CommentIssue, CommentPr,
        ChatSend, TerminalSend, TerminalAttach, WorkerStop, ChatClose, TerminalClose
    }?;
    let Some(said) = result.get_mut("transcript").filter(|it| it.is_object()) else { return Ok(result) };
    for turn in said["messages"].as_array_mut().into_iter().flatten() {
        let text = turn["text"].as_str().unwrap_or_default();
        turn["parts"] = match turn["role"].as_str() {
            Some("assistant") => json!(transcript::reply(text)),
            Some("user") => json!([transcript::Part::Html(transcript::html(text))]),
            _ => continue,
        };
    }
    said["unfinishedHtml"] = json!(said["unfinished"].as_str().map(transcript::html));
    Ok(result)
}

fn real_folder(folder: &Path) -> Result<PathBuf> {
    if !folder.is_absolute() {
        return Err(Error::invalid(format!("{:?} is not a whole path, from the root", folder.display())));
    }
    towline_relay::real_path(folder).map_err(Error::io(format!("cannot find {}", folder.display())))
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
