//! The recovery copy: every commit once more, outside the store's folder, from which a damaged store is rebuilt.
//!
//! It is an image of the store at one commit, logs of what sled has been given since, and a tail that mirrors the
//! journal. All are frames as in the journal, so nothing of it depends on sled. Only a log is synced, when the journal
//! is about to drop its commits, which keeps the copy off the path of a call.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use towline_proto::store::{Batch, Direction, Source};
use towline_relay::{is_at, sync_path as sync};

use super::compression::{compress, decompress};
use super::folder::RECOVERY;
use super::journal;
use crate::memory::Memory;
use crate::paced::Paced;
use crate::store::Snapshot;

const HEAD: &[u8] = b"towline-recovery 1\n";
const TAIL: &str = "tail";
/// Set in the length of a frame that is compressed.
const COMPRESSED: u32 = 1 << 31;
/// What has been deleted from the store leaves the copy with the next image.
const OLDEST_IMAGE: Duration = Duration::from_secs(24 * 60 * 60);
/// Logs smaller than this are not worth a new image, however small the last one is.
const LITTLE_LOG: u64 = 16 << 20;
const MOST_LOGS: usize = 32;
const CHECK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(60);

/// A file of the copy. The order is that in which they are read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    /// Its frames hold every record, and an empty one ends it.
    Image { at: u64 },
    /// Its first frame takes any commit from `from` on to `at`. Each later one goes on from the one before.
    Log { at: u64, from: u64 },
}

impl Part {
    fn parse(name: &str) -> Option<Self> {
        match name.split('-').collect::<Vec<_>>()[..] {
            ["image", at] => Some(Self::Image { at: at.parse().ok()? }),
            ["log", at, from] => Some(Self::Log { at: at.parse().ok()?, from: from.parse().ok()? }),
            _ => None,
        }
    }

    fn path(self, folder: &Path) -> PathBuf {
        folder.join(match self {
            Self::Image { at } => format!("image-{at}"),
            Self::Log { at, from } => format!("log-{at}-{from}"),
        })
    }

    fn at(self) -> u64 {
        let (Self::Image { at } | Self::Log { at, .. }) = self;
        at
    }

    /// None if it does not begin as it should.
    fn open(self, folder: &Path) -> io::Result<Option<BufReader<File>>> {
        let (mut file, mut head) = (BufReader::new(File::open(self.path(folder))?), Vec::new());
        file.by_ref().take(HEAD.len() as u64).read_to_end(&mut head)?;
        Ok((head == HEAD).then_some(file))
    }
}

/// The newest image, and the logs.
fn parts(folder: &Path) -> (Option<Part>, Vec<Part>) {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut all = Vec::from_iter(names.filter_map(|name| Part::parse(name.to_str()?)));
    all.sort();
    let logs = all.split_off(all.partition_point(|part| matches!(part, Part::Image { .. })));
    (all.pop(), logs)
}

pub(super) fn has_image(home: &Path) -> bool {
    parts(&home.join(RECOVERY)).0.is_some()
}

/// A frame of the journal's, compressed if that makes it shorter.
fn encode(number: u64, writes: &Batch) -> Vec<u8> {
    let plain = journal::encode(number, writes);
    let small = compress(&plain);
    let small = [&(small.len() as u32 | COMPRESSED).to_be_bytes()[..], &small].concat();
    if small.len() < plain.len() { small } else { plain }
}

/// As [`journal::read`], for what [`encode`] gave.
fn read(from: &mut impl Read) -> io::Result<Option<(u64, Batch)>> {
    let mut bytes = Vec::new();
    from.take(4).read_to_end(&mut bytes)?;
    match bytes.first_chunk().map(|length| u32::from_be_bytes(*length)) {
        Some(length) if length & COMPRESSED != 0 => {
            from.take((length ^ COMPRESSED).into()).read_to_end(&mut bytes)?;
            journal::read(&mut &*decompress(&bytes[4..]).unwrap_or_default())
        }
        _ => journal::read(&mut bytes.chain(from)),
    }
}

