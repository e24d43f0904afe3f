//! What really happened, and whether the host's record agrees with it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use towline_core::Tx;
use towline_core::verify;
use towline_proto::DispatchId;
use towline_proto::work::Order;
use towline_tests::Fields;

use crate::relay::Stage;
use crate::run::Simulation;
use crate::schedule::Schedule;

/// If no seed led to one of these, the simulation would prove little about it.
pub(crate) const CASES: [&str; 12] = [
    "an entry sent twice",
    "a retry of a call whose outcome was unknown",
    "a crash between an order and its mark",
    "a second task for one worker",
    "a queued call that was refused later",
    "a queued report that completed its task",
    "a late report beside a newer dispatch",
    "a call that was never sent",
    "a worker that exited",
    "a start that waited for a slot",
    "a crash that the host retried",
    "a worker that the host released",
];

/// How often each case came up.
pub(crate) type Met = BTreeMap<&'static str, usize>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Mail,
    /// Mail that goes round the outbox, as most verbs do.
    Unqueued,
    Misaddressed,
    Report,
}

/// What its sender was last told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Waiting,
    Done,
    Queued,
    Unknown,
    NotSent,
    Refused,
}

#[derive(Debug)]
pub(crate) struct Call {
    /// A process, or none for the name `cron`.
    pub(crate) sender: Option<usize>,
    pub(crate) kind: Kind,
    pub(crate) dispatch: Option<DispatchId>,
    pub(crate) fate: Fate,
    pub(crate) retried: bool,
    /// Of its latest entry that was sent.
    pub(crate) seq: Option<u64>,
}

impl Call {
    fn is_promised(&self) -> bool {
        matches!(self.fate, Fate::Done | Fate::Queued)
    }
}

#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) calls: Vec<Call>,
    /// Dispatches that the coordinator stopped or abandoned.
    pub(crate) given_up: BTreeSet<DispatchId>,
    /// Entries that the host refused, and those of which it was told that nobody heard it.
    pub(crate) refused: BTreeSet<u64>,
    pub(crate) reported_unheard: BTreeSet<u64>,
    /// The numbers of the orders that start each dispatch's worker.
    start_orders: BTreeMap<DispatchId, BTreeSet<u64>>,
    pub(crate) schedule: Schedule,
    pub(crate) cases: Met,
}

impl Facts {
    pub(crate) fn met(&mut self, case: &'static str) {
        *self.cases.entry(case).or_default() += 1;
    }

    pub(crate) fn last_call(&self, sender: Option<usize>) -> Option<usize> {
        self.calls.iter().rposition(|call| call.sender == sender)
    }

    pub(crate) fn ordered(&mut self, seq: u64, order: &Order) {
        if let Order::Start(launch) = order
            && let Some(assignment) = &launch.assignment
        {
            self.start_orders.entry(assignment.dispatch.clone()).or_default().insert(seq);
            self.schedule
                .started_for
                .insert(launch.id.clone(), (assignment.task.clone(), assignment.dispatch.clone()));
        }
    }

    pub(crate) fn starts(&self) -> usize {
        self.start_orders.len()
    }
}

macro_rules! require {
    ($holds:expr, $($fault:tt)*) => {
        if !$holds {
            return Err(format!($($fault)*));
        }
    };
}
pub(crate) use require;

impl Simulation {
    /// Once all is calm.
    pub(crate) fn judge(&mut self) -> Result<(), String> {
        self.judge_mail()?;
        self.judge_workers(true)?;
        self.judge_schedule()?;
        for (dispatch, orders) in &self.facts.start_orders {
            require!(orders.len() == 1, "started twice: {dispatch} by the orders {orders:?}");
        }
        let left = self.relay.uplink.as_ref().map(|uplink| uplink.queued().count());
        require!(left == Some(0), "stuck: the outbox still holds {left:?} calls");
        Ok(())
    }

