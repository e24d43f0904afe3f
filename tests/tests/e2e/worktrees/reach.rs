//! Who is sent which code.

use std::fs;

use serde_json::json;
use towline_tests::{Fields, Shell, World};

use super::{ORIGIN, commit, finished, git, head, on, repository, restricted_agent, world_with_agent};

fn holds(shell: &Shell, commit: &str) -> bool {
    shell.sh(&format!("git cat-file -e {commit}")).status == 0
}

#[test]
#[ignore = "needs git"]
fn a_confined_machine_fetches_only_what_its_own_dispatches_need() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    let [needed, secret] = ["needed", "secret"].map(|name| finished(&app, on("host", "main"), name, name));
    git(&app, "checkout -qb private");
    let private = commit(&app, "private", "x");
    let worker = app.worker(format!("{} --deps {}", on("box", "main"), needed.task));
    let person = machine.inside(&worker.cwd);

    for caller in [&**worker, &person] {
        caller.refused("dispatch_not_found", ["worktree", "fetch", "--dispatch", &secret.dispatch]);
        caller.refused("task_not_found", format!("worktree create --base-branch task:{}", secret.task));
        let both = format!("task:{},task:{}", needed.task, secret.task);
        caller.refused("task_not_found", ["worktree", "create", "--base-branch", &both]);
        caller.refused("git_failed", ["worktree", "create", "--base-branch", &private]);
        caller.refused("forbidden", "worktree create --on host --base-branch HEAD");
    }
    person.refused(
        "task_not_found",
        format!("worker-start {} -- true", on("box", &format!("task:{}", secret.task))),
    );
    assert!(!holds(&worker, &head(&needed)));
    let fetched = worker.ok(["worktree", "fetch", "--run", &worker.run]);
    assert_eq!(fetched.each("branches", "commit"), [head(&needed)]);
    assert_eq!(fetched["missed"], json!([]));

    // The need ends with the dispatch.
    worker.report("succeeded");
    person.refused("dispatch_not_found", ["worktree", "fetch", "--dispatch", &needed.dispatch]);
    person.refused("run_not_found", ["worktree", "fetch", "--run", &worker.run]);
    person.ok(["worktree", "fetch", "--dispatch", &worker.dispatch]);
    assert!(!holds(&worker, &head(&secret)) && !holds(&worker, &private));

    world.ok("machine trust box");
    person.ok(["worktree", "fetch", "--dispatch", &secret.dispatch]);
    assert!(holds(&worker, &head(&secret)));
}

#[test]
#[ignore = "needs git"]
fn a_run_made_on_a_confined_machine_gives_it_no_code_from_elsewhere() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    let there = repository(&machine, "app", ORIGIN);
    let run = there.ok("run-create --objective x").text("run.id");
    app.ok(["run-use", "--id", &run]);
    let secret = finished(&app, on("host", "main"), "secret", "x");
    there.ok(["run-use", "--id", &run]);
    let _own = there.worker(["--spec", "x", "--deps", &secret.task]);
    there.refused("forbidden", ["worktree", "fetch", "--dispatch", &secret.dispatch]);
    there.refused("forbidden", format!("worktree create --base-branch task:{}", secret.task));
    assert_eq!(there.ok("worktree fetch")["branches"], json!([]));
}

#[test]
#[ignore = "needs git"]
fn a_machine_that_accepts_no_work_sends_and_takes_only_what_is_asked_for_on_it() {
    let world = World::new();
    world.listen();
    let laptop = world.teammate("ana", "laptop", "");
    let desk = world.teammate("ana", "desk", "--accept-work");
    let app = repository(&laptop, "app", ORIGIN);
    let local = finished(&app, on("laptop", "main"), "local", "x");
    let remote = finished(&app, on("desk", "main"), "remote", "x");

    let there = desk.inside(&remote.cwd);
    let missed = there.json(["worktree", "fetch", "--dispatch", &local.dispatch]).exits(1).result();
    assert_eq!(missed.text("missed.0.code"), "forbidden");
    assert!(!holds(&there, &head(&local)));

    assert_eq!(head(&app.worker(on("desk", &format!("task:{}", local.task)))), head(&local));
    assert_eq!(head(&app.worker(on("laptop", &format!("task:{}", remote.task)))), head(&remote));
    assert_eq!(app.ok("worktree fetch").each("branches", "commit"), [head(&local), head(&remote)]);
}

#[test]
#[ignore = "needs git"]
fn no_hook_or_filter_of_a_repository_runs_as_code_leaves_or_reaches_it() {
    let world = world_with_agent();
    let (app, _machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    let ran = world.path("ran");
    let trap = world.script("trap", &format!("echo \"$0 $*\" >>{ran}; cat"));
    let remote = finished(&app, on("box", "main"), "remote", "x");
    let local = app.worker(on("host", "main"));
    app.sh(&format!(
        "mkdir -p .git/hooks .git/info; echo '* filter=a merge=a' >.git/info/attributes
         for hook in reference-transaction post-index-change post-commit; do ln -s {trap} .git/hooks/$hook; done
         for key in core.fsmonitor filter.a.smudge filter.a.clean merge.a.driver gpg.program; do git config $key {trap}; done
         git config commit.gpgsign true"
    ))
    .exits(0);
    local.sh("echo edited >src/file").exits(0);
    local.report("succeeded");

    let agent = restricted_agent(&world, &app);
    assert_eq!(agent.ok(["worktree", "fetch", "--run", &local.run]).list("branches").len(), 2);
    let both = format!("task:{},task:{}", local.task, remote.task);
    let path = agent.ok(["worktree", "create", "--base-branch", &both]).text("worktree.path");
    assert_eq!(fs::read_to_string(format!("{path}/src/file")).unwrap(), "edited\n");
    app.ok(["worktree", "create", "--on", "box", "--base-branch", &both]);
    assert_eq!(fs::read_to_string(&ran).ok(), None);
    local.sh("git add src/file").exits(0);
    assert!(fs::exists(&ran).unwrap(), "the traps catch plain git");
}
