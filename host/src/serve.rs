//! A daemon from start to stop: a relay all the while, and the host for as long as this machine has the role.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_core::Output;
use towline_proto::hosting::Hosting;
use towline_proto::{Error, MachineId, Result};
use towline_relay::wire::Heartbeat;
use towline_relay::{Dashboard, Home, Relay};
use towline_store::Postgres;

use crate::engine::ports::{Ending, Request};
use crate::engine::{Engine, Requests};
use crate::github::GithubQueue;
use crate::hosting::announcing::Announcer;
use crate::hosting::jobs::Jobs;
use crate::hosting::{Role, database, incoming, receiving, seeking, standby};
use crate::links::{Dialler, Link, TeamListener};
use crate::{alerts, backup};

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
        let (relay, for_host) = Relay::start(home.clone(), dashboard).await?;
        let served = async {
            let role = Role::read(home)?;
            tokio::spawn(receiving::serve(role.clone(), for_host));
            serve(&role, &relay).await
        };
        served.await.unwrap_or_else(|error| relay.fail(error));
        // This frees the home, so it comes after the store is closed.
        relay.close().await
    });
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(200));
    served
}

async fn serve(role: &Role, relay: &Relay) -> Result<()> {
    let (home, mut gives_way) = (&role.home, false);
    loop {
        let database = match role.known().filter(|known| role.is_appointed(known)) {
            Some(held) => {
                held.copy.iter().try_for_each(|copy| incoming::install(home, copy)).map(|()| None)?
            }
            None => {
                relay.set_hosting(false);
                tokio::select! {
                    biased;
                    () = relay.stop_requested() => return Ok(()),
                    database = await_role(role, relay, gives_way) => match database {
                        None => continue,
                        database => database,
                    },
                }
            }
        };
        let has_database = database.is_some();
        if let Some(known) = role.known().filter(|_| has_database) {
            role.save(Hosting { machine: home.machine.clone(), name: home.name.clone(), ..known })?;
        }
        relay.set_hosting(true);
        let ending = match Engine::start(home.clone(), database).await {
            Ok((engine, requests)) => {
                if has_database {
                    incoming::remove_replaced(home).unwrap_or_else(|error| tracing::warn!("{error}"));
                }
                host(role, relay, engine, requests).await
            }
            Err(ending) => ending,
        };
        gives_way = match ending {
            Ending::Stopped => {
                tracing::info!("the host has stopped");
                return Ok(());
            }
            Ending::Moved => false,
            Ending::Failed(error) | Ending::Replaced(error) if !has_database => return Err(error),
            // A note whose writing failed may be on disk all the same.
            Ending::Failed(error) if home.hosting()? != role.known() => return Err(error),
            Ending::Away(cause) => {
                relay.explain_outage(&standby::as_outage(cause));
                false
            }
            Ending::Replaced(_) => true,
            Ending::Failed(error) => {
                tracing::error!("the host cannot serve: {error}");
                relay.explain_outage(&error);
                true
            }
        };
    }
}

/// Ends with the database that it has taken, or with none once it has been handed an embedded store.
async fn await_role(role: &Role, relay: &Relay, gives_way: bool) -> Option<Postgres> {
    let taking = role
        .during(|known| role.is_candidate(known), async || standby::take_over(role, relay, gives_way).await);
    tokio::select! {
        () = role.until(|known| role.is_appointed(known)) => None,
        database = taking => Some(database),
        () = seeking::keep_linked(role, relay) => None,
    }
}

async fn host(role: &Role, relay: &Relay, engine: Engine, mut requests: Requests) -> Ending {
    let home = &role.home;
    role.engine.send_replace(Some(engine.clone()));
    let mut dialler = Dialler::new(home.clone(), engine.clone());
    let listener = TeamListener::new(home.clone(), engine.clone());
    let announcer = Arc::new(Announcer::new(role.clone(), engine.clone(), dialler.unreached()));
    let jobs = Jobs::new(announcer.clone());
    // What a host does outside ends with its role.
    let mut tasks = JoinSet::new();
    let github = GithubQueue::start(engine.clone(), &mut tasks);
    let reopened = Notify::new();
    let mut own_link = pin!(link_own_relay(relay, &engine, &home.machine, &reopened));
    let mut stop_requested = pin!(relay.stop_requested());
    let mut upkeep = pin!(async {
        tokio::join!(
            backup::keep_up(home, &engine),
            announcer.keep_announcing(),
            engine.watch_lease(),
            database::keep_current(home, engine.lease())
        )
    });
    let (mut stopping, mut ending) = (false, Ending::Stopped);
    loop {
        tokio::select! {
            biased;
            request = requests.recv() => match request {
                Some(Request::Job { ticket, job, store }) => {
                    backup::begin(home.clone(), engine.clone(), ticket, job, store);
                }
                Some(Request::Read(reading, store)) => _ = tasks.spawn(engine.clone().read(reading, store)),
                Some(Request::End(why)) => ending = why,
                Some(Request::Other(Output::Listener(order))) => listener.obey(order),
                Some(Request::Other(Output::Github(request))) => github.obey(request),
                Some(Request::Other(Output::Notify { target, mut notification })) => {
                    // Another member's pages are served by their own relay.
                    let own = || relay.dashboard_address().filter(|_| target.member.is_none());
                    target.dashboard.clone().or_else(own).iter().for_each(|it| notification.link_to(it));
                    tasks.spawn(alerts::send(home.clone(), engine.clone(), *target, notification));
                }
                Some(Request::Other(Output::Roster(roster))) => {
                    announcer.roster.send_if_modified(|last| last.replace(roster.clone()) != Some(roster));
                }
                Some(Request::Other(Output::Hosting { ticket, job })) => _ = tasks.spawn(jobs.clone().run(ticket, *job)),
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
            Some(_) = tasks.join_next() => {}
            _ = &mut upkeep => {}
            () = &mut own_link => own_link.set(link_own_relay(relay, &engine, &home.machine, &reopened)),
        }
    }
    role.engine.send_replace(None);
    tasks.shutdown().await;
    reopened.notify_one();
    // Another machine may be the host already, and dialling this one.
    relay.set_hosting(
        matches!(ending, Ending::Stopped) || role.known().is_some_and(|known| role.is_appointed(&known)),
    );
    _ = tokio::join!(timeout(FLUSH, own_link), dialler.close(), listener.close());
    ending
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
