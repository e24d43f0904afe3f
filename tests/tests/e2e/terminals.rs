//! Terminals and chats: reading, typing, attaching and injecting.

use std::fs;

use serde_json::{Value, json};
use towline_tests::{Fields, Shell, World, processes, wait_for, wait_until};

fn create(w: &Shell, on: &str, command: &str) -> String {
    w.ok(["terminal", "create", "--on", on, "--command", command]).text("terminal.handle")
}

/// Waits until the terminal's output ends with `lines`.
#[track_caller]
fn read_until(w: &Shell, handle: &str, lines: &[&str]) -> Value {
    let limit = lines.len().to_string();
    w.until(["terminal", "read", "--terminal", handle, "--limit", &limit], "terminal.tail", lines)
}

fn send(w: &Shell, handle: &str, line: &str) {
    let sent = w.ok(["terminal", "send", "--terminal", handle, "--text", line, "--enter"]);
    assert_eq!(sent["send"]["accepted"], true);
}

#[test]
fn a_terminal_is_read_typed_into_and_awaited_on_any_machine() {
    let w = World::new();
    w.add_machine("box");
    for on in ["host", "box"] {
        let script = r#"printf '1%%\r\033[32mready\033[0m\nName? '; read name; echo "hi $name"; exit 3"#;
        let handle = create(&w, on, script);
        let cursor = read_until(&w, &handle, &["ready", "Name?"]).text("cursor");
        let idle = w.ok(["terminal", "wait", "--terminal", &handle, "--for", "tui-idle"]);
        assert_eq!(idle["wait"], json!({"satisfied": true, "exitCode": null}));
        send(&w, &handle, "Zoë");
        let ended = w.ok(["terminal", "wait", "--terminal", &handle]);
        assert_eq!(ended["wait"], json!({"satisfied": true, "exitCode": 3}));
        let rest = w.ok(["terminal", "read", "--terminal", &handle, "--cursor", &cursor]);
        assert_eq!(rest["terminal"]["tail"], json!([" Zoë", "hi Zoë"]));
        w.refused("terminal_not_running", ["terminal", "send", "--terminal", &handle, "--enter"]);
    }
    assert_eq!(w.ok("terminal list").each("terminals", "status"), ["exited", "exited"]);
}

#[test]
fn an_interactive_shell_takes_ctrl_c_and_is_closed_with_its_jobs() {
    let w = World::new();
    let handle = w.ok("terminal create").text("terminal.handle");
    send(&w, &handle, "sleep 600 & echo $! >job; sh -c 'echo; echo in front; exec sleep 600'");
    read_until(&w, &handle, &["in front"]);
    w.ok(["terminal", "send", "--terminal", &handle, "--text", "\x03"]);
    send(&w, &handle, "echo; echo back");
    wait_until("the prompt", || w.plain(["terminal", "read", "--terminal", &handle]).contains("\nback\n"));
    let job = fs::read_to_string(w.user_home().join("job")).unwrap().trim().parse().unwrap();
    assert!(processes::is_running(job));
    assert_eq!(w.ok(["terminal", "close", "--terminal", &handle])["terminal"]["status"], "exited");
    assert!(!processes::is_running(job));
}

#[test]
fn a_full_screen_program_is_read_as_its_screen() {
    let w = World::new();
    let handle = create(&w, "host", r"printf '\033[?1049h\033[2;3Hold\033[1;1Htitle\033[2;3Hnew'; read x");
    read_until(&w, &handle, &["title", "  new"]);
}

#[test]
fn a_program_that_asks_for_the_cursor_is_answered_with_nobody_attached() {
    let w = World::new();
    let handle = create(&w, "host", r"stty raw -echo; printf 'at \033[6n'; head -c 6 | tr -d '\033'");
    read_until(&w, &handle, &["at [1;4R"]);
}

#[test]
fn a_process_that_does_not_read_blocks_nothing() {
    let w = World::new();
    let handle = create(&w, "host", "stty raw -echo; echo deaf; exec sleep 600");
    read_until(&w, &handle, &["deaf"]);
    let typist = w.with_stdin("x".repeat(1_000_000));
    let words = ["terminal", "send", "--terminal", &handle, "--text-file", "-"];
    for _ in 0..3 {
        typist.ok(words);
    }
    typist.refused("actor_busy", words);
    read_until(&w, &handle, &["deaf"]);
    assert_eq!(w.ok(["terminal", "close", "--terminal", &handle])["terminal"]["status"], "exited");
}

