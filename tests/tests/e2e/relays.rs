//! A real relay, with the test in the host's place at the other end of `relay attach`.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use towline_proto::codec::{self, Json};
use towline_proto::link::{Down, Frame, Hello, HostHello, Item, RelayHello, Up};
use towline_proto::work::{Answer, Event, Query};
use towline_proto::{Code, Result};
use towline_tests::{Fields, LIMIT, Shell, World, processes, wait_until};

const SEND: &str = "send --to lead@host --subject Hello";

struct Link {
    bridge: Child,
    socket: UnixStream,
    hello: Result<RelayHello>,
}

impl Link {
    /// Attaches, and reads the relay's hello.
    fn to(there: &Shell, host: &str, machine: &str) -> Self {
        let (mut socket, far) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(LIMIT)).unwrap();
        let mut command = there.command(format!("relay attach --host {host} --machine {machine} --name box"));
        command.args(["--kind", "command", "--home"]).arg(there.home());
        command.stdin(OwnedFd::from(far.try_clone().unwrap())).stdout(OwnedFd::from(far));
        let bridge = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        drop(command);
        let hello = read::<Hello<RelayHello>>(&mut socket).expect("a hello").open("the relay");
        Self { bridge, socket, hello }
    }

    fn welcomed(there: &Shell, epoch: u64) -> Self {
        let mut link = Self::to(there, "host_1", "machine_1");
        link.write(&Hello::new(Ok(&HostHello {
            host: "host_1".into(),
            machine: None,
            pid: 1,
            epoch,
            outbox_mark: 0,
        })));
        link
    }

    fn write(&mut self, frame: &impl Serialize) {
        self.socket.write_all(&codec::encode(frame).unwrap()).unwrap();
    }

    /// None once the link has ended.
    fn next(&mut self) -> Option<Up> {
        loop {
            match read(&mut self.socket)? {
                Frame::Message(message) => return Some(message),
                Frame::Ping(ping) => {
                    drop(self.socket.write_all(&codec::encode(&Frame::<Down>::Pong(ping)).unwrap()))
                }
                Frame::Pong(_) => {}
            }
        }
    }

    fn query(&mut self, query: &Query) -> Result<Answer> {
        self.write(&Frame::Message(Down::Query { id: 1, query: Json::new(query) }));
        loop {
            if let Up::Answer { answer, .. } = self.next().expect("an answer") {
                return answer.parse().unwrap();
            }
        }
    }

    fn wait_for_bridge_to_end(&mut self) {
        wait_until("the bridge to end", || self.bridge.try_wait().unwrap().is_some());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.bridge.kill();
        let _ = self.bridge.wait();
    }
}

fn read<T: DeserializeOwned>(socket: &mut UnixStream) -> Option<T> {
    let mut header = [0; codec::HEADER];
    socket.read_exact(&mut header).ok()?;
    let mut body = vec![0; u32::from_be_bytes(header) as usize];
    socket.read_exact(&mut body).ok()?;
    Some(codec::decode(&body).unwrap())
}

/// A machine whose relay runs and has one call in its outbox.
fn with_a_queued_call(world: &World) -> Shell {
    let there = world.elsewhere("box");
    drop(Link::to(&there, "host_1", "machine_1"));
    assert_eq!(there.ok(SEND)["queued"], true);
    there
}

fn is_call(message: Option<Up>) -> bool {
    matches!(message, Some(Up::Entry { item: Item::Call(_), .. }))
}

#[test]
fn a_host_with_an_older_epoch_gets_nothing_even_from_a_restarted_relay() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    assert!(is_call(Link::welcomed(&there, 2).next()));
    processes::kill(there.relay_pid());
    let mut stale = Link::welcomed(&there, 1);
    assert_eq!(stale.next(), None);
    stale.wait_for_bridge_to_end();
    assert!(there.refused("forbidden", "run-list").text("message").contains("epoch"));
    assert!(is_call(Link::welcomed(&there, 2).next()));
}

#[test]
fn the_newest_link_replaces_an_older_one_and_its_bridge_ends() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    let mut older = Link::welcomed(&there, 0);
    assert!(is_call(older.next()));
    assert!(is_call(Link::welcomed(&there, 0).next()));
    older.wait_for_bridge_to_end();
}

#[test]
fn an_order_that_cannot_be_read_is_passed_over_once_and_a_start_is_reported_failed() {
    let world = World::new();
    let there = world.elsewhere("box");
    let mut link = Link::welcomed(&there, 0);
    let start = json!({"kind": "start", "id": "launch_1", "mode": "hologram"});
    for (seq, order) in [(1, json!({"kind": "teleport"})), (2, start.clone()), (2, start)] {
        link.write(&Frame::Message(Down::Order { seq, order: Json::from_text(order.to_string()) }));
    }
    assert_eq!(link.next(), Some(Up::Applied { mark: 1 }));
    let Some(Up::Entry { item: Item::Event(event), .. }) = link.next() else { panic!("no event") };
    assert!(matches!(event.parse(), Ok(Event::StartFailed { launch, .. }) if launch.as_str() == "launch_1"));
    assert_eq!([link.next(), link.next()], [(); 2].map(|()| Some(Up::Applied { mark: 2 })));
    processes::kill(there.relay_pid());
    assert_eq!(Link::welcomed(&there, 0).hello.as_ref().unwrap().order_mark, 2);
}

