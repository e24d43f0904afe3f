//! The outbox's entries as an append-only file: `TLOB`, a big-endian `u32` version, and then its
//! [`frames`].

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use towline_proto::link::{DiskFault, DiskJob, Record};

use super::frames::{self, Gap, encode};
use crate::prelude::*;
use crate::{os, versioned};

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
    /// Gives the records that are there, which are on disk by then. What else the file holds is given
    /// to `set_aside` before it is taken out.
    pub(super) fn open(path: &Path, set_aside: impl FnMut(Gap)) -> Result<(Self, Vec<Record>)> {
        let failed = || Error::io(format!("cannot open {}", path.display()));
        if !path.exists() {
            replace(path, []).and_then(|_| sync_name(path)).map_err(failed())?;
        }
        let bytes = fs::read(path).map_err(failed())?;
        let (records, gaps) =
            frames::parse(match bytes.strip_prefix(&MAGIC).and_then(<[u8]>::split_first_chunk) {
                Some((version, rest)) => {
                    versioned::check(path, u32::from_be_bytes(*version), VERSION).map(|()| rest)?
                }
                None => &bytes,
            });
        let is_sound = gaps.is_empty() && bytes.starts_with(&MAGIC);
        gaps.into_iter().for_each(set_aside);
        let (file, length) = match (!is_sound).then(|| replace(path, records.iter().cloned())) {
            Some(Ok(replaced)) => replaced,
            // On a full disk the gaps stay, and are passed over again at the next start.
            _ => (File::options().write(true).open(path).map_err(failed())?, bytes.len() as u64),
        };
        file.sync_data().and_then(|()| sync_name(path)).map_err(failed())?;
        Ok((Self { path: path.to_owned(), file, length }, records))
    }

    /// A file that has been deleted still takes writes, and loses them.
    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()?;
        if os::is_at(&self.file, &self.path)? { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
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
                if *sync { self.sync() } else { Ok(()) }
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

/// The records in the first `length` bytes of a file that has been opened before.
fn stream(path: &Path, length: u64) -> io::Result<impl Iterator<Item = io::Result<Record>> + use<>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(HEAD))?;
    let mut file = BufReader::new(file.take(length.saturating_sub(HEAD)));
    Ok(std::iter::from_fn(move || frames::next(&mut file).transpose()))
}

pub(super) fn read(path: &Path) -> io::Result<Vec<Record>> {
    Ok(frames::parse(&versioned::bytes(path).map_err(io::Error::other)?.unwrap_or_default()).0)
}

/// Gives the new file and its length.
fn replace(path: &Path, records: impl IntoIterator<Item = Record>) -> io::Result<(File, u64)> {
    let draft = path.with_extension("new");
    let write = || {
        // Never the home itself, which somebody may be deleting.
        let _ = path.parent().map(fs::create_dir);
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
    path.parent().map_or(Ok(()), os::sync_folder)
}

#[cfg(test)]
mod tests {
    use towline_proto::codec::Json;
    use towline_proto::link::{Envelope, Item};
    use towline_proto::{Claim, Code, MachineKind, Stamp};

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
        let (mut journal, records) = Journal::open(&path, |_| {}).unwrap();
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
            // A record whose length alone is wrong is mended.
            garbled[at.max(last + 4)] ^= 1;
            for bytes in [&whole[..at], &garbled, &[&whole[..last], &[0; 64]].concat()] {
                let (_folder, path) = holding(bytes);
                let (mut journal, records) = Journal::open(&path, |_| {}).unwrap();
                assert_eq!(records, sample()[..2]);
                journal.run(&DiskJob::Append { records: sample()[2..].to_vec(), sync: false }).unwrap();
                assert_eq!(fs::read(&path).unwrap(), whole);
            }
        }
    }

    #[test]
    fn a_newer_file_is_refused_and_left_as_it_is() {
        let (_folder, path) = holding(b"TLOB\0\0\0\x02more");
        assert_eq!(Journal::open(&path, |_| {}).err().unwrap().code, Code::VersionMismatch);
        assert_eq!(fs::read(&path).unwrap(), b"TLOB\0\0\0\x02more");
    }

    #[test]
    fn a_flipped_bit_costs_at_most_its_own_record_and_a_lost_entry_is_told() {
        let mut all = sample();
        let Record::Entry { item, .. } = all[2].clone() else { unreachable!() };
        all.extend((3..5).map(|number| Record::Entry {
            seq: 3 << 32 | number,
            at_ms: 1,
            item: item.clone(),
        }));
        let whole = encode(&all).unwrap();
        for bit in 0..8 * whole.len() {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let (records, gaps) = frames::parse(&bytes);
            let lost = Vec::from_iter((0..all.len()).filter(|at| !records.contains(&all[*at])));
            assert!(lost.len() <= 1 && records.len() + lost.len() == all.len(), "bit {bit}");
            let [gap] = &gaps[..] else { panic!("bit {bit}") };
            // The first two are an entry that the host has, and the mark that says so.
            assert_eq!(gap.lost_since.is_some(), lost.iter().any(|at| *at >= 2), "bit {bit}");
        }
    }

    #[test]
    fn what_is_queued_in_a_deleted_file_is_written_again() {
        let (_folder, path) = holding(&version_1());
        let (mut journal, records) = Journal::open(&path, |_| {}).unwrap();
        fs::remove_file(&path).unwrap();
        let appended = journal.run(&DiskJob::Append { records: Vec::new(), sync: true });
        assert!(matches!(appended, Err(DiskFault::Unsynced(_))), "{appended:?}");
        journal.run(&DiskJob::Replace { kept: 0..0, records }).unwrap();
        assert_eq!(read(&path).unwrap(), sample());
    }

    #[test]
    fn a_fuzzed_file_gives_only_records_that_were_written() {
        let whole = version_1();
        towline_fuzz::cases_costing(4, |case| {
            let (_folder, path) = holding(&case.bytes(&[&whole]));
            let Ok((mut journal, mut records)) = Journal::open(&path, |_| {}) else { return };
            assert!(records.iter().all(|record| sample().contains(record)), "{records:?}");
            journal.run(&DiskJob::Append { records: sample(), sync: false }).unwrap();
            records.extend(sample());
            assert_eq!(Journal::open(&path, |_| panic!("a gap is left")).unwrap().1, records);
        });
    }
}
