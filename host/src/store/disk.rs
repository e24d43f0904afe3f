//! The store on sled, with what sled needs to survive a power cut.

use std::fs::File;
use std::io;
use std::panic::catch_unwind;
use std::path::Path;

use towline_proto::{Error, Result};

use super::folder::{Folder, Mark, ROOM_TO_OPEN};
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
        let known = folder.inspect()?;
        let spare = folder.make_spare();
        let (db, commits) = match recover(&folder, known) {
            Ok(recovered) => recovered,
            // The files may be sound, and even in use: they are not replaced.
            Err(cause) if !is_damage(&cause) => return Err(folder.failed("open", cause)),
            Err(cause) => {
                let untouched = spare.is_some_and(|spare| spare.put_back().is_ok());
                return Err(folder.damaged(cause, untouched));
            }
        };
        drop(spare);
        let mark = folder.settle(commits).map_err(|cause| folder.failed("sync", cause))?;
        let log = File::options().write(true).open(folder.path.join("db"));
        let log = log.map_err(|cause| folder.failed("open", cause))?;
        Ok(Self { folder, packs: Packs::of(&db), db, log, mark, commits, snapshots: Snapshots::default() })
    }

    /// Refuses while the disk is too full to take up work again.
    pub(crate) fn check_room(&self) -> Result<()> {
        self.folder.check_room(ROOM_TO_OPEN)
    }

    /// The store as it is now. It cannot be opened again until this is dropped.
    pub(crate) fn snapshot(&mut self) -> Snapshot {
        self.snapshots.take(Box::new(self.db.clone()))
    }

    /// Writes all of `batch` or none, and returns once it is on disk.
    pub(crate) fn commit(&mut self, batch: &Batch) -> Result<(), Fault> {
        if batch.is_empty() {
            return Ok(());
        }
        let size: usize =
            batch.iter().map(|(key, record)| key.len() + record.as_ref().map_or(0, Vec::len)).sum();
        self.folder.check_room(ROOM_TO_COMMIT + GROWTH * size as u64).map_err(Fault::Clean)?;

        let mut writes =
            self.packs.writes(batch).map_err(|cause| Fault::Clean(self.folder.failed("read", cause)))?;
        self.commits += 1;
        writes.insert(COMMITS, &self.commits.to_be_bytes());
        self.write(batch, writes).map_err(|cause| {
            let mut error = self.folder.failed("write", &cause);
            error.data.effects_applied = None;
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    Fault::Full(error.next("Free some space on the host's disk"))
                }
                _ => Fault::Broken(error),
            }
        })?;
        if let Err(cause) = self.mark.set(self.commits) {
            tracing::warn!("cannot update the store's mark: {cause}");
        }
        Ok(())
    }

    fn write(&mut self, batch: &Batch, writes: sled::Batch) -> io::Result<()> {
        self.snapshots.hide(&self.db, batch, || self.db.apply_batch(writes))??;
        self.db.flush()?;
        // Whatever the cause, pages that failed to sync are not written again.
        self.log.sync_data().map_err(io::Error::other)
    }
}

