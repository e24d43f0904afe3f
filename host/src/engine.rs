//! The one thread that owns the core and the store, and the handle that feeds it.

mod clock;
mod plan_values;
pub(super) mod ports;
mod questions;
#[cfg(test)]
mod tests;
mod tracking;
mod transaction;
mod writer;

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::interval;
use towline_core::{Input, LinkId, Reading};
use towline_proto::link::RelayHello;
use towline_proto::work::{Answer, Query};
use towline_proto::{Error, MachineId, Result};
use towline_relay::Home;
use towline_store::{Lease, Postgres, Snapshot};

pub(crate) use self::plan_values::FILE as PLAN_VALUES_FILE;
use self::ports::{Ending, Request};
pub(crate) use self::ports::{Outgoing, Port};
use self::questions::Questions;
pub(crate) use self::tracking::Pause;
use self::tracking::Tracking;
pub(crate) use self::transaction::setup;
use self::writer::{Message, Writer};

/// How often a lease is looked at, by what waits for it and by an idle host.
const LEASE_POLL: Duration = Duration::from_millis(250);

/// How many long reads run at once.
const READERS: usize = 4;

/// They end when the engine has stopped and closed the store.
pub(crate) type Requests = mpsc::UnboundedReceiver<Request>;

/// Once the engine has stopped, whatever is given to it is dropped.
#[derive(Clone)]
pub(crate) struct Engine {
    messages: Sender<Message>,
    pub(crate) questions: Questions,
    /// Set if the store is a database.
    lease: Option<Lease>,
    readers: Arc<Semaphore>,
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::io("the host met a bug"))?
}

impl Engine {
    /// Opens the core, on `database` or else on the home's own store.
    pub(crate) async fn start(home: Home, database: Option<Postgres>) -> Result<(Self, Requests), Ending> {
        let (messages, inbox) = std::sync::mpsc::channel();
        let (requests, requested) = mpsc::unbounded_channel();
        let (opened, opening) = oneshot::channel();
        let lease = database.as_ref().map(Postgres::lease);
        let work = move || match Writer::open(home, database, requests) {
            Ok(writer) => {
                _ = opened.send(Ok(()));
                writer.run(&inbox);
            }
            Err(fault) => _ = opened.send(Err(Ending::from(fault))),
        };
        let thread = thread::Builder::new().name("engine".into());
        thread.spawn(work).map_err(Error::io("cannot start a thread")).map_err(Ending::Failed)?;
        opening.await.map_err(Error::io("cannot open the store")).map_err(Ending::Failed)??;
        let readers = Arc::new(Semaphore::new(READERS));
        Ok((Self { messages, questions: Questions::default(), lease, readers }, requested))
    }

    /// For inputs that no peer can send at will. Those take [`Engine::submit_within`].
    pub(crate) fn submit(&self, input: Input) {
        _ = self.messages.send(Message::Input(input, None));
    }

    pub(crate) fn submit_within(&self, input: Input, share: OwnedSemaphorePermit) {
        _ = self.messages.send(Message::Input(input, Some(share)));
    }

    pub(crate) fn link(&self, link: LinkId, hello: RelayHello, port: Port) {
        _ = self.messages.send(Message::Link { link, hello, port });
    }

    /// Runs a long read on a thread of its own, and gives the core its outcome.
    pub(crate) async fn read(self, reading: Box<Reading>, store: Snapshot) {
        let turn = self.readers.acquire_owned().await;
        tokio::task::spawn_blocking(move || {
            let outcome = reading.run(&*store);
            drop((store, turn));
            _ = self.messages.send(Message::Read(Box::new(outcome)));
        });
    }

    /// Finishes what was submitted before, and closes every link.
    pub(crate) fn stop(&self) {
        _ = self.messages.send(Message::Stop);
    }

    /// For an engine that is paused for good, and is to take its daemon with it.
    pub(crate) fn fail(&self, why: Error) {
        _ = self.messages.send(Message::Fail(why));
    }

    pub(crate) fn link_to(&self, machine: &MachineId) -> Option<LinkId> {
        self.questions.link_to(machine)
    }

    pub(crate) async fn ask(&self, machine: &MachineId, query: &Query) -> Result<Answer> {
        self.questions.ask(machine, query).await
    }

    /// The store as it is now, and the way to every later change.
    pub(crate) async fn track(&self) -> Result<(Tracking, Snapshot)> {
        let messages = self.messages.clone();
        Tracking::begin(move |step| _ = messages.send(Message::Track(step))).await
    }

    pub(crate) fn lease(&self) -> Option<Lease> {
        self.lease.clone()
    }

    /// Lets `work` go on only while no other machine can be the host. For all that reaches the outside.
    pub(crate) async fn while_host<T>(&self, work: impl Future<Output = T>) -> T {
        let Some(lease) = &self.lease else { return work.await };
        let (mut work, mut ticks) = (pin!(work), interval(LEASE_POLL));
        poll_fn(|cx| {
            if lease.is_current() {
                return work.as_mut().poll(cx);
            }
            while ticks.poll_tick(cx).is_ready() {}
            Poll::Pending
        })
        .await
    }

    /// Has an idle engine find out that it has lost its database. It never ends.
    pub(crate) async fn watch_lease(&self) {
        let Some(lease) = &self.lease else { return pending().await };
        loop {
            tokio::time::sleep(LEASE_POLL).await;
            if !lease.is_current() {
                self.submit(Input::Tick);
            }
        }
    }
}
