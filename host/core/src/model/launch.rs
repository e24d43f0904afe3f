//! Processes, as far as the host knows of them.

use serde::{Deserialize, Serialize};
use towline_proto::budget::{AccountFault, LaunchBudget, Pause};
use towline_proto::calls::Warning;
use towline_proto::records::{Activity, Approval, Mode, ProcessStatus, Usage};
use towline_proto::work::Exit;
use towline_proto::{DispatchId, LaunchId, MachineId, MessageId, Time, limits};

use super::actor::{ActorId, ActorRecord};
use super::repo::LaunchWorktree;
use crate::kv::Seq;

impl ActorRecord {
    pub(crate) fn usage(&self, latest: Option<&LaunchRecord>) -> Usage {
        self.earlier_usage + latest.map(|launch| launch.usage).unwrap_or_default()
    }
}

/// A prompt that waits for the answers to these questions.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub(crate) id: String,
    pub(crate) questions: Vec<MessageId>,
    /// They are on their way to the agent, and so out of its mailbox.
    pub(crate) answered: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Prompt {
    pub(crate) seq: Seq,
    /// The agent's own.
    pub(crate) id: String,
    pub(crate) tool: String,
    pub(crate) detail: String,
    pub(crate) answerable: bool,
    pub(crate) at: Time,
    /// The mail that told of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) notice: Option<MessageId>,
}

impl Prompt {
    /// Unlike the agent's own id, it is never used twice, so an answer cannot land on a later prompt.
    pub(crate) fn public_id(&self) -> String {
        format!("approval_{:x}", self.seq.0)
    }

    /// By its keeper, which says how much is missing, or by a host of version 1.
    fn is_cut(&self) -> bool {
        let missing = self.detail.rsplit_once("… (").and_then(|(_, end)| end.strip_suffix(" more bytes)"));
        missing.is_some_and(|count| count.parse::<u64>().is_ok())
            || self.detail.len() > limits::PROMPT
            || self.detail.strip_suffix('…').is_some_and(|kept| kept.chars().count() == 8000)
    }

    pub(crate) fn view(&self, actor: &ActorRecord) -> Approval {
        Approval {
            id: self.public_id(),
            address: actor.address(),
            machine: actor.machine_name.clone(),
            dispatch_id: actor.dispatch.clone(),
            tool: self.tool.clone(),
            detail: self.detail.clone(),
            is_cut: self.is_cut(),
            answerable: self.answerable,
            created_at: self.at,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LaunchRecord {
    pub(crate) id: LaunchId,
    pub(crate) actor: ActorId,
    pub(crate) machine: MachineId,
    pub(crate) mode: Mode,
    pub(crate) status: ProcessStatus,
    pub(crate) secret_hash: Option<String>,
    /// The relay's records that announced it. A relay that has lost them cannot vouch for it.
    pub(crate) outbox: Option<String>,
    pub(crate) pid: Option<u32>,
    /// As its machine found them.
    pub(crate) program: Option<String>,
    pub(crate) cwd: Option<String>,
    pub(crate) activity: Activity,
    pub(crate) stop_ordered: bool,
    pub(crate) exit: Option<Exit>,
    /// Why it never ran.
    pub(crate) failure: Option<String>,
    #[serde(default)]
    pub(crate) usage: Usage,
    #[serde(default)]
    pub(crate) prompts: Vec<Prompt>,
    /// Prompts of the agent's that were passed on as questions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) asked: Vec<Asked>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) ended_a_turn: bool,
    /// Its keeper can tell whether mail got to the model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) confirms: bool,
    #[serde(rename = "pause", default, skip_serializing_if = "Option::is_none")]
    pub(crate) idle_turn: Option<IdleTurn>,
    #[serde(default, skip_serializing_if = "LaunchControl::is_default")]
    pub(crate) control: LaunchControl,
    /// Turns with mail in a row that its agent did not take.
    #[serde(default)]
    pub(crate) refused_offers: u32,
    /// It is being stopped so that this launch can show its chat in a terminal.
    pub(crate) gives_way_to: Option<LaunchId>,
    #[serde(rename = "offshoot")]
    pub(crate) new_worktree: Option<LaunchWorktree>,
    /// What its machine said that its place lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) warnings: Vec<Warning>,
    /// From when its output is kept. A launch that ended in version 1 gets one when retention first meets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ended_at: Option<Time>,
    /// Its machine has been told to delete its folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_freed: bool,
}

/// What its keeper can do to it, and has done.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LaunchControl {
    pub(crate) can_pause: bool,
    pub(crate) can_steer: bool,
    /// As it was last ordered.
    pub(crate) budget: LaunchBudget,
    pub(crate) worked_ms: u64,
    pub(crate) pause: Option<Pause>,
    /// An interrupt has been ordered, and not yet confirmed.
    pub(crate) is_interrupting: bool,
    /// Why its last turn failed, if a person must mend that.
    pub(crate) fault: Option<AccountFault>,
}

impl LaunchControl {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl LaunchRecord {
    pub(crate) fn pause(&self) -> Option<Pause> {
        self.control.pause.filter(|_| !self.has_ended())
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.status == ProcessStatus::Exited
    }

    /// As last heard: mail for it waits in an order if its machine is away.
    pub(crate) fn is_idle(&self) -> bool {
        self.status == ProcessStatus::Running && self.activity == Activity::Done && self.prompts.is_empty()
    }

    /// Whether only a new turn gets anything to its model. A program that has none is always idle.
    pub(crate) fn is_between_turns(&self) -> bool {
        (self.ended_a_turn || self.usage != Usage::default()) && self.is_idle()
    }
}

/// A turn has ended with this dispatch open, and nobody has been told.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct IdleTurn {
    pub(crate) dispatch: DispatchId,
    /// Until when its work in the background may yet wake it.
    pub(crate) background_until: Option<Time>,
}
