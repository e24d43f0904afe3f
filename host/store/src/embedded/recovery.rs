//! The recovery copy: every commit once more, outside the store's folder, from which a damaged store is rebuilt.
//!
//! It is an image of the store at one commit, and logs of the commits since. Both are frames as in the
//! journal, so nothing of it depends on sled. A log is synced only when the journal is about to drop its
//! commits, which keeps the copy off the path of a call.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use towline_proto::store::{Batch, Direction, Source};
use towline_relay::{is_at, sync_path as sync};

use super::folder::RECOVERY;
use super::journal;
use crate::memory::Memory;
use crate::store::Snapshot;

const HEAD: &[u8] = b"towline-recovery 1\n";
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
    /// Its first frame takes any commit from `from` on to `at`. Each later one is the next commit.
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

/// Gives `apply` all that the home's copy holds, in order. Gives the commit that this reaches, if the image is whole.
pub(super) fn replay(home: &Path, mut apply: impl FnMut(Batch) -> io::Result<()>) -> io::Result<Option<u64>> {
    let folder = home.join(RECOVERY);
    let (Some(image), logs) = parts(&folder) else { return Ok(None) };
    let Some(mut file) = image.open(&folder)? else { return Ok(None) };
    loop {
        match journal::read(&mut file)? {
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
        while let Some((number, writes)) = journal::read(&mut file)?.filter(|(number, _)| *number <= last) {
            if (before..number).contains(&reached) {
                apply(writes)?;
                reached = number;
            }
            before = number;
        }
    }
    Ok(Some(reached))
}

/// Keeps the copy up to date. A failure here never fails a commit: the copy is begun again later.
pub(super) struct Recovery {
    folder: PathBuf,
    /// None after a failure.
    log: Option<File>,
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
            log: None,
            room: 0,
            due: Instant::now(),
            next_check: Instant::now(),
            writer: None,
            is_closing,
        };
        let begun = recovery.begin_log(from, at, writes).and_then(|()| match at {
            0 => write_image(&recovery.folder, 0, &Memory::default(), &recovery.is_closing),
            _ => Ok(()),
        });
        recovery.unless_failed(begun);
        recovery.plan_image();
        recovery
    }

    fn begin_log(&mut self, from: u64, at: u64, writes: &Batch) -> io::Result<()> {
        // Never the home itself, which somebody may be deleting.
        if fs::create_dir(&self.folder).is_ok() {
            self.folder.parent().map_or(Ok(()), sync)?;
        }
        let (new, (image, logs)) = (Part::Log { at, from }, parts(&self.folder));
        // Those have nothing that the store went on from, and would be read after the new log.
        for part in
            image.filter(|image| image.at() > at).into_iter().chain(logs.into_iter().filter(|log| *log > new))
        {
            fs::remove_file(part.path(&self.folder))?;
        }
        let mut log = File::create(new.path(&self.folder))?;
        log.write_all(&[HEAD, &journal::encode(at, writes)].concat())?;
        log.sync_data().and_then(|()| sync(&self.folder))?;
        self.log = Some(log);
        Ok(())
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
        self.log = None;
        self.rest();
    }

    fn rest(&mut self) {
        let later = Instant::now() + RETRY;
        (self.room, self.due, self.next_check) = (u64::MAX, later, later);
    }

    pub(super) fn append(&mut self, frame: &[u8]) {
        self.room = self.room.saturating_sub(frame.len() as u64);
        let written = self.log.as_mut().map_or(Ok(()), |log| log.write_all(frame));
        self.unless_failed(written);
    }

    pub(super) fn sync(&mut self) {
        let synced = self.log.as_ref().map_or(Ok(()), File::sync_data);
        self.unless_failed(synced);
    }

    /// A copy that somebody has deleted is begun again.
    fn check(&mut self) {
        self.next_check = Instant::now() + CHECK;
        let (image, logs) = parts(&self.folder);
        let newest = logs.last().zip(self.log.as_ref());
        let is_ours = newest.is_some_and(|(log, ours)| is_at(ours, &log.path(&self.folder)).unwrap_or(false));
        if image.is_none() || !is_ours {
            self.due = Instant::now();
        }
    }

    pub(super) fn has_image(&self) -> bool {
        parts(&self.folder).0.is_some()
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

    /// Writes `store`, which is at the commit `at`, on a thread of its own.
    pub(super) fn begin_image(&mut self, at: u64, store: Snapshot) {
        self.sync();
        let (folder, is_closing) = (self.folder.clone(), self.is_closing.clone());
        let begun = self.begin_log(at, at, &Batch::new()).and_then(|()| {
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
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    let (mut file, mut after, mut size) = (BufWriter::new(draft.as_file_mut()), String::new(), 0);
    file.write_all(HEAD)?;
    loop {
        // Short reads, since commits wait for each.
        let some = store.range(&after, char::MAX.encode_utf8(&mut [0; 4]), Direction::Ascending, 64)?;
        let last = some.last().map(|(key, _)| key.clone());
        let frame = journal::encode(at, &some.into_iter().map(|(key, record)| (key, Some(record))).collect());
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
    file.into_inner()?.sync_data()?;
    let image = Part::Image { at };
    draft.persist(image.path(folder))?;
    sync(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        let part = entry.file_name().to_str().and_then(Part::parse);
        if part.is_none_or(|part| part.at() < at) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
