//! `explain`, `status` and `task-list --graph`. `teams::table` has who may ask after what.

use serde_json::{Value, json};
use towline_tests::{Fields, Shell, World, processes, wait_until};

use crate::proofs::Gated;

#[track_caller]
fn explained(shell: &Shell, id: &str) -> Value {
    shell.ok(["explain", id])
}

fn done(explanation: &Value) -> Vec<String> {
    let steps = explanation.list("steps").iter().filter(|step| step["done"] == true);
    steps.inspect(|step| assert!(step["at"].is_string(), "{step}")).map(|step| step.text("name")).collect()
}

fn roots(explanation: &Value) -> Vec<String> {
    let roots = explanation.list("causes").iter().filter(|cause| cause["root"] == true);
    roots.map(|cause| cause.text("text")).collect()
}

/// Runs the last command that the explanation offers.
#[track_caller]
fn follow_advice(shell: &Shell, id: &str) {
    let command = explained(shell, id).each("next", "command").pop().expect("a command");
    shell.ok(command.trim_start_matches("towline ").replace("--agent ID", "--report-exit -- true"));
}

#[test]
fn a_request_is_followed_from_an_offline_box_to_its_acknowledgement() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Work --on box");
    let other = world.worker("--spec Other --on box");
    machine.cut();
    worker.ok("send --subject First");
    let request = worker.ok("send --subject Second").text("mutation.requestId");
    processes::kill(machine.relay_pid());
    let queued = explained(&worker, &request);
    assert_eq!(
        (queued.pick("state title"), done(&queued)),
        (json!(["queued", "Second"]), vec!["queued".into()])
    );
    assert!(queued.text("summary").contains("outbox of box, behind 1 more"));
    assert_eq!(explained(&machine, &request), queued);
    other.refused("link_down", ["explain", &request]);
    world.refused("request_not_found", ["explain", &request]);

    machine.restore();
    let stored = explained(&worker, &request);
    assert_eq!(
        (done(&stored), stored.at("steps.0.at")),
        (vec!["queued".into(), "stored".into()], queued.at("steps.0.at"))
    );
    assert_eq!(roots(&stored), ["lead@host has not checked its mail"]);
    other.refused("request_not_found", ["explain", &request]);

    let message = world.ok("check").text("messages.1.id");
    assert_eq!(explained(&world, &request)["state"], "delivered");
    follow_advice(&world, &message);
    let read = explained(&worker, &message);
    assert_eq!(done(&read), ["queued", "stored", "delivered", "acknowledged"]);
    assert!(read.each("steps", "at").is_sorted() && read.list("next").is_empty());
    other.refused("message_not_found", ["explain", &message]);
}

#[test]
fn a_request_that_was_refused_or_is_held_for_its_check_says_so() {
    let world = World::new();
    let machine = world.add_machine("box");
    machine.cut();
    machine.ok("send --to nobody --subject Lost --retry-request lost");
    machine.restore();
    let refused = explained(&machine, "lost");
    assert!(refused["state"] == "refused" && refused.text("summary").contains("terminal_not_found"));

    let check = Gated::new(&world);
    let worker = world.worker(format!("--spec Work --on box {}", check.flag));
    let reporting = worker.spawn("send --type worker_done --outcome succeeded --retry-request mine");
    check.await_run(1);
    assert_eq!(explained(&worker, "mine")["state"], "checking");
    assert_eq!(worker.ok("request-show --request mine")["state"], "queued");
    world.until(["explain", &worker.task], "causes.0.state", "checking");
    check.end(7);
    reporting.finish().exits(1);
    assert!(roots(&explained(&world, &worker.task))[0].ends_with("the check says 7"));
}

#[test]
fn a_sender_learns_nothing_of_a_strangers_run_or_state() {
    let world = World::new();
    let machine = world.add_machine("box");
    let run = world.new_run();
    let message = machine.ok("send --to lead@host --subject Hello").text("message.id");
    let explanation = explained(&machine, &message);
    assert!(!explanation.to_string().contains(&run) && roots(&explanation).is_empty(), "{explanation:#}");

    let first = world.new_task("--task-title Classified");
    world.ok(["task-update", "--id", &first, "--status", "completed"]);
    let worker = world.worker(format!("--spec Work --on box --deps {first}"));
    world.ok(["task-update", "--id", &first, "--status", "failed"]);
    assert_eq!(explained(&machine, &worker.task).pick("kind id"), json!(["worker", worker.dispatch]));
    machine.refused("task_not_found", ["explain", &first]);
    machine.refused("run_not_found", ["explain", &run]);
}

