//! What the host has acknowledged outlives kills, power cuts, full disks and damage.

mod fixture;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};
use towline_relay::Home;
use towline_tests::processes::{self, Signal};
use towline_tests::{Fields, Output, Shell, World, wait_for, wait_until};

/// Writers of tasks and mail, and what each of their calls was told.
#[derive(Default)]
struct Ledger {
    /// Every call's retry key, and whether it was acknowledged.
    calls: Mutex<BTreeMap<String, bool>>,
}

impl Ledger {
    /// Small, chunked, and larger than a page that sled would move to a blob.
    fn text(key: &str) -> String {
        let number: usize = key.rsplit('-').next().unwrap().parse().unwrap();
        format!("{key};").repeat([1, 300, 2, 1, 15_000][number % 5])
    }

    fn call(shell: &Shell, key: &str) -> Output {
        let verb = match key.starts_with("task") {
            true => "task-create --spec-file - --task-title",
            false => "send --to lead --body-file - --subject",
        };
        shell.with_stdin(Self::text(key)).json(format!("{verb} {key} --retry-request {key}"))
    }

    fn acknowledged(&self) -> usize {
        self.calls.lock().unwrap().values().filter(|acknowledged| **acknowledged).count()
    }

    /// Runs `mishap` while four writers are at work, at a moment that none of them chose.
    fn write_through<T>(&self, shell: &Shell, round: usize, mishap: impl FnOnce() -> T) -> T {
        struct Done<'a>(&'a AtomicBool);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        let done = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _done = Done(done);
            let goal = self.acknowledged() + 8;
            for writer in ["task-a", "task-b", "task-c", "mail-d"] {
                scope.spawn(move || {
                    for number in (0..).take_while(|_| !done.load(SeqCst)) {
                        let key = format!("{writer}-{round}-{number}");
                        self.calls.lock().unwrap().insert(key.clone(), false);
                        let output = Self::call(shell, &key);
                        assert!(matches!(output.status, 0 | 75), "{output}");
                        self.calls.lock().unwrap().insert(key, output.status == 0);
                    }
                });
            }
            wait_until("the writers to make progress", || self.acknowledged() >= goal);
            mishap()
        })
    }

    /// What was acknowledged is there. The rest is there with its receipt or not at all, so that
    /// after a retry everything is there once.
    fn audit(&self, shell: &Shell) {
        let mut calls = self.calls.lock().unwrap();
        for (key, acknowledged) in calls.iter_mut().filter(|(_, acknowledged)| !**acknowledged) {
            Self::call(shell, key).exits(0);
            *acknowledged = true;
        }
        let mut stored = pages(shell, "task-list", "tasks", ["task_title", "spec"]);
        stored.extend(pages(shell, "inbox", "messages", ["subject", "body"]));
        stored.sort();
        let keys: Vec<_> = stored.iter().map(|[key, _]| key).collect();
        assert_eq!(keys, calls.keys().collect::<Vec<_>>());
        stored.iter().for_each(|[key, text]| assert!(*text == Self::text(key), "{key} is torn"));
        assert_eq!(fs::read_dir(shell.home().join("store/blobs")).unwrap().count(), 0);
    }
}

fn pages(shell: &Shell, verb: &str, list: &str, fields: [&str; 2]) -> Vec<[String; 2]> {
    shell.pages(verb, list).iter().map(|row| fields.map(|field| row.text(field))).collect()
}

/// The host's process, even while it takes no calls.
fn holder(shell: &Shell) -> u32 {
    wait_for("a host", || Home::open(&shell.home()).unwrap().holder())
}

fn stop_host(shell: &Shell) {
    let pid = holder(shell);
    shell.ok("host stop");
    wait_until("the host to end", || !processes::is_running(pid));
}

#[test]
fn killing_the_host_under_writers_loses_and_doubles_nothing() {
    let (world, ledger) = (World::new(), Ledger::default());
    world.ok("run-create --objective survive");
    for round in 0..10 {
        ledger.write_through(&world, round, || processes::kill(holder(&world)));
    }
    ledger.audit(&world);
}

