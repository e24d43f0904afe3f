//! The store on sled, with what sled needs to survive a power cut.

mod chunks;
mod compression;
mod folder;
mod journal;
mod packs;
mod rebuild;
mod recovery;
mod snapshot;
#[cfg(test)]
mod tests;
mod watching;

use std::fs::{File, TryLockError};
use std::io;
use std::ops::Bound::Excluded;
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use towline_proto::Result;
use towline_proto::store::{Batch, Direction, Entries, Source, overlaid};
use towline_relay::{damage, is_at};

use self::folder::{Folder, ROOM_TO_OPEN};
use self::journal::Journal;
use self::packs::{COMMITS, Packs, open_sled, sled_batch};
use self::recovery::Recovery;
use self::snapshot::Snapshots;
use self::watching::{Damage, is_damage};
use crate::mark::Mark;
use crate::store::{Fault, Fence, Snapshot, Store};

/// sled rewrites whole pages, so a batch can take several times its size.
const GROWTH: u64 = 8;
const ROOM_TO_COMMIT: u64 = 4 << 20;

pub struct Embedded {
    folder: Folder,
    /// Before `db`, which its thread reads.
    recovery: Recovery,
    db: sled::Db,
    packs: Packs,
    /// sled's `db` file. Its own flush commits neither the file's size nor the drive's cache.
    log: File,
    journal: Journal,
    /// What the journal's commits wrote. Snapshots share it until the next commit.
    recent: Arc<Batch>,
    mark: Mark,
    commits: u64,
    snapshots: Snapshots,
    damage: Damage,
}

impl Embedded {
    /// What it keeps in a home. Without the rest, the last of them keeps an empty store from being made there.
    pub const FILES: [&str; 3] = ["store", folder::RECOVERY, "store.mark"];

    /// Makes the store if `home` has never had one, and rebuilds one that is damaged. The caller holds the
    /// home's lock.
    pub fn open(home: &Path) -> Result<Self> {
        let folder = Folder::of(home);
        folder.check_room(ROOM_TO_OPEN)?;
        let known = folder.known()?;
        let opened = match open_checked(&folder, known)? {
            Err((cause, _)) if known.is_some() && Self::rebuild(home, &cause)? => {
                open_checked(&folder, known)?
            }
            opened => opened,
        };
        let Opened { db, in_sled, commits, replayed } =
            opened.map_err(|(cause, untouched)| folder.damaged(cause, untouched))?;
        if known.is_none() {
            folder.set_recovery_aside().map_err(|cause| folder.failed("open", cause))?;
        }
        folder.renew_format().map_err(|cause| folder.failed("write", cause))?;
        // Before sled has them, which the next start would take for a sign that the copy has them too.
        let recovery = Recovery::open(home, in_sled, commits, &replayed);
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
        let (packs, recent, snapshots, damage) =
            (Packs::of(&db), Arc::default(), Snapshots::default(), Damage::default());
        let mut disk =
            Self { folder, recovery, db, packs, log, journal, recent, mark, commits, snapshots, damage };
        disk.upkeep();
        Ok(disk)
    }

    /// As [`Embedded::open`], for a store that was closed because it [is damaged](Store::is_damaged).
    pub fn open_after_damage(home: &Path) -> Result<Self> {
        if !Self::rebuild(home, "a part of it cannot be read")? {
            let text = "A part of the host's store cannot be read, and there is no recovery copy\n\
                        Calls that need that part fail. To go back to a backup: towline host restore FILE";
            damage::set_aside(home, "store", &[]).inspect(|_| damage::tell(home, text, None));
        }
        Self::open(home)
    }

    /// Makes the store anew from its recovery copy, if that has every commit. Nobody may have it open.
    fn rebuild(home: &Path, cause: &str) -> Result<bool> {
        let folder = Folder::of(home);
        await_release(&folder);
        rebuild::rebuild(&folder, folder.known()?.unwrap_or_default(), cause)
            .map_err(|cause| folder.failed("rebuild", cause))
    }

    /// Gives sled the journal's commits and `batch`, as one.
    fn checkpoint(&mut self, number: u64, batch: Batch) -> Result<(), Fault> {
        let mut all = Batch::clone(&self.recent);
        all.extend(batch);
        let writes = self.damage.watch(|| sled_batch(&self.packs, &all, number));
        let writes = writes.map_err(|cause| Fault::Clean(self.folder.failed("read", cause)))?;
        // First, so that the copy never lacks a commit of sled's. If sled then fails to take it, the next log says so.
        self.recovery.checkpoint(number, &all);
        self.write(&all, writes).map_err(|cause| self.write_fault(&cause))?;
        self.recent = Arc::default();
        self.journal.restart();
        Ok(())
    }

    fn write(&mut self, batch: &Batch, writes: sled::Batch) -> io::Result<()> {
        let live = Packs::of(&self.db);
        self.damage.watch(|| self.snapshots.hide(&live, batch, || self.db.apply_batch(writes)))??;
        self.db.flush()?;
        // Whatever the cause, pages that failed to sync are not written again.
        self.log.sync_data().map_err(io::Error::other)
    }