#[test]
fn a_task_is_traced_to_each_root_cause_and_the_command_offered_moves_it() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Lexer --on box");
    let [left, right] = [(); 2].map(|()| world.new_task(&format!("--deps {}", worker.task)));
    let last = world.new_task(&format!("--deps {left},{right}"));
    let causes = || roots(&explained(&world, &last));
    assert_eq!(causes(), ["it is at work"]);
    assert_eq!(explained(&world, &worker.address)["id"], *worker.dispatch);

    let asking = worker.spawn("ask --question 'Which port?'");
    let question = world.take_mail()[0].text("id");
    let tree = explained(&world, &last);
    let path = [&left, &worker.task, &worker.dispatch, &question, &right, &worker.task];
    assert_eq!(tree.each("causes", "id"), path.map(String::clone));
    assert_eq!(
        json!(Vec::from_iter(tree.list("causes").iter().map(|it| &it["depth"]))),
        json!([0, 1, 2, 3, 0, 1])
    );
    assert_eq!(tree["summary"], "it asks: Which port?");
    assert!(world.plain(["explain", &last]).contains(&format!("│        └─ {question}  unanswered")));
    follow_advice(&world, &last);
    asking.finish().exits(0);
    assert_eq!(done(&explained(&world, &question)).last().unwrap(), "answered");

    machine.cut();
    assert_eq!(explained(&world, &last).each("next", "command"), ["towline machine connect box"]);
    machine.restore();
    worker.report("failed");
    assert_eq!(causes(), ["it reported failure"]);
    let retry = explained(&world, &last).each("next", "command").pop().unwrap();
    let (flags, command) = retry.trim_start_matches("towline ").split_once(" -- ").unwrap();
    assert!(flags.contains("--on box") && command.starts_with("sh -c"), "{retry}");
    world.ok(format!("{flags} --report-exit -- true"));
    world.until(["explain", &left], "state", "ready");

    let gate = world.ok(["gate-create", "--task", &left, "--question", "Ship?"]).text("gate.id");
    world.ok(["task-update", "--id", &right, "--status", "cancelled"]);
    assert_eq!(causes(), ["a gate asks: Ship?", "it was marked cancelled"]);
    assert_eq!(explained(&world, &gate)["id"], *left);
    follow_advice(&world, &last);
    assert_eq!(causes(), ["a gate asks: Ship?", "nobody has started it"]);
    follow_advice(&world, &gate);
    assert_eq!(causes(), ["nobody has started it"; 2]);
}

#[test]
fn a_long_chain_and_a_run_show_only_the_tasks_that_are_causes() {
    let world = World::new();
    let run = world.new_run();
    assert_eq!(explained(&world, &run)["summary"], "it has no tasks");
    let first = world.new_task("");
    let last = (0..12).fold(first.clone(), |dep, _| world.new_task(&format!("--deps {dep}")));
    for (id, omitted) in [(&last, 11), (&run, 12)] {
        let explanation = explained(&world, id);
        assert_eq!(explanation.pick("causes.0.id omitted"), json!([first, omitted]));
        assert_eq!(roots(&explanation), ["nobody has started it"]);
    }
    world.worker(format!("--task {first}")).report("succeeded");
    assert!(roots(&explained(&world, &run)).contains(&"lead@host has not checked its mail".into()));
    world.ok("run-close");
    assert!(roots(&explained(&world, &last))[0].contains("closed"));
}

#[test]
fn status_shows_the_workers_of_a_run_once_it_is_shared() {
    let world = World::new();
    world.listen();
    let ana = world.teammate("ana", "ana-laptop", "");
    let shared = world.worker("--spec Shared");
    world.new_run();
    world.worker("--spec Private");
    assert_eq!(ana.ok("status")["workerCount"], 0);
    world.ok(["run-share", "--id", &shared.run, "--with", "ana"]);
    let status = ana.ok("status");
    assert_eq!(
        (status.each("workers", "dispatchId"), &status["workerCount"]),
        (vec![shared.dispatch], &json!(1))
    );
}

#[test]
fn status_fits_the_screen_and_keeps_the_worker_that_waits() {
    let world = World::new();
    let oldest = world.worker(["--spec", &"Long ".repeat(30)]);
    let _asking = oldest.spawn("ask --question 'Which port?'");
    world.take_mail();
    (0..19).for_each(|_| drop(world.ok("worker-start --spec Work -- cat")));
    let mut terminal = world.pty("status");
    assert_eq!(terminal.finish(), 0);
    let shown = terminal.shown();
    assert!(shown.lines().count() < 24 && shown.lines().all(|line| line.chars().count() <= 100), "{shown}");
    assert!(
        ["Which port?", &oldest.dispatch, "more: towline worker-list"].iter().all(|it| shown.contains(it)),
        "{shown}"
    );
    assert_eq!(world.plain("status").matches("ctx_").count(), 20);
}

#[test]
fn a_watch_follows_changes_and_restarts_and_starts_no_host() {
    let world = World::new();
    let (mut terminal, piped) = (world.pty("status --watch"), world.spawn("status --watch"));
    let shows = |text: &str| {
        terminal.expect(text);
        wait_until("the piped watch to show it", || piped.stdout().contains(text));
    };
    shows("The host is not running");
    world.ok("run-create --objective First");
    shows("First");
    world.ok("host stop");
    wait_until("the stop to show", || piped.stdout().matches("is not running").count() >= 2);
    world.ok("run-create --objective Second");
    shows("Second");
    assert!(terminal.shown().contains("\x1b[H") && !piped.stdout().contains('\x1b'));
    terminal.type_keys("\x03");
    terminal.finish();
}

#[test]
fn the_graph_is_drawn_with_each_task_below_its_dependencies() {
    let world = World::new();
    world.new_run();
    let docs = world.new_task("--task-title Docs");
    let lexer = world.new_task("--task-title Lexer");
    let [parser, checker] =
        ["Parser", "Checker"].map(|title| world.new_task(&format!("--task-title {title} --deps {lexer}")));
    world.ok(["task-update", "--id", &docs, "--deps", &format!("{parser},{checker}")]);
    world.ok(["task-update", "--id", &lexer, "--status", "completed"]);
    let expected = format!(
        "✓    {lexer}  completed  Lexer\n\
         ├─○  {parser}  ready      Parser\n\
         ○ │  {checker}  ready      Checker\n\
         ├─╯\n\
         ·    {docs}  pending    Docs\n"
    );
    assert_eq!(world.plain("task-list --graph"), expected);
}
