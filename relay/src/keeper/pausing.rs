//! What a keeper notes in order to pause its process.

use std::time::{Duration, Instant};

use crate::agents::pauses::Pauses;

/// How long a launch has been at work.
#[derive(Default)]
pub(super) struct Stopwatch {
    earlier: Duration,
    since: Option<Instant>,
}

impl Stopwatch {
    /// Gives the time so far, and whether it has just stopped.
    pub(super) fn set(&mut self, runs: bool) -> (u64, bool) {
        let lap = std::mem::replace(&mut self.since, runs.then(Instant::now));
        self.earlier += lap.map(|since| since.elapsed()).unwrap_or_default();
        (self.earlier.as_millis() as u64, lap.is_some() && !runs)
    }
}

/// For a process that has no turns.
#[derive(Default)]
pub(super) struct Plain {
    pub(super) pauses: Pauses,
    /// While it is paused, the ids of the processes that were suspended.
    pub(super) suspended: Option<Vec<u32>>,
}

impl Plain {
    pub(super) fn is_suspended(&self) -> bool {
        self.suspended.is_some()
    }
}
