//! Whether this machine's git will do.

use std::ffi::OsStr;

use towline_proto::records::Check;

use crate::daemon::state::Daemon;

/// `path` is the PATH that workers get.
pub(super) async fn check(daemon: &Daemon, path: &OsStr) -> Check {
    let Ok(found) = which::which_in("git", Some(path), "/") else {
        return failed("git", "not on the login PATH".into(), "Install git");
    };
    match daemon.launches.git_version().await {
        Ok(version) => passed("git", format!("{} {version}", found.display())),
        Err(error) => failed("git", error.message, "Upgrade git"),
    }
}

pub(crate) fn passed(name: &str, detail: String) -> Check {
    Check { name: name.to_owned(), ok: true, detail, remedy: None }
}

pub(crate) fn failed(name: &str, detail: String, remedy: &str) -> Check {
    Check { ok: false, remedy: Some(remedy.to_owned()), ..passed(name, detail) }
}
