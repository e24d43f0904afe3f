//! A shell over SSH, by the built-in client or by the system's.

mod builtin;
mod identities;
mod known_hosts;
mod login;
mod openssh;
mod settings;

use std::path::PathBuf;
use std::time::Duration;

use tokio::process::Command;
use towline_proto::calls::SshClient;
use towline_proto::{Code, Error, Result};
use towline_relay::Home;

use self::settings::Settings;
use super::audience::Audience;
use super::bootstrap::Bootstrap;
use super::command::program;
use towline_core::Route;

/// A destination, with all that is known about how to reach it.
pub(super) struct Ssh<'a> {
    destination: &'a str,
    config: Option<&'a str>,
    /// The system's client, if there is one.
    program: Option<PathBuf>,
    agent: Option<PathBuf>,
    settings: Settings,
}

/// Why the built-in client gave no shell.
enum Failure {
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
    pub(super) async fn resolve(
        destination: &'a str,
        config: Option<&'a str>,
        agent: Option<&str>,
    ) -> Result<Self> {
        settings::check_destination(destination)?;
        let agents =
            agent.map(PathBuf::from).into_iter().chain(std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from));
        let agent =
            agents.into_iter().find(|socket| socket.exists()).or(super::os::USUAL_AGENT.map(PathBuf::from));
        let program = which::which("ssh").ok();
        let mut ssh = Self { destination, config, program, agent, settings: Settings::default() };
        ssh.settings = match ssh.command() {
            Some(command) => Settings::ask(command, destination).await?,
            None => Settings::read(config, destination)?,
        };
        Ok(ssh)
    }

    pub(super) async fn log_in<'r>(
        &self,
        client: SshClient,
        home: &'r Home,
        route: &'r Route,
        audience: &mut Audience<'_>,
    ) -> Result<Bootstrap<'r>> {
        let may_hand_over = client == SshClient::Auto && self.program.is_some();
        let needed = self.settings.only_openssh_obeys();
        if client == SshClient::Openssh {
            audience.step(format!("Logging in to {} with OpenSSH", self.destination));
        } else if may_hand_over && let Some(why) = needed.or_else(|| self.settings.openssh_does_better()) {
            audience.step(format!("Logging in to {} with OpenSSH, for its {why}", self.destination));
        } else if let Some(setting) = needed {
            let message =
                format!("{} has a {setting}, which the built-in client cannot obey", self.destination);
            return Err(Error::invalid(message).next("Install OpenSSH's client, and use --ssh-client auto"));
        } else {
            audience.step(format!("Logging in to {}", self.destination));
            match builtin::open(self, may_hand_over, audience).await {
                Ok(shell) => return Bootstrap::begin(shell, home, route).await?.greet().await,
                Err(Failure::Refused(error)) if may_hand_over && !audience.has_answered() => {
                    audience.step(format!("Trying OpenSSH, as {error}"));
                }
                Err(Failure::Refused(error) | Failure::Final(error)) => return Err(error),
            }
        }
        openssh::open(self, home, route, audience).await
    }

    /// The system's client, with the user's config and agent.
    fn command(&self) -> Option<Command> {
        let mut command = program(self.program.as_ref()?);
        command.args(self.config.into_iter().flat_map(|config| ["-F", config]));
        command.envs(self.agent.as_ref().map(|socket| ("SSH_AUTH_SOCK", socket)));
        Some(command)
    }

    /// A redial gives up sooner, since another follows.
    fn connect_timeout(&self, audience: &Audience<'_>) -> Duration {
        let usual = if audience.is_present() { 20 } else { 10 };
        Duration::from_secs(self.settings.number("connecttimeout").unwrap_or(usual))
    }

    fn unknown_host_key(&self, name: &str, key: &str) -> Error {
        let fingerprint = key.rsplit(' ').next().unwrap_or(key);
        Error::new(Code::HostKeyUnknown, format!("the host key of {name} is not known: {key}"))
            .next("If that fingerprint is right, run the command again with --accept-new-host-key")
            .with("fingerprint", fingerprint)
    }

    fn login_failed(&self, detail: &str, audience: &Audience<'_>) -> Error {
        let error =
            Error::new(Code::LoginFailed, format!("{} refused the login: {detail}", self.destination))
                .next(format!("See that `ssh {}` logs in", self.destination));
        if audience.is_interactive() {
            return error;
        }
        error.next("To give a password, passphrase or second factor, run `machine add` or `machine connect` at a terminal")
    }
}

fn host_key_mismatch(message: String) -> Error {
    Error::new(Code::HostKeyMismatch, message)
        .next("Someone may be posing as that machine. Only if you know why its key changed, mend that line")
}
