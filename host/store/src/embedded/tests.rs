use std::fs;

use towline_proto::store::LONGEST_KEY;

use super::*;
use crate::Memory;

fn commit(disk: &mut Embedded, batch: Batch) {
    disk.commit(&Fence::read(disk, "fence").unwrap(), batch).unwrap();
}

fn put(disk: &mut Embedded, key: &str, record: Option<Vec<u8>>) {
    to_sled(disk, Batch::from([(key.to_owned(), record)]));
}

fn to_sled(disk: &mut Embedded, batch: Batch) {
    disk.commits += 1;
    disk.checkpoint(disk.commits, batch).unwrap();
    disk.mark.set(disk.commits).unwrap();
}

/// So that reads meet records in the journal, in sled and in both.
fn either_way(disk: &mut Embedded, batch: &Batch, random: &mut fastrand::Rng) {
    if random.u8(..3) == 0 { to_sled(disk, batch.clone()) } else { commit(disk, batch.clone()) }
}

#[test]
fn random_batches_read_back_as_they_do_from_memory() {
    let home = tempfile::tempdir().unwrap();
    let (mut disk, mut memory) = (Embedded::open(home.path()).unwrap(), Memory::default());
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
                    (random.u8(..4) > 0).then(|| (0..length).map(|at| ((start + at) % 251) as u8).collect()),
                )
            })
            .collect();
        either_way(&mut disk, &batch, &mut random);
        memory.apply(batch);
        if random.u8(..10) == 0 {
            drop(disk);
            disk = Embedded::open(home.path()).unwrap();
        }
        assert_eq!(disk.get(&low).unwrap(), memory.get(&low).unwrap());
        let (low, high) = if low < high { (low, high) } else { (String::new(), char::MAX.into()) };
        for direction in [Direction::Ascending, Direction::Descending] {
            let read = |source: &dyn Source| source.range(&low, &high, direction, 20).unwrap();
            assert!(read(&disk) == read(&memory), "{low}..{high}");
        }
    }
}

#[test]
fn opening_waits_for_a_store_that_is_still_closing() {
    let home = tempfile::tempdir().unwrap();
    let closing = Embedded::open(home.path()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            std::thread::sleep(Duration::from_millis(100));
            drop(closing);
        });
        assert_eq!(Embedded::open(home.path()).err(), None);
    });
}

#[test]
fn small_records_share_entries_and_read_back_while_pages_split_and_merge() {
    let home = tempfile::tempdir().unwrap();
    let (mut disk, mut memory) = (Embedded::open(home.path()).unwrap(), Memory::default());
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
        either_way(&mut disk, &batch, &mut random);
        memory.apply(batch);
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
    let mut disk = Embedded::open(home.path()).unwrap();
    to_sled(&mut disk, ["a", "b"].map(|key| (key.to_owned(), Some(vec![7; 9]))).into());
    let (key, entry) = disk.db.first().unwrap().unwrap();
    disk.db.insert(key, &entry[..entry.len() - 1]).unwrap();
    assert_eq!(disk.get("b").unwrap_err().kind(), io::ErrorKind::InvalidData);
}

#[test]
fn a_snapshot_shows_none_of_the_commits_after_it() {
    let home = tempfile::tempdir().unwrap();
    let (mut disk, mut random) = (Embedded::open(home.path()).unwrap(), fastrand::Rng::with_seed(3));
    let (mut memory, mut snapshots) = (Memory::default(), Vec::new());
    for round in 0..30 {
        let mut write =
            || (format!("k/{}", random.u8(..40)), random.bool().then(|| vec![round; random.usize(..5000)]));
        let batch: Batch = (0..15).map(|_| write()).collect();
        either_way(&mut disk, &batch, &mut random);
        memory.apply(batch);
        snapshots.push((disk.snapshot(), memory.clone()));
    }
    for (snapshot, then) in &snapshots {
        assert_eq!(snapshot.get("k/7").unwrap(), then.get("k/7").unwrap());
        for (direction, limit) in
            [(Direction::Ascending, 3), (Direction::Descending, 5), (Direction::Ascending, 99)]
        {
            let read = |source: &dyn Source| source.range("k/", "l", direction, limit).unwrap();
            assert!(read(&**snapshot) == read(then));
        }
    }
}

