//! What is deleted, or no longer needed, leaves the disk.

use serde_json::json;
use towline_tests::{Fields, Rig, Shell, World, wait_until};

const LEAD: &str = "lead@host";
const DAY: u64 = 86_400_000;
const SECRET: &str = "hunter2-0451";

fn is_on_disk(shell: &Shell, folder: &str, text: &str) -> bool {
    let folder = shell.home().join(folder);
    shell.running("grep").run(["-rqsF", "-D", "skip", text, folder.to_str().unwrap()]).status == 0
}

fn has_environment(shell: &Shell) -> bool {
    shell.inside(shell.home()).sh("ls launches/*/environment.json").status == 0
}

#[test]
fn uninstall_with_no_terminal_needs_a_yes() {
    let world = World::new();
    world.new_run();
    assert!(world.refused("invalid_argument", "uninstall").text("message").contains("--yes"));
    assert_eq!(world.ok("run-list").list("runs").len(), 1);
}

#[test]
fn a_chat_workers_secrets_go_on_each_path_that_ends_it() {
    for ending in ["worker-release --dispatch", "worker-stop --dispatch", "run-close", "reset --tasks --yes"]
    {
        let world = World::new();
        let started = world.ok(format!(
            "worker-start --spec Work --mode chat --env TOKEN={SECRET} -- sh -c 'read -r brief'"
        ));
        world.take_mail();
        assert!(is_on_disk(&world, "", SECRET) && has_environment(&world));
        let id = if ending.ends_with("--dispatch") { started.text("dispatchId") } else { String::new() };
        world.ok(format!("{ending} {id}"));
        wait_until(ending, || !is_on_disk(&world, "", SECRET) && !has_environment(&world));
        // It must not run on without them.
        let refusal =
            world.refused("launch_failed", ["chat", "send", &started.text("effects.0.id"), "--text", "More"]);
        assert!(refusal.text("message").contains("TOKEN is no longer saved"), "{refusal}");
    }
}

#[test]
fn a_chats_secrets_are_in_its_latest_launch_alone_and_go_with_its_machine() {
    let world = World::new();
    let machine = world.add_machine("box");
    world
        .run(format!("worker-start --spec Work --on box --mode chat --env TOKEN={SECRET} -- /nowhere"))
        .exits(1);
    wait_until("a failed start to keep none", || !is_on_disk(&machine, "", SECRET));
    let chat = world.ok(format!("chat start --on box --env TOKEN={SECRET} -- cat")).text("chat.address");
    world.ok(["chat", "close", &chat]);
    world.ok(["chat", "send", &chat, "--text", "Again"]);
    assert_eq!(machine.inside(machine.home()).sh("ls launches/*/env.json | wc -l").stdout.trim(), "1");
    world.ok("machine remove box --force");
    assert!(!is_on_disk(&machine, "", SECRET));
}

#[test]
fn a_reset_deletes_its_workers_output_and_chat_rm_all_of_a_chats() {
    let world = World::new();
    world.ok("worker-start --spec Rotate-the-key --report-exit -- echo printed-by-the-worker");
    world.take_mail();
    let chat = world.ok("chat start --prompt said-to-the-chat -- cat").text("chat.address");
    wait_until("both to be logged", || is_on_disk(&world, "launches", "said-to-the-chat"));
    world.ok(["chat", "close", &chat]);
    world.ok(["chat", "send", &chat, "--text", "Again"]);
    world.ok(["chat", "rm", &chat]);
    world.ok("reset --all --yes");
    for text in ["printed-by-the-worker", "said-to-the-chat"] {
        wait_until(text, || !is_on_disk(&world, "launches", text));
    }
    world.ok(["host", "backup", world.home().join("after").to_str().unwrap()]);
    assert!(!is_on_disk(&world, "after", "Rotate-the-key"));
}

fn holds(rig: &mut Rig, text: &str) -> Vec<String> {
    let found = rig
        .store()
        .0
        .iter()
        .filter(|(key, it)| key.contains(text) || String::from_utf8_lossy(it).contains(text));
    found.map(|(key, _)| key.clone()).collect()
}

fn rig_with_mail() -> Rig {
    let mut rig = Rig::new(0);
    rig.call(LEAD, "run-create", json!({"objective": "planned"})).unwrap();
    rig.call(LEAD, "task-create", json!({"spec": "planned"})).unwrap();
    rig.call(LEAD, "send", json!({"subject": "private", "body": "private"})).unwrap();
    rig.call(LEAD, "send", json!({"to": "nobody", "subject": "private"})).unwrap_err();
    let question = rig.call(LEAD, "ask", json!({"question": "private"})).unwrap();
    rig.call(LEAD, "reply", json!({"id": question["messageId"], "body": "private"})).unwrap();
    let delivery = rig.call(LEAD, "check", json!({})).unwrap();
    rig.call(LEAD, "check", json!({"ack": delivery["deliveryId"]})).unwrap();
    rig
}

#[test]
fn deleted_text_is_gone_from_receipts_and_indexes() {
    let mut rig = rig_with_mail();
    rig.call(LEAD, "reset", json!({"messages": true, "yes": true})).unwrap();
    assert_eq!([holds(&mut rig, "private"), holds(&mut rig, "message-")], [[""; 0]; 2]);
    assert!(!holds(&mut rig, "planned").is_empty());
    rig.call(LEAD, "reset", json!({"all": true, "yes": true})).unwrap();
    assert_eq!(holds(&mut rig, "planned"), [""; 0]);
}

#[test]
fn retention_deletes_mail_from_receipts_too() {
    let world = World::new();
    world.write("host/towline/config.toml", "[retention]\nmail_days = 1\n");
    let mut rig = rig_with_mail();
    rig.configure(towline_relay::Home::make_host(&world.home()).unwrap().config().unwrap());
    rig.advance(2 * DAY);
    rig.keep_up();
    assert_eq!(holds(&mut rig, "private"), [""; 0]);
    assert!(!holds(&mut rig, "receipt/").is_empty());
}

#[test]
fn retention_frees_a_launch_a_month_after_its_end_and_keeps_how_it_ended() {
    let mut rig = Rig::new(0);
    let start = || json!({"spec": "x", "command": ["true"]});
    let ended = rig.call(LEAD, "worker-start", start()).unwrap();
    rig.exit(&ended.text("effects.0.id"));
    rig.call(LEAD, "worker-start", start()).unwrap();
    for (days, forgotten) in [(29, 0), (2, 1), (60, 1)] {
        rig.advance(days * DAY);
        rig.keep_up();
        assert_eq!(rig.forgotten, forgotten);
    }
    let shown = rig.call(LEAD, "worker-show", json!({"dispatch": ended["dispatchId"]})).unwrap();
    assert_eq!(shown.at("worker.exitCode"), 1);
}
