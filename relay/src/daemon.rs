//! A running relay, and what its parts share.

mod boundary;
mod calls;
mod consent;
mod health;
mod link;
mod log;
mod offline;
mod ordering;
mod orders;
mod queries;
mod redial;
mod reports;
mod sockets;
mod spool;
mod state;
mod upkeep;
mod uplink;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use towline_proto::link::Uplink;
use towline_proto::work::Event;
use towline_proto::{Error, MachineKind, Result};

use self::consent::Consent;
pub use self::redial::Dial;
use self::sockets::Listener;
use self::spool::Spools;
pub use self::state::ForHost;
use self::state::{Daemon, OWN_PATIENCE, PATIENCE};
use self::uplink::UplinkDriver;
use crate::launch::state::{Launches, Report};
use crate::logind::Logind;
use crate::team::{Key, Membership};
use crate::watchdog::Watchdog;
use crate::wire::Stream;
use crate::{Dashboard, Home, damage, launch, locked, os, outbox};

/// How long closing waits for the link, and then for callers.
const FLUSH: Duration = Duration::from_secs(5);

/// A running relay. The host embeds one for its own machine.
pub struct Relay {
    daemon: Arc<Daemon>,
    tasks: JoinSet<()>,
}

impl Relay {
    /// Takes the home's lock, naming the holder if there is one, starts the log, adopts the
    /// keepers and listens. Calls that come before the first link wait briefly for it.
    pub async fn start(
        home: Home,
        dashboard: &'static dyn Dashboard,
    ) -> Result<(Self, mpsc::UnboundedReceiver<ForHost>)> {
        let lock = home.lock()?;
        log::start(&home);
        os::raise_file_limit();
        if upkeep::is_in_background() {
            Logind::here().leave_login();
        }
        home.config()?;
        home.renew_copies();
        let membership = match home.kind {
            MachineKind::Team => Some((Membership::open(&home.path)?, Key::open(&home.path)?)),
            _ => None,
        };
        let stop_signal = os::stop_signal().map_err(Error::io("cannot catch signals"))?;
        let outbox::Opened { marks, journal, records, lost_since } = outbox::open(&home)?;
        let incarnation = marks.get().incarnation;
        if incarnation > 1 && !launch::has_records(&home.path) {
            let text = "The folder `launches` was missing\nThe processes that ran there are now unverifiable. They can still be stopped.";
            damage::tell(&home.path, text, None);
        }
        let (hosts, (for_host, to_host)) = (home.is_host(), mpsc::unbounded_channel());
        let uplink = Uplink::new(SystemTime::now().into(), incarnation, records, patience(hosts));
        let (reporter, reports) = mpsc::unbounded_channel();
        let (orders, ordered) = mpsc::unbounded_channel();
        let daemon = Arc::new(Daemon {
            uplink: UplinkDriver::start(uplink, journal)?,
            launches: Launches::adopt(&home, reporter).await?,
            consent: membership.as_ref().filter(|(it, _)| !it.accepts_work).map(|_| Consent::new(&home)),
            home,
            lock: Mutex::new(Some(lock)),
            watchdog: Mutex::default(),
            failure: Mutex::default(),
            rounds: watch::Sender::new(()),
            order: Default::default(),
            checking: Default::default(),
            runtime: tokio::runtime::Handle::current(),
            marks,
            incarnation,
            started: Instant::now(),
            unlinked_at: Mutex::new(Instant::now()),
            orders,
            link_task: Mutex::default(),
            greeted: watch::Sender::new(false),
            in_touch: watch::Sender::new(false),
            hosts: watch::Sender::new(hosts),
            for_host,
            host_machine: Mutex::default(),
            barred: AtomicBool::new(false),
            dashboard,
            stopping: watch::Sender::new(false),
            serving: watch::Sender::new(()),
        });

        daemon.recover_reports();
        lost_since.into_iter().for_each(|since| daemon.launches.report_again(since));
        let mut tasks = JoinSet::new();
        tasks.spawn(daemon.uplink.clone().keep_time());
        let spools = Spools::start(daemon.clone());
        tasks.spawn(forward_reports(daemon.clone(), spools.clone(), reports));
        tasks.spawn(upkeep::look_after(daemon.clone(), spools));
        tasks.spawn(upkeep::sweep(daemon.clone()));
        tasks.spawn(orders::obey_all(daemon.clone(), ordered));
        tasks.spawn(sockets::serve_calls(daemon.clone(), Listener::at(&daemon, daemon.home.socket())?));
        if !daemon.home.is_first_host() {
            tasks.spawn(sockets::serve_links(
                daemon.clone(),
                Listener::at(&daemon, daemon.home.link_socket())?,
            ));
        }
        if let Some((membership, key)) = membership {
            tasks.spawn(redial::keep_joined(daemon.clone(), membership, key));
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
        Ok((Self { daemon, tasks }, to_host))
    }

    /// Says whether the host is in this process from now on.
    pub fn set_hosting(&self, hosts: bool) {
        self.daemon.hosts.send_replace(hosts);
        self.daemon.greeted.send_if_modified(|greeted| hosts && std::mem::take(greeted));
        self.daemon.uplink.with(|uplink, _| uplink.set_patience(patience(hosts)));
    }

    /// Whenever there is no link, tries all that `dials` gives, and takes the first to get through.
    pub async fn keep_linked(&self, dials: impl FnMut() -> Vec<Dial>) {
        redial::keep_linked(&self.daemon, dials).await;
    }

    pub fn dashboard_address(&self) -> Option<String> {
        self.daemon.dashboard.address()
    }

    /// While there is no link, gives callers this as the reason.
    pub fn explain_outage(&self, reason: &Error) {
        if !*self.daemon.in_touch.borrow() {
            redial::tell_callers(&self.daemon, reason);
        }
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
        daemon.uplink.finish_link();
        let link_task = locked(&daemon.link_task).take();
        if let Some(mut task) = link_task
            && timeout(FLUSH, &mut task).await.is_err()
        {
            task.abort();
        }
        daemon.uplink.unlinked(daemon.uplink.next_link(), None);
        // Calls that are held for a link would otherwise wait for one that cannot come.
        daemon.uplink.with(|uplink, _| uplink.handle_closing());
        let _ = timeout(FLUSH, daemon.serving.closed()).await;
        tracing::info!("stopped");
        locked(&daemon.lock).take();
        failure.map_or(Ok(()), Err)
    }
}

fn patience(hosts: bool) -> Duration {
    if hosts { OWN_PATIENCE } else { PATIENCE }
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
