//! Reaching a machine: logging in, installing the relay there and attaching to it.
//!
//! A transport only has to give a [`shell::Shell`]; [`bootstrap`] does the rest for all of them.

#[cfg_attr(windows, path = "dial/askpass_windows.rs")]
mod askpass;
mod audience;
mod binaries;
mod bootstrap;
mod command;
mod shell;
mod ssh;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
mod wsl;

use tokio::sync::mpsc;
use towline_proto::Result;
use towline_proto::link::Note;
use towline_relay::Home;
use towline_relay::wire::Stream;

pub use self::askpass::askpass;
use self::audience::Audience;
use self::bootstrap::Bootstrap;
use self::ssh::Ssh;
#[cfg(unix)]
use self::unix as os;
#[cfg(windows)]
use self::windows as os;
use towline_core::{DialCaller, Route, Transport};

/// The caller of `machine add` or `machine connect`, who sees progress and may answer prompts.
pub(crate) struct Attendant {
    pub(crate) dial_caller: DialCaller,
    pub(crate) notes: mpsc::UnboundedSender<Note>,
    pub(crate) typed: mpsc::UnboundedReceiver<String>,
}

pub(crate) struct Dialled {
    /// Its first frame is the relay's hello. Dropping it ends all that it started here.
    pub(crate) stream: Box<dyn Stream>,
    /// The folder in which a WSL distro has the Windows drives, with its last slash.
    pub(crate) drives: Option<String>,
}

/// `login_failed`, `host_key_unknown` and `host_key_mismatch` mean that only a person can help.
pub(crate) async fn dial(home: &Home, route: &Route, attendant: Option<&mut Attendant>) -> Result<Dialled> {
    let mut audience = Audience::new(attendant);
    let greeted = match &route.transport {
        Transport::Command(words) => {
            Bootstrap::begin(command::open(words)?, home, route).await?.greet().await?
        }
        Transport::Ssh { destination, config, client, agent } => {
            let ssh = Ssh::resolve(destination, config.as_deref(), agent.as_deref()).await?;
            ssh.log_in(*client, home, route, &mut audience)
                .await
                .map_err(towline_proto::Error::naming_local_network)?
        }
        Transport::Wsl { distro } => return wsl::dial(home, route, distro, &audience).await,
    };
    let (shell, _) = greeted.finish(&audience).await?;
    Ok(Dialled { stream: Box::new(shell), drives: None })
}
