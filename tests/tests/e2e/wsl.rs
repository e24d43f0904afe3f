//! The WSL link and its boundary, from this machine's host against a stand-in `wsl.exe`.

pub(crate) mod stand_in;

use std::fs;

use serde_json::json;
use stand_in::Windows;
use towline_tests::{Fields, World, binary, processes, wait_until};

const BOUNDARY: &str = "session_caller_host_boundary";

#[test]
fn one_command_links_a_trusted_distro_whose_workers_act_as_themselves() {
    let windows = Windows::new();
    let person = windows.with("WSLENV", "PRIVATE").with("PRIVATE", "x").with("WSL_UTF8", "1");
    let added = person.ok("machine add ubuntu --wsl ubuntu");
    assert_eq!(added.pick("machine.kind machine.state machine.trusted"), json!(["wsl", "online", true]));
    let calls = fs::read_to_string(windows.path("wsl/calls")).unwrap();
    assert!(calls.starts_with("--list --quiet\n--distribution Ubuntu --cd ~ --exec /bin/sh\n"), "{calls}");
    assert_eq!(windows.ubuntu.ok("whoami").pick("address machine"), json!(["lead@ubuntu", "ubuntu"]));

    for mode in ["chat", "terminal"] {
        let worker = windows.worker(format!("--on ubuntu --spec Work --mode {mode}"));
        assert_eq!((worker.env["WSL_DISTRO_NAME"].as_str(), worker.env.get("PRIVATE")), ("Ubuntu", None));
        assert_eq!(worker.ok("whoami").text("address"), worker.address);
        worker.report("succeeded");
        let report = windows.take_mail().remove(0);
        assert_eq!(report.pick("from_handle origin.kind"), json!([worker.address, "wsl"]));
    }

    windows.ok("machine remove ubuntu --force --purge");
    wait_until("every wsl.exe to end", || windows.attached() == 0);
}

#[test]
fn a_wrong_name_shows_the_right_ones_and_adds_nothing() {
    let windows = Windows::new();
    for name in ["Ubunut", "", "--shutdown"] {
        let refusal = windows.refused("machine_not_found", ["machine", "add", "u", &format!("--wsl={name}")]);
        assert!(refusal.text("message").ends_with("there are: Debian, Ubuntu"), "{refusal}");
        assert_eq!(refusal["data"]["distros"], json!(["Debian", "Ubuntu"]));
    }
    windows.refused("invalid_argument", "machine add u --wsl Ubuntu -- sh");
    assert_eq!(windows.ok("machine list").each("machines", "name"), ["host"]);
}

#[test]
fn what_wsl_says_of_a_failure_is_readable() {
    let windows = Windows::new();
    let said = "Virtualisierung ist nicht verfügbar. 仮想化";
    windows.write("wsl/broken", said);
    let message = windows.refused("link_down", "machine add u --wsl Ubuntu").text("message");
    assert!(message.ends_with(&format!("It printed:\n{said}")), "{message:?}");

    fs::remove_dir_all(windows.path("wsl/distros")).unwrap();
    let message = windows.refused("machine_not_found", "machine add u --wsl Ubuntu").text("message");
    assert!(message.ends_with("has no installed distributions."), "{message:?}");

    fs::remove_file(windows.path("bin/wsl.exe")).unwrap();
    let message = windows.refused("link_down", "machine add u --wsl Ubuntu").text("message");
    assert!(message.starts_with("cannot run wsl.exe"), "{message}");
}

#[test]
fn a_distro_that_cannot_run_the_hosts_binary_gets_the_one_beside_it_or_the_one_given() {
    let windows = Windows::new();
    for distro in ["Debian", "Ubuntu"] {
        windows
            .script(&format!("in-{distro}/bin/uname"), "case $1 in -s) echo Linux ;; *) echo other ;; esac");
    }
    let host = windows.running(windows.path("release/towline"));
    fs::create_dir(windows.path("release")).unwrap();
    windows.running("cp").run([binary().to_str().unwrap(), &windows.path("release/towline")]).exits(0);
    let refusal = host.refused("install_failed", "machine add ubuntu --wsl Ubuntu");
    assert!(refusal.text("data.nextSteps.0").contains("towline-linux-other"), "{refusal}");

    fs::hard_link(&host.program, windows.path("release/towline-linux-other")).unwrap();
    host.ok("machine add ubuntu --wsl Ubuntu");
    assert_eq!(windows.ubuntu.ok("whoami")["machine"], "ubuntu");
    fs::rename(windows.path("release/towline-linux-other"), windows.path("given")).unwrap();
    host.ok(format!("machine add debian --wsl Debian --relay-binary {}", windows.path("given")));
}

