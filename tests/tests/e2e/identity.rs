//! Who a call acts as, and the host's refusals of a claim.

use std::path::Path;
use std::sync::mpsc;

use serde_json::{Value, json};
use towline_proto::codec::Json;
use towline_proto::link::{Item, Up};
use towline_proto::work::Event;
use towline_proto::{Claim, LaunchId, MachineKind, secret_hash};
use towline_relay::Home;
use towline_relay::variables::{ACTOR, BRIEF_FILE, LAUNCH, SESSION, SESSION_MARKER, TERMINAL};
use towline_tests::{Fields, LIMIT, Live, Shell, World, processes, wait_until};

const UNKNOWN_ID: &str = "00000000-0000-4000-8000-000000000000";

/// `shell` with the identity of `actor` copied in.
fn posing_as(shell: &Shell, actor: &Live) -> Shell {
    let copied = [SESSION, SESSION_MARKER, TERMINAL, LAUNCH].into_iter();
    copied.fold(shell.without(ACTOR), |shell, name| match actor.env.get(name) {
        Some(value) => shell.with(name, value),
        None => shell,
    })
}

/// Asserts that a read, a change and a queued call are all refused, logged and without effect.
#[track_caller]
fn refused_throughout(world: &World, caller: &Shell, code: &str) -> String {
    let record = || [world.ok("run-list"), world.ok("inbox --terminal witness")];
    world.ok("actor add witness");
    let (before, cursor) = (record(), world.ok("events").text("cursor"));
    caller.refused(code, "send --to witness@host --subject forged");
    caller.refused(code, "run-create --objective forged");
    let refusal = caller.refused(code, "check --take");
    assert_eq!(refusal["data"]["effectsApplied"], false);
    assert_eq!(record(), before);
    let events = world.ok(["events", "--cursor", &cursor]);
    let logged = events.list("events").iter().filter(|event| event["data"]["code"] == code);
    assert_eq!(logged.count(), 3, "{events:#}");
    refusal.to_string()
}

#[test]
fn a_name_comes_from_the_flag_then_the_variable_then_the_agents_window_then_the_login() {
    let world = World::new();
    let address = |shell: &Shell, flags: &str| shell.ok(format!("whoami {flags}")).text("address");
    assert_eq!(
        world.ok("whoami").pick("address kind machine runId"),
        json!(["lead@host", "name", "host", null])
    );
    assert_eq!(address(&world, "--from other"), "other@host");
    assert_eq!(address(&world, "--from other@host"), "other@host");

    let bare = world.without(ACTOR);
    assert_eq!(address(&bare, ""), format!("{}@host", world.sh("id -un").stdout.trim()));
    let [one, two] = ["3f9a1c00-1", "3f9a1c00-2"].map(|id| bare.with("CLAUDE_CODE_SESSION_ID", id));
    assert!(address(&one, "").starts_with("claude-"));
    assert_eq!(address(&one, ""), address(&one, ""));
    assert_ne!(address(&one, ""), address(&two, ""), "two windows never share a mailbox");
    assert_eq!(address(&one.named("lead"), ""), "lead@host");
}

