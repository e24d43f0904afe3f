//! Strangers and members who take too much.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use serde_json::json;
use towline_proto::codec::Json;
use towline_proto::local::{LocalCall, Outage, Request};
use towline_proto::{Claim, Code};
use towline_relay::Home;
use towline_relay::client::{self, IfDown};
use towline_tests::{Fields, World, wait_until};

use super::scene::Scene;

#[cfg(target_os = "linux")]
mod handshakes {
    use std::io::Write;
    use std::net::TcpStream;

    use tokio::net::UdpSocket;
    use towline_proto::link::{AdmissionRequest, JoinTicket};
    use towline_relay::team::{Key, ask_admission};
    use towline_tests::LIMIT;

    use super::*;

    /// Passes a real client's packets on until the host has begun its half of the handshake.
    /// False if it did not: a host that is flooded may shed a stranger.
    async fn stall_quic(ticket: &JoinTicket, key: &Key) -> bool {
        let (front, back) = (UdpSocket::bind("127.0.0.1:0").await, UdpSocket::bind("127.0.0.1:0").await);
        let (front, back) = (front.unwrap(), back.unwrap());
        let address = front.local_addr().unwrap();
        // The client falls back to TCP on that port, which must then be this test's too.
        let Ok(_reserved) = std::net::TcpListener::bind(address) else { return false };
        back.connect(&ticket.address).await.unwrap();
        let pass = async {
            let (mut up, mut down, mut client) = ([0; 2048], [0; 2048], None);
            loop {
                tokio::select! {
                    Ok((size, from)) = front.recv_from(&mut up) => {
                        client = Some(from);
                        back.send(&up[..size]).await.unwrap();
                    }
                    Ok(size) = back.recv(&mut down) => match client {
                        // Only the request to prove the address is so short.
                        Some(client) if size < 400 => _ = front.send_to(&down[..size], client).await,
                        Some(_) => return,
                        None => {}
                    },
                }
            }
        };
        let (address, request) =
            (address.to_string(), AdmissionRequest { join: None, accepts_work: false, queued: 0 });
        tokio::select! {
            _ = ask_admission(&address, &ticket.key, key, &request) => false,
            passed = tokio::time::timeout(LIMIT, pass) => passed.is_ok(),
        }
    }

    #[test]
    fn a_thousand_stalled_or_garbage_handshakes_leave_memory_bounded_and_members_served() {
        let world = World::new();
        let address = world.listen();
        let ana = world.teammate("ana", "ana-laptop", "");
        let (ticket, key): (JoinTicket, _) = (world.invite("bob").parse().unwrap(), Key::generate().unwrap());
        let host = format!("/proc/{}", world.host_pid());
        let descriptors = || std::fs::read_dir(format!("{host}/fd")).unwrap().count();
        let kibibytes = || {
            let status = std::fs::read_to_string(format!("{host}/status")).unwrap();
            status
                .split("RssAnon:")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        let (before, mut random) = ((descriptors(), kibibytes()), fastrand::Rng::with_seed(5));
        let datagrams = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let mut stalled = std::collections::VecDeque::new();

        let mut begun = 0;
        for round in 0..10 {
            for number in 0..80 {
                let garbage: Vec<u8> = (0..1200).map(|_| random.u8(..)).collect();
                datagrams.send_to(&garbage, &address).unwrap();
                let mut socket = TcpStream::connect(&address).unwrap();
                // Nothing, the start of a long record, or noise.
                let opening: [&[u8]; 4] = [b"", b"", b"\x16\x03\x01\x3f\xff\x01", &garbage];
                let _ = socket.write_all(opening[number % 4]);
                stalled.push_back(socket);
            }
            stalled.drain(..stalled.len().saturating_sub(320));
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            begun += (0..if round < 5 { 0 } else { 50 })
                .filter(|_| runtime.block_on(stall_quic(&ticket, &key)))
                .count();
            ana.ok("run-create --objective served");
            assert!(descriptors() < before.0 + 150, "{} descriptors, from {}", descriptors(), before.0);
        }
        assert!(begun >= 200, "only {begun} QUIC handshakes began");
        let grown = kibibytes().saturating_sub(before.1);
        assert!(grown < 64 << 10, "the host grew by {grown} KiB");
        world.elsewhere("bob-laptop").join(&ticket.spelled(), "bob-laptop", "");
        assert_eq!(world.ok("events --refused")["events"], json!([]));
        println!("the host grew by {grown} KiB");
    }
}

#[test]
fn refused_strangers_cannot_fill_the_event_log() {
    let mut scene = Scene::new();
    let refusals =
        |scene: &mut Scene| scene.ok("lead@host", "events", json!({"refused": true, "limit": 10_000}));
    (0..50).for_each(|_| _ = scene.knock("persistent", None));
    assert_eq!(refusals(&mut scene).list("events").len(), 1);
    (0..1000).for_each(|number| _ = scene.knock(&number.to_string(), None));
    assert_eq!(refusals(&mut scene).list("events").len(), 100);
    scene.authority.advance(600_000);
    assert_eq!(scene.knock("later", None).unwrap_err().code, Code::LoginFailed);
    assert_eq!(*refusals(&mut scene).at("events.100.data.unlogged"), 901);
}

#[test]
fn a_teammates_machine_can_keep_only_so_many_calls_waiting() {
    let mut scene = Scene::new();
    let follow = json!({"follow": true, "kind": ["none"], "cursor": "999999"});
    let mut wait = |caller| scene.call(caller, "events", follow.clone()).map_err(|refusal| refusal.code);
    (0..1024).for_each(|_| assert_eq!(wait("lead@outsider"), Ok(None)));
    assert_eq!((wait("lead@outsider"), wait("lead@viewer")), (Err(Code::MachineBusy), Ok(None)));
}

#[test]
fn a_member_is_served_throughout_anothers_flood() {
    let world = World::new();
    world.listen();
    let ana = world.teammate("ana", "ana-laptop", "");
    let flooders = ["one", "two"].map(|name| Home::open(&world.teammate("bob", name, "").home()).unwrap());
    let (over, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
    let flood = |home: &Home| {
        for _ in (0..2000).take_while(|_| !over.load(Ordering::Relaxed)) {
            let call = LocalCall {
                verb: "run-create".into(),
                request_id: sent.fetch_add(1, Ordering::Relaxed).to_string(),
                claim: Claim { name: Some("flood".into()), ..Claim::default() },
                body: Json::new(&json!({"objective": "x"})),
                context: Json::new(&Default::default()),
                outage: Outage::Fail,
            };
            let _ = client::request(home, &Request::Call(call.into()), IfDown::Fail, &mut |_| None);
        }
    };
    thread::scope(|scope| {
        let floods: Vec<_> =
            flooders.iter().cycle().take(32).map(|home| scope.spawn(|| flood(home))).collect();
        wait_until("the flood to rise", || sent.load(Ordering::Relaxed) > 100);
        let served = (0..5).filter(|_| ana.json("run-create --objective served").status == 0).count();
        let still_flooding = floods.iter().all(|flood| !flood.is_finished());
        over.store(true, Ordering::Relaxed);
        assert_eq!((served, still_flooding), (5, true));
    });
}
