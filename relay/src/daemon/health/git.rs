//! Whether this machine's git will do.

use std::ffi::OsStr;

use towline_proto::records::Check;

use super::{Daemon, failed, passed};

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
