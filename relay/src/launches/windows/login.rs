//! Windows has no login shell: every process of a user starts with that user's variables.

use std::path::PathBuf;
use std::time::Duration;

use towline_proto::Result;

use super::environment::Variables;

/// How long a launch may take to get as far as its keeper.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

/// Always cmd.exe. `SHELL`, where it is set, names one that reads its arguments by other rules.
pub(super) fn shell(_: &Variables) -> PathBuf {
    crate::sys::plain_shell()
}

pub(super) async fn probe(own: Variables, _: Duration) -> Result<Variables> {
    Ok(own)
}
