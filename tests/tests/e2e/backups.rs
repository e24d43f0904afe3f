//! Backups, restores, verification, retention and the service unit.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use towline_tests::{Fields, Rig, Shell, World, processes, wait_until};

use crate::landing::{doing, project};

const LEAD: &str = "lead@host";

/// The host's machine, with a home that does not exist yet.
fn new_home(world: &World, name: &str) -> Shell {
    world.with("TOWLINE_HOME", world.path(name))
}

fn subjects(shell: &Shell) -> Vec<String> {
    let inbox = shell.ok("inbox --limit 10000");
    inbox.list("messages").iter().rev().map(|message| message.text("subject")).collect()
}

#[test]
#[ignore = "needs git"]
fn after_a_restore_a_worktree_keeps_copied_files_out_of_its_next_result_and_is_cleaned() {
    let world = World::new();
    let (repo, file) = (project(&world), world.path("host.backup"));
    repo.sh("echo TOKEN=hush >.env").exits(0);
    repo.ok("repo set --copy .env");
    repo.ok(doing("uses", "--wait", "wc -l <.env >>count"));
    repo.until("worker-list", "workers.0.projection.liveness.verdict", "exited");
    world.ok(["host", "backup", &file]);
    world.ok("host stop");

    let restored = repo.with("TOWLINE_HOME", world.path("restored"));
    restored.ok(["host", "restore", &file]);
    restored.ok("revise uses Again");
    restored.ok("wait uses");
    assert_eq!(restored.ok("diff").each("files", "path"), ["count"]);
    restored.ok("land uses");
    assert_eq!(restored.sh("git grep -q hush $(git rev-list --all)").status, 1);
    restored.ok("clean");
    assert_eq!(restored.sh("git worktree list").stdout.lines().count(), 1);
}

#[test]
fn a_backup_under_load_restores_to_a_state_that_the_host_was_in() {
    let world = World::new();
    world.ok("run-create --objective Ship");
    let spec = world.write("spec", "é\t\n".repeat(200_000));
    for _ in 0..4 {
        world.ok(["task-create", "--spec-file", &spec]);
    }
    let (file, done) = (world.path("host.backup"), AtomicBool::new(false));
    let before = std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..2000).take_while(|_| !done.load(Ordering::Relaxed)) {
                world.ok(format!("send --subject {number}"));
                world.ok(format!("task-create --spec {number}"));
            }
        });
        wait_until("some load", || subjects(&world).len() > 3);
        let before = subjects(&world);
        world.ok(["host", "backup", &file]);
        done.store(true, Ordering::Relaxed);
        before
    });
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let (all, tasks) = (subjects(&world), world.ok("task-list --brief"));
    let longest = world.ok("task-list --limit 1")["tasks"].clone();
    world.ok("host stop");

    let restored = new_home(&world, "restored");
    restored.ok(["host", "restore", &file]);
    let kept = subjects(&restored);
    assert!(kept.starts_with(&before) && all.starts_with(&kept), "{before:?} {kept:?} {all:?}");
    assert_eq!(restored.ok("task-list --limit 1")["tasks"], longest);
    let kept_tasks = restored.ok("task-list --brief").list("tasks").to_vec();
    assert!(tasks.list("tasks").starts_with(&kept_tasks));
    assert!([kept.len() - 1, kept.len()].contains(&(kept_tasks.len() - 4)));
    assert_eq!(restored.ok("host verify")["problems"], Value::Array(Vec::new()));
}

#[test]
fn a_damaged_backup_or_a_used_home_is_refused_before_anything_changes() {
    let world = World::new();
    world.ok("run-create --objective Ship");
    let file = world.path("host.backup");
    world.ok(["host", "backup", &file]);
    let whole = fs::read_to_string(&file).unwrap();
    let without_sum = &whole[..=whole.trim_end().rfind('\n').unwrap()];
    let restored = new_home(&world, "restored");
    for bad in [
        &whole[..whole.len() / 2],
        without_sum,
        &whole.replace("Ship", "Sink"),
        "",
        &(whole.clone() + "x\t1\n"),
    ] {
        restored.refused("invalid_backup", ["host", "restore", &world.write("bad", bad)]);
    }
    let newer = world.write("newer", whole.replacen("towline-backup 1", "towline-backup 2", 1));
    restored.refused("version_mismatch", ["host", "restore", &newer]);
    assert!(!restored.home().exists());

    world.refused("invalid_home", ["host", "restore", &file]);
    let thesis = world.write("thesis.tex", "words");
    world.refused("invalid_argument", ["host", "backup", &thesis]);
    assert_eq!(fs::read_to_string(thesis).unwrap(), "words");
}

