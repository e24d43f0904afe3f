//! What a result holds, and what it names as left out.

use serde_json::json;
use towline_tests::{Fields, World};

use super::{GIT, ORIGIN, changed, commit, fetched, git, is_in_any_commit, repository, result_of};

const NEW: &str = "--worktree new-child";
const ON_BOX: &str = "--worktree new-child --on box";

#[test]
#[ignore = "needs git"]
fn every_ignore_file_of_the_callers_applies_on_any_machine() {
    let world = World::new();
    let _machine = world.add_machine("box");
    for (name, configure) in [
        ("local", "echo .env >~/ignore; git config core.excludesFile '~/ignore'"),
        ("info", "mkdir -p .git/info; echo .env >>.git/info/exclude"),
        (
            "included",
            "git config -f ~/work core.excludesFile '~/ignore'; \
             git config --global 'includeIf.gitdir:~/included/.path' '~/work'",
        ),
        ("usual", r"mkdir -p ~/.config/git; printf '\357\273\277.env\r\n' >~/.config/git/ignore"),
    ] {
        let app = repository(&world, name, &format!("git@example.invalid:acme/{name}.git"));
        app.sh(&format!("{configure}; git check-ignore -q .env")).exits(0);
        for flags in [NEW, ON_BOX] {
            let result = result_of(&app, flags, "echo hunter2 >.env; touch new");
            assert_eq!((changed(&app, &result), &result["isPartial"]), (vec!["new".into()], &json!(false)));
        }
        // The git on the box knows nothing of these patterns.
        let commits = format!("echo hunter2 >.env; touch new; git add -A; {GIT} commit -qm all");
        assert_eq!(changed(&app, &result_of(&app, ON_BOX, &commits)), ["new"], "{name}");
        assert!(!is_in_any_commit(&app, "hunter2"), "{name}");
    }
}

#[test]
#[ignore = "needs git"]
fn what_setup_made_stays_out_unless_the_worker_changed_it() {
    let world = World::new();
    let app = repository(&world, "app", ORIGIN);
    commit(&app, "lock", "old");
    let setup = "ln -s /tmp modules; echo hunter2 >.env; echo fresh >lock; echo draft >notes";
    app.ok(["repo", "add", ".", "--setup", setup]);
    let idle = app.worker(format!("--spec x {NEW}"));
    idle.report("succeeded");
    assert_eq!(
        app.shown(&idle).pick("worker.evidence.isUnchanged worker.evidence.dirty"),
        json!([true, false])
    );
    assert!(app.plain("check --take").contains("no file was changed"));

    for last in ["true", &format!("git add -A; {GIT} commit -qm all")] {
        let result = result_of(&app, NEW, &format!("echo mine >>notes; touch new; {last}"));
        assert_eq!(changed(&app, &result), ["new", "notes"], "{last}");
        app.sh(&format!("git grep -q hunter2 $(git rev-list {})", result.text("commit"))).exits(1);
        assert!(!app.plain("check --take").contains("no file was changed"));
    }
}

#[test]
#[ignore = "needs git"]
fn a_file_that_is_left_out_is_named_wherever_the_result_goes_and_costs_no_other() {
    let world = World::new();
    let (app, _machine) = (repository(&world, "app", ORIGIN), world.add_machine("box"));
    let worker = app.worker(format!("--spec x {ON_BOX}"));
    let script = format!(
        "truncate -s 51M heap.dump; rm src/file; mkfifo src/file; echo kept >new
         git init -q vendor && cd vendor && touch lib && git add . && {GIT} commit -qm lib"
    );
    worker.sh(&script).exits(0);
    let warning = worker.report("succeeded").text("warnings.0.message");
    let result = fetched(&app, &worker.dispatch);
    assert_eq!(changed(&app, &result), ["new"]);
    assert_eq!(result.each("leftOut", "path"), ["heap.dump", "src/file", "vendor/"]);

    let next = app.worker(format!("--spec x {NEW} --base-branch task:{}", worker.task));
    let fetching = app.run(["worktree", "fetch", "--dispatch", &worker.dispatch]).stderr;
    for told in [app.plain("check --take"), fetching, next.plain("brief"), warning] {
        assert!(told.contains("heap.dump (over 50 MiB), src/file (cannot be read)"), "{told}");
    }

    app.new_run();
    app.ok(format!("worker-start --spec x {NEW} --when-ready --report-exit -- truncate -s 51M dump"));
    let finished = app.until("check --peek", "messages.1.type", "status")["messages"][1].take();
    assert!(finished.text("subject").ends_with("files were left out of 1"), "{finished}");
    assert!(finished.text("body").contains("without dump (over 50 MiB)"), "{finished}");
}

