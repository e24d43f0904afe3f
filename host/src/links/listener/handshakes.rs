//! Connections that have not been let in, bounded in number, time and size.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use towline_core::{Input, ListenerInput, Peer};
use towline_proto::link::{Admission, AdmissionRequest, Hello};
use towline_proto::{Code, Result};
use towline_relay::team::{Arrival, KNOCK};
use towline_relay::wire::{self, Stream};

use crate::engine::Engine;

const SEATS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(10);

/// A machine that was let in, and has its link's hello to say.
pub(crate) struct Guest {
    pub(super) admission: Admission,
    pub(super) stream: Box<dyn Stream>,
}

struct Seat {
    source: IpAddr,
    task: AbortHandle,
    answer: Option<oneshot::Sender<Result<Admission>>>,
}

pub(crate) struct Handshakes {
    engine: Engine,
    visits: u64,
    /// By visit, and so oldest first.
    seats: BTreeMap<u64, Seat>,
    tasks: JoinSet<Option<Guest>>,
}

impl Handshakes {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, visits: 0, seats: BTreeMap::new(), tasks: JoinSet::new() }
    }

    /// A newcomer always gets a seat: turning it away would let a few stalled peers shut everyone out.
    pub(super) fn receive(&mut self, arrival: Arrival) {
        self.seats.retain(|_, seat| !seat.task.is_finished());
        if self.seats.len() >= SEATS {
            let loser = pushed_out(self.seats.iter().map(|(visit, seat)| (*visit, seat.source)));
            loser.and_then(|visit| self.seats.remove(&visit)).inspect(|seat| seat.task.abort());
        }
        self.visits += 1;
        let (source, (answer, answered)) = (source(arrival.from.ip()), oneshot::channel());
        let hearing = hear(self.engine.clone(), self.visits, arrival, answered);
        let task = self.tasks.spawn(async move { timeout(PATIENCE, hearing).await.ok()? });
        self.seats.insert(self.visits, Seat { source, task, answer: Some(answer) });
    }

    pub(super) fn answer(&mut self, visit: u64, answer: Result<Admission>) {
        if let Some(waiting) = self.seats.get_mut(&visit).and_then(|seat| seat.answer.take()) {
            _ = waiting.send(answer);
        }
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Guest {
        while let Some(ended) = self.tasks.join_next().await {
            if let Ok(Some(guest)) = ended {
                return guest;
            }
        }
        std::future::pending().await
    }

    pub(super) fn clear(&mut self) {
        self.tasks = JoinSet::new();
        self.seats.clear();
    }
}

/// One IPv6 network is one source, since its owner has addresses without end.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// The oldest visit of the source that has the most.
fn pushed_out(seats: impl Iterator<Item = (u64, IpAddr)>) -> Option<u64> {
    let mut sources = HashMap::new();
    for (visit, source) in seats {
        sources.entry(source).or_insert((0, std::cmp::Reverse(visit))).0 += 1;
    }
    sources.into_values().max().map(|(_, oldest)| oldest.0)
}

async fn hear(
    engine: Engine,
    number: u64,
    arrival: Arrival,
    answered: oneshot::Receiver<Result<Admission>>,
) -> Option<Guest> {
    let from = arrival.from;
    let mut visitor = match arrival.secure().await {
        Ok(visitor) => visitor,
        Err(error) => {
            if error.code == Code::HostKeyMismatch {
                engine.submit(Input::Listener(ListenerInput::Doubted { from, error }));
            }
            return None;
        }
    };
    let knock =
        wire::read::<Hello<AdmissionRequest>>(&mut visitor.stream, KNOCK).await.ok()?.open("the machine");
    let wants_link = knock.as_ref().is_ok_and(|knock| knock.join.is_none());
    let answer = match knock {
        Ok(knock) => {
            let visit = Peer { number, key: visitor.key.clone(), from, via: visitor.carrier(), knock };
            engine.submit(Input::Listener(ListenerInput::Knocked(visit)));
            answered.await.ok()?
        }
        Err(refusal) => Err(refusal),
    };
    wire::write(&mut visitor.stream, &Hello::new(answer.as_ref())).await.ok()?;
    match answer {
        Ok(admission) if wants_link => Some(Guest { admission, stream: visitor.admit() }),
        _ => {
            _ = visitor.stream.shutdown().await;
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_from_one_network_pushes_out_only_its_own() {
        let seats = |addresses: &[&str]| {
            pushed_out((1..).zip(addresses.iter().map(|address| source(address.parse().unwrap()))))
        };
        assert_eq!(seats(&["192.0.2.1", "192.0.2.2", "::ffff:192.0.2.2"]), Some(2));
        assert_eq!(seats(&["2001:db8:1::1", "2001:db8:2::1", "2001:db8:2::2"]), Some(2));
        assert_eq!(seats(&["192.0.2.1", "192.0.2.2", "192.0.2.3"]), Some(1));
    }
}
