//! Workers outlive Towline's own processes, and end only on evidence.

use std::fs;

use serde_json::Value;
use towline_tests::processes::{self, Signal};
use towline_tests::{Fields, Shell, World, wait_for, wait_until};

/// Starts `sh -c SCRIPT` as a worker, with the world's folder as `$0`, and gives its dispatch.
fn start(w: &World, on: &str, script: &str) -> String {
    let words = ["worker-start", "--spec", "x", "--on", on, "--", "sh", "-c", script, &w.path("")];
    w.ok(words).text("dispatchId")
}

/// The process id that a script writes to a file of the world.
fn pid(w: &World, name: &str) -> u32 {
    wait_for(name, || fs::read_to_string(w.path(name)).ok()?.strip_suffix('\n')?.parse().ok())
}

/// The one keeper on this machine.
fn keeper(machine: &Shell) -> u32 {
    let found = processes::mentioning(&format!("relay keep {}/", machine.home().display()));
    assert_eq!(found.len(), 1, "{found:?}");
    found[0]
}

fn verdict(w: &World, dispatch: &str, expected: &str) -> Value {
    w.until(["worker-show", "--dispatch", dispatch], "worker.projection.liveness.verdict", expected)
}

fn escalation(w: &World) -> String {
    let mail = w.take_mail();
    assert_eq!((mail.len(), mail[0].text("type").as_str()), (1, "escalation"), "{mail:?}");
    format!("{}\n{}", mail[0].text("subject"), mail[0].text("body"))
}

fn wait_for_line(w: &World, dispatch: &str, line: &str) {
    wait_until(line, || {
        w.ok(["worker-read", "--dispatch", dispatch]).list("terminal.tail").contains(&line.into())
    });
}

/// Leaves children that a signal to the process group or the session would miss.
const ESCAPERS: &str = r#"
    stay() { echo "trap '' TERM HUP; echo \$\$ >$0/$1; while :; do sleep 1; done"; }
    sh -c "$(stay stubborn)" &
    (perl -MPOSIX -e 'setsid; exec @ARGV' sh -c "$(stay daemon)" &)
    (env -i PATH="$PATH" sh -c "$(stay bare)" &)
    echo $$ >"$0/main"
"#;
const ESCAPED: [&str; 4] = ["main", "stubborn", "daemon", "bare"];

#[test]
fn workers_outlive_a_killed_host_and_relay_and_are_adopted() {
    let w = World::new();
    let b = w.add_machine("box");
    let workers = [w.worker("--spec here"), w.worker("--spec there --on box")];
    let relay = b.relay_pid();
    processes::kill(w.host_pid());
    processes::kill(relay);
    w.ok("host start");
    b.wait_online();
    for worker in &workers {
        assert_eq!(verdict(&w, &worker.dispatch, "live")["worker"]["pid"], worker.pid);
        w.ok(["terminal", "send", "--terminal", &worker.address, "--text", "still here", "--enter"]);
        wait_until("the line", || worker.input() == "still here\n");
        wait_for_line(&w, &worker.dispatch, "still here");
        worker.ok("send --type worker_done --outcome succeeded --subject done");
        assert_eq!(w.take_mail()[0].text("type"), "worker_done");
    }
}

#[test]
fn an_exit_while_the_host_is_down_is_reported_with_its_status() {
    let w = World::new();
    let script = r#"until [ -e "$0/go" ]; do sleep 0.05; done; echo last words; exit 7"#;
    let dispatch = start(&w, "host", script);
    let keeper = keeper(&w);
    processes::kill(w.host_pid());
    w.write("go", "");
    wait_until("the keeper to end", || !processes::is_running(keeper));
    assert_eq!(verdict(&w, &dispatch, "exited")["worker"]["exitCode"], 7);
    let told = escalation(&w);
    assert!(told.contains("status 7") && told.contains("last words"), "{told}");
    wait_for_line(&w, &dispatch, "last words");
}

