//! What every [`Store`] must do. A new back end is one more line at the end of this file.

use std::collections::BTreeMap;
use std::path::Path;

use towline_proto::store::{Batch, Direction, LONGEST_KEY, Source};
use towline_store::{Embedded, Fault, Fence, Memory, Store};

const FENCE: &str = "epoch";

trait Backend: Store + Sized {
    fn open(folder: &Path) -> Self;
    /// The same store, as the next process finds it.
    fn reopen(self, folder: &Path) -> Self;
}

impl Backend for Memory {
    fn open(_: &Path) -> Self {
        Self::default()
    }

    fn reopen(self, _: &Path) -> Self {
        self
    }
}

impl Backend for Embedded {
    fn open(folder: &Path) -> Self {
        Embedded::open(folder).unwrap()
    }

    fn reopen(self, folder: &Path) -> Self {
        drop(self);
        Backend::open(folder)
    }
}

/// With the server that it is in.
#[cfg(unix)]
struct Served(towline_store::Postgres, towline_test_postgres::Postgres);

#[cfg(unix)]
mod served {
    use towline_proto::store::Entries;
    use towline_store::{Candidate, Database, Snapshot};

    use super::*;

    fn candidate(server: &towline_test_postgres::Postgres, folder: &Path) -> Candidate {
        Candidate::connect(Database::parse(&server.url()).unwrap(), folder, "host".into(), "machine".into())
            .unwrap()
    }

    impl Backend for Served {
        fn open(folder: &Path) -> Self {
            let server = towline_test_postgres::Postgres::start();
            Self(candidate(&server, folder).create().unwrap(), server)
        }

        fn reopen(self, folder: &Path) -> Self {
            let Self(_, server) = self;
            let mut candidate = candidate(&server, folder);
            let head = candidate.look().unwrap();
            Self(candidate.take(&head).unwrap().unwrap(), server)
        }
    }

    impl Store for Served {
        fn commit(&mut self, fence: &Fence, batch: Batch) -> Result<(), Fault> {
            self.0.commit(fence, batch)
        }

        fn snapshot(&mut self) -> Snapshot {
            self.0.snapshot()
        }
    }

    impl Source for Served {
        fn get(&self, key: &str) -> std::io::Result<Option<Vec<u8>>> {
            self.0.get(key)
        }

        fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
            self.0.range(low, high, direction, limit)
        }
    }
}

fn batch(writes: &[(&str, Option<&str>)]) -> Batch {
    writes.iter().map(|(key, value)| (key.to_string(), value.map(Vec::from))).collect()
}

fn commit(store: &mut impl Store, batch: Batch) {
    store.commit(&Fence::read(store, FENCE).unwrap(), batch).unwrap();
}

fn everything(source: &dyn Source) -> Vec<(String, Vec<u8>)> {
    source.range("", &char::MAX.to_string(), Direction::Ascending, usize::MAX).unwrap()
}

fn a_range_leaves_out_its_ends_and_is_ordered_by_bytes<S: Backend>(folder: &Path) {
    let mut store = S::open(folder);
    commit(
        &mut store,
        ["a", "a/", "a/B", "a/a", "a/a a", "a/é", "b"].map(|key| (key.into(), Some(vec![]))).into(),
    );
    let keys = |direction, limit| {
        Vec::from_iter(store.range("a/", "b", direction, limit).unwrap().into_iter().map(|it| it.0))
    };
    assert_eq!(keys(Direction::Ascending, 9), ["a/B", "a/a", "a/a a", "a/é"]);
    assert_eq!(keys(Direction::Descending, 2), ["a/é", "a/a a"]);
    assert_eq!(keys(Direction::Ascending, 0), [""; 0]);
}

fn any_bytes_under_the_longest_key_come_back_whole<S: Backend>(folder: &Path) {
    let (mut store, key) = (S::open(folder), "k".repeat(LONGEST_KEY));
    for length in [0, 1, 9 << 20] {
        let value = Some(Vec::from_iter((0..=255).cycle().take(length)));
        commit(&mut store, Batch::from([(key.clone(), value.clone())]));
        store = store.reopen(folder);
        assert!(store.get(&key).unwrap() == value, "{length} bytes");
    }
}

fn random_commits_read_back_as_from_a_map_across_restarts<S: Backend>(folder: &Path) {
    let (mut store, mut model, mut random) = (S::open(folder), BTreeMap::new(), fastrand::Rng::with_seed(1));
    for round in 0..60 {
        let mut write =
            || (format!("k/{}", random.u8(..50)), random.bool().then(|| vec![round; random.usize(..40_000)]));
        let batch: Batch = (0..10).map(|_| write()).collect();
        model.extend(batch.clone());
        commit(&mut store, batch);
        if round % 20 == 19 {
            store = store.reopen(folder);
        }
        assert!(model.iter().all(|(key, value)| store.get(key).unwrap() == *value), "round {round}");
        let kept = model.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
        assert!(everything(&store) == Vec::from_iter(kept), "round {round}");
    }
}

