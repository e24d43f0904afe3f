//! Machines, how they are reached, and the members of a team who own them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use towline_proto::calls::MemberRole;
use towline_proto::hosting::Route;
use towline_proto::link::Fingerprint;
use towline_proto::{MachineId, MachineKind, Name, Origin, Time};

use crate::kv::Seq;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListenerSettings {
    pub(crate) address: SocketAddr,
    pub(crate) advertise: String,
    /// The public half's fingerprint; the key itself is in a file.
    pub(crate) key: Fingerprint,
}

/// There is none until another machine than the first has been chosen to be the host.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HostingRecord {
    /// The one that last opened the store.
    pub(crate) machine: MachineId,
    pub(crate) standbys: BTreeSet<MachineId>,
    /// Where other machines listen when they are the host.
    pub(crate) listeners: BTreeMap<MachineId, ListenerSettings>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeyHolder {
    pub(crate) machine: MachineId,
    pub(crate) name: Name,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MachineRecord {
    pub(crate) id: MachineId,
    pub(crate) seq: Seq,
    pub(crate) name: Name,
    pub(crate) kind: MachineKind,
    pub(crate) member: MemberId,
    pub(crate) trusted: bool,
    /// Set if the host dials it.
    pub(crate) route: Option<Route>,
    /// `machine add` has not succeeded yet.
    pub(crate) adding: bool,
    /// Set if it dials the host.
    #[serde(default)]
    pub(crate) joined: Option<Joined>,
    #[serde(default)]
    pub(crate) shared_with: BTreeSet<MemberId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max_workers: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Joined {
    pub(crate) key: Fingerprint,
    pub(crate) role: MemberRole,
    /// As its relay last said. The relay enforces it whatever is stored here.
    pub(crate) accepts_work: bool,
}

impl MachineRecord {
    /// Its member's. Only an admin has machines that did not join.
    pub(crate) fn role(&self) -> MemberRole {
        self.joined.as_ref().map_or(MemberRole::Admin, |joined| joined.role)
    }

    /// Whether it runs what other machines ask for.
    pub(crate) fn accepts_work(&self) -> bool {
        self.joined.as_ref().is_none_or(|joined| joined.accepts_work)
    }

    /// For what the machine itself reports, rather than one of its processes.
    pub(crate) fn origin(&self) -> Origin {
        Origin { machine: self.name.clone(), kind: self.kind, uid: None, pid: None }
    }
}

/// A person with machines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MemberId(String);

impl MemberId {
    /// The owner of the host's machine.
    pub(crate) fn first() -> Self {
        Self("member_0".into())
    }

    pub(crate) fn mint(random: u128) -> Self {
        Self(format!("member_{:016x}", random as u64))
    }
}

impl Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MemberRecord {
    pub(crate) id: MemberId,
    pub(crate) seq: Seq,
    pub(crate) name: Name,
    /// Never changes, so each of their machines keeps a copy.
    pub(crate) role: MemberRole,
    pub(crate) revoked_at: Option<Time>,
}

impl MemberRecord {
    /// The owner of the host's machine, who needs no record until there is a team.
    pub(crate) fn first() -> Self {
        let (id, name) = (MemberId::first(), Name::nearest("admin"));
        Self { id, seq: Seq(0), name, role: MemberRole::Admin, revoked_at: None }
    }
}

/// What the host keeps of a ticket.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) hash: String,
    pub(crate) member: MemberId,
    pub(crate) made_on: MachineId,
    pub(crate) expires_at: Time,
    pub(crate) used: bool,
}