#[test]
fn another_binary_replaces_the_daemon_and_keeps_the_outbox() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    let first = there.relay_pid();
    drop(Link::welcomed(&there, 0));
    assert_eq!(there.relay_pid(), first);
    world.running("cp").run([there.program.to_str().unwrap(), &world.path("newer")]).exits(0);
    assert!(is_call(Link::welcomed(&there.running(world.path("newer")), 0).next()));
    assert_ne!(there.relay_pid(), first);
}

#[test]
fn another_hosts_home_is_refused_and_a_new_machine_inherits_nothing() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    assert_eq!(Link::to(&there, "host_2", "machine_1").hello.as_ref().unwrap_err().code, Code::InvalidHome);
    assert_eq!(there.ok("status")["relay"]["queued"], 1);

    assert_eq!(Link::to(&there, "host_1", "machine_2").hello.as_ref().unwrap().machine.as_str(), "machine_2");
    assert_eq!(there.ok("status")["relay"]["queued"], 0);
    let earlier = fs::read_dir(there.home().join("earlier")).unwrap().next().unwrap().unwrap();
    assert!(earlier.path().join("outbox/entries").exists());
}

#[test]
fn a_relay_with_queued_calls_retires_only_by_force_and_a_purge_leaves_nothing() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    let (relay, link_in_path) = (there.relay_pid(), there.user_home().join(".local/bin/towline"));
    fs::create_dir_all(link_in_path.parent().unwrap()).unwrap();
    fs::create_dir_all(there.home().join("bin")).unwrap();
    std::os::unix::fs::symlink(there.home().join("bin/towline"), &link_in_path).unwrap();
    let mut link = Link::welcomed(&there, 0);
    assert_eq!(
        link.query(&Query::Retire { force: false, purge: true, is_removed: true }).unwrap_err().code,
        Code::MachineBusy
    );
    assert_eq!(link.query(&Query::Retire { force: true, purge: true, is_removed: true }), Ok(Answer::Done));
    assert!(link.query(&Query::Health).is_ok(), "it leaves the hanging up to the host");
    drop(link);
    wait_until("the relay to end", || !processes::is_running(relay));
    assert!(!there.home().exists() && !link_in_path.is_symlink());
}

#[test]
fn offline_a_queued_request_is_shown_and_a_stripped_call_is_not_queued() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    there.ok(format!("{SEND} --retry-request mine"));
    assert_eq!(there.ok("request-show --request mine")["state"], "queued");
    there.named("other").refused("link_down", "request-show --request mine");
    there
        .without("TOWLINE_ACTOR")
        .with("TOWLINE_AGENT_SESSION_ID", "00000000-0000-0000-0000-000000000001")
        .refused("link_down", SEND);
    assert_eq!(there.ok("status")["relay"]["queued"], 2);
}

#[test]
fn a_call_whose_relay_dies_after_sending_it_is_unknown_with_its_key() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    let relay = there.relay_pid();
    let mut link = Link::welcomed(&there, 0);
    assert!(is_call(link.next()));
    let creating = there.spawn_json("run-create --objective Ship --retry-request key");
    assert!(matches!(link.next(), Some(Up::Call { .. })));
    processes::kill(relay);
    assert_eq!(creating.finish().exits(75).refusal("operation_unknown").text("data.requestId"), "key");
}

#[test]
fn a_relay_that_cannot_start_says_why_to_the_caller_and_to_the_host() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    processes::kill(there.relay_pid());
    fs::write(there.home().join("config.toml"), "\nmax_dept = 2").unwrap();
    assert!(there.refused("invalid_config", SEND).text("message").contains("line 2"));
    assert_eq!(Link::to(&there, "host_1", "machine_1").hello.as_ref().unwrap_err().code, Code::InvalidConfig);
}

#[test]
fn a_call_that_the_disk_takes_only_in_part_is_refused_and_never_sent() {
    let world = World::new();
    let there = with_a_queued_call(&world);
    processes::kill(there.relay_pid());
    // The relay that this call starts may write no file longer than 32 KiB.
    let cramped = there.with("PROGRAM", &there.program);
    cramped.sh(&format!("trap '' XFSZ; ulimit -f 64; \"$PROGRAM\" {SEND}")).exits(0);
    there.refused("outbox_full", format!("{SEND} --body {}", "x".repeat(100_000)));
    there.ok(format!("{SEND} --retry-request last"));

    processes::kill(there.relay_pid());
    let mut link = Link::welcomed(&there, 0);
    assert!(is_call(link.next()) && is_call(link.next()));
    assert!(
        matches!(link.next(), Some(Up::Entry { item: Item::Call(call), .. }) if call.request_id == "last")
    );
    assert!(!there.home().join("outbox/entries.torn").exists());
}

#[test]
fn offline_a_worker_with_its_secret_gets_the_hosts_own_whoami_and_brief() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Work --on box");
    let ask = || ["whoami", "brief"].map(|verb| worker.ok(verb));
    let online = ask();
    machine.cut();
    assert_eq!(ask(), online);
    worker.with("TOWLINE_LAUNCH", "guess").refused("link_down", "brief");
}
