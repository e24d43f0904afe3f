//! A supervisor for each machine that the core wants linked.

use std::collections::{BTreeSet, HashMap};

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use towline_core::Ticket;
use towline_proto::MachineId;
use towline_relay::Home;

use super::supervisor::{Assignment, Caller, Unreached, supervise};
use crate::engine::Engine;
use crate::engine::ports::Request;
use towline_core::Output;

pub(crate) struct Dialler {
    home: Home,
    engine: Engine,
    /// A supervisor ends when its sender is dropped.
    machines: HashMap<MachineId, mpsc::UnboundedSender<Assignment>>,
    keyboards: HashMap<Ticket, mpsc::UnboundedSender<String>>,
    tasks: JoinSet<()>,
    unreached: Unreached,
}

impl Dialler {
    pub(crate) fn new(home: Home, engine: Engine) -> Self {
        Self {
            home,
            engine,
            machines: HashMap::new(),
            keyboards: HashMap::new(),
            tasks: JoinSet::new(),
            unreached: Unreached::default(),
        }
    }

    /// The machines whose last dial failed.
    pub(crate) fn unreached(&self) -> watch::Receiver<BTreeSet<MachineId>> {
        self.unreached.subscribe()
    }

    pub(crate) fn obey(&mut self, request: Request) {
        while self.tasks.try_join_next().is_some() {}
        self.keyboards.retain(|_, keyboard| !keyboard.is_closed());
        match request {
            Request::Other(Output::Dial { route, dial_caller }) => {
                let caller = dial_caller.map(|dial_caller| {
                    let (keyboard, typed) = mpsc::unbounded_channel();
                    self.keyboards.insert(dial_caller.ticket, keyboard);
                    Caller::new(self.engine.clone(), dial_caller, typed)
                });
                let supervisor = self.machines.entry(route.machine.clone()).or_insert_with(|| {
                    let (sender, assignments) = mpsc::unbounded_channel();
                    self.tasks.spawn(supervise(
                        self.home.clone(),
                        self.engine.clone(),
                        self.unreached.clone(),
                        assignments,
                    ));
                    sender
                });
                _ = supervisor.send(Assignment { route, caller });
            }
            Request::Other(Output::Typed { ticket, text: Some(text) }) => {
                _ = self.keyboards.get(&ticket).map(|keyboard| keyboard.send(text));
            }
            Request::Other(Output::Typed { ticket, text: None }) => _ = self.keyboards.remove(&ticket),
            Request::Other(Output::HangUp { machine }) => _ = self.machines.remove(&machine),
            Request::Other(_) | Request::Job { .. } | Request::Read(..) | Request::End(_) => {}
            Request::Reopened => self.machines.clear(),
        }
    }

    /// Gives each link a moment to flush.
    pub(crate) async fn close(mut self) {
        self.machines.clear();
        while self.tasks.join_next().await.is_some() {}
    }
}
