//! A shell reached through a program on this machine.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;
use tokio::time::timeout;
use towline_proto::github::TOKEN_VARIABLES;
use towline_proto::{Code, Error, Result};
use towline_relay::variables::{self, CONVERSATIONS};

use super::os::ProcessGroup;
use super::shell::{Carrier, GRACE, Shell};

const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];

/// Runs the words of a command link.
pub(super) fn open(words: &[String]) -> Result<Shell> {
    let (Some((name, arguments)), Some(last)) = (words.split_first(), words.last()) else {
        return Err(Error::invalid("a command link needs a command"));
    };
    let mut command = program(name);
    command.args(arguments);
    if !Path::new(last).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell)) {
        command.arg("sh");
    }
    spawn(command)
}

/// A command that inherits nobody's identity or token, which could otherwise cross to the other machine.
pub(super) fn program(name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(name);
    for (variable, _) in std::env::vars_os() {
        let name = variable.to_string_lossy().to_ascii_uppercase();
        let conversation = CONVERSATIONS.iter().any(|(known, _)| *known == name);
        let is_token = TOKEN_VARIABLES.contains(&&*name);
        if conversation || is_token || name.starts_with("TOWLINE_") || name.starts_with("ORCA_") {
            command.env_remove(variable);
        }
    }
    let marks = Vec::from_iter(std::env::vars_os().map(|(name, value)| variables::mark(&name, &value)));
    command.env(variables::INHERITED, marks.join(" "));
    command
}

pub(super) fn spawn(mut command: Command) -> Result<Shell> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, group) = ProcessGroup::spawn(&mut command).map_err(|cause| {
        Error::new(
            Code::LinkDown,
            format!("cannot run {}: {cause}", command.as_std().get_program().display()),
        )
    })?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(input), Some(output), Some(errors)) = pipes else { unreachable!("all three are piped") };
    let (shell, Carrier { stderr, ended, dropped }) = Shell::new(input, output);
    tokio::spawn(async move {
        let _group = group;
        let finish = async {
            let (status, ()) = tokio::join!(child.wait(), stderr.follow(errors));
            let _ = ended.send(status.ok().and_then(|status| status.code()));
        };
        tokio::pin!(finish);
        tokio::select! {
            () = &mut finish => {}
            _ = dropped => drop(timeout(GRACE, finish).await),
        }
    });
    Ok(shell)
}
