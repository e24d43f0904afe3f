//! `clean` and `drop`.

use super::*;

#[test]
#[ignore = "needs git"]
fn clean_removes_what_was_fetched_too_and_never_any_other_work() {
    let world = World::new();
    let (_remote, repo) = (world.add_machine("box"), project(&world));
    done(&repo, "open", "", "touch open");
    git(&repo, "branch towline/mine && git worktree add -q ../own");
    let before = inventory(&repo);
    let dispatch = done(&repo, "fetched", "--on box", "touch fetched").text("dispatchId");
    repo.ok(["worktree", "fetch", "--dispatch", &dispatch]);
    done(&repo, "edited", "", "touch edited");
    repo.ok("land fetched edited");
    let edited = worktree(&repo, "edited");
    edited.sh("echo by hand >notes").exits(0);

    let landed = inventory(&repo);
    let planned = repo.ok("clean --dry-run");
    assert!(landed.lines().all(|line| inventory(&repo).contains(line)));
    let cleaned = repo.ok("clean");
    assert_eq!(cleaned.pick("removed kept"), planned.pick("removed kept"));
    assert_eq!(cleaned.pick("kept.0.task kept.0.kind"), json!(["edited", "worktree"]));
    assert!(cleaned.text("kept.0.reason").contains("notes") && read(&edited, "notes") == "by hand\n");
    assert!(!inventory(&repo).contains("fetched"));
    edited.sh("rm notes").exits(0);
    assert_eq!(repo.ok("clean")["kept"], json!([]));
    assert_eq!(inventory(&repo), before);
}

#[test]
#[ignore = "needs git"]
fn the_logs_of_landed_work_go_and_a_machine_that_is_away_is_cleaned_later() {
    let world = World::new();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    done(&repo, "work", "--on box", "echo $((6 * 7))logged; touch work");
    let has_log = || remote.sh("grep -rqs 42logged $TOWLINE_HOME/launches").status == 0;
    let folder = worktree(&repo, "work").cwd;
    repo.ok("land");
    remote.cut();
    assert_eq!(repo.ok("clean").pick("kept.0.machine kept.0.kind"), json!(["box", "task"]));
    assert!(has_log() && folder.exists());
    remote.restore();
    assert_eq!(repo.ok("clean")["kept"], json!([]));
    assert!(!has_log() && !folder.exists());
}

#[test]
#[ignore = "needs git"]
fn a_dropped_task_is_stopped_and_its_work_outlives_its_worktree() {
    let world = World::new();
    let (_remote, repo) = (world.add_machine("box"), project(&world));
    let started = repo.ok(doing(
        "work",
        "--on box",
        &format!("echo half >half; echo $$ >{}; sleep 600", world.path("pid")),
    ));
    let pid = wait_for("the worker", || fs::read_to_string(world.path("pid")).ok()?.trim().parse().ok());
    let folder = worktree(&repo, "work").cwd;
    repo.ok("drop");
    wait_until("the worker to end", || !processes::is_running(pid));
    held(&repo, "work", "not_done");
    assert!(repo.ok("clean").text("kept.0.reason").contains("stays fetchable"));
    assert!(!folder.exists());
    assert_eq!(repo.ok("diff work").each("files", "path"), ["half"]);
    let branch =
        repo.ok(["worktree", "fetch", "--dispatch", &started.text("dispatchId")]).text("branches.0.branch");
    assert_eq!(git(&repo, &format!("show {branch}:half")), "half");
}

#[test]
#[ignore = "needs git"]
fn a_landed_tasks_name_is_free_and_cleaning_it_spares_the_new_one() {
    let world = World::new();
    let repo = project(&world);
    done(&repo, "work", "", "touch first");
    repo.ok("land");
    assert_eq!(done(&repo, "work", "", "touch second").text("task.name"), "work");
    repo.ok("clean");
    assert_eq!(repo.plain("diff -q work"), "second\n");
    repo.ok("land work");
    repo.ok("clean");
    assert_eq!(inventory(&repo).lines().count(), 2);
}

#[test]
#[ignore = "needs git"]
fn a_machine_is_not_removed_with_work_that_has_not_landed_unless_that_is_given_up() {
    let world = World::new();
    let (_remote, repo) = (world.add_machine("box"), project(&world));
    done(&repo, "landed", "--on box --land", "touch landed");
    done(&repo, "idle", "--on box", "true");
    done(&repo, "work", "--on box", "touch work");
    repo.json(doing("half", "--on box --wait", "touch half; false")).exits(1);
    wait_until("a refusal for the tasks alone", || {
        repo.refused("machine_busy", "machine remove box").text("message").ends_with(": work, half")
    });
    repo.ok("machine remove box --force");
    assert_eq!(listed(&repo, "work")["next"], "towline retry work --fresh");
    repo.ok("retry work --fresh --on host --wait");
    repo.ok("land work");
    assert!(repo.cwd.join("work").exists());
}