/// Gives `apply` the image and the logs of the home's copy. Gives the commit that this reaches, if the image is whole.
pub(super) fn replay(home: &Path, mut apply: impl FnMut(Batch) -> io::Result<()>) -> io::Result<Option<u64>> {
    let folder = home.join(RECOVERY);
    let (Some(image), logs) = parts(&folder) else { return Ok(None) };
    let Some(mut file) = image.open(&folder)? else { return Ok(None) };
    loop {
        match read(&mut file)? {
            None => return Ok(None),
            Some((_, records)) if records.is_empty() => break,
            Some((_, records)) => apply(records)?,
        }
    }
    let mut reached = image.at();
    for (index, log) in logs.iter().enumerate() {
        let (&Part::Log { from, .. }, Some(mut file)) = (log, log.open(&folder)?) else { continue };
        // The store went on from where the next log begins, even if this one has more.
        let (mut before, last) = (from, logs.get(index + 1).map_or(u64::MAX, |next| next.at()));
        while let Some((number, writes)) = read(&mut file)?.filter(|(number, _)| *number <= last) {
            if (before..number).contains(&reached) {
                apply(writes)?;
                reached = number;
            }
            before = number;
        }
    }
    Ok(Some(reached))
}

/// As [`journal::replay`], for the commits that follow the logs'.
pub(super) fn replay_tail(home: &Path, logged: u64) -> io::Result<(u64, Batch)> {
    journal::replay(&home.join(RECOVERY).join(TAIL), logged)
}

/// The files that are being written.
struct Open {
    log: File,
    tail: File,
}

fn begin_log(folder: &Path, from: u64, at: u64, writes: &Batch) -> io::Result<Open> {
    // Never the home itself, which somebody may be deleting.
    if fs::create_dir(folder).is_ok() {
        folder.parent().map_or(Ok(()), sync)?;
    }
    let (new, (image, logs)) = (Part::Log { at, from }, parts(folder));
    // Those have nothing that the store went on from, and would be read after the new log.
    for part in
        image.filter(|image| image.at() > at).into_iter().chain(logs.into_iter().filter(|log| *log > new))
    {
        fs::remove_file(part.path(folder))?;
    }
    let mut log = File::create(new.path(folder))?;
    log.write_all(&[HEAD, &encode(at, writes)].concat())?;
    log.sync_data().and_then(|()| sync(folder))?;
    let mut tail = File::create(folder.join(TAIL))?;
    tail.write_all(journal::HEAD)?;
    Ok(Open { log, tail })
}

/// Logs the commits that a rebuilt store has from the tail or the journal, before either is begun again.
pub(super) fn log_rest(home: &Path, from: u64, at: u64, writes: &Batch) -> io::Result<()> {
    begin_log(&home.join(RECOVERY), from, at, writes).map(drop)
}

/// Keeps the copy up to date. A failure here never fails a commit: the copy is begun again later.
pub(super) struct Recovery {
    folder: PathBuf,
    /// None after a failure.
    open: Option<Open>,
    /// The last commit that sled has been given.
    in_sled: u64,
    /// How many more bytes the logs may take before a new image is due.
    room: u64,
    /// When one is due at the latest.
    due: Instant,
    next_check: Instant,
    writer: Option<JoinHandle<io::Result<()>>>,
    is_closing: Arc<AtomicBool>,
}

impl Recovery {
    /// For a store that `writes` take from the commit `from` to the commit `at`.
    pub(super) fn open(home: &Path, from: u64, at: u64, writes: &Batch) -> Self {
        let (folder, is_closing) = (home.join(RECOVERY), Arc::default());
        let mut recovery = Self {
            folder,
            open: None,
            in_sled: at,
            room: 0,
            due: Instant::now(),
            next_check: Instant::now(),
            writer: None,
            is_closing,
        };
        let begun = begin_log(&recovery.folder, from, at, writes).and_then(|open| {
            recovery.open = Some(open);
            match at {
                0 => write_image(&recovery.folder, 0, &Memory::default(), &recovery.is_closing),
                _ => Ok(()),
            }
        });
        recovery.unless_failed(begun);
        recovery.plan_image();
        recovery
    }

    fn plan_image(&mut self) {
        let (image, logs) = parts(&self.folder);
        let facts = |part: Part| part.path(&self.folder).metadata().ok();
        let Some(image) = image.and_then(facts).filter(|_| logs.len() <= MOST_LOGS) else { return };
        let logged: u64 = logs.into_iter().filter_map(facts).map(|log| log.len()).sum();
        let age = image.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default();
        self.room = image.len().max(LITTLE_LOG).saturating_sub(logged);
        self.due = Instant::now() + OLDEST_IMAGE.saturating_sub(age);
    }

    /// With a commit missing from its logs, the copy is of no use until it has a new image.
    fn unless_failed(&mut self, outcome: io::Result<()>) {
        let Err(cause) = outcome else { return };
        tracing::error!("the recovery copy cannot be written, and is begun again later: {cause}");
        self.stop_writer();
        let _ = fs::remove_dir_all(&self.folder);
        self.open = None;
        self.rest();
    }

