//! What dialling needs of the operating system.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use russh::keys::agent::client::AgentClient;
use rustix::process::{Pid, Signal, kill_process_group, setsid};
use tempfile::TempDir;
pub(super) use tokio::net::UnixStream as AgentStream;
use tokio::process::{Child, Command};

/// An agent's socket has no fixed place.
pub(super) const USUAL_AGENT: Option<&str> = None;

/// A child and all that it starts, such as a proxy command. Dropping it ends them.
pub(super) struct ProcessGroup(Option<Pid>);

impl ProcessGroup {
    /// The child gets no controlling terminal, so it can never prompt where the host was started.
    pub(super) fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        towline_relay::limit_files_as_usual(command.as_std_mut());
        // SAFETY: setsid is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        let child = command.spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32));
        Ok((child, Self(leader)))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// The binary that is running. Linux still has it after an upgrade has replaced the file.
pub(super) fn own_binary() -> io::Result<PathBuf> {
    Path::new("/proc/self").canonicalize().map(|own| own.join("exe")).or_else(|_| std::env::current_exe())
}

pub(super) fn private_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("towline").permissions(Permissions::from_mode(0o700)).tempdir()
}

pub(super) fn make_private_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(super) async fn connect_agent(socket: PathBuf) -> Option<AgentClient<AgentStream>> {
    AgentClient::connect_uds(socket).await.ok()
}
