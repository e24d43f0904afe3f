//! Limits on time, with plain commands. `real_agents` has those on tokens and cost.

use std::fs;

use serde_json::json;
use towline_tests::{Fields, Live, World, processes, wait_until};

use crate::landing::{doing, listed, project, until_state};

fn is_suspended(process: &Live) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid)).unwrap();
    status.contains("State:\tT")
}

#[test]
fn a_command_is_suspended_while_its_link_is_down_and_goes_on_from_there() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Count --on box --max-time 2s");
    machine.cut();
    wait_until("its keeper to suspend it", || is_suspended(&worker));
    machine.restore();
    let paused = until_state(&world, "count", "needs_you");
    assert!(paused.text("detail").contains("its budget is spent (2s of 2s)"), "{paused:#}");
    assert_eq!(world.take_mail()[0]["subject"], "Worker was paused for its budget: Count");

    worker.refused("task_not_found", ["resume", &worker.task]);
    processes::kill(world.host_pid());
    machine.wait_online();
    assert_eq!(world.ok("resume").pick("wasPaused task.name"), json!([true, "count"]));
    assert_eq!(listed(&world, "count")["state"], "working");
    assert!(until_state(&world, "count", "needs_you").text("detail").contains("4s of 4s"));
    world.ok("resume --max-time 1h");
    assert!(!is_suspended(&worker));
    worker.report("succeeded");
    assert_eq!(world.ok("worker-list").list("workers").len(), 1);
}

#[test]
fn an_interrupt_suspends_a_command_and_a_suspended_one_can_be_stopped() {
    let world = World::new();
    let worker = world.worker("--spec Count");
    world.refused("invalid_argument", "interrupt count Stop");
    assert_eq!(world.ok("interrupt count")["activity"], "paused");
    assert!(is_suspended(&worker));
    world.ok("resume count");
    assert!(!is_suspended(&worker));
    assert_eq!(world.ok("resume count")["wasPaused"], false);
    world.ok("interrupt count");
    world.ok(["worker-stop", "--dispatch", &worker.dispatch]);
    assert!(!processes::is_running(worker.pid));
    world.refused("invalid_transition", "interrupt count");
}

#[test]
fn a_repositorys_budget_pauses_its_run_and_holds_back_what_waits() {
    let world = World::new();
    let repo = project(&world);
    repo.ok("repo set --max-time 1s");
    let go = world.path("go");
    repo.ok(doing("first", "", &format!("until [ -e {go} ]; do sleep 0.05; done; touch one")));
    assert!(until_state(&repo, "first", "needs_you").text("detail").contains("its run's budget is spent"));
    repo.json(doing("second", "", "touch two"));
    let held = until_state(&repo, "second", "needs_you");
    assert!(held.text("detail").contains("It is not started"), "{held:#}");
    repo.refused("budget_spent", "resume first --max-time 1h");

    world.write("go", "");
    repo.ok(["resume", "--run", &held.text("runId"), "--max-time", "1h"]);
    repo.ok("wait");
    assert_eq!(repo.plain("diff -q first"), "one\n");
}

#[test]
fn a_budget_that_cannot_be_held_starts_nothing() {
    let world = World::new();
    for (flags, cause) in [
        ("--max-tokens 5", "only --max-time"),
        ("--max-cost 5", "only --max-time"),
        ("--max-time 30", "such as 30m"),
        ("--max-time 0s", "above 0"),
        ("--fallback codex", "goes with --agent"),
    ] {
        let refusal = world.refused("invalid_argument", format!("worker-start --spec Work {flags} -- cat"));
        assert!(refusal.text("message").contains(cause), "{refusal:#}");
    }
    let shell = world.terminal("");
    world.refused(
        "invalid_argument",
        format!("worker-start --spec Work --max-time 1h --terminal {}", shell.address),
    );
    assert_eq!(world.ok("ls --all")["tasks"], json!([]));
}
