use std::fs::File;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::records::name;
use super::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Its folders are made on day 0.
struct Bench {
    home: TempDir,
    start: SystemTime,
}

fn numbered(number: u32) -> String {
    format!("{number:032x}")
}

impl Bench {
    fn with_folders(count: u32) -> Self {
        let home = tempfile::tempdir().unwrap();
        for number in 0..count {
            fs::create_dir_all(home.path().join(ROOT).join(numbered(number)).join("inner")).unwrap();
        }
        Self { home, start: SystemTime::now() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn folder(&self, number: u32) -> PathBuf {
        self.path(ROOT).join(numbered(number))
    }

    fn day(&self, day: u32) -> SystemTime {
        self.start + DAY * day
    }

    fn chat(&self, number: u32, workspace: &str, active: u32) -> (String, Chat) {
        (numbered(number), Chat { workspace: Some(self.path(workspace)), active: self.day(active) })
    }

    fn sweep_with(&self, day: u32, records: impl FnOnce() -> Result<Chats>) -> Result<usize> {
        sweep(&self.path(ROOT), self.day(day), records, |path| fs::remove_dir_all(path))
    }

    /// Gives the numbers of the folders that are left.
    fn sweep(&self, day: u32, chats: impl Into<Chats>) -> Vec<u32> {
        self.sweep_with(day, || Ok(chats.into())).unwrap();
        (0..300).filter(|number| self.folder(*number).symlink_metadata().is_ok()).collect()
    }
}

#[test]
fn a_folder_is_named_by_the_digest_of_its_chats_id() {
    assert_eq!(name(&"abc".into()), "ba7816bf8f01cfea414140de5dae2223");
}

#[test]
fn the_folder_of_a_chat_that_is_gone_is_removed() {
    let bench = Bench::with_folders(2);
    assert_eq!(bench.sweep(0, [bench.chat(1, ".", 0)]), [1]);
}

#[test]
fn a_workspace_must_be_proven_removed() {
    let bench = Bench::with_folders(4);
    symlink("unmounted/project", bench.path("linked")).unwrap();
    fs::write(bench.path("file"), "").unwrap();
    let workspaces = [(0, "removed"), (1, "unmounted/project"), (2, "linked"), (3, "file/project")];
    assert_eq!(bench.sweep(0, workspaces.map(|(number, path)| bench.chat(number, path, 0))), [1, 2, 3]);
}

#[test]
fn thirty_days_count_from_the_later_of_activity_and_a_change() {
    let bench = Bench::with_folders(3);
    File::create(bench.folder(2).join("inner/notes")).unwrap().set_modified(bench.day(10)).unwrap();
    let chats = || [bench.chat(0, ".", 0), bench.chat(1, ".", 5), bench.chat(2, ".", 0)];
    assert_eq!(bench.sweep(29, chats()), [0, 1, 2]);
    assert_eq!(bench.sweep(31, chats()), [1, 2]);
    assert_eq!(bench.sweep(35, chats()), [2]);
    assert!(bench.sweep(40, chats()).is_empty());
}

#[test]
fn one_sweep_removes_at_most_two_hundred() {
    let bench = Bench::with_folders(205);
    assert_eq!(bench.sweep(0, []).len(), 5);
    assert!(bench.sweep(0, []).is_empty());
}

#[test]
fn a_chat_that_starts_or_resumes_during_a_sweep_keeps_its_folder() {
    let bench = Bench::with_folders(2);
    File::open(bench.folder(1)).unwrap().set_modified(bench.start - DAY).unwrap();
    let removed = bench.sweep_with(40, || {
        let read = Chats::from([bench.chat(1, ".", 0)]);
        make(&bench.folder(1)).and(make(&bench.folder(2))).unwrap();
        Ok(read)
    });
    assert_eq!(removed, Ok(1));
    assert!(bench.folder(1).exists() && bench.folder(2).exists());
}

#[test]
fn nothing_is_removed_when_the_records_cannot_be_trusted() {
    let bench = Bench::with_folders(1);
    let sweep = || bench.sweep_with(40, || records::read(bench.home.path()));
    for folder in ["launches/running", "launches/actors"] {
        assert!(sweep().is_err(), "without {folder}");
        fs::create_dir_all(bench.path(folder)).unwrap();
    }
    let record = bench.path("launches/running/launch_1.json");
    for text in ["{\"version\":1,\"laun", "{\"version\":999}"] {
        fs::write(&record, text).unwrap();
        assert!(sweep().is_err(), "{text}");
    }
    assert!(bench.folder(0).exists());
    fs::remove_file(record).unwrap();
    assert_eq!(sweep(), Ok(1));
}

#[test]
fn no_symlink_is_followed() {
    let bench = Bench::with_folders(1);
    let precious = bench.path("elsewhere").join(numbered(7));
    fs::create_dir_all(&precious).unwrap();
    File::open(&precious).unwrap().set_modified(bench.day(39)).unwrap();
    symlink(&precious, bench.folder(0).join("link")).unwrap();
    symlink(&precious, bench.folder(1)).unwrap();
    assert_eq!(bench.sweep(40, [bench.chat(0, ".", 0)]), [1]);

    make(&bench.folder(1)).unwrap();
    assert!(!bench.folder(1).is_symlink());

    fs::remove_dir_all(bench.path(ROOT)).unwrap();
    symlink(bench.path("elsewhere"), bench.path(ROOT)).unwrap();
    assert_eq!(bench.sweep(40, []), [7]);
    assert!(precious.exists());
}

#[test]
fn other_names_are_left_alone() {
    let bench = Bench::with_folders(1);
    let others = ["notes".to_owned(), "A".repeat(32), "g".repeat(32), "a".repeat(31), "a".repeat(33)];
    others.iter().for_each(|name| fs::create_dir(bench.path(ROOT).join(name)).unwrap());
    fs::write(bench.folder(1), "a file").unwrap();
    assert_eq!(bench.sweep(40, []), [1]);
    assert!(others.iter().all(|name| bench.path(ROOT).join(name).exists()));
}

#[test]
fn a_sweep_carries_on_past_an_error() {
    let bench = Bench::with_folders(3);
    let mut faults = vec![io::ErrorKind::PermissionDenied];
    let remove = |path: &Path| faults.pop().map_or_else(|| fs::remove_dir_all(path), |kind| Err(kind.into()));
    assert_eq!(sweep(&bench.path(ROOT), bench.start, || Ok(Chats::new()), remove), Ok(2));
}
