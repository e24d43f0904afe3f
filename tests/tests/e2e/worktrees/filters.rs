//! Clean and smudge filters, with the real git-crypt and Git LFS.

use serde_json::json;
use towline_tests::{Fields, World};

use super::{
    GIT, ORIGIN, changed, commit, fetched, git, is_in_any_commit, read, repository, result_of, started_agent,
    world_with_agent,
};

#[test]
#[ignore = "needs git and git-crypt"]
fn a_git_crypt_file_is_encrypted_or_else_left_out() {
    let world = World::new();
    let (app, _machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    app.sh("git-crypt init; echo '*.key filter=git-crypt' >.gitattributes").exits(0);
    commit(&app, "old.key", "first");
    let edit = "echo hunter2 | tee old.key >new.key; touch plain";

    assert_eq!(read(&app.worker("--spec x --worktree new-child"), "old.key"), "first");
    let result = result_of(&app, "--worktree new-child", edit);
    assert_eq!(changed(&app, &result), ["new.key", "old.key", "plain"]);
    assert_eq!(git(&app, &format!("cat-file --filters {}:new.key", result.text("commit"))), "hunter2");

    // The box has no key.
    assert_eq!(
        app.worker("--spec x --worktree new-child --on box").started.each("warnings", "code"),
        ["filter_skipped"]
    );
    for last in ["true", &format!("git add -A; {GIT} commit -qm all")] {
        let result = result_of(&app, "--worktree new-child --on box", &format!("{edit}; {last}"));
        assert_eq!(changed(&app, &result), ["plain"]);
        assert_eq!(result.each("leftOut", "path"), ["new.key", "old.key"]);
    }
    result_of(&app, "", edit);
    assert!(!is_in_any_commit(&app, "hunter2"));
}

#[test]
#[ignore = "needs git"]
fn a_restricted_agent_gets_the_filter_that_was_there_before_it_and_cannot_change_it() {
    let world = world_with_agent();
    let app = repository(&world, "app", ORIGIN);
    app.sh("echo 'tr a-z n-za-m' >scramble; echo '*.key filter=own' >.gitattributes").exits(0);
    commit(&app, "old", "x");
    git(&app, "config filter.own.clean 'sh scramble'");
    let (ran, start) = (world.path("ran"), "worker-start --spec x --agent boxed --worktree new-child");

    let (agent, started) = started_agent(&world, &app, start);
    agent.sh(&format!("echo hunter2 >api.key; echo 'touch {ran}; cat' >scramble")).exits(0);
    agent.report("succeeded");
    let result = fetched(&app, &started.text("dispatchId"));
    assert_eq!(git(&app, &format!("show {}:api.key", result.text("commit"))), "uhagre2");

    let (agent, started) = started_agent(&world, &app, start);
    agent.sh(&format!("echo hunter2 >api.key; git config filter.own.clean 'touch {ran}; cat'")).exits(0);
    agent.report("succeeded");
    let left_out = json!([{"path": "api.key", "reason": "its filter own is not trusted"}]);
    assert_eq!(fetched(&app, &started.text("dispatchId"))["leftOut"], left_out);
    assert_eq!(result_of(&app, "--worktree new-child", "echo hunter2 >api.key")["leftOut"], left_out);
    assert!(!std::fs::exists(&ran).unwrap() && !is_in_any_commit(&app, "hunter2"));

    app.ok("repo add .");
    assert_eq!(changed(&app, &result_of(&app, "--worktree new-child", "echo x >api.key")), ["api.key"]);
}

#[test]
#[ignore = "needs git and git-lfs"]
fn lfs_files_go_to_a_machine_with_no_checkout_and_come_back() {
    let world = World::new();
    let (app, machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    let lacking = world.add_machine("lacking");
    for shell in [&app, &*machine] {
        git(shell, "lfs install --skip-repo");
    }
    lacking
        .sh("for key in clean smudge process required; do git config --global filter.lfs.$key ''; done")
        .exits(0);
    app.sh("echo '*.bin filter=lfs -text' >.gitattributes").exits(0);
    commit(&app, "model.bin", "weights");

    let worker = app.worker("--spec x --on box --worktree new-child");
    assert_eq!((read(&worker, "model.bin").as_str(), worker.started.get("warnings")), ("weights", None));
    commit(&worker, "model.bin", "halfway");
    worker.sh("echo trained >model.bin").exits(0);
    worker.report("succeeded");
    let branch = fetched(&app, &worker.dispatch).text("branch");
    assert!(git(&app, &format!("show {branch}:model.bin")).starts_with("version https://git-lfs"));
    git(&app, &format!("merge -q {branch}"));
    assert_eq!(read(&app, "model.bin"), "trained");
    assert_eq!(git(&app, "cat-file --filters HEAD^:model.bin"), "halfway");

    let started = app.worker("--spec x --on lacking --worktree new-child").started.clone();
    assert_eq!(started.each("warnings", "code"), ["lfs_missing"]);
    app.take_mail();
    app.ok("worker-start --spec x --when-ready --on lacking --worktree new-child -- cat");
    assert!(app.take_mail()[0].text("body").contains("LFS pointers in place of model.bin"));
}
