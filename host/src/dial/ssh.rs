//! A shell over SSH, by the built-in client or by the system's.

mod builtin;
mod connection;
mod identities;
mod known_hosts;
mod login;
mod openssh;
mod settings;
pub(super) mod target;

use std::path::PathBuf;

use towline_proto::calls::SshClient;
use towline_proto::hosting::Route;
use towline_proto::{Error, Result};
use towline_relay::Home;

use self::settings::Settings;
use self::target::{Failure, Ssh};
use super::bootstrap::Bootstrap;
use super::prompter::Prompter;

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
        prompter: &mut Prompter<'_>,
    ) -> Result<Bootstrap<'r>> {
        let may_hand_over = client == SshClient::Auto && self.program.is_some();
        let needed = self.settings.only_openssh_obeys();
        if client == SshClient::Openssh {
            prompter.step(format!("Logging in to {} with OpenSSH", self.destination));
        } else if may_hand_over && let Some(why) = needed.or_else(|| self.settings.openssh_does_better()) {
            prompter.step(format!("Logging in to {} with OpenSSH, for its {why}", self.destination));
        } else if let Some(setting) = needed {
            let message =
                format!("{} has a {setting}, which the built-in client cannot obey", self.destination);
            return Err(Error::invalid(message).next("Install OpenSSH's client, and use --ssh-client auto"));
        } else {
            prompter.step(format!("Logging in to {}", self.destination));
            match builtin::open(self, may_hand_over, prompter).await {
                Ok(shell) => return Bootstrap::begin(shell, home, route).await?.greet().await,
                Err(Failure::Refused(error)) if may_hand_over && !prompter.has_answered() => {
                    prompter.step(format!("Trying OpenSSH, as {error}"));
                }
                Err(Failure::Refused(error) | Failure::Final(error)) => return Err(error),
            }
        }
        openssh::open(self, home, route, prompter).await
    }
}
