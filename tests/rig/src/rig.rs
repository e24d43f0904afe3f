use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};
use towline_core::{Input, LinkId, Output};
use towline_proto::alerts::Notification;
use towline_proto::codec::Json;
use towline_proto::link::{Context, Down, Envelope, Item, Outcome, RelayHello, Up};
use towline_proto::work::{Answer, Event, Exit, Order, Query};
use towline_proto::{Actor, Address, Claim, DispatchId, LaunchId, MachineKind, Result, Stamp};

use crate::Authority;

/// The coordinator of [`Rig::with_run`].
pub const LEAD: &str = "lead@host";

/// An [`Authority`] with a faultless stand-in for its own relay, so that a test can simply make calls.
pub struct Rig {
    authority: Authority,
    link: LinkId,
    /// Numbers calls and outbox entries alike.
    counter: u64,
    order_mark: u64,
    /// By address, as are the dispatches.
    running: BTreeMap<String, LaunchId>,
    delivered: BTreeMap<String, DispatchId>,
    outcomes: BTreeMap<u64, Outcome>,
    /// How many wake commands the host has ordered.
    pub wakes: usize,
    /// How many launches it has had deleted.
    pub forgotten: usize,
    /// What it has sent to its `[[notify]]` targets, each of which takes everything.
    pub notifications: Vec<Notification>,
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        let mut rig = Self {
            authority: Authority::new(seed).0,
            link: LinkId(0),
            counter: 0,
            order_mark: 0,
            running: BTreeMap::new(),
            delivered: BTreeMap::new(),
            outcomes: BTreeMap::new(),
            wakes: 0,
            forgotten: 0,
            notifications: Vec::new(),
        };
        rig.connect();
        rig
    }

    /// One with a run, whose coordinator is [`LEAD`].
    pub fn with_run(seed: u64) -> Self {
        let mut rig = Self::new(seed);
        rig.ok("run-create", json!({"objective": "x"}));
        rig
    }

    /// Makes a call that must succeed, as [`LEAD`].
    #[track_caller]
    pub fn ok(&mut self, verb: &str, body: Value) -> Value {
        self.call(LEAD, verb, body).unwrap()
    }

    /// Makes a task with these dependencies, and gives its id.
    pub fn task(&mut self, deps: &[&Value]) -> Value {
        self.ok("task-create", json!({"spec": "x", "deps": deps}))["task"]["id"].clone()
    }

    pub fn status(&mut self, task: &Value) -> Value {
        let listed = self.ok("task-list", json!({}));
        listed["tasks"].as_array().unwrap().iter().find(|it| it["id"] == *task).unwrap()["status"].clone()
    }

    /// Starts a worker for a task. Gives its address and its dispatch.
    pub fn worker(&mut self, task: &Value) -> (String, Value) {
        let before = self.running();
        let started = self.ok("worker-start", json!({"task": task, "command": ["true"]}));
        (self.running().into_iter().find(|it| !before.contains(it)).unwrap(), started["dispatchId"].clone())
    }

    /// Makes a call that must not wait, as the name or terminal at `caller`.
    pub fn call(&mut self, caller: &str, verb: &str, body: Value) -> Result<Value> {
        let number = self.next_number();
        let claim = match caller.parse()? {
            Address::Terminal(handle) => Claim {
                terminal: Some(handle),
                launch: Some(format!("hash of {caller}")),
                ..Claim::default()
            },
            _ => Claim { name: Some(caller.to_owned()), ..Claim::default() },
        };
        let stamp = Stamp {
            kind: MachineKind::Host,
            machine: Authority::machine(),
            incarnation: self.link.0 as u32,
            uid: None,
            pid: None,
            stripped: None,
            dispatch: self.delivered.get(caller).cloned(),
        };
        let envelope = Box::new(Envelope {
            verb: verb.to_owned(),
            request_id: format!("request {number}"),
            claim,
            stamp,
            body: Json::new(&body),
            context: Json::new(&Context::default()),
        });
        let message = match verb {
            "send" | "reply" | "ask" => Up::Entry { seq: number, item: Item::Call(envelope) },
            _ => Up::Call { id: number, envelope },
        };
        self.settle(Input::Up { link: self.link, message });
        match self.outcomes.remove(&number).unwrap_or_else(|| panic!("{verb} {body} got no answer")) {
            Ok(result) => result.parse(),
            Err(refusal) => Err(refusal.parse()?),
        }
    }

    /// The addresses of the processes that run.
    pub fn running(&self) -> Vec<String> {
        self.running.keys().cloned().collect()
    }

    /// Ends a running process.
    pub fn exit(&mut self, address: &str) {
        let launch = self.running[address].clone();
        let exited = self.ended(launch);
        self.settle(exited);
    }

    /// Has a running process's keeper say this of its launch.
    pub fn tell(&mut self, address: &str, event: impl FnOnce(LaunchId) -> Event) {
        let told = self.event(event(self.running[address].clone()));
        self.settle(told);
    }

    pub fn advance(&mut self, ms: u64) {
        let outputs = self.authority.advance(ms);
        self.carry_out(outputs).into_iter().for_each(|input| self.settle(input));
    }

    pub fn configure(&mut self, config: towline_proto::config::Config) {
        self.settle(Input::Configured(Ok(config)));
    }

    pub fn restart(&mut self) {
        self.authority.restart();
        self.connect();
    }

    fn connect(&mut self) {
        self.link.0 += 1;
        let hello = RelayHello {
            can_pause: true,
            takes_raw_chunks: true,
            host: Authority::host(),
            machine: Authority::machine(),
            incarnation: self.link.0 as u32,
            epoch: 0,
            outbox: "outbox".into(),
            order_mark: self.order_mark,
            running: self.running.values().cloned().collect(),
        };
        self.settle(Input::Linked { link: self.link, machine: Authority::machine(), hello });
    }

    /// Hands over `input`, and whatever follows from it until both sides are quiet.
    fn settle(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            let outputs = self.authority.handle([input]);
            inputs.extend(self.carry_out(outputs));
        }
    }

    fn carry_out(&mut self, outputs: Vec<Output>) -> Vec<Input> {
        let mut inputs = Vec::new();
        for output in outputs {
            if let Output::Notify { notification, .. } = &output {
                inputs.push(Input::Notified { id: notification.id.clone(), outcome: Ok(()) });
                self.notifications.push(notification.clone());
            }
            let Output::Down { message, .. } = output else { continue };
            match message {
                Down::Reply { id, outcome } | Down::Settled { seq: id, outcome: Some(outcome) } => {
                    assert!(self.outcomes.insert(id, outcome).is_none(), "call {id} was answered twice");
                }
                Down::Order { seq, order } if seq > self.order_mark => {
                    self.order_mark = seq;
                    inputs.extend(self.obey(order.parse().expect("an order")));
                    inputs.push(Input::Up { link: self.link, message: Up::Applied { mark: seq } });
                }
                Down::Query { id, query } if matches!(query.parse(), Ok(Query::LastOutput { .. })) => {
                    let answer = Json::new(&Ok(Answer::LastOutput { times: Vec::new() }));
                    inputs.push(Input::Up { link: self.link, message: Up::Answer { id, answer } });
                }
                _ => {}
            }
        }
        inputs
    }

    fn obey(&mut self, order: Order) -> Vec<Input> {
        match order {
            Order::Start(start) => {
                let (address, launch) = (address(&start.actor), start.id);
                self.delivered.extend(start.assignment.map(|given| (address.clone(), given.dispatch)));
                let secret_hash = format!("hash of {address}");
                assert!(self.running.insert(address, launch.clone()).is_none(), "started twice");
                let announced = self.event(Event::Announced {
                    launch: launch.clone(),
                    secret_hash,
                    warnings: Vec::new(),
                });
                vec![
                    announced,
                    self.event(Event::Started {
                        can_pause: true,
                        launch,
                        pid: 2,
                        program: "true".into(),
                        cwd: "/".into(),
                    }),
                ]
            }
            Order::Assign { actor, assignment, inject } => {
                self.delivered.insert(address(&actor), assignment.dispatch.clone());
                Vec::from_iter(
                    inject
                        .then(|| self.event(Event::Injected { dispatch: assignment.dispatch, cursor: None })),
                )
            }
            Order::Stop { launch } if self.running.values().any(|id| *id == launch) => {
                vec![self.ended(launch)]
            }
            Order::Forget { .. } => {
                self.forgotten += 1;
                Vec::new()
            }
            Order::Wake { .. } => {
                self.wakes += 1;
                Vec::new()
            }
            _ => Vec::new(),
        }
    }

    fn ended(&mut self, launch: LaunchId) -> Input {
        self.running.retain(|_, id| *id != launch);
        self.event(Event::Exited { launch, exit: Exit { code: Some(1), signal: None }, tail: Vec::new() })
    }

    fn event(&mut self, event: Event) -> Input {
        let message = Up::Entry { seq: self.next_number(), item: Item::Event(Json::new(&event)) };
        Input::Up { link: self.link, message }
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}

fn address(actor: &Actor) -> String {
    actor.address(&"host".parse().expect("a name"))
}

impl Rig {
    pub fn store(&mut self) -> &mut towline_store::Memory {
        &mut self.authority.store
    }

    /// What `host verify` finds.
    pub fn problems(&self) -> Vec<String> {
        towline_core::verify(&towline_core::Tx::new(&self.authority.store)).unwrap().problems
    }

    /// Has the host do without this record, as it does once a rule fails to read it.
    pub fn repair(&mut self, key: &str) {
        let Authority { store, now, .. } = &mut self.authority;
        let mut tx = towline_core::Tx::new(store);
        towline_core::repair(&mut tx, *now, &Authority::host(), &Authority::machine(), key).unwrap();
        let batch = tx.finish().unwrap();
        store.apply(batch);
        self.restart();
    }

    /// Runs the host's upkeep to its end.
    pub fn keep_up(&mut self) {
        self.authority.handle([Input::Upkeep]);
        while self.authority.is_due() {
            self.advance(0);
        }
    }
}
