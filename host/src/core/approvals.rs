//! Permission prompts that agents wait at.

use serde::{Deserialize, Serialize};
use towline_proto::records::Approval;
use towline_proto::{Result, Time};

use super::actors::ActorRecord;
use super::launches::LaunchRecord;
use super::questions::{OPEN, Open};
use super::scope::{Cx, clipped};
use super::table::Seq;

/// More than an agent has open at once; it bounds what a relay can make the host keep.
const MOST: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Prompt {
    pub(super) seq: Seq,
    /// The agent's own.
    pub(super) id: String,
    tool: String,
    detail: String,
    pub(super) answerable: bool,
    pub(super) at: Time,
}

impl Prompt {
    /// Unlike the agent's own id, it is never used twice, so an answer cannot land on a later prompt.
    pub(super) fn public_id(&self) -> String {
        format!("approval_{:x}", self.seq.0)
    }

    pub(super) fn view(&self, actor: &ActorRecord) -> Approval {
        Approval {
            id: self.public_id(),
            address: actor.address(),
            machine: actor.machine_name.clone(),
            dispatch_id: actor.dispatch.clone(),
            tool: self.tool.clone(),
            detail: self.detail.clone(),
            answerable: self.answerable,
            created_at: self.at,
        }
    }
}

pub(super) fn open(
    cx: &mut Cx,
    launch: &mut LaunchRecord,
    id: &str,
    tool: &str,
    detail: &str,
    answerable: bool,
) -> Result<()> {
    let id = clipped(id, 256);
    if launch.prompts.len() < MOST && launch.prompts.iter().all(|prompt| prompt.id != id) {
        let seq = cx.next_seq()?;
        OPEN.put(cx.tx, seq, &Open::Approval(launch.id.clone(), seq));
        launch.prompts.push(Prompt {
            seq,
            id,
            tool: clipped(tool, 200),
            detail: clipped(detail, 8000),
            answerable,
            at: cx.now,
        });
    }
    Ok(())
}

/// Closes the prompt with this id of the agent's, or with none all of them.
pub(super) fn close(cx: &mut Cx, launch: &mut LaunchRecord, id: Option<&str>) {
    for prompt in launch.prompts.extract_if(.., |prompt| id.is_none_or(|id| prompt.id == id)) {
        OPEN.delete(cx.tx, prompt.seq);
    }
}
