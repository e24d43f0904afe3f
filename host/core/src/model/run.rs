//! Runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_proto::calls::RunRole;
use towline_proto::{Code, Error, MachineId, Result, RunId};

use super::actor::ActorId;
use super::member::MemberId;
use crate::kv::Seq;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub(crate) id: RunId,
    pub(crate) seq: Seq,
    pub(crate) owner: MemberId,
    pub(crate) made_on: MachineId,
    pub(crate) coordinator: ActorId,
    pub(crate) coordinator_handle: String,
    pub(crate) generation: u64,
    pub(crate) created_at: towline_proto::Time,
    pub(crate) updated_at: towline_proto::Time,
    pub(crate) closed_at: Option<towline_proto::Time>,
    pub(crate) outcome: Option<String>,
    #[serde(default)]
    pub(crate) shares: BTreeMap<MemberId, RunRole>,
    /// The repository in which it was made, or else in which it first got a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) project: Option<String>,
}

impl RunRecord {
    pub(crate) fn require_open(&self) -> Result<()> {
        match self.closed_at {
            None => Ok(()),
            Some(at) => Err(Error::new(Code::RunClosed, format!("{} was closed at {at}", self.id))
                .next("towline run-create --objective TEXT")),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunWatch {
    pub(crate) run: RunId,
    pub(crate) told_of_stall: bool,
}
