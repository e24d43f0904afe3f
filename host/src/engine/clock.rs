//! The wall clock, watched against the steady one.

use std::time::{Duration, Instant, SystemTime};

use towline_proto::Time;

/// Less than this is not worth telling from the time between two readings.
const NOTICED: Duration = Duration::from_millis(500);

pub(super) fn now() -> Time {
    SystemTime::now().into()
}

pub(super) struct Clock {
    steady: Instant,
    wall: Time,
}

impl Clock {
    pub(super) fn read() -> Self {
        Self { steady: Instant::now(), wall: now() }
    }

    /// How far the wall clock was set back since the last call. A jump ahead cannot be told from a
    /// sleep, which must count against every wait.
    pub(super) fn set_back(&mut self) -> Option<Duration> {
        let before = std::mem::replace(self, Self::read());
        let expected = before.wall + self.steady.duration_since(before.steady);
        Some(expected.since(self.wall)).filter(|lost| *lost >= NOTICED)
    }
}