#[test]
fn the_distro_stays_up_for_a_worker_with_no_window_and_no_host_and_no_longer() {
    let windows = Windows::linked();
    let worker = windows.worker("--on ubuntu --spec Work");
    assert!(!windows.idle());

    processes::kill(windows.host_pid());
    windows.ok("host start");
    windows.until("machine list", "machines.1.state", "online");
    windows.ok("host stop");
    windows.ubuntu.until("status", "runtime.reachable", false);
    wait_until("all but one wsl.exe to end", || windows.attached() <= 1);
    assert_eq!(worker.report("succeeded")["queued"], true);
    assert!(!windows.idle() && processes::is_running(worker.pid));

    processes::kill(worker.pid);
    wait_until("the distro to stop", || windows.idle());
    assert_eq!(windows.take_mail()[0]["type"], "worker_done");
}

#[test]
fn a_queued_report_survives_wsl_shutdown_and_counts_once() {
    let windows = Windows::linked();
    let worker = windows.worker("--on ubuntu --spec Work");
    windows.ok("host stop");
    windows.ubuntu.until("status", "runtime.reachable", false);
    assert_eq!(worker.report("succeeded")["queued"], true);
    windows.shut_down();

    windows.until(
        ["worker-show", "--dispatch", &worker.dispatch],
        "worker.projection.liveness.verdict",
        "exited",
    );
    assert_eq!(windows.task(&worker.task)["status"], "completed");
    assert_eq!(windows.ok("check --all").each("messages", "type"), ["worker_done"]);
}

#[test]
fn after_wsl_shutdown_the_link_returns_unaided_and_tells_of_the_lost_worker() {
    let windows = Windows::linked();
    let lost = windows.worker("--on ubuntu --spec Work");
    windows.shut_down();
    assert_eq!(windows.take_mail()[0]["type"], "escalation");
    windows.worker(["--on", "ubuntu", "--task", &lost.task]).report("succeeded");
    assert_eq!(windows.task(&lost.task)["status"], "completed");
}