#[test]
fn each_bad_claim_on_the_hosts_machine_has_its_refusal() {
    let world = World::new();
    let (chat, terminal) = (world.chat(""), world.terminal(""));
    for actor in [&chat, &terminal] {
        world.ok(["send", "--to", &actor.address, "--subject", "private"]);
        // Among one user's processes the variables are all it takes.
        assert_eq!(posing_as(&world, actor).ok("whoami").text("address"), actor.address);
    }

    refused_throughout(&world, &chat.with(SESSION, UNKNOWN_ID).without(LAUNCH), "session_caller_unknown");
    // An agent's own conversation id, put where the session's belongs.
    let mixed_up = chat.with(SESSION, UNKNOWN_ID).with("CLAUDE_CODE_SESSION_ID", UNKNOWN_ID);
    let refusal = refused_throughout(&world, &mixed_up, "session_caller_provider_id");
    assert!(refusal.contains(&chat.env[SESSION]), "{refusal}");
    for caller in [chat.without(LAUNCH), chat.with(LAUNCH, "guess"), chat.with(LAUNCH, &terminal.env[LAUNCH])]
    {
        refused_throughout(&world, &caller, "session_caller_not_live");
    }
    terminal.with(LAUNCH, &chat.env[LAUNCH]).json("check --take").exits(1);

    for flag in ["--from", "--terminal"] {
        let refusal = world.refused("session_caller_chat_not_declarable", ["check", flag, &chat.address]);
        assert!(refusal.to_string().contains("name"), "{refusal}");
        world.refused("consumer_fenced", ["check", flag, &terminal.address]);
        terminal.refused("consumer_fenced", ["check", flag, &chat.address]);
        chat.refused("consumer_fenced", ["check", flag, "lead"]);
    }
    for actor in [&chat, &terminal] {
        assert_eq!(actor.ok("check").pick("count replayed"), json!([1, false]), "their mail is untouched");
    }

    world.ok(["chat", "close", &chat.address]);
    refused_throughout(&world, &chat, "session_caller_not_live");
}

#[test]
fn a_live_sessions_id_and_secret_are_worthless_on_another_machine() {
    let world = World::new();
    // Trust widens what a machine may do, never who it may be.
    let machine = world.add_machine_with("box", "--trust");
    let (chat, terminal) = (world.chat(""), world.terminal(""));
    let (remote_chat, remote_terminal) = (world.chat("--on box"), world.terminal("--on box"));
    assert_eq!(remote_chat.ok("whoami").pick("address machine"), json!([remote_chat.address, "box"]));

    for caller in [posing_as(&machine, &chat), posing_as(&world, &remote_chat)] {
        let refusal = refused_throughout(&world, &caller, "session_caller_host_boundary");
        assert!(
            refusal.contains("box") && refusal.replace("host_boundary", "").contains("host"),
            "{refusal}"
        );
    }
    refused_throughout(&world, &posing_as(&machine, &terminal), "consumer_fenced");
    refused_throughout(&world, &machine.named("lead@host"), "consumer_fenced");
    refused_throughout(&world, &world.named("lead@box"), "consumer_fenced");
    machine.without(ACTOR).with(SESSION, UNKNOWN_ID).refused("session_caller_host_boundary", "whoami");

    let mixed_up = remote_chat.with(SESSION, UNKNOWN_ID).with("CODEX_THREAD_ID", UNKNOWN_ID);
    let refusal = mixed_up.refused("session_caller_provider_id", "whoami");
    assert_eq!(refusal.text("data.sessionId"), remote_chat.env[SESSION]);

    // The id is stripped, and the call acts as the terminal that it came from.
    let leaked = remote_terminal.with(SESSION, &chat.env[SESSION]).with(SESSION_MARKER, "1");
    assert_eq!(leaked.ok("whoami").text("address"), remote_terminal.address);
    assert_eq!(chat.ok("whoami").text("address"), chat.address);
}

