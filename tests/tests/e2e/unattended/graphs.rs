//! Whole plans over several machines, with real git, from the caller's unpushed commit to its branches.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::json;
use towline_tests::{Fields, Machine, Shell, World, processes, wait_until};

use super::{first_told, told};

const GIT: &str = "git -c user.name=Tester -c user.email=tester@example.invalid";
const TASKS: usize = 30;
const CAP: usize = 4;

/// A repository with no remote, whose one commit holds what `script` makes.
fn repository(shell: &Shell, script: &str) -> Shell {
    let made =
        format!("mkdir app && cd app && git init -q && {script} && git add . && {GIT} commit -qm first");
    shell.sh(&made).exits(0);
    shell.inside(shell.user_home().join("app"))
}

fn git(repo: &Shell, line: &str) -> Vec<String> {
    repo.sh(&format!("git {line}")).exits(0).stdout.lines().map(String::from).collect()
}

/// One root, 14 tasks on it, then layers of 10, 4 and 1 that each join several of those before.
fn deps(task: usize) -> Vec<usize> {
    match task {
        0 => vec![],
        1..=14 => vec![0],
        15..=24 => vec![task - 14, task - 13],
        25..=28 => (0..4).map(|step| 15 + 2 * (task - 25) + step).collect(),
        _ => vec![12, 13, 14, 25, 26, 27, 28],
    }
}

fn ancestors(task: usize) -> BTreeSet<usize> {
    deps(task).into_iter().flat_map(|dep| ancestors(dep).into_iter().chain([dep])).collect()
}

struct Night {
    machines: [Machine; 3],
    repo: Shell,
    world: World,
}