#[test]
fn windows_paths_name_the_distros_folders() {
    let windows = Windows::new();
    windows.script("in-Ubuntu/bin/wslpath", &format!("echo {}/c/", windows.path("drives")));
    windows.ok("machine add ubuntu --wsl Ubuntu");
    windows.ok("machine add debian --wsl Debian");
    let folder = windows.path("drives/c/My Code");
    fs::create_dir_all(&folder).unwrap();
    let shared = format!(r"\\wsl.localhost\Ubuntu{}", folder.replace('/', r"\"));
    for given in [r"C:\My Code", &shared] {
        assert_eq!(windows.worker(["--on", "ubuntu", "--spec", "Work", "--cwd", given]).env["PWD"], folder);
        assert_eq!(windows.chat(["--on", "ubuntu", "--cwd", given]).env["PWD"], folder);
    }

    assert_eq!(windows.ok(["repo", "add", r"C:\My Code", "--on", "ubuntu"]).text("repo.path"), folder);
    for given in [r"C:\My Code", &shared] {
        assert_eq!(windows.worker(["--on", "ubuntu", "--spec", "Work", "--repo", given]).env["PWD"], folder);
    }

    let start = |cwd| ["worker-start", "--on", "debian", "--spec", "Work", "--cwd", cwd, "--", "true"];
    let message = windows.refused("invalid_argument", start(&shared)).text("message");
    assert!(message.ends_with("is in the distro Ubuntu, not in Debian"), "{message}");
    let failed = windows.json(start(r"Q:\gone")).exits(1).result();
    assert!(failed.text("lastError").contains("/mnt/q/gone"), "{failed}");
}

#[test]
fn a_home_named_by_a_drive_letter_is_refused_and_one_in_the_distro_is_used() {
    let windows = Windows::new();
    let add = |home| ["machine", "add", "ubuntu", "--wsl", "Ubuntu", "--remote-home", home];
    assert!(windows.refused("invalid_home", add(r"C:\towline")).text("message").contains("Windows drive"));
    let folder = windows.path("in-Ubuntu/my relay");
    let shared = format!(r"\\wsl$\Ubuntu{}", folder.replace('/', r"\"));
    windows.ok(add(&shared));
    assert!(fs::exists(format!("{folder}/home.json")).unwrap());
    wait_until("the anchor", || !processes::mentioning(&format!("anchor --home {folder} ")).is_empty());
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root"]
fn as_root_a_home_on_a_drive_mount_is_refused() {
    let windows = Windows::new();
    let drive = windows.path("c");
    fs::create_dir(&drive).unwrap();
    // The mount table is all that is looked at, so a tmpfs under WSL's name for a drive will do.
    let mounted = |line: &str| {
        let script = format!("mount -t tmpfs drvfs {drive} && {line}");
        windows.running("unshare").run(["--mount", "sh", "-c", &script])
    };
    let host =
        mounted(&format!("TOWLINE_HOME={drive}/host towline --json host start")).refusal("invalid_home");
    let relay =
        mounted(&format!("towline --json machine add ubuntu --wsl Ubuntu --remote-home {drive}/relay"));
    for refusal in [host, relay.refusal("install_failed")] {
        let expected =
            format!("it is on a Windows drive at {drive}, where locks and syncs cannot be trusted");
        assert!(refusal.text("message").contains(&expected), "{refusal}");
    }
}

#[test]
fn a_windows_chat_is_refused_in_the_distro_even_beside_a_valid_terminal() {
    let windows = Windows::linked();
    let chat = windows.chat("--env WSLENV=GOPATH/l:TOWLINE_AGENT_SESSION_ID/w");
    assert_eq!(chat.env["WSLENV"], "GOPATH/l:TOWLINE_AGENT_SESSION_ID/u:TOWLINE_STRUCTURED_SESSION/u");
    let refusal = windows.call_in_ubuntu(&chat, "run-create --objective Mine").refusal(BOUNDARY);
    assert!(refusal.text("message").ends_with("came from ubuntu (the WSL distro Ubuntu)"), "{refusal}");
    assert_eq!(refusal.pick("data.distro data.sessionMachine"), json!(["Ubuntu", "host"]));

    let terminal = windows.terminal("--on ubuntu");
    assert_eq!(terminal.ok("whoami").text("address"), terminal.address);
    let session = "TOWLINE_AGENT_SESSION_ID";
    terminal.with(session, &chat.env[session]).refused(BOUNDARY, "run-create --objective Mine");
    assert!(windows.ok("run-list").list("runs").is_empty());
}

#[test]
fn a_windows_terminal_is_refused_in_the_distro_and_the_person_is_not() {
    let windows = Windows::linked();
    let refusal = windows.call_in_ubuntu(&windows.terminal(""), "whoami").refusal("consumer_fenced");
    assert!(refusal.text("message").contains("the WSL distro Ubuntu"), "{refusal}");
    let person = windows.call_in_ubuntu(&windows, "whoami").exits(0).result();
    assert_eq!(person.pick("kind machine"), json!(["name", "ubuntu"]));
}

#[test]
fn a_distros_worker_is_refused_by_towline_exe_and_the_person_is_not() {
    let windows = Windows::linked();
    for (mode, code) in [("chat", BOUNDARY), ("terminal", "consumer_fenced")] {
        let worker = windows.worker(format!("--on ubuntu --spec Work --mode {mode}"));
        let refusal = windows.call_on_windows(&worker, "whoami").refusal(code);
        assert!(refusal.text("message").contains("runs on ubuntu (the WSL distro Ubuntu)"), "{refusal}");
        assert!(!worker.env["WSLENV"].contains("TOWLINE_LAUNCH"));
    }
    let person = windows.call_on_windows(&windows.ubuntu, "whoami").exits(0).result();
    assert_eq!(person.pick("kind machine"), json!(["name", "host"]));
}

#[test]
fn a_file_as_windows_saves_it_reads_as_its_clean_twin_and_stdin_keeps_its_line_ends() {
    let world = World::new();
    world.new_run();
    let clean = "Zoë's 𝄞\n\n\tplan\n";
    let crlf = clean.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [crlf.clone().into_bytes(), marked.into_bytes(), utf16] {
        let file = world.write("text", &bytes);
        assert_eq!(world.ok(["task-create", "--spec-file", &file]).text("task.spec"), clean);
        let sent = world.ok(["send", "--to", "lead", "--subject", "x", "--body-file", &file]);
        assert_eq!(sent.text("message.body"), clean);
        assert_eq!(world.with_stdin(bytes).ok("task-create --spec-file -").text("task.spec"), crlf);
    }
    assert_eq!(world.ok(["task-create", "--spec", &crlf]).text("task.spec"), crlf);

    let patch = "@@ -1 +1 @@\n-old\r\n+new\r\n";
    assert_eq!(
        world.ok(["task-create", "--spec-file", &world.write("patch", patch)]).text("task.spec"),
        patch
    );
}
