//! Agents as their machine runs them, with shell scripts for programs. `real_agents` has the real ones.

use std::fs;

use serde_json::json;
use towline_proto::work::Event;
use towline_tests::{Fields, Rig, Shell, World, processes, wait_for, wait_until};

/// Runs each turn that starts with `do` as a command, and repeats any other.
pub(crate) const OBEDIENT: &str = r#"echo $$ >"$HOME/pid"
while read -r turn; do
    case $turn in
    '{"text":"do '*) turn=${turn#*do }; eval "${turn%??}" 2>&1 </dev/null ;;
    *) printf '%s\n' "$turn" ;;
    esac
done"#;

/// Speaks as Pi does. A turn goes on once `~/go` exists, and only then takes its message in.
const SLOW: &str = r#"read -r _; echo '{"type":"response","command":"get_state","data":{"sessionId":"s1"}}'
while read -r _; do
    touch "$HOME/busy"
    until rm "$HOME/go" 2>/dev/null; do sleep 0.02; done
    echo '{"type":"message_end","message":{"role":"user"}}'
    echo '{"type":"message_end","message":{"role":"assistant","content":"answered","usage":{"input":5}}}'
    echo '{"type":"agent_settled"}'
    [ ! -e "$HOME/last" ] || exit 3
done"#;

fn define(place: &Shell, table: &str) {
    fs::write(place.home().join("config.toml"), format!("[agents.bot]\n{table}")).unwrap();
}

pub(crate) fn world_with(script: &str, table: &str) -> World {
    let world = World::new();
    world.ok("host start");
    define(&world, &format!("command = '{}'\n{table}", world.script("bot", script)));
    world
}

pub(crate) fn transcript(shell: &Shell, chat: &str) -> String {
    shell.ok(["chat", "read", chat, "--limit", "1000"]).each("transcript.messages", "text").join("\n")
}

#[track_caller]
pub(crate) fn shows(shell: &Shell, chat: &str, text: &str) -> String {
    let shown = || Some(transcript(shell, chat)).filter(|all| all.contains(text));
    wait_for(&format!("{chat} to show {text:?}"), shown)
}

/// What a command printed when an [`OBEDIENT`] chat ran it.
#[track_caller]
pub(crate) fn output_of(world: &World, chat: &str, command: &str) -> String {
    let (out, done) = (world.path("out"), world.path("done"));
    let script = world.write("command", format!("{{ {command}\n}} >{out} 2>&1; mv {out} {done}"));
    world.ok(["chat", "send", chat, "--text", &format!("do sh {script}")]);
    let output = wait_for("the chat to run a command", || fs::read_to_string(&done).ok());
    fs::remove_file(done).unwrap();
    output
}

