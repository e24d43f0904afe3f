//! The sandbox of a restricted agent's check, which runs what that agent wrote.

mod caches;
#[cfg(target_os = "linux")]
mod linux;
mod macos;
pub(super) mod sandbox;

use self::sandbox::Sandbox;
use crate::environments::{SSH_AGENT_VARIABLE, Variables};
use crate::git::Bounds;
use crate::prelude::*;
use crate::{Home, os};

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub(crate) fn is_available() -> bool {
    #[cfg(target_os = "linux")]
    return linux::is_available();
    #[cfg(not(target_os = "linux"))]
    return cfg!(target_os = "macos");
}

/// A check's own. Its path is short, since tests put sockets there.
pub(crate) fn temporary_folder(key: &str) -> PathBuf {
    Path::new(TEMPORARY[0]).join(format!("towline-check-{key}"))
}

impl Sandbox {
    /// Also makes the check's temporary folder, and fits `variables` to the sandbox.
    pub(crate) fn for_check(
        bounds: &Bounds,
        home: &Home,
        key: &str,
        variables: &mut Variables,
    ) -> Result<Self> {
        if !is_available() {
            return Err(sandbox::unavailable());
        }
        let temporary = temporary_folder(key);
        // In two steps, so that it fails if somebody else has put something there.
        let made = std::fs::create_dir(&temporary).and_then(|()| os::make_private_folder(&temporary));
        made.map_err(Error::io(format!("cannot make {}", temporary.display())))?;
        variables.insert("TMPDIR".into(), temporary.clone().into());
        // LFS stores each file that git so much as compares, and its usual place is under `.git`.
        if bounds.uses_lfs && !variables.contains_key(OsStr::new("GIT_CONFIG_COUNT")) {
            let setting =
                [("COUNT", "1".into()), ("KEY_0", "lfs.storage".into()), ("VALUE_0", temporary.join("lfs"))];
            variables
                .extend(setting.map(|(part, value)| (format!("GIT_CONFIG_{part}").into(), value.into())));
        }
        variables.remove(OsStr::new(SSH_AGENT_VARIABLE));

        let user_home = std::env::home_dir().unwrap_or_default();
        let own = [bounds.worktree.clone(), temporary];
        let shared = TEMPORARY.map(PathBuf::from).into_iter().chain(caches::of(&user_home, variables));
        let protected = real([user_home, home.path.clone()].into_iter().chain(bounds.protected.clone()));
        let mut writable = real(shared);
        writable.retain(|folder| !protected.contains(folder));
        writable.extend(real(own.clone()));
        let protected = protected.into_iter().filter(|folder| !writable.contains(folder)).collect();
        Ok(Self { writable, protected, sockets: real(own.into_iter().chain([home.socket()])) })
    }

    /// The words that go before a command. `cli` is this program.
    pub(crate) fn command(&self, cli: &Path) -> Vec<OsString> {
        if cfg!(target_os = "macos") {
            return macos::command(self);
        }
        let mut words = vec![cli.into(), "relay".into(), "confine".into()];
        for (flag, paths) in
            [("--write", &self.writable), ("--keep", &self.protected), ("--connect", &self.sockets)]
        {
            words.extend(paths.iter().flat_map(|path| [flag.into(), path.into()]));
        }
        words.push("--".into());
        words
    }

    /// Each folder with whether it may be written to, outer ones first.
    fn layers(&self) -> Vec<(&Path, bool)> {
        let writable = self.writable.iter().map(|path| (path.as_path(), true));
        let mut all =
            Vec::from_iter(writable.chain(self.protected.iter().map(|path| (path.as_path(), false))));
        all.sort();
        all.dedup();
        all
    }

    /// `towline relay confine`: becomes `command`, inside the sandbox. It returns only if it cannot.
    pub(crate) fn enter(&self, command: &[OsString]) -> Error {
        #[cfg(target_os = "linux")]
        return linux::enter(self, command);
        #[cfg(not(target_os = "linux"))]
        return sandbox::unavailable().with("words", command.len());
    }
}

/// Those that exist, without links.
fn real(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| os::real_path(&path).ok()).collect()
}