#[test]
fn a_shorter_record_or_none_leaves_no_chunk_behind() {
    let home = tempfile::tempdir().unwrap();
    let mut disk = Embedded::open(home.path()).unwrap();
    for (length, entries) in [(Some(20_480), 11), (Some(4096), 3), (Some(5), 1), (Some(4097), 4), (None, 0)] {
        put(&mut disk, "k", length.map(|length| vec![7; length]));
        assert_eq!(disk.db.len() - 1, entries, "after {length:?}");
    }
}

#[test]
fn large_records_and_batches_write_no_blob() {
    let home = tempfile::tempdir().unwrap();
    let mut disk = Embedded::open(home.path()).unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let mut key = || std::iter::repeat_with(|| random.alphanumeric()).take(LONGEST_KEY).collect::<String>();
    // They only just shrink enough to be compressed.
    let mut noise = fastrand::Rng::with_seed(6);
    let mut record = || std::iter::repeat_with(|| noise.u8(..)).take(550).chain([1; 1497]).collect();
    let many: Batch = (0..6000).map(|_| (key(), Some(record()))).collect();
    let large: Batch = (0..4).map(|_| (key(), Some(vec![2; 2 << 20]))).collect();
    // Deleting makes pages merge, which is when they are largest.
    let thinned: Batch = many.keys().skip(1000).take(3000).map(|key| (key.clone(), None)).collect();
    for batch in [&many, &large, &thinned, &many] {
        to_sled(&mut disk, batch.clone());
        assert_eq!(fs::read_dir(home.path().join("store/blobs")).unwrap().count(), 0);
    }
    let longest = |length: fn((sled::IVec, sled::IVec)) -> usize| disk.db.iter().flatten().map(length).max();
    assert!(longest(|(key, _)| key.len()) <= Some(256));
    assert!((3500..=packs::LONGEST_COMPRESSED).contains(&longest(|(_, value)| value.len()).unwrap()));
}