    fn begin_image(&mut self) {
        let store = self.snapshot();
        self.recovery.begin_image(self.commits, &self.recent, store);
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

impl Store for Embedded {
    fn is_damaged(&self) -> bool {
        self.damage.is_found()
    }

    /// Deleted files still take commits, which the next start would not find. Damage may have been found by a
    /// snapshot's reader.
    fn check(&self) -> Result<(), Fault> {
        if self.is_damaged() && recovery::has_image(&self.folder.home) {
            return Err(Fault::Clean(self.folder.failed("read", "it is damaged, and is being rebuilt")));
        }
        for (name, ours) in [("db", &self.log), (journal::FILE, self.journal.file())] {
            let path = self.folder.path.join(name);
            if is_at(ours, &path).is_ok_and(|is_there| !is_there) {
                let cause = format!("{} has been deleted or replaced, so the host ends", path.display());
                return Err(Fault::Gone(self.folder.failed("use", cause).next("Run the same command again")));
            }
        }
        Ok(())
    }

    fn upkeep(&mut self) {
        if self.recovery.wants_image() {
            self.begin_image();
        }
    }

    fn check_room(&self) -> Result<()> {
        self.folder.check_room(ROOM_TO_OPEN)
    }

    fn snapshot(&mut self) -> Snapshot {
        self.snapshots.take(&self.db, self.recent.clone(), self.damage.clone())
    }

    fn commit(&mut self, fence: &Fence, batch: Batch) -> Result<(), Fault> {
        if batch.is_empty() {
            return Ok(());
        }
        fence.check(self)?;
        let size: usize =
            batch.iter().map(|(key, record)| key.len() + record.as_ref().map_or(0, Vec::len)).sum();
        let for_sled = (size + self.journal.used()) as u64;
        self.folder.check_room(ROOM_TO_COMMIT + GROWTH * for_sled).map_err(Fault::Clean)?;

        let number = self.commits + 1;
        let frame = journal::encode(number, &batch);
        if self.journal.append(&frame).map_err(|cause| self.write_fault(&cause))? {
            self.recovery.append(&frame);
            Arc::make_mut(&mut self.recent).extend(batch);
        } else {
            self.checkpoint(number, batch)?;
        }
        self.commits = number;
        if let Err(cause) = self.mark.set(number) {
            tracing::warn!("cannot update the store's mark: {cause}");
        }
        self.upkeep();
        Ok(())
    }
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

struct Opened {
    db: sled::Db,
    in_sled: u64,
    /// With those of the journal, which wrote `replayed`.
    commits: u64,
    replayed: Batch,
}

/// The inner error is damage: its cause, and whether the store is untouched.
fn open_checked(folder: &Folder, known: Option<u64>) -> Result<Result<Opened, (String, bool)>> {
    await_release(folder);
    if let Some(cause) = folder.inspect(known.is_some())? {
        return Ok(Err((cause, true)));
    }
    let spare = folder.make_spare(recovery::has_image(&folder.home));
    match recover(folder, known.unwrap_or_default()) {
        // The files may be sound, and even in use: they are not replaced.
        Err(cause) if !is_damage(&cause) => Err(folder.failed("open", cause)),
        recovered => Ok(recovered
            .map_err(|cause| (cause.to_string(), spare.is_some_and(|spare| spare.put_back().is_ok())))),
    }
}

/// Opens sled and reads the journal. Together they must reach the commit `known`.
fn recover(folder: &Folder, known: u64) -> io::Result<Opened> {
    let damage = |text: String| io::Error::new(io::ErrorKind::InvalidData, text);
    folder.clear_unfinished_snapshots()?;
    let opened = catch_unwind(|| {
        let db = open_sled(&folder.path)?;
        let commits = sled::Tree::get(&db, COMMITS)?.and_then(|bytes| bytes.as_ref().try_into().ok());
        sled::Result::Ok((db, commits.map_or(0, u64::from_be_bytes)))
    });
    match opened {
        Ok(Ok((db, in_sled))) => match journal::replay(&folder.path.join(journal::FILE), in_sled)? {
            (commits, replayed) if commits >= known => {
                // Damage where these are to go would otherwise keep the store from opening for good.
                Damage::default().watch(|| sled_batch(&Packs::of(&db), &replayed, commits))?;
                Ok(Opened { db, in_sled, commits, replayed })
            }
            (commits, _) => Err(damage(format!("only {commits} of its {known} commits can be read"))),
        },
        Ok(Err(sled::Error::Io(cause))) => Err(cause),
        Ok(Err(cause)) => Err(damage(format!("its files are damaged ({cause})"))),
        Err(_) => Err(damage("its files are damaged".into())),
    }
}

impl Source for Embedded {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.recent
            .get(key)
            .map_or_else(|| self.damage.watch(|| self.packs.get(key)), |record| Ok(record.clone()))
    }

    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
        let recent = self.recent.range::<str, _>((Excluded(low), Excluded(high)));
        self.damage.watch(|| overlaid(&self.packs, recent, low, high, direction, limit))
    }
}
