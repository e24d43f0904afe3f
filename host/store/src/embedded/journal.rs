//! The commits that sled does not have yet.
//!
//! A commit to sled rewrites whole pages and waits for the disk three times. One to this file takes
//! a single write and a single sync, into blocks that exist already, so no size has to be synced.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use towline_proto::store::Batch;

pub(super) const FILE: &str = "journal";
pub(super) const HEAD: &[u8] = b"towline-journal 1\n";
const SIZE: usize = 1 << 20;
/// In place of a record's length.
const DELETED: u32 = u32::MAX;

pub(super) struct Journal {
    file: File,
    /// Where the next commit goes. What lies beyond is zeros, or commits that sled has.
    end: usize,
}

impl Journal {
    /// Replaces the folder's journal with an empty one. sled must have all of the old one's commits.
    pub(super) fn create(folder: &Path) -> io::Result<Self> {
        let (path, mut bytes) = (folder.join(FILE), HEAD.to_vec());
        bytes.resize(SIZE, 0);
        super::folder::place(&path, bytes)?;
        Ok(Self { file: File::options().write(true).open(path)?, end: HEAD.len() })
    }

    pub(super) fn used(&self) -> usize {
        self.end
    }

    /// Returns once the commit is on disk. False if it does not fit, and nothing was written.
    pub(super) fn append(&mut self, frame: &[u8]) -> io::Result<bool> {
        if frame.len() > SIZE - self.end {
            return Ok(false);
        }
        self.file.seek(SeekFrom::Start(self.end as u64))?;
        self.file.write_all(frame)?;
        // Whatever the cause, pages that failed to sync are not written again.
        self.file.sync_data().map_err(io::Error::other)?;
        self.end += frame.len();
        Ok(true)
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// sled has every commit so far.
    pub(super) fn restart(&mut self) {
        self.end = HEAD.len();
    }
}

/// The number of the last commit that follows `commits` without a gap, and all that those wrote.
pub(super) fn replay(file: &Path, commits: u64) -> io::Result<(u64, Batch)> {
    match fs::read(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok((commits, Batch::new())),
        bytes => following(&bytes?, commits),
    }
}

fn following(bytes: &[u8], mut commits: u64) -> io::Result<(u64, Batch)> {
    let (mut rest, mut all) = (bytes.strip_prefix(HEAD).unwrap_or_default(), Batch::new());
    while let Some((number, batch)) = read(&mut rest)? {
        if number == commits + 1 {
            all.extend(batch);
            commits = number;
        }
    }
    Ok((commits, all))
}

/// A length, the commit's number and writes, and their CRC-32. A length starts with a zero byte, which
/// JSON cannot hold, so the text of an overwritten commit never reads as a commit.
pub(super) fn encode(number: u64, batch: &Batch) -> Vec<u8> {
    let writes = batch.iter().map(|(key, record)| 5 + key.len() + record.as_ref().map_or(0, Vec::len));
    let length = 8 + writes.sum::<usize>();
    let mut frame = Vec::with_capacity(length + 8);
    frame.extend((length as u32).to_be_bytes());
    frame.extend(number.to_be_bytes());
    for (key, record) in batch {
        frame.push(key.len() as u8);
        frame.extend(record.as_ref().map_or(DELETED, |record| record.len() as u32).to_be_bytes());
        frame.extend(key.as_bytes());
        frame.extend(record.as_deref().unwrap_or_default());
    }
    frame.extend(crc32fast::hash(&frame[4..]).to_be_bytes());
    frame
}

/// The next commit and its number, if it is whole.
pub(super) fn read(from: &mut impl Read) -> io::Result<Option<(u64, Batch)>> {
    let mut bytes = Vec::new();
    from.take(4).read_to_end(&mut bytes)?;
    let Some(&length) = bytes.first_chunk() else { return Ok(None) };
    from.take(u64::from(u32::from_be_bytes(length)) + 4).read_to_end(&mut bytes)?;
    Ok(decode(&bytes[4..]))
}

fn decode(bytes: &[u8]) -> Option<(u64, Batch)> {
    let (body, _) =
        bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_be_bytes() == **sum)?;
    let ((number, mut writes), mut batch) = (body.split_first_chunk()?, Batch::new());
    while let Some((&[key_length, length @ ..], after)) = writes.split_first_chunk::<5>() {
        let (key, after) = after.split_at_checked(key_length.into())?;
        let length = Some(u32::from_be_bytes(length)).filter(|length| *length != DELETED);
        let (record, after) = after.split_at_checked(length.unwrap_or(0) as usize)?;
        batch.insert(str::from_utf8(key).ok()?.to_owned(), length.map(|_| record.to_vec()));
        writes = after;
    }
    Some((u64::from_be_bytes(*number), batch))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(number: u64) -> Batch {
        Batch::from([(format!("k/{number}"), Some(vec![b'x'; number as usize])), ("gone".into(), None)])
    }

    fn merged(numbers: impl Iterator<Item = u64>) -> Batch {
        numbers.flat_map(batch).collect()
    }

    #[test]
    fn only_commits_that_follow_sleds_are_replayed() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::create(folder.path()).unwrap();
        let read = |commits| replay(&folder.path().join(FILE), commits).unwrap();
        (1..=5).for_each(|number| assert!(journal.append(&encode(number, &batch(1))).unwrap()));
        assert_eq!((read(0), read(5)), ((5, batch(1)), (5, Batch::new())));
        // It lies exactly on the first, so a whole but stale commit comes next.
        journal.restart();
        assert!(journal.append(&encode(6, &batch(1))).unwrap());
        assert_eq!((read(5), read(6)), ((6, batch(1)), (6, Batch::new())));
        assert!(!journal.append(&encode(7, &batch(SIZE as u64 - 80))).unwrap());
        assert_eq!(fs::metadata(folder.path().join(FILE)).unwrap().len(), SIZE as u64);
    }

    #[test]
    fn a_fuzzed_journal_gives_whole_commits_in_order() {
        let frames = (1..=4).flat_map(|number| encode(number, &batch(number)));
        let whole = Vec::from_iter(HEAD.iter().copied().chain(frames));
        assert_eq!(following(&whole, 0).unwrap(), (4, merged(1..=4)));
        towline_fuzz::cases_costing(1, |case| {
            let (last, all) = following(&case.bytes(&[&whole]), 0).unwrap();
            assert_eq!(all, merged(1..=last));
        });
    }
}
