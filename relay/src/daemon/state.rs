//! What the parts of a running relay share.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use towline_proto::codec::Json;
use towline_proto::link::Envelope;
use towline_proto::local::RelayStatus;
use towline_proto::work::{Event, Order};
use towline_proto::{Actor, DispatchId, LaunchId, Name, Time};

use super::consent::Consent;
use super::ordering;
use super::uplink::{LinkNumber, UplinkDriver};
use crate::home::Lock;
use crate::launch::Examination;
use crate::launch::state::Launches;
use crate::outbox::Marks;
use crate::prelude::*;
use crate::watchdog::Watchdog;
use crate::wire::Stream;
use crate::{Dashboard, Home, locked};

/// How long a call waits for the host before it is answered as queued. The host's own relay has no
/// link that could be half-open, so there a slow answer is only a slow disk.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
pub(crate) const OWN_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Daemon {
    pub(super) home: Home,
    /// None once the relay has closed.
    pub(super) lock: Mutex<Option<Lock>>,
    pub(super) watchdog: Mutex<Option<Watchdog>>,
    /// Why it is ending though nobody asked it to.
    pub(super) failure: Mutex<Option<Error>>,
    /// Signals each round of `upkeep`.
    pub(super) rounds: watch::Sender<()>,
    pub(super) uplink: Arc<UplinkDriver>,
    pub(super) launches: Launches,
    pub(super) order: ordering::CallOrder,
    pub(super) checking: Checking,
    /// For the threads that watch the spools.
    pub(super) runtime: tokio::runtime::Handle,
    pub(super) marks: Marks,
    pub(super) incarnation: u32,
    pub(super) started: Instant,
    /// When the last link ended, or else when it started.
    pub(super) unlinked_at: Mutex<Instant>,
    pub(super) orders: mpsc::UnboundedSender<Numbered>,
    pub(super) link_task: Mutex<Option<JoinHandle<()>>>,
    /// Whether the host has answered a hello, even with a refusal: since the start or, where this daemon
    /// makes the link itself, since the last link ended.
    pub(super) greeted: watch::Sender<bool>,
    /// False while there is no link or it is silent, which is when a joined machine dials.
    pub(super) in_touch: watch::Sender<bool>,
    /// The host has revoked this machine, so nothing that is queued would ever be applied.
    pub(super) barred: AtomicBool,
    /// Whether the host is in this process.
    pub(super) hosts: watch::Sender<bool>,
    pub(super) for_host: mpsc::UnboundedSender<ForHost>,
    /// As the last link's hello gave it.
    pub(super) host_machine: Mutex<Option<Name>>,
    /// Set on a joined machine that accepts no work.
    pub(super) consent: Option<Consent>,
    pub(super) dashboard: &'static dyn Dashboard,
    pub(super) stopping: watch::Sender<bool>,
    /// Each caller that is being served holds a receiver.
    pub(super) serving: watch::Sender<()>,
}

/// What reaches a relay for the part of its daemon that can be the host.
pub enum ForHost {
    /// From the host, with the way to answer it.
    Request(Value, oneshot::Sender<Result<Value>>),
    /// From a machine that looks for its host.
    Approach(Box<dyn Stream>),
}

impl Daemon {
    pub(super) fn hosts(&self) -> bool {
        *self.hosts.borrow()
    }

    /// Ends once a host in this process has opened its store, or at once if there is none.
    pub(super) async fn opened(&self) {
        let (mut greeted, mut hosts) = (self.greeted.subscribe(), self.hosts.subscribe());
        tokio::select! {
            _ = greeted.wait_for(|greeted| *greeted) => {}
            _ = hosts.wait_for(|hosts| !hosts) => {}
        }
    }

    pub(super) fn fail(&self, why: Error) {
        tracing::error!("{} ends: {why}", self.home.daemon());
        locked(&self.failure).get_or_insert(why);
        self.stopping.send_replace(true);
    }

    pub(super) fn has_lost_its_lock(&self) -> bool {
        locked(&self.lock).as_ref().is_some_and(Lock::is_lost)
    }

    pub(super) fn status(&self) -> RelayStatus {
        let host_pid = self.uplink.host_pid();
        RelayStatus {
            pid: std::process::id(),
            machine: self.home.name.clone(),
            kind: self.home.kind,
            queued: self.uplink.with(|uplink, _| uplink.queued().count() as u64),
            running: self.launches.running().len() as u64,
            host_pid,
            host_machine: host_pid.and_then(|_| locked(&self.host_machine).clone()),
            outage: self.uplink.with(|uplink, _| uplink.refusal().map(|it| it.message.clone())),
        }
    }

    pub(super) fn launch_of(&self, actor: &Actor) -> Option<LaunchId> {
        self.launches.launch_of(actor).map(|(launch, _)| launch)
    }

    /// Takes the event's place in the outbox at once, and ends when it is safe there.
    pub(super) fn record(&self, event: &Event) -> impl Future<Output = ()> + use<> {
        let mut line = self.uplink.open_line(|uplink, now, caller| uplink.handle_event(now, caller, event));
        async move { drop(line.next().await) }
    }
}

pub(crate) struct Numbered {
    pub(super) link: LinkNumber,
    pub(super) seq: u64,
    pub(super) order: Json<Order>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Held {
    pub(super) version: u32,
    pub(super) at: Time,
    pub(super) report: Claimed,
    pub(super) envelope: Box<Envelope>,
}

/// The reports that wait for a check, by key.
#[derive(Default)]
pub(crate) struct Checking(pub(super) Mutex<HashMap<String, Held>>);

/// What a call needs in order to be examined as a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claimed {
    pub(super) actor: Actor,
    pub(super) dispatch: DispatchId,
    pub(super) exam: Examination,
}
