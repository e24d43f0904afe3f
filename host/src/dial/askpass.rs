//! Carries the prompts of the system's `ssh` to the user, and the answers back.
//!
//! `ssh` runs this binary as its `SSH_ASKPASS`. It passes the prompt on over a private socket and
//! prints the answer, so that no secret is ever in an argument, a variable or a file.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

const SOCKET: &str = "TOWLINE_ASKPASS";

/// If `ssh` started this process to ask something, asks it and gives the exit status.
pub fn askpass() -> Option<ExitCode> {
    let socket = std::env::var_os(SOCKET)?;
    let relay = || -> io::Result<u64> {
        let mut host = UnixStream::connect(socket)?;
        let kind = std::env::var("SSH_ASKPASS_PROMPT").unwrap_or_default();
        let text = std::env::args_os().nth(1).unwrap_or_default();
        write!(host, "{kind}\n{}", text.display())?;
        host.shutdown(Shutdown::Write)?;
        io::copy(&mut host, &mut io::stdout())
    };
    Some(if matches!(relay(), Ok(1..)) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
