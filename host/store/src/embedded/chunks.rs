//! Long records.
//!
//! sled moves a large page to a blob file that it never syncs, so values are kept short. A short
//! record's head is a tag and the record itself. A long one's is a tag and a count; its chunks lie
//! under keys that start with a byte no text has, out of the way of every scan.

use std::io;

use sled::Tree;

pub(super) const LONGEST_VALUE: usize = 2048;
const WHOLE: u8 = 0;
const CHUNKED: u8 = 1;
const CHUNK_PREFIX: u8 = 0xff;

/// Gives the head of `record`, and adds to `batch` what replaces the chunks of the head `before`.
pub(super) fn write(
    batch: &mut sled::Batch,
    key: &str,
    before: Option<&[u8]>,
    record: Option<&[u8]>,
) -> Option<Vec<u8>> {
    let mut written = 0;
    let head = record.map(|record| {
        if record.len() < LONGEST_VALUE {
            return [&[WHOLE], record].concat();
        }
        for chunk in record.chunks(LONGEST_VALUE) {
            batch.insert(chunk_key(key, written), chunk);
            written += 1;
        }
        [&[CHUNKED][..], &written.to_be_bytes()].concat()
    });
    (written..before.and_then(chunk_count).unwrap_or(0))
        .for_each(|index| batch.remove(chunk_key(key, index)));
    head
}

pub(super) fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the record is damaged")
}

/// The record under `key` whose head is `head`.
pub(super) fn read(tree: &Tree, key: &str, head: &[u8]) -> io::Result<Vec<u8>> {
    if let [WHOLE, record @ ..] = head {
        return Ok(record.to_vec());
    }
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
