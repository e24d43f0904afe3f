//! Listening, tickets, keys and revocation.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use towline_proto::Secret;
use towline_proto::link::{Fingerprint, JoinTicket};
use towline_relay::team::{KEY_FILE, Key};
use towline_relay::variables::{LAUNCH, SESSION};
use towline_tests::{Fields, World, processes, wait_until};

use super::{listed, refused_link};

/// The names of the files under `folder` that hold `text`.
fn holding(folder: &Path, text: &str) -> Vec<String> {
    let search = |entry: fs::DirEntry| match fs::read(entry.path()) {
        _ if entry.path().is_dir() => holding(&entry.path(), text),
        Ok(bytes) if String::from_utf8_lossy(&bytes).contains(text) => {
            vec![entry.file_name().to_string_lossy().into_owned()]
        }
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flatten().flat_map(search).collect()
}

#[test]
fn a_teammate_joins_works_and_comes_back_after_restarts_of_both_ends() {
    let world = World::new();
    world.refused("invalid_transition", "team invite ana");
    assert!(!world.home().join(KEY_FILE).exists(), "nothing listens until asked");
    world.listen();
    // With no home named, the join makes one and saves it as the choice.
    let ana = world.elsewhere("ana-laptop").without("TOWLINE_HOME");
    ana.join(&world.plain("team invite ana"), "ana-laptop", "");
    assert_eq!(
        listed(&world, "ana-laptop").unwrap().pick("kind state via"),
        json!(["team", "online", "quic"])
    );

    let worker = ana.worker("--spec 'Write the lexer'");
    world.ok("host stop");
    ana.until_linked(false);
    assert_eq!(worker.report("succeeded")["queued"], true);
    processes::kill(ana.relay_pid());
    world.ok("host start");
    let mail = ana.take_mail();
    assert_eq!(json!(mail).pick("0.type 0.origin.kind"), json!(["worker_done", "team"]));
    assert_eq!(mail.len(), 1);

    let desktop = world.elsewhere("ana-desktop");
    desktop.join(&ana.ok("team invite ana").text("ticket"), "ana-desktop", "");
    assert_eq!(desktop.ok("run-list").each("runs", "id"), [&*worker.run]);
    assert_eq!(world.ok("team list").each("members", "name"), ["admin", "ana"]);

    world.ok("team listen --off");
    ana.until_linked(false);
    world.ok("host stop");
    assert_eq!(world.ok("team list")["listening"], Value::Null);
}

#[test]
fn tickets_carry_the_advertised_address_and_a_taken_port_changes_nothing() {
    let world = World::new();
    let address = world.listen();
    let ana = world.teammate("ana", "ana-laptop", "");
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    for taken in [tcp.local_addr(), udp.local_addr()] {
        let refusal = world.refused("io_failed", format!("team listen {}", taken.unwrap()));
        assert!(refusal.text("message").contains("in use"), "{refusal}");
    }
    for bad in ["", "7420", "tow:7420", "127.0.0.1:0 --off", "127.0.0.1:0 --advertise 0.0.0.0:1"] {
        world.refused("invalid_argument", format!("team listen {bad}"));
    }
    assert_eq!(world.ok("team list").text("listening.address"), address);
    ana.until_linked(true);

    world.ok(["team", "listen", &address, "--advertise", "tow.example:7420"]);
    assert_eq!(world.invite("bob").parse::<JoinTicket>().unwrap().address, "tow.example:7420");
}

#[test]
fn a_used_expired_or_altered_ticket_and_a_wrong_host_key_are_refused_and_logged() {
    let world = World::new();
    world.listen();
    let (stranger, used) = (world.elsewhere("stranger"), world.invite("ana"));
    world.elsewhere("ana-laptop").join(&used, "ana-laptop", "");
    let good: JoinTicket = world.invite("bob").parse().unwrap();
    let altered = JoinTicket { secret: Secret(format!("{}0", good.secret.0)), ..good.clone() };
    let doubting = JoinTicket { key: Fingerprint::of(b"another"), ..good.clone() };
    let expired = world.invite("carl --expires 1ms");
    wait_until("the ticket to expire", || world.ok("team list").list("members.3.tickets").is_empty());

    for (ticket, name, code, words) in [
        (used, "x", "invalid_ticket", "has been used"),
        (expired, "x", "invalid_ticket", "expired"),
        (altered.spelled(), "x", "invalid_ticket", "not one that this host gave"),
        (doubting.spelled(), "x", "host_key_mismatch", "another"),
        (good.spelled(), "ana-laptop", "machine_exists", "already a machine"),
    ] {
        let refusal = stranger.refused(code, ["join", &ticket, "--name", name]);
        assert!(refusal.text("message").contains(words), "{refusal}");
        assert!(refused_link(&world, code, words).text("from").starts_with("127.0.0.1:"));
        assert!(!stranger.home().exists(), "a refused join leaves nothing");
    }
    stranger.with_stdin(&good.spelled()[..90]).refused("invalid_ticket", "join -");
    world.refused("invalid_home", ["join", &good.spelled()]);
    for bad in ["0s", "31days", "soon"] {
        world.refused("invalid_argument", ["team", "invite", "dora", "--expires", bad]);
    }
    world.refused("invalid_transition", "team invite ana --role admin");
    stranger.join(&good.spelled(), "bob-laptop", "");
}

#[test]
fn a_machine_with_an_unknown_key_is_refused_and_logged() {
    let world = World::new();
    world.listen();
    let ana = world.teammate("ana", "ana-laptop", "");
    processes::kill(ana.relay_pid());
    towline_relay::checked::remove(&ana.home().join(KEY_FILE)).unwrap();
    let other = Key::open_or_make(&ana.home()).unwrap();
    wait_until("the machine to be told", || {
        ana.json("run-list").document()["error"]["code"] == "login_failed"
    });
    assert_eq!(refused_link(&world, "login_failed", "key").text("key"), other.fingerprint().to_string());
}

#[test]
fn no_secret_reaches_the_store_or_a_log() {
    let world = World::new();
    world.listen();
    let invite = || world.ok("team invite ana --retry-request once");
    let ticket = invite().text("ticket");
    assert_eq!(invite().pick("ticket mutation.replayed"), json!([null, true]));
    let ana = world.elsewhere("ana-laptop");
    ana.join(&ticket, "ana-laptop", "");
    world.ok("host stop");

    let secret = ticket.parse::<JoinTicket>().unwrap().secret.0;
    assert!(!holding(&world.home(), &towline_proto::secret_hash(&secret)).is_empty(), "the search works");
    for home in [world.home(), ana.home()] {
        let (file, names) = (home.join(KEY_FILE), [KEY_FILE.to_owned(), format!("{KEY_FILE}.copy")]);
        for name in &names {
            assert_eq!(fs::metadata(home.join(name)).unwrap().permissions().mode() & 0o777, 0o600);
        }
        let private = serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap().text("pkcs8");
        let found = |text| [holding(&world.home(), text), holding(&ana.home(), text)].concat();
        let mut holders = found(&private);
        holders.sort();
        assert_eq!(holders, names);
        assert_eq!([found(&secret), found(&ticket)].concat(), [""; 0]);
    }
}

#[test]
fn revoking_a_member_cuts_their_links_refuses_their_queue_and_tells_coordinators() {
    let world = World::new();
    world.listen();
    let ana = world.teammate("ana", "ana-laptop", "");
    let builder = world.teammate("bob", "builder", "--accept-work");
    let laptop = world.teammate("bob", "bob-laptop", "");
    let (_machine, spare) = (world.add_machine("box"), world.invite("bob"));
    builder.ok("machine share builder --with ana");
    world.ok("machine share box --with bob");
    let (worker, foothold) = (ana.worker("--spec x --on builder"), laptop.terminal("--on box"));

    // The laptop queues a message while the host is away, and sleeps until the revocation is made.
    world.ok("actor add lead");
    world.ok("host stop");
    laptop.until_linked(false);
    assert_eq!(laptop.ok("send --to lead@host --subject late")["queued"], true);
    processes::kill(laptop.relay_pid());
    world.ok("host start");
    [&builder, &ana].iter().for_each(|machine| machine.until_linked(true));

    ana.refused("forbidden", "team revoke bob");
    let revoked = world.ok("team revoke bob");
    assert_eq!(revoked.pick("machines abandoned stopped"), json!([["builder", "bob-laptop"], 1, 1]));
    assert_ne!(builder.json("run-list").status, 0);
    let notice = ana.take_mail().remove(0);
    assert_eq!(
        (notice.text("type"), notice.embedded("payload").text("dispatchId")),
        ("escalation".into(), worker.dispatch.clone())
    );
    wait_until("what they started elsewhere to end", || !processes::is_running(foothold.pid));
    assert!(!world.plain("events --jsonl").contains(&worker.run), "the admin learns nothing of ana's run");

    for machine in [&laptop, &builder] {
        wait_until("the machine to be told", || {
            machine.json("run-list").document()["error"]["code"] == "forbidden"
        });
        machine.refused("forbidden", "send --to lead@host --subject later");
    }
    assert_eq!(refused_link(&world, "forbidden", "bob-laptop has been revoked")["queued"], 1);
    assert_eq!(world.ok("inbox")["count"], 0);
    world.elsewhere("third").refused("invalid_ticket", ["join", &spare]);

    // The name is free again, and its next holder inherits nothing.
    let newcomer = world.teammate("bob", "newcomer", "");
    assert_eq!(newcomer.ok("machine list").each("machines", "name"), ["newcomer"]);
}

#[test]
fn a_member_revokes_a_lost_machine_of_their_own_and_its_tickets() {
    let world = World::new();
    world.listen();
    let [lost, kept] = ["lost", "kept"].map(|name| world.teammate("ana", name, ""));
    let ticket = lost.ok("team invite ana").text("ticket");
    kept.refused("forbidden", "team revoke kept");
    world.refused("forbidden", "team revoke admin");
    world.refused("forbidden", "team revoke host");
    assert_eq!(kept.ok("team revoke lost").pick("kind machines"), json!(["machine", ["lost"]]));
    refused_link(&world, "forbidden", "lost has been revoked");
    world.elsewhere("thief").refused("invalid_ticket", ["join", &ticket]);
    kept.ok("run-create --objective 'Still here'");
}

#[test]
fn a_session_of_one_teammates_machine_is_refused_on_anothers() {
    let world = World::new();
    world.listen();
    let (ana, bob) = (world.teammate("ana", "ana-laptop", ""), world.teammate("bob", "bob-laptop", ""));
    let chat = ana.chat("");
    let borrowed =
        bob.without("TOWLINE_ACTOR").with(SESSION, &chat.env[SESSION]).with(LAUNCH, &chat.env[LAUNCH]);
    let refusal = borrowed.refused("session_caller_host_boundary", "run-create --objective x");
    assert_eq!(refusal.pick("data.sessionMachine data.callerMachine"), json!(["ana-laptop", "bob-laptop"]));
    assert_eq!(chat.ok("whoami").text("address"), chat.address);
    let logged = world.ok("events --refused --member bob");
    assert_eq!(logged.text("events.0.data.code"), "session_caller_host_boundary");
}