/// Freezes the host and copies the device under it. The copy lacks all that only the page cache holds.
#[test]
#[ignore = "needs root, a loop device and mkfs.ext4"]
fn a_power_cut_loses_nothing_acknowledged_as_root() {
    let (world, ledger) = (World::new(), Ledger::default());
    let shell = world.with("TOWLINE_HOME", world.path("disk/home"));
    let image = |round: usize| world.path(&format!("image-{round}"));
    // With a long interval, the journal commits only when it is asked to.
    let mount = |round| world.mount("disk", &format!("-o loop,commit=600 {}", image(round)));
    world.administer(&format!("mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 {} 256M", image(0)));
    let cuts = 8;
    for round in 0..cuts {
        let _disk = mount(round);
        match round {
            0 => _ = shell.ok("run-create --objective survive"),
            _ => ledger.audit(&shell),
        }
        let host = shell.host_pid();
        let before_the_cut = ledger.write_through(&shell, round, || {
            processes::signal(host, Signal::STOP);
            wait_until("the host to stand still", || {
                let mut threads = fs::read_dir(format!("/proc/{host}/task")).unwrap().flatten();
                threads.all(|thread| {
                    fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
                })
            });
            let calls = ledger.calls.lock().unwrap().clone();
            world.administer(&format!("cp --sparse=always {} {}", image(round), image(round + 1)));
            processes::signal(host, Signal::CONT);
            calls
        });
        *ledger.calls.lock().unwrap() = before_the_cut;
        stop_host(&shell);
        fs::remove_file(image(round)).unwrap();
    }
    let _disk = mount(cuts);
    ledger.audit(&shell);
    stop_host(&shell);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk_is_a_clear_refusal_and_passes_unaided_as_root() {
    let world = World::new();
    let _disk = world.mount("disk", "-t tmpfs -o size=64m towline");
    let shell = world.with("TOWLINE_HOME", world.path("disk/home"));
    let fill = || world.sh(&format!("cat /dev/zero >{}", world.path("disk/filler"))).exits(1);
    shell.ok("run-create --objective survive");
    shell.ok("task-create --spec before");

    fill();
    for _ in 0..3 {
        let refusal = shell.refused("store_failed", "task-create --spec refused");
        assert!(refusal.text("message").contains("is full"), "{refusal}");
        assert_eq!(refusal.at("data.effectsApplied"), false);
    }
    fs::remove_file(world.path("disk/filler")).unwrap();
    wait_until("the host to recover", || shell.json("task-create --spec after").status == 0);
    assert_eq!(sorted(shell.ok("task-list").each("tasks", "spec")), ["after", "before"]);

    fill();
    shell.refused("store_failed", "task-create --spec refused");
    stop_host(&shell);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_keeper_outwaits_a_disk_that_fills_as_its_process_starts_as_root() {
    let world = World::new();
    // Two blocks: the filler's, and one for the state that is written before the start.
    let _disk = world.mount("disk", "-t tmpfs -o nr_blocks=2 towline");
    let (filler, folder) = (world.write("disk/filler", "x"), world.path("disk/launch_1"));
    fs::create_dir(&folder).unwrap();
    let text = |text: &str| json!({"Unix": text.as_bytes()});
    let program = world.script("program", &format!(": >{}; exit 7", world.path("ran")));
    let plan = json!({"version": 1, "program": text(&program), "arguments": [], "cwd": text("/"),
        "environment": [], "wiring": "piped", "attended": false});
    let plan = world.write("plan", plan.to_string());
    let keeper = world.running("/bin/sh").spawn(["-c", &format!("exec towline relay keep {folder} <{plan}")]);
    wait_until("the process to run", || Path::new(&world.path("ran")).exists());
    fs::remove_file(filler).unwrap();
    keeper.finish().exits(0);
    let state: Value = serde_json::from_slice(&fs::read(format!("{folder}/state.json")).unwrap()).unwrap();
    assert_eq!(state["exit"]["code"], 7, "{state}");
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

#[test]
fn after_a_write_error_nothing_more_is_acknowledged_and_relays_keep_their_mail() {
    let world = World::new();
    world.ok("run-create --objective survive");
    let remote = world.add_machine("box");
    stop_host(&world);
    let limited = "trap '' XFSZ; ulimit -f 8000; exec towline host run";
    let host = world.running("/bin/sh").spawn(["-c", limited]);
    world.until("status", "runtime.reachable", true);
    remote.wait_online();

    let large = world.with_stdin("x".repeat(200_000));
    let mut stored = 0;
    let refusal = wait_for("the file size limit", || {
        let output = large.json("task-create --spec-file -");
        stored += usize::from(output.status == 0);
        (output.status != 0).then(|| output.refusal("store_failed"))
    });
    assert!(refusal.text("message").contains("File too large"), "{refusal}");
    assert_eq!(refusal.at("data.effectsApplied"), &Value::Null);
    world.refused("store_failed", "task-list");
    assert_eq!(remote.ok("send --to lead@host --subject kept")["queued"], true);

    world.ok("host stop");
    host.finish().exits(0);
    assert_eq!(world.take_mail().iter().map(|message| message.text("subject")).collect::<Vec<_>>(), ["kept"]);
    let count = pages(&world, "task-list", "tasks", ["id", "spec"]).len();
    assert!((stored..=stored + 1).contains(&count), "{count} tasks, of {stored} acknowledged");
}

#[test]
fn a_second_host_on_one_home_names_the_first() {
    let world = World::new();
    world.ok("host start");
    let first = world.host_pid();
    let refusal = world.refused("host_running", "host run");
    assert!(refusal.text("message").contains(&first.to_string()), "{refusal}");
    assert_eq!(world.host_pid(), first);
}

#[test]
fn a_signal_stops_the_host_cleanly() {
    let world = World::new();
    for signal in [Signal::TERM, Signal::INT] {
        let host = world.spawn("host run");
        world.until("status", "runtime.reachable", true);
        processes::signal(host.pid(), signal);
        host.finish().exits(0);
    }
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_file()).map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn edit(file: PathBuf, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

fn flip(bytes: &mut [u8], within: &[u8]) {
    bytes[bytes.windows(within.len()).position(|bytes| bytes == within).unwrap()] ^= 1;
}

#[test]
fn a_damaged_or_vanished_store_is_rebuilt_or_else_refused_and_left_untouched() {
    let world = World::new();
    world.ok("run-create --objective survive");
    stop_host(&world);
    // A long record is never compressed.
    for spec in ["first", &"marked-for-damage".repeat(200), "last"] {
        world.ok(["task-create", "--spec", spec]);
    }
    // A start moves the journal's commits into sled.
    stop_host(&world);
    world.ok("task-create --spec only-in-journal");
    stop_host(&world);
    let store = world.home().join("store");
    let sound = contents(&store);

    type Damage = fn(&Path);
    let cases: [(&str, Damage, &str); 10] = [
        ("store_failed", |store| fs::remove_dir_all(store).unwrap(), "`db` is missing"),
        ("store_failed", |store| fs::remove_file(store.join("conf")).unwrap(), "`conf` is missing"),
        ("store_failed", |store| edit(store.join("db"), Vec::clear), "untouched"),
        ("store_failed", |store| edit(store.join("db"), |bytes| bytes.fill(0x5a)), "untouched"),
        ("store_failed", |store| edit(store.join("conf"), |bytes| bytes.fill(0x5a)), "untouched"),
        (
            "store_failed",
            |store| edit(store.join("db"), |bytes| flip(bytes, b"marked-for-damage")),
            "commits can be read; it is untouched",
        ),
        (
            "store_failed",
            |store| fs::remove_file(store.join("journal")).unwrap(),
            "can be read; it is untouched",
        ),
        (
            "store_failed",
            |store| edit(store.join("journal"), |bytes| flip(bytes, b"only-in-journal")),
            "can be read; it is untouched",
        ),
        ("store_failed", |store| edit(store.join("format"), |bytes| bytes.reverse()), "garbled"),
        (
            "version_mismatch",
            |store| fs::write(store.join("format"), "towline-store 9\n").unwrap(),
            "format 9",
        ),
    ];
    for (code, damage, reason) in cases {
        // A newer store is no damage, and is refused whether or not there is a copy.
        if code == "store_failed" {
            let twin = world.with("TOWLINE_HOME", world.path("twin"));
            world
                .sh(&format!(
                    "rm -rf {1}; mkdir {1}; cd {0}; cp -R home.json store store.mark recovery outbox launches {1}",
                    world.home().display(),
                    world.path("twin")
                ))
                .exits(0);
            damage(&twin.home().join("store"));
            assert_eq!(twin.ok("task-list")["count"], 4, "{reason}");
            assert!(twin.take_mail()[0].text("subject").contains("has been rebuilt"));
            assert_eq!(twin.ok("host verify")["ok"], true);
            stop_host(&twin);
        }
        let (copy, away) = (world.home().join("recovery"), world.path("recovery"));
        fs::rename(&copy, &away).unwrap();
        damage(&store);
        let damaged = contents(&store);
        let refusal = world.refused(code, "send --to lead --subject hello");
        assert!(refusal.text("message").contains(reason), "{refusal}");
        let advice = refusal.text("data.nextSteps.0");
        assert!(advice.contains("host restore") || advice.starts_with("Upgrade"), "{refusal}");
        assert!(contents(&store) == damaged, "the store was changed: {refusal}");
        fs::rename(away, copy).and_then(|()| fs::create_dir_all(&store)).unwrap();
        sound.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
    assert_eq!(world.ok("task-list")["count"], 4);
}

#[test]
fn the_advice_for_a_lost_store_gives_an_empty_one() {
    let world = World::new();
    world.ok("run-create --objective lost");
    stop_host(&world);
    ["store", "recovery"].iter().for_each(|name| fs::remove_dir_all(world.home().join(name)).unwrap());
    assert!(world.refused("store_failed", "run-list").text("data.nextSteps.1").contains("store.mark"));
    fs::remove_file(world.home().join("store.mark")).unwrap();
    assert_eq!(world.ok("run-list").list("runs").len(), 0);
    world.ok("run-create --objective anew");
    world.worker("--spec anew").ok("send --type worker_done --outcome succeeded");
}

#[test]
fn a_kill_while_the_store_was_opening_does_not_spoil_it() {
    let world = World::new();
    world.ok("run-create --objective survive");
    stop_host(&world);
    fs::write(world.home().join("store/snap.00000000000FFFFF.generating"), "half").unwrap();
    assert_eq!(world.ok("run-current").text("run.objective"), "survive");
}

#[test]
fn damage_that_is_found_only_by_a_read_is_mended_while_the_host_serves() {
    let world = World::new();
    world.ok("run-create --objective survive");
    let spec = "marked-for-damage ".repeat(5000);
    let task = world.with_stdin(spec.clone()).ok("task-create --spec-file -").text("task.id");
    // sled reads at its start only what was written since the start before.
    for _ in 0..3 {
        stop_host(&world);
        world.with_stdin("x".repeat(900_000)).ok("task-create --spec-file -");
    }
    stop_host(&world);
    world.ok("host start");
    let db = fs::File::options().write(true).open(world.home().join("store/db")).unwrap();
    let bytes = fs::read(world.home().join("store/db")).unwrap();
    for (at, _) in bytes.windows(6).enumerate().filter(|(_, bytes)| bytes == b"marked") {
        std::os::unix::fs::FileExt::write_all_at(&db, b"l", at as u64).unwrap();
    }
    let shown = format!("dispatch-show --task {task} --preamble");
    wait_until("the spec to be read", || world.json(&shown).stdout.contains(spec.trim_end()));
    wait_until("a warning", || world.plain("status").contains("has been rebuilt"));
}

#[test]
fn a_host_whose_store_is_deleted_acknowledges_nothing_and_comes_back_whole() {
    let world = World::new();
    world.ok("run-create --objective before");
    let pid = world.host_pid();
    fs::remove_dir_all(world.home().join("store")).unwrap();
    assert!(world.refused("store_failed", "host verify").text("message").contains("has been deleted"));
    wait_until("the host to end", || !processes::is_running(pid));
    world.until("status", "runtime.reachable", true);
    assert_eq!(world.ok("run-list").each("runs", "objective"), ["before"]);
}
