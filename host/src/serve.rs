//! The host as a process: its own relay, the engine and the links, from start to stop.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use towline_proto::{Error, MachineId, Result};
use towline_relay::wire::Heartbeat;
use towline_relay::{Dashboard, Home, Relay};

use crate::engine::Engine;
use crate::engine::ports::Request;
use crate::github::GithubQueue;
use crate::links::{Dialler, Link, TeamListener};
use crate::{alerts, backup};
use towline_core::Output;

const PIPE: usize = 256 * 1024;
/// How often a refused relay asks again, which keeps the reason that it gives its callers current.
const RELINK: Duration = Duration::from_secs(2);
/// Keeps a link that ends at once from becoming a busy loop.
const BREATH: Duration = Duration::from_millis(20);
const FLUSH: Duration = Duration::from_secs(5);

/// Serves `home` in the foreground until it is asked to stop.
pub fn run(home: Home, dashboard: &'static dyn Dashboard) -> Result<()> {
    // With one thread, a call passes from its socket through the relay to the engine without a wake-up.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::io("cannot start the runtime"))?;
    let served = runtime.block_on(async {
        let relay = Relay::start(home.clone(), dashboard).await?;
        let served = serve(home, &relay).await;
        served.map_or_else(|error| relay.fail(error), |()| tracing::info!("the host has stopped"));
        // This frees the home, so it comes after the store is closed.
        relay.close().await
    });
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(200));
    served
}

async fn serve(home: Home, relay: &Relay) -> Result<()> {
    let (engine, mut requests) = Engine::start(home.clone()).await?;
    let mut dialler = Dialler::new(home.clone(), engine.clone());
    let listener = TeamListener::new(home.clone(), engine.clone());
    let github = GithubQueue::start(engine.clone());
    let reopened = Notify::new();
    let mut own_link = pin!(link_own_relay(relay, &engine, &home.machine, &reopened));
    let mut stop_requested = pin!(relay.stop_requested());
    let mut upkeep = pin!(backup::keep_up(&home, &engine));
    let mut stopping = false;
    loop {
        tokio::select! {
            biased;
            request = requests.recv() => match request {
                Some(Request::Job { ticket, job, store }) => {
                    backup::begin(home.clone(), engine.clone(), ticket, job, store);
                }
                Some(Request::Fail(why)) => relay.fail(why),
                Some(Request::Other(Output::Listener(order))) => listener.obey(order),
                Some(Request::Other(Output::Github(request))) => github.obey(request),
                Some(Request::Other(Output::Notify { target, notification })) => {
                    alerts::begin(home.clone(), engine.clone(), target, notification);
                }
                Some(request) => {
                    if matches!(request, Request::Reopened) {
                        reopened.notify_one();
                    }
                    dialler.obey(request);
                }
                None => break,
            },
            () = &mut stop_requested, if !stopping => {
                stopping = true;
                engine.stop();
            }
            () = &mut upkeep => {}
            () = &mut own_link => own_link.set(link_own_relay(relay, &engine, &home.machine, &reopened)),
        }
    }
    reopened.notify_one();
    _ = tokio::join!(timeout(FLUSH, own_link), dialler.close(), listener.close());
    Ok(())
}

/// Links the host's own relay once, as any other, and returns when it is time to do so again.
async fn link_own_relay(relay: &Relay, engine: &Engine, machine: &MachineId, reopened: &Notify) {
    let (ours, theirs) = tokio::io::duplex(PIPE);
    relay.link(Box::new(theirs));
    match Link::greet(engine, machine, Box::new(ours)).await {
        Ok(link) => {
            let reason = link.serve(Heartbeat::Unwatched, drop).await;
            tracing::debug!("the host's own link has ended: {reason}");
            _ = timeout(BREATH, reopened.notified()).await;
        }
        Err(refusal) => {
            tracing::debug!("the host's own relay is not linked: {refusal}");
            _ = timeout(RELINK, reopened.notified()).await;
        }
    }
}
