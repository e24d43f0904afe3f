//! What every system knows a launch's processes by.

use std::ffi::OsString;
use std::time::Duration;

use crate::process::folder::{self, Folder, Process, RelayProcess};
use crate::variables;

/// A process stuck in the kernel outlasts being killed, but runs no more of its code.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Tree<'a> {
    pub(crate) folder: &'a Folder,
    pub(crate) main: Option<&'a Process>,
    /// Whether this process is the keeper, so that its descendants, or on Windows its job, are the launch's.
    pub(crate) kept_here: bool,
}

impl Tree<'_> {
    /// The entry that the launch's processes have in their environments.
    pub(super) fn mark(&self) -> OsString {
        let mut mark = OsString::from(format!("{}=", variables::SPOOL));
        mark.push(self.folder.spool());
        mark
    }

    pub(super) fn relay(&self) -> Option<RelayProcess> {
        folder::load(&self.folder.relay_file()).ok().flatten()
    }
}