#[test]
fn a_relay_killed_between_recording_and_spawning_starts_the_worker_once() {
    let w = World::new();
    let b = w.add_machine("box");
    let (probed, go, starts) = (w.path("probed"), w.path("go"), w.path("starts"));
    w.write("box/.profile", format!("echo $$ >{probed}; until [ -e {go} ]; do sleep 0.05; done"));
    let script =
        format!("echo started >>{starts}; towline send --type worker_done --outcome succeeded --subject ok");
    let starting = w.spawn_json(["worker-start", "--spec", "x", "--on", "box", "--", "sh", "-c", &script]);
    pid(&w, "probed");
    processes::kill(b.relay_pid());
    w.write("go", "");
    assert_eq!(starting.finish().exits(0).result()["state"], "ready");
    assert_eq!(w.take_mail()[0].text("type"), "worker_done");
    assert_eq!(fs::read_to_string(starts).unwrap(), "started\n");
}

#[test]
fn stop_ends_the_whole_tree() {
    let w = World::new();
    w.add_machine("box");
    let dispatch = start(&w, "box", &format!("{ESCAPERS} trap 'echo tidied; exit' TERM HUP; echo up; wait"));
    let pids = ESCAPED.map(|name| pid(&w, name));
    wait_for_line(&w, &dispatch, "up");
    assert_eq!(w.ok(["worker-stop", "--dispatch", &dispatch])["state"], "stopped");
    assert_eq!(pids.map(processes::is_running), [false; 4]);
    wait_for_line(&w, &dispatch, "tidied");
}

#[test]
#[cfg(target_os = "linux")]
fn stop_finds_an_orphan_with_its_own_session_and_no_environment() {
    let w = World::new();
    let script = r#"(env -i setsid sh -c 'echo $$ >"$0/ghost"; while :; do sleep 1; done' "$0" &); echo up; sleep 600"#;
    let dispatch = start(&w, "host", script);
    let ghost = pid(&w, "ghost");
    wait_for_line(&w, &dispatch, "up");
    w.ok(["worker-stop", "--dispatch", &dispatch]);
    assert!(!processes::is_running(ghost));
}

#[test]
fn a_stop_is_finished_though_the_relay_is_killed_in_the_middle() {
    let w = World::new();
    let b = w.add_machine("box");
    let script = r#"trap 'echo $$ >"$0/asked"' TERM HUP; echo $$ >"$0/main"; while :; do sleep 1; done"#;
    let dispatch = start(&w, "box", script);
    let (main, relay) = (pid(&w, "main"), b.relay_pid());
    let _stopping = w.spawn(["worker-stop", "--dispatch", &dispatch]);
    pid(&w, "asked");
    processes::kill(relay);
    w.until(["worker-show", "--dispatch", &dispatch], "worker.workerState", "stopped");
    assert!(!processes::is_running(main));
}

#[test]
fn a_stop_ends_a_worker_whose_keeper_is_stuck() {
    let w = World::new();
    let worker = w.worker("--spec x");
    processes::signal(keeper(&w), Signal::STOP);
    let _stopping = w.spawn(["worker-stop", "--dispatch", &worker.dispatch]);
    w.until(["worker-show", "--dispatch", &worker.dispatch], "worker.workerState", "stopped");
    assert!(!processes::is_running(worker.pid));
}

#[test]
fn stopping_a_worker_spares_the_host_that_it_restarted_and_that_hosts_workers() {
    let w = World::new();
    let script =
        r#"until [ -e "$0/go" ]; do sleep 0.05; done; towline whoami; echo $$ >"$0/back"; sleep 600"#;
    let first = start(&w, "host", script);
    processes::kill(w.host_pid());
    w.write("go", "");
    let main = pid(&w, "back");
    let (host, second) = (w.host_pid(), w.worker("--spec second"));
    assert_eq!(w.ok(["worker-stop", "--dispatch", &first])["state"], "stopped");
    assert_eq!([main, host, second.pid].map(processes::is_running), [false, true, true]);
}

#[test]
fn a_killed_agent_is_reported_though_its_children_hold_the_terminal() {
    let w = World::new();
    let dispatch = start(&w, "host", &format!("{ESCAPERS} printf '\\033[31mout of memory\\033[0m\\n'; wait"));
    let pids = ESCAPED.map(|name| pid(&w, name));
    wait_for_line(&w, &dispatch, "out of memory");
    processes::kill(pids[0]);
    let told = escalation(&w);
    assert!(told.contains("signal 9") && told.contains("out of memory") && !told.contains('\x1b'), "{told}");
    assert!(processes::is_running(pids[2]));

    w.ok(["worker-release", "--dispatch", &dispatch]);
    wait_until("what it left behind to end", || pids.map(processes::is_running) == [false; 4]);
}

