//! Two repositories on one host, and the commands that Towline offers in them.

use serde_json::json;
use towline_tests::{Fields, Shell, World, wait_until};

use super::{GIT, ORIGIN, finished, folder, git, head, made, on, read, repository};

/// Two repositories with no origin and no commit in common.
fn two_projects(world: &World) -> [Shell; 2] {
    ["shop", "blog"].map(|name| {
        world
            .sh(&format!(
                "git init -qb main {name} && cd {name} && touch {name} && git add . && {GIT} commit -qm x"
            ))
            .exits(0);
        world.inside(world.user_home().join(name))
    })
}

#[test]
#[ignore = "needs git"]
fn each_repository_has_its_own_current_run_and_its_own_wait() {
    let world = World::new();
    let [shop, blog] = two_projects(&world);
    let [first, second] = [&shop, &blog].map(|project| project.worker("--spec x --worktree new-child"));
    assert_ne!(first.run, second.run);
    world.ok("host stop");
    let current = |shell: &Shell| shell.ok("run-current").text("run.id");
    let in_worktree = world.inside(&first.cwd);
    assert_eq!(
        [&shop, &in_worktree, &blog, &*world].map(current),
        [&first, &first, &second, &second].map(|it| it.run.clone())
    );

    let waits = [&shop, &blog].map(|project| project.waiting(""));
    for (worker, wait) in [&first, &second].into_iter().zip(waits) {
        worker.report("succeeded");
        assert_eq!(wait.finish().result().embedded("messages.0.payload")["taskId"], *worker.task);
    }
    blog.ok(["run-use", "--id", &first.run]);
    assert_eq!(blog.worker("--spec x").run, first.run);
    shop.ok("run-close --id ".to_owned() + &second.run);

    // A run that was made outside of both goes to the first that gives it a task.
    let loose = world.new_run();
    assert_eq!(shop.worker("--spec x").run, loose);
    assert_eq!([current(&shop), current(&blog)], [loose, first.run.clone()]);
}

#[test]
#[ignore = "needs git"]
fn an_empty_git_folder_is_no_repository() {
    let world = World::new();
    let [shop, _] = two_projects(&world);
    world.sh("mkdir .git shop/inner shop/inner/.git").exits(0);
    let run = shop.worker("--spec x --worktree new-child").run;
    for shell in [&*world, &world.inside(world.user_home().join("shop/inner"))] {
        assert_eq!(shell.ok("run-current").text("run.id"), run);
    }
    let outside = world.worker("--spec x");
    outside.report("succeeded");
    assert_eq!(world.take_mail()[0].embedded("payload")["outcome"], "succeeded");
}

#[test]
#[ignore = "needs git"]
fn another_projects_history_is_neither_fetched_nor_built_on() {
    let world = World::new();
    let [shop, blog] = two_projects(&world);
    let foreign = finished(&shop, on("host", "main"), "sale", "x");
    blog.ok(["run-use", "--id", &foreign.run]);
    let own = finished(&blog, on("host", "main"), "post", "x");

    let fetched = blog.json("worktree fetch").exits(1).result();
    assert_eq!(fetched.pick("branches.0.taskId missed.0.taskId"), json!([own.task, foreign.task]));
    let start = format!("worker-start {} -- true", on("host", &format!("task:{}", foreign.task)));
    assert!(blog.json(start).exits(1).result().text("lastError").contains("of another repository"));
    blog.sh(&format!("git cat-file -e {}", head(&shop))).exits(1);
}

#[test]
#[ignore = "needs git"]
fn a_plans_name_belongs_to_its_repository() {
    let world = World::new();
    let projects = two_projects(&world);
    let plan = "version = 1\nname = 'nightly'\n[tasks.list]\nspec = 'x'\nreport_exit = true\n\
                command = ['sh', '-c', 'ls >>~/ran']";
    let apply =
        |project: &Shell| project.ok(["plan", "apply", &world.write("plan.toml", plan)]).text("runId");
    let runs = projects.each_ref().map(|project| {
        let run = apply(project);
        project.until("task-list", "tasks.0.status", "completed");
        run
    });
    assert_eq!(read(&world, "ran"), "shop\nblog");
    assert_eq!(projects.each_ref().map(apply), runs);
}

#[test]
#[ignore = "needs git"]
fn a_retry_that_is_pasted_in_any_folder_runs_where_the_task_ran() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    let paste = |text: &str| {
        let line =
            text.lines().find_map(|line| Some(&line[line.find("towline worker-start")?..])).expect(text);
        world.with("WORD", "given").sh(line)
    };
    let job = world.script("my job", r#"echo "$PWD $WORD $1" >>~/places; exit 3"#);
    let places = || std::fs::read_to_string(machine.user_home().join("places")).unwrap_or_default();

    app.ok(["repo", "add", ".", "--setup", "test -e ~/mended"]);
    let flags = "--spec x --on box --worktree new-child --name fix --env WORD=given --verify 'true -- x'";
    let failed = app.run(format!("worker-start {flags} --from lead -- '{job}' \"it's\"")).exits(1).stdout;
    machine.sh("touch mended").exits(0);
    paste(&failed).exits(0);
    let escalation = app.take_mail()[0].text("body");
    paste(&escalation).exits(0);
    wait_until("both tries", || places().lines().count() == 2);
    assert_eq!(places(), format!("{} given it's\n", made(&machine, "app/fix-2")).repeat(2));
    assert_eq!(app.ok("worker-list").each("workers", "verify"), ["true -- x"; 3]);
    assert_eq!(git(&app, "status --porcelain"), "");

    world.sh("touch mended").exits(0);
    let fresh = app.new_task("");
    let hint = app.ok(["explain", &fresh]).text("next.0.command");
    assert_ne!(
        folder(&app.worker(hint.replace("towline worker-start", "").replace("--agent ID", ""))),
        folder(&app)
    );
}
