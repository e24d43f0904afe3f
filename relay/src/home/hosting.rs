//! What a home knows of who the host is. A home that has never seen the role move has no such file.

use towline_proto::MachineKind;
use towline_proto::Name;
use towline_proto::calls::StoreKind;
use towline_proto::hosting::Hosting;

use super::identity::Home;
use crate::checked;
use crate::prelude::*;

const FILE: &str = "hosting.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<H> {
    version: u32,
    hosting: H,
}

impl Home {
    /// None on a machine that has no part in the role.
    pub fn hosting(&self) -> Result<Option<Hosting>> {
        let stored = checked::read(&self.path.join(FILE), VERSION)?.map(|Stored { hosting, .. }| hosting);
        Ok(stored.or_else(|| self.is_first_host().then(|| self.as_host(1))))
    }

    /// This machine as the host, on its own.
    pub fn as_host(&self, epoch: u64) -> Hosting {
        Hosting {
            epoch,
            machine: self.machine.clone(),
            name: self.name.clone(),
            store: StoreKind::Embedded,
            copy: None,
            is_standby: false,
            candidates: Vec::new(),
            forwarded: Vec::new(),
        }
    }

    /// It is on disk when this returns. The caller holds the lock.
    pub fn save_hosting(&self, hosting: &Hosting) -> Result<()> {
        checked::write(&self.path.join(FILE), &Stored { version: VERSION, hosting })
    }

    /// Whether the host began here. Nobody dials this machine, wherever the host is now.
    pub fn is_first_host(&self) -> bool {
        self.kind == MachineKind::Host
    }

    /// Whether this machine has the role, as far as it knows.
    pub fn is_host(&self) -> bool {
        self.hosting().map_or(self.is_first_host(), |it| it.is_some_and(|it| it.machine == self.machine))
    }

    /// The host's machine, if this one was the first and its config has been edited in the last minutes, since the move.
    pub fn host_that_ignores_a_recent_edit(&self) -> Option<Name> {
        let changed = |file: PathBuf| file.metadata().and_then(|it| it.modified()).ok();
        let (noted, edited) = (changed(self.path.join(FILE))?, changed(self.config_file())?);
        let is_recent =
            edited > noted && edited.elapsed().is_ok_and(|age| age < Duration::from_secs(10 * 60));
        let known = (is_recent && self.is_first_host()).then(|| self.hosting().ok())???;
        // A standby's config is kept the same as the host's.
        (known.machine != self.machine && !known.is_standby).then_some(known.name)
    }

    /// Whether it has the host's config and secrets, as the first host, the host or a standby.
    pub fn may_host(&self) -> bool {
        let takes_part = |it: Hosting| it.is_standby || it.copy.is_some() || it.machine == self.machine;
        self.is_first_host() || self.hosting().is_ok_and(|it| it.is_some_and(takes_part))
    }
}
