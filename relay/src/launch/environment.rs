//! The one builder of every child's environment.

mod wslenv;

use towline_proto::{Actor, MachineKind};

use super::scratch;
pub(super) use crate::environments::Variables;
use crate::os::{self, child};
use crate::prelude::*;
use crate::process::Folder;
use crate::{Home, variables};

const PREFIXES: [&str; 2] = ["TOWLINE_", "ORCA_"];
/// After either prefix, what says who a process is or names a folder of its own.
const PERSONAL: [&str; 16] = [
    "ACTOR",
    "AGENT_LAUNCH_TOKEN",
    "AGENT_SESSION_ID",
    "BRIEF_FILE",
    "CHAT_SCRATCH_DIR",
    "CHAT_VISUALS_DIR",
    "CLI_COMMAND",
    "FILES_WITHIN",
    "LAUNCH",
    "PANE_KEY",
    "SPOOL",
    "STRUCTURED_SESSION",
    "TAB_ID",
    "TERMINAL_HANDLE",
    "WORKSPACE",
    "WORKTREE_ID",
];

/// Who a child is, and how it reaches Towline.
pub(super) struct Child<'a> {
    pub(super) actor: &'a Actor,
    /// Its folder and secret. A name's wake command has neither.
    pub(super) launch: Option<(&'a Folder, &'a str)>,
    pub(super) home: &'a Path,
    pub(super) cli: &'a Path,
}

impl Child<'_> {
    pub(super) fn environment(&self, inherited: Variables) -> Variables {
        let mut all = without_identity(inherited);
        let path = path_with_first(self.cli.parent().unwrap_or(self.home), all.get(OsStr::new("PATH")));
        let mut set = |name: &str, value: &dyn AsRef<OsStr>| drop(all.insert(name.into(), value.into()));
        match self.actor {
            Actor::Chat(id) => {
                set(variables::SESSION, &id.as_str());
                set(variables::SESSION_MARKER, &"1");
                set(variables::SCRATCH, &scratch::folder(self.home, id));
            }
            Actor::Terminal(handle) => set(variables::TERMINAL, &handle.as_str()),
            Actor::Name(name) => set(variables::ACTOR, &name.as_str()),
        }
        if let Some((folder, secret)) = self.launch {
            set(variables::LAUNCH, &secret);
            set(variables::SPOOL, &folder.spool());
            set(variables::BRIEF_FILE, &folder.brief());
        }
        set(variables::HOME, &self.home);
        set(variables::CLI_COMMAND, &self.cli);
        set("PATH", &path);
        wslenv::merge(&mut all, Home::open(self.home).is_ok_and(|home| home.kind == MachineKind::Wsl));
        all
    }
}

/// Where names ignore case, this also gives each one spelling. Of two that meet, the one that was
/// not yet spelled so is the newer, sorts later and wins.
pub(super) fn without_identity(all: Variables) -> Variables {
    let mut all = Variables::from_iter(all.into_iter().map(|(name, value)| (os::variable_name(name), value)));
    all.retain(|name, _| !name.to_str().is_some_and(is_identity));
    all
}

pub(super) fn is_identity(name: &str) -> bool {
    PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix)).any(|rest| PERSONAL.contains(&rest))
        || name == variables::DATABASE_URL
        || variables::CONVERSATIONS.iter().any(|(conversation, _)| *conversation == name)
}

pub(super) fn path_with_first(first: &Path, path: Option<&OsString>) -> OsString {
    let path = path.map_or(OsStr::new(child::PLAIN_PATH), OsString::as_os_str);
    let rest = std::env::split_paths(path).filter(|folder| folder != first);
    // A folder whose name holds the separator cannot be on PATH.
    std::env::join_paths(std::iter::once(first.to_owned()).chain(rest)).unwrap_or_else(|_| path.to_owned())
}
