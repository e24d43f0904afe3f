//! Damage to a home costs no more than what was damaged, and somebody is told. `durability` has the store's files.

use std::fs;
use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};
use towline_tests::{Fields, Rig, Shell, World, binary, processes, wait_for, wait_until};

const LEAD: &str = "lead@host";

fn flip(file: impl AsRef<Path>, text: &str) {
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(text.len()).position(|bytes| bytes == text.as_bytes()).unwrap();
    bytes[at] ^= 1;
    fs::write(file, bytes).unwrap();
}

/// Waits for mail whose subject has this text, and gives its body.
#[track_caller]
fn told(shell: &Shell, text: &str) -> String {
    wait_for(text, || {
        let inbox = shell.json("inbox").document();
        let found =
            inbox["result"]["messages"].as_array()?.iter().find(|it| it.text("subject").contains(text));
        found.map(|message| message.text("body"))
    })
}

#[test]
fn a_flipped_bit_in_an_outbox_costs_one_message_which_is_named() {
    let world = World::new();
    world.new_run();
    let machine = world.add_machine("box");
    machine.cut();
    for number in 1..=5 {
        machine.ok(format!("send --to lead@host --subject note-{number} --body text-{number}"));
    }
    processes::kill(machine.relay_pid());
    flip(machine.home().join("outbox/entries"), "text-3");
    machine.restore();
    assert!(told(&world, "On box: Something that was queued").contains("note-3"));
    let mut subjects = world.ok("inbox").each("messages", "subject");
    subjects.retain(|subject| subject.starts_with("note"));
    assert_eq!(subjects, ["note-5", "note-4", "note-2", "note-1"]);
    assert_eq!(world.ok("status").text("warnings.0.code"), "data_damaged");
}

#[test]
fn an_exit_that_was_lost_with_its_outbox_is_reported_again() {
    for lost in ["outbox/entries", "outbox"] {
        let world = World::new();
        let machine = world.add_machine("box");
        let (ended, running) = (world.worker("--spec Ends --on box"), world.worker("--spec Stays --on box"));
        machine.cut();
        processes::kill(ended.pid);
        wait_until("the exit to be queued", || {
            fs::read_dir(machine.home().join("launches/running")).unwrap().count() == 2
        });
        processes::kill(machine.relay_pid());
        machine.sh(&format!("rm -r {}", machine.home().join(lost).display())).exits(0);
        machine.restore();
        told(&world, "outbox");
        told(&world, "Worker exited without a report: Ends");
        world.until(
            ["worker-show", "--dispatch", &running.dispatch],
            "worker.projection.liveness.verdict",
            "live",
        );
    }
}

#[test]
fn a_damaged_or_deleted_file_of_a_launch_costs_nothing() {
    let world = World::new();
    let worker = world.worker("--spec Work");
    world.ok("host stop");
    let found = world
        .inside(world.home())
        .sh("ls launches/running/*.json launches/actors/*.json launches/*/state.json");
    let files = Vec::from_iter(found.exits(0).stdout.lines().map(|file| world.home().join(file)));
    files[1..].iter().for_each(|file| flip(file, "version"));
    fs::remove_file(&files[0]).unwrap();
    flip(world.home().join("outbox/marks.json"), "outbox");
    worker.report("succeeded");
    let subjects = Vec::from_iter(world.take_mail().iter().map(|message| message.text("subject")));
    assert_eq!(subjects, ["Done"]);
    assert_eq!(world.shown(&worker).text("worker.projection.liveness.verdict"), "live");
}

#[test]
fn a_worker_whose_records_are_beyond_repair_can_still_be_stopped() {
    for files in ["launches/running/*", "launches/*/state.json*"] {
        let world = World::new();
        let worker = world.worker("--spec Work");
        world.ok("host stop");
        world.inside(world.home()).sh(&format!("for file in {files}; do echo x > $file; done")).exits(0);
        assert!(told(&world, "is damaged").contains("be stopped"));
        assert_eq!(world.ok(["worker-stop", "--dispatch", &worker.dispatch])["state"], "stopped");
        assert!(!processes::is_running(worker.pid));
    }
}

