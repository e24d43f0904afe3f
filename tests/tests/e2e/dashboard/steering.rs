//! Answering, steering and stopping from the page.

use serde_json::json;
use towline_tests::{Fields, World, processes, wait_until};

use super::consoles::SCREEN;
use super::{Engine, parrot};

fn a_remote_workers_question_is_answered_and_a_gate_resolved(engine: Engine) {
    let world = World::new();
    world.add_machine("box");
    let worker = world.worker("--spec 'Pick a port' --on box");
    let mut browser = engine.signed_in(&world);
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
    browser.sees("main", "No answer is awaited");
    assert_eq!(
        world.ok("gate-list").pick("gates.0.resolution gates.0.resolved_by"),
        json!(["yes", "lead@host"])
    );
    assert_eq!(world.task(&task)["status"], "ready");
}

fn a_remote_chat_and_terminal_are_read_steered_and_stopped(engine: Engine) {
    let world = World::new();
    let machine = world.add_machine("box");
    let (chat, _) = parrot(&world, "--on box");
    let mut browser = engine.signed_in(&world);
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
    browser.click("[aria-label='At work'] a.name:text-is('Count')");
    browser.submit(".console textarea", "21000000");
    browser.sees(SCREEN, "42000000");

    // What could not be sent is kept.
    machine.cut();
    browser.sees(".facts", "unverifiable");
    browser.submit(".console textarea", "400000000");
    browser.sees(".console .problem:has(+ .box)", "box");
    machine.restore();
    browser.click(".console button:text-is('Enter')");
    browser.sees(SCREEN, "800000000");

    let pid = world.ok(["worker-read", "--dispatch", &dispatch]).text("terminal.tail.0").parse().unwrap();
    browser.click("button:text-is('Stop')");
    wait_until("the worker to end", || !processes::is_running(pid));
    browser.sees(".facts", "stopped");
}

fn allow_answers_only_a_whole_prompt_that_was_on_screen(engine: Engine) {
    let world = World::new();
    let long = format!("{} last-words", "x ".repeat(5000));
    let asks = |(id, command): (usize, &str)| {
        let request = json!({"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": command}});
        format!("{}\n", json!({"type": "control_request", "request_id": id, "request": request}))
    };
    let commands = ["first", "second", &long, &"y".repeat(300_000)];
    let prompts = world.write("prompts", String::from_iter(commands.into_iter().enumerate().map(asks)));
    let ready = json!({"type": "control_response", "response": {"request_id": "initialize"}});
    let script = world.script(
        "agent",
        &format!("read -r line; echo '{ready}'; read -r line; cat {prompts}; cat >/dev/null"),
    );
    world.write(
        "host/towline/config.toml",
        format!("[agents.bot]\nprotocol = 'claude'\ncommand = ['{script}']\n"),
    );
    world.ok("chat start --agent bot --prompt Go");
    world.until("pending", "count", 4);
    let mut browser = engine.signed_in(&world);
    browser.sees(".need pre", "last-words");
    browser.sees(".need:has(pre:has-text('more bytes'))", "cannot be allowed here");
    assert_eq!(browser.count("button:text-is('Allow')"), 3);

    browser.submit(".need:has(pre:has-text('second')) textarea", "");
    // The second click comes at the same place, as soon as the next card has moved there.
    browser.step(json!([
        "clickTwice",
        "button:text-is('Allow') >> nth=0",
        ".need:has(pre:has-text('first'))"
    ]));
    browser.click(".need:has(pre:has-text('last-words')) button:text-is('Allow')");
    browser.loses(".need:has(pre:has-text('last-words'))");
    assert!(world.until("pending", "count", 2).text("approvals.0.detail").contains("second"));
}

in_each_browser! {
    a_remote_workers_question_is_answered_and_a_gate_resolved,
    a_remote_chat_and_terminal_are_read_steered_and_stopped,
    allow_answers_only_a_whole_prompt_that_was_on_screen,
}
