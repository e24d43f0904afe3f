//! What the campaign has found, each by itself.

use std::fs;

use towline_tests::processes::{self, Signal};
use towline_tests::{Fields, World, wait_until};

use super::clock::Clock;
use super::fleet::Disk;
use crate::spool::denying_sockets;

#[test]
#[ignore = "needs cc"]
fn a_wait_ends_on_time_when_the_hosts_clock_is_set_back() {
    let world = World::new();
    let clock = Clock::new(&world, "host");
    clock.on(&world).new_run();
    let waiting = world.waiting("--timeout-ms 5000");
    clock.set(-24 * 3600);
    assert_eq!(waiting.finish().exits(0).result()["timedOut"], true);
}

#[test]
#[ignore = "needs cc"]
fn calls_left_in_a_spool_keep_their_order_when_the_clock_is_set_back() {
    let world = World::new();
    let clock = Clock::new(&world, "host");
    let worker = clock.on(&world.worker("--spec Work"));
    world.ok("host stop");
    for (subject, seconds_ahead) in [("First", 0), ("Second", -3600)] {
        clock.set(seconds_ahead);
        let sent = worker.spawn_command(denying_sockets(&worker, &format!("send --subject {subject}")));
        assert_eq!(sent.finish().result()["queued"], true);
    }
    assert_eq!(world.until("check --peek", "count", 2).each("messages", "subject"), ["First", "Second"]);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn as_root_a_relay_starts_on_a_full_disk_and_drains_its_outbox() {
    let world = World::new();
    let disk = Disk::new(&world, "box");
    let machine = world.add_machine("box");
    world.new_run();
    machine.cut();
    assert_eq!(machine.ok("send --to lead@host --subject kept")["queued"], true);
    processes::kill(machine.relay_pid());
    disk.fill(&world);
    machine.refused("link_down", "run-list");
    machine.restore();
    assert_eq!(world.take_mail()[0].text("subject"), "kept");
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn as_root_a_host_that_cannot_start_on_a_full_disk_says_so() {
    let world = World::new();
    let disk = Disk::new(&world, "host");
    world.new_run();
    processes::kill(world.host_pid());
    disk.fill(&world);
    let refusal = world.refused("runtime_unavailable", "run-list");
    assert!(refusal.text("message").contains("No space left"), "{refusal}");
    disk.free(&world);
    assert_eq!(world.ok("run-list").list("runs").len(), 1);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn as_root_an_exit_status_outlasts_a_full_disk() {
    let world = World::new();
    let disk = Disk::new(&world, "box");
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Work --on box --report-exit");
    // The keeper would make room for the status by deleting this.
    let launches = machine.home().join("launches");
    wait_until("the state's copy", || {
        world.sh(&format!("rm {}/*/state.json.copy", launches.display())).status == 0
    });
    disk.fill(&world);
    processes::signal(worker.pid, Signal::TERM);
    wait_until("the keeper to have the status", || !fs::exists(format!("/proc/{}", worker.pid)).unwrap());
    assert_eq!(world.ok("check --wait --timeout-ms 1000")["timedOut"], true);
    disk.free(&world);
    let report = world.take_mail().remove(0);
    assert_eq!(
        (report.text("type"), report.embedded("payload")["signal"].as_i64()),
        ("worker_done".into(), Some(15))
    );
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn as_root_orders_outlast_a_full_disk_and_a_stop_does_not_wait_for_it() {
    let world = World::new();
    let disk = Disk::new(&world, "box");
    let _machine = world.add_machine("box");
    let (worker, chat) = (world.worker("--spec Work --on box"), world.chat("--on box"));
    disk.fill(&world);
    let _stopping = world.spawn(["worker-stop", "--dispatch", &worker.dispatch]);
    wait_until("the worker to be stopped", || !processes::is_running(worker.pid));
    world.ok(["chat", "send", &chat.address, "--text", "Still there?"]);
    assert_eq!(world.ok("check --wait --timeout-ms 1000")["timedOut"], true);
    disk.free(&world);
    world.until(["worker-show", "--dispatch", &worker.dispatch], "worker.workerState", "stopped");
    wait_until("the turn", || chat.input().contains("Still there?"));
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn as_root_an_agents_turn_that_ends_on_a_full_disk_is_known_to_have_ended() {
    let world = World::new();
    let disk = Disk::new(&world, "box");
    world.add_machine("box");
    let (ended, table) = (world.path("ended"), "[agents.bot]\nprotocol = 'pi'");
    // More events than the room that is left in the log's last page.
    let script = format!(
        r#"read -r _; echo '{{"type":"response","command":"get_state","data":{{"sessionId":"s1"}}}}'
read -r _; echo '{{"type":"message_end","message":{{"role":"user"}}}}'
until [ -e {go} ]; do sleep 0.02; done
for _ in $(seq 100); do echo '{{"type":"message_end","message":{{"role":"assistant","usage":{{"input":1}}}}}}'; done
echo '{{"type":"agent_settled"}}'; touch {ended}; cat"#,
        go = world.path("go"),
    );
    let config = format!("{table}\ncommand = '{}'", world.script("bot", &script));
    fs::write(world.home().join("config.toml"), config).unwrap();
    world.ok("chat start --agent bot --on box --cwd / --prompt Work");
    world.until("chat list", "chats.0.activity", "working");
    disk.fill(&world);
    world.write("go", "");
    wait_until("the turn to end", || fs::exists(&ended).unwrap());
    assert_eq!(world.ok("check --wait --timeout-ms 1000")["timedOut"], true);
    disk.free(&world);
    world.until("chat list", "chats.0.activity", "done");
}