#[test]
fn a_host_ends_with_its_home_and_puts_back_its_socket_and_binary() {
    let world = World::new();
    world.ok("host start");
    let pid = world.host_pid();
    let files = ["calls.sock", "bin/towline", "launches/relay.json"].map(|file| world.home().join(file));
    files.iter().for_each(|file| fs::remove_file(file).unwrap());
    wait_until("the files to be back", || files.iter().all(|file| file.exists()));
    assert_eq!(world.host_pid(), pid);

    fs::remove_dir_all(world.home()).unwrap();
    wait_until("all to end", || processes::mentioning(&world.home().display().to_string()).is_empty());
    assert!(!world.home().exists());
}

#[test]
fn a_worker_reports_after_the_installed_binary_is_removed() {
    let world = World::new();
    let installed = world.path("installed");
    world.running("cp").run([binary().to_str().unwrap(), &installed]).exits(0);
    world.running(&installed).ok("host start");
    let worker = world.worker("--spec Work");
    fs::remove_file(installed).unwrap();
    worker.running(&worker.env["TOWLINE_CLI_COMMAND"]).report("succeeded");
    world.worker("--spec Another");
}

/// Moves the host to a new home, by way of a backup into which this record is put.
fn with_record(world: &World, key: &str, record: &str) -> Shell {
    let file = world.path("backup");
    world.ok(["host", "backup", &file]);
    world.ok("host stop");
    let lines = fs::read_to_string(&file).unwrap();
    let text = format!("{}\n{key}\t{record}\n", lines.trim_end().rsplit_once('\n').unwrap().0);
    fs::write(&file, format!("{text}\t{}\n", hex::encode(Sha256::digest(&text)))).unwrap();
    let restored = world.with("TOWLINE_HOME", world.path("restored"));
    restored.ok(["host", "restore", &file]);
    restored
}

#[test]
fn an_entry_that_the_host_can_never_apply_is_set_aside() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Work --on box");
    // No repair is known for a key that is no number, which the worker's exit will meet.
    let restored = with_record(&world, &format!("question-asker/{}/x", worker.address), r#""msg_0""#);
    restored.until("machine list", "machines.1.state", "online");
    processes::kill(worker.pid);
    told(&restored, "cannot be applied");
    machine.ok("send --to lead@host --subject later");
    told(&restored, "later");
}

#[test]
fn an_unreadable_message_fails_one_call_and_no_other() {
    let world = World::new();
    world.new_run();
    world.ok("actor add ana");
    let spoilt = world.ok("send --to ana --subject spoilt").text("message.id");
    let restored = with_record(&world, &format!("message/{spoilt}"), "{");
    assert_eq!(
        restored.json("host verify").result()["problems"],
        json!([format!("message/{spoilt} cannot be read")])
    );

    // It is queued, so it would come again for ever.
    restored.named("ana").run(["reply", "--id", &spoilt, "--body", "thanks"]);
    assert!(told(&restored, &spoilt).contains("text are lost"));
    restored.new_task("");
    assert_eq!(restored.ok("host verify")["ok"], true);
}

/// It has a record in most tables.
fn busy_rig() -> Rig {
    let mut rig = Rig::new(0);
    let mut call = |caller: &str, verb, body| rig.call(caller, verb, body).unwrap();
    call(LEAD, "run-create", json!({"objective": "x"}));
    let first = call(LEAD, "worker-start", json!({"spec": "x", "command": ["true"]}));
    let second = call(LEAD, "task-create", json!({"spec": "y", "deps": [first["taskId"]]}));
    call(LEAD, "gate-create", json!({"task": second["task"]["id"], "question": "Go?"}));
    call(LEAD, "worker-start", json!({"task": second["task"]["id"], "whenReady": true, "command": ["true"]}));
    call(LEAD, "send", json!({"subject": "x"}));
    call(LEAD, "check", json!({}));
    call(&first.text("effects.0.id"), "ask", json!({"question": "Why?"}));
    rig
}

