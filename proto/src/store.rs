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
    // Writes beyond the first `limit` that add something cannot show.
    let mut added = 0;
    let writes: Vec<_> = writes
        .take_while(|(_, value)| {
            added += usize::from(value.is_some());
            added <= limit
        })
        .collect();
    let deleted = writes.iter().filter(|(_, value)| value.is_none()).count();
    let mut merged =
        BTreeMap::from_iter(source.range(low, high, direction, limit.saturating_add(deleted))?);
    for (key, value) in writes {
        match value {
            Some(value) => merged.insert(key.clone(), value.clone()),
            None => merged.remove(key),
        };
    }
    Ok(match direction {
        Direction::Ascending => merged.into_iter().take(limit).collect(),
        Direction::Descending => merged.into_iter().rev().take(limit).collect(),
    })
}
