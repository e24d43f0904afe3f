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
use towline_relay::team::{Arrival, REQUEST_BYTES};
use towline_relay::wire::{self, Stream};

use crate::engine::Engine;

const SLOTS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(10);

/// A machine that was let in, and has its link's hello to say.
pub(crate) struct Admitted {
    pub(super) admission: Admission,
    pub(super) stream: Box<dyn Stream>,
}

struct Slot {
    source: IpAddr,
    task: AbortHandle,
    answer: Option<oneshot::Sender<Result<Admission>>>,
}

pub(crate) struct Handshakes {
    engine: Engine,
    count: u64,
    /// By number, and so oldest first.
    slots: BTreeMap<u64, Slot>,
    tasks: JoinSet<Option<Admitted>>,
}

impl Handshakes {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, count: 0, slots: BTreeMap::new(), tasks: JoinSet::new() }
    }

    /// A newcomer always gets a slot: turning it away would let a few stalled peers shut everyone out.
    pub(super) fn receive(&mut self, arrival: Arrival) {
        self.slots.retain(|_, slot| !slot.task.is_finished());
        if self.slots.len() >= SLOTS {
            let loser = pushed_out(self.slots.iter().map(|(number, slot)| (*number, slot.source)));
            loser.and_then(|number| self.slots.remove(&number)).inspect(|slot| slot.task.abort());
        }
        self.count += 1;
        let (source, (answer, answered)) = (source(arrival.from.ip()), oneshot::channel());
        let hearing = hear(self.engine.clone(), self.count, arrival, answered);
        let task = self.tasks.spawn(async move { timeout(PATIENCE, hearing).await.ok()? });
        self.slots.insert(self.count, Slot { source, task, answer: Some(answer) });
    }

    pub(super) fn answer(&mut self, number: u64, answer: Result<Admission>) {
        if let Some(waiting) = self.slots.get_mut(&number).and_then(|slot| slot.answer.take()) {
            _ = waiting.send(answer);
        }
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Admitted {
        while let Some(ended) = self.tasks.join_next().await {
            if let Ok(Some(admitted)) = ended {
                return admitted;
            }
        }
        std::future::pending().await
    }

    pub(super) fn clear(&mut self) {
        self.tasks = JoinSet::new();
        self.slots.clear();
    }
}

/// One IPv6 network is one source, since its owner has addresses without end.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// The oldest handshake of the source that has the most.
fn pushed_out(slots: impl Iterator<Item = (u64, IpAddr)>) -> Option<u64> {
    let mut sources = HashMap::new();
    for (number, source) in slots {
        sources.entry(source).or_insert((0, std::cmp::Reverse(number))).0 += 1;
    }
    sources.into_values().max().map(|(_, oldest)| oldest.0)
}

async fn hear(
    engine: Engine,
    number: u64,
    arrival: Arrival,
    answered: oneshot::Receiver<Result<Admission>>,
) -> Option<Admitted> {
    let from = arrival.from;
    let mut peer = match arrival.secure().await {
        Ok(peer) => peer,
        Err(error) => {
            if error.code == Code::HostKeyMismatch {
                engine.submit(Input::Listener(ListenerInput::Doubted { from, error }));
            }
            return None;
        }
    };
    let request = wire::read::<Hello<AdmissionRequest>>(&mut peer.stream, REQUEST_BYTES)
        .await
        .ok()?
        .open("the machine");
    let wants_link = request.as_ref().is_ok_and(|request| request.join.is_none());
    let answer = match request {
        Ok(request) => {
            let asking = Peer { number, key: peer.key.clone(), from, via: peer.carrier(), request };
            engine.submit(Input::Listener(ListenerInput::AskedAdmission(asking)));
            answered.await.ok()?
        }
        Err(refusal) => Err(refusal),
    };
    wire::write(&mut peer.stream, &Hello::new(answer.as_ref())).await.ok()?;
    match answer {
        Ok(admission) if wants_link => Some(Admitted { admission, stream: peer.admit() }),
        _ => {
            _ = peer.stream.shutdown().await;
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_from_one_network_pushes_out_only_its_own() {
        let slots = |addresses: &[&str]| {
            pushed_out((1..).zip(addresses.iter().map(|address| source(address.parse().unwrap()))))
        };
        assert_eq!(slots(&["192.0.2.1", "192.0.2.2", "::ffff:192.0.2.2"]), Some(2));
        assert_eq!(slots(&["2001:db8:1::1", "2001:db8:2::1", "2001:db8:2::2"]), Some(2));
        assert_eq!(slots(&["192.0.2.1", "192.0.2.2", "192.0.2.3"]), Some(1));
    }
}