    fn rest(&mut self) {
        let later = Instant::now() + RETRY;
        (self.room, self.due, self.next_check) = (u64::MAX, later, later);
    }

    /// For each commit that the journal has taken.
    pub(super) fn append(&mut self, frame: &[u8]) {
        let written = self.open.as_mut().map_or(Ok(()), |open| open.tail.write_all(frame));
        self.unless_failed(written);
    }

    /// For all that sled is about to be given, which takes it to the commit `at`.
    pub(super) fn checkpoint(&mut self, at: u64, writes: &Batch) {
        self.in_sled = at;
        let Some(Open { log, tail }) = &mut self.open else { return };
        let frame = encode(at, writes);
        self.room = self.room.saturating_sub(frame.len() as u64);
        let logged = log.write_all(&frame).and_then(|()| log.sync_data());
        let restarted = logged.and_then(|()| tail.rewind()).and_then(|()| tail.write_all(journal::HEAD));
        self.unless_failed(restarted);
    }

    /// A copy that somebody has deleted is begun again.
    fn check(&mut self) {
        self.next_check = Instant::now() + CHECK;
        let (image, logs) = parts(&self.folder);
        let is_ours = logs.last().zip(self.open.as_ref()).is_some_and(|(newest, Open { log, tail })| {
            let files = [(log, newest.path(&self.folder)), (tail, self.folder.join(TAIL))];
            files.iter().all(|(ours, path)| is_at(ours, path).unwrap_or(false))
        });
        if image.is_none() || !is_ours {
            self.due = Instant::now();
        }
    }

    pub(super) fn wants_image(&mut self) -> bool {
        if let Some(writer) = self.writer.take_if(|writer| writer.is_finished()) {
            match writer.join() {
                Ok(Ok(())) => self.plan_image(),
                failed => {
                    tracing::error!("the recovery copy has no new image: {failed:?}");
                    self.rest();
                }
            }
        }
        if self.writer.is_none() && self.next_check <= Instant::now() {
            self.check();
        }
        self.writer.is_none() && (self.room == 0 || self.due <= Instant::now())
    }

    /// Writes `store`, which is at the commit `at`, on a thread of its own. `recent` is what sled lacks of it.
    pub(super) fn begin_image(&mut self, at: u64, recent: &Batch, store: Snapshot) {
        let (folder, is_closing) = (self.folder.clone(), self.is_closing.clone());
        let begun = begin_log(&folder, self.in_sled, at, recent).and_then(|open| {
            self.open = Some(open);
            let write = move || write_image(&folder, at, &*store, &is_closing);
            self.writer = Some(std::thread::Builder::new().name("recovery".into()).spawn(write)?);
            Ok(())
        });
        self.unless_failed(begun);
    }

    fn stop_writer(&mut self) {
        self.is_closing.store(true, Ordering::Relaxed);
        let _ = self.writer.take().map(JoinHandle::join);
        self.is_closing.store(false, Ordering::Relaxed);
    }
}

impl Drop for Recovery {
    fn drop(&mut self) {
        self.stop_writer();
    }
}

/// Then removes what the image has made needless.
fn write_image(folder: &Path, at: u64, store: &dyn Source, is_closing: &AtomicBool) -> io::Result<()> {
    /// The store must never fill its disk for the copy's sake.
    const SPARED: u64 = 2 * super::folder::ROOM_TO_OPEN;
    /// An image this small is finished even by a host that is stopping.
    const QUICK: usize = 1 << 20;
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    let (mut file, mut after, mut size) = (Paced::writer(draft.as_file()), String::new(), 0);
    file.write_all(HEAD)?;
    loop {
        // Short reads, since commits wait for each.
        let some = store.range(&after, char::MAX.encode_utf8(&mut [0; 4]), Direction::Ascending, 256)?;
        let last = some.last().map(|(key, _)| key.clone());
        let frame = encode(at, &some.into_iter().map(|(key, record)| (key, Some(record))).collect());
        file.write_all(&frame)?;
        size += frame.len();
        let Some(last) = last else { break };
        after = last;
        if size > QUICK && is_closing.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if size > QUICK && fs2::available_space(folder).is_ok_and(|free| free < SPARED) {
            return Err(io::ErrorKind::StorageFull.into());
        }
    }
    file.flush()?;
    drop(file);
    let image = Part::Image { at };
    draft.persist(image.path(folder))?;
    sync(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        let part = entry.file_name().to_str().and_then(Part::parse);
        if part.is_none_or(|part| part.at() < at) && entry.file_name() != TAIL {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
