//! Where teammates' machines dial in. The core says where to listen and whom to let in.

mod handshakes;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};
use towline_core::{Bound, Input, ListenerInput, ListenerOutput};
use towline_proto::{MachineId, Name, Result};
use towline_relay::Home;
use towline_relay::team::{Arrival, Key, Listener};
use towline_relay::wire::Heartbeat;

use self::handshakes::{Admitted, Handshakes};
use super::Link;
use crate::engine::Engine;

/// A port that was just closed takes a moment to come free, so the first failures are not reported.
const QUIET_TRIES: u32 = 10;
const SHORT_PAUSE: Duration = Duration::from_millis(100);
const LONG_PAUSE: Duration = Duration::from_secs(2);
/// A machine has one link; the rest are on their way in or out.
const CONNECTIONS_PER_MACHINE: usize = 4;
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct TeamListener {
    orders: mpsc::UnboundedSender<ListenerOutput>,
    task: JoinHandle<()>,
}

impl TeamListener {
    pub(crate) fn new(home: Home, engine: Engine) -> Self {
        let (orders, ordered) = mpsc::unbounded_channel();
        let acceptor = Acceptor {
            home,
            handshakes: Handshakes::new(engine.clone()),
            engine,
            wanted: None,
            open: None,
            retry: None,
            links: JoinSet::new(),
            connections: HashMap::new(),
            windows: HashMap::new(),
        };
        Self { orders, task: tokio::spawn(acceptor.run(ordered)) }
    }

    pub(crate) fn obey(&self, order: ListenerOutput) {
        _ = self.orders.send(order);
    }

    /// Gives each link a moment to flush.
    pub(crate) async fn close(self) {
        drop(self.orders);
        _ = self.task.await;
    }
}

struct Acceptor {
    home: Home,
    engine: Engine,
    wanted: Option<SocketAddr>,
    open: Option<(Listener, Bound)>,
    /// When to try the address again, and how often it has failed.
    retry: Option<(Instant, u32)>,
    handshakes: Handshakes,
    links: JoinSet<()>,
    connections: HashMap<MachineId, VecDeque<AbortHandle>>,
    /// By member, so that more machines buy no more of the engine's time.
    windows: HashMap<Name, Arc<Semaphore>>,
}

impl Acceptor {
    async fn run(mut self, mut orders: mpsc::UnboundedReceiver<ListenerOutput>) {
        loop {
            let (retry_at, failures) = self.retry.unwrap_or((Instant::now(), 0));
            tokio::select! {
                order = orders.recv() => match order {
                    Some(ListenerOutput::Listen(address)) => self.listen(address),
                    Some(ListenerOutput::Answer { peer, answer }) => self.handshakes.answer(peer, answer),
                    None => break,
                },
                () = sleep_until(retry_at), if self.retry.is_some() => self.bind(failures).await,
                Some(arrival) = arrival(&self.open) => {
                    self.handshakes.receive(arrival);
                    // Lets a connection that was pushed out be freed before the next is taken.
                    tokio::task::yield_now().await;
                }
                admitted = self.handshakes.next() => self.serve(admitted),
                Some(_) = self.links.join_next() => {}
            }
        }
        _ = timeout(FAREWELL, async { while self.links.join_next().await.is_some() {} }).await;
        // Closing QUIC connections takes one more packet each.
        drop(self.open);
        tokio::task::yield_now().await;
    }

    fn listen(&mut self, address: Option<SocketAddr>) {
        if let (Some(address), Some((_, bound))) = (address, &self.open)
            && (self.wanted == Some(address) || bound.address == address)
        {
            return self.report(address, Ok(bound.clone()));
        }
        (self.wanted, self.open, self.retry) = (address, None, address.map(|_| (Instant::now(), 0)));
        self.handshakes.clear();
        self.links.abort_all();
    }

    async fn bind(&mut self, failures: u32) {
        let Some(address) = self.wanted else { return };
        let opened = async {
            let key = Key::open_or_make(&self.home.path)?;
            let listener = Listener::bind(address, &key).await?;
            let (address, likely_address) = (listener.address(), listener.likely_address());
            Ok((listener, Bound { address, likely_address, key: key.fingerprint().clone() }))
        };
        match opened.await {
            Ok((listener, bound)) => {
                tracing::info!(address = %bound.address, "listening for teammates");
                self.report(address, Ok(bound.clone()));
                (self.open, self.retry) = (Some((listener, bound)), None);
            }
            Err(error) => {
                if failures == QUIET_TRIES {
                    tracing::warn!("{error}");
                    self.report(address, Err(error));
                }
                let pause = if failures < QUIET_TRIES { SHORT_PAUSE } else { LONG_PAUSE };
                self.retry = Some((Instant::now() + pause, failures.saturating_add(1)));
            }
        }
    }

    fn report(&self, asked: SocketAddr, result: Result<Bound>) {
        self.engine.submit(Input::Listener(ListenerInput::Listened { asked, result }));
    }

    fn serve(&mut self, Admitted { admission, stream }: Admitted) {
        self.connections.retain(|_, tasks| {
            tasks.retain(|task| !task.is_finished());
            !tasks.is_empty()
        });
        self.windows.retain(|_, window| Arc::strong_count(window) > 1);
        let window = self.windows.entry(admission.member).or_insert_with(Link::window).clone();
        let tasks = self.connections.entry(admission.machine.clone()).or_default();
        if tasks.len() >= CONNECTIONS_PER_MACHINE {
            tasks.pop_front().inspect(|oldest| oldest.abort());
        }
        let engine = self.engine.clone();
        tasks.push_back(self.links.spawn(async move {
            let reason = match Link::greet(&engine, &admission.machine, stream).await {
                Ok(link) => link.sharing(window).serve(Heartbeat::Watched, drop).await,
                Err(refusal) => refusal,
            };
            tracing::info!(machine = %admission.name, "unlinked: {:?}", reason.message);
        }));
    }
}

async fn arrival(open: &Option<(Listener, Bound)>) -> Option<Arrival> {
    Some(open.as_ref()?.0.accept().await)
}
