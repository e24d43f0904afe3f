//! The parts of the store that have been read or written. There is one writer, so they stay true.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use towline_proto::store::Direction;

/// Past this, it starts again from nothing.
const MOST_BYTES: usize = 48 << 20;
const BYTES_PER_ENTRY: usize = 96;

#[derive(Default)]
pub(super) struct Cache {
    records: BTreeMap<String, Vec<u8>>,
    /// From a key up to but not including another, `records` has every record. No two of these touch.
    spans: BTreeMap<String, String>,
    bytes: usize,
}

/// The first key that is greater.
pub(super) fn after(key: &str) -> String {
    format!("{key}\0")
}

impl Cache {
    /// None if it is not known.
    pub(super) fn get(&self, key: &str) -> Option<Option<Vec<u8>>> {
        let (_, end) = self.spans.range::<str, _>((Unbounded, Included(key))).next_back()?;
        (key < end.as_str()).then(|| self.records.get(key).cloned())
    }

    /// From `start` up to `end`, which is greater. None if a record that is not known could be among them.
    pub(super) fn range(
        &self,
        start: &str,
        end: &str,
        direction: Direction,
        limit: usize,
    ) -> Option<Vec<(String, Vec<u8>)>> {
        let near = if direction == Direction::Ascending { Included(start) } else { Excluded(end) };
        let (from, to) = self.spans.range::<str, _>((Unbounded, near)).next_back()?;
        let (from, to) = (start.max(from), end.min(to));
        if from >= to || (direction == Direction::Descending && to != end) {
            return None;
        }
        let known = self.records.range::<str, _>((Included(from), Excluded(to)));
        let known = known.map(|(key, record)| (key.clone(), record.clone()));
        let found: Vec<_> = match direction {
            Direction::Ascending => known.take(limit).collect(),
            Direction::Descending => known.rev().take(limit).collect(),
        };
        (found.len() == limit || (from, to) == (start, end)).then_some(found)
    }

    /// `records` are all that there are from `start` up to `end`.
    pub(super) fn learn(&mut self, mut start: String, mut end: String, records: Vec<(String, Vec<u8>)>) {
        let size = |(key, record): &(String, Vec<u8>)| key.len() + record.len() + BYTES_PER_ENTRY;
        let bytes = records.iter().map(size).sum::<usize>() + start.len() + end.len() + BYTES_PER_ENTRY;
        if self.bytes + bytes > MOST_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
        self.records.extend(records);
        while let Some((from, to)) = self.spans.range::<str, _>((Unbounded, Included(&*end))).next_back()
            && *to >= start
        {
            let (from, to) = (from.clone(), to.clone());
            self.spans.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.spans.insert(start, end);
    }

    pub(super) fn write(&mut self, key: String, record: Option<Vec<u8>>) {
        self.records.remove(&key);
        self.learn(key.clone(), after(&key), Vec::from_iter(record.map(|record| (key, record))));
    }
}
