//! A joined machine runs nobody else's work unless it says so.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use towline_proto::Code;
use towline_proto::codec::{self, Json};
use towline_proto::link::{Down, Frame, Hello, HostHello, Item, RelayHello, Up};
use towline_proto::work::Event;
use towline_tests::{Fields, LIMIT, World, wait_until};

#[test]
fn a_machine_runs_all_that_is_asked_on_it_and_others_work_only_once_it_accepts_work() {
    let world = World::new();
    world.listen();
    let ana = world.teammate("ana", "ana-laptop", "");
    let (terminal, chat) = (ana.terminal("--env A=1 --cwd ."), ana.chat("--prompt first"));
    ana.ok(["terminal", "send", "--terminal", &terminal.address, "--text", "typed", "--enter"]);
    ana.ok(["chat", "send", &chat.address, "--text", "second"]);
    wait_until("their input", || terminal.input().contains("typed") && chat.input().lines().count() == 2);
    ana.ok(["worker-start", "--spec", "x", "--terminal", &terminal.address]);
    ana.ok(["chat", "close", &chat.address]);
    assert_eq!(ana.ok(["chat", "send", &chat.address, "--text", "third"]).text("chat.status"), "running");
    assert!(ana.plain("exec -- echo attached").contains("attached"));
    let woken = world.path("woken");
    ana.ok(["actor", "add", "cron", "--wake", &format!("touch {woken}")]);
    world.ok("send --to cron@ana-laptop --type escalation --subject x");
    wait_until("her own wake command", || Path::new(&woken).exists());

    let shared = ana.ok("machine share ana-laptop --with admin");
    assert_eq!(shared.each("warnings", "code"), ["machine_trusted", "work_refused"]);
    // An admin can give any member a machine, so her own other machines count for nothing either.
    for other in [&*world, &world.teammate("ana", "planted", "")] {
        other.refused("forbidden", "worker-start --spec x --on ana-laptop -- true");
        other.refused("forbidden", ["terminal", "send", "--terminal", &terminal.address, "--enter"]);
    }

    ana.join(&ana.ok("team invite ana").text("ticket"), "ana-laptop", "--accept-work");
    world.worker("--spec x --on ana-laptop").report("succeeded");
    assert_eq!(terminal.ok("whoami").text("machine"), "ana-laptop");
}

/// A stand-in for a host that ignores every rule.
struct Lawless(UnixStream);

impl Lawless {
    fn write(&mut self, value: &impl Serialize) {
        self.0.write_all(&codec::encode(value).unwrap()).unwrap();
    }

    fn read<T: DeserializeOwned>(&mut self) -> T {
        let mut header = [0; codec::HEADER];
        self.0.read_exact(&mut header).unwrap();
        let mut body = vec![0; u32::from_be_bytes(header) as usize];
        self.0.read_exact(&mut body).unwrap();
        codec::decode(&body).unwrap()
    }

    fn await_message<T>(&mut self, pick: impl Fn(Up) -> Option<T>) -> T {
        loop {
            match self.read() {
                Frame::Message(message) => match pick(message) {
                    Some(found) => return found,
                    None => continue,
                },
                _ => self.write(&Frame::<Down>::Ping(0)),
            }
        }
    }
}

#[test]
fn the_relay_itself_refuses_a_host_that_orders_work_anyway() {
    for (flags, accepts) in [("", false), ("--accept-work", true)] {
        let world = World::new();
        world.listen();
        let ana = world.teammate("ana", "ana-laptop", flags);
        ana.terminal("");
        world.ok("host stop");
        ana.until_linked(false);

        let mut host = Lawless(UnixStream::connect(ana.home().join("link.sock")).unwrap());
        host.0.set_read_timeout(Some(LIMIT)).unwrap();
        let relay = host.read::<Hello<RelayHello>>().open("the relay").unwrap();
        host.write(&Hello::new(Ok(&HostHello {
            machine: None,
            host: relay.host,
            pid: 1,
            epoch: relay.epoch,
            outbox_mark: 0,
        })));

        let typing = json!({"kind": "type", "launch": relay.running[0], "bytes": "eAo=", "size": null});
        host.write(&Frame::Message(Down::Query { id: 1, query: Json::from_text(typing.to_string()) }));
        let answer = host.await_message(|message| match message {
            Up::Answer { answer, .. } => answer.parse().ok(),
            _ => None,
        });
        assert_eq!(answer.err().map(|refusal| refusal.code), (!accepts).then_some(Code::Forbidden));

        let start = json!({
            "kind": "start", "id": "launch_9", "actor": {"terminal": "term_9"}, "mode": "terminal",
            "program": {"command": ["true"]}, "env": [], "env_is_whole": false, "piped": false,
        });
        let order = Down::Order { seq: relay.order_mark + 1, order: Json::from_text(start.to_string()) };
        host.write(&Frame::Message(order));
        let outcome = host.await_message(|message| match message {
            Up::Entry { item: Item::Event(event), .. } => match event.parse().ok()? {
                Event::Started { launch, .. } if launch.as_str() == "launch_9" => Some(Ok(())),
                Event::StartFailed { error, .. } => Some(Err(error.contains("--accept-work"))),
                _ => None,
            },
            _ => None,
        });
        assert_eq!(outcome, if accepts { Ok(()) } else { Err(true) });
    }
}
