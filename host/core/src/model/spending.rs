//! What tasks and runs have used and may use, and what providers say of their quotas.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_proto::records::{Budget, Measure, Spent};
use towline_proto::{LaunchId, Time};

/// Of one task or one run.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    pub(crate) spent: Spent,
    /// What its start or its plan last asked for. Asking for that again does not undo a `resume`.
    pub(crate) asked: Budget,
    pub(crate) granted: Budget,
    /// For each limit that was granted again, what had been spent by then.
    pub(crate) renewed_at: Budget,
    /// A run's repository has the limits that it lacks, unless a person has removed them for it.
    #[serde(skip)]
    pub(crate) usual: Budget,
    pub(crate) is_exempt: bool,
    /// Since when a run with a limit on time has had a worker that is not paused.
    pub(crate) busy_since: Option<Time>,
}

impl Account {
    /// Counted from the start.
    pub(crate) fn budget(&self) -> Budget {
        let granted = if self.is_exempt { self.granted } else { self.granted.or(self.usual) };
        Budget::of(|measure| Some(granted.get(measure)? + self.renewed_at.get(measure).unwrap_or_default()))
    }

    pub(crate) fn spent_by(&self, now: Time) -> Spent {
        let running = self.busy_since.map_or(0, |since| now.since(since).as_millis() as u64);
        Spent { time_ms: self.spent.time_ms.saturating_add(running), ..self.spent }
    }

    pub(crate) fn reached(&self, now: Time) -> Vec<Measure> {
        self.budget().reached(self.spent_by(now)).collect()
    }

    /// None if there is no such limit.
    pub(crate) fn left(&self, measure: Measure, now: Time) -> Option<f64> {
        let left = self.budget().get(measure)? - self.spent_by(now).get(measure);
        Some(if self.reached(now).contains(&measure) { 0.0 } else { left })
    }

    /// Sets the limits that `budget` has, and leaves the others.
    pub(crate) fn grant(&mut self, budget: Budget) {
        self.granted = budget.or(self.granted);
        self.renewed_at = Budget::of(|it| self.renewed_at.get(it).filter(|_| budget.get(it).is_none()));
    }

    /// Grants once more each limit that has been reached.
    pub(crate) fn renew(&mut self, now: Time) {
        let (reached, spent) = (self.reached(now), self.spent_by(now));
        self.renewed_at = Budget::of(|it| reached.contains(&it).then(|| spent.get(it))).or(self.renewed_at);
    }
}

/// Of one agent on one machine.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct QuotaRecord {
    pub(crate) agent: String,
    pub(crate) used_percent: Option<f64>,
    pub(crate) resets_at: Option<Time>,
    /// Before this, a new worker would be refused too.
    pub(crate) retry_at: Option<Time>,
    /// The launches that were refused and have not had an answer since. They come before any new worker.
    pub(crate) waiting: BTreeSet<LaunchId>,
}

impl QuotaRecord {
    pub(crate) fn is_limited(&self) -> bool {
        self.retry_at.is_some() || !self.waiting.is_empty()
    }
}
