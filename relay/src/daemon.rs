//! A running relay, and what its parts share.

mod boundary;
mod consent;
mod edge;
mod health;
mod lanes;
mod link;
mod log;
mod offline;
mod orders;
mod queries;
mod redial;
mod reports;
mod spool;
mod switchboard;
mod upkeep;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, timeout};
use towline_proto::link::Uplink;
use towline_proto::local::RelayStatus;
use towline_proto::work::Event;
use towline_proto::{Actor, Error, LaunchId, MachineKind, Result};

use crate::home::Lock;
use crate::launches::{self, Launches, Report};
use crate::logind::Logind;
use crate::outbox::{self, Marks};
use crate::team::{Key, Membership};
use crate::watchdog::Watchdog;
use crate::wire::Stream;
use crate::{Dashboard, Home, damage, locked, sys};
use consent::Consent;
use edge::Listener;
use spool::Spools;
use switchboard::Switchboard;

/// How long a call waits for the host before it is answered as queued. The host's own relay has no
/// link that could be half-open, so there a slow answer is only a slow disk.
const PATIENCE: Duration = Duration::from_secs(2);
const OWN_PATIENCE: Duration = Duration::from_secs(30);
/// How long closing waits for the link, and then for callers.
const FLUSH: Duration = Duration::from_secs(5);

/// A running relay. The host embeds one for its own machine.
pub struct Relay {
    daemon: Arc<Daemon>,
    tasks: JoinSet<()>,
}

struct Daemon {
    home: Home,
    /// None once the relay has closed.
    lock: Mutex<Option<Lock>>,
    watchdog: Mutex<Option<Watchdog>>,
    /// Why it is ending though nobody asked it to.
    failure: Mutex<Option<Error>>,
    /// Signals each round of [`upkeep`].
    rounds: watch::Sender<()>,
    board: Arc<Switchboard>,
    launches: Launches,
    lanes: lanes::Lanes,
    checking: reports::Checking,
    /// For the threads that watch the spools.
    runtime: tokio::runtime::Handle,
    marks: Marks,
    incarnation: u32,
    started: Instant,
    orders: mpsc::UnboundedSender<orders::Numbered>,
    link_task: Mutex<Option<JoinHandle<()>>>,
    /// Whether the host has answered a hello, even with a refusal: since the start or, in the host's
    /// own relay, since the last link ended.
    greeted: watch::Sender<bool>,
    /// False while there is no link or it is silent, which is when a joined machine dials.
    in_touch: watch::Sender<bool>,
    /// The host has revoked this machine, so nothing that is queued would ever be applied.
    barred: AtomicBool,
    /// Set on a joined machine that accepts no work.
    consent: Option<Consent>,
    dashboard: &'static dyn Dashboard,
    stopping: watch::Sender<bool>,
    /// Each caller that is being served holds a receiver.
    serving: watch::Sender<()>,
}

impl Relay {
    /// Takes the home's lock, naming the holder if there is one, starts the log, adopts the
    /// keepers and listens. Calls that come before the first link wait briefly for it.
    pub async fn start(home: Home, dashboard: &'static dyn Dashboard) -> Result<Self> {
        let lock = home.lock()?;
        log::start(&home);
        sys::raise_file_limit();
        if upkeep::is_in_background() {
            Logind::here().leave_login();
        }
        home.config()?;
        home.renew_copies();
        let membership = match home.kind {
            MachineKind::Team => Some((Membership::open(&home.path)?, Key::open(&home.path)?)),
            _ => None,
        };
        let stop_signal = sys::stop_signal().map_err(Error::io("cannot catch signals"))?;
        let outbox::Opened { marks, journal, records, lost_since } = outbox::open(&home)?;
        let incarnation = marks.get().incarnation;
        if incarnation > 1 && !launches::has_records(&home.path) {
            let text = "The folder `launches` was missing\nThe processes that ran there are now unverifiable. They can still be stopped.";
            damage::tell(&home.path, text, None);
        }
        let patience = if home.is_host() { OWN_PATIENCE } else { PATIENCE };
        let uplink = Uplink::new(SystemTime::now().into(), incarnation, records, patience);
        let (reporter, reports) = mpsc::unbounded_channel();
        let (orders, ordered) = mpsc::unbounded_channel();
        let daemon = Arc::new(Daemon {
            board: Switchboard::start(uplink, journal)?,
            launches: Launches::adopt(&home, reporter).await?,
            consent: membership.as_ref().filter(|(it, _)| !it.accepts_work).map(|_| Consent::new(&home)),
            home,
            lock: Mutex::new(Some(lock)),
            watchdog: Mutex::default(),
            failure: Mutex::default(),
            rounds: watch::Sender::new(()),
            lanes: Default::default(),
            checking: Default::default(),
            runtime: tokio::runtime::Handle::current(),
            marks,
            incarnation,
            started: Instant::now(),
            orders,
            link_task: Mutex::default(),
            greeted: watch::Sender::new(false),
            in_touch: watch::Sender::new(false),
            barred: AtomicBool::new(false),
            dashboard,
            stopping: watch::Sender::new(false),
            serving: watch::Sender::new(()),
        });

        daemon.recover_reports();
        lost_since.into_iter().for_each(|since| daemon.launches.report_again(since));
        let mut tasks = JoinSet::new();
        tasks.spawn(daemon.board.clone().keep_time());
        let spools = Spools::start(daemon.clone());
        tasks.spawn(forward_reports(daemon.clone(), spools.clone(), reports));
        tasks.spawn(upkeep::look_after(daemon.clone(), spools));
        tasks.spawn(upkeep::sweep(daemon.clone()));
        tasks.spawn(orders::obey_all(daemon.clone(), ordered));
        tasks.spawn(edge::serve_calls(daemon.clone(), Listener::at(&daemon, daemon.home.socket())?));
        if !daemon.home.is_host() {
            tasks.spawn(edge::serve_links(daemon.clone(), Listener::at(&daemon, daemon.home.link_socket())?));
        }
        if let Some((membership, key)) = membership {
            tasks.spawn(redial::keep_linked(daemon.clone(), membership, key));
        }
        if let Err(error) = dashboard.resume(&daemon.home) {
            tracing::warn!("{error}");
        }
        let stopping = daemon.stopping.clone();
        tasks.spawn(async move {
            stop_signal.await;
            stopping.send_replace(true);
        });
        tracing::info!(pid = std::process::id(), incarnation, build = towline_proto::BUILD, "started");
        Ok(Self { daemon, tasks })
    }

