//! The folder of one host or one relay, and the names of what is in it.

mod hosting;
pub(super) mod identity;
mod lock;
mod mount;
mod selection;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use towline_proto::{Code, Error, HostId, MachineId, MachineKind, Result};

use self::identity::{Home, Identity, VERSION};
pub(crate) use self::lock::Lock;
use crate::file_names::{CONFIG, IDENTITY, MEMBERSHIP, TEAM_KEY};
use crate::{checked, os};

impl Home {
    pub fn config_file(&self) -> PathBuf {
        self.path.join(CONFIG)
    }

    /// The home in this folder.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_if_made(path)?.ok_or_else(|| not_a_home(path))
    }

    fn open_if_made(path: &Path) -> Result<Option<Self>> {
        let path = identity::absolute(path)?;
        Ok(Identity::read(&path)?.map(|identity| identity.at(path)))
    }

    /// Opens the home in this folder, or makes a host's if the folder is missing or empty.
    pub fn make_host(path: &Path) -> Result<Self> {
        let home = Self {
            path: identity::absolute(path)?,
            host: HostId::mint(crate::random()?),
            machine: MachineId::mint(crate::random()?),
            name: "host".parse()?,
            kind: MachineKind::Host,
        };
        home.make(&[])
    }

    /// Makes this home unless the folder holds one, and gives whichever is there afterwards.
    /// `expected` are the names that may be in the folder already.
    pub(crate) fn make(&self, expected: &[&str]) -> Result<Self> {
        // Looked at before the identity, since a racing maker writes that first.
        let foreign = fs::read_dir(&self.path).into_iter().flatten().flatten().any(|entry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            !name.starts_with(IDENTITY) && name != CONFIG && !expected.contains(&checked::original(&name))
        });
        if let Some(home) = Self::open_if_made(&self.path)? {
            return Ok(home);
        }
        if foreign {
            return Err(not_a_home(&self.path));
        }
        mount::require_trusted(&self.path)?;
        let made = os::make_private_folder(&self.path).and_then(|()| {
            match self.draft_identity()?.persist_noclobber(self.path.join(IDENTITY)) {
                Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
                _ => self.path.ancestors().take(2).try_for_each(os::sync_folder),
            }
        });
        made.map_err(Error::io(format_args!("cannot make the home {}", self.path.display())))?;
        Self::open(&self.path)
    }

    /// Makes the folder this machine's, in place of the one that it belonged to.
    pub(crate) fn rewrite_identity(&self) -> io::Result<()> {
        checked::remove_copy(&self.path.join(IDENTITY))?;
        os::persist(self.draft_identity()?, &self.path.join(IDENTITY))?;
        os::sync_folder(&self.path)
    }

    /// Sees that the files which are written only once each have a sound copy. The caller holds the lock.
    pub fn renew_copies(&self) {
        for name in [IDENTITY, TEAM_KEY, MEMBERSHIP] {
            checked::renew(&self.path.join(name))
                .unwrap_or_else(|_| tracing::warn!("{name} has no sound copy"));
        }
    }

    fn draft_identity(&self) -> io::Result<tempfile::NamedTempFile> {
        let Self { host, machine, name, kind, .. } = self.clone();
        let identity = Identity { version: VERSION, host, machine, name, kind, computer: os::computer() };
        let mut draft = tempfile::Builder::new().prefix(IDENTITY).tempfile_in(&self.path)?;
        draft.write_all(&serde_json::to_vec_pretty(&identity)?)?;
        writeln!(draft)?;
        draft.as_file().sync_all()?;
        Ok(draft)
    }

    /// Whether the host installs its relay, and starts it again after a crash.
    pub(crate) fn is_dialled(&self) -> bool {
        !matches!(self.kind, MachineKind::Host | MachineKind::Team)
    }

    /// "the host" or "the relay", for messages.
    pub(crate) fn daemon(&self) -> &'static str {
        if self.is_host() { "the host" } else { "the relay" }
    }

    pub fn log_file(&self) -> PathBuf {
        self.path.join("towline.log")
    }

    /// Where the CLI's calls go.
    pub fn socket(&self) -> PathBuf {
        self.path.join("calls.sock")
    }

    /// Where `relay attach` brings the host's link.
    pub(crate) fn link_socket(&self) -> PathBuf {
        self.path.join("link.sock")
    }

    /// A link to where the user has the binary of which [`Home::installed_binary`] is a copy.
    pub(crate) fn source_binary(&self) -> PathBuf {
        self.path.join("bin").join("towline.source")
    }

    /// The binary that keepers and workers run. The host installs it for a relay that it dials.
    pub(crate) fn installed_binary(&self) -> PathBuf {
        self.path.join("bin").join("towline").with_extension(std::env::consts::EXE_EXTENSION)
    }

    /// Deletes the home, with the saved choice and the link in `~/.local/bin` if they lead to it.
    /// Stop it first.
    pub fn remove(&self) -> Result<()> {
        let failed = |path: &Path| Error::io(format!("cannot remove {}", path.display()));
        if let Some(link) = std::env::home_dir().map(|user| user.join(".local/bin/towline"))
            && let Ok(target) = fs::read_link(&link)
            // Only the folder is resolved: the binary in it may be a link to somewhere else.
            && let Some(Ok(folder)) = link.with_file_name(target).parent().map(Path::canonicalize)
            && self.path.canonicalize().is_ok_and(|ours| folder.starts_with(ours))
        {
            fs::remove_file(&link).map_err(failed(&link))?;
        }
        fs::remove_dir_all(&self.path).map_err(failed(&self.path))?;
        selection::forget(self);
        Ok(())
    }
}

fn not_a_home(path: &Path) -> Error {
    Error::new(Code::InvalidHome, format!("{} is not a Towline home", path.display()))
        .next("Name an existing home, or an empty folder for a new one")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn racing_first_uses_make_one_private_home() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a/home");
        let homes: Vec<Home> = std::thread::scope(|scope| {
            let makers: Vec<_> = (0..8).map(|_| scope.spawn(|| Home::make_host(&path).unwrap())).collect();
            makers.into_iter().map(|maker| maker.join().unwrap()).collect()
        });
        assert!(homes.iter().all(|home| *home == homes[0]));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
        assert_eq!(fs::read_dir(&path).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_with_other_files_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("thesis.tex"), "").unwrap();
        assert_eq!(Home::make_host(folder.path()).unwrap_err().code, Code::InvalidHome);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_version_1_relay_home_opens_and_never_grows_a_host() {
        let home = Home::make_host(&crate::fixture("home/v1")).unwrap();
        assert_eq!((home.name.as_str(), home.kind), ("box", MachineKind::Ssh));
        assert_eq!(home.host.as_str(), "host_00000000000000a1");
    }

    #[test]
    fn a_version_1_standby_knows_its_host_and_the_way_there() {
        let home = Home::open(&crate::fixture("hosting/v1")).unwrap();
        let known = home.hosting().unwrap().unwrap();
        assert_eq!(
            (known.epoch, known.name.as_str(), home.is_host(), home.may_host()),
            (4, "spare", false, true)
        );
        let kinds = [known.candidates, known.forwarded].map(|routes| routes[0].transport.kind());
        assert_eq!(kinds, [MachineKind::Ssh, MachineKind::Command]);
    }

    #[test]
    fn a_newer_home_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(IDENTITY), r#"{"version":2}"#).unwrap();
        assert_eq!(Home::open(folder.path()).unwrap_err().code, Code::VersionMismatch);
    }
}
