//! What the rules and the stores agree on: ordered text keys, with bytes for values.

use std::collections::{BTreeMap, btree_map};
use std::io;

/// Leaves room under the store's 256 bytes for a chunk's suffix. Keys hold no control characters.
pub const LONGEST_KEY: usize = 240;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Ascending,
    Descending,
}

/// Keys to write, or with `None` to delete, all at once.
pub type Batch = BTreeMap<String, Option<Vec<u8>>>;

pub type Entries = io::Result<Vec<(String, Vec<u8>)>>;

/// Committed data.
pub trait Source {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>>;

    /// Up to `limit` entries with `low < key < high`, from the end that `direction` starts at.
    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries;
}

/// [`Source::range`], as if the writes in `over`, which lie within it, had been made.
pub fn overlaid(
    source: &dyn Source,
    over: btree_map::Range<String, Option<Vec<u8>>>,
    low: &str,
    high: &str,
    direction: Direction,
    limit: usize,
) -> Entries {
    let writes: Box<dyn Iterator<Item = _>> = match direction {
        Direction::Ascending => Box::new(over),
        Direction::Descending => Box::new(over.rev()),
    };
    let comes_before = |one: &str, other: &str| match direction {
        Direction::Ascending => one < other,
        Direction::Descending => one > other,
    };
    let (mut writes, mut found, mut page_size) = (writes.peekable(), Vec::new(), limit);
    let mut last: Option<String> = None;
    // Only the writes among the entries that are read are looked at, however many lie beyond.
    while found.len() < limit {
        let (low, high) = match (direction, last.as_deref()) {
            (Direction::Ascending, Some(last)) => (last, high),
            (Direction::Descending, Some(last)) => (low, last),
            (_, None) => (low, high),
        };
        let page = source.range(low, high, direction, page_size)?;
        last = page.last().filter(|_| page.len() == page_size).map(|(key, _)| key.clone());
        let mut page = page.into_iter().peekable();
        while found.len() < limit {
            let write = writes.next_if(|(key, _)| match page.peek() {
                Some((stored, _)) => !comes_before(stored, key),
                None => last.is_none(),
            });
            if let Some((key, value)) = write {
                page.next_if(|(stored, _)| stored == key);
                found.extend(value.clone().map(|value| (key.clone(), value)));
            } else if let Some(entry) = page.next() {
                found.push(entry);
            } else {
                break;
            }
        }
        if last.is_none() {
            break;
        }
        page_size = page_size.saturating_mul(2);
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::ops::Bound::Excluded;

    use super::*;

    /// With the number of entries that it has given.
    struct Counting(BTreeMap<String, Vec<u8>>, Cell<usize>);

    impl Source for Counting {
        fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
            Ok(self.0.get(key).cloned())
        }

        fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
            let all = self.0.range::<str, _>((Excluded(low), Excluded(high)));
            let mut all = Vec::from_iter(all.map(|(key, value)| (key.clone(), value.clone())));
            if direction == Direction::Descending {
                all.reverse();
            }
            all.truncate(limit);
            self.1.set(self.1.get() + all.len());
            Ok(all)
        }
    }

    #[test]
    fn every_mix_of_stored_written_and_deleted_keys_reads_as_if_it_had_been_committed() {
        for mix in 0..6_u32.pow(5) {
            let (mut stored, mut over) = (BTreeMap::new(), Batch::new());
            for (place, key) in (0..).zip(["b", "c", "d", "e", "f"].map(String::from)) {
                let choice = mix / 6_u32.pow(place) % 6;
                stored.extend((choice % 2 == 1).then(|| (key.clone(), vec![0])));
                over.extend((choice >= 2).then(|| (key, (choice >= 4).then(|| vec![1]))));
            }
            let mut committed = stored.clone();
            for (key, value) in &over {
                committed.remove(key);
                committed.extend(value.clone().map(|value| (key.clone(), value)));
            }
            let [stored, committed] = [stored, committed].map(|all| Counting(all, Cell::default()));
            for direction in [Direction::Ascending, Direction::Descending] {
                for limit in [0, 1, 2, 3, usize::MAX] {
                    let read = overlaid(&stored, over.range::<str, _>(..), "a", "z", direction, limit);
                    assert_eq!(read.unwrap(), committed.range("a", "z", direction, limit).unwrap(), "{mix}");
                }
            }
        }
    }

    #[test]
    fn deletions_beyond_a_page_do_not_make_it_read_more() {
        let stored = Counting((1000..2000).map(|key| (key.to_string(), vec![0])).collect(), Cell::default());
        let over = Batch::from_iter((1500..2000).map(|key| (key.to_string(), None)));
        let page = overlaid(&stored, over.range::<str, _>(..), "", "z", Direction::Ascending, 10).unwrap();
        assert_eq!((page.len(), stored.1.get()), (10, 10));
    }
}
