//! Long reads, which run on a snapshot so that no commit waits for them.
//!
//! A listing first runs as any call does, with a small allowance. If it needs more, it is parked, and its driver runs it
//! elsewhere as a [`Reading`].

use serde_json::value::RawValue;
use towline_proto::store::Source;

use crate::calls::waits::Job;
use crate::calls::{Step, Waits, Wakeup};
use crate::prelude::*;

/// Those whose cost grows with the work in view. Each only reads, and waits for nothing but a change.
const VERBS: [&str; 12] = [
    Ls::VERB,
    Wait::VERB,
    Report::VERB,
    Status::VERB,
    Pending::VERB,
    Explain::VERB,
    Inbox::VERB,
    RunList::VERB,
    TaskList::VERB,
    TaskShow::VERB,
    GateList::VERB,
    WorkerList::VERB,
];

/// Where a read goes on from, and whether its time is up. None for its first step.
#[derive(Clone)]
pub(super) struct Start(Option<(Progress, bool)>);

impl Start {
    /// None unless the call may become a [`Reading`].
    pub(super) fn of(job: &Job, progress: &Option<(Progress, Wakeup)>) -> Option<Self> {
        let start =
            || Self(progress.as_ref().map(|(progress, wakeup)| (progress.clone(), wakeup.is_timeout())));
        VERBS.contains(&job.verb.as_str()).then(start)
    }

    pub(super) fn progress(self) -> Option<(Progress, Wakeup)> {
        self.0.map(|(progress, is_late)| (progress, if is_late { Wakeup::TimedOut } else { Wakeup::Changed }))
    }
}

/// The parked calls that no driver has taken yet.
#[derive(Clone, Default)]
pub(super) struct Deferred(pub(super) Vec<(Ticket, Start)>);

/// Runs one step of a call.
pub(super) type Stepper = fn(&mut Cx, &Job, Option<(Progress, Wakeup)>) -> Result<Step<Box<RawValue>>>;

/// One step of a call, with all that it needs but the store.
pub struct Reading {
    host: HostState,
    now: Time,
    job: Job,
    start: Start,
    step: Stepper,
}

/// For [`Core::finish_reading`](crate::Core::finish_reading).
pub struct ReadOutcome {
    /// Tells the core that asked from any later one.
    pub(super) seed: [u8; 32],
    /// How many changes it has seen.
    pub(super) changes: u64,
    pub(super) ticket: Ticket,
    pub(super) start: Start,
    /// None if the store failed it, which only the writer can mend.
    pub(super) step: Option<Result<Step<Box<RawValue>>>>,
}

impl Reading {
    pub(super) fn take_all(host: &mut HostState, now: Time, step: Stepper) -> Vec<Self> {
        let deferred = std::mem::take(&mut host.memory.get_mut::<Deferred>().0);
        let reading = |(ticket, start)| {
            let job = host.memory.get::<Waits>().get(ticket)?.job.clone();
            Some(Self { host: host.clone(), now, job, start, step })
        };
        deferred.into_iter().filter_map(reading).collect()
    }

    /// `store` must be as it was when this was taken.
    pub fn run(mut self, store: &dyn Source) -> ReadOutcome {
        let (mut tx, mut outputs) = (Tx::new(store), Vec::new());
        let (seed, changes) = (self.host.setup.seed, self.host.changes);
        let cx = &mut Cx::new(&mut tx, self.now, &mut self.host, &mut outputs);
        let step = (self.step)(cx, &self.job, self.start.clone().progress());
        let is_sound = tx.finish().is_ok_and(|writes| writes.is_empty()) && outputs.is_empty();
        ReadOutcome {
            seed,
            changes,
            ticket: self.job.ticket,
            start: self.start,
            step: is_sound.then_some(step),
        }
    }
}
