//! Caps and waiting starts, with real machines.

use std::fs;

use serde_json::json;
use towline_tests::{Fields, Shell, World, processes, wait_until};

use super::{first_told, told};

/// Queues a new task, and gives its id.
#[track_caller]
fn queue(shell: &Shell, flags: &str) -> String {
    let queued = shell.ok(format!("worker-start --when-ready --spec Work {flags}"));
    assert_eq!(queued.pick("state dispatchId"), json!(["queued", null]));
    queued.text("taskId")
}

/// Oldest first.
fn machines_used(shell: &Shell) -> Vec<String> {
    shell.ok("worker-list").each("workers", "machine").into_iter().rev().collect()
}

#[test]
fn a_cap_holds_however_many_starts_race() {
    let world = World::new();
    let machine = world.add_machine("box");
    machine.refused("forbidden", "machine set box --max-workers 9");
    assert_eq!(world.ok("machine set box --max-workers 3")["machine"]["maxWorkers"], 3);
    world.new_run();
    let racers: Vec<_> = (0..8).map(|_| world.spawn_json("worker-start --spec x --on box -- cat")).collect();
    let (won, lost): (Vec<_>, Vec<_>) =
        racers.into_iter().map(|racer| racer.finish()).partition(|it| it.document()["ok"] == true);
    assert_eq!(won.len(), 3);
    assert!(lost.iter().all(|it| it.refusal("machine_busy").text("message").contains("cap 3")));
    assert_eq!(world.ok("task-list")["count"], 3, "a refused start leaves no task");

    let (task, terminal) = (world.new_task(""), world.terminal("--on box"));
    world.refused("machine_busy", ["dispatch", "--task", &task, "--to", &terminal.address]);
    machine.refused("machine_busy", "worker-start --spec x -- cat");
    world.ok(["worker-stop", "--dispatch", &won[0].result().text("dispatchId")]);
    world.ok(["dispatch", "--task", &task, "--to", &terminal.address]);
}

#[test]
fn the_least_loaded_machine_that_is_online_takes_the_task() {
    let world = World::new();
    let [_a, b] = ["a", "b"].map(|name| world.add_machine(name));
    world.ok("worker-start --spec x --on a -- cat");
    (0..3).for_each(|_| _ = queue(&world, "--on a,b -- cat"));
    assert_eq!(machines_used(&world), ["a", "b", "a", "b"]);

    b.cut();
    let waiting = queue(&world, "--on b -- cat");
    queue(&world, "--on b,a -- cat");
    assert_eq!(machines_used(&world)[4..], ["a"], "nothing is started again for b's unverifiable workers");
    assert!(world.task(&waiting).text("when_ready.obstacle").starts_with("b is "));
    b.restore();
    assert_eq!(machines_used(&world)[4..], ["a", "b"]);
}

#[test]
fn a_machine_that_cannot_start_it_gives_way_to_the_next() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.add_machine(name));
    fs::create_dir(b.user_home().join("work")).unwrap();
    queue(&world, "--on a,b --cwd work --report-exit -- true");
    assert_eq!(first_told(&world, "run_finished")["subject"], "Run finished: 1 of 1 tasks completed");
    assert_eq!(machines_used(&world), ["a", "b"]);

    let task = queue(&world, "--on a --cwd work --report-exit -- true");
    assert!(first_told(&world, "run_stalled").text("subject").contains("could not be started on a"));
    fs::create_dir(a.user_home().join("work")).unwrap();
    world.ok(format!("task-update --id {task} --status ready"));
    wait_until("the run to finish again", || told(&world, "run_finished").len() == 2);
}

#[test]
fn rights_are_judged_again_at_the_start() {
    let world = World::new();
    let (laptop, _box) = (world.add_machine_with("laptop", "--trust"), world.add_machine("box"));
    world.ok("machine set box --max-workers 0");
    queue(&laptop, "--on box -- cat");
    world.ok("machine confine laptop");
    world.ok("machine set box --unlimited");
    assert!(first_told(&laptop, "run_stalled").text("body").contains("laptop is confined"));
    assert!(machines_used(&laptop).is_empty());
    laptop.refused("forbidden", "worker-start --when-ready --spec x --on laptop,box -- cat");
}

