//! Reaching a machine: logging in, installing the relay there and attaching to it.
//!
//! A transport only has to give a [`shell::Shell`]; [`bootstrap`] does the rest for all of them.

mod askpass;
mod audience;
mod binaries;
mod bootstrap;
mod command;
mod shell;
mod ssh;
mod unix;

use tokio::sync::mpsc;
use towline_proto::Result;
use towline_proto::link::Note;
use towline_relay::Home;
use towline_relay::wire::Stream;

pub use self::askpass::askpass;
use self::audience::Audience;
use self::bootstrap::Bootstrap;
use self::ssh::Ssh;
use crate::core::{Attendance, Route, Transport};

/// The caller of `machine add` or `machine connect`, who sees progress and may answer prompts.
pub(crate) struct Attendant {
    pub(crate) attendance: Attendance,
    pub(crate) notes: mpsc::UnboundedSender<Note>,
    pub(crate) typed: mpsc::UnboundedReceiver<String>,
}

/// A stream whose first frame is the relay's hello. Dropping it ends all that it started here.
/// `login_failed`, `host_key_unknown` and `host_key_mismatch` mean that only a person can help.
pub(crate) async fn dial(
    home: &Home,
    route: &Route,
    attendant: Option<&mut Attendant>,
) -> Result<Box<dyn Stream>> {
    let mut audience = Audience::new(attendant);
    let greeted = match &route.transport {
        Transport::Command(words) => {
            Bootstrap::begin(command::open(words)?, home, route).await?.greet().await?
        }
        Transport::Ssh { destination, config, client, agent } => {
            let ssh = Ssh::resolve(destination, config.as_deref(), agent.as_deref()).await?;
            ssh.log_in(*client, home, route, &mut audience).await?
        }
    };
    Ok(Box::new(greeted.finish(&audience).await?))
}
