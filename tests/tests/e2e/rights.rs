//! What a confined machine may see and do, and what trust changes.

use serde_json::json;
use towline_tests::{Fields, Shell, World};

use crate::landing::{listed, project};
use crate::moving::{agent_hears, world_with_forgetful_agent};

const SECRET: &str = "classified";

/// A run on the host with one of everything, each marked as [`SECRET`].
struct Private {
    run: String,
    task: String,
    dispatch: String,
    gate: String,
    question: String,
    terminal: String,
    chat: String,
}

impl Private {
    fn new(world: &World) -> Self {
        world.ok(["run-create", "--objective", SECRET, "--retry-request", "key"]);
        let worker = world.worker(["--spec", SECRET, "--task-title", SECRET]);
        let task = world.ok(["task-create", "--spec", SECRET]).text("task.id");
        let gate = world.ok(["gate-create", "--task", &task, "--question", SECRET]).text("gate.id");
        let asked = worker.json(["ask", "--question", SECRET, "--timeout-ms", "1"]).result();
        world.ok(["actor", "add", "lead", "--wake", &format!("true {SECRET}")]);
        let chat = world.chat(["--prompt", SECRET]).address;
        let (terminal, question) = (worker.address.clone(), asked.text("messageId"));
        Self { run: worker.run, task, dispatch: worker.dispatch, gate, question, terminal, chat }
    }

    fn marks(&self) -> [&str; 8] {
        [
            SECRET,
            &self.run,
            &self.task,
            &self.dispatch,
            &self.gate,
            &self.question,
            &self.terminal,
            &self.chat,
        ]
    }

    /// Runs `line`, and asserts that it shows nothing of this run that it did not name itself.
    #[track_caller]
    fn is_hidden(&self, from: &Shell, line: &str) -> i32 {
        let output = from.json(line);
        for mark in self.marks().into_iter().filter(|mark| !line.contains(mark)) {
            assert!(!output.stdout.contains(mark) && !output.stderr.contains(mark), "{mark} leaks\n{output}");
        }
        output.status
    }

    fn reads(&self) -> Vec<String> {
        let Self { run, task, dispatch, terminal, chat, .. } = self;
        vec![
            format!("run-show --id {run}"),
            format!("task-list --run {run}"),
            format!("gate-list --run {run}"),
            format!("worker-list --run {run}"),
            format!("events --run {run}"),
            format!("pending --run {run}"),
            format!("dispatch-show --task {task} --preamble"),
            format!("worker-show --dispatch {dispatch}"),
            format!("worker-read --dispatch {dispatch}"),
            format!("inbox --terminal run:{run}"),
            format!("inbox --terminal dispatch:{dispatch}"),
            "inbox --terminal lead@host".to_owned(),
            format!("terminal show --terminal {terminal}"),
            format!("terminal read --terminal {terminal}"),
            format!("terminal wait --terminal {terminal} --for tui-idle"),
            format!("chat read {chat}"),
        ]
    }

    fn changes(&self) -> Vec<String> {
        let Self { run, task, dispatch, gate, question, terminal, chat } = self;
        vec![
            format!("run-use --id {run} --takeover"),
            format!("run-close --id {run}"),
            format!("check --run {run} --take"),
            format!("task-create --spec x --run {run}"),
            format!("task-update --id {task} --status cancelled"),
            format!("gate-create --task {task} --question x"),
            format!("gate-resolve --id {gate} --resolution x"),
            format!("reply --id {question} --body x"),
            format!("ask --resume {question} --timeout-ms 1"),
            format!("send --to {terminal} --subject x"),
            format!("send --to {chat} --subject x"),
            format!("send --to dispatch:{dispatch} --subject x"),
            format!("send --type worker_done --outcome failed --dispatch-id {dispatch}"),
            format!("dispatch --task {task} --dry-run"),
            format!("worker-start --task {task} -- true"),
            format!("move {dispatch} --to box"),
            format!("worker-stop --dispatch {dispatch}"),
            format!("worker-abandon --dispatch {dispatch}"),
            format!("worker-retain --dispatch {dispatch}"),
            format!("terminal send --terminal {terminal} --text x --enter"),
            format!("terminal attach --terminal {terminal}"),
            format!("terminal close --terminal {terminal}"),
            format!("chat send {chat} --text x"),
            format!("chat close {chat}"),
            format!("chat rm {chat}"),
            format!("reset --all --run {run} --yes"),
        ]
    }
}

