//! The people of a team.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use towline_proto::calls::MemberRole;
use towline_proto::{MachineId, Name, Time};

use crate::kv::Seq;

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
