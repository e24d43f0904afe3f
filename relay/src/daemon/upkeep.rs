//! What a daemon does now and then, so that no damage to its home goes unnoticed.

use tokio::time::{sleep, timeout};
use towline_proto::work::Event;

use super::spool::Spools;
use super::state::Daemon;
use crate::prelude::*;
use crate::watchdog::Watchdog;
use crate::{blocking, damage, environments, locked, variables};

const ROUND: Duration = Duration::from_secs(5);
const SWEEP: Duration = Duration::from_secs(10 * 60);

pub(super) fn is_in_background() -> bool {
    std::env::var_os(variables::BACKGROUND).is_some()
}

pub(super) async fn look_after(daemon: Arc<Daemon>, spools: Spools) {
    // A host that cannot open its store has nothing to come back to.
    daemon.opened().await;
    let mut hosts = daemon.hosts.subscribe();
    loop {
        if daemon.has_lost_its_lock() {
            let message = format!("{} or its lock has been deleted", daemon.home.path.display());
            return daemon.fail(Error::new(Code::InvalidHome, message));
        }
        if let Err(error) = daemon.launches.repair() {
            tracing::warn!("{error}");
        }
        keep_watchdog(&daemon);
        for (file, damage::Note { text, launch, .. }) in damage::untold(&daemon.home.path) {
            daemon.record(&Event::Damaged { text, launch }).await;
            let _ = std::fs::remove_file(file);
        }
        let woken = async {
            tokio::select! {
                () = damage::NOTED.notified() => {}
                _ = hosts.changed() => {}
            }
        };
        if timeout(ROUND, woken).await.is_err() {
            daemon.rounds.send_replace(());
            spools.sweep_all().await;
        }
    }
}

fn keep_watchdog(daemon: &Daemon) {
    let mut watchdog = locked(&daemon.watchdog);
    let is_unwatched = !daemon.home.is_dialled() || daemon.home.may_host();
    if is_in_background() && is_unwatched && watchdog.as_mut().is_none_or(Watchdog::has_ended) {
        let started = Watchdog::start(&daemon.home);
        *watchdog = started.inspect_err(|cause| tracing::warn!("cannot start a watchdog: {cause}")).ok();
    }
}

pub(super) async fn sweep(daemon: Arc<Daemon>) {
    let mut was_linked = false;
    loop {
        sleep(SWEEP).await;
        let (home, is_linked) = (daemon.home.path.clone(), daemon.uplink.host_pid().is_some());
        // An order that needs an environment may be waiting for the link.
        let is_in_touch = std::mem::replace(&mut was_linked, is_linked) && is_linked;
        daemon.uplink.with(|uplink, now| uplink.handle_upkeep(now));
        let sweep = move || {
            damage::sweep(&home);
            is_in_touch.then(|| environments::sweep(&home));
            Ok(())
        };
        let _ = blocking(sweep).await;
    }
}
