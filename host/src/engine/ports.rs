//! Where the core's outputs go. A reply goes from the engine's thread straight to its link's writer.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};
use towline_core::{Input, LinkId, Output, Reading, SnapshotJob, Ticket};
use towline_proto::codec::Json;
use towline_proto::link::{Down, HostHello, Outcome};
use towline_proto::{Error, MachineId, Result, limits};
use towline_store::{Fault, Snapshot, Store};

/// The longest JSON that leaves room for the rest of its frame.
const LONGEST_OUTCOME: usize = limits::FRAME - 64;

/// The engine's end of a link. Dropping it flushes and closes the link.
pub(crate) struct Port {
    pub(crate) machine: MachineId,
    pub(crate) welcome: Option<oneshot::Sender<Result<HostHello>>>,
    pub(crate) outgoing: mpsc::UnboundedSender<Outgoing>,
    /// The bytes that wait in `outgoing`.
    pub(crate) backlog: watch::Sender<usize>,
}

impl Port {
    pub(super) fn answer(&mut self, hello: Result<HostHello>) {
        if let Some(welcome) = self.welcome.take() {
            _ = welcome.send(hello);
        }
    }

    fn send(&self, mut message: Down) {
        let size = match &mut message {
            Down::Reply { outcome, .. } | Down::Settled { outcome: Some(outcome), .. } => fit(outcome),
            Down::Order { order, .. } => order.as_str().len(),
            Down::Query { query, .. } => query.as_str().len(),
            Down::ChunkQuery { query, bytes, .. } => query.as_str().len() + bytes.len(),
            Down::Note { .. } | Down::Settled { .. } => 0,
        } + size_of::<Outgoing>();
        self.backlog.send_if_modified(|backlog| {
            *backlog += size;
            false
        });
        _ = self.outgoing.send(Outgoing { message, size, backlog: self.backlog.clone() });
    }
}

/// Turns an outcome that no frame can hold into a refusal, so that its caller hears. Gives its size.
fn fit(outcome: &mut Outcome) -> usize {
    let size = outcome.as_ref().map_or_else(|error| error.as_str().len(), |result| result.as_str().len());
    if size <= LONGEST_OUTCOME {
        return size;
    }
    let limit = limits::spelled(limits::FRAME);
    let mut error = Error::invalid(format!("the reply is {size} bytes; the limit is {limit}"));
    error.data.effects_applied = None;
    *outcome = Err(Json::new(&error.next("Ask for less at a time, with --limit")));
    0
}

/// A message that counts in its link's backlog until it is written.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Outgoing {
    message: Down,
    #[serde(skip)]
    size: usize,
    #[serde(skip)]
    backlog: watch::Sender<usize>,
}

impl Outgoing {
    /// For a sender that waits for each answer, and so cannot flood.
    pub(super) fn uncounted(message: Down) -> Self {
        Self { message, size: 0, backlog: watch::Sender::new(0) }
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.backlog.send_modify(|backlog| *backlog -= self.size);
    }
}

/// The links and attended dials of one core.
pub(super) struct Ports {
    links: HashMap<LinkId, Port>,
    tickets: HashSet<Ticket>,
    requests: mpsc::UnboundedSender<Request>,
}

impl Ports {
    pub(super) fn new(requests: mpsc::UnboundedSender<Request>) -> Self {
        Self { links: HashMap::new(), tickets: HashSet::new(), requests }
    }

    pub(super) fn add(&mut self, link: LinkId, port: Port) {
        self.links.insert(link, port);
    }

    /// False for an input from a link that was closed, or from a dial of an earlier core.
    pub(super) fn admit(&mut self, input: &Input) -> bool {
        match input {
            Input::Up { link, .. } | Input::RoundTrip { link, .. } => self.links.contains_key(link),
            Input::Unlinked { link } => self.links.remove(link).is_some(),
            Input::Note { ticket, .. } => self.tickets.contains(ticket),
            Input::Dialled { ticket, .. } | Input::JobDone { ticket, .. } => self.tickets.remove(ticket),
            Input::Linked { .. }
            | Input::Dialling { .. }
            | Input::Drives { .. }
            | Input::Configured(_)
            | Input::ClockSetBack(_)
            | Input::Listener(_)
            | Input::Github(_)
            | Input::Notified { .. }
            | Input::Upkeep
            | Input::Tick => true,
        }
    }

    /// True if the host is to stop.
    pub(super) fn release(&mut self, outputs: Vec<Output>, store: &mut dyn Store) -> bool {
        let mut stop = false;
        for output in outputs {
            match output {
                Output::Welcome { link, hello } => {
                    let refused = hello.is_err();
                    if let Some(port) = self.links.get_mut(&link) {
                        port.answer(hello);
                    }
                    if refused {
                        self.links.remove(&link);
                    }
                }
                Output::Down { link, message } => self.send(link, message),
                Output::Close { link } => _ = self.links.remove(&link),
                Output::Dial { ref dial_caller, .. } => {
                    self.tickets.extend(dial_caller.as_ref().map(|caller| caller.ticket));
                    self.request(Request::Other(output));
                }
                Output::Job { ticket, job } => {
                    self.tickets.extend(ticket);
                    self.request(Request::Job { ticket, job, store: store.snapshot() });
                }
                Output::Hosting { ticket, .. } => {
                    self.tickets.insert(ticket);
                    self.request(Request::Other(output));
                }
                Output::Stop => stop = true,
                _ => self.request(Request::Other(output)),
            }
        }
        stop
    }

    pub(super) fn send(&self, link: LinkId, message: Down) {
        if let Some(port) = self.links.get(&link) {
            port.send(message);
        }
    }

    pub(super) fn request(&self, request: Request) {
        _ = self.requests.send(request);
    }

    /// Closes every link, and refuses those that wait for a welcome.
    pub(super) fn close_all(&mut self, reason: &Error) {
        self.links.drain().for_each(|(_, mut port)| port.answer(Err(reason.clone())));
        self.tickets.clear();
    }
}

/// What the engine asks of the rest of the host.
pub(crate) enum Request {
    Job {
        ticket: Option<Ticket>,
        job: SnapshotJob,
        store: Snapshot,
    },
    Read(Box<Reading>, Snapshot),
    /// A new core has opened. It knows nothing of earlier dials, and asks for its own.
    Reopened,
    /// One that is for the dialler, the listener, GitHub, an alert's target or the role.
    Other(Output),
    /// The engine has ended, though nobody asked it to stop.
    End(Ending),
}

pub(crate) enum Ending {
    Stopped,
    /// The role or the record is elsewhere now.
    Moved,
    /// Another writer has the store.
    Replaced(Error),
    /// The database is out of reach.
    Away(Error),
    Failed(Error),
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Fenced(error) => Self::Replaced(error),
            Fault::Away(error) => Self::Away(error),
            other => Self::Failed(other.into_error()),
        }
    }
}
