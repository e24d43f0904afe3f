//! The store on sled, with what sled needs to survive a power cut.

#[cfg(test)]
mod tests;

use std::fs::{File, TryLockError};
use std::io;
use std::ops::Bound::Excluded;
use std::panic::catch_unwind;
use std::path::Path;
use std::time::Duration;

use towline_proto::{Error, Result};

use super::folder::{Folder, Mark, ROOM_TO_OPEN};
use super::journal::{self, Journal};
use super::packs::Packs;
use super::snapshot::{Snapshot, Snapshots};
use super::{Batch, Direction, Source};

const CACHE: u64 = 64 << 20;
/// Counts the commits. No text starts with this byte, so no scan meets it.
const COMMITS: &[u8] = b"\xfecommits";
/// sled rewrites whole pages, so a batch can take several times its size.
const GROWTH: u64 = 8;
const ROOM_TO_COMMIT: u64 = 4 << 20;

pub(crate) struct Disk {
    folder: Folder,
    db: sled::Db,
    packs: Packs,
    /// sled's `db` file. Its own flush commits neither the file's size nor the drive's cache.
    log: File,
    journal: Journal,
    /// What the journal's commits wrote.
    recent: Batch,
    mark: Mark,
    commits: u64,
    snapshots: Snapshots,
}

/// Why a commit failed, by what it takes to go on.
#[derive(Debug)]
pub(crate) enum Fault {
    /// Nothing was written, and the store is sound.
    Clean(Error),
    /// The disk filled in mid-write. Opening the store again is safe.
    Full(Error),
    /// The page cache may now show what the disk does not hold, so opening again proves nothing.
    Broken(Error),
}

impl Fault {
    pub(crate) fn into_error(self) -> Error {
        let (Self::Clean(error) | Self::Full(error) | Self::Broken(error)) = self;
        error
    }
}

impl Disk {
    /// Makes the store if `home` has never had one. The caller holds the home's lock.
    pub(crate) fn open(home: &Path) -> Result<Self> {
        let folder = Folder::of(home);
        folder.check_room(ROOM_TO_OPEN)?;
        await_release(&folder);
        let known = folder.inspect()?;
        let spare = folder.make_spare();
        let (db, commits, replayed) = match recover(&folder, known) {
            Ok(recovered) => recovered,
            // The files may be sound, and even in use: they are not replaced.
            Err(cause) if !is_damage(&cause) => return Err(folder.failed("open", cause)),
            Err(cause) => {
                let untouched = spare.is_some_and(|spare| spare.put_back().is_ok());
                return Err(folder.damaged(cause, untouched));
            }
        };
        drop(spare);
        if !replayed.is_empty() {
            let writes = sled_batch(&Packs::of(&db), &replayed, commits)
                .map_err(|cause| folder.failed("read", cause))?;
            db.apply_batch(writes)
                .and_then(|()| db.flush())
                .map_err(|cause| folder.failed("write", cause))?;
        }
        let mark = folder.settle(commits).map_err(|cause| folder.failed("sync", cause))?;
        let journal = Journal::create(&folder.path).map_err(|cause| folder.failed("write", cause))?;
        let log = File::options().write(true).open(folder.path.join("db"));
        let log = log.map_err(|cause| folder.failed("open", cause))?;
        let (packs, recent, snapshots) = (Packs::of(&db), Batch::new(), Snapshots::default());
        Ok(Self { folder, db, packs, log, journal, recent, mark, commits, snapshots })
    }

    /// Refuses while the disk is too full to take up work again.
    pub(crate) fn check_room(&self) -> Result<()> {
        self.folder.check_room(ROOM_TO_OPEN)
    }

    /// The store as it is now. It cannot be opened again until this is dropped.
    pub(crate) fn snapshot(&mut self) -> Snapshot {
        self.snapshots.take(Box::new(self.db.clone()), self.recent.clone())
    }

    /// Writes all of `batch` or none, and returns once it is on disk.
    pub(crate) fn commit(&mut self, batch: Batch) -> Result<(), Fault> {
        if batch.is_empty() {
            return Ok(());
        }
        let size: usize =
            batch.iter().map(|(key, record)| key.len() + record.as_ref().map_or(0, Vec::len)).sum();
        let for_sled = (size + self.journal.used()) as u64;
        self.folder.check_room(ROOM_TO_COMMIT + GROWTH * for_sled).map_err(Fault::Clean)?;

        let number = self.commits + 1;
        if self.journal.append(number, &batch).map_err(|cause| self.write_fault(&cause))? {
            self.recent.extend(batch);
        } else {
            self.checkpoint(number, batch)?;
        }
        self.commits = number;
        if let Err(cause) = self.mark.set(number) {
            tracing::warn!("cannot update the store's mark: {cause}");
        }
        Ok(())
    }

