//! The real `towline.exe`, under Wine. Making a prefix is slow, so the scenarios share one.

mod distro;

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use towline_tests::{Fields, Shell, processes, wait_for, wait_until};

use crate::wsl::stand_in::Windows;

type Scenario = fn(&Wine);

#[test]
#[ignore = "needs Wine and a built towline.exe: tests/run-windows"]
fn towline_exe_works_under_wine() {
    let wine = Wine::new();
    let scenarios: [(&str, Scenario); 11] = [
        ("mail", runs_tasks_and_mail_work_and_a_wait_wakes),
        ("worker", a_command_worker_asks_and_reports),
        ("identity", false_identities_are_refused),
        ("agent", a_restricted_agent_is_known_by_its_job),
        ("terminal", a_terminal_is_a_console),
        ("arguments", arguments_arrive_intact),
        ("variables", variable_names_ignore_case),
        ("trees", a_stop_and_a_lost_keeper_end_the_whole_tree),
        ("spool", a_call_that_is_denied_the_pipe_takes_the_spool),
        ("restart", a_worker_outlives_a_killed_host),
        ("wsl", distro::a_distro_is_linked_and_its_boundary_holds),
    ];
    for (name, scenario) in scenarios {
        eprintln!("scenario: {name}");
        scenario(&wine);
    }
    assert!(wine.refused("invalid_argument", "demo").text("message").contains("POSIX shell"));
    wine.ok("host stop --all");
    wait_until("every towline.exe to end", || wine.processes("towline.exe").is_empty());
}

/// A prefix of its own, and a [`Shell`] that runs `towline.exe` in it. Dropping the world ends Wine's
/// processes too, since their environment names its folder.
struct Wine {
    shell: Shell,
    drive: PathBuf,
    world: Windows,
}

