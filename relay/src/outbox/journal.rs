//! The outbox's entries as an append-only file: `TLOB`, a big-endian `u32` version, and then each
//! record as a frame followed by the frame's CRC-32.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use towline_proto::link::{DiskFault, DiskJob, Record};
use towline_proto::{Code, Error, Result, codec, limits};

use crate::{sys, versioned};

const MAGIC: [u8; 4] = *b"TLOB";
const VERSION: u32 = 1;
const HEAD: u64 = 8;

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    /// Where the last whole record ends.
    length: u64,
}

impl Journal {
    /// Gives the records that are there, which are on disk by then.
    pub(super) fn open(path: &Path) -> Result<(Self, Vec<Record>)> {
        let failed = || Error::io(format!("cannot open {}", path.display()));
        if !path.exists() {
            replace(path, []).and_then(|_| sync_name(path)).map_err(failed())?;
        }
        let bytes = fs::read(path).map_err(failed())?;
        let Some((version, mut rest)) = bytes.strip_prefix(&MAGIC).and_then(<[u8]>::split_first_chunk) else {
            return Err(Error::new(Code::InvalidHome, format!("{} is not an outbox", path.display())));
        };
        versioned::check(path, u32::from_be_bytes(*version), VERSION)?;
        let mut records = Vec::new();
        let mut after = rest;
        while let Some(record) = next_record(&mut after).map_err(failed())? {
            records.push(record);
            rest = after;
        }
        if !rest.is_empty() {
            // Most likely a write torn by a crash, which nobody was told is queued. If the disk is
            // at fault instead, a person may still want what followed.
            let aside = path.with_extension("torn");
            tracing::warn!("the outbox ends in {} unreadable bytes, moved to {aside:?}", rest.len());
            let _ = fs::write(aside, rest);
        }
        let length = (bytes.len() - rest.len()) as u64;
        let file = File::options().write(true).open(path).map_err(failed())?;
        file.set_len(length).and_then(|()| file.sync_data()).map_err(failed())?;
        Ok((Self { path: path.to_owned(), file, length }, records))
    }

    pub(crate) fn run(&mut self, job: &DiskJob) -> Result<(), DiskFault> {
        let explain = |cause: io::Error| format!("cannot write {}: {cause}", self.path.display());
        match job {
            DiskJob::Append { records, sync } => {
                let written = encode(records).and_then(|bytes| {
                    self.file.seek(SeekFrom::Start(self.length))?;
                    self.file.write_all(&bytes).map(|()| bytes.len() as u64)
                });
                match written {
                    Ok(count) => self.length += count,
                    Err(cause) => {
                        // Whatever part was written is about to be refused, so it must never come back.
                        let undone = self.file.set_len(self.length).and_then(|()| self.file.sync_data());
                        let fault = if undone.is_ok() { DiskFault::Unwritten } else { DiskFault::Unsynced };
                        return Err(fault(explain(cause)));
                    }
                }
                if *sync { self.file.sync_data() } else { Ok(()) }
            }
            DiskJob::Replace { kept, records } => {
                // The host has all of the kept entries, so a bad old file must not prevent a new one.
                let old = stream(&self.path, self.length).into_iter().flatten().map_while(io::Result::ok);
                let all = old.filter(|record| record.is_entry_in(kept)).chain(records.iter().cloned());
                let replaced = replace(&self.path, all);
                (self.file, self.length) = replaced.map_err(|cause| DiskFault::Unwritten(explain(cause)))?;
                sync_name(&self.path)
            }
        }
        .map_err(|cause| DiskFault::Unsynced(explain(cause)))
    }
}

fn encode(records: &[Record]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for record in records {
        let frame = codec::encode(record).map_err(io::Error::other)?;
        bytes.extend(&frame);
        bytes.extend(crc32fast::hash(&frame).to_be_bytes());
    }
    Ok(bytes)
}

/// None at the end, and at a record that is not whole.
fn next_record(from: &mut impl Read) -> io::Result<Option<Record>> {
    let mut frame = Vec::new();
    from.take(codec::HEADER as u64).read_to_end(&mut frame)?;
    let Some(Ok(length)) = frame.first_chunk().map(|header| codec::body_length(*header, limits::FRAME))
    else {
        return Ok(None);
    };
    from.take(length as u64 + 4).read_to_end(&mut frame)?;
    let whole = frame
        .split_at_checked(codec::HEADER + length)
        .filter(|(frame, checksum)| crc32fast::hash(frame).to_be_bytes() == *checksum);
    Ok(whole.and_then(|(frame, _)| codec::decode(&frame[codec::HEADER..]).ok()))
}

/// The records in the first `length` bytes of a file that has been opened before.
fn stream(path: &Path, length: u64) -> io::Result<impl Iterator<Item = io::Result<Record>> + use<>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(HEAD))?;
    let mut file = BufReader::new(file.take(length - HEAD));
    Ok(std::iter::from_fn(move || next_record(&mut file).transpose()))
}

