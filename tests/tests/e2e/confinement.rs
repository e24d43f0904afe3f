//! The sandbox of a restricted agent's check, on the real kernel.

use std::fs;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};
use towline_tests::{Fields, Shell, World};

use crate::worktrees::{ORIGIN, commit, repository, started_agent, world_with_agent};

const START: &str = "worker-start --spec x --agent boxed --verify 'sh check'";

/// Has a new agent put `script` into its check and report. Gives that run of the check.
#[track_caller]
fn checked(world: &World, caller: &Shell, flags: &str, script: &str) -> Value {
    let (agent, started) = started_agent(world, caller, &format!("{START} {flags}"));
    fs::write(agent.cwd.join("check"), script).unwrap();
    agent.run("send --type worker_done --outcome succeeded --subject Done");
    let show = ["worker-show", "--dispatch", &started.text("dispatchId")];
    caller.until(show, "worker.evidence.check.command", "sh check").at("worker.evidence.check").clone()
}

fn landlock_abi() -> u32 {
    let version = std::process::Command::new("perl").args(["-e", "print syscall(444, 0, 0, 1)"]).output();
    String::from_utf8(version.unwrap().stdout).unwrap().parse().unwrap()
}

/// A script that prints each of these paths that it can append to.
fn writing(paths: &[&str]) -> String {
    format!(r#"for path in {}; do (echo >>"$path") 2>/dev/null && echo "$path"; done; true"#, paths.join(" "))
}

#[test]
#[ignore = "needs git"]
fn it_writes_only_to_its_worktree_temporary_folders_and_caches() {
    let world = world_with_agent();
    let app = repository(&world, "app", ORIGIN);
    commit(&app, "check", "true");
    fs::create_dir(world.path("host/.cargo")).unwrap();
    let outside = [
        "~/.profile",
        "~/.cargo/config.toml",
        "~/towline/config.toml",
        "~/app/.git/config",
        "~/app/.git/hooks/pre-commit",
        "/etc/towline-test",
        "escape",
    ];
    let inside = [
        "src/file",
        "new",
        "$TMPDIR/a",
        "/dev/null",
        "~/.cache/a",
        "~/.cargo/registry/a",
        &world.path("in-tmp"),
    ];
    for (flags, more) in [("--worktree new-child", ["~/app/src/file", ".git"]), ("", ["~/other", ".git/new"])]
    {
        let script = format!("ln -sf ~/.profile escape; {}", writing(&[&outside[..], &more].concat()));
        let check = checked(&world, &app, flags, &script);
        assert_eq!(check.pick("passed confined output changedScripts"), json!([true, true, "", ["check"]]));
        let check = checked(&world, &app, flags, &writing(&inside));
        assert_eq!(check.text("output").lines().count(), inside.len(), "{check}");
    }
    assert!(app.plain("check --take").contains("in a sandbox; the worker changed check"));
}

#[test]
#[ignore = "needs git"]
fn it_calls_towline_only_as_its_worker_and_reaches_no_other_process() {
    let world = world_with_agent();
    let app = repository(&world, "app", ORIGIN);
    let _listener = UnixListener::bind(world.path("socket")).unwrap();
    let script = format!(
        r#"towline whoami --from lead -q
           env -i TOWLINE_HOME="$TOWLINE_HOME" setsid -w $(command -v towline) worker-start --spec x -- true 2>&1 | head -1
           kill -0 {} 2>/dev/null && echo signalled
           perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new("{}") and print "connected"'"#,
        world.ok("status").at("runtime.pid"),
        world.path("socket"),
    );
    let output = checked(&world, &app, "--worktree new-child", &script).text("output");
    let address = app.ok("worker-list").text("workers.0.agentTerminalHandle");
    assert!(output.starts_with(&address) && output.contains(&format!("{address} is a worker")), "{output}");
    let [signals, sockets] = [6, 9].map(|needed| landlock_abi() < needed);
    assert_eq!([output.contains("signalled"), output.contains("connected")], [signals, sockets], "{output}");
}

#[test]
#[ignore = "needs git"]
fn a_person_lifts_it_for_one_repository_while_the_worker_runs() {
    let world = world_with_agent();
    let [app, other] = ["app", "other"].map(|name| repository(&world, name, ORIGIN));
    let (agent, started) = started_agent(&world, &app, &format!("{START} --worktree new-child"));
    fs::write(agent.cwd.join("check"), "touch ~/outside").unwrap();
    let refusal =
        agent.refused("verify_failed", "send --type worker_done --outcome succeeded --subject Done");
    assert!(refusal["data"]["nextSteps"].to_string().contains("--checks unconfined"));
    agent.refused("forbidden", "repo add . --checks unconfined");

    app.ok("repo add . --checks unconfined");
    world.ok("host stop");
    assert_eq!(app.ok("repo add .")["repo"]["unconfinedChecks"], true);
    agent.report("succeeded");
    let shown = app.ok(["worker-show", "--dispatch", &started.text("dispatchId")]);
    assert_eq!(shown.at("worker.evidence.check").pick("passed confined"), json!([true, false]));
    assert_eq!(checked(&world, &other, "", "true")["confined"], true);
    app.ok("repo add . --checks confined");
    assert_eq!(checked(&world, &app, "", "true")["confined"], true);
}

#[test]
#[ignore = "needs root"]
fn without_a_mount_namespace_what_is_protected_still_is_as_root() {
    let world = World::new();
    for file in ["host/app/.git/config", "host/app/src/file", "host/.profile", "beside/file"] {
        world.write(file, "");
    }
    let script = writing(&["app/.git/config", "app/.git/new", "app/src/file", ".profile", "../beside/file"]);
    let sandbox = format!(
        "--write {0} --keep {0}/host --write {0}/host/app --keep {0}/host/app/.git",
        world.root().display()
    );
    // No namespace may be made inside this one.
    let line = format!(
        "echo 0 | tee /proc/sys/user/max_mnt_namespaces >/proc/sys/user/max_user_namespaces
         towline relay confine {sandbox} -- sh -c \"$0\""
    );
    let output = world.running("unshare").run(["--map-root-user", "sh", "-ec", &line, &script]).exits(0);
    assert_eq!(output.stdout, "app/src/file\n../beside/file\n");
}

#[test]
#[ignore = "needs git and git-lfs"]
fn git_can_compare_an_lfs_file_in_it() {
    let world = world_with_agent();
    let app = repository(&world, "app", ORIGIN);
    app.sh("git lfs install --skip-repo; echo '*.bin filter=lfs -text' >.gitattributes").exits(0);
    commit(&app, "model.bin", "weights");
    let check =
        checked(&world, &app, "--worktree new-child", "echo other >model.bin && git diff --name-only");
    assert_eq!(check.pick("confined output"), json!([true, "model.bin"]));
}
