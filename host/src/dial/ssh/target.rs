//! The destination of a login, and the failures that both clients share.

use std::path::PathBuf;
use std::time::Duration;

use tokio::process::Command;
use towline_proto::{Code, Error};

use super::settings::Settings;
use crate::dial::command::program;
use crate::dial::prompter::Prompter;

/// A destination, with all that is known about how to reach it.
pub(crate) struct Ssh<'a> {
    pub(super) destination: &'a str,
    pub(super) config: Option<&'a str>,
    /// The system's client, if there is one.
    pub(super) program: Option<PathBuf>,
    pub(super) agent: Option<PathBuf>,
    pub(super) settings: Settings,
}

/// Why the built-in client gave no shell.
pub(crate) enum Failure {
    /// The system's client might do better.
    Refused(Error),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl<'a> Ssh<'a> {
    /// The system's client, with the user's config and agent.
    pub(super) fn command(&self) -> Option<Command> {
        let mut command = program(self.program.as_ref()?);
        command.args(self.config.into_iter().flat_map(|config| ["-F", config]));
        command.envs(self.agent.as_ref().map(|socket| ("SSH_AUTH_SOCK", socket)));
        Some(command)
    }

    /// A redial gives up sooner, since another follows.
    pub(super) fn connect_timeout(&self, prompter: &Prompter<'_>) -> Duration {
        let usual = if prompter.is_present() { 20 } else { 10 };
        Duration::from_secs(self.settings.number("connecttimeout").unwrap_or(usual))
    }

    pub(super) fn unknown_host_key(&self, name: &str, key: &str) -> Error {
        let fingerprint = key.rsplit(' ').next().unwrap_or(key);
        Error::new(Code::HostKeyUnknown, format!("the host key of {name} is not known: {key}"))
            .next("If that fingerprint is right, run the command again with --accept-new-host-key")
            .with("fingerprint", fingerprint)
    }

    pub(super) fn login_failed(&self, detail: &str, prompter: &Prompter<'_>) -> Error {
        let error =
            Error::new(Code::LoginFailed, format!("{} refused the login: {detail}", self.destination))
                .next(format!("See that `ssh {}` logs in", self.destination));
        if prompter.is_interactive() {
            return error;
        }
        error.next("To give a password, passphrase or second factor, run `machine add` or `machine connect` at a terminal")
    }
}

pub(crate) fn host_key_mismatch(message: String) -> Error {
    Error::new(Code::HostKeyMismatch, message)
        .next("Someone may be posing as that machine. Only if you know why its key changed, mend that line")
}