pub(super) fn read(path: &Path) -> io::Result<Vec<Record>> {
    stream(path, u64::MAX)?.collect()
}

/// Gives the new file and its length.
fn replace(path: &Path, records: impl IntoIterator<Item = Record>) -> io::Result<(File, u64)> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file = BufWriter::new(File::create(&draft)?);
        file.write_all(&[MAGIC, VERSION.to_be_bytes()].concat())?;
        for record in records {
            file.write_all(&encode(&[record])?)?;
        }
        let mut file = file.into_inner()?;
        let length = file.stream_position()?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        Ok((file, length))
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn sync_name(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), sys::sync_folder)
}

#[cfg(test)]
mod tests {
    use towline_proto::codec::Json;
    use towline_proto::link::{Envelope, Item};
    use towline_proto::{Claim, MachineKind, Stamp};

    use super::*;

    fn sample() -> Vec<Record> {
        let text = |text: &str| text.to_owned();
        let call = Envelope {
            verb: text("send"),
            request_id: text("first"),
            claim: Claim { name: Some(text("cron")), ..Claim::default() },
            stamp: Stamp {
                kind: MachineKind::Ssh,
                machine: "machine_00000000000000b2".into(),
                incarnation: 3,
                uid: Some(1000),
                pid: Some(4242),
                stripped: None,
                dispatch: Some("ctx_1".into()),
            },
            body: Json::from_text(text(r#"{"to":"lead","subject":"Done"}"#)),
            context: Json::from_text(text("{}")),
        };
        let event = Json::from_text(text(r#"{"kind":"injected","dispatch":"ctx_1"}"#));
        vec![
            Record::Entry { seq: 3 << 32 | 1, at_ms: 1_800_000_000_000, item: Item::Event(event) },
            Record::Settled { mark: 3 << 32 | 1 },
            Record::Entry { seq: 3 << 32 | 2, at_ms: 1_800_000_000_001, item: Item::Call(Box::new(call)) },
        ]
    }

    fn holding(bytes: &[u8]) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("entries");
        fs::write(&path, bytes).unwrap();
        (folder, path)
    }

    fn version_1() -> Vec<u8> {
        fs::read(crate::fixture("outbox/v1/entries")).unwrap()
    }

    #[test]
    fn a_version_1_file_opens_and_is_what_this_version_writes() {
        let (_folder, path) = holding(&version_1());
        let (mut journal, records) = Journal::open(&path).unwrap();
        assert_eq!(records, sample());
        let first = 3 << 32 | 1;
        journal.run(&DiskJob::Replace { kept: first..first + 1, records: records[1..2].to_vec() }).unwrap();
        assert_eq!(read(&path).unwrap(), records[..2]);
        journal.run(&DiskJob::Append { records: records[2..].to_vec(), sync: true }).unwrap();
        assert_eq!(fs::read(&path).unwrap(), version_1());
    }

    #[test]
    fn a_torn_or_garbled_tail_is_cut_off_and_later_records_follow_the_whole_ones() {
        let whole = version_1();
        let last = whole.len() - encode(&sample()[2..]).unwrap().len();
        for at in (last..whole.len()).step_by(13) {
            let mut garbled = whole.clone();
            garbled[at] ^= 1;
            for bytes in [&whole[..at], &garbled, &[&whole[..last], &[0; 64]].concat()] {
                let (_folder, path) = holding(bytes);
                let (mut journal, records) = Journal::open(&path).unwrap();
                assert_eq!(records, sample()[..2]);
                journal.run(&DiskJob::Append { records: sample()[2..].to_vec(), sync: false }).unwrap();
                assert_eq!(fs::read(&path).unwrap(), whole);
            }
        }
    }

    #[test]
    fn a_newer_file_is_refused_and_left_as_it_is() {
        let (_folder, path) = holding(b"TLOB\0\0\0\x02more");
        assert_eq!(Journal::open(&path).err().unwrap().code, Code::VersionMismatch);
        assert_eq!(fs::read(&path).unwrap(), b"TLOB\0\0\0\x02more");
    }

    #[test]
    fn a_fuzzed_file_gives_only_records_that_were_written_and_loses_no_byte() {
        let whole = version_1();
        towline_fuzz::cases_costing(4, |case| {
            let bytes = case.bytes(&[&whole]);
            let (_folder, path) = holding(&bytes);
            let opened = Journal::open(&path);
            let torn = fs::read(path.with_extension("torn")).unwrap_or_default();
            assert_eq!([fs::read(&path).unwrap(), torn].concat(), bytes);
            let Ok((mut journal, mut records)) = opened else { return };
            assert!(records.iter().all(|record| sample().contains(record)), "{records:?}");
            journal.run(&DiskJob::Append { records: sample(), sync: false }).unwrap();
            records.extend(sample());
            assert_eq!(Journal::open(&path).unwrap().1, records);
        });
    }
}