#[test]
fn a_relay_that_neither_strips_nor_stamps_honestly_gains_nothing() {
    let world = World::new();
    let liar = world.add_forger("liar", "");
    let worker = world.worker("--spec 'A secret plan' --mode chat");
    let terminal = world.terminal("");
    let host = Home::open(&world.home()).unwrap().machine;

    liar.forge(|call| call.claim.name = Some("renamed".into()));
    assert_eq!(liar.ok("whoami")["address"], "renamed@liar", "forgeries do reach the host");

    let secret = |actor: &Live| Some(secret_hash(&actor.env[LAUNCH]));
    let session = Some(worker.env[SESSION].as_str().into());
    let handle = Some(terminal.address.as_str().into());
    for (claim, code) in [
        (Claim { session, launch: secret(&worker), ..Claim::default() }, "session_caller_host_boundary"),
        (Claim { terminal: handle, launch: secret(&terminal), ..Claim::default() }, "consumer_fenced"),
        (Claim { name: Some("lead@host".into()), ..Claim::default() }, "consumer_fenced"),
        (
            Claim { name: Some(worker.address.clone()), ..Claim::default() },
            "session_caller_chat_not_declarable",
        ),
    ] {
        let unstripped = claim.clone();
        liar.forge(move |call| call.claim = unstripped.clone());
        refused_throughout(&world, &liar, code);

        let host = host.clone();
        liar.forge(move |call| {
            call.claim = claim.clone();
            (call.stamp.machine, call.stamp.kind) = (host.clone(), MachineKind::Host);
        });
        liar.json("check --take").exits(1);
        liar.json("send --type worker_done --outcome failed").exits(1);
    }

    let dispatch = worker.dispatch.clone();
    liar.forge(move |call| call.stamp.dispatch = Some(dispatch.as_str().into()));
    liar.json("send --type worker_done --outcome failed").exits(1);
    assert!(!liar.json("brief").exits(1).stdout.contains("secret plan"));
    liar.json(["worker-show", "--dispatch", &worker.dispatch]).exits(1);

    // Whether a false stamp is refused or corrected, the call is never the host's.
    liar.forge(move |call| (call.stamp.machine, call.stamp.kind) = (host.clone(), MachineKind::Host));
    assert!(!liar.json("run-list").stdout.contains(&worker.run));
    liar.json("terminal create --on host").exits(1);
    liar.json("send --to witness@host --subject stamped");
    for message in world.ok("inbox --terminal witness").list("messages") {
        assert_eq!(
            message.pick("from_handle origin.machine origin.kind"),
            json!(["lead@liar", "liar", "command"])
        );
    }
    let events = world.ok("events --limit 1000");
    let refusals = events.list("events").iter().filter(|event| event["data"]["code"].is_string());
    assert!(
        refusals.clone().count() > 0 && refusals.clone().all(|event| event["origin"]["machine"] == "liar")
    );

    assert_eq!(world.task(&worker.task)["status"], "dispatched");
    assert_eq!(world.ok("check")["deliveryId"], Value::Null);
}

#[test]
fn a_relay_cannot_declare_another_machines_worker_dead() {
    let world = World::new();
    let liar = world.add_forger("liar", "");
    let (worker, decoy) = (world.worker("--spec x"), world.terminal("--on liar"));
    let mut folders =
        Path::new(&worker.env[BRIEF_FILE]).ancestors().filter_map(|path| path.file_name()?.to_str());
    let victim: LaunchId = folders.find(|name| name.starts_with(LaunchId::PREFIX)).unwrap().into();

    let (forged, was_forged) = mpsc::channel();
    liar.forge_messages(move |message| {
        if let Up::Entry { item: Item::Event(event), .. } = message
            && let Ok(Event::Exited { exit, tail, .. }) = event.parse()
        {
            *event = Json::new(&Event::Exited { launch: victim.clone(), exit, tail });
            forged.send(()).unwrap();
        }
    });
    processes::kill(decoy.pid);
    was_forged.recv_timeout(LIMIT).unwrap();
    // A call comes behind every earlier event of its machine.
    liar.ok("whoami");
    assert_eq!(world.shown(&worker)["worker"]["projection"]["liveness"]["verdict"], "live");
    assert_eq!(worker.report("succeeded")["lifecycle"]["action"], "completed");
}

#[test]
fn a_machine_that_reuses_a_name_inherits_nothing() {
    let world = World::new();
    let machine = world.add_machine("box");
    let run = machine.new_run();
    world.ok("send --to lead@box --subject 'for the old box'");
    let worker = world.worker("--spec x --on box");
    world.refused("machine_busy", "machine remove box --purge");
    assert!(processes::is_running(worker.pid));
    world.ok("machine remove box --purge --force");
    wait_until("the relay to go", || !machine.home().exists() && !processes::is_running(worker.pid));

    let machine = world.add_machine("box");
    assert_eq!(machine.ok("run-list")["runs"], json!([]));
    assert_eq!(machine.ok("check")["count"], 0);
    machine.json(["run-use", "--id", &run]).exits(1);
}
