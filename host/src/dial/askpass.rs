//! Carries the prompts of the system's `ssh` to the user, and the answers back.
//!
//! `ssh` runs this binary as its `SSH_ASKPASS`. It passes the prompt on over a private socket and
//! prints the answer, so that no secret is ever in an argument, a variable or a file.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::process::Command;
use towline_proto::{Error, Result};

use super::prompter::Prompter;
use super::unix::{own_binary, private_folder};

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

/// The host's end.
pub(super) struct Prompts {
    listener: UnixListener,
    _folder: TempDir,
}

pub(super) struct Prompt(tokio::net::UnixStream);

impl Prompts {
    /// Makes `ssh`, and any other that it starts for a jump, send its prompts here.
    pub(super) fn of(ssh: &mut Command) -> Result<Self> {
        let mut listen = || -> io::Result<Self> {
            let folder = private_folder()?;
            let socket = folder.path().join("askpass");
            ssh.env("SSH_ASKPASS", own_binary()?).env("SSH_ASKPASS_REQUIRE", "force").env(SOCKET, &socket);
            // Before OpenSSH 8.4, only this makes it use SSH_ASKPASS.
            ssh.env("DISPLAY", std::env::var_os("DISPLAY").unwrap_or_else(|| "none".into()));
            Ok(Self { listener: UnixListener::bind(socket)?, _folder: folder })
        };
        listen().map_err(Error::io("cannot listen for ssh's prompts"))
    }

    /// Safe to cancel.
    pub(super) async fn next(&self) -> Result<Prompt> {
        let (stream, _) = self.listener.accept().await.map_err(Error::io("cannot hear ssh's prompt"))?;
        Ok(Prompt(stream))
    }
}

impl Prompt {
    pub(super) async fn put_to(mut self, prompter: &mut Prompter<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        let _ = (&mut self.0).take(16 * 1024).read_to_end(&mut bytes).await;
        let request = String::from_utf8_lossy(&bytes);
        let Some((kind, text)) = request.split_once('\n') else { return Ok(()) };
        let answer = match kind {
            // Such as "touch your security key".
            "none" => {
                prompter.step(text);
                return Ok(());
            }
            "confirm" => prompter.ask(format!("{text} (yes/no) "), false).await?,
            _ => prompter.ask(text.to_owned(), !text.contains("(yes/no") && !text.contains("'yes'")).await?,
        };
        let _ = self.0.write_all(format!("{answer}\n").as_bytes()).await;
        Ok(())
    }
}