#[test]
#[ignore = "needs git"]
fn a_result_that_cannot_be_taken_is_no_success() {
    let world = World::new();
    let app = repository(&world, "app", ORIGIN);
    let worker = app.worker(format!("--spec x {NEW}"));
    let report = "send --type worker_done --outcome succeeded --subject Done";
    for (damage, repair) in [
        ("mv .git ../away", "mv ../away .git"),
        (
            "echo junk >$(git rev-parse --git-path index)",
            "rm $(git rev-parse --git-path index); git reset -q",
        ),
    ] {
        worker.sh(&format!("touch new; {damage}")).exits(0);
        worker.refused("result_failed", report);
        assert_eq!(app.task(&worker.task)["status"], "dispatched");
        assert!(app.plain(["explain", &worker.dispatch]).contains("its result could not be taken"));
        worker.sh(repair).exits(0);
    }
    worker.ok(report);
    assert_eq!(changed(&app, &fetched(&app, &worker.dispatch)), ["new"]);
    app.take_mail();

    let task = app.ok(format!("worker-start --spec x {NEW} --report-exit -- rm .git")).text("taskId");
    assert!(app.take_mail()[0].text("subject").starts_with("Worker exited with no whole result"));
    assert_eq!(app.task(&task)["status"], "ready");
}

#[test]
#[ignore = "needs git"]
fn a_report_that_comes_before_its_start_is_written_down_waits_for_that() {
    let world = World::new();
    let app = repository(&world, "app", ORIGIN);
    let worker = app.worker("--spec x");
    let state = std::path::Path::new(&worker.env["TOWLINE_SPOOL"]).with_file_name("state.json");
    let running = world.write("running", std::fs::read(&state).unwrap());
    std::fs::write(&state, r#"{"version":1,"state":"spawning"}"#).unwrap();
    let mut report = worker.spawn("send --type worker_done --outcome succeeded --subject Done");
    // Each of these takes a turn of the relay, as the report would if nothing held it.
    (0..20).for_each(|_| drop(worker.ok("whoami")));
    assert!(report.is_running());
    std::fs::rename(running, state).unwrap();
    report.finish().exits(0);
    assert_eq!(app.shown(&worker).text("worker.evidence.commit"), git(&app, "rev-parse HEAD"));
}

#[test]
#[ignore = "needs git"]
fn a_git_that_is_too_old_is_refused_by_name() {
    let world = World::new();
    let app = repository(&world, "app", ORIGIN);
    world.script("old/git", "echo git version 2.31.1");
    world.write("host/.profile", format!("PATH={}:$PATH", world.path("old")));
    let failed = app.json("worker-start --spec x -- true").exits(1).result();
    assert!(failed.text("lastError").contains("git 2.31.1 is too old"), "{failed}");
    let refusal = app.refused("git_failed", format!("worker-start --spec x {NEW} -- true"));
    assert!(refusal.text("message").contains("2.32 or newer"), "{refusal}");
    assert!(world.run("machine doctor host").stdout.contains("git 2.31.1 is too old"));
}

#[test]
#[ignore = "needs git"]
fn a_home_that_is_a_repository_gives_only_the_workers_folder_and_towlines_home_gives_nothing() {
    let world = World::new();
    let home = repository(&world, ".", ORIGIN);
    let work = "touch new ~/.history; echo two >~/src/file";
    assert_eq!(changed(&home, &result_of(&home, "--cwd src", work)), ["src/file", "src/new"]);
    home.sh("git checkout -q src; rm src/new .history").exits(0);
    assert_eq!(changed(&home, &result_of(&home, "", work)), ["src/file"]);

    let app = repository(&world.elsewhere("other"), "app", ORIGIN);
    let app = app.with("TOWLINE_HOME", app.cwd.join("state"));
    let result = result_of(&app, "", "touch new");
    assert_eq!((changed(&app, &result), &result["isPartial"]), (vec!["new".into()], &json!(false)));
}
