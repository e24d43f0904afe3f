//! Windows has no login shell: a session's variables come from the user's settings.

use crate::environments::Environment;
use crate::environments::Variables;
use crate::os;
use crate::prelude::*;

/// How long a launch may take to get as far as its keeper.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// Of the relay's own variables, those that say where the user's files are.
const OWN: [&str; 4] = ["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"];

/// Always cmd.exe. `SHELL`, where it is set, names one that reads its arguments by other rules.
pub(crate) fn shell(_: &Variables) -> PathBuf {
    os::plain_shell()
}

pub(crate) fn seed(linked: Environment) -> Environment {
    let session = os::session_variables().inspect_err(|cause| tracing::warn!("no user's variables: {cause}"));
    let split = |entry: std::ffi::OsString| {
        let (name, value) = entry.to_str()?.split_once('=').filter(|(name, _)| !name.is_empty())?;
        Some((name.into(), value.into()))
    };
    let own = std::env::vars_os().filter(|(name, _)| OWN.iter().any(|own| name.eq_ignore_ascii_case(own)));
    let all = session.into_iter().flatten().filter_map(split).chain(own).chain(linked.variables);
    Environment {
        variables: all.map(|(name, value)| (os::variable_name(name), value)).collect(),
        umask: None,
    }
}

pub(crate) fn profiles(_: &Path) -> Vec<PathBuf> {
    Vec::new()
}

pub(crate) async fn probe(seed: Environment, _: Duration) -> (Environment, Option<String>) {
    (seed, None)
}