#[test]
fn attach_redraws_types_resizes_and_detaches() {
    let w = World::new();
    w.add_machine("box");
    let script = "echo earlier; trap 'stty size' WINCH; while :; do read x && echo \"got $x\"; done";
    let handle = create(&w, "box", script);
    read_until(&w, &handle, &["earlier"]);
    let mut attached = w.pty(["terminal", "attach", "--terminal", &handle]);
    attached.expect("earlier");
    attached.expect("24 100");
    attached.type_keys("hello\r");
    attached.expect("got hello");
    attached.resize(30, 90);
    attached.expect("30 90");
    attached.type_keys("\x1d");
    assert_eq!(attached.finish(), 0);
    assert_eq!(w.ok(["terminal", "show", "--terminal", &handle])["terminal"]["status"], "running");
}

#[test]
fn exec_at_a_terminal_is_a_new_actor_with_that_terminal() {
    let w = World::new();
    let script = r#"stty size; towline whoami; read x; echo "got $x"; exit 5"#;
    let mut exec = w.pty(["exec", "--", "sh", "-c", script]);
    exec.expect("24 100");
    exec.expect("term_");
    exec.type_keys("hello\r");
    assert_eq!(exec.finish(), 5);
    exec.expect("got hello");
}

#[test]
fn exec_in_a_pipeline_passes_bytes_environment_and_status_unchanged() {
    let w = World::new();
    w.ok("host start");
    let input = format!("a\r\nb\x03\x04\x7f\n{}no newline", "long".repeat(50_000));
    let caller = w.with_stdin(input.clone()).with("ONLY_HERE", "mine");
    let output = caller.run(["exec", "--", "sh", "-c", r#"echo "$ONLY_HERE"; cat; exit 4"#]).exits(4);
    assert!(output.stdout == format!("mine\n{input}"), "{output}");
    w.run(["exec", "--", "sh", "-c", "kill -9 $$"]).exits(137);
    assert!(w.run("exec -- no-such-program").stderr.contains("no-such-program"));
}

#[test]
fn exec_in_a_pipeline_loses_nothing_of_more_than_the_log_holds() {
    let w = World::new();
    let counted = w.sh("towline exec -- head -c 20000000 /dev/zero | wc -c").exits(0);
    assert_eq!(counted.stdout.trim(), "20000000");
    // Its reader starts late, so that more comes than may wait for it.
    let counted = w.sh("head -c 4000000 /dev/zero | towline exec -- sh -c 'sleep 3; wc -c'").exits(0);
    assert_eq!(counted.stdout.trim(), "4000000");
}

#[test]
fn follow_prints_each_line_once_until_the_worker_exits() {
    let w = World::new();
    let started = w.ok(["worker-start", "--spec", "x", "--", "sh", "-c", "echo one; read x; echo two"]);
    let following = w.spawn(["worker-read", "--follow", "--dispatch", &started.text("dispatchId")]);
    wait_until("the first line", || following.stdout().contains("one"));
    send(&w, &started.text("effects.0.id"), "typed");
    assert_eq!(following.finish().exits(0).stdout, "one\ntyped\ntwo\n");
}

#[test]
fn inject_pastes_the_brief_as_text_and_then_presses_enter() {
    let w = World::new();
    let (pasted, brief) = (w.path("pasted"), w.path("brief"));
    let script = format!(
        r#"stty raw -echo; ln -s "$TOWLINE_BRIEF_FILE" {brief}; printf '\033[?2004hready\n'; exec cat >{pasted}"#
    );
    let handle = create(&w, "host", &script);
    read_until(&w, &handle, &["ready"]);
    w.ok("run-create --objective x");
    let task = w.ok(["task-create", "--spec", "one\x1b[201~\x03\r\ntwo"]).text("task.id");
    assert_eq!(w.ok(["dispatch", "--task", &task, "--to", &handle, "--inject"])["injected"], true);
    let pasted = wait_for("Enter", || fs::read_to_string(&pasted).ok().filter(|text| text.ends_with('\r')));
    let text = pasted.strip_prefix("\x1b[200~").and_then(|text| text.strip_suffix("\x1b[201~\r")).unwrap();
    assert!(text.ends_with("=== TASK ===\none[201~\ntwo"), "{text:?}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    assert!(fs::read_to_string(brief).unwrap().contains(&task));
}

#[test]
fn inject_waits_for_a_busy_terminal_across_a_restart_and_pastes_once() {
    let w = World::new();
    let (quiet, pasted) = (w.path("quiet"), w.path("pasted"));
    // The terminal echoes a paste at once, so its output shows when that came.
    let script = format!(
        "while :; do echo busy; sleep 0.02; done & \
         until [ -e {quiet} ]; do sleep 0.05; done; kill $!; echo calm; exec cat >{pasted}"
    );
    let handle = create(&w, "host", &script);
    read_until(&w, &handle, &["busy"]);
    w.ok("run-create --objective x");
    let task = w.ok("task-create --spec the-spec").text("task.id");
    let _dispatching = w.spawn(["dispatch", "--task", &task, "--to", &handle, "--inject"]);
    let waiting = || w.sh(r#"grep -q the-spec "$TOWLINE_HOME"/launches/running/*.json"#).status == 0;
    wait_until("the brief to be waiting", waiting);
    processes::kill(w.host_pid());
    w.ok("host start");
    w.write("quiet", "");
    wait_until("the paste", || fs::read_to_string(&pasted).is_ok_and(|text| text.contains("the-spec")));
    let shown = w.plain(["terminal", "read", "--terminal", &handle, "--limit", "100000"]);
    let (before, after) = shown.split_once("calm").unwrap();
    assert_eq!([before, after].map(|part| part.matches("the-spec").count()), [0, 1], "{shown}");
}

#[test]
fn a_chat_takes_turns_and_keeps_its_transcript_until_it_is_removed() {
    let w = World::new();
    let b = w.add_machine("box");
    let bot = r#"read -r turn; printf '%s\n' "$turn"; read -r turn; echo plain; read -r turn; echo oops >&2; read x"#;
    let id = w
        .ok(["chat", "start", "--on", "box", "--prompt", "a \"b\"\nc", "--", "sh", "-c", bot])
        .text("chat.id");
    let read = ["chat", "read", &id];
    w.until(read, "transcript.messages.1.text", "a \"b\"\nc");
    w.ok(["chat", "send", &id, "--text", "second"]);
    let cursor = w.until(read, "transcript.messages.3.text", "plain").text("cursor");
    w.ok(["chat", "send", &id, "--text", "third"]);
    w.until(read, "transcript.messages.5.text", "oops");
    assert_eq!(w.ok(["chat", "close", &id])["chat"]["status"], "exited");

    let roles = w.ok(read).each("transcript.messages", "role");
    assert_eq!(roles, ["user", "assistant", "user", "assistant", "user", "system"]);
    let rest = w.ok(["chat", "read", &id, "--cursor", &cursor]);
    assert_eq!(rest.each("transcript.messages", "text"), ["third", "oops"]);
    w.ok(["chat", "rm", &id]);
    assert_eq!(w.ok("chat list")["chats"], json!([]));
    wait_until("its files to go", || b.sh(r#"ls "$TOWLINE_HOME"/launches/launch_*"#).status != 0);
}

#[test]
fn a_turn_longer_than_a_page_arrives_whole_and_is_read_in_pages() {
    let w = World::new();
    let chat = w.chat("");
    let text = "é\"".repeat(300_000);
    w.with_stdin(text.clone()).ok(["chat", "send", &chat.address, "--text-file", "-"]);
    wait_until("the turn", || chat.input() == format!("{}\n", json!({"text": text})));
    let (mut read, mut cursor) = (String::new(), "0".to_owned());
    while read.len() < text.len() {
        let page = w.ok(["chat", "read", &chat.address, "--cursor", &cursor]);
        assert_ne!(page.text("cursor"), cursor);
        read += &page.each("transcript.messages", "text").concat();
        cursor = page.text("cursor");
    }
    assert!(read == text);
}

#[test]
fn a_chat_worker_gets_each_brief_as_a_turn_and_in_its_file() {
    let w = World::new();
    let worker = w.worker("--spec first --mode chat");
    worker.ok("send --type worker_done --outcome succeeded --subject done");
    let again = w.ok(["worker-start", "--spec", "second", "--terminal", &worker.address]);
    wait_until("both briefs", || worker.input().matches('\n').count() == 2);
    let turn = |line: &str| serde_json::from_str::<Value>(line).unwrap().text("text");
    let turns: Vec<_> = worker.input().lines().map(turn).collect();
    assert!(turns[0].trim_end().ends_with("first") && turns[1].trim_end().ends_with("second"), "{turns:?}");
    assert_eq!(fs::read_to_string(&worker.env["TOWLINE_BRIEF_FILE"]).unwrap(), turns[1]);
    let report = worker.ok("send --type worker_done --outcome succeeded --subject done");
    assert_eq!(report["lifecycle"]["dispatchId"], again["dispatchId"]);
}

fn ready(world: &World, body: &str) -> String {
    let program = world.script("program", &format!("cd {}; echo ready\n{body}", world.path("")));
    let handle = world.ok(["terminal", "create", "--command", &program]).text("terminal.handle");
    wait_until("the program", || world.plain(["terminal", "read", "--terminal", &handle]).contains("ready"));
    handle
}

#[test]
fn however_an_attach_ends_the_programs_modes_are_undone() {
    for ending in ["\x1b[93;5u", "\x1b[27;5;93~", "close", "signal"] {
        let world = World::new();
        let handle = ready(
            &world,
            r"read go; stty raw -echo; printf '\033[>1u\033[?1049h\033[?1004hrunning'; cat >/dev/null",
        );
        let mut window = world.pty(["terminal", "attach", "--terminal", &handle]);
        window.expect("ready");
        window.type_keys("\r");
        window.expect("running");
        match ending {
            "close" => drop(world.ok(["terminal", "close", "--terminal", &handle])),
            "signal" => processes::signal(window.pid(), processes::Signal::TERM),
            keys => window.type_keys(keys),
        }
        window.finish();
        assert!(window.shown().contains("\x1b[?1049l\x1b[<1u\x1b[?1004l"), "{:?}", window.shown());
    }
}

#[test]
fn a_terminal_has_its_guests_size_only_while_the_guest_is_there() {
    let world = World::new();
    let handle = ready(&world, "while :; do stty size >>sizes; sleep 0.1; done");
    let sizes = || fs::read_to_string(world.path("sizes")).unwrap_or_default();
    let window = world.pty(["terminal", "attach", "--terminal", &handle]);
    // Longer than the keeper waits for a guest who has gone.
    wait_until("a while at the guest's size", || sizes().ends_with(&"24 100\n".repeat(60)));
    processes::kill(window.pid());
    wait_until("its own size", || sizes().ends_with("40 120\n"));
}

#[test]
fn a_long_line_reaches_a_program_that_reads_whole_lines() {
    let world = World::new();
    let handle = ready(&world, "while read -r line; do echo ${#line} >>lengths; done");
    let lengths = [6000, 4000, 4001, 20_000, 3];
    for length in lengths {
        world.ok(["terminal", "send", "--terminal", &handle, "--text", &"x".repeat(length), "--enter"]);
    }
    world.ok(["worker-start", "--terminal", &handle, "--spec", &"y".repeat(9000)]);
    let read = || fs::read_to_string(world.path("lengths")).unwrap_or_default();
    wait_until("the brief", || read().contains("\n9000\n"));
    assert!(read().starts_with(&lengths.map(|length| format!("{length}\n")).concat()), "{}", read());
}

#[test]
fn a_wait_shows_signs_of_life_only_where_no_person_reads_them() {
    let world = World::new();
    world.new_run();
    let mut window = world.named("ana").pty("check --wait --timeout-ms 16000");
    assert!(world.run("check --wait --timeout-ms 16000").stderr.contains("_keepalive"));
    assert_eq!((window.finish(), window.shown().contains("_keepalive")), (0, false));
}

#[test]
fn exec_in_a_pipeline_loses_nothing_to_a_reader_that_rests_for_over_a_minute() {
    let world = World::new();
    let line = "towline exec -- head -c 20000000 /dev/zero | { sleep 35; echo resting; sleep 30; wc -c; }";
    let pipeline = world.running("/bin/sh").spawn(["-c", line]);
    wait_until("half of the rest", || pipeline.stdout().contains("resting"));
    assert_eq!(pipeline.finish().stdout, "resting\n20000000\n");
}
