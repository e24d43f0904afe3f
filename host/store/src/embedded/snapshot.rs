//! The store as it was at one commit, readable from any thread while writes go on.
//!
//! sled has no snapshots, so each write to it first gives every live one the records that it replaces.

use std::io;
use std::ops::Bound::Excluded;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use towline_proto::store::{Batch, Direction, Entries, Source, overlaid};

use super::packs::Packs;
use super::watching::Damage;
use crate::store::Snapshot;

/// sled as it was. Its lock is held through each read, so that none sees a key change, or a long record half replaced.
struct Frozen {
    live: Packs,
    /// Records as they were, for the keys written since.
    earlier: Batch,
}

struct AtCommit {
    /// What had been committed, and was not in sled yet.
    recent: Arc<Batch>,
    sled: Arc<Mutex<Frozen>>,
    damage: Damage,
    /// Keeps sled open.
    _db: sled::Db,
}

#[derive(Default)]
pub(super) struct Snapshots(Vec<Weak<Mutex<Frozen>>>);

fn locked(frozen: &Mutex<Frozen>) -> MutexGuard<'_, Frozen> {
    frozen.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Snapshots {
    pub(super) fn take(&mut self, db: &sled::Db, recent: Arc<Batch>, damage: Damage) -> Snapshot {
        let sled = Arc::new(Mutex::new(Frozen { live: Packs::of(db), earlier: Batch::new() }));
        self.0.retain(|snapshot| snapshot.strong_count() > 0);
        self.0.push(Arc::downgrade(&sled));
        Box::new(AtCommit { recent, sled, damage, _db: db.clone() })
    }

    /// Runs `write`, which applies `batch` to `live`, out of every snapshot's sight.
    pub(super) fn hide<T>(&self, live: &Packs, batch: &Batch, write: impl FnOnce() -> T) -> io::Result<T> {
        let open: Vec<_> = self.0.iter().filter_map(Weak::upgrade).collect();
        let mut held: Vec<_> = open.iter().map(|frozen| locked(frozen)).collect();
        for frozen in &mut held {
            frozen.live.forget();
            for key in batch.keys() {
                if !frozen.earlier.contains_key(key) {
                    frozen.earlier.insert(key.clone(), live.get(key)?);
                }
            }
        }
        Ok(write())
    }
}

impl Source for Frozen {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.earlier.get(key).map_or_else(|| self.live.get(key), |record| Ok(record.clone()))
    }

    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
        let earlier = self.earlier.range::<str, _>((Excluded(low), Excluded(high)));
        overlaid(&self.live, earlier, low, high, direction, limit)
    }
}

impl Source for AtCommit {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let in_sled = || self.damage.watch(|| locked(&self.sled).get(key));
        self.recent.get(key).map_or_else(in_sled, |record| Ok(record.clone()))
    }

    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
        let recent = self.recent.range::<str, _>((Excluded(low), Excluded(high)));
        self.damage.watch(|| overlaid(&*locked(&self.sled), recent, low, high, direction, limit))
    }
}