impl Night {
    /// Applies the plan. The tasks on the root then hold their slots until [`Night::let_go`].
    fn begin() -> Self {
        let world = World::new();
        let machines = ["alpha", "beta", "gamma"].map(|name| world.add_machine(name));
        for machine in &machines {
            world.ok(format!("machine set {} --max-workers {CAP}", machine.name));
        }
        let (log, go) = (world.path("log"), world.path("go"));
        let work = format!(
            r#"set -e
            echo "start ${{HOME##*/}} $1 $(git log --format=%s | grep -x 'did-[0-9]*' | tr '\n' ' ')" >>{log}
            [ "$1" = 0 ] || until [ -e {go} ]; do sleep 0.2; done
            echo "$1" >"file-$1" && git add . && {GIT} commit -qm "did-$1"
            echo "end ${{HOME##*/}} $1" >>{log}"#
        );
        let work = world.script("work", &work);
        let mut plan =
            "version = 1\nname = 'night'\n[defaults]\non = ['alpha', 'beta', 'gamma']\nreport_exit = true\n"
                .to_owned();
        for task in 0..TASKS {
            let deps = json!(Vec::from_iter(deps(task).iter().map(|dep| format!("t{dep}"))));
            plan +=
                &format!("[tasks.t{task}]\nspec = 'Work'\ndeps = {deps}\ncommand = ['{work}', '{task}']\n");
        }
        let repo = repository(&world, "echo mine >unpushed");
        repo.ok(["plan", "apply", &world.write("plan.toml", plan)]);
        Self { machines, repo, world }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.world.path("log")).unwrap_or_default()
    }

    /// Waits step by step, so that the limit is on a lack of progress and not on the whole.
    fn reach(&self, word: &str, count: usize) {
        for step in 1..=count {
            wait_until(&format!("{word} number {step}"), || self.log().matches(word).count() >= step);
        }
    }

    fn fill_every_slot(&self) {
        self.reach("start ", 1 + 3 * CAP);
        let waiting = self.world.ok("task-list --ready");
        assert_eq!(waiting["count"], 14 - 3 * CAP);
        let obstacle = waiting.text("tasks.0.when_ready.obstacle");
        assert_eq!(obstacle.matches("is at its cap of 4").count(), 3, "{obstacle}");
    }

    fn let_go(&self) {
        self.world.write("go", "");
    }

    fn judge(&self) {
        self.reach("end ", TASKS);
        let finish = first_told(&self.world, "run_finished");
        assert_eq!(finish["subject"], "Run finished: 30 of 30 tasks completed");
        let workers = self.world.until("worker-list", "counts", json!({"released": TASKS}));
        assert_eq!(workers.each("workers", "dispatchStatus"), ["completed"; TASKS]);

        // As the processes themselves saw it.
        let (log, mut ran) = (self.log(), Vec::new());
        let (mut load, mut peak) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        for words in log.lines().map(|line| Vec::from_iter(line.split_whitespace())) {
            let (load, task) = (load.entry(words[1]).or_default(), words[2].parse().unwrap());
            if words[0] == "end" {
                *load -= 1;
                continue;
            }
            *load += 1;
            peak.entry(words[1]).and_modify(|peak| *peak = (*peak).max(*load)).or_insert(*load);
            let seen: BTreeSet<usize> =
                words[3..].iter().map(|it| it["did-".len()..].parse().unwrap()).collect();
            assert_eq!(seen, ancestors(task), "the commits that task {task} started from");
            ran.push(task);
        }
        ran.sort_unstable();
        assert_eq!(ran, Vec::from_iter(0..TASKS), "each task runs once");
        assert_eq!(peak, BTreeMap::from([("alpha", CAP), ("beta", CAP), ("gamma", CAP)]));

        let own = || git(&self.repo, "for-each-ref refs/heads --format='%(refname:short) %(objectname)'");
        let before = own();
        self.repo.ok(["worktree", "fetch", "--run", &finish.text("run_id")]);
        let (home, users): (Vec<_>, Vec<_>) = own().into_iter().partition(|it| it.starts_with("towline/"));
        assert_eq!((home.len(), users), (TASKS, before));
        for task in 0..TASKS {
            let files = ancestors(task).into_iter().chain([task]).map(|it| format!("file-{it}"));
            let held = git(&self.repo, &format!("ls-tree --name-only towline/night-t{task}"));
            assert_eq!(BTreeSet::from_iter(held), files.chain(["unpushed".into()]).collect());
        }
        assert_eq!(told(&self.world, "run_finished").len(), 1);
        assert_eq!(self.world.ok("host verify")["problems"], json!([]));
    }
}

#[test]
#[ignore = "needs git"]
fn thirty_tasks_run_once_each_under_their_caps_and_their_branches_come_home() {
    let night = Night::begin();
    night.fill_every_slot();
    night.let_go();
    night.judge();
    assert!(told(&night.world, "run_stalled").is_empty());
}

#[test]
#[ignore = "needs git"]
fn the_same_with_the_host_killed_twice_and_a_link_cut() {
    let night = Night::begin();
    let kill_host = || {
        processes::kill(night.world.host_pid());
        night.world.ok("host start");
    };
    // The root's result is on its way to the other machines.
    night.world.until("task-list", "tasks.0.status", "completed");
    kill_host();
    night.machines.iter().for_each(Machine::wait_online);
    night.fill_every_slot();
    night.machines[1].cut();
    night.let_go();
    // Those behind the cut finish unheard, and the two that had no slot run elsewhere.
    night.reach("end ", 15);
    night.machines[1].restore();
    night.reach("start ", 17);
    kill_host();
    night.judge();
}

