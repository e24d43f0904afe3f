use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::Excluded;

use towline_proto::store::{Batch, Direction, Entries, Source};

use crate::store::{Fault, Fence, Snapshot, Store};

/// A store with no disk, for driving the core in tests and simulations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory(pub BTreeMap<String, Vec<u8>>);

impl Memory {
    /// Writes with no fence, as damage does.
    pub fn apply(&mut self, batch: Batch) {
        for (key, value) in batch {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }
}

impl Store for Memory {
    fn commit(&mut self, fence: &Fence, batch: Batch) -> Result<(), Fault> {
        if !batch.is_empty() {
            fence.check(self)?;
            self.apply(batch);
        }
        Ok(())
    }

    fn snapshot(&mut self) -> Snapshot {
        Box::new(self.clone())
    }
}

impl Source for Memory {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.get(key).cloned())
    }

    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
        let range = self.0.range::<str, _>((Excluded(low), Excluded(high)));
        let entries = range.map(|(key, value)| (key.clone(), value.clone()));
        Ok(match direction {
            Direction::Ascending => entries.take(limit).collect(),
            Direction::Descending => entries.rev().take(limit).collect(),
        })
    }
}
