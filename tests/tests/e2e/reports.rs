//! How a dispatch ends: by a report, or by an exit without one.

use serde_json::{Value, json};
use towline_tests::{Fields, World, processes};

const DONE: &str = "send --type worker_done --outcome succeeded";

#[test]
fn a_report_settles_the_task_and_readies_its_dependants() {
    let world = World::new();
    let worker = world.worker("--spec x");
    let next = world.new_task(&format!("--deps {}", worker.task));
    assert_eq!(
        world.task(&worker.task).pick("status assignee_handle dispatch_id"),
        json!(["dispatched", worker.address, worker.dispatch])
    );
    worker.refused("invalid_argument", "send --type worker_done --subject 'no outcome'");

    world.named("peer").ok("send --to lead --subject 'never acknowledged'");
    let delivery = world.ok("check").text("deliveryId");
    let report = worker.ok(format!("{DONE} --subject 'Lexer done' --files-modified lexer.rs"));
    assert_eq!(
        report["lifecycle"].pick("action taskId dispatchId"),
        json!(["completed", worker.task, worker.dispatch])
    );
    assert_eq!(world.task(&worker.task)["status"], "completed");
    assert_eq!(world.task(&next)["status"], "ready");
    assert_eq!(
        world.shown(&worker).pick("dispatch.status worker.workerState"),
        json!(["completed", "succeeded"])
    );

    assert_eq!(world.ok("check").each("newer", "type"), ["worker_done"]);
    let repeat = world.plain("check");
    assert!(repeat.contains("Lexer done") && repeat.contains(&format!("--ack {delivery}")), "{repeat}");

    assert_eq!(
        worker.ok(format!("{DONE} --subject 'Lexer done' --files-modified lexer.rs"))["lifecycle"]["duplicate"],
        true
    );
    let mail = world.ok(format!("check --ack {delivery} --take"));
    assert_eq!(mail.each("messages", "subject"), ["Lexer done"], "the same report again is harmless");
    assert_eq!(
        mail.embedded("messages.0.payload").pick("taskId dispatchId outcome filesModified"),
        json!([worker.task, worker.dispatch, "succeeded", ["lexer.rs"]])
    );

    let failing = world.worker(format!("--task {next}"));
    let after = world.new_task(&format!("--deps {next}"));
    assert_eq!(failing.report("failed")["lifecycle"]["action"], "failed");
    assert_eq!([&world.task(&next)["status"], &world.task(&after)["status"]], ["failed", "pending"]);
}

#[test]
fn a_refused_report_reaches_the_coordinator_only_from_a_holder_of_the_dispatch() {
    let world = World::new();
    let (worker, other) = (world.worker("--spec x"), world.worker("--spec x"));
    let theirs = format!("{DONE} --task-id {} --dispatch-id {}", worker.task, worker.dispatch);
    other.refused("sender_not_assignee", &theirs);
    world.named("stranger").refused("sender_not_assignee", &theirs);
    assert_eq!(world.ok("check")["count"], 0);

    let escalates = |code: &str, flags: &str| {
        let waiting = world.waiting("--types worker_done,escalation --take");
        worker.refused(code, format!("{DONE} --subject 'Hours of work' --body 'Found the leak' {flags}"));
        let mail = waiting.finish().exits(0).result();
        assert_eq!(mail.each("messages", "type"), ["escalation"]);
        let text = mail["messages"][0].to_string();
        assert!(["Hours of work", "Found the leak", code].iter().all(|part| text.contains(part)), "{text}");
    };
    escalates(
        "task_dispatch_mismatch",
        &format!("--task-id {} --dispatch-id {}", other.task, worker.dispatch),
    );
    assert_eq!(world.ok("task-list").each("tasks", "status"), ["dispatched", "dispatched"]);

    world.ok(["worker-abandon", "--dispatch", &worker.dispatch]);
    let retry = world.worker(["--task", &worker.task, "--retry-of", &worker.dispatch]);
    escalates("inactive_dispatch", "");
    assert_eq!(world.task(&worker.task).pick("status dispatch_id"), json!(["dispatched", retry.dispatch]));

    retry.report("succeeded");
    retry
        .refused("inactive_dispatch", "send --type worker_done --outcome failed --subject 'Changed my mind'");
    assert_eq!(world.task(&worker.task)["status"], "completed");
}

