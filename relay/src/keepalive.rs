//! Keeping a WSL distro up. WSL stops one that no `wsl.exe` is attached to, whatever runs in it.
//!
//! The link's own `wsl.exe` ends with the host. So the host starts a second one, detached, which
//! runs `towline relay anchor` there and outlasts it for as long as a launch does.

use std::process::{ChildStdin, Command, Stdio};
use std::{io, thread};

use crate::os;

/// The host's end. Dropping it, or the host's death, closes the keepalive's stdin.
pub struct Keepalive {
    _line: Option<ChildStdin>,
}

impl Keepalive {
    /// `command` must run `towline relay anchor` in the distro.
    pub fn start(mut command: Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // Windows cannot delete a folder that a process works in, and the host works in its home.
        command.current_dir(std::env::temp_dir());
        os::detach(&mut command);
        let mut child = command.spawn()?;
        let line = child.stdin.take();
        thread::Builder::new().name("anchor".into()).spawn(move || child.wait())?;
        Ok(Self { _line: line })
    }
}
