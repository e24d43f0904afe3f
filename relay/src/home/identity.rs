//! What a home says about itself.

use towline_proto::{HostId, MachineId, MachineKind, Name};

use crate::checked;
use crate::file_names::IDENTITY;
use crate::prelude::*;

pub(crate) const VERSION: u32 = 1;

/// The folder of one host or one relay.
#[derive(Clone, Debug, PartialEq)]
pub struct Home {
    pub path: PathBuf,
    pub host: HostId,
    pub machine: MachineId,
    pub name: Name,
    pub kind: MachineKind,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(super) version: u32,
    pub(super) host: HostId,
    pub(super) machine: MachineId,
    pub(super) name: Name,
    pub(super) kind: MachineKind,
    /// Tells apart the relays of machines that share a home folder.
    pub(super) computer: String,
}

impl Identity {
    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        checked::read(&folder.join(IDENTITY), VERSION)
    }

    pub(super) fn at(self, path: PathBuf) -> Home {
        Home { path, host: self.host, machine: self.machine, name: self.name, kind: self.kind }
    }
}

pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(Error::io(format_args!("cannot find {}", path.display())))
}
