//! What a new worktree is called, what is in it, and where in it the worker runs.

use std::fs;

use serde_json::json;
use towline_tests::{Fields, World, processes, wait_until};

use super::{
    ORIGIN, changed, commit, fetched, folder, git, made, read, repository, result_of, two_checkouts,
};

#[test]
#[ignore = "needs git"]
fn any_name_works_or_gets_a_free_one() {
    let world = World::new();
    let app = repository(&world, "app", ORIGIN);
    for branch in ["fix/lexer", "docs", "towline"] {
        git(&app, &format!("branch {branch}"));
    }
    for (name, branch, result) in [
        ("fix", "fix-2", "towline-fix-2"),
        ("docs/api", "docs-api", "towline-docs-api"),
        ("größe/修正", "größe/修正", "towline-größe-修正"),
        ("--force it?", "force-it", "towline-force-it"),
        ("../up", "up", "towline-up"),
    ] {
        let worker = app.worker(["--spec", "x", "--worktree", "new-child", &format!("--name={name}")]);
        assert_eq!(git(&worker, "branch --show-current"), branch);
        assert_eq!(folder(&worker), made(&world, &format!("app/{}", branch.replace('/', "-"))));
        worker.report("succeeded");
        assert_eq!(fetched(&app, &worker.dispatch)["branch"], result);
    }
}

#[test]
#[ignore = "needs git"]
fn the_worker_and_its_check_run_in_the_callers_subfolder_and_setup_at_the_top() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    app.ok(["repo", "add", ".", "--setup", "touch prepared"]);
    let inner = app.inside(app.cwd.join("src"));
    for (shell, on) in [(&*world, "host"), (&*machine, "box")] {
        let worker =
            inner.worker(format!("--spec x --on {on} --worktree new-child --name a --verify 'test -e file'"));
        assert_eq!(folder(&worker), made(shell, "app/a/src"));
        worker.sh("test -e ../prepared && touch here ../above").exits(0);
        worker.report("succeeded");
        assert_eq!(changed(&app, &fetched(&inner, &worker.dispatch)), ["above", "src/here"]);
    }
    fs::create_dir(app.cwd.join("untracked")).unwrap();
    let worker = app.inside(app.cwd.join("untracked")).worker("--spec x --worktree new-child --name b");
    assert_eq!(folder(&worker), made(&world, "app/b"));
    assert_eq!(worker.started.each("warnings", "code"), ["subfolder_missing"]);
}

#[test]
#[ignore = "needs git"]
fn submodules_are_filled_or_named_and_so_is_work_inside_them() {
    let world = World::new();
    let (app, _machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    repository(&world, "lib", "git@example.invalid:acme/lib.git");
    git(&app, &format!("-c protocol.file.allow=always submodule -q add {} lib", world.path("host/lib")));
    commit(&app, "file", "x");
    fs::remove_dir_all(world.path("host/lib")).unwrap();

    let result = result_of(
        &app,
        "--worktree new-child",
        "grep -q one lib/src/file && echo two >lib/src/file && touch new",
    );
    assert_eq!(changed(&app, &result), ["new"]);
    assert_eq!(result["leftOut"], json!([{"path": "lib/src/file", "reason": "is in a submodule"}]));
    let away = app.worker("--spec x --worktree new-child --on box");
    assert!(away.started.text("warnings.0.message").starts_with("the submodule lib is empty"));
}

#[test]
#[ignore = "needs git"]
fn a_checkout_and_a_setup_outlast_their_relay_and_never_run_twice_at_once() {
    let world = World::new();
    let (app, machine, _) = two_checkouts(&world);
    let gate = |name: &str| {
        let body = format!("echo $$ >>~/{name}; until [ -e ~/{name}.go ]; do sleep 0.05; done; cat");
        world.script(name, &body)
    };
    git(&machine, &format!("config --global filter.slow.smudge {}", gate("checkout")));
    app.ok(["repo", "add", "srv/copy", "--on", "box", "--setup", &format!("{}; touch ready", gate("setup"))]);
    app.sh("echo 'middle filter=slow' >.gitattributes").exits(0);
    commit(&app, "middle", "two");

    let seen = world.path("seen");
    let job = format!("cat middle src/file ready >{seen}.new && mv {seen}.new {seen}");
    let start = app.spawn([
        "worker-start",
        "--spec",
        "x",
        "--on",
        "box",
        "--worktree",
        "new-child",
        "--",
        "sh",
        "-c",
        &job,
    ]);
    for stage in ["checkout", "setup"] {
        wait_until(stage, || machine.user_home().join(stage).exists());
        let relay = machine.relay_pid();
        processes::signal(relay, processes::Signal::KILL);
        wait_until("the relay to end", || !processes::is_running(relay));
        machine.wait_online();
        assert_eq!(read(&machine, stage).lines().count(), 1);
        fs::write(machine.user_home().join(format!("{stage}.go")), "").unwrap();
    }
    start.finish().exits(0);
    wait_until("the worker", || fs::exists(&seen).unwrap());
    assert_eq!([read(&world, &seen), read(&machine, "setup").lines().count().to_string()], ["two\none", "1"]);
}
