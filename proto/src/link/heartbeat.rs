//! Telling a live link from a half-open one.
//!
//! Each side pings every second whatever else it does, and takes any bytes as a sign of life. So a
//! peer that is busy receiving, or whose answer is stuck behind a large frame, still counts as alive.

use std::time::Duration;

use crate::Time;

const INTERVAL: Duration = Duration::from_secs(1);
const SILENT_AFTER: u32 = 3;
const DEAD_AFTER: u32 = 15;
/// A longer gap between two beats means that this machine slept.
const SLEEP: Duration = Duration::from_secs(10);
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// What to do when a beat falls due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Beat {
    Ping(u64),
    /// Ping, and report that the link may be half-open. Given once for each silence.
    Silent(u64),
    Dead,
}

/// Watches one link. `now` is the link's age by a steady clock.
#[derive(Debug, Default)]
pub struct Monitor {
    due: Duration,
    /// The steady clock may stand still while the machine sleeps; this one does not.
    last_beat: Option<Time>,
    /// Counted in pings rather than seconds, so that a stall on this side is not held against the peer.
    unanswered: u32,
    silent: bool,
    /// Pings sent before this are not timed.
    timed_from: Duration,
}

impl Monitor {
    /// When [`Monitor::beat`] next has something to say.
    pub fn deadline(&self) -> Duration {
        self.due
    }

    pub fn beat(&mut self, now: Duration, wall: Time) -> Option<Beat> {
        if now < self.due {
            return None;
        }
        self.due = now + INTERVAL;
        let slept = self.last_beat.replace(wall).is_some_and(|last| wall.since(last) > SLEEP);
        if slept {
            // Few connections outlive a sleep, so the peer gets one ping to answer.
            self.unanswered = self.unanswered.max(SILENT_AFTER - 1);
            self.timed_from = now;
        }
        let missed = self.unanswered;
        self.unanswered = missed.saturating_add(1);
        let ping = u64::try_from(now.as_micros()).unwrap_or(u64::MAX);
        Some(if missed >= DEAD_AFTER {
            Beat::Dead
        } else if missed >= SILENT_AFTER && !self.silent {
            self.silent = true;
            Beat::Silent(ping)
        } else {
            Beat::Ping(ping)
        })
    }

    /// Bytes have arrived. True if that ends a silence.
    pub fn hear(&mut self) -> bool {
        self.excuse();
        std::mem::take(&mut self.silent)
    }

    /// This side is not reading, so it cannot tell whether the peer speaks.
    pub fn excuse(&mut self) {
        self.unanswered = 0;
    }

    /// The round trip of an answered ping: the first, and then one every few seconds.
    pub fn pong(&mut self, ping: u64, now: Duration) -> Option<Duration> {
        let sent = Duration::from_micros(ping);
        if sent.as_micros() < self.timed_from.as_micros() || sent > now {
            return None;
        }
        self.timed_from = now + REPORT_EVERY;
        Some(now - sent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beat(monitor: &mut Monitor, steady: u64, wall: u64) -> Beat {
        monitor.beat(Duration::from_secs(steady), Time::from_millis(wall * 1000)).unwrap()
    }

    #[test]
    fn a_mute_peer_is_silent_once_and_then_dead() {
        let mut monitor = Monitor::default();
        let beats: Vec<_> = (0..=15).map(|second| beat(&mut monitor, second, second)).collect();
        let alarms = beats.iter().enumerate().filter(|(_, beat)| !matches!(beat, Beat::Ping(_)));
        assert_eq!(alarms.collect::<Vec<_>>(), [(3, &Beat::Silent(3_000_000)), (15, &Beat::Dead)]);
    }

    #[test]
    fn any_bytes_end_a_silence_and_keep_the_link_alive() {
        let mut monitor = Monitor::default();
        (0..5).for_each(|second| _ = beat(&mut monitor, second, second));
        assert!(monitor.hear());
        for second in 5..60 {
            assert!(matches!(beat(&mut monitor, second, second), Beat::Ping(_)));
            assert!(!monitor.hear());
        }
    }

    #[test]
    fn after_a_sleep_the_peer_has_one_ping_to_answer() {
        for steady in [1, 3600] {
            let mut monitor = Monitor::default();
            beat(&mut monitor, 0, 0);
            monitor.hear();
            assert!(matches!(beat(&mut monitor, steady, 3600), Beat::Ping(_)));
            assert_eq!(monitor.pong(0, Duration::from_secs(steady)), None);
            assert!(matches!(beat(&mut monitor, steady + 1, 3601), Beat::Silent(_)));
        }
    }

    #[test]
    fn a_clock_set_back_changes_nothing() {
        let mut monitor = Monitor::default();
        beat(&mut monitor, 0, 5000);
        assert!(matches!(beat(&mut monitor, 1, 1), Beat::Ping(_)));
        assert_eq!(monitor.deadline(), Duration::from_secs(2));
    }

    #[test]
    fn the_first_round_trip_is_reported_and_later_ones_sparingly() {
        let mut monitor = Monitor::default();
        let at = Duration::from_millis;
        assert_eq!(monitor.pong(u64::MAX, at(5)), None);
        assert_eq!(monitor.pong(0, at(7)), Some(at(7)));
        assert_eq!(monitor.pong(1_000_000, at(1007)), None);
        assert_eq!(monitor.pong(11_000_000, at(11_009)), Some(at(9)));
    }
}
