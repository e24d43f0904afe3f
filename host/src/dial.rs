//! Reaching a machine: logging in, installing the relay there and attaching to it.

mod askpass;
mod audience;
mod binaries;
mod bootstrap;
mod command;
mod shell;
mod unix;

use tokio::sync::mpsc;
use towline_proto::link::Note;
use towline_proto::{Error, Result};
use towline_relay::Home;
use towline_relay::wire::Stream;

pub use self::askpass::askpass;
use self::audience::Audience;
use self::bootstrap::Bootstrap;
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
    let audience = Audience::new(attendant);
    let shell = match &route.transport {
        Transport::Command(words) => command::open(words)?,
        Transport::Ssh { .. } => return Err(Error::invalid("SSH links are not available")),
    };
    let mut bootstrap = Bootstrap::begin(shell, home, route).await?;
    let greeting = bootstrap.greeting().await?;
    Ok(Box::new(bootstrap.finish(&greeting, &audience).await?))
}
