//! Released frames, byte for byte. bincode misreads a changed type without an error; these do not.
//!
//! A new variant gets a line in the next release's fixture. A released file is never changed.

use std::collections::BTreeSet;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_proto::codec::{self, HEADER, Json};
use towline_proto::link::{
    Context, Down, Envelope, Frame, Hello, HostHello, Item, Note, RelayHello, Up, Versions,
};
use towline_proto::local::{Greeting, LocalCall, Outage, RelayStatus, Request, Response};
use towline_proto::work::{Answer, Event, Order, Query};
use towline_proto::{Claim, Error, MachineKind, Stamp};

const FRAMES: &str = concat!(
    include_str!("../../tests/fixtures/frames/v1.hex"),
    include_str!("../../tests/fixtures/frames/v2.hex")
);
const CARRIED: &str = include_str!("../../tests/fixtures/frames/v1-json.txt");

fn lines<'a>(fixture: &'a str, name: &str) -> Vec<&'a str> {
    let named = fixture.lines().filter_map(|line| line.split_once(' ')).filter(|(first, _)| *first == name);
    named.map(|(_, rest)| rest).collect()
}

fn check_bytes<T: Serialize + DeserializeOwned + PartialEq + Debug>(name: &str, samples: &[T]) {
    let written: Vec<_> = samples.iter().map(|sample| hex::encode(codec::encode(sample).unwrap())).collect();
    assert_eq!(written, lines(FRAMES, name), "{name}");
    for (line, sample) in written.iter().zip(samples) {
        assert_eq!(&codec::decode::<T>(&hex::decode(line).unwrap()[HEADER..]).unwrap(), sample);
    }
}

/// As [`check_bytes`], for an enum whose every variant must be among the samples.
fn check_enum<T: Serialize + DeserializeOwned + PartialEq + Debug>(name: &str, samples: &[T]) {
    check_bytes(name, samples);
    let variants: BTreeSet<_> = samples.iter().map(|sample| codec::encode(sample).unwrap()[HEADER]).collect();
    let refusal = codec::decode::<T>(&[200]).unwrap_err().message;
    assert!(refusal.contains(&format!("0 <= i < {}", variants.len())), "{name} lacks a sample: {refusal}");
}

fn json<T>(text: &str) -> Json<T> {
    Json::from_text(text.to_owned())
}

fn claim() -> Claim {
    let (launch, name) = (Some("hash".into()), Some("lead".into()));
    Claim { session: Some("session".into()), terminal: Some("term_1".into()), launch, name }
}

fn envelope() -> Box<Envelope> {
    let stamp = Stamp {
        kind: MachineKind::Ssh,
        machine: "machine_1".into(),
        incarnation: 3,
        uid: Some(1000),
        pid: Some(70_000),
        stripped: Some("other".into()),
        dispatch: Some("ctx_1".into()),
    };
    let (verb, request_id) = ("send".into(), "key".into());
    Box::new(Envelope { verb, request_id, claim: claim(), stamp, body: json("[1]"), context: json("{}") })
}

#[test]
fn the_hello_is_frozen() {
    let hello = |body| {
        let mut hello = Hello::<()>::new(Ok(&()));
        (hello.versions, hello.build, hello.body) = (Versions { min: 1, max: 2 }, "0.1.0".into(), body);
        hello
    };
    check_bytes("hello", &[hello(Ok(json("null"))), hello(Err(json("{}")))]);
}