#[test]
fn records_that_arrive_together_take_a_fraction_of_their_size_in_sled_and_in_the_copy() {
    let home = tempfile::tempdir().unwrap();
    let (mut disk, mut random) = (Embedded::open(home.path()).unwrap(), fastrand::Rng::with_seed(7));
    let event = |seq: u32| {
        let text =
            format!(r#"{{"seq":{seq},"id":"{:016x}",{}}}"#, random.u64(..), r#""kind":"sent","#.repeat(20));
        (format!("event/{seq:08}"), Some(text.into_bytes()))
    };
    let batch: Batch = (0..2000).map(event).collect();
    let size: usize = batch.values().flatten().map(Vec::len).sum();
    to_sled(&mut disk, batch.clone());
    assert!(everything(&disk).into_iter().map(|(key, record)| (key, Some(record))).eq(batch));
    assert!(disk.db.iter().flatten().map(|(_, value)| value.len()).sum::<usize>() < size / 5);
    assert!(fs::read(home.path().join("recovery/log-0-0")).unwrap().len() < size / 5);
}

#[test]
fn a_record_that_lacks_a_chunk_is_an_error() {
    let home = tempfile::tempdir().unwrap();
    let mut disk = Embedded::open(home.path()).unwrap();
    put(&mut disk, "k", Some(vec![7; 9000]));
    disk.db.pop_max().unwrap();
    assert_eq!(disk.get("k").unwrap_err().kind(), io::ErrorKind::InvalidData);
}

#[test]
fn space_is_used_again_without_a_background_thread() {
    let home = tempfile::tempdir().unwrap();
    let mut disk = Embedded::open(home.path()).unwrap();
    for round in 0..200 {
        let rewritten = (0..100).map(|key| (format!("hot/{key}"), Some(vec![round; 2000])));
        to_sled(&mut disk, rewritten.chain([(format!("cold/{round}"), Some(vec![0; 900]))]).collect());
    }
    let size = disk.log.metadata().unwrap().len();
    assert!(size < 20 << 20, "{size} bytes hold 400 KB after 40 MB of writes");
}

fn everything(source: &dyn Source) -> Vec<(String, Vec<u8>)> {
    source.range("", "z", Direction::Ascending, usize::MAX).unwrap()
}

#[test]
fn a_store_that_is_deleted_at_any_point_is_rebuilt_whole() {
    let home = tempfile::tempdir().unwrap();
    let (mut disk, mut memory) = (Embedded::open(home.path()).unwrap(), Memory::default());
    let mut random = fastrand::Rng::with_seed(5);
    for round in 0..120 {
        let mut write =
            || (format!("k/{}", random.u8(..60)), random.bool().then(|| vec![round; random.usize(..3000)]));
        let batch: Batch = (0..6).map(|_| write()).collect();
        either_way(&mut disk, &batch, &mut random);
        memory.apply(batch);
        match random.u8(..12) {
            0 if !disk.recovery.wants_image() => {
                drop(disk);
                disk = Embedded::open(home.path()).unwrap();
                let between = Batch::from([("k/between".into(), Some(vec![round]))]);
                commit(&mut disk, between.clone());
                memory.apply(between);
                disk.begin_image();
            }
            1..4 => {
                drop(disk);
                if random.bool() {
                    await_release(&Folder::of(home.path()));
                    fs::remove_dir_all(home.path().join("store")).unwrap();
                }
                disk = Embedded::open(home.path()).unwrap();
                assert!(everything(&disk) == everything(&memory), "round {round}");
            }
            _ => {}
        }
    }
    let images = fs::read_dir(home.path().join("recovery")).unwrap().flatten();
    assert!(images.filter(|file| file.file_name().to_string_lossy().starts_with("image")).count() <= 2);
}

#[test]
fn commits_that_a_power_cut_took_from_the_copy_come_from_the_journal() {
    let home = tempfile::tempdir().unwrap();
    let mut disk = Embedded::open(home.path()).unwrap();
    put(&mut disk, "synced", Some(vec![1]));
    let tail = home.path().join("recovery/tail");
    let synced = fs::read(&tail).unwrap();
    commit(&mut disk, Batch::from([("unsynced".into(), Some(vec![2]))]));
    let before = everything(&disk);
    drop(disk);
    fs::write(tail, synced).unwrap();
    fs::remove_file(home.path().join("store/conf")).unwrap();
    assert_eq!(everything(&Embedded::open(home.path()).unwrap()), before);
}

#[test]
fn a_flipped_bit_in_the_mark_costs_nothing() {
    let home = tempfile::tempdir().unwrap();
    put(&mut Embedded::open(home.path()).unwrap(), "k", Some(vec![1]));
    let mark = home.path().join("store.mark");
    let whole = fs::read_to_string(&mark).unwrap();
    fs::write(&mark, whole.replacen("000", "010", 1)).unwrap();
    assert_eq!(Embedded::open(home.path()).unwrap().get("k").unwrap(), Some(vec![1]));
    assert_eq!(fs::read_to_string(mark).unwrap(), whole);
}

#[test]
fn a_store_is_rebuilt_from_a_recovery_copy_of_version_1() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("recovery")).unwrap();
    for file in ["store.mark", "recovery/image-2", "recovery/log-3-1"] {
        let fixture =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/recovery/v1").join(file);
        fs::copy(fixture, home.path().join(file)).unwrap();
    }
    let disk = Embedded::open(home.path()).unwrap();
    assert_eq!(everything(&disk), [("k/2".into(), b"2".to_vec()), ("k/3".into(), b"3".to_vec())]);
    assert_eq!(disk.commits, 4);
}
