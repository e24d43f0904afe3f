//! Each limit: what is at it passes, and what is past it is refused by name.

use serde_json::json;
use towline_tests::{Fields, World};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[test]
fn text_past_its_limit_is_refused_by_name_and_nothing_is_stored() {
    let world = World::new();
    let machine = world.add_machine("box");
    machine.new_run();
    let task = machine.new_task("");
    let gate = machine.ok(["gate-create", "--task", &task, "--question", "q"]).text("gate.id");
    let message = world.ok("send --to lead@box --subject x").text("message.id");
    let record =
        || ["task-list", "gate-list", "inbox", "run-list", "terminal list"].map(|verb| machine.ok(verb));
    let before = record();

    let lines = [
        ("send --to lead --body-file -", MIB, "1 MiB"),
        ("send --to lead --subject-file -", KIB, "1 KiB"),
        (&format!("reply --id {message} --body-file -"), MIB, "1 MiB"),
        ("task-create --spec-file -", MIB, "1 MiB"),
        ("task-create --spec x --task-title-file -", KIB, "1 KiB"),
        ("task-create --spec x --display-name-file -", KIB, "1 KiB"),
        (&format!("task-update --id {task} --spec-file -"), MIB, "1 MiB"),
        (&format!("gate-create --task {task} --question-file -"), MIB, "1 MiB"),
        (&format!("gate-resolve --id {gate} --resolution-file -"), MIB, "1 MiB"),
        ("worker-start --spec-file - -- true", MIB, "1 MiB"),
        ("terminal create --command true --title-file -", KIB, "1 KiB"),
    ];
    let only_refused =
        [("ask --to lead@box --question-file -", MIB, "1 MiB"), ("run-create --objective-file -", MIB, "iB")];
    for (line, limit, named) in lines.iter().chain(&only_refused) {
        let refusal = machine.with_stdin("x".repeat(limit + 1)).refused("invalid_argument", line);
        assert!(refusal.text("message").contains(named), "{line}: {refusal}");
    }
    machine.refused("invalid_argument", "send --to lead --body-file /dev/zero");
    assert_eq!(record(), before);
    for (line, limit, _) in lines {
        machine.with_stdin("x".repeat(limit)).ok(line);
    }
}

#[test]
fn a_delivery_or_a_page_holds_at_most_four_mebibytes() {
    let world = World::new();
    let machine = world.add_machine("box");
    machine.new_run();
    // The last body takes six times its size as JSON.
    let bodies = ["a", "b", "c", "d", "e", "\u{1}"].map(|letter| letter.repeat(MIB));
    for body in &bodies {
        world.with_stdin(&**body).ok("send --to lead@box --body-file -");
    }
    assert!(machine.ok("inbox")["nextCursor"].is_string());
    let mut received = Vec::new();
    while received.len() < bodies.len() {
        let mail = machine.take_mail();
        assert!(mail.len() <= 4);
        received.extend(mail.iter().map(|message| message.text("body")));
    }
    assert!(received == bodies);
}

#[test]
fn oversized_ids_lists_and_numbers_get_an_answer_and_leave_the_host_serving() {
    let world = World::new();
    world.new_run();
    let (host, huge) = (world.host_pid(), "a".repeat(100 * KIB));
    for line in [
        "run-show --id HUGE",
        "run-list --cursor HUGE",
        "task-list --run HUGE",
        "task-list --cursor HUGE",
        "task-create --spec x --deps HUGE",
        "task-create --spec x --parent HUGE",
        "gate-list --task HUGE",
        "send --subject x --to HUGE",
        "send --subject x --to term_HUGE",
        "send --subject x --to session:HUGE",
        "send --subject x --to run:HUGE",
        "send --type worker_done --outcome failed --dispatch-id HUGE",
        "check --ack HUGE",
        "check --run HUGE",
        "reply --body x --id HUGE",
        "ask --resume HUGE",
        "worker-show --dispatch HUGE",
        "worker-start --spec x --on HUGE -- true",
        "terminal read --terminal HUGE",
        "chat read HUGE",
        "events --cursor HUGE",
        "whoami --from HUGE",
        "run-create --objective x --retry-request HUGE",
    ] {
        let output = world.json(line.replace("HUGE", &huge));
        let code = output.document().text("error.code");
        assert!(matches!(output.status, 1 | 2) && code != "store_failed", "{line}\n{output}");
    }
    world.without("TOWLINE_ACTOR").with("TOWLINE_AGENT_SESSION_ID", &huge).json("whoami").exits(1);
    assert_eq!(world.ok(["request-show", "--request", &"k".repeat(128)])["state"], "absent");

    let many: Vec<_> = (0..1001).map(|n| format!("task_{n:x}")).collect();
    let refusal = world.json(["task-create", "--spec", "x", "--deps", &many.join(",")]).document();
    assert!(refusal.text("error.message").replace(',', "").contains("1000"), "{refusal}");

    world.named("peer").ok("send --to lead --subject x");
    assert_eq!(world.ok(format!("check --wait --timeout-ms {}", u64::MAX))["count"], 1);
    assert_eq!(world.ok(format!("inbox --limit {}", u32::MAX)).pick("count nextCursor"), json!([1, null]));
    assert_eq!(world.host_pid(), host);
}
