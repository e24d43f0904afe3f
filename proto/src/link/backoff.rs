//! How soon to dial again.

use std::time::Duration;

/// An outage is short for this long. While it is, the link must be back within 5 s of the machine.
const SHORT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const SHORT_PAUSE: Duration = Duration::from_secs(2);
const SHORT_OVERLAP: Duration = Duration::from_secs(3);
const LONG_PAUSE: Duration = Duration::from_secs(15);
/// A link that lasts this long is not flapping.
const STEADY: Duration = Duration::from_secs(10);
const FLAP_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    flaps: u32,
}

impl Backoff {
    /// The wait after a link is lost: none to speak of, unless links keep ending as soon as they begin.
    pub fn after_loss(&mut self, lasted: Duration) -> Duration {
        self.failures = 0;
        self.flaps = if lasted < STEADY { self.flaps.saturating_add(1) } else { 0 };
        LONG_PAUSE.min(FLAP_PAUSE * self.flaps)
    }

    pub fn after_failure(&mut self, outage: Duration) -> Duration {
        let doubled = FIRST_PAUSE * (1 << self.failures.min(8));
        self.failures = self.failures.saturating_add(1);
        doubled.min(if outage < SHORT { SHORT_PAUSE } else { LONG_PAUSE })
    }

    /// How long an attempt may hang before another starts beside it.
    pub fn overlap(outage: Duration) -> Duration {
        if outage < SHORT { SHORT_OVERLAP } else { LONG_PAUSE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_are_short_early_in_an_outage_and_capped_for_ever() {
        let (mut pace, mut outage) = (Backoff::default(), Duration::ZERO);
        let mut attempts = 0;
        while outage < Duration::from_secs(86_400) {
            let pause = pace.after_failure(outage);
            let bound = if outage.as_secs() < 60 { 3 } else { 20 };
            assert!(pause.max(Backoff::overlap(outage)).as_secs() <= bound, "{pause:?} after {outage:?}");
            outage += pause;
            attempts += 1;
        }
        assert!(attempts < 6000);
        assert_eq!(pace.after_loss(STEADY), Duration::ZERO);
        assert_eq!(pace.after_failure(Duration::ZERO), FIRST_PAUSE);
    }

    #[test]
    fn a_flapping_link_is_dialled_ever_more_slowly() {
        let mut pace = Backoff::default();
        let pauses: Vec<_> = (0..2000).map(|_| pace.after_loss(Duration::ZERO)).collect();
        assert!(pauses.is_sorted() && pauses[0] < FIRST_PAUSE);
        assert_eq!(pauses[1999], LONG_PAUSE);
    }
}
