//! Oversized, truncated and garbage frames get a refusal, and everybody else is still served.

use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use towline_proto::codec::{self, HEADER, Json};
use towline_proto::link::{Frame, Hello, Item, Up, Versions};
use towline_proto::local::{Greeting, LocalCall, Outage, Request, Response};
use towline_proto::{Claim, Code, Error};
use towline_relay::Home;
use towline_tests::{Fields, LIMIT, World, wait_until};

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

fn noise(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| random.u8(..)).take(length).collect()
}

fn hello() -> Vec<u8> {
    codec::encode(&Hello::new(Ok(&()))).unwrap()
}

fn connect(world: &World) -> UnixStream {
    let socket = UnixStream::connect(Home::open(&world.home()).unwrap().socket()).unwrap();
    socket.set_read_timeout(Some(LIMIT)).unwrap();
    socket
}

fn read_body(socket: &mut UnixStream) -> Vec<u8> {
    let mut header = [0; HEADER];
    socket.read_exact(&mut header).expect("an answer");
    let mut body = vec![0; u32::from_be_bytes(header) as usize];
    socket.read_exact(&mut body).unwrap();
    body
}

/// The refusal, whether it comes in the hello or after it.
fn refusal(socket: &mut UnixStream) -> Error {
    let hello: Hello<Greeting> = codec::decode(&read_body(socket)).unwrap();
    hello.open("the relay").err().unwrap_or_else(|| match codec::decode(&read_body(socket)).unwrap() {
        Response::Done(Err(refusal)) => refusal.parse().unwrap(),
        other => panic!("not refused: {other:?}"),
    })
}

#[test]
fn bad_frames_on_the_socket_are_refused_with_their_cause() {
    let world = World::new();
    world.ok("run-create --objective serve");
    let host = world.host_pid();
    let mut newer = Hello::new(Ok(&()));
    newer.versions = Versions { min: 90, max: 99 };
    let call = |verb: &str, body: &str| {
        let call = LocalCall {
            verb: verb.into(),
            request_id: format!("{verb}-{}", body.len()),
            claim: Claim { name: Some("lead".into()), ..Claim::default() },
            body: Json::from_text(body.into()),
            context: Json::from_text("{}".into()),
            outage: Outage::Fail,
        };
        [hello(), codec::encode(&Request::Call(Box::new(call))).unwrap()].concat()
    };
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "limit of 256 KiB"),
        (frame(&noise(500)), "frame"),
        (codec::encode(&newer).unwrap(), "protocol 90 to 99"),
        ([hello(), vec![0xff; 4]].concat(), "limit of 8 MiB"),
        ([hello(), frame(&[])].concat(), "malformed"),
        ([hello(), frame(&[2, 0])].concat(), "left over"),
        // Text that claims to be four exabytes long.
        ([hello(), frame(&[1, 253, 0, 0, 0, 0, 0, 0, 0, 64])].concat(), "malformed"),
        (call("no-such-verb", "{}"), "no-such-verb"),
        (call("task-create", r#"{"spec":"x","colour":1}"#), "colour"),
        (call("task-create", "{"), "EOF"),
        (call("task-create", &"[".repeat(100_000)), ""),
        (call("task-create", &format!(r#"{{"spec":"{}"}}"#, "x".repeat(2 << 20))), "1 MiB"),
    ];
    for (bytes, cause) in cases {
        let mut socket = connect(&world);
        socket.write_all(&bytes).unwrap();
        let refusal = refusal(&mut socket);
        let code_fits = matches!(refusal.code, Code::InvalidArgument | Code::VersionMismatch);
        assert!(code_fits && refusal.message.contains(cause), "{cause}: {refusal:?}");
        assert_eq!(world.ok("task-list")["count"], 0);
    }
    assert_eq!(world.host_pid(), host);
}

#[test]
fn callers_that_stall_in_mid_frame_hold_up_nobody() {
    let world = World::new();
    world.ok("run-create --objective serve");
    let starts = [vec![], vec![0, 0], hello()[..9].to_vec(), [hello(), vec![0, 0x7f, 0, 0, 1]].concat()];
    let stall = |start: &Vec<u8>| {
        let mut socket = connect(&world);
        socket.write_all(start).unwrap();
        socket
    };
    let stalled: Vec<_> = starts.iter().cycle().take(100).map(stall).collect();
    world.ok("task-create --spec served");
    for mut socket in stalled {
        _ = socket.shutdown(Shutdown::Write);
        socket.read_to_end(&mut Vec::new()).expect("the relay hangs up");
    }
    assert_eq!(world.ok("task-list")["count"], 1);
}

/// Runs a relay's link, and adds to its output whatever is written to the pipe `$1`.
const TAP: &str = r#"
pipe=$1
shift
{ cat "$pipe"; [ ! -e "$pipe.end" ] || kill $$; } </dev/null 2>/dev/null &
exec "$@"
"#;

#[test]
fn a_bad_frame_on_a_link_ends_that_link_alone_and_it_is_dialled_again() {
    let world = World::new();
    let (tap, pipe) = (world.script("tap", TAP), world.path("pipe"));
    world.running("mkfifo").run([&pipe]).exits(0);
    world.ok(["machine", "add", "box", "--remote-home", &world.path("box"), "--", &tap, &pipe, "env"]);
    let (remote, bystander) = (world.with("TOWLINE_HOME", world.path("box")), world.add_machine("other"));
    world.ok("run-create --objective serve");
    let (host, log) = (world.host_pid(), Home::open(&world.home()).unwrap().log_file());
    let ends = || {
        let log = fs::read_to_string(&log).unwrap();
        log.lines().filter(|line| line.contains("unlinked")).map(str::to_owned).collect::<Vec<_>>()
    };

    let cases = [
        (vec![0xff; 4], "limit of 8 MiB"),
        (frame(&noise(500)), "malformed"),
        (frame(&[0, 1, 1]), "left over"),
        (vec![0, 1, 0, 0, 2], "in the middle of a frame"),
    ];
    for (count, (bytes, cause)) in cases.into_iter().enumerate() {
        if cause.contains("middle") {
            world.write("pipe.end", "");
        }
        fs::write(&pipe, bytes).unwrap();
        wait_until("the link to end", || ends().len() > count);
        let ends = ends();
        assert!(ends.len() == count + 1 && ends[count].contains(cause), "{cause}: {ends:#?}");
        bystander.ok("machine list");
        remote.ok(["send", "--to", "lead@host", "--subject", cause]);
        assert_eq!(world.take_mail()[0].text("subject"), cause);
    }

    // Well-formed frames that make no sense.
    fs::remove_file(world.path("pipe.end")).unwrap();
    let nonsense = [
        Up::Cancel { id: u64::MAX },
        Up::Typed { id: u64::MAX, text: "yes".into() },
        Up::Answer { id: u64::MAX, answer: Json::from_text("{".into()) },
        Up::Chunk { id: u64::MAX, bytes: vec![0; 9] },
        Up::Entry { seq: 0, item: Item::Event(Json::from_text("{".into())) },
    ];
    fs::write(&pipe, nonsense.map(|message| codec::encode(&Frame::Message(message)).unwrap()).concat())
        .unwrap();
    remote.ok("send --to lead@host --subject last");
    assert_eq!(world.take_mail()[0].text("subject"), "last");
    assert_eq!(world.host_pid(), host);
}