#[test]
fn a_heartbeat_updates_a_time_and_is_never_mail() {
    let world = World::new();
    let worker = world.worker("--spec x");
    assert_eq!(world.shown(&worker)["dispatch"]["last_heartbeat_at"], Value::Null);
    let waiting = world.waiting("");
    for _ in 0..5 {
        worker.ok("send --type heartbeat --subject alive --phase testing");
    }
    assert!(world.shown(&worker)["dispatch"]["last_heartbeat_at"].is_string());
    worker.report("succeeded");
    assert_eq!(waiting.finish().exits(0).result().each("messages", "type"), ["worker_done"]);
    assert_eq!(world.ok("inbox")["count"], 1);
}

#[test]
fn an_exit_without_a_report_escalates_and_the_third_fails_the_task() {
    let world = World::new();
    world.new_run();
    let task = world.new_task("");
    for (count, dispatch_status, task_status) in
        [(1, "failed", "ready"), (2, "failed", "ready"), (3, "circuit_broken", "failed")]
    {
        let started = world.ok(format!("worker-start --task {task} -- sh -c 'echo last words; exit 47'"));
        let escalation = world.take_mail().remove(0);
        let text = escalation.text("subject") + &escalation.text("body");
        assert!(escalation["type"] == "escalation" && text.contains("status 47"), "{escalation}");
        assert!(text.contains("last words"), "{escalation}");
        let shown = world.ok(["worker-show", "--dispatch", &started.text("dispatchId")]);
        assert_eq!(
            shown.pick("dispatch.status dispatch.failure_count worker.projection.liveness.verdict"),
            json!([dispatch_status, count, "exited"])
        );
        assert_eq!(world.task(&task)["status"], task_status);
        assert_eq!(world.ok("worker-list").list("workers").len(), count, "nothing is retried unasked");
    }
    world.refused("task_not_startable", format!("worker-start --task {task} -- true"));
}

#[test]
fn the_coordinator_hears_when_only_the_agents_process_is_killed() {
    let world = World::new();
    world.add_machine("box");
    let worker = world.worker("--spec x --on box");
    world.ok(["terminal", "send", "--terminal", &worker.address, "--text", "halfway there", "--enter"]);
    towline_tests::wait_until("the line to arrive", || worker.input().contains("halfway there"));
    let waiting = world.waiting("--types escalation");
    processes::kill(worker.pid);
    let text = waiting.finish().exits(0).result()["messages"][0].to_string();
    assert!(text.contains("signal 9") && text.contains("halfway there"), "{text}");
    assert_eq!(world.task(&worker.task)["status"], "ready");
}

#[test]
fn with_report_exit_the_exit_status_is_the_report() {
    let world = World::new();
    for (script, outcome, status) in [
        ("exit 0", "succeeded", "completed"),
        ("exit 3", "failed", "failed"),
        // A report of its own comes first and stands.
        (
            "towline send --type worker_done --outcome succeeded --subject mine; exit 3",
            "succeeded",
            "completed",
        ),
    ] {
        let started = world.ok(["worker-start", "--spec", "x", "--report-exit", "--", "sh", "-c", script]);
        let show = ["worker-show", "--dispatch", &started.text("dispatchId")];
        world.until(show, "worker.projection.liveness.verdict", "exited");
        let mail = world.ok("check --take");
        assert_eq!(mail.each("messages", "type"), ["worker_done"], "{script}");
        assert_eq!(mail.embedded("messages.0.payload")["outcome"], outcome);
        assert_eq!(world.task(&started.text("taskId"))["status"], status);
    }
}
