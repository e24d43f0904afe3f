//! Results that conflict, as an agent gets them.

use towline_tests::Fields;

use super::{
    GIT, ORIGIN, commit, fetched, git, read, repository, result_of, started_agent, world_with_agent,
};

const REPORT: &str = "send --type worker_done --outcome succeeded --subject Done";

#[test]
#[ignore = "needs git"]
fn an_agent_resolves_them_by_editing_and_cannot_succeed_before() {
    let world = world_with_agent();
    let (app, _machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    commit(&app, "doomed", "x");
    let left = result_of(&app, "--worktree new-child --on box", "echo left >src/file; rm doomed; touch left");
    let right = result_of(&app, "--worktree new-child", "echo right | tee src/file >doomed; touch right");
    let base = format!("task:{},task:{}", left.text("taskId"), right.text("taskId"));
    let start = format!("worker-start --spec x --agent boxed --worktree new-child --base-branch {base}");
    let (agent, started) = started_agent(&world, &app, &start);

    let marked = read(&agent, "src/file");
    assert!(["<<<<<<<", "left", "right"].iter().all(|part| marked.contains(part)), "{marked}");
    assert!(agent.plain("brief").contains("  doomed.conflict\n  src/file\n"));
    let open = || agent.refused("conflicts_open", REPORT).text("message");
    assert!(open().ends_with("doomed.conflict, src/file"));
    agent.sh("echo both >src/file").exits(0);
    assert!(open().ends_with("doomed.conflict"));

    let merge = git(&agent, "rev-parse HEAD");
    agent.sh(&format!("{GIT} reset -q --hard HEAD^")).exits(0);
    assert!(open().contains("merge that again"), "one side was dropped");
    agent.sh(&format!("git reset -q --hard {merge}; echo both >src/file; rm doomed*")).exits(0);
    agent.ok(REPORT);

    let branch = fetched(&app, &started.text("dispatchId")).text("branch");
    assert_eq!(git(&app, &format!("ls-tree -r --name-only {branch}")), "left\nright\nsrc/file");
    for side in [left, right] {
        git(&app, &format!("merge-base --is-ancestor {} {branch}", side.text("commit")));
    }
}

#[test]
#[ignore = "needs git"]
fn a_merge_that_the_worker_began_itself_must_be_finished_too() {
    let world = world_with_agent();
    let app = repository(&world, "app", ORIGIN);
    let worker = app.worker("--spec x --worktree new-child");
    commit(&app, "src/file", "theirs");
    commit(&worker, "src/file", "ours");
    worker.sh(&format!("{GIT} merge -q main")).exits(1);
    worker.refused("conflicts_open", REPORT);
    worker.sh("echo both >src/file").exits(0);
    worker.ok(REPORT);
}

#[test]
#[ignore = "needs git and git-lfs"]
fn setup_sees_no_marker_an_lfs_file_gets_a_note_and_what_is_still_open_is_no_base() {
    let world = world_with_agent();
    let app = repository(&world, "app", ORIGIN);
    app.sh("git lfs install --skip-repo; echo '*.bin filter=lfs -text' >.gitattributes").exits(0);
    commit(&app, "model.bin", "weights");
    let [left, right] = ["left", "right"].map(|side| {
        result_of(&app, "--worktree new-child", &format!("echo {side} | tee src/file >model.bin"))
    });
    app.ok(["repo", "add", ".", "--setup", "cp src/file seen"]);
    let base = format!("task:{},task:{}", left.text("taskId"), right.text("taskId"));
    let start = format!("worker-start --spec x --agent boxed --worktree new-child --base-branch {base}");
    let (agent, started) = started_agent(&world, &app, &start);

    assert_eq!([read(&agent, "seen"), read(&agent, "model.bin")], ["left"; 2]);
    assert_eq!(git(&agent, "status --porcelain"), "?? seen");
    assert!(read(&agent, "model.bin.conflict").contains("git cat-file --filters COMMIT:model.bin"));
    assert_eq!(git(&agent, &format!("cat-file --filters {}:model.bin", right.text("commit"))), "right");
    assert!(
        agent.refused("conflicts_open", REPORT).text("message").ends_with("model.bin.conflict, src/file")
    );

    agent.report("failed");
    let from = format!("--worktree new-child --base-branch task:{}", started.text("taskId"));
    app.refused("conflicts_open", format!("worker-start --spec x {from} -- true"));

    let hint = app.ok(["explain", &started.text("taskId")]).each("next", "command").pop().unwrap();
    let (next, _) = started_agent(&world, &app, hint.trim_start_matches("towline "));
    assert!(next.plain("brief").contains("They conflict"));
    next.refused("conflicts_open", REPORT);
}
