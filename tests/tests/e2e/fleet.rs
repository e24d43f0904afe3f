//! Watching and being woken: `events`, `pending` and `actor --wake`.

use std::fs;

use serde_json::json;
use towline_tests::{Fields, World, wait_until};

#[test]
fn events_say_who_did_what_from_where_and_can_be_followed() {
    let world = World::new();
    let machine = world.add_machine("box");
    let local = world.new_run();
    let sender = machine.spawn_json("run-create --objective x");
    let pid = sender.pid();
    let remote = sender.finish().exits(0).result().text("run.id");

    let events = world.ok(["events", "--run", &remote]);
    events.has("events.0.kind events.0.at events.0.origin.uid");
    assert_eq!(
        events["events"][0].pick("actor origin.machine origin.kind origin.pid"),
        json!(["lead@box", "box", "command", pid])
    );
    assert!(!events.to_string().contains(&local));

    let all = world.ok("events --cursor 0");
    let (mut paged, mut cursor) = (Vec::new(), "0".to_owned());
    while paged.len() < all.list("events").len() {
        let page = world.ok(["events", "--limit", "1", "--cursor", &cursor]);
        paged.push(page.at("events.0").clone());
        cursor = page.text("cursor");
    }
    assert_eq!(paged, all.list("events"));

    let following = world.spawn("events --follow");
    wait_until("earlier events", || following.stdout().contains("lead@box"));
    let task = world.new_task("");
    wait_until("a new event", || following.stdout().contains(&task));
    assert_eq!(following.stdout().matches(&task).count(), 1);
}

#[test]
fn pending_lists_open_questions_and_gates_of_every_run() {
    let world = World::new();
    let worker = world.worker("--spec x");
    let question = worker.json("ask --question 'Which port?' --timeout-ms 1").result().text("messageId");
    let second = world.new_run();
    let gate =
        world.ok(["gate-create", "--task", &world.new_task(""), "--question", "Ship it?"]).text("gate.id");

    assert_eq!(
        world.ok("pending").pick("count questions.0.message_id gates.0.id"),
        json!([2, question, gate])
    );
    assert_eq!(world.ok(["pending", "--run", &second]).pick("count questions"), json!([1, []]));
    let page = world.ok("pending --limit 1");
    assert_eq!(world.ok(["pending", "--cursor", &page.text("nextCursor")])["count"], 1);
    let shown = world.plain("pending");
    assert!(
        ["Which port?", "Ship it?", "reply --id", "gate-resolve --id"]
            .iter()
            .all(|part| shown.contains(part)),
        "{shown}"
    );

    world.ok(["gate-resolve", "--id", &gate, "--resolution", "yes"]);
    world.ok(["worker-stop", "--dispatch", &worker.dispatch]);
    assert_eq!(world.ok("pending")["count"], 0, "nobody waits for a stopped worker's answer");
}

#[test]
fn a_wake_command_runs_on_its_names_machine_when_mail_needs_action() {
    let world = World::new();
    let machine = world.add_machine("box");
    let log = world.path("woken");
    let wake =
        format!("towline check --take --json >{log}.new; towline whoami >>{log}.new; mv {log}.new {log}");
    machine.ok(["actor", "add", "cron", "--wake", &wake]);
    let listed = machine.ok("actor list");
    assert!(
        listed.list("actors").iter().any(|actor| actor.pick("address wake") == json!(["cron@box", wake]))
    );

    for subject in ["first", "second"] {
        world.ok("send --to cron --subject chatter");
        // An order behind any wake-up for that chatter has been carried out.
        world.terminal("--on box");
        assert_eq!(machine.named("cron").ok("check --peek")["count"], 1, "a status wakes nobody");
        world.ok(["send", "--to", "cron", "--type", "escalation", "--subject", subject]);
        wait_until("the wake command", || fs::exists(&log).unwrap());
        let woken = fs::read_to_string(&log).unwrap();
        assert!([subject, "chatter", "cron@box"].iter().all(|part| woken.contains(part)), "{woken}");
        fs::remove_file(&log).unwrap();
    }
    assert_eq!(machine.ok(["actor", "add", "cron", "--wake", ""])["actor"]["wake"], json!(null));
}