fn any_mix_of_short_reads_and_writes_agrees_with_a_map<S: Backend>(folder: &Path) {
    let (mut store, mut model, mut random) =
        (S::open(folder), Memory::default(), fastrand::Rng::with_seed(2));
    let all = Batch::from_iter((0..2500).map(|key| (format!("k/{key}"), Some(vec![1]))));
    commit(&mut store, all.clone());
    model.apply(all);
    for round in 0..3000 {
        if round % 300 == 0 {
            store = store.reopen(folder);
        }
        let [key, other] = [(); 2].map(|()| format!("k/{}", random.u16(..3000)));
        let direction = if random.bool() { Direction::Ascending } else { Direction::Descending };
        let limit = if round % 100 == 99 { 1500 } else { random.usize(..40) };
        match random.u8(..10) {
            0 => {
                let write = Batch::from([(key, random.bool().then(|| vec![round as u8]))]);
                commit(&mut store, write.clone());
                model.apply(write);
            }
            1..5 => assert_eq!(store.get(&key).unwrap(), model.get(&key).unwrap(), "round {round}"),
            _ => {
                let read = |source: &dyn Source| {
                    source.range(
                        key.as_str().min(&other),
                        &format!("{}~", key.as_str().max(&other)),
                        direction,
                        limit,
                    )
                };
                assert!(read(&store).unwrap() == read(&model).unwrap(), "round {round}");
            }
        }
    }
}

fn a_snapshot_on_another_thread_sees_whole_commits_and_no_later_one<S: Backend>(folder: &Path) {
    let mut store = S::open(folder);
    let round = |n: u8| {
        Batch::from_iter((0..40).map(|key| (format!("k/{key}"), (key % 5 != n % 5).then(|| vec![n; 9000]))))
    };
    std::thread::scope(|scope| {
        for n in 0..12 {
            commit(&mut store, round(n));
            let (snapshot, then) = (store.snapshot(), everything(&store));
            scope.spawn(move || (0..20).for_each(|_| assert!(everything(&*snapshot) == then, "round {n}")));
        }
    });
    let snapshot = store.snapshot();
    commit(&mut store, batch(&[("k/0", None), ("new", Some("1"))]));
    assert_eq!((snapshot.get("k/0").unwrap(), snapshot.get("new").unwrap()), (Some(vec![11; 9000]), None));
}

fn a_writer_that_has_been_taken_over_commits_nothing<S: Backend>(folder: &Path) {
    let mut store = S::open(folder);
    let (none, first) = (Fence::read(&store, FENCE).unwrap(), batch(&[(FENCE, Some("1"))]));
    let old = none.after(&first);
    store.commit(&none, first).unwrap();
    store.commit(&old, batch(&[("k", Some("old"))])).unwrap();

    let takeover = batch(&[(FENCE, Some("2"))]);
    let new = old.after(&takeover);
    store.commit(&old, takeover).unwrap();
    store = store.reopen(folder);
    let before = everything(&store);
    for stale in [&none, &old] {
        let refused = store.commit(stale, batch(&[(FENCE, Some("3")), ("k", None), ("l", Some("late"))]));
        assert!(matches!(refused, Err(Fault::Fenced(_))), "{refused:?}");
    }
    store = store.reopen(folder);
    assert_eq!(everything(&store), before);
    store.commit(&new, batch(&[("k", Some("new"))])).unwrap();
    assert_eq!(store.get("k").unwrap(), Some("new".into()));
}

macro_rules! conforms {
    ($module:ident: $store:ty, $attribute:meta) => {
        conforms!($module: $store, $attribute;
            a_range_leaves_out_its_ends_and_is_ordered_by_bytes,
            any_bytes_under_the_longest_key_come_back_whole,
            random_commits_read_back_as_from_a_map_across_restarts,
            any_mix_of_short_reads_and_writes_agrees_with_a_map,
            a_snapshot_on_another_thread_sees_whole_commits_and_no_later_one,
            a_writer_that_has_been_taken_over_commits_nothing
        );
    };
    ($module:ident: $store:ty, $attribute:meta; $($test:ident),*) => {
        mod $module {$(
            #[test]
            #[$attribute]
            fn $test() {
                super::$test::<$store>(tempfile::tempdir().unwrap().path());
            }
        )*}
    };
}

conforms!(memory: towline_store::Memory, cfg(test));
conforms!(embedded: towline_store::Embedded, cfg(test));
#[cfg(unix)]
conforms!(postgres: super::Served, ignore = "needs PostgreSQL");
