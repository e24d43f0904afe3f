//! What a worker is told, and how it gets there.

use std::fs;

use serde_json::{Value, json};
use towline_tests::{Fields, Live, Worker, World, wait_for, wait_until};

/// The brief without what differs from one task to the next.
fn wording(worker: &Worker) -> String {
    let brief = worker.ok("brief").text("preamble");
    [
        (&worker.task, "TASK"),
        (&worker.dispatch, "DISPATCH"),
        (&worker.run, "RUN"),
        (&worker.address, "ADDRESS"),
    ]
    .iter()
    .fold(brief, |brief, (id, name)| brief.replace(*id, &format!("<{name}>")))
}

fn turns(chat: &Live, count: usize) -> Vec<String> {
    wait_for("a chat's turns", || {
        let input = chat.input();
        let turns = input.lines().map(|line| serde_json::from_str::<Value>(line).unwrap().text("text"));
        (input.ends_with('\n') && input.lines().count() == count).then(|| turns.collect())
    })
}

#[test]
fn two_briefs_differ_only_in_their_chat_and_terminal_words() {
    let world = World::new();
    world.add_machine("box");
    let spec = "--spec 'Write the lexer.\nKeep it small.'";
    let terminal = wording(&world.worker(spec));
    let chat = wording(&world.worker(format!("{spec} --mode chat")));
    insta::assert_snapshot!("brief-terminal", terminal);
    insta::assert_snapshot!("brief-chat", chat);
    assert_eq!(wording(&world.worker(format!("{spec} --on box"))), terminal, "the machine changes nothing");

    assert!(chat.contains("this chat") && !chat.contains("terminal") && !chat.contains("shell open"));
    assert!(
        terminal.contains("this terminal") && terminal.contains("shell open") && !terminal.contains("chat")
    );
    let renamed = terminal.replace("this terminal", "this chat");
    assert_eq!(renamed.lines().count(), chat.lines().count());
    let differing: Vec<_> = renamed.lines().zip(chat.lines()).filter(|(a, b)| a != b).collect();
    assert!(
        matches!(differing[..], [(a, b)] if a.contains("shell open") && b.contains("message")),
        "{differing:#?}"
    );

    assert!(chat.contains("lead@host") && chat.lines().any(|line| line == "Your task ID is: <TASK>"));
    assert!(chat.trim_end().ends_with("\n=== TASK ===\nWrite the lexer.\nKeep it small."));
    let commands: Vec<_> =
        chat.lines().filter(|line| line.contains(" --") || line.contains("towline ")).collect();
    for taught in ["worker_done", " ask ", "escalation", " check"] {
        assert!(commands.iter().any(|line| line.contains(taught)), "{taught}");
    }
    for id in ["<TASK>", "<DISPATCH>", "<RUN>", "<ADDRESS>", "--from"] {
        assert!(!commands.iter().any(|line| line.contains(id)), "a command holds {id}");
    }
}

#[test]
fn a_worker_finds_the_same_brief_everywhere_and_reports_with_no_id() {
    let world = World::new();
    let (terminal, chat) = (world.worker("--spec x"), world.worker("--spec y --mode chat"));
    for worker in [&terminal, &chat] {
        let brief = worker.ok("brief").text("preamble");
        assert_eq!(fs::read_to_string(&worker.env["TOWLINE_BRIEF_FILE"]).unwrap(), brief);
        assert_eq!(worker.plain("brief").trim_end(), brief.trim_end());
        assert!(!brief.contains(&worker.env["TOWLINE_LAUNCH"]));
        let preview = ["dispatch-show", "--task", &worker.task, "--preamble"];
        assert_eq!(world.ok(preview).text("preamble"), brief);
        let filled = world.ok([&preview[..], &["--from", "somebody"]].concat()).text("preamble");
        assert!(filled.contains("somebody") && !filled.contains("lead@host"), "{filled}");
        assert_eq!(worker.report("succeeded").text("lifecycle.taskId"), worker.task);
    }
    assert_eq!(turns(&chat, 1), [chat.ok("brief").text("preamble")]);
    world.json("brief").exits(1);
}

#[test]
fn an_existing_chat_gets_its_brief_as_a_turn_and_a_terminal_as_a_paste() {
    let world = World::new();
    world.new_run();
    let (chat, terminal) = (world.chat(""), world.terminal(""));

    let task = world.new_task("");
    let dispatch = format!("dispatch --task {task} --to {} --inject", chat.address);
    let rehearsal = world.ok(format!("{dispatch} --dry-run"));
    assert_eq!(rehearsal.pick("dispatch injected"), json!([null, false]));
    assert_eq!(world.task(&task)["status"], "ready");
    let given = world.ok(format!("{dispatch} --return-preamble"));
    assert_eq!(given.pick("injected dispatch.assignee_handle"), json!([true, chat.address]));
    assert_eq!(given["preamble"], rehearsal["preamble"]);
    assert_eq!(turns(&chat, 1), [given.text("preamble")]);
    world.refused("actor_busy", ["worker-start", "--spec", "x", "--terminal", &chat.address]);
    assert_eq!(chat.report("succeeded").text("lifecycle.taskId"), task);

    let again = world.ok(["worker-start", "--spec", "More work", "--terminal", &chat.address]);
    assert_eq!(again.pick("state effects.0.id"), json!(["ready", chat.address]));
    assert!(turns(&chat, 2)[1].contains("More work"));
    assert_eq!(chat.report("succeeded")["lifecycle"]["taskId"], again["taskId"]);

    let pasted = world.ok(["worker-start", "--spec", "Paste me", "--terminal", &terminal.address]);
    wait_until("the paste", || terminal.input().contains("Paste me"));
    assert!(terminal.input().contains("this terminal"));
    assert_eq!(terminal.report("succeeded")["lifecycle"]["taskId"], pasted["taskId"]);
}

#[test]
fn a_dispatch_without_inject_types_nothing_and_may_go_to_a_name() {
    let world = World::new();
    world.new_run();
    let terminal = world.terminal("");
    world.ok("actor add cron");
    for (assignee, address) in [(&*terminal, &*terminal.address), (&world.named("cron"), "cron@host")] {
        let task = world.new_task("");
        let given = world.ok(["dispatch", "--task", &task, "--to", address]);
        assert_eq!(given.pick("injected dispatch.status"), json!([false, "dispatched"]));
        assert!(assignee.ok("brief").text("preamble").contains(&task));
        assert_eq!(assignee.report("succeeded").text("lifecycle.taskId"), task);
    }
    assert_eq!(terminal.input(), "");
}
