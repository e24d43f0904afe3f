//! Retry keys.

use serde_json::{Value, json};
use towline_tests::{Fields, World, processes};

#[test]
fn a_change_repeated_with_its_key_gives_the_same_result_and_happens_once() {
    let world = World::new();
    let machine = world.add_machine("box");
    let starts = world.path("starts");
    let lines = [
        "run-create --objective x".to_owned(),
        "task-create --spec x".to_owned(),
        "send --to lead --subject x".to_owned(),
        format!("worker-start --spec x -- sh -c 'echo started >>{starts}; exec cat'"),
    ];
    let attempt = |number: usize| {
        let key = format!("key {number}: any \"text\"/\u{1f6a2}");
        let mut result = machine.ok(format!("--retry-request '{key}' {}", lines[number]));
        assert_eq!(result.text("mutation.requestId"), key);
        (result["mutation"]["replayed"].take(), result)
    };
    let first: Vec<_> = (0..lines.len()).map(attempt).collect();
    processes::kill(world.host_pid());
    machine.wait_online();
    for (number, (replayed, result)) in first.into_iter().enumerate() {
        assert_eq!(replayed, false);
        assert_eq!(attempt(number), (Value::Bool(true), result));
    }
    assert_eq!(machine.ok("run-list").list("runs").len(), 1);
    assert_eq!([&machine.ok("task-list")["count"], &machine.ok("inbox")["count"]], [2, 1]);
    assert_eq!(machine.ok("terminal list").list("terminals").len(), 1);
    towline_tests::wait_until("one start", || {
        std::fs::read_to_string(&starts).is_ok_and(|text| text == "started\n")
    });
}

#[test]
fn a_key_belongs_to_one_caller_and_one_set_of_arguments() {
    let world = World::new();
    assert_eq!(world.ok("request-show --request k").pick("requestId state"), json!(["k", "absent"]));
    let made = world.ok("run-create --objective x --retry-request k");
    let shown = world.ok("request-show --request k");
    assert_eq!((&shown["state"], &shown["receipt"]["run"]), (&json!("completed"), &made["run"]));
    world.refused("request_mismatch", "run-create --objective y --retry-request k");
    world.refused("request_mismatch", "task-create --spec x --retry-request k");
    let piped = world.with_stdin("x").ok("orchestration run-create --objective-file - --retry-request k");
    assert_eq!(piped["mutation"]["replayed"], true, "how an argument was spelled does not matter");

    let other = world.named("other");
    assert_eq!(other.ok("request-show --request k")["state"], "absent");
    assert_ne!(other.ok("run-create --objective x --retry-request k")["run"]["id"], made["run"]["id"]);

    let fresh = [(); 2].map(|()| world.ok("task-create --spec x").text("mutation.requestId"));
    assert_ne!(fresh[0], fresh[1]);
    let longest = "\u{1f6a2}".repeat(128);
    world.ok(["task-create", "--spec", "x", "--retry-request", &longest]);
    world.refused(
        "invalid_argument",
        ["task-create", "--spec", "x", "--retry-request", &format!("{longest}x")],
    );
}

#[test]
fn a_start_that_is_not_yet_confirmed_is_pending() {
    let world = World::new();
    let machine = world.add_machine("box");
    machine.freeze();
    let starting = world.spawn_json("worker-start --spec x --on box --retry-request k -- cat");
    world.until("request-show --request k", "state", "pending");
    machine.restore();
    let dispatch = starting.finish().result().text("dispatchId");
    assert_eq!(
        world.ok("request-show --request k").pick("state receipt.dispatchId"),
        json!(["completed", dispatch])
    );
}

#[test]
fn racing_calls_with_one_key_ask_one_question() {
    let world = World::new();
    let worker = world.worker("--spec x");
    let askers = [(); 4].map(|()| worker.spawn("ask --question Which --retry-request q"));
    let id = world.take_mail()[0].text("id");
    world.ok(["reply", "--id", &id, "--body", "This"]);
    for asker in askers {
        assert_eq!(asker.finish().exits(0).stdout, "This");
    }
    assert_eq!(worker.plain("ask --resume q"), "This");
    assert_eq!(world.ok("inbox").each("messages", "id"), [id]);
}
