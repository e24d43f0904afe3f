//! Chats, terminals and names.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use towline_proto::agents::AgentLaunch;
use towline_proto::records::Usage;
use towline_proto::{Actor, ActorKind, DispatchId, LaunchId, MachineId, Name, Result, RunId, Time};

use super::launches::LaunchRecord;
use super::machines::MachineRecord;
use super::scope::{Cx, digest};
use super::table::{In, Range, Seq, Table};

const ACTORS: Table<ActorRecord> = Table::new("actor");
/// By kind and age.
const BY_KIND: Table<ActorId> = Table::new("actor-kind");
/// By name and machine.
const BY_NAME: Table<ActorId> = Table::new("actor-name");
/// By a digest of each conversation id that its agent has had.
const BY_CONVERSATION: Table<ActorId> = Table::new("actor-conversation");

/// An actor's address, but with a machine's id in place of its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ActorId(String);

impl ActorId {
    pub(super) fn new(actor: &Actor, machine: &MachineId) -> Self {
        Self(match actor {
            Actor::Name(name) => format!("{name}@{machine}"),
            Actor::Chat(id) => format!("session:{id}"),
            Actor::Terminal(id) => id.to_string(),
        })
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for ActorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ActorRecord {
    pub(super) id: ActorId,
    /// Zero until it is first saved.
    seq: Seq,
    pub(super) actor: Actor,
    pub(super) machine: MachineId,
    pub(super) machine_name: Name,
    /// The machine whose call made it.
    pub(super) made_from: MachineId,
    pub(super) created_at: Time,
    pub(super) title: Option<String>,
    pub(super) wake: Option<String>,
    /// Its latest process.
    pub(super) launch: Option<LaunchId>,
    /// The run that it made or used last, anywhere.
    pub(super) current_run: Option<RunId>,
    /// The same in each repository, by [`Caller::project`](super::caller::Caller::project).
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) project_runs: BTreeMap<String, RunId>,
    /// Its latest dispatch, active or not.
    pub(super) dispatch: Option<DispatchId>,
    /// Of the worker that it was started as, or by; 0 for neither.
    pub(super) depth: u32,
    /// `worker-start` started it, so releasing it may close it.
    pub(super) started_as_worker: bool,
    /// Who ran `chat start` for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) starter: Option<ActorId>,
    /// Set if it was started with `--agent`.
    pub(super) agent: Option<AgentLaunch>,
    /// The names of a chat's `--env`, without which it is not resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) variables: Vec<String>,
    /// The agent's own id for its conversation.
    pub(super) conversation: Option<String>,
    /// Of its launches before the latest.
    #[serde(default)]
    pub(super) earlier_usage: Usage,
}

impl ActorRecord {
    pub(super) fn new(actor: Actor, machine: &MachineRecord, now: Time) -> Self {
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

    pub(super) fn usage(&self, latest: Option<&LaunchRecord>) -> Usage {
        self.earlier_usage + latest.map(|launch| launch.usage).unwrap_or_default()
    }

    pub(super) fn address(&self) -> String {
        self.actor.address(&self.machine_name)
    }

    /// A name may call before it has a record.
    pub(super) fn is_saved(&self) -> bool {
        self.seq != Seq(0)
    }

    pub(super) fn save(&mut self, cx: &mut Cx) -> Result<()> {
        if !self.is_saved() {
            self.seq = cx.next_seq()?;
            BY_KIND.put(cx.tx, In(self.actor.kind(), self.seq), &self.id);
            if let Actor::Name(name) = &self.actor {
                BY_NAME.put(cx.tx, In(name, &self.machine), &self.id);
            }
        }
        ACTORS.put(cx.tx, &self.id, self);
        cx.changed(&self.id);
        Ok(())
    }

    /// Takes it out of listings and out of reach. Mail and dispatches keep its address.
    pub(super) fn delete(&self, cx: &mut Cx) -> Result<()> {
        super::loops::restart(cx, &self.id)?;
        cx.live.agenda.holder_changed(&self.id);
        ACTORS.delete(cx.tx, &self.id);
        super::starting::forget(cx, &self.id);
        BY_KIND.delete(cx.tx, In(self.actor.kind(), self.seq));
        if let Actor::Name(name) = &self.actor {
            BY_NAME.delete(cx.tx, In(name, &self.machine));
        }
        Ok(())
    }
}

pub(super) fn get(cx: &Cx, id: &ActorId) -> Result<Option<ActorRecord>> {
    ACTORS.get_often(cx.tx, id)
}

/// A chat or a terminal, whose id is the same on every machine.
pub(super) fn launched(cx: &Cx, actor: &Actor) -> Result<Option<ActorRecord>> {
    get(cx, &ActorId::new(actor, &MachineId::default()))
}

/// Those with this name, on any machine.
pub(super) fn named(cx: &Cx, name: &Name) -> Result<Vec<ActorRecord>> {
    BY_NAME.within(name).all(cx.tx)?.iter().map(|id| ACTORS.linked(cx.tx, id)).collect()
}

pub(super) fn of_kind(kind: ActorKind) -> Range<ActorId> {
    BY_KIND.within(kind)
}

pub(super) fn all(cx: &Cx) -> Result<Vec<ActorRecord>> {
    ACTORS.whole().all(cx.tx)
}

pub(super) fn set_conversation(cx: &mut Cx, id: &ActorId, conversation: &str) -> Result<()> {
    let Some(mut actor) = get(cx, id)? else { return Ok(()) };
    BY_CONVERSATION.put(cx.tx, In(&actor.machine, digest(&[conversation])), id);
    actor.conversation = Some(conversation.to_owned());
    actor.save(cx)
}

pub(super) fn with_conversation(
    cx: &Cx,
    machine: &MachineId,
    conversation: &str,
) -> Result<Option<ActorRecord>> {
    let id = BY_CONVERSATION.get(cx.tx, In(machine, digest(&[conversation])))?;
    Ok(id.map(|id| get(cx, &id)).transpose()?.flatten())
}
