//! Whether this machine's git will do.

use std::ffi::OsStr;

use towline_proto::records::Check;

use super::{Daemon, failed, passed};

/// `path` is the PATH that workers get.
pub(super) async fn check(_daemon: &Daemon, path: &OsStr) -> Check {
    match which::which_in("git", Some(path), "/") {
        Ok(found) => passed("git", found.display().to_string()),
        Err(_) => failed("git", "not on the login PATH".into(), "Install git"),
    }
}
