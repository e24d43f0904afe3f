//! A worker that reports more than once, and workers that follow one another in a worktree.

use serde_json::json;
use towline_tests::{Fields, World};

use super::{ORIGIN, changed, commit, fetched, git, read, repository, result_of};

const REPORT: &str = "send --type worker_done --outcome succeeded --subject Done";

#[test]
#[ignore = "needs git"]
fn each_round_descends_from_the_last_and_only_a_true_repeat_is_a_duplicate() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    let worker = app.worker("--spec x --on box --worktree new-child --name fix");
    let merge = |text: &str| {
        git(&app, &format!("merge -q --ff-only {}", fetched(&app, &worker.dispatch).text("branch")));
        assert_eq!(read(&app, "new"), text);
    };
    worker.sh("echo one >new").exits(0);
    worker.ok(REPORT);
    assert_eq!(worker.ok(REPORT)["lifecycle"]["duplicate"], true);
    assert_eq!(app.take_mail().len(), 1);
    merge("one");
    let dependant = app.worker(format!("--spec y --deps {}", worker.task));

    worker.sh("echo two >new").exits(0);
    assert_eq!(worker.ok(REPORT)["lifecycle"]["duplicate"], false);
    let payload = app.take_mail()[0].embedded("payload");
    assert_eq!(payload.pick("round startedFromEarlierRound"), json!([2, [dependant.task]]));
    merge("two");

    machine.cut();
    commit(&worker, "new", "three");
    worker.ok(REPORT);
    world.ok("host stop");
    machine.restore();
    assert_eq!(app.take_mail()[0].embedded("payload")["round"], 3);
    merge("three");

    worker.ok(format!("{REPORT} --body 'One more remark'"));
    assert!(app.plain("check --take").contains("no file was changed"));
    assert_eq!(app.task(&worker.task).embedded("result").pick("round body"), json!([4, "One more remark"]));
}

#[test]
#[ignore = "needs git"]
fn a_round_that_is_refused_leaves_the_one_before_and_the_coordinator_hears() {
    let world = World::new();
    let app = repository(&world, "app", ORIGIN);
    let worker = app.worker("--spec x --worktree new-child --verify 'test ! -e broken'");
    worker.report("failed");
    worker.sh("touch mended").exits(0);
    worker.ok(REPORT);
    assert_eq!(app.task(&worker.task)["status"], "completed");
    app.take_mail();

    worker.refused(
        "inactive_dispatch",
        "send --type worker_done --outcome failed --subject 'On second thoughts'",
    );
    worker.sh("touch broken").exits(0);
    worker.refused("verify_failed", REPORT);
    assert_eq!(app.take_mail().iter().map(|it| it.text("type")).collect::<Vec<_>>(), ["escalation"; 2]);
    assert_eq!(changed(&app, &fetched(&app, &worker.dispatch)), ["mended"]);
    assert_eq!(app.shown(&worker).at("worker.evidence.check.passed"), true);

    app.ok(["task-update", "--id", &worker.task, "--status", "ready"]);
    let successor = app.worker(["--task", &worker.task]);
    worker.sh("mv broken late").exits(0);
    worker.refused("inactive_dispatch", REPORT);
    assert_eq!(app.task(&worker.task)["dispatch_id"], *successor.dispatch);
}

#[test]
#[ignore = "needs git"]
fn a_later_task_in_the_same_worktree_builds_on_the_result_before_it() {
    let world = World::new();
    let app = repository(&world, "app", ORIGIN);
    for (flags, script) in
        [("--worktree new-child --name fix", "echo one >new"), ("--worktree branch:fix", "echo two >>new")]
    {
        git(&app, &format!("merge -q --ff-only {}", result_of(&app, flags, script).text("branch")));
    }
    assert_eq!(read(&app, "new"), "one\ntwo");
}

#[test]
#[ignore = "needs git"]
fn work_between_a_report_and_an_exit_that_is_one_is_a_round_or_else_is_told() {
    let world = World::new();
    let app = repository(&world, "app", ORIGIN);
    for (rest, kinds, files) in [
        ("true", &["worker_done"][..], &["first"][..]),
        ("touch second", &["worker_done"; 2], &["first", "second"]),
        ("touch second; false", &["worker_done", "escalation"], &["first"]),
    ] {
        let job = format!("touch first; towline {REPORT}; {rest}");
        let dispatch = app
            .ok(format!("worker-start --spec x --worktree new-child --report-exit -- sh -c '{job}'"))
            .text("dispatchId");
        app.until(["worker-show", "--dispatch", &dispatch], "worker.projection.liveness.verdict", "exited");
        assert_eq!(app.ok("check --take").each("messages", "type"), kinds, "{rest}");
        assert_eq!(changed(&app, &fetched(&app, &dispatch)), files, "{rest}");
    }
}