#[test]
fn a_confined_box_learns_nothing_of_another_run_until_it_is_trusted() {
    let world = World::new();
    let machine = world.add_machine("box");
    let private = Private::new(&world);
    // Mail to a name is open to every machine, and its receipt must not tell where it landed.
    assert_eq!(private.is_hidden(&machine, "send --to lead@host --subject hello"), 0);
    let record = || ["task-list", "gate-list", "inbox", "run-list"].map(|verb| world.ok(verb));
    let before = record();
    let clip = |id: &str| id[..id.len() - 1].to_owned();

    for listing in
        ["run-list", "run-current", "worker-list", "terminal list", "chat list", "actor list", "pending"]
    {
        assert_eq!(private.is_hidden(&machine, listing), 0, "{listing}");
    }
    for listing in
        ["events --cursor 0", "status", "inbox", "check --all --run all", "request-show --request key"]
    {
        assert_eq!(private.is_hidden(&machine, listing), 0, "{listing}");
    }
    for near in [&private.terminal, &private.chat, &format!("run:{}", private.run)] {
        assert_eq!(private.is_hidden(&machine, &format!("send --subject x --to {}", clip(near))), 1);
    }
    for line in private.reads().into_iter().chain(private.changes()) {
        assert_eq!(private.is_hidden(&machine, &line), 1, "{line}");
    }
    machine.refused("forbidden", ["send", "--subject", "x", "--to", &format!("run:{}", private.run)]);
    assert_eq!(record(), before);

    world.ok("machine trust box");
    for line in private.reads() {
        machine.ok(line);
    }
    assert_eq!(machine.ok("run-list").each("runs", "objective"), [SECRET]);
    world.ok("machine confine box");
    assert_eq!(private.is_hidden(&machine, "run-list"), 0);
    assert_eq!(private.is_hidden(&machine, &private.reads()[0]), 1);
}

#[test]
fn a_worker_on_a_confined_box_sees_only_its_own_dispatch() {
    let world = World::new();
    world.add_machine("box");
    let private = Private::new(&world);
    let worker = world.worker("--spec mine --on box");
    assert_eq!(worker.run, private.run);
    let private = Private { run: SECRET.to_owned(), ..private };

    assert_eq!(worker.shown(&worker).text("dispatch.task_id"), worker.task);
    let run = &worker.run;
    for listing in ["task-list", "gate-list", "worker-list", "events --cursor 0", "pending"] {
        private.is_hidden(&worker, listing);
        private.is_hidden(&worker, &format!("{listing} --run {run}"));
    }
    for line in ["run-current", "run-list", "status", "inbox", &format!("run-show --id {run}")] {
        private.is_hidden(&worker, line);
    }
    for line in
        [format!("inbox --terminal run:{run}"), format!("worker-read --dispatch {}", private.dispatch)]
    {
        assert_eq!(private.is_hidden(&worker, &line), 1, "{line}");
    }
    worker.ok(["send", "--to", &private.terminal, "--subject", "We have a run in common"]);
}

