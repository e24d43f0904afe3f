//! How records lie in sled's tree.
//!
//! sled moves a large page to a blob file that it never syncs, so no value may pass 2 KiB. A short
//! record lies under its key behind a tag. A long one leaves only a count there; its chunks lie
//! under keys that start with a byte no text has, out of the way of every scan.

use std::io;

use sled::Tree;

const LONGEST_VALUE: usize = 2048;
const WHOLE: u8 = 0;
const CHUNKED: u8 = 1;
const CHUNK_PREFIX: u8 = 0xff;

/// Adds to `batch` what replaces the record under `key`, or with `None` deletes it.
pub(super) fn write(
    tree: &Tree,
    batch: &mut sled::Batch,
    key: &str,
    record: Option<&[u8]>,
) -> io::Result<()> {
    let mut written = 0;
    match record {
        None => batch.remove(key),
        Some(record) if record.len() < LONGEST_VALUE => batch.insert(key, [&[WHOLE], record].concat()),
        Some(record) => {
            for chunk in record.chunks(LONGEST_VALUE) {
                batch.insert(chunk_key(key, written), chunk);
                written += 1;
            }
            batch.insert(key, [&[CHUNKED][..], &written.to_be_bytes()].concat());
        }
    }
    let before = tree.get(key)?.and_then(|head| chunk_count(&head)).unwrap_or(0);
    (written..before).for_each(|index| batch.remove(chunk_key(key, index)));
    Ok(())
}

/// The record whose value under `key` is `head`.
pub(super) fn read(tree: &Tree, key: &str, head: &[u8]) -> io::Result<Vec<u8>> {
    if let [WHOLE, record @ ..] = head {
        return Ok(record.to_vec());
    }
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the record is damaged");
    let count = chunk_count(head).ok_or_else(damaged)?;
    let (mut record, mut found) = (Vec::new(), 0);
    for chunk in tree.range(chunk_key(key, 0)..chunk_key(key, count)).values() {
        record.extend_from_slice(&chunk?);
        found += 1;
    }
    if found == count { Ok(record) } else { Err(damaged()) }
}

fn chunk_count(head: &[u8]) -> Option<u32> {
    head.strip_prefix(&[CHUNKED])?.try_into().ok().map(u32::from_be_bytes)
}

fn chunk_key(key: &str, index: u32) -> Vec<u8> {
    [&[CHUNK_PREFIX], key.as_bytes(), &[0], &index.to_be_bytes()].concat()
}
