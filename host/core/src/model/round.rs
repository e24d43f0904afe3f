//! A task's rounds, and what its worker is told between them.

use serde::{Deserialize, Serialize};
use towline_proto::records::Evidence;
use towline_proto::transfer::Commit;
use towline_proto::{DispatchId, MachineId, MessageId};

use super::review::VerdictRecord;

/// One accepted report.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) dispatch: DispatchId,
    pub(crate) result: Option<RoundResult>,
    /// The subject and body of a worker's own report of success, for the commit's message. A repair has none.
    pub(crate) account: Option<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) report: Option<MessageId>,
    /// The last one on its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) verdict: Option<VerdictRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RoundResult {
    pub(crate) machine: MachineId,
    pub(crate) repo: String,
    pub(crate) commit: Commit,
    pub(crate) base: Option<Commit>,
    pub(crate) round_base: Option<Commit>,
}

impl RoundResult {
    pub(crate) fn of(machine: &MachineId, evidence: &Evidence) -> Option<Self> {
        let commit = |id: Option<&str>| id?.to_owned().try_into().ok();
        Some(Self {
            machine: machine.clone(),
            repo: evidence.repo.clone()?,
            commit: commit(evidence.result())?,
            base: commit(evidence.base.as_deref()),
            round_base: commit(evidence.round_base.as_deref()),
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Feedback {
    /// The round that it is for.
    pub(crate) round: u32,
    pub(crate) text: String,
    /// From a landing. It holds only until a success.
    pub(crate) is_repair: bool,
}