#[test]
fn a_confined_box_starts_processes_only_on_itself() {
    let world = World::new();
    let machine = world.add_machine("box");
    let (terminal, proof) = (world.terminal(""), world.path("proof"));
    let starts = [
        format!("worker-start --spec x --on host -- touch {proof}"),
        format!("terminal create --on host --command 'touch {proof}'"),
        format!("chat start --on host -- touch {proof}"),
    ];
    let administers = [
        format!("machine add evil -- touch {proof}"),
        "machine trust box".to_owned(),
        "machine remove box --force".to_owned(),
        "machine connect box".to_owned(),
        "reset --all --yes".to_owned(),
    ];
    for line in starts.iter().chain(&administers) {
        machine.refused("forbidden", line);
    }
    machine.json(["worker-start", "--spec", "x", "--terminal", &terminal.address]).exits(1);
    machine.json(["actor", "add", "lead@host", "--wake", &format!("touch {proof}")]).document().has("error");
    let host = world.host_pid();
    machine.json("host stop --all");
    assert_eq!(world.host_pid(), host);
    assert!(!std::path::Path::new(&proof).exists() && terminal.input().is_empty());
    machine.wait_online();

    let own = machine.worker("--spec x");
    own.report("succeeded");
    assert_eq!(machine.take_mail()[0].pick("type origin.machine"), json!(["worker_done", "box"]));
    assert_eq!(world.ok("run-list").each("runs", "id"), [&*own.run], "the host sees every run");

    assert_eq!(world.ok("machine trust box")["machine"]["trusted"], true);
    for line in &starts {
        machine.ok(line);
    }
    towline_tests::wait_until("a trusted box's command to run", || std::path::Path::new(&proof).exists());
    // Administration is for a name, even on the host's own machine.
    for line in &administers {
        terminal.refused("forbidden", line);
    }
    world.ok("machine confine box");
    machine.refused("forbidden", &starts[0]);
}

#[test]
#[ignore = "needs git"]
fn neither_a_restricted_agent_nor_a_confined_box_moves_a_task() {
    let world = world_with_forgetful_agent();
    let (machine, repo) = (world.add_machine("box"), project(&world));
    let task = repo.ok("do work --agent bot --on box").text("task.id");
    let worker = agent_hears(&machine, "=== TASK ===");
    for caller in [&*machine, &worker] {
        caller.refused("task_not_found", ["move", &task, "--to", "host"]);
    }
    let own = project(&machine);
    own.ok("do own --agent bot");
    assert!(own.refused("forbidden", "move own --to host").text("message").contains("confined"));

    repo.ok("chat start --agent bot --prompt Coordinate");
    let restricted = agent_hears(&world, "Coordinate");
    restricted.ok(["run-use", "--takeover", "--id", &listed(&repo, "work").text("runId")]);
    assert!(
        restricted
            .refused("forbidden", ["move", &task, "--to", "host"])
            .text("message")
            .contains("restricted")
    );
    worker.ok("whoami");
}

#[test]
#[ignore = "needs git"]
fn a_task_leaves_a_machine_that_accepts_no_work_only_when_asked_there_and_goes_to_no_outsider() {
    let world = world_with_forgetful_agent();
    world.listen();
    let (laptop, desk) =
        (world.teammate("ana", "laptop", ""), world.teammate("ana", "desk", "--accept-work"));
    let (outsider, viewer) =
        (world.teammate("bo", "lab", "--accept-work"), world.teammate("cy --role viewer", "screen", ""));
    std::fs::copy(world.home().join("config.toml"), laptop.home().join("config.toml")).unwrap();
    let repo = project(&laptop);
    let task = repo.ok("do work --agent bot").text("task.id");
    let to = |machine| ["move", &task, "--to", machine];
    agent_hears(&laptop, "=== TASK ===").sh("touch before").exits(0);
    repo.ok("run-share --with cy --role view");
    outsider.ok("machine share lab --with ana");

    viewer.refused("forbidden", to("screen"));
    outsider.refused("task_not_found", to("lab"));
    desk.refused("forbidden", to("desk"));
    assert!(repo.refused("forbidden", to("lab")).text("message").contains("could then read"));
    repo.ok(to("desk"));
    let agent = agent_hears(&desk, "HAND-OVER");
    assert!(repo.refused("forbidden", to("laptop")).text("message").contains("accepts no work"));
    agent.report("succeeded");
    repo.ok("land work");
    assert!(repo.cwd.join("before").exists());
    assert_eq!(repo.ok("clean")["kept"], json!([]));
}