/// Opens sled and gives the number of commits that it holds, which must reach `known`.
fn recover(folder: &Folder, known: u64) -> io::Result<(sled::Db, u64)> {
    let damage = |text: String| io::Error::new(io::ErrorKind::InvalidData, text);
    folder.clear_unfinished_snapshots()?;
    let opened = catch_unwind(|| {
        let db = sled::Config::new().path(&folder.path).cache_capacity(CACHE).flush_every_ms(None).open()?;
        let commits = sled::Tree::get(&db, COMMITS)?.and_then(|bytes| bytes.as_ref().try_into().ok());
        sled::Result::Ok((db, commits.map_or(0, u64::from_be_bytes)))
    });
    match opened {
        Ok(Ok((db, commits))) if commits >= known => Ok((db, commits)),
        Ok(Ok((_, commits))) => Err(damage(format!("only {commits} of its {known} commits can be read"))),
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
        self.packs.get(key)
    }

    fn range(
        &self,
        low: &str,
        high: &str,
        direction: Direction,
        limit: usize,
    ) -> io::Result<Vec<(String, Vec<u8>)>> {
        self.packs.range(low, high, direction, limit)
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::store::{LONGEST_KEY, Memory};

    fn put(disk: &mut Disk, key: &str, record: Option<Vec<u8>>) {
        disk.commit(&Batch::from([(key.to_owned(), record)])).unwrap();
    }

    #[test]
    fn random_batches_read_back_as_they_do_from_memory() {
        let home = tempfile::tempdir().unwrap();
        let (mut disk, mut memory) = (Disk::open(home.path()).unwrap(), Memory::default());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..60 {
            let mut key = || format!("k/{}", random.u32(..150));
            let (keys, low, high): (Vec<_>, _, _) = ((0..12).map(|_| key()).collect(), key(), key() + "!");
            let batch: Batch = (keys.into_iter())
                .map(|key| {
                    let length = random.choice([0, 9, 2047, 2048, 2049, 4096, 70_000]).unwrap();
                    let start = random.usize(..251);
                    (
                        key,
                        (random.u8(..4) > 0)
                            .then(|| (0..length).map(|at| ((start + at) % 251) as u8).collect()),
                    )
                })
                .collect();
            disk.commit(&batch).unwrap();
            memory.commit(batch);
            assert_eq!(disk.get(&low).unwrap(), memory.get(&low).unwrap());
            let (low, high) = if low < high { (low, high) } else { (String::new(), char::MAX.into()) };
            for direction in [Direction::Ascending, Direction::Descending] {
                let read = |source: &dyn Source| source.range(&low, &high, direction, 20).unwrap();
                assert!(read(&disk) == read(&memory), "{low}..{high}");
            }
        }
    }

    #[test]
    fn small_records_share_entries_and_read_back_while_pages_split_and_merge() {
        let home = tempfile::tempdir().unwrap();
        let (mut disk, mut memory) = (Disk::open(home.path()).unwrap(), Memory::default());
        let mut random = fastrand::Rng::with_seed(4);
        // Of different lengths, so that some are the start of others.
        let key = |random: &mut fastrand::Rng| format!("{}/{}", random.char('a'..='c'), random.u32(..2000));
        for (round, deleting) in [1, 5, 10, 1].into_iter().flat_map(|tenths| [tenths; 12]).enumerate() {
            let batch: Batch = (0..random.choice([1, 30, 2500]).unwrap())
                .map(|_| {
                    let record = vec![round as u8; random.usize(..400)];
                    (key(&mut random), (random.u8(..10) >= deleting).then_some(record))
                })
                .collect();
            disk.commit(&batch).unwrap();
            memory.commit(batch);
            for _ in 0..40 {
                let mut ends = [key(&mut random), key(&mut random) + "!"];
                ends.sort();
                let ([low, high], limit) = (ends, random.usize(..40));
                assert_eq!(disk.get(&low).unwrap(), memory.get(&low).unwrap(), "{low}");
                for direction in [Direction::Ascending, Direction::Descending] {
                    let read = |source: &dyn Source| source.range(&low, &high, direction, limit).unwrap();
                    assert!(read(&disk) == read(&memory), "{low}..{high}");
                }
            }
        }
        let all = |source: &dyn Source| source.range("", "z", Direction::Ascending, usize::MAX).unwrap();
        assert!(all(&disk) == all(&memory));
        assert!(disk.db.len() * 3 < all(&memory).len(), "{} entries", disk.db.len());
    }

    #[test]
    fn an_entry_that_is_cut_short_is_an_error() {
        let home = tempfile::tempdir().unwrap();
        let mut disk = Disk::open(home.path()).unwrap();
        disk.commit(&["a", "b"].map(|key| (key.to_owned(), Some(vec![7; 9]))).into()).unwrap();
        let (key, entry) = disk.db.first().unwrap().unwrap();
        disk.db.insert(key, &entry[..entry.len() - 1]).unwrap();
        assert_eq!(disk.get("b").unwrap_err().kind(), io::ErrorKind::InvalidData);
    }

    #[test]
    fn a_snapshot_shows_none_of_the_commits_after_it() {
        let home = tempfile::tempdir().unwrap();
        let (mut disk, mut random) = (Disk::open(home.path()).unwrap(), fastrand::Rng::with_seed(3));
        let (mut memory, mut snapshots) = (Memory::default(), Vec::new());
        for round in 0..30 {
            let mut write = || {
                (format!("k/{}", random.u8(..40)), random.bool().then(|| vec![round; random.usize(..5000)]))
            };
            let batch: Batch = (0..15).map(|_| write()).collect();
            disk.commit(&batch).unwrap();
            memory.commit(batch);
            snapshots.push((disk.snapshot(), memory.clone()));
        }
        for (snapshot, then) in &snapshots {
            assert_eq!(snapshot.get("k/7").unwrap(), then.get("k/7").unwrap());
            for (direction, limit) in
                [(Direction::Ascending, 3), (Direction::Descending, 5), (Direction::Ascending, 99)]
            {
                let read = |source: &dyn Source| source.range("k/", "l", direction, limit).unwrap();
                assert!(read(snapshot) == read(then));
            }
        }
    }

    #[test]
    fn a_shorter_record_or_none_leaves_no_chunk_behind() {
        let home = tempfile::tempdir().unwrap();
        let mut disk = Disk::open(home.path()).unwrap();
        for (length, entries) in
            [(Some(20_480), 11), (Some(4096), 3), (Some(5), 1), (Some(4097), 4), (None, 0)]
        {
            put(&mut disk, "k", length.map(|length| vec![7; length]));
            assert_eq!(disk.db.len() - 1, entries, "after {length:?}");
        }
    }

    #[test]
    fn large_records_and_batches_write_no_blob() {
        let home = tempfile::tempdir().unwrap();
        let mut disk = Disk::open(home.path()).unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        let mut key =
            || std::iter::repeat_with(|| random.alphanumeric()).take(LONGEST_KEY).collect::<String>();
        let many: Batch = (0..6000).map(|_| (key(), Some(vec![1; 2047]))).collect();
        let large: Batch = (0..4).map(|_| (key(), Some(vec![2; 2 << 20]))).collect();
        // Deleting makes pages merge, which is when they are largest.
        let thinned: Batch = many.keys().skip(1000).take(3000).map(|key| (key.clone(), None)).collect();
        for batch in [&many, &large, &thinned, &many] {
            disk.commit(batch).unwrap();
            assert_eq!(fs::read_dir(home.path().join("store/blobs")).unwrap().count(), 0);
        }
        for entry in disk.db.iter() {
            let (key, value) = entry.unwrap();
            assert!(key.len() <= 256 && value.len() <= 2048);
        }
    }

    #[test]
    fn a_record_that_lacks_a_chunk_is_an_error() {
        let home = tempfile::tempdir().unwrap();
        let mut disk = Disk::open(home.path()).unwrap();
        put(&mut disk, "k", Some(vec![7; 9000]));
        disk.db.pop_max().unwrap();
        assert_eq!(disk.get("k").unwrap_err().kind(), io::ErrorKind::InvalidData);
    }

    #[test]
    fn space_is_used_again_without_a_background_thread() {
        let home = tempfile::tempdir().unwrap();
        let mut disk = Disk::open(home.path()).unwrap();
        for round in 0..200 {
            let rewritten = (0..100).map(|key| (format!("hot/{key}"), Some(vec![round; 2000])));
            disk.commit(&rewritten.chain([(format!("cold/{round}"), Some(vec![0; 900]))]).collect()).unwrap();
        }
        let size = disk.log.metadata().unwrap().len();
        assert!(size < 20 << 20, "{size} bytes hold 400 KB after 40 MB of writes");
    }
}
