use std::time::{Duration, Instant};

/// How long anything may take. Generous, since only a failing test waits it out.
pub const LIMIT: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value, or gives none after [`LIMIT`].
pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > LIMIT {
            return found;
        }
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

/// Waits until `probe` gives a value. `what` finishes the sentence "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(found) => found,
        None => panic!("gave up waiting for {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
