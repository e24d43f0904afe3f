//! The real core, with a coordinator on its own machine whose link never fails.

use serde_json::{Value, json};
use towline_core::{Input, LinkId, Output};
use towline_proto::codec::Json;
use towline_proto::link::{Context, Down, Envelope, Item, RelayHello, Up};
use towline_proto::work::Event;
use towline_proto::{Claim, MachineId, MachineKind, Stamp};
use towline_tests::Authority;

use crate::network::{ToHost, ToRelay};
use crate::run::{Sabotage, Simulation};

pub(crate) struct Host {
    pub(crate) authority: Authority,
    own_link: LinkId,
    calls: u64,
    /// The result of the coordinator's latest call, if it has one.
    result: Option<Value>,
}

impl Host {
    pub(crate) fn new(seed: u64) -> Self {
        Self { authority: Authority::new(seed).0, own_link: LinkId(0), calls: 0, result: None }
    }
}

pub(crate) fn envelope(
    verb: &str,
    request_id: String,
    claim: Claim,
    stamp: Stamp,
    body: &Value,
) -> Box<Envelope> {
    let (body, context) = (Json::new(body), Json::new(&Context::default()));
    Box::new(Envelope { verb: verb.to_owned(), request_id, claim, stamp, body, context })
}

pub(crate) fn stamp(kind: MachineKind, machine: MachineId, incarnation: u32) -> Stamp {
    Stamp { kind, machine, incarnation, uid: None, pid: None, stripped: None, dispatch: None }
}

pub(crate) fn hello(machine: MachineId, incarnation: u32) -> RelayHello {
    let (host, outbox) = (Authority::host(), format!("outbox of {machine}"));
    RelayHello {
        host,
        machine,
        incarnation,
        epoch: 0,
        outbox,
        order_mark: 0,
        running: Vec::new(),
        can_pause: true,
        takes_raw_chunks: true,
    }
}

impl Simulation {
    pub(crate) fn link_coordinator(&mut self) {
        let (link, machine) = (self.network.next_id(), Authority::machine());
        self.host.own_link = link;
        self.commit(vec![Input::Linked { link, machine: machine.clone(), hello: hello(machine, 1) }]);
    }

    /// A call by `lead@host`. Gives its result if it succeeds without waiting.
    pub(crate) fn lead(&mut self, verb: &str, body: Value) -> Option<Value> {
        self.host.calls += 1;
        let (id, claim) = (self.host.calls, Claim { name: Some("lead".into()), ..Claim::default() });
        let stamp = stamp(MachineKind::Host, Authority::machine(), 1);
        let envelope = envelope(verb, format!("lead {id}"), claim, stamp, &body);
        self.host.result = None;
        self.commit(vec![Input::Up { link: self.host.own_link, message: Up::Call { id, envelope } }]);
        self.host.result.take()
    }

    pub(crate) fn add_machine(&mut self) {
        self.lead("machine add", json!({"name": "box", "command": ["model"]}));
        self.dial();
        self.flow();
        let ticket = self.dialling.take().expect("the host dials a new machine");
        self.commit(vec![Input::Dialled { ticket, result: Ok(()) }]);
    }

    /// Commits up to `count` frames of one connection as a group. False if none can pass.
    pub(crate) fn host_reads(&mut self, index: usize, count: usize) -> bool {
        let connection = &mut self.network.connections[index];
        if connection.stalled || !connection.host_open || connection.up.is_empty() {
            return false;
        }
        let (link, count) = (connection.id, count.min(connection.up.len()));
        let frames: Vec<_> = connection.up.drain(..count).collect();
        let inputs = frames.into_iter().map(|frame| match frame {
            ToHost::Hello(hello) => Input::Linked { link, machine: hello.machine.clone(), hello },
            ToHost::Message(message) => {
                if let Up::Entry { item: Item::Event(event), .. } = &message
                    && let Ok(Event::Unheard { seq }) = event.parse()
                {
                    self.facts.reported_unheard.insert(seq);
                }
                Input::Up { link, message }
            }
        });
        let inputs = inputs.collect();
        self.commit(inputs);
        true
    }

    pub(crate) fn host_drops(&mut self, index: usize) {
        let connection = &mut self.network.connections[index];
        if std::mem::take(&mut connection.host_open) {
            let link = connection.id;
            self.commit(vec![Input::Unlinked { link }]);
        }
    }

    /// Only the store is left. Of what the host had sent, any first part may still arrive.
    pub(crate) fn crash_host(&mut self) {
        for connection in &mut self.network.connections {
            connection.host_open = false;
            connection.down.truncate(self.random.usize(..=connection.down.len()));
        }
        self.host.authority.restart();
        self.link_coordinator();
    }

    pub(crate) fn commit(&mut self, group: Vec<Input>) {
        group.iter().for_each(|input| self.trace(format_args!("  host gets {input:?}")));
        let outputs = self.host.authority.handle(group);
        if self.sabotage == Some(Sabotage::Receipts) {
            self.host.authority.store.0.retain(|key, _| !key.starts_with("receipt"));
        }
        self.carry_out(outputs);
    }

    pub(crate) fn carry_out(&mut self, outputs: Vec<Output>) {
        for output in outputs {
            self.trace(format_args!("  host does {output:?}"));
            let (link, frame) = match output {
                Output::Down { link, message: Down::Reply { id, outcome } } if link == self.host.own_link => {
                    if id == self.host.calls {
                        self.host.result = outcome.ok().and_then(|result| result.parse().ok());
                    }
                    continue;
                }
                Output::Down { link, message } => {
                    match &message {
                        Down::Order { seq, order } => self.facts.ordered(*seq, &order.parse().unwrap()),
                        Down::Settled { seq, outcome: Some(Err(_)) } => drop(self.facts.refused.insert(*seq)),
                        _ => {}
                    }
                    (link, Some(ToRelay::Message(message)))
                }
                Output::Welcome { link, hello } => (link, Some(ToRelay::Hello(hello.expect("a welcome")))),
                Output::Close { link } => (link, None),
                Output::Dial { route, dial_caller } => {
                    self.relay.machine = route.machine;
                    self.dialling = dial_caller.map(|dial_caller| dial_caller.ticket);
                    continue;
                }
                _ => continue,
            };
            match (self.network.find(link), frame) {
                (Some(connection), Some(frame)) => connection.down.push_back(frame),
                (Some(connection), None) => connection.host_open = false,
                (None, _) => {}
            }
        }
    }
}
