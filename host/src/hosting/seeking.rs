//! A machine that was the host dials the one that is, for itself and for the machines that only it can reach.

use std::collections::HashMap;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use towline_proto::hosting::{Hosting, Route};
use towline_proto::link::{Backoff, Hello};
use towline_proto::local::Greeting;
use towline_proto::{Code, Error, MachineId, Result, limits};
use towline_relay::wire::{self, Stream};
use towline_relay::{Dial, Relay};

use super::protocol::{Approach, Reception};
use super::{Role, receiving};
use crate::dial::shell::Dialled;
use crate::dial::{Purpose, dial, needs_person};

const PATIENCE: Duration = Duration::from_secs(30);
/// Lets `host stop` end this daemon too, before a dial starts the host again.
const FIRST_PAUSE: Duration = Duration::from_millis(150);
/// A server may ban an address whose logins keep failing.
const AFTER_REFUSED_LOGIN: Duration = Duration::from_secs(30);
/// Lets the host say that it now reaches a machine itself.
const AFTER_FORWARDING: Duration = Duration::from_secs(2);
/// Both ends of a link that is alive speak every second.
const SILENCE: Duration = Duration::from_secs(20);

/// Runs until it is dropped.
pub(crate) async fn keep_linked(role: &Role, relay: &Relay) {
    let seeks = |hosting: &Hosting| role.home.is_first_host() || hosting.copy.is_some();
    let refusals = Refusals::default();
    let dials = || {
        let attempt = |route: Route| -> Dial {
            let (role, refusals) = (role.clone(), refusals.clone());
            Box::pin(async move {
                sleep(FIRST_PAUSE).await;
                refusals.heeding(&route, approach(&role, &route, role.home.machine.clone(), None)).await
            })
        };
        candidates(role).into_iter().map(attempt).collect()
    };
    let seeking = role.during(seeks, async || relay.keep_linked(&dials).await);
    tokio::join!(seeking, forward_all(role));
}

fn candidates(role: &Role) -> Vec<Route> {
    let mut routes = role.known().map(|known| known.candidates).unwrap_or_default();
    routes.retain(|route| route.machine != role.home.machine);
    routes
}

/// The logins that were refused a moment ago.
#[derive(Clone, Default)]
struct Refusals(std::sync::Arc<tokio::sync::Mutex<HashMap<MachineId, (Instant, Error)>>>);

impl Refusals {
    async fn heeding<T>(&self, route: &Route, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        if let Some((_, error)) =
            self.0.lock().await.get(&route.machine).filter(|(at, _)| at.elapsed() < AFTER_REFUSED_LOGIN)
        {
            return Err(error.clone());
        }
        let cause = match attempt.await {
            Ok(done) => return Ok(done),
            Err(cause) => cause,
        };
        let mut error = Error::new(
            Code::LinkDown,
            format!("the host is out of reach on {}: {}", route.name, cause.message),
        );
        error.data.next_steps.clone_from(&cause.data.next_steps);
        if needs_person(&cause) {
            error.data.next_steps = vec![format!(
                "See that ssh logs in to {} with no prompt; it is tried again by itself",
                route.name
            )];
            self.0.lock().await.insert(route.machine.clone(), (Instant::now(), error.clone()));
        }
        Err(error)
    }
}

/// A stream on which the host expects the hello of `machine`'s relay.
async fn approach(
    role: &Role,
    route: &Route,
    machine: MachineId,
    drives: Option<String>,
) -> Result<Box<dyn Stream>> {
    let mut stream = dial(&role.home, route, None, Purpose::Approach).await?.stream;
    let hosting = role.known().ok_or_else(|| Error::invalid("this machine knows of no host"))?;
    let exchange = async {
        wire::read::<Hello<Greeting>>(&mut stream, limits::HELLO).await?.open("its daemon")?;
        wire::write(&mut stream, &Hello::new(Ok(&Approach { hosting, machine, drives }))).await?;
        wire::read::<Hello<Reception>>(&mut stream, limits::HELLO).await?.open("its daemon")
    };
    match timeout(PATIENCE, exchange).await.map_err(Error::io("it did not answer"))?? {
        Reception::Host => Ok(stream),
        Reception::Other { hosting } => {
            hosting.into_iter().try_for_each(|hosting| receiving::learn(role, hosting))?;
            Err(Error::new(Code::LinkDown, "it is not the host now"))
        }
    }
}

async fn forward_all(role: &Role) {
    let (mut changes, mut tasks, mut running) = (role.changes(), JoinSet::new(), Vec::new());
    loop {
        let wanted =
            changes.borrow_and_update().iter().flat_map(|known| known.forwarded.clone()).collect::<Vec<_>>();
        running
            .extract_if(.., |(route, _)| !wanted.contains(route))
            .for_each(|(_, task): (_, tokio::task::AbortHandle)| task.abort());
        while tasks.try_join_next().is_some() {}
        for route in wanted {
            if running.iter().all(|(other, _)| *other != route) {
                running.push((route.clone(), tasks.spawn(keep_forwarding(role.clone(), route))));
            }
        }
        _ = changes.changed().await;
    }
}

async fn keep_forwarding(role: Role, route: Route) {
    let (mut pace, mut since, mut last_error) = (Backoff::default(), Instant::now(), None);
    loop {
        let pause = match forward(&role, &route).await {
            Ok(()) => {
                (pace, since, last_error) = (Backoff::default(), Instant::now(), None);
                AFTER_FORWARDING
            }
            Err(error) => {
                let pause = if needs_person(&error) {
                    20 * AFTER_REFUSED_LOGIN
                } else {
                    pace.after_failure(since.elapsed())
                };
                if last_error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!(machine = %route.name, "cannot carry its link: {:?}", error.message);
                }
                pause
            }
        };
        sleep(pause).await;
    }
}

/// Joins a machine's relay to the host, until either ends.
async fn forward(role: &Role, route: &Route) -> Result<()> {
    let host =
        role.known().and_then(|known| known.candidates.into_iter().find(|it| it.machine == known.machine));
    let host = host.ok_or_else(|| Error::new(Code::LinkDown, "there is no route to the host"))?;
    let Dialled { stream: relay, drives } = dial(&role.home, route, None, Purpose::Attach).await?;
    let host = approach(role, &host, route.machine.clone(), drives).await?;
    tracing::info!(machine = %route.name, "carrying its link");
    let ((from_relay, to_relay), (from_host, to_host)) = (tokio::io::split(relay), tokio::io::split(host));
    tokio::select! {
        _ = pump(from_relay, to_host) => Ok(()),
        _ = pump(from_host, to_relay) => Ok(()),
    }
}

async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let count @ 1.. = timeout(SILENCE, from.read(&mut buffer)).await?? {
        to.write_all(&buffer[..count]).await?;
        to.flush().await?;
    }
    Ok(())
}