#[test]
fn the_host_does_without_any_one_record() {
    let keys = Vec::from_iter(busy_rig().store().0.keys().cloned());
    assert!(keys.len() > 60);
    for key in keys {
        let mut rig = busy_rig();
        rig.store().0.insert(key.clone(), b"{\"seq\":".to_vec());
        assert!(rig.problems().contains(&format!("{key} cannot be read")), "{key}");
        rig.repair(&key);
        assert_eq!(rig.problems(), [""; 0], "{key}");
        for verb in ["status", "pending", "worker-list", "run-list", "inbox", "events", "check", "actor list"]
        {
            rig.call(LEAD, verb, json!({})).unwrap_or_else(|error| panic!("{verb} without {key}: {error}"));
        }
        let run = rig.call(LEAD, "run-list", json!({})).unwrap().text("runs.0.id");
        assert_eq!(rig.call(LEAD, "task-list", json!({"run": run})).unwrap()["count"], 2, "{key}");
        let mut subjects = rig.call(LEAD, "inbox", json!({})).unwrap().each("messages", "subject");
        subjects.retain(|subject| !subject.starts_with("Run stalled"));
        assert_eq!(subjects.len(), 2, "{key}");
        rig.running().iter().for_each(|worker| rig.exit(worker));
        rig.keep_up();
    }
}

#[test]
fn a_restore_brings_back_a_report_by_exit() {
    let world = World::new();
    world.add_machine("box");
    world.new_run();
    let (task, file) = (world.new_task(""), world.path("backup"));
    world.ok(["host", "backup", &file]);
    world.ok(format!("worker-start --task {task} --on box --report-exit -- echo deployed"));
    world.take_mail();
    world.ok("host stop");
    let restored = world.with("TOWLINE_HOME", world.path("restored"));
    restored.ok(["host", "restore", &file]);
    let body = told(&restored, "exited with status 0");
    assert!(body.contains(&task) && body.ends_with("deployed"), "{body}");
}

#[test]
fn the_limit_on_open_files_is_raised_for_the_host_alone() {
    let world = World::new();
    world.sh("ulimit -Sn 40; towline host start").exits(0);
    let workers = Vec::from_iter((0..15).map(|_| world.worker("--spec Work")));
    assert!(workers.iter().all(|worker| processes::is_running(worker.pid)));
    assert_eq!(world.plain(["exec", "--", "sh", "-c", "ulimit -Sn"]), "40\n");
}

#[test]
fn running_out_of_open_files_is_an_error_and_workers_can_still_be_stopped() {
    let world = World::new();
    world.sh("ulimit -n 80; towline host start").exits(0);
    let mut started = Vec::new();
    let refusal = wait_for("the limit", || {
        let output = world.json("worker-start --spec Work -- sleep 600");
        started.extend((output.status == 0).then(|| output.result().text("dispatchId")));
        (output.status != 0).then_some(output.stdout)
    });
    assert!(refusal.contains("80 open files") && started.len() > 2, "{refusal}");
    for dispatch in started {
        assert_eq!(world.ok(["worker-stop", "--dispatch", &dispatch])["state"], "stopped");
    }
    world.worker("--spec Again");
}

#[test]
fn a_mistake_in_the_config_shows_at_the_next_command_with_its_line() {
    let world = World::new();
    world.new_run();
    world.write("host/towline/config.toml", "\nmax_dept = 2\n");
    assert!(world.json("task-list").exits(0).stderr.contains("line 2: unknown field `max_dept`"));
    assert!(world.plain("status").contains("line 2"));
    world.write("host/towline/config.toml", "max_depth = 2\n");
    assert_eq!(world.json("task-list").stderr, "");
}