#[test]
fn a_killed_keeper_is_an_exit_only_once_its_processes_have_been_ended() {
    let w = World::new();
    let dispatch = start(&w, "host", &format!("trap '' HUP; {ESCAPERS} wait"));
    let pids = ESCAPED.map(|name| pid(&w, name));
    processes::kill(keeper(&w));
    assert_eq!(verdict(&w, &dispatch, "exited")["worker"]["exitCode"], Value::Null);
    assert_eq!(pids.map(processes::is_running), [false; 4]);
    assert!(escalation(&w).contains("no exit status"));
}

#[test]
fn after_a_reboot_workers_are_exited_and_their_output_is_kept() {
    let w = World::new();
    let b = w.add_machine("box");
    let dispatch = start(&w, "box", r#"echo before the cut; echo $$ >"$0/main"; exec sleep 600"#);
    wait_for_line(&w, &dispatch, "before the cut");
    b.cut();
    [b.relay_pid(), keeper(&b), pid(&w, "main")].into_iter().for_each(processes::kill);
    verdict(&w, &dispatch, "unverifiable");
    b.restore();
    verdict(&w, &dispatch, "exited");
    assert!(escalation(&w).contains("before the cut"));
    wait_for_line(&w, &dispatch, "before the cut");
}

#[test]
fn a_start_that_cannot_work_names_its_stage_and_cause() {
    let w = World::new();
    w.add_machine("box");
    let broken = w.script("broken", "");
    w.running("sed").run(["-i.old", "s|/bin/sh|/no/such/shell|", &broken]).exits(0);
    for (flags, stage, cause) in [
        ("-- no-such-program".to_owned(), "command", "no-such-program"),
        ("--cwd /no/such/folder -- sh".to_owned(), "folder", "/no/such/folder"),
        (format!("-- {broken}"), "spawn", broken.as_str()),
    ] {
        let started = w.json(format!("worker-start --spec x --on box {flags}")).exits(1).result();
        assert_eq!((started.text("state").as_str(), started.text("failedStage").as_str()), ("failed", stage));
        assert!(started.text("lastError").contains(cause), "{started:#}");
    }
}

#[test]
fn the_log_is_bounded_and_says_what_it_dropped() {
    let w = World::new();
    let script = "echo first; yes $(printf %0999d 0) | head -n 20000; echo last";
    let dispatch = start(&w, "host", script);
    verdict(&w, &dispatch, "exited");
    wait_for_line(&w, &dispatch, "last");
    let oldest = w.ok(["worker-read", "--dispatch", &dispatch, "--cursor", "0", "--limit", "100000"]);
    assert!(oldest["truncated"] == true && oldest.text("terminal.tail.0") != "first");
    assert!((200..300).contains(&oldest.list("terminal.tail").len()));
    let bytes = w.sh(r#"cat "$TOWLINE_HOME"/launches/*/log/* | wc -c"#).stdout.trim().parse().unwrap();
    assert!((14 << 20..=16 << 20).contains::<u64>(&bytes), "{bytes}");
}

#[test]
fn a_child_has_its_own_identity_and_nobody_elses() {
    let w = World::new();
    let foreign =
        ["ORCA_TERMINAL_HANDLE", "ORCA_CHAT_VISUALS_DIR", "TOWLINE_CHAT_SCRATCH_DIR", "CODEX_THREAD_ID"];
    let parent = foreign.iter().fold(w.with("HOSTS_OWN", "1"), |shell, name| shell.with(name, "parents"));
    parent.ok("host start");
    let b = w.add_machine("box");
    let chat = w.chat("--env CLAUDE_CODE_SESSION_ID=x --env PASSWORD=hunter2");
    let terminal = w.terminal("--on box");
    for (child, machine) in [(&chat, &*w), (&terminal, &*b)] {
        for name in foreign.iter().chain(&["CLAUDE_CODE_SESSION_ID", "TOWLINE_ACTOR"]) {
            // A chat has a scratch folder of its own.
            let is_own = |value: &&String| std::path::Path::new(value).starts_with(machine.home());
            assert_eq!(child.env.get(*name).filter(|value| !is_own(value)), None, "{name}");
        }
        assert_eq!((child.home(), &child.program), (machine.home(), &machine.home().join("bin/towline")));
        assert!(child.env["PATH"].starts_with(&format!("{}/bin:", machine.home().display())));
        assert_eq!(child.ok("whoami").text("address"), child.address);
    }
    assert_eq!(chat.env["TOWLINE_STRUCTURED_SESSION"], "1");
    assert_eq!(terminal.env["TERM"], "xterm-256color");
    assert!(!chat.env.contains_key("HOSTS_OWN") && !terminal.env.contains_key("HOSTS_OWN"));
    assert!(!chat.env.contains_key("TOWLINE_TERMINAL_HANDLE"));

    assert_eq!(chat.env["PASSWORD"], "hunter2");
    // A chat's variables are kept for its next launch, in one private file.
    for (secret, modes) in [(&chat.env["PASSWORD"], "-rw-------\n"), (&chat.env["TOWLINE_LAUNCH"], "")] {
        let holders =
            format!(r#"find "$TOWLINE_HOME" -type f -exec grep -q {secret} {{}} \; -exec ls -l {{}} +"#);
        assert_eq!(w.sh(&format!("{holders} | cut -c 1-10")).stdout, modes);
        assert_eq!(processes::mentioning(secret), [chat.pid]);
    }
}

#[test]
fn a_remote_worker_gets_the_login_environment_and_a_folder_under_its_home() {
    let w = World::new();
    let b = w.add_machine("box");
    w.write("box/.profile", r#"echo Welcome; PATH="$HOME/my tools:$PATH"; export GREETING=hello"#);
    w.script("box/my tools/only-here", r#"echo "$GREETING from $(pwd)""#);
    for cwd in ["~/my tools", "my tools"] {
        let started = w.ok(["worker-start", "--spec", "x", "--on", "box", "--cwd", cwd, "--", "only-here"]);
        let expected = format!("hello from {}/my tools", b.user_home().display());
        wait_for_line(&w, &started.text("dispatchId"), &expected);
    }
}

fn login_shell_still_reaches_our_cli(shell: &str, profile: &str) {
    let w = World::new();
    w.script("other/towline", "echo impostor");
    w.write(&format!("host/{profile}"), format!("PATH={}:$PATH", w.path("other")));
    let script = r#"towline; "$TOWLINE_CLI_COMMAND" send --type worker_done --outcome succeeded --subject "$(towline)""#;
    w.ok(["worker-start", "--spec", "x", "--", shell, "-l", "-c", script]);
    let report = &w.take_mail()[0];
    assert_eq!((report.text("type").as_str(), report.text("subject").as_str()), ("worker_done", "impostor"));
}

#[test]
#[ignore = "needs bash"]
fn a_bash_profile_cannot_hide_the_cli() {
    login_shell_still_reaches_our_cli("bash", ".bash_profile");
}

#[test]
#[ignore = "needs zsh"]
fn a_zsh_profile_cannot_hide_the_cli() {
    login_shell_still_reaches_our_cli("zsh", ".zprofile");
}

#[test]
fn a_worker_reaches_the_cli_after_the_hosts_binary_has_moved() {
    let w = World::new();
    let old = w.path("old-towline");
    w.running("cp").run([w.program.to_str().unwrap(), &old]).exits(0);
    let worker = w.running(&old).worker("--spec x");
    w.running(&old).ok("host stop");
    fs::remove_file(old).unwrap();
    w.ok("host start");
    assert_eq!(worker.ok("whoami").text("dispatchId"), worker.dispatch);
}

#[test]
fn a_wake_command_runs_as_its_name_on_its_machine() {
    let w = World::new();
    let b = w.add_machine("box");
    let woken = w.path("woken");
    b.ok(["actor", "add", "cron", "--wake", &format!("towline whoami >{woken}.new; mv {woken}.new {woken}")]);
    w.ok("send --to cron@box --type escalation --subject up");
    assert!(wait_for("the wake command", || fs::read_to_string(&woken).ok()).contains("cron@box"));
}