#[test]
fn after_a_restore_reports_arrive_again_and_nothing_starts_twice() {
    let world = World::new();
    let machine = world.add_machine("box");
    let known = world.worker("--spec known --on box");
    let stopped = world.worker("--spec stopped --on box");
    machine.cut();
    world.ok(["worker-stop", "--dispatch", &stopped.dispatch]);
    let file = world.path("host.backup");
    world.ok(["host", "backup", &file]);
    machine.restore();
    let later = world.worker("--spec later --on box");
    known.ok("send --type worker_done --outcome succeeded --subject known-done");
    later.ok("send --type worker_done --outcome succeeded --subject x --body later-done");
    world.ok("host stop");

    let restored = new_home(&world, "restored");
    assert_eq!(restored.ok(["host", "restore", &file])["heldOrders"], 1);
    restored.until(["worker-show", "--dispatch", &known.dispatch], "dispatch.status", "completed");
    let mail = || restored.ok("inbox").to_string();
    wait_until("the unknown worker's report", || mail().contains("later-done"));
    assert_eq!(subjects(&restored).iter().filter(|subject| *subject == "known-done").count(), 1);
    assert!(mail().contains("box runs processes that were started after the backup"), "{}", mail());
    assert!(processes::is_running(later.pid) && processes::is_running(known.pid));

    // New orders outrank every number that the relay has seen.
    restored.ok("worker-start --spec new --on box --report-exit -- true");
    assert_eq!(restored.ok("host verify")["ok"], true);

    // The host that was left behind cannot take the machine back.
    world.ok("host start");
    wait_until("the old host to give up", || world.ok("machine list").to_string().contains("restore"));
    wait_until("the restored host to keep the link", || {
        machine.ok("status")["runtime"]["pid"] == restored.host_pid()
    });
}

#[test]
fn the_host_keeps_a_few_backups_of_its_own() {
    let world = World::new();
    world.write("host/towline/config.toml", "[backups]\nkeep = 2\nevery_seconds = 1\n");
    world.ok("run-create --objective Ship");
    let mut seen = std::collections::BTreeSet::new();
    let mut kept = Vec::new();
    wait_until("three backups, of which two are left", || {
        let files = fs::read_dir(world.home().join("backups")).into_iter().flatten().flatten();
        kept = files.map(|file| file.path()).filter(|file| file.extension().is_some()).collect();
        seen.extend(kept.clone());
        seen.len() >= 3 && kept.len() == 2
    });
    world.ok("host stop");
    let newest = kept.iter().max().unwrap().to_str().unwrap();
    let restored = new_home(&world, "restored");
    restored.ok(["host", "restore", newest]);
    assert_eq!(restored.ok("run-current")["run"]["objective"], "Ship");
}

#[test]
fn a_service_unit_quotes_its_paths_and_spares_workers() {
    let world = World::new();
    let odd = world.with("TOWLINE_HOME", "/srv/100% \"a\" <&>");
    let unit = odd.plain("host service --manager systemd");
    assert!(unit.contains(r#"Environment="TOWLINE_HOME=/srv/100%% \"a\" <&>""#), "{unit}");
    assert!(unit.contains("\" host run\n") && unit.contains("KillMode=process"), "{unit}");
    let plist = odd.plain("host service --manager launchd");
    assert!(plist.contains("<string>/srv/100% \"a\" &lt;&amp;&gt;</string>"), "{plist}");
}

fn busy_rig() -> Rig {
    let mut rig = Rig::new(0);
    rig.call(LEAD, "worker-start", json!({"spec": "x", "command": ["true"]})).unwrap();
    rig.call(LEAD, "send", json!({"subject": "x"})).unwrap();
    rig
}

#[test]
fn verification_finds_each_missing_record_or_index_entry() {
    assert_eq!(busy_rig().problems(), [""; 0]);
    let tables = [
        "task",
        "task-spec",
        "run-task",
        "run-task-status",
        "run-task-count",
        "worker-state",
        "message",
        "mailbox",
        "run",
    ];
    for table in tables {
        let mut rig = busy_rig();
        rig.store().0.retain(|key, _| !key.starts_with(&format!("{table}/")));
        assert!(!rig.problems().is_empty(), "{table}");
    }
}

#[test]
fn retention_drops_what_is_old_but_never_unread_mail_or_an_open_question() {
    const DAY: u64 = 86_400_000;
    let mut rig = Rig::new(0);
    rig.call(LEAD, "run-create", json!({"objective": "x"})).unwrap();
    rig.call(LEAD, "ask", json!({"question": "open"})).unwrap();
    for _ in 0..250 {
        rig.call(LEAD, "send", json!({"subject": "read"})).unwrap();
    }
    let mut batch = rig.call(LEAD, "check", json!({})).unwrap();
    while batch["count"] != 0 {
        batch = rig.call(LEAD, "check", json!({"ack": batch["deliveryId"]})).unwrap();
    }
    rig.call(LEAD, "send", json!({"subject": "unread"})).unwrap();
    let inbox =
        |rig: &mut Rig| rig.call(LEAD, "inbox", json!({"limit": 999})).unwrap().each("messages", "subject");
    let count =
        |rig: &mut Rig, table: &str| rig.store().0.keys().filter(|key| key.starts_with(table)).count();

    rig.advance(29 * DAY);
    rig.keep_up();
    assert_eq!((inbox(&mut rig).len(), count(&mut rig, "receipt/")), (252, 253));
    rig.advance(62 * DAY);
    rig.keep_up();
    assert_eq!(inbox(&mut rig), ["unread", "open"]);
    assert_eq!(["receipt/", "event/", "run-event/", "delivery/"].map(|table| count(&mut rig, table)), [0; 4]);
    assert_eq!(rig.problems(), [""; 0]);
}
