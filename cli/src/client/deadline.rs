//! How long a caller is still willing to wait.

use std::time::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    start: Instant,
    ms: u64,
}

impl Deadline {
    pub(crate) fn after(ms: u64) -> Self {
        Self { start: Instant::now(), ms }
    }

    pub(crate) fn never() -> Self {
        Self::after(u64::MAX)
    }

    pub(crate) fn left_ms(self) -> u64 {
        self.ms.saturating_sub(self.start.elapsed().as_millis() as u64)
    }
}