    fn judge_mail(&mut self) -> Result<(), String> {
        let inbox = self.lead("inbox", json!({"limit": 200})).expect("an inbox");
        let number = |message: &Value| message["subject"].as_str()?.strip_prefix("call ")?.parse().ok();
        let arrived: Vec<usize> = inbox.list("messages").iter().rev().filter_map(number).collect();
        let mut cases = Vec::new();
        for (index, call) in self.facts.calls.iter().enumerate() {
            let copies = arrived.iter().filter(|number| **number == index).count();
            let refused = call.seq.filter(|seq| self.facts.refused.contains(seq));
            require!(copies <= 1, "doubled: call {index}, {call:?}");
            if matches!(call.kind, Kind::Mail | Kind::Unqueued) {
                require!(copies == 1 || !call.is_promised(), "lost: call {index}, {call:?}");
                require!(call.fate != Fate::Refused, "refused for no reason: call {index}, {call:?}");
            }
            require!(call.fate != Fate::Waiting, "never answered: call {index}, {call:?}");
            if call.fate == Fate::NotSent {
                cases.push("a call that was never sent");
                require!(copies == 0, "applied though it was not sent: call {index}, {call:?}");
            }
            if let (Fate::Queued, Some(seq)) = (call.fate, refused) {
                cases.push("a queued call that was refused later");
                require!(
                    self.facts.reported_unheard.contains(&seq),
                    "refused in silence: call {index}, {call:?}"
                );
            }
        }
        // A retry takes a new place in line, but never among its own sender's calls.
        let first_tries: Vec<_> = arrived.iter().filter(|index| !self.facts.calls[**index].retried).collect();
        require!(first_tries.is_sorted(), "reordered: {arrived:?}");
        for sender in self.facts.calls.iter().map(|call| call.sender).collect::<BTreeSet<_>>() {
            let own = arrived.iter().filter(|index| self.facts.calls[**index].sender == sender);
            require!(own.is_sorted(), "reordered: {arrived:?}");
        }
        cases.into_iter().for_each(|case| self.facts.met(case));
        Ok(())
    }

    /// At any time the host claims no more than is true. When all is `calm` it knows everything.
    pub(crate) fn judge_workers(&mut self, calm: bool) -> Result<(), String> {
        // Among them is the rule that every unfinished task and unread message is held, or has been told of.
        let problems = verify(&Tx::new(&self.host.authority.store)).expect("a readable store").problems;
        require!(problems.is_empty(), "unsound: {problems:?}");
        let listing = self.lead("worker-list", json!({})).expect("a listing");
        let mut cases = Vec::new();
        for worker in listing.list("workers") {
            let (dispatch, status) =
                (DispatchId::from(&*worker.text("dispatchId")), worker.text("dispatchStatus"));
            let mut processes = self.relay.processes.iter();
            let process =
                processes.find(|process| worker["agentTerminalHandle"] == process.terminal.as_str());
            let ended =
                process.is_some_and(|process| matches!(process.stage, Stage::Ended | Stage::Reported));
            let said_exited = worker.text("projection.liveness.verdict") == "exited";
            require!(ended || !said_exited, "falsely exited: {worker}");
            require!(!calm || !ended || said_exited, "an exit was lost: {worker}");
            require!(!calm || process.is_some(), "never started: {worker}");
            cases.extend(said_exited.then_some("a worker that exited"));

            let reports = self.facts.calls.iter().filter(|call| call.kind == Kind::Report);
            let own: Vec<_> = reports.filter(|call| call.dispatch.as_ref() == Some(&dispatch)).collect();
            let given_up = self.facts.given_up.contains(&dispatch);
            match status.as_str() {
                "completed" => require!(!own.is_empty(), "settled by another dispatch's report: {worker}"),
                "failed" => require!(ended || given_up, "failed with no evidence: {worker}"),
                _ => {}
            }
            if calm && !given_up && own.iter().any(|call| call.is_promised()) {
                require!(status == "completed", "lost: the report of {worker}");
            }
            if own.iter().any(|call| call.fate == Fate::Queued) {
                let moved_on = process.is_some_and(|process| process.dispatch != dispatch);
                cases.extend((status == "completed").then_some("a queued report that completed its task"));
                cases.extend(
                    (status != "completed" && moved_on).then_some("a late report beside a newer dispatch"),
                );
            }
        }
        cases.into_iter().for_each(|case| self.facts.met(case));
        Ok(())
    }
}