#[test]
#[ignore = "needs git"]
fn the_example_plan_runs_to_its_gate_and_then_to_its_end() {
    let world = World::new();
    let _machines = ["alpha", "beta"].map(|name| world.add_machine(name));
    // In the agent's place: it reads its brief, leaves a file named for its worktree, and reports.
    let agent = format!(
        r#"read -r _; echo done >"${{PWD##*/}}.txt" && git add . && {GIT} commit -qm work
        towline send --type worker_done --outcome succeeded --subject Done; exec cat"#
    );
    let agent = world.script("agent", &agent);
    let config =
        format!("[agents.codex]\nprotocol = 'lines'\ncommand = '{agent}'\n[agents.codex.profiles.auto]");
    fs::write(world.home().join("config.toml"), config).unwrap();
    let check = world.script(
        "check",
        &format!(r#"echo "${{PWD##*/}}$*" $(ls ./*.txt | wc -l) >>{}"#, world.path("checks")),
    );
    let repo = repository(&world, &format!("cp {check} run-tests"));

    let run = repo
        .ok(["plan", "apply", concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples/plan.toml")])
        .text("runId");
    let stall = first_told(&world, "run_stalled");
    assert!(stall.text("subject").ends_with("waits at a gate: Mention it in the release notes?"), "{stall}");
    world.ok(["gate-resolve", "--id", &world.ok("gate-list").text("gates.0.id"), "--resolution", "yes"]);
    assert_eq!(first_told(&world, "run_finished")["subject"], "Run finished: 5 of 5 tasks completed");

    let checks = fs::read_to_string(world.path("checks")).unwrap().replace("csv-export-", "");
    let expected = ["all-tests--slow 4", "endpoint 2", "flag 2", "manual 4", "writer 1"];
    assert_eq!(BTreeSet::from_iter(checks.lines()), BTreeSet::from(expected));
    repo.ok(["worktree", "fetch", "--run", &run]);
    assert_eq!(git(&repo, "ls-tree --name-only towline/csv-export-all-tests").len(), 5);
}

#[test]
#[ignore = "needs git"]
fn a_plan_starts_from_the_commit_that_it_was_applied_on_and_stalls_at_a_conflict_for_a_command() {
    let world = World::new();
    let repo = repository(&world, "echo first >file");
    let edit =
        |name: &str| format!("[tasks.{name}]\nspec = 'x'\ncommand = ['sh', '-c', 'echo {name} >file']\n");
    let plan = format!(
        "version = 1\nname = 'p'\n[defaults]\nreport_exit = true\n{}{}\
         [tasks.join]\nspec = 'x'\ndeps = ['left', 'right']\ncommand = ['sh', '-c', 'true']",
        edit("left"),
        edit("right"),
    );
    world.ok("machine set host --max-workers 0");
    repo.ok(["plan", "apply", &world.write("plan.toml", plan)]);
    repo.sh(&format!("touch later && git add . && {GIT} commit -qm later")).exits(0);
    world.ok("machine set host --unlimited");
    let stall = first_told(&world, "run_stalled").text("body");
    assert!(stall.contains("(right) does not merge") && stall.contains("conflict in file"), "{stall}");
    assert_eq!(repo.ok("task-list").each("tasks", "status"), ["completed", "completed", "ready"]);

    assert_eq!(repo.ok("worktree fetch").each("branches", "branch"), ["towline/p-left", "towline/p-right"]);
    assert_eq!(git(&repo, "ls-tree --name-only towline/p-left"), ["file"]);
}

#[test]
#[ignore = "needs git"]
fn a_laptop_that_accepts_no_work_can_apply_a_plan_for_other_machines() {
    let world = World::new();
    world.listen();
    let (laptop, _desk) =
        (world.teammate("ana", "laptop", ""), world.teammate("ana", "desk", "--accept-work"));
    let repo = repository(&laptop, "echo mine >unpushed");
    let plan =
        "version = 1\nname = 'p'\n[tasks.a]\nspec = 'x'\nreport_exit = true\ncommand = ['cat', 'unpushed']\n";
    repo.with_stdin(plan).refused("forbidden", "plan apply -");
    repo.with_stdin(format!("{plan}on = 'desk'")).ok("plan apply -");
    assert_eq!(first_told(&laptop, "run_finished")["subject"], "Run finished: 1 of 1 tasks completed");
}
