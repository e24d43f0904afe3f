//! Chats, terminals and names.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use towline_proto::agents::AgentLaunch;
use towline_proto::records::Usage;
use towline_proto::{Actor, DispatchId, LaunchId, MachineId, Name, RunId, Time};

use super::machine::MachineRecord;
use crate::kv::Seq;

/// An actor's address, but with a machine's id in place of its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ActorId(String);

impl ActorId {
    pub(crate) fn new(actor: &Actor, machine: &MachineId) -> Self {
        Self(match actor {
            Actor::Name(name) => format!("{name}@{machine}"),
            Actor::Chat(id) => format!("session:{id}"),
            Actor::Terminal(id) => id.to_string(),
        })
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for ActorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ActorRecord {
    pub(crate) id: ActorId,
    /// Zero until it is first saved.
    pub(crate) seq: Seq,
    pub(crate) actor: Actor,
    pub(crate) machine: MachineId,
    pub(crate) machine_name: Name,
    /// The machine whose call made it.
    pub(crate) made_from: MachineId,
    pub(crate) created_at: Time,
    pub(crate) title: Option<String>,
    pub(crate) wake: Option<String>,
    /// Its latest process.
    pub(crate) launch: Option<LaunchId>,
    /// The run that it made or used last, anywhere.
    pub(crate) current_run: Option<RunId>,
    /// The same in each repository, by `Caller::project`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) project_runs: BTreeMap<String, RunId>,
    /// Its latest dispatch, active or not.
    pub(crate) dispatch: Option<DispatchId>,
    /// Of the worker that it was started as, or by; 0 for neither.
    pub(crate) depth: u32,
    /// `worker-start` started it, so releasing it may close it.
    pub(crate) started_as_worker: bool,
    /// Who ran `chat start` for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) starter: Option<ActorId>,
    /// Set if it was started with `--agent`.
    pub(crate) agent: Option<AgentLaunch>,
    /// The names of a chat's `--env`, without which it is not resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) variables: Vec<String>,
    /// The agent's own id for its conversation.
    pub(crate) conversation: Option<String>,
    /// Of its launches before the latest.
    #[serde(default)]
    pub(crate) earlier_usage: Usage,
}

impl ActorRecord {
    pub(crate) fn new(actor: Actor, machine: &MachineRecord, now: Time) -> Self {
        Self {
            id: ActorId::new(&actor, &machine.id),
            seq: Seq(0),
            actor,
            machine: machine.id.clone(),
            machine_name: machine.name.clone(),
            made_from: machine.id.clone(),
            created_at: now,
            title: None,
            wake: None,
            launch: None,
            current_run: None,
            project_runs: BTreeMap::new(),
            dispatch: None,
            depth: 0,
            started_as_worker: false,
            starter: None,
            agent: None,
            variables: Vec::new(),
            conversation: None,
            earlier_usage: Usage::default(),
        }
    }

    pub(crate) fn address(&self) -> String {
        self.actor.address(&self.machine_name)
    }

    /// A name may call before it has a record.
    pub(crate) fn is_saved(&self) -> bool {
        self.seq != Seq(0)
    }
}
