//! Reaching a machine: logging in, installing the relay there and attaching to it.
//!
//! A transport only has to give a [`shell::Shell`]; [`bootstrap`] does the rest for all of them.

#[cfg_attr(windows, path = "dial/askpass_windows.rs")]
mod askpass;
mod binaries;
mod bootstrap;
mod command;
pub(super) mod prompter;
pub(super) mod shell;
mod ssh;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
mod wsl;

use std::path::Path;

use towline_proto::hosting::{Route, Transport};
use towline_proto::{Code, Error, Result};
use towline_relay::{Home, environments};

pub use self::askpass::askpass;
pub use self::binaries::{HOW_TO_GET_RELAYS, missing_relays};
pub(crate) use self::bootstrap::Purpose;
use self::bootstrap::{Bootstrap, is_own};
use self::prompter::{DialWatcher, Prompter};
use self::shell::Dialled;
use self::ssh::target::Ssh;
#[cfg(unix)]
use self::unix as os;
#[cfg(windows)]
use self::windows as os;

/// Whether another try is of no use until somebody has logged in, or has looked at a host key.
pub(crate) fn needs_person(error: &Error) -> bool {
    matches!(error.code, Code::LoginFailed | Code::HostKeyUnknown | Code::HostKeyMismatch)
}

pub(crate) async fn dial(
    home: &Home,
    route: &Route,
    attendant: Option<&mut DialWatcher>,
    purpose: Purpose,
) -> Result<Dialled> {
    let mut prompter = Prompter::new(attendant);
    if let Transport::Wsl { distro } = &route.transport {
        return wsl::dial(home, route, distro, &prompter).await;
    }
    let (shell, _) = log_in(home, route, &mut prompter).await?.finish(&prompter, purpose).await?;
    Ok(Dialled { stream: Box::new(shell), drives: None })
}

/// Whether this machine could dial that one unattended. The link that it has is left alone.
pub(crate) async fn probe(home: &Home, route: &Route) -> Result<()> {
    match route.transport {
        Transport::Wsl { .. } if is_own(home, route) => Ok(()),
        _ => log_in(home, route, &mut Prompter::new(None)).await?.require_relay(),
    }
}

async fn log_in<'a>(home: &'a Home, route: &'a Route, prompter: &mut Prompter<'_>) -> Result<Bootstrap<'a>> {
    match &route.transport {
        Transport::Command(words) => {
            Bootstrap::begin(command::open(words)?, home, route).await?.greet().await
        }
        Transport::Ssh { destination, config, client, agent } => {
            let is_own = is_own(home, route);
            let config = config.as_deref().filter(|file| is_own || Path::new(file).is_file());
            let agent = match agent {
                // An agent here may be one that the first host has forwarded, which goes when that sleeps.
                _ if !is_own && !home.is_first_host() => Some(String::new()),
                Some(socket) if is_own && environments::is_live(socket.as_ref()) => agent.clone(),
                _ => environments::ssh_agent(&home.path).map(|link| link.display().to_string()),
            };
            let ssh = Ssh::resolve(destination, config, agent.as_deref()).await?;
            ssh.log_in(*client, home, route, prompter).await.map_err(Error::naming_local_network)
        }
        Transport::Wsl { .. } => {
            Err(Error::new(Code::LinkDown, "a WSL distro is reached only from its own Windows"))
        }
    }
}