#[test]
fn a_restricted_agent_asks_for_no_more_than_it_could_start_and_takes_its_starts_with_it() {
    let world = World::new();
    world.ok("machine set host --max-workers 0");
    let (plan, out) = (world.path("plan.toml"), world.path("out"));
    world.write("plan.toml", "version = 1\nname = 'p'\n[tasks.a]\nspec = 'x'\ncwd = '.'\ncommand = ['true']");
    let script = format!(
        "for flags in '-- true' '--agent idle --env A=1' '--agent idle --verify true' '--agent idle --cwd /' '--agent idle'
         do towline worker-start --when-ready --spec x $flags >/dev/null 2>&1; printf '%s ' $?; done >{out}.part
         towline plan apply {plan} 2>>{out}.part; mv {out}.part {out}; exec cat"
    );
    let config = format!(
        "[agents.idle]\ncommand = 'cat'\n[agents.bot]\nmay_start = ['idle']\ncommand = '{}'",
        world.script("bot", &script)
    );
    fs::write(world.home().join("config.toml"), config).unwrap();
    let chat = world.ok("chat start --agent bot").text("chat.address");
    let said = towline_tests::wait_for("the agent's calls", || fs::read_to_string(&out).ok());
    assert!(said.starts_with("1 1 1 1 0 ") && said.contains("is restricted"), "{said}");

    world.ok(["chat", "close", &chat]);
    world.ok(["chat", "rm", &chat]);
    world.ok("machine set host --unlimited");
    let task = world.ok(["task-list", "--run", &world.ok("run-list").text("runs.0.id")])["tasks"][0].take();
    assert!(task.text("when_ready.obstacle").contains("has been removed"), "{task}");
}

#[test]
fn values_of_env_stay_out_of_the_store_and_their_loss_is_told() {
    let world = World::new();
    let job =
        format!("--env TOKEN=hunter2 --report-exit -- {}", world.script("job", r#"[ "${#TOKEN}" = 7 ]"#));
    world.ok("machine set host --max-workers 0");
    queue(&world, &job);
    world.ok("machine set host --unlimited");
    assert_eq!(first_told(&world, "run_finished")["subject"], "Run finished: 1 of 1 tasks completed");

    world.ok("machine set host --max-workers 0");
    let task = queue(&world, &job);
    processes::kill(world.host_pid());
    world.sh(r#"grep -rl hunter2 "$TOWLINE_HOME/store""#).exits(1);
    world.ok("machine set host --unlimited");
    assert!(
        first_told(&world, "run_stalled")
            .text("body")
            .contains("the value of TOKEN; those of --env are only in memory")
    );
    world.ok(format!("worker-start --when-ready --task {task} {job}"));
    world.until("task-list", "tasks.1.status", "completed");
}

#[test]
fn a_removed_machines_worker_is_not_doubled_and_its_queue_moves_on() {
    let world = World::new();
    let machine = world.add_machine("box");
    world.ok("machine set box --max-workers 1");
    world.ok("machine set host --max-workers 0");
    let [lost, stranded, moved] =
        ["box,host", "box", "box,host"].map(|on| queue(&world, &format!("--on {on} -- cat")));
    machine.cut();
    world.ok("machine remove box --force");
    world.ok("machine set host --unlimited");
    assert!(world.task(&lost).text("when_ready.obstacle").contains("may still be running"));
    assert_eq!(world.task(&stranded).text("when_ready.obstacle"), "box has been removed");
    assert_eq!(world.task(&moved)["status"], "dispatched");
    assert_eq!(world.ok("host verify")["problems"], json!([]));
}

#[test]
fn a_restored_host_starts_nothing_that_may_have_run_since_the_backup() {
    let world = World::new();
    world.ok("machine set host --max-workers 0");
    let (task, file) = (queue(&world, "--report-exit -- true"), world.path("backup"));
    world.ok(["host", "backup", &file]);
    world.ok("host stop");
    let restored = world.with("TOWLINE_HOME", world.path("restored"));
    restored.ok(["host", "restore", &file]);
    restored.ok("machine set host --unlimited");
    assert!(first_told(&restored, "run_stalled").text("subject").contains("restored"));
    restored.ok(format!("task-update --id {task} --status ready"));
    first_told(&restored, "run_finished");
}
