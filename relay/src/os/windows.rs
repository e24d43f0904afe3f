mod api;
pub(crate) mod child;
mod command_line;
mod console;
mod files;
mod folder;
mod pipe;
mod process;
mod user;

use std::io;

use etcetera::BaseStrategy;
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

use crate::prelude::*;

pub(crate) use self::api::is_denial;
pub(crate) use self::files::*;
pub use self::files::{real_path, sync_path};
pub(crate) use self::folder::Folder;
pub(crate) use self::pipe::*;
pub use self::process::Job;
pub(crate) use self::process::*;
pub(crate) use self::user::{session_variables, user};

/// `%LOCALAPPDATA%`, which does not roam to other computers.
pub(crate) fn state_folder() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir())
}

pub(crate) fn computer() -> String {
    sysinfo::System::host_name().unwrap_or_default()
}

/// One spelling for all the names that mean the same variable.
pub(crate) fn variable_name(name: OsString) -> OsString {
    name.to_ascii_uppercase()
}

/// Catches the console's requests to end, and ends at the first.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut interruption, mut close) = (ctrl_c()?, ctrl_break()?, ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = interruption.recv() => {}
            _ = close.recv() => {}
        }
    })
}
