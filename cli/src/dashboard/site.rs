//! What the command, the server and its routes share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;
use std::{fs, io};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_proto::Time;
use towline_relay::Home;

use super::sessions::Sessions;

/// What the command asks of the daemon.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Action {
    Link {
        name: String,
        listen: Option<SocketAddr>,
        /// Where it was asked for, if that is in a repository.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        folder: Option<String>,
    },
    Stop,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct DashboardReply {
    /// Signs one browser in, once, within ten minutes. Null after `--stop`.
    pub(super) url: Option<String>,
    /// The address and port; null after `--stop`.
    pub(super) listening: Option<SocketAddr>,
}

const OPENER: &str = "dashboard-link.html";

/// What every request can reach.
pub(crate) struct Site {
    pub(super) home: Home,
    pub(super) passes: Mutex<Sessions>,
}

impl Site {
    pub(super) fn passes(&self) -> MutexGuard<'_, Sessions> {
        self.passes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn now() -> Time {
    SystemTime::now().into()
}

/// A page that leads to `url`, for the browser to be started on: other users can read a command line.
pub(crate) fn write_opener(home: &Home, url: &str) -> io::Result<PathBuf> {
    let file = home.path.join(OPENER);
    let page = format!(
        "<!doctype html><title>Towline</title><meta http-equiv=\"refresh\" content=\"0;url={url}\">\n"
    );
    fs::write(&file, page).map(|()| file)
}

pub(crate) fn remove_opener(home: &Home) {
    let _ = fs::remove_file(home.path.join(OPENER));
}