    /// Gives sled the journal's commits and `batch`, as one.
    fn checkpoint(&mut self, number: u64, batch: Batch) -> Result<(), Fault> {
        let mut all = self.recent.clone();
        all.extend(batch);
        let writes = sled_batch(&self.packs, &all, number)
            .map_err(|cause| Fault::Clean(self.folder.failed("read", cause)))?;
        self.write(&all, writes).map_err(|cause| self.write_fault(&cause))?;
        self.recent.clear();
        self.journal.restart();
        Ok(())
    }

    fn write(&mut self, batch: &Batch, writes: sled::Batch) -> io::Result<()> {
        self.snapshots.hide(&self.db, batch, || self.db.apply_batch(writes))??;
        self.db.flush()?;
        // Whatever the cause, pages that failed to sync are not written again.
        self.log.sync_data().map_err(io::Error::other)
    }

    fn write_fault(&self, cause: &io::Error) -> Fault {
        let mut error = self.folder.failed("write", cause);
        error.data.effects_applied = None;
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Fault::Full(error.next("Free some space on the host's disk"))
            }
            _ => Fault::Broken(error),
        }
    }
}

/// What takes sled to the commit `number`.
fn sled_batch(packs: &Packs, batch: &Batch, number: u64) -> io::Result<sled::Batch> {
    let mut writes = packs.writes(batch)?;
    writes.insert(COMMITS, &number.to_be_bytes());
    Ok(writes)
}

/// sled's own threads keep its file locked for a moment after it is dropped. A lock that outlasts this
/// is left for sled to report.
fn await_release(folder: &Folder) {
    let Ok(file) = File::open(folder.path.join("db")) else { return };
    for _ in 0..200 {
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let _ = file.unlock();
}

/// Opens sled. Gives the number of commits that it and the journal hold, which must reach `known`, and
/// what the journal adds.
fn recover(folder: &Folder, known: u64) -> io::Result<(sled::Db, u64, Batch)> {
    let damage = |text: String| io::Error::new(io::ErrorKind::InvalidData, text);
    folder.clear_unfinished_snapshots()?;
    let opened = catch_unwind(|| {
        let db = sled::Config::new().path(&folder.path).cache_capacity(CACHE).flush_every_ms(None).open()?;
        let commits = sled::Tree::get(&db, COMMITS)?.and_then(|bytes| bytes.as_ref().try_into().ok());
        sled::Result::Ok((db, commits.map_or(0, u64::from_be_bytes)))
    });
    match opened {
        Ok(Ok((db, commits))) => match journal::replay(&folder.path, commits)? {
            (commits, replayed) if commits >= known => Ok((db, commits, replayed)),
            (commits, _) => Err(damage(format!("only {commits} of its {known} commits can be read"))),
        },
        Ok(Err(sled::Error::Io(cause))) => Err(cause),
        Ok(Err(cause)) => Err(damage(format!("its files are damaged ({cause})"))),
        Err(_) => Err(damage("its files are damaged".into())),
    }
}

fn is_damage(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
}

impl Source for Disk {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.recent.get(key).map_or_else(|| self.packs.get(key), |record| Ok(record.clone()))
    }

    fn range(
        &self,
        low: &str,
        high: &str,
        direction: Direction,
        limit: usize,
    ) -> io::Result<Vec<(String, Vec<u8>)>> {
        let recent = self.recent.range::<str, _>((Excluded(low), Excluded(high)));
        super::tx::overlaid(&self.packs, recent, low, high, direction, limit)
    }
}

/// For snapshots, between whose reads the tree changes.
impl Source for sled::Db {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        Packs::of(self).get(key)
    }

    fn range(
        &self,
        low: &str,
        high: &str,
        direction: Direction,
        limit: usize,
    ) -> io::Result<Vec<(String, Vec<u8>)>> {
        Packs::of(self).range(low, high, direction, limit)
    }
}
