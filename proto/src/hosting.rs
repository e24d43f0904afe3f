//! Which machine is the host, and how machines reach each other.

use serde::{Deserialize, Serialize};

use crate::calls::{SshClient, StoreKind};
use crate::{MachineId, MachineKind, Name};

/// How to reach a machine. It is stored: a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub machine: MachineId,
    pub name: Name,
    pub transport: Transport,
    pub remote_home: Option<String>,
    pub relay_binary: Option<String>,
    /// The machine on which its paths and its agent mean something, unless that is the first host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_from: Option<MachineId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Ssh {
        destination: String,
        config: Option<String>,
        client: SshClient,
        /// The agent's socket at the last `machine add` or `machine connect`.
        agent: Option<String>,
    },
    Command(Vec<String>),
    Wsl {
        distro: String,
    },
}

impl Transport {
    pub fn kind(&self) -> MachineKind {
        match self {
            Self::Ssh { .. } => MachineKind::Ssh,
            Self::Command(_) => MachineKind::Command,
            Self::Wsl { .. } => MachineKind::Wsl,
        }
    }
}

/// What one machine knows of the role. It is stored: a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hosting {
    /// Of two accounts, the one with the higher epoch is true.
    pub epoch: u64,
    /// The host's.
    pub machine: MachineId,
    pub name: Name,
    pub store: StoreKind,
    /// The copy of the record that the host is to begin with. It is set until that host has been heard from.
    pub copy: Option<String>,
    /// Whether the machine that knows this may take over.
    pub is_standby: bool,
    /// To the host and its standbys, for the first host, which nobody dials.
    pub candidates: Vec<Route>,
    /// To the machines that the host cannot reach, whose links the first host carries.
    pub forwarded: Vec<Route>,
}