impl Wine {
    fn new() -> Self {
        let installer = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/install-windows");
        let found = Command::new(installer).arg("--where").output().unwrap();
        assert!(found.status.success(), "run tests/run-windows");
        let tools = PathBuf::from(String::from_utf8(found.stdout).unwrap().trim_end());

        let world = Windows::new();
        let drive = world.root().join("wine/drive_c");
        let shell = (world.without("TOWLINE_HOME").with("WINEPREFIX", world.path("wine")))
            .with("WINEDEBUG", "-all")
            .with("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=")
            .with("LANG", "C.UTF-8");
        fs::create_dir(world.path("wine")).unwrap();
        shell.running("wineserver").run("--persistent").exits(0);
        // Not through the harness, whose time limit a new prefix can exceed.
        let mut boot = shell.running("wineboot").command("--init");
        let log = fs::File::create(world.path("wineboot.log")).unwrap();
        assert!(boot.stdout(log.try_clone().unwrap()).stderr(log).status().unwrap().success());

        let random = "bcryptprimitives.dll";
        if !drive.join("windows/system32").join(random).exists() {
            fs::copy(tools.join(random), drive.join("windows/system32").join(random)).unwrap();
        }
        fs::create_dir(drive.join("my work")).unwrap();
        let built = tools.join("target/x86_64-pc-windows-gnu/debug/towline.exe");
        fs::copy(built, drive.join("towline.exe")).expect("tests/run-windows builds it");
        // Debian's Wine has no preloader, so a heap that is placed at random can cover a page that Wine needs.
        let program = world.script("wine-towline", r#"exec setarch -R wine 'C:\towline.exe' "$@""#);
        let wine = Self { shell: shell.running(program).inside(drive.join("my work")), drive, world };
        wine.compile("probe", include_str!("wine/probe.c"), &["-municode"]);
        wine
    }

    /// Builds a program from C, onto Wine's PATH.
    fn compile(&self, name: &str, source: &str, flags: &[&str]) {
        let source = self.world.write(&format!("{name}.c"), source);
        let program = self.drive.join(format!("windows/{name}.exe")).display().to_string();
        let compiler = self.world.running("x86_64-w64-mingw32-gcc");
        compiler.run([&["-o", &program, &source], flags].concat()).exits(0);
    }

    /// The host's home, as it is known outside Wine.
    fn home(&self) -> PathBuf {
        self.drive.join(&self.ok("status").text("home").replace('\\', "/")["C:/".len()..])
    }

    fn file(&self, name: &str) -> PathBuf {
        self.drive.join("my work").join(name)
    }

    fn batch(&self, name: &str, lines: &[&str]) {
        fs::write(self.file(name), format!("@echo off\r\n{}\r\n", lines.join("\r\n"))).unwrap();
    }

    /// This prefix's processes that mention `text`, by their ids outside Wine.
    fn processes(&self, text: &str) -> Vec<u32> {
        let ours = processes::mentioning(&self.world.path("wine"));
        processes::mentioning(text).into_iter().filter(|pid| ours.contains(pid)).collect()
    }

    fn terminal(&self, line: &str) -> String {
        self.ok(["terminal", "create", "--command", line]).text("terminal.handle")
    }

    fn shows(&self, terminal: &str, text: &str) {
        wait_until(text, || self.plain(["terminal", "read", "--terminal", terminal]).contains(text));
    }

    /// Starts a chat worker that waits, and gives a shell with its identity, and its dispatch.
    fn worker(&self) -> (Shell, String) {
        let _ = fs::remove_file(self.file("saved"));
        self.batch("idle.cmd", &["set TOWLINE_>variables", "echo yes>saved", "probe"]);
        let started = self.ok(["worker-start", "--spec", "Wait", "--mode", "chat", "--", r".\idle.cmd"]);
        wait_until("the worker's variables", || self.file("saved").exists());
        let variables = fs::read_to_string(self.file("variables")).unwrap();
        let variables = variables.lines().filter_map(|line| line.split_once('='));
        let shell =
            variables.fold(self.without("TOWLINE_ACTOR"), |shell, (name, value)| shell.with(name, value));
        (shell, started.text("dispatchId"))
    }

    fn stop(&self, dispatch: &str) {
        self.ok(["worker-stop", "--dispatch", dispatch]);
    }
}

impl Deref for Wine {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

fn runs_tasks_and_mail_work_and_a_wait_wakes(wine: &Wine) {
    let run = wine.new_run();
    assert!(wine.ok("status").text("home").ends_with(r"AppData\Local\towline\host"));
    assert_eq!(wine.refused("host_running", "host run").at("data.pid"), wine.host_pid());
    let first = wine.new_task("");
    let second = wine.new_task(&format!("--deps {first}"));
    assert_eq!([&wine.task(&first)["status"], &wine.task(&second)["status"]], ["ready", "pending"]);

    assert_eq!(wine.ok("check --wait --timeout-ms 50")["timedOut"], true);
    let wait = wine.waiting("--take --timeout-ms 55000");
    // Several times what a pipe holds.
    let body = "Zoë ✓ ".repeat(50_000) + "end";
    let to = format!("run:{run}");
    wine.named("ana").with_stdin(body.clone()).ok([
        "send",
        "--to",
        &to,
        "--subject",
        "Hi",
        "--body-file",
        "-",
    ]);
    let message = wait.finish().exits(0).result()["messages"][0].take();
    assert!(message["body"] == body && message["from_handle"] == "ana@host");
}

fn a_command_worker_asks_and_reports(wine: &Wine) {
    let ask = r#"towline ask --question "Which port?" >answer"#;
    wine.batch(
        "work.cmd",
        &[ask, "towline send --type worker_done --outcome succeeded --subject Done --body-file answer"],
    );
    let task = wine.ok(["worker-start", "--spec", "Pick a port", "--", r".\work.cmd"]).text("taskId");
    let question = wine.take_mail().remove(0);
    assert!(question.at("origin.pid").as_u64() > Some(0), "{question}");
    wine.ok(["reply", "--id", &question.text("id"), "--body", "8080"]);
    let report = wine.take_mail().remove(0);
    assert_eq!((report.text("type").as_str(), report.text("body").trim()), ("worker_done", "8080"));
    assert_eq!(wine.task(&task)["status"], "completed");
}

fn false_identities_are_refused(wine: &Wine) {
    let (worker, dispatch) = wine.worker();
    let me = worker.ok("whoami");
    assert_eq!(me.pick("kind dispatchId"), json!(["chat", dispatch]));
    worker.refused("consumer_fenced", "check --from lead");
    worker.with("TOWLINE_LAUNCH", "0").refused("session_caller_not_live", "whoami");
    worker.with("TOWLINE_AGENT_SESSION_ID", "nobody").refused("session_caller_unknown", "whoami");
    worker.without("TOWLINE_AGENT_SESSION_ID").refused("no_active_sender_terminal", "whoami");
    wine.refused("session_caller_chat_not_declarable", ["check", "--from", &me.text("address")]);
    wine.stop(&dispatch);
    worker.refused("session_caller_not_live", "whoami");
}

fn a_restricted_agent_is_known_by_its_job(wine: &Wine) {
    let shed =
        ["AGENT_SESSION_ID", "STRUCTURED_SESSION", "LAUNCH"].map(|name| format!("set TOWLINE_{name}="));
    let report = "towline send --type worker_done --outcome succeeded --subject Done";
    wine.batch("agent.cmd", &["set /p turn=", &shed.join("\r\n"), report]);
    fs::write(wine.home().join("config.toml"), "[agents.mine]\ncommand = ['C:\\my work\\agent.cmd']\n")
        .unwrap();
    let dispatch = wine.ok("worker-start --spec x --agent mine").text("dispatchId");
    let report = wine.take_mail().remove(0);
    assert!(
        report["type"] == "worker_done" && report.embedded("payload")["dispatchId"] == dispatch,
        "{report}"
    );
    let refused = wine.json("worker-start --spec x --agent mine --mode terminal");
    assert!(refused.status != 0 && refused.stdout.contains("only as a chat"), "{refused}");
    wine.ok("check --take");
}

fn a_terminal_is_a_console(wine: &Wine) {
    let shell = wine.terminal("probe cmd");
    wine.shows(&shell, "my work>");
    let enter = |line| wine.ok(["terminal", "send", "--terminal", &shell, "--text", line, "--enter"]);
    enter("towline whoami");
    wine.shows(&shell, &shell);
    enter("exit 3");
    assert_eq!(wine.ok(["terminal", "wait", "--terminal", &shell])["wait"]["exitCode"], 3);

    let line = wine.terminal(r#"echo "a  b">quoted& probe "cmd /c echo last words""#);
    wine.ok(["terminal", "wait", "--terminal", &line]);
    let said = wine.ok(["terminal", "read", "--terminal", &line]);
    assert_eq!(said["terminal"]["tail"], json!(["last words"]));
    assert_eq!(fs::read_to_string(wine.file("quoted")).unwrap().trim(), r#""a  b""#);
}

/// As the shims that npm installs pass them on.
fn arguments_arrive_intact(wine: &Wine) {
    wine.batch("shim.cmd", &["probe %*"]);
    let words =
        ["a b", "", r#"{"k": "v & w"}"#, "x&y|z>w", "^(!)", r"end\", r#"\""#, "Zoë", "a=b,c;d", "%PATH%"];
    // Wine's cmd.exe expands the last word however it is escaped.
    for (program, words) in [("probe", &words[..]), (r".\shim.cmd", &words[..words.len() - 1])] {
        for mode in ["chat", "terminal"] {
            let _ = fs::remove_file(wine.file("words"));
            wine.ok(
                [&["worker-start", "--spec", "x", "--mode", mode, "--", program, "words"], words].concat()
            );
            wine.take_mail();
            let arrived = fs::read_to_string(wine.file("words")).unwrap();
            assert_eq!(Vec::from_iter(arrived.lines()), words, "{program} in a {mode}");
        }
    }
    let broken = wine.json(["exec", "--", r".\shim.cmd", "words", "two\nlines"]);
    assert!(broken.status != 0 && broken.stdout.contains("line break"), "{broken}");
}

fn variable_names_ignore_case(wine: &Wine) {
    let variables = ["--env", "towline_actor=boss", "--env", r"Path=C:\mine"];
    wine.batch("set.cmd", &["set >all"]);
    wine.ok([&["worker-start", "--spec", "x"], &variables[..], &["--", r".\set.cmd"]].concat());
    wine.take_mail();
    let all = fs::read_to_string(wine.file("all")).unwrap().to_lowercase();
    let paths = Vec::from_iter(all.lines().filter(|line| line.starts_with("path=")));
    assert!(matches!(paths[..], [path] if path.ends_with(r"\host\bin;c:\mine")), "{all}");
    assert!(!all.contains("towline_actor"), "{all}");
}

fn a_stop_and_a_lost_keeper_end_the_whole_tree(wine: &Wine) {
    // The first is an orphan, and nothing in its environment says whose it is.
    wine.batch("tree.cmd", &["set TOWLINE_SPOOL=", "cmd /c start /b probe", "probe"]);
    for is_stopped in [true, false] {
        let terminal = wine.terminal("tree.cmd");
        wait_until("two probes", || wine.processes("probe").len() == 2);
        if is_stopped {
            wine.ok(["terminal", "close", "--terminal", &terminal]);
        } else {
            let keeper = wait_for("one keeper", || <[u32; 1]>::try_from(wine.processes("relay keep")).ok());
            processes::kill(keeper[0]);
        }
        wine.until(["terminal", "show", "--terminal", &terminal], "terminal.status", "exited");
        wait_until("the probes to end", || wine.processes("probe").is_empty());
    }
}

fn a_call_that_is_denied_the_pipe_takes_the_spool(wine: &Wine) {
    let (worker, dispatch) = wine.worker();
    let address = wine.home().join("calls.sock");
    let name = fs::read_to_string(&address).unwrap();
    assert!(name.starts_with(r"\\.\pipe\towline-1-"), "{name}");
    // Reading a folder is denied, as a sandbox would deny the pipe.
    fs::remove_file(&address).and_then(|()| fs::create_dir(&address)).unwrap();
    wine.refused("socket_denied", "whoami");
    assert_eq!(worker.ok("whoami")["dispatchId"], dispatch);
    fs::remove_dir(&address).and_then(|()| fs::write(&address, name)).unwrap();
    wine.stop(&dispatch);
}

fn a_worker_outlives_a_killed_host(wine: &Wine) {
    let (worker, dispatch) = wine.worker();
    let shell = wine.terminal("probe cmd");
    wine.ok("actor add bo");
    wine.named("ana").ok("send --to bo --subject Kept");
    let tasks = wine.ok("task-list").each("tasks", "id");
    let [host] = wine.processes("host run")[..] else { panic!("not one host") };
    processes::kill(host);

    worker.report("succeeded");
    assert_eq!(wine.take_mail()[0].embedded("payload")["dispatchId"], dispatch);
    assert_eq!(wine.named("bo").take_mail()[0]["subject"], "Kept");
    assert_eq!(wine.ok("task-list").each("tasks", "id"), tasks);

    // A host that a terminal's call starts is not ended with that terminal.
    let line = "towline host stop & towline host start & echo again>restarted";
    wine.json(["terminal", "send", "--terminal", &shell, "--text", line, "--enter"]);
    wait_until("the host to start again", || wine.file("restarted").exists());
    let host = wine.host_pid();
    wine.ok(["terminal", "close", "--terminal", &shell]);
    wine.until(["terminal", "show", "--terminal", &shell], "terminal.status", "exited");
    assert_eq!(wine.host_pid(), host);
}
