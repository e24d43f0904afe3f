use std::ffi::OsString;
use std::process::ExitCode;

use towline_proto::Result;

use crate::Home;
use crate::wire::Stream;

/// A running relay. The host embeds one for its own machine.
pub struct Relay {}

impl Relay {
    /// Takes the home's lock, naming the holder if there is one, starts the log, adopts the
    /// keepers and listens. Calls that come before the first link wait briefly for it.
    pub async fn start(_home: Home) -> Result<Self> {
        todo!()
    }

    /// Talks to the host over `stream`, in place of any older link.
    pub fn link(&self, _stream: Box<dyn Stream>) {
        todo!()
    }

    /// Ends when a stop request or a signal asks for it.
    pub async fn stop_requested(&self) {
        todo!()
    }

    /// Flushes replies that are on their way and stops listening. Workers run on.
    pub async fn close(self) {
        todo!()
    }
}

/// `towline relay …`: the commands that Towline runs for itself.
pub fn relay_command(_args: Vec<OsString>) -> ExitCode {
    todo!()
}