#[test]
fn mail_is_a_turn_and_check_never_hands_it_out() {
    let world = world_with(OBEDIENT, "");
    let chat = world.ok("chat start --agent bot").text("chat.address");
    for subject in ["First", "Second"] {
        world.ok(["send", "--to", &chat, "--subject", subject]);
        assert!(shows(&world, &chat, subject).contains("from lead@host"));
    }
    assert!(output_of(&world, &chat, "towline check --json").contains(r#""count": 0"#));
}

#[test]
fn a_relays_config_is_over_the_hosts_and_no_value_of_its_env_is_stored() {
    let world = world_with(OBEDIENT, "env = { A = 'hosts-secret', B = 'hosts' }");
    let remote = world.add_machine("box");
    define(&remote, "env.B = 'relays'");
    let chat = world.ok("chat start --agent bot --on box --cwd /").text("chat.address");
    assert_eq!(output_of(&world, &chat, "echo $A $B"), "hosts-secret relays\n");
    let stored =
        world.sh(&format!("grep -rlD skip hosts-secret {} {}", world.path("host"), world.path("box")));
    assert_eq!(stored.stdout.trim(), world.path("host/towline/config.toml"));
}

#[test]
fn a_start_that_cannot_work_fails_at_once_and_says_why() {
    let world = world_with("echo Please log in >&2; exit 7", "protocol = 'codex'");
    let error = |flags: &str| {
        let started = world.json(format!("worker-start --spec Work --agent bot {flags}")).exits(1).result();
        assert_eq!(started["state"], "failed");
        started.text("lastError")
    };
    assert!(error("").contains("exited with status 7 before it was ready\nPlease log in"));
    assert!(error("--permissions lax").contains(r#"no permission profile "lax""#));
    define(&world, "command = 'no-such-agent'");
    assert!(error("").contains("no-such-agent was not found"));
    assert!(error("--model big").contains("bot cannot take --model"));
}

#[test]
fn too_old_an_agent_is_refused_by_name_and_fails_the_doctors_check() {
    let world = World::new();
    world.add_machine("box");
    let program = world.script("codex", "[ \"$1\" = --version ] && echo codex-cli 0.130.0");
    fs::write(
        world.home().join("config.toml"),
        format!("[agents.old]\ncommand = '{program}'\nprotocol = 'codex'"),
    )
    .unwrap();
    let fault = "codex 0.130.0 is too old: Towline needs 0.156.0 or later";
    for flags in ["", "--mode terminal", "--on box --cwd /"] {
        let started = world.json(format!("worker-start --spec Work --agent old {flags}")).exits(1).result();
        assert!(started.text("lastError").contains(fault), "{started:#}");
    }
    let found = world.json("machine doctor box").exits(1).result();
    let check = |name: &str| found.list("checks").iter().find(|check| check["name"] == name).unwrap();
    assert!(check("old")["ok"] == false && check("old").text("detail").contains(fault), "{found:#}");
    assert!(check("pi")["ok"] == true && check("pi").text("remedy").contains("install it"), "{found:#}");
}

#[test]
fn a_plans_worker_that_never_ends_its_turn_is_released_all_the_same() {
    let report = "towline send --type worker_done --outcome succeeded --subject Done >&2";
    let world = world_with(&SLOW.replace("touch \"$HOME/busy\"", report), "protocol = 'pi'");
    let plan = "version = 1\nname = 'p'\n[tasks.a]\nspec = 'Work'\nagent = 'bot'\ncwd = '.'";
    world.ok(["plan", "apply", &world.write("plan.toml", plan)]);
    world.until("worker-list", "workers.0.terminalState", "release_pending");
    processes::kill(world.host_pid());
    world.until("worker-list", "workers.0.terminalState", "released");
}

#[test]
fn work_in_the_background_excuses_an_idle_worker_for_ten_minutes_only() {
    let mut rig = Rig::new(1);
    rig.call("lead@host", "run-create", json!({"objective": "x"})).unwrap();
    rig.call("lead@host", "worker-start", json!({"spec": "x", "whenReady": true, "command": ["true"]}))
        .unwrap();
    let worker = rig.running().remove(0);
    rig.tell(&worker, |launch| Event::TurnEnded {
        fault: None,
        launch,
        error: None,
        usage: Default::default(),
        background: true,
    });
    rig.restart();
    for (minutes, stalls) in [(9, 0), (2, 1), (60, 1)] {
        rig.advance(minutes * 60_000);
        let mail = rig.call("lead@host", "inbox", json!({})).unwrap().each("messages", "subject");
        assert_eq!(mail.iter().filter(|subject| subject.contains("without a report")).count(), stalls);
    }
}

#[test]
fn each_stall_is_told_once() {
    let world = world_with(SLOW, "protocol = 'pi'");
    let worker = world.ok("worker-start --agent bot --spec Work").text("effects.0.id");
    for _ in 0..3 {
        world.write("host/go", "");
        assert!(
            matches!(&world.take_mail()[..], [told] if told.text("subject").contains("without a report"))
        );
        world.ok(["send", "--to", &worker, "--subject", "Go on"]);
    }
}

#[test]
fn a_worker_that_waited_for_its_own_worker_has_stalled_once_that_is_stopped() {
    let coordinates = "towline worker-start --agent inner --spec Inner --json >\"$HOME/inner\"";
    let script = SLOW.replace("touch \"$HOME/busy\"", coordinates);
    let world = world_with(&script, "protocol = 'pi'\nunrestricted = true\n[agents.inner]\ncommand = 'cat'");
    let config = world.home().join("config.toml");
    fs::write(&config, format!("max_depth = 2\n{}", fs::read_to_string(&config).unwrap())).unwrap();
    world.write("host/go", "");
    let outer = world.ok("worker-start --agent bot --spec Work").text("dispatchId");
    world.until(["worker-show", "--dispatch", &outer], "worker.projection.stage.activity", "done");
    assert_eq!(world.ok("check --peek")["count"], 0);

    let inner: serde_json::Value = fs::read_to_string(world.path("host/inner")).unwrap().parse().unwrap();
    world.ok(["worker-stop", "--dispatch", &inner.text("result.dispatchId")]);
    assert!(world.take_mail()[0].text("subject").contains("without a report"));
}

#[test]
fn a_chat_that_ended_resumes_with_its_transcript_and_variables() {
    let world = world_with(OBEDIENT, "");
    for program in ["--agent bot".to_owned(), format!("-- {}", world.path("bot"))] {
        let chat =
            world.ok(format!("chat start --env KEPT=yes --prompt Earlier {program}")).text("chat.address");
        shows(&world, &chat, "Earlier\nEarlier");
        world.ok(["chat", "close", &chat]);
        processes::kill(world.host_pid());
        let said = output_of(&world, &chat, "echo $KEPT; towline whoami");
        assert!(said.starts_with("yes\n") && said.contains(&chat), "{said}");
        assert!(transcript(&world, &chat).starts_with("Earlier\nEarlier\n"));
    }
}

#[test]
fn what_an_agent_did_while_its_relay_was_dead_arrives_in_order_before_its_exit() {
    let world = world_with(SLOW, "protocol = 'pi'");
    let started = world.ok("worker-start --agent bot --spec Work");
    wait_until("the turn to begin", || world.user_home().join("busy").exists());
    processes::kill(world.host_pid());
    world.write("host/last", "");
    world.write("host/go", "");
    wait_until("the agent to end", || processes::mentioning(&world.path("bot")).is_empty());

    let mail = world.until("check --peek", "count", 2);
    let subjects = mail.each("messages", "subject");
    assert!(subjects[0].contains("stopped without a report") && subjects[1].contains("exited"), "{mail:#}");
    let shown = world.ok(["worker-show", "--dispatch", &started.text("dispatchId")]);
    assert_eq!(shown.at("worker.usage.inputTokens"), 5);
}

#[test]
fn a_busy_chat_gets_a_brief_only_when_its_turn_has_ended() {
    let world = world_with(SLOW, "protocol = 'pi'");
    let chat = world.ok("chat start --agent bot --prompt Earlier").text("chat.address");
    shows(&world, &chat, "Earlier");
    world.new_run();
    world.ok(["dispatch", "--task", &world.new_task(""), "--to", &chat, "--inject"]);
    world.write("host/go", "");
    assert!(shows(&world, &chat, "this chat").starts_with("Earlier\nanswered\n"));
    // The end of the earlier turn is not held against the new task, but the end of its own is.
    assert_eq!(world.ok("check --peek")["count"], 0);
    world.write("host/go", "");
    assert!(world.take_mail()[0].text("subject").contains("stopped without a report"));
}

#[test]
fn mail_that_an_agent_never_took_in_is_given_again() {
    let world = world_with(SLOW, "protocol = 'pi'");
    let chat = world.ok("chat start --agent bot").text("chat.address");
    world.ok(["send", "--to", &chat, "--subject", "Precious"]);
    shows(&world, &chat, "Precious");
    world.ok(["chat", "close", &chat]);
    assert_eq!(world.ok(["inbox", "--terminal", &chat]).at("messages.0.read"), 0);

    world.write("host/go", "");
    world.ok(["send", "--to", &chat, "--subject", "Again"]);
    assert_eq!(shows(&world, &chat, "answered").matches("Precious").count(), 2);
}

#[test]
#[cfg(target_os = "linux")]
fn a_restricted_launch_is_itself_even_with_a_cleared_environment() {
    let world = world_with(OBEDIENT, "");
    let chat = world.ok("chat start --agent bot").text("chat.address");
    let host = world.host_pid();
    let as_a_name = |words: &str| {
        let call = format!("env -i TOWLINE_HOME=$TOWLINE_HOME $TOWLINE_CLI_COMMAND --json {words}");
        // An orphan in a session of its own.
        output_of(&world, &chat, &format!("(setsid {call} &) | cat"))
    };
    assert!(as_a_name("whoami").contains(&chat));
    for words in ["worker-start --spec Out -- true", "terminal create", "host stop"] {
        let said = as_a_name(words);
        assert!(said.contains(r#""forbidden""#), "{words}: {said}");
    }
    assert_eq!(world.host_pid(), host);

    let lingerer: u32 = output_of(&world, &chat, "env -i setsid sleep 600 & echo $!").trim().parse().unwrap();
    processes::kill(fs::read_to_string(world.path("host/pid")).unwrap().trim().parse().unwrap());
    wait_until("what it left behind to end", || !processes::is_running(lingerer));
}

#[test]
fn an_unrestricted_launch_may_run_commands() {
    let world = world_with(OBEDIENT, "unrestricted = true");
    let chat = world.ok("chat start --agent bot").text("chat.address");
    assert!(output_of(&world, &chat, "towline terminal create --quiet").starts_with("term_"));
}

#[test]
fn a_keeper_answers_only_its_relay() {
    use std::io::{Read, Write};
    let world = World::new();
    let terminal = world.terminal("");
    let socket = std::path::Path::new(&terminal.env["TOWLINE_SPOOL"]).with_file_name("socket");
    let (mut keeper, mut reply) = (std::os::unix::net::UnixStream::connect(socket).unwrap(), String::new());
    keeper.write_all(b"{\"version\":1,\"kind\":\"screen\"}\n").unwrap();
    keeper.read_to_string(&mut reply).unwrap();
    assert!(reply.contains("only its relay"), "{reply}");
}
