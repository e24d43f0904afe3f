//! What dialling needs of Windows. `unix.rs` has the same functions.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use russh::keys::agent::client::AgentClient;
pub(super) use tokio::net::windows::named_pipe::NamedPipeClient as AgentStream;
/// A child and all that it starts, such as a proxy command. Dropping it ends them.
pub(super) use towline_relay::Job as ProcessGroup;

/// Where the agent that comes with Windows listens.
pub(super) const USUAL_AGENT: Option<&str> = Some(r"\\.\pipe\openssh-ssh-agent");

pub(super) fn own_binary() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// Folders in the user's profile inherit its privacy.
pub(super) fn make_private_folders(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

pub(super) async fn connect_agent(pipe: impl AsRef<OsStr>) -> Option<AgentClient<AgentStream>> {
    AgentClient::connect_named_pipe(pipe).await.ok()
}
