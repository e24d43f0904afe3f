//! Answering, steering and stopping from the page.

use serde_json::json;
use towline_tests::{Fields, World, processes, wait_until};

use super::{Browser, parrot};

#[test]
#[ignore = "needs chromium and tests/install-browser"]
fn a_remote_workers_question_is_answered_and_a_gate_resolved() {
    let world = World::new();
    world.add_machine("box");
    let worker = world.worker("--spec 'Pick a port' --on box");
    let mut browser = Browser::signed_in(&world);
    browser.sees("main", "Nothing needs you");

    let asking = worker.spawn("ask --question 'Which port?' --options 80,8080");
    browser.sees("[aria-label=Question]", "Pick a port, on box");
    browser.click("button:text-is('8080')");
    assert_eq!(asking.finish().exits(0).stdout, "8080");
    browser.loses(".need");

    // A draft and its focus outlast the news that comes while it is typed.
    let asking = worker.spawn("ask --question Why?");
    browser.step(json!(["fill", ".need textarea", "It is free,\n\"ça va\""]));
    let task = world.new_task("");
    world.ok(["gate-create", "--task", &task, "--question", "Ship it?", "--options", "yes,no"]);
    browser.sees("[aria-label=Gate]", "Ship it?");
    wait_until("the title to count both", || browser.evaluate("document.title") == "(2) Overview · Towline");
    browser.press("Enter");
    assert_eq!(asking.finish().exits(0).stdout, "It is free,\n\"ça va\"");

    browser.click("button:text-is('yes')");
    browser.sees("main", "Nothing needs you");
    assert_eq!(
        world.ok("gate-list").pick("gates.0.resolution gates.0.resolved_by"),
        json!(["yes", "lead@host"])
    );
    assert_eq!(world.task(&task)["status"], "ready");
}

#[test]
#[ignore = "needs chromium and tests/install-browser"]
fn a_remote_chat_and_terminal_are_read_steered_and_stopped() {
    let world = World::new();
    let machine = world.add_machine("box");
    let (chat, _) = parrot(&world, "--on box");
    let mut browser = Browser::signed_in(&world);
    browser.go("workers");
    browser.click("a.name:text-is('Chat')");
    browser.submit(".console textarea", "Use **tabs**\n\n| a |\n|---|\n| `b` |");
    browser.sees(".assistant .markdown strong", "tabs");
    browser.sees(".assistant td code", "b");
    browser.click("button:text-is('Stop')");
    world.until(["chat", "read", &chat], "chat.status", "exited");
    browser.submit("[aria-label*=resume]", "Once more");
    browser.sees(".assistant", "Once more");
    assert_eq!(browser.count(".assistant td"), 1);

    let worker = world.ok(
        "worker-start --spec Count --on box -- sh -c 'echo $$; while read -r n; do echo $((n * 2)); done'",
    );
    let dispatch = worker.text("dispatchId");
    browser.go("overview");
    browser.click("a.name:text-is('Count') >> nth=-1");
    browser.submit(".console textarea", "21000000");
    browser.sees(".output.terminal", "42000000");

    // What could not be sent is kept.
    machine.cut();
    browser.sees(".facts", "unverifiable");
    browser.submit(".console textarea", "400000000");
    browser.sees(".console .problem:has(+ .box)", "box");
    machine.restore();
    browser.click(".console button:text-is('Enter')");
    browser.sees(".output.terminal", "800000000");

    let pid = world.ok(["worker-read", "--dispatch", &dispatch]).text("terminal.tail.0").parse().unwrap();
    browser.click("button:text-is('Stop')");
    wait_until("the worker to end", || !processes::is_running(pid));
    browser.sees(".facts", "stopped");
}
