//! Who a call says it is from, and what its relay saw. Both travel as bincode: never edit them.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{DispatchId, MachineId, Name, SessionId, TerminalId};

words! {
    /// How a machine is linked to the host. Part of the stamp: only append.
    pub enum MachineKind {
        Host = "host",
        Ssh = "ssh",
        Command = "command",
        Wsl = "wsl",
        Team = "team",
    }
}

/// The identity that a caller presents. A session outranks a terminal, and either outranks a name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub session: Option<SessionId>,
    pub terminal: Option<TerminalId>,
    /// The [`secret_hash`] of the launch secret; the secret itself never leaves the CLI.
    pub launch: Option<String>,
    /// A name as it was typed, or the default one. The host refuses any that is not this machine's.
    pub name: Option<String>,
}

/// What the relay adds to every call. The host believes the link over anything here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub kind: MachineKind,
    pub machine: MachineId,
    /// Counts the relay's starts.
    pub incarnation: u32,
    /// From the kernel. A call through the spool has neither.
    pub uid: Option<u32>,
    pub pid: Option<u32>,
    /// A session id that the relay did not launch and so removed from the claim.
    pub stripped: Option<SessionId>,
    /// The dispatch last delivered to this caller.
    pub dispatch: Option<DispatchId>,
}

shapes! {
    /// Where a message or event came from.
    pub struct Origin {
        pub machine: Name,
        pub kind: MachineKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub uid: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub pid: Option<u32>,
    }
}

pub fn secret_hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

/// Text that is never printed by accident.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}