#[test]
fn link_frames_keep_their_bytes() {
    check_enum("frame", &[Frame::Ping(1), Frame::Pong(u64::MAX), Frame::Message(Up::Cancel { id: 2 })]);
    check_enum("item", &[Item::Call(envelope()), Item::Event(json("{}"))]);
    use MachineKind::*;
    check_enum("machine-kind", &[Host, Ssh, Command, Wsl, Team]);
    let ups = [
        Up::Entry { seq: 300, item: Item::Event(json("{}")) },
        Up::Call { id: 1, envelope: envelope() },
        Up::Cancel { id: 2 },
        Up::Typed { id: 3, text: "yes".into() },
        Up::Applied { mark: 4 },
        Up::Answer { id: 5, answer: json("{}") },
        Up::Chunk { id: 6, bytes: vec![0, 255] },
    ];
    check_enum("up", &ups);
    let downs = [
        Down::Settled { seq: 1, outcome: None },
        Down::Settled { seq: 2, outcome: Some(Ok(json("1"))) },
        Down::Reply { id: 3, outcome: Err(json("{}")) },
        Down::Note { id: 4, note: json("{}") },
        Down::Order { seq: 5, order: json("{}") },
        Down::Query { id: 6, query: json("{}") },
        Down::ChunkQuery { id: 7, query: json("{}"), bytes: vec![0, 255] },
    ];
    check_enum("down", &downs);
}

#[test]
fn local_frames_keep_their_bytes() {
    check_enum("outage", &[Outage::Fail, Outage::Queue, Outage::Hold { ms: 120_000 }]);
    let (verb, request_id, outage) = ("send".into(), "key".into(), Outage::Queue);
    let call = LocalCall { verb, request_id, claim: claim(), body: json("[1]"), context: json("{}"), outage };
    let requests = [
        Request::Call(Box::new(call)),
        Request::Typed("yes".into()),
        Request::Status,
        Request::Stop { all: true },
        Request::Dashboard(json("{}")),
        Request::Approach,
    ];
    check_enum("request", &requests);
    let responses = [
        Response::Done(Ok(json("1"))),
        Response::Queued,
        Response::Note(json("{}")),
        Response::Status(json("{}")),
        Response::Stopping,
    ];
    check_enum("response", &responses);
}

/// JSON may gain fields, so what is written back need only hold all that was read.
fn check_json<T: Serialize + DeserializeOwned>(name: &str) {
    fn holds(written: &Value, read: &Value) -> bool {
        match (written, read) {
            (Value::Object(_), Value::Object(fields)) => {
                fields.iter().all(|(key, read)| holds(&written[key], read))
            }
            (Value::Array(written), Value::Array(read)) => {
                written.len() == read.len()
                    && written.iter().zip(read).all(|(written, read)| holds(written, read))
            }
            _ => written == read,
        }
    }
    let samples = lines(CARRIED, name);
    assert!(!samples.is_empty(), "{name}");
    for line in samples {
        let value: T = json(line).parse().unwrap_or_else(|cause| panic!("{line}: {cause}"));
        let written = serde_json::to_value(value).unwrap();
        assert!(holds(&written, &serde_json::from_str(line).unwrap()), "{line} became {written}");
    }
}

#[test]
fn released_json_inside_frames_is_still_read() {
    check_json::<RelayHello>("relay-hello");
    check_json::<HostHello>("host-hello");
    check_json::<Greeting>("greeting");
    check_json::<RelayStatus>("status");
    check_json::<Context>("context");
    check_json::<Note>("note");
    check_json::<Order>("order");
    check_json::<Event>("event");
    check_json::<Query>("query");
    check_json::<Result<Answer, Error>>("answer");
}

#[test]
fn damaged_frames_are_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for line in lines(FRAMES, "up") {
        let body = hex::decode(line).unwrap().split_off(HEADER);
        assert!((0..body.len()).all(|length| codec::decode::<Up>(&body[..length]).is_err()));
        assert!(codec::decode::<Up>(&[&body[..], &[0]].concat()).is_err());
        for _ in 0..2000 {
            let mut body = body.clone();
            let at = random.usize(..body.len());
            body[at] = random.choice([251, 252, 253, 254, 255, 0]).unwrap();
            _ = codec::decode::<Up>(&body);
        }
    }
    let huge_text = [&[3, 1, 253][..], &(u64::MAX / 2).to_le_bytes()].concat();
    assert!(codec::decode::<Up>(&huge_text).is_err());
}
