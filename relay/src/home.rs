use std::path::{Path, PathBuf};

use towline_proto::{HostId, MachineId, MachineKind, Name, Result};

/// The folder of one host or one relay.
#[derive(Clone, Debug)]
pub struct Home {
    pub path: PathBuf,
    pub host: HostId,
    pub machine: MachineId,
    pub name: Name,
    pub kind: MachineKind,
}

impl Home {
    /// `TOWLINE_HOME`, else the saved choice, else the only host in reach. None if there is none.
    pub fn find() -> Result<Option<Self>> {
        todo!()
    }

    /// As [`Home::find`], making a host's home if there is none.
    pub fn find_or_make() -> Result<Self> {
        todo!()
    }

    pub fn open(_path: &Path) -> Result<Self> {
        todo!()
    }
}
