//! A whole team around the host's core, with a stand-in for each machine's relay.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};
use towline_core::{Bound, Input, LinkId, ListenerInput, ListenerOutput, Output, Peer};
use towline_proto::calls::Carrier;
use towline_proto::codec::Json;
use towline_proto::link::{
    Admission, AdmissionRequest, Down, Envelope, Fingerprint, Item, JoinTicket, Joining, Outcome, RelayHello,
    Up,
};
use towline_proto::work::{Event, Order};
use towline_proto::{Claim, MachineId, MachineKind, Result, Stamp};
use towline_tests::{Authority, Fields};

/// Each with a machine of the same name. `owner` has a second one.
const MEMBERS: [(&str, &str); 9] = [
    ("owner", "member"),
    ("deputy", "admin"),
    ("outsider", "member"),
    ("reader", "member"),
    ("helper", "member"),
    ("partner", "member"),
    ("guest", "member"),
    ("viewer", "viewer"),
    ("spare", "member"),
];

pub(super) struct Scene {
    pub(super) authority: Authority,
    machines: BTreeMap<String, (LinkId, MachineId, MachineKind)>,
    /// Numbers links, calls and outbox entries alike.
    counter: u64,
    outcomes: BTreeMap<u64, Outcome>,
    admission: Option<Result<Admission>>,
}

impl Scene {
    pub(super) fn new() -> Self {
        let (authority, machines, outcomes) = (Authority::new(1).0, BTreeMap::new(), BTreeMap::new());
        let mut scene = Self { authority, machines, counter: 0, outcomes, admission: None };
        let linked = scene.link("host", Authority::machine(), MachineKind::Host);
        scene.settle(linked);
        scene.ok("lead@host", "team listen", json!({"address": "192.0.2.1:7420"}));
        for (member, role) in MEMBERS {
            scene.join(member, role, member);
        }
        scene.join("owner", "member", "second");
        scene.ok("lead@host", "machine add", json!({"name": "trusted", "ssh": "x", "trust": true}));
        scene.ok("lead@host", "machine add", json!({"name": "confined", "ssh": "x"}));
        scene.ok("lead@host", "machine add", json!({"name": "container", "command": ["x"]}));
        scene
    }

    pub(super) fn join(&mut self, member: &str, role: &str, machine: &str) {
        let ticket =
            self.ok("lead@host", "team invite", json!({"name": member, "role": role})).text("ticket");
        let secret = ticket.parse::<JoinTicket>().unwrap().secret;
        let admission =
            self.knock(machine, Some(Joining { secret, name: machine.parse().unwrap() })).unwrap();
        let linked = self.link(machine, admission.machine, MachineKind::Team);
        self.settle(linked);
    }

    pub(super) fn knock(&mut self, key: &str, join: Option<Joining>) -> Result<Admission> {
        let (key, from) = (Fingerprint::of(key.as_bytes()), "192.0.2.2:1".parse().unwrap());
        let request = AdmissionRequest { join, accepts_work: true, queued: 0 };
        self.settle(Input::Listener(ListenerInput::AskedAdmission(Peer {
            number: 0,
            key,
            from,
            via: Carrier::Quic,
            request,
        })));
        self.admission.take().expect("an answer")
    }

    /// Calls as `NAME@MACHINE` or `HANDLE@MACHINE`. Gives none if the call waits.
    pub(super) fn call(&mut self, caller: &str, verb: &str, body: Value) -> Result<Option<Value>> {
        let (actor, machine) = caller.split_once('@').unwrap();
        let (link, machine, kind) = self.machines[machine].clone();
        let claim = match actor.starts_with("term_") {
            true => Claim { terminal: Some(actor.into()), launch: Some("hash".into()), ..Claim::default() },
            false => Claim { name: Some(actor.into()), ..Claim::default() },
        };
        let stamp =
            Stamp { kind, machine, incarnation: 1, uid: None, pid: None, stripped: None, dispatch: None };
        let (id, body, context) = (self.next(), Json::new(&body), Json::new(&Default::default()));
        let envelope =
            Envelope { verb: verb.into(), request_id: id.to_string(), claim, stamp, body, context };
        self.settle(Input::Up { link, message: Up::Call { id, envelope: envelope.into() } });
        match self.outcomes.remove(&id) {
            Some(Ok(result)) => result.parse().map(Some),
            Some(Err(refusal)) => Err(refusal.parse()?),
            None => Ok(None),
        }
    }

    #[track_caller]
    pub(super) fn ok(&mut self, caller: &str, verb: &str, body: Value) -> Value {
        self.call(caller, verb, body).unwrap().expect("an answer")
    }

    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn link(&mut self, name: &str, machine: MachineId, kind: MachineKind) -> Input {
        let link = LinkId(self.next());
        self.machines.insert(name.into(), (link, machine.clone(), kind));
        let hello = RelayHello {
            can_pause: true,
            takes_raw_chunks: true,
            host: Authority::host(),
            machine: machine.clone(),
            incarnation: 1,
            epoch: 0,
            outbox: "outbox".into(),
            order_mark: 0,
            running: Vec::new(),
        };
        Input::Linked { link, machine, hello }
    }

    fn settle(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            for output in self.authority.handle([input]) {
                inputs.extend(self.carry_out(output));
            }
        }
    }

    fn carry_out(&mut self, output: Output) -> Vec<Input> {
        match output {
            Output::Listener(ListenerOutput::Answer { answer, .. }) => self.admission = Some(answer),
            Output::Listener(ListenerOutput::Listen(Some(address))) => {
                let bound =
                    Bound { address, likely_address: address.to_string(), key: Fingerprint::of(b"host") };
                return vec![Input::Listener(ListenerInput::Listened { asked: address, result: Ok(bound) })];
            }
            Output::Dial { route, dial_caller: Some(dial_caller) } => {
                let linked = self.link(route.name.as_str(), route.machine, route.transport.kind());
                return vec![linked, Input::Dialled { ticket: dial_caller.ticket, result: Ok(()) }];
            }
            Output::Down { message: Down::Reply { id, outcome }, .. } => {
                _ = self.outcomes.insert(id, outcome)
            }
            Output::Down { link, message: Down::Order { order, .. } } => {
                let Ok(Order::Start(launch)) = order.parse() else { return Vec::new() };
                let events = [
                    Event::Announced {
                        launch: launch.id.clone(),
                        secret_hash: "hash".into(),
                        warnings: Vec::new(),
                    },
                    Event::Started {
                        launch: launch.id,
                        pid: 2,
                        program: "x".into(),
                        cwd: "/".into(),
                        can_pause: true,
                    },
                ];
                let entry = |event| Up::Entry { seq: self.next(), item: Item::Event(Json::new(&event)) };
                return events.map(entry).map(|message| Input::Up { link, message }).into();
            }
            _ => {}
        }
        Vec::new()
    }
}