    /// Talks to the host over `stream`, in place of any older link.
    pub fn link(&self, stream: Box<dyn Stream>) {
        link::replace(&self.daemon, stream);
    }

    /// Ends when a stop request or a signal asks for it.
    pub async fn stop_requested(&self) {
        let _ = self.daemon.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }

    /// Has it end as if it had crashed, so that it is started again.
    pub fn fail(&self, why: Error) {
        self.daemon.fail(why);
    }

    /// Flushes replies that are on their way and stops listening. Workers run on. Gives the failure
    /// that it ends for, if any.
    pub async fn close(mut self) -> Result<()> {
        let daemon = &self.daemon;
        daemon.stopping.send_replace(true);
        self.tasks.shutdown().await;
        daemon.dashboard.close();
        let failure = locked(&daemon.failure).take();
        // Otherwise they may be another daemon's by now.
        if !daemon.has_lost_its_lock() {
            let _ = [daemon.home.socket(), daemon.home.link_socket()].map(std::fs::remove_file);
        }
        if failure.is_none() {
            daemon.home.stay_stopped();
            locked(&daemon.watchdog).take().into_iter().for_each(Watchdog::dismiss);
        }
        daemon.board.finish_link();
        let link_task = locked(&daemon.link_task).take();
        if let Some(mut task) = link_task
            && timeout(FLUSH, &mut task).await.is_err()
        {
            task.abort();
        }
        daemon.board.unlinked(daemon.board.next_link(), None);
        // Calls that are held for a link would otherwise wait for one that cannot come.
        daemon.board.with(|uplink, _| uplink.handle_closing());
        let _ = timeout(FLUSH, daemon.serving.closed()).await;
        tracing::info!("stopped");
        locked(&daemon.lock).take();
        failure.map_or(Ok(()), Err)
    }
}

impl Daemon {
    fn fail(&self, why: Error) {
        tracing::error!("{} ends: {why}", self.home.daemon());
        locked(&self.failure).get_or_insert(why);
        self.stopping.send_replace(true);
    }

    fn has_lost_its_lock(&self) -> bool {
        locked(&self.lock).as_ref().is_some_and(Lock::is_lost)
    }

    fn status(&self) -> RelayStatus {
        RelayStatus {
            pid: std::process::id(),
            machine: self.home.name.clone(),
            kind: self.home.kind,
            queued: self.board.with(|uplink, _| uplink.queued().count() as u64),
            running: self.launches.running().len() as u64,
            host_pid: self.board.host_pid(),
        }
    }

    fn launch_of(&self, actor: &Actor) -> Option<LaunchId> {
        self.launches.launch_of(actor).map(|(launch, _)| launch)
    }

    /// Takes the event's place in the outbox at once, and ends when it is safe there.
    fn record(&self, event: &Event) -> impl Future<Output = ()> + use<> {
        let mut line = self.board.open_line(|uplink, now, caller| uplink.handle_event(now, caller, event));
        async move { drop(line.next().await) }
    }
}

async fn forward_reports(daemon: Arc<Daemon>, spools: Spools, mut reports: mpsc::UnboundedReceiver<Report>) {
    while let Some(Report { launch, event, stored }) = reports.recv().await {
        if let Event::Exited { .. } | Event::StartFailed { .. } = &event {
            spools.close(&launch).await;
        }
        let is_new = matches!(event, Event::Announced { .. });
        let recorded = daemon.pass_on(&launch, event);
        if is_new {
            spools.open(&launch).await;
        }
        tokio::spawn(async move {
            recorded.await;
            let _ = stored.send(());
        });
    }
}
