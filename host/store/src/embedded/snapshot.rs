//! The store as it was at one commit, readable from any thread while writes go on.
//!
//! sled has no snapshots, so each write to it first gives every live one the records that it replaces.

use std::io;
use std::ops::Bound::Excluded;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use towline_proto::store::{Batch, Direction, Entries, Source, overlaid};

use crate::store::Snapshot;

/// Records as they were, for the keys written since. Its lock is held through each read, so that
/// none sees a key change, or a long record half replaced.
type Earlier = Mutex<Batch>;

struct AtCommit {
    live: Snapshot,
    earlier: Arc<Earlier>,
}

#[derive(Default)]
pub(super) struct Snapshots(Vec<Weak<Earlier>>);

fn locked(earlier: &Earlier) -> MutexGuard<'_, Batch> {
    earlier.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Snapshots {
    /// `recent` is what has been committed and is not in `live` yet.
    pub(super) fn take(&mut self, live: Box<dyn Source + Send>, recent: Batch) -> Snapshot {
        let earlier = Arc::new(Mutex::new(recent));
        self.0.push(Arc::downgrade(&earlier));
        Box::new(AtCommit { live, earlier })
    }

    /// Runs `write`, which applies `batch` to `live`, out of every snapshot's sight.
    pub(super) fn hide<T>(
        &mut self,
        live: &dyn Source,
        batch: &Batch,
        write: impl FnOnce() -> T,
    ) -> io::Result<T> {
        self.0.retain(|snapshot| snapshot.strong_count() > 0);
        let open: Vec<_> = self.0.iter().filter_map(Weak::upgrade).collect();
        let mut held: Vec<_> = open.iter().map(|earlier| locked(earlier)).collect();
        for earlier in &mut held {
            for key in batch.keys() {
                if !earlier.contains_key(key) {
                    earlier.insert(key.clone(), live.get(key)?);
                }
            }
        }
        Ok(write())
    }
}

impl Source for AtCommit {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        locked(&self.earlier).get(key).map_or_else(|| self.live.get(key), |record| Ok(record.clone()))
    }

    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
        let earlier = locked(&self.earlier);
        let over = earlier.range::<str, _>((Excluded(low), Excluded(high)));
        overlaid(&*self.live, over, low, high, direction, limit)
    }
}