#[test]
fn a_worker_whose_folder_or_lock_is_deleted_is_not_started_twice_and_its_exit_is_heard() {
    for (lost, is_stopped) in
        [("launch_*", true), ("launch_*", false), ("launch_*/keeper.lock", true), ("running/*", true)]
    {
        let world = World::new();
        let root = world.path("");
        let program =
            world.script("work", &format!("cd {root}; echo >>starts; until [ -e go ]; do sleep .1; done"));
        let dispatch =
            world.ok(format!("worker-start --spec Work --report-exit -- {program}")).text("dispatchId");
        let launches = world.inside(world.home().join("launches"));
        wait_until("its process to be noted", || launches.sh("grep -q keeper running/*.json").status == 0);
        is_stopped.then(|| world.ok("host stop"));
        launches.sh(&format!("rm -r {lost}")).exits(0);
        if !lost.ends_with("lock") {
            told(&world, "missing");
        }
        assert_eq!(
            world.ok(["worker-show", "--dispatch", &dispatch]).text("dispatch.status"),
            "dispatched",
            "{lost}"
        );
        world.write("go", "");
        world.until(["worker-show", "--dispatch", &dispatch], "worker.exitCode", 0);
        assert_eq!(fs::read_to_string(world.path("starts")).unwrap(), "\n", "{lost}");
    }
}

#[test]
fn a_worker_that_its_machine_has_wholly_forgotten_is_unverifiable_and_can_be_stopped() {
    let world = World::new();
    let worker = world.worker("--spec Work");
    world.ok("host stop");
    fs::remove_dir_all(world.home().join("launches")).unwrap();
    told(&world, "`launches` was missing");
    assert_eq!(world.shown(&worker).text("worker.projection.liveness.verdict"), "unverifiable");
    assert_eq!(world.ok(["worker-stop", "--dispatch", &worker.dispatch])["state"], "stopped");
    assert!(!processes::is_running(worker.pid));
}

#[test]
fn a_stop_whose_outcome_was_lost_is_settled_on_the_next_link() {
    use towline_proto::link::{Item, Up};
    use towline_proto::{codec::Json, work::Event};
    let world = World::new();
    let (machine, (lose, lost)) = (world.add_forger("box", ""), std::sync::mpsc::channel());
    let worker = world.worker("--spec Work --on box");
    machine.forge_messages(move |message| {
        if let Up::Entry { item: Item::Event(event), .. } = message
            && let Ok(Event::Exited { .. }) = event.parse()
        {
            *event = Json::new(&Event::Confirms { launch: "launch_0".into() });
            lose.send(()).unwrap();
        }
    });
    let _stopping = world.spawn(["worker-stop", "--dispatch", &worker.dispatch]);
    lost.recv_timeout(towline_tests::LIMIT).unwrap();
    // It follows the forged entry through the outbox.
    machine.ok(["send", "--to", LEAD, "--subject", "behind"]);
    machine.forge_messages(|_| ());
    assert_ne!(world.shown(&worker).text("worker.projection.liveness.verdict"), "exited");
    machine.restore();
    wait_until("its end", || world.shown(&worker).text("worker.projection.liveness.verdict") == "exited");
}

#[test]
fn a_team_outlasts_damage_to_the_files_that_say_who_each_machine_is() {
    let world = World::new();
    world.listen();
    let teammate = world.teammate("ana", "laptop", "");
    world.ok("host stop");
    flip(world.home().join("home.json"), "achine_");
    fs::remove_file(world.home().join("team-key.json")).unwrap();
    flip(teammate.home().join("team.json"), "127");
    fs::remove_file(teammate.home().join("home.json")).unwrap();
    processes::kill(teammate.relay_pid());
    world.ok("host start");
    wait_until("the teammate to link", || teammate.json("run-list").status == 0);
}

#[test]
fn a_deleted_recovery_copy_is_begun_again() {
    let world = World::new();
    world.new_run();
    let copy = world.home().join("recovery");
    fs::remove_dir_all(&copy).unwrap();
    wait_until("an image", || {
        world.json("task-create --spec x").status == 0
            && world.inside(world.home()).sh("ls recovery/image-*").status == 0
    });
    let count = world.ok("task-list")["count"].clone();
    world.ok("host stop");
    fs::remove_dir_all(world.home().join("store")).unwrap();
    assert_eq!(world.ok("task-list")["count"], count);
}
