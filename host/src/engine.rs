//! The one thread that owns the core and the store, and the handle that feeds it.

mod clock;
mod plan_values;
pub(super) mod ports;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::mpsc::Sender;
use std::thread;

use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use towline_core::{Input, LinkId};
use towline_proto::link::RelayHello;
use towline_proto::{Error, Result};
use towline_relay::Home;

use self::ports::Request;
pub(crate) use self::ports::{Outgoing, Port};
use self::writer::{Message, Writer};

/// Once the engine has stopped, whatever is given to it is dropped.
#[derive(Clone)]
pub(crate) struct Engine(Sender<Message>);

impl Engine {
    /// Opens the store and the core. The requests end when the engine has stopped and closed the store.
    pub(crate) async fn start(home: Home) -> Result<(Self, mpsc::UnboundedReceiver<Request>)> {
        let (messages, inbox) = std::sync::mpsc::channel();
        let (requests, requested) = mpsc::unbounded_channel();
        let (opened, opening) = oneshot::channel();
        let work = move || match Writer::open(home, requests) {
            Ok(writer) => {
                _ = opened.send(Ok(()));
                writer.run(&inbox);
            }
            Err(error) => _ = opened.send(Err(error)),
        };
        thread::Builder::new()
            .name("engine".into())
            .spawn(work)
            .map_err(Error::io("cannot start a thread"))?;
        opening.await.map_err(Error::io("cannot open the store"))??;
        Ok((Self(messages), requested))
    }

    /// For inputs that no peer can send at will. Those take [`Engine::submit_within`].
    pub(crate) fn submit(&self, input: Input) {
        _ = self.0.send(Message::Input(input, None));
    }

    pub(crate) fn submit_within(&self, input: Input, share: OwnedSemaphorePermit) {
        _ = self.0.send(Message::Input(input, Some(share)));
    }

    pub(crate) fn link(&self, link: LinkId, hello: RelayHello, port: Port) {
        _ = self.0.send(Message::Link { link, hello, port });
    }

    /// Finishes what was submitted before, and closes every link.
    pub(crate) fn stop(&self) {
        _ = self.0.send(Message::Stop);
    }
}
