//! What crosses a link, the local socket or a spool.

use std::fmt::Debug;
use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_fuzz::{assert_json_round_trip, cases, cases_costing, fixture, fixture_lines};
use towline_proto::codec::{self, HEADER, Json};
use towline_proto::link::{
    Admission, AdmissionRequest, Context, Down, Frame, Hello, HostHello, Note, RelayHello, Up,
};
use towline_proto::local::{Greeting, RelayStatus, Request, Response};
use towline_proto::work::{Answer, Event, Order, Query};
use towline_proto::{Code, Error};
use towline_tests::{Fields, Rig, World, wait_until};

/// The lines of a fixture that start with `name`, without it.
fn named(file: &str, name: &str) -> Vec<String> {
    let lines = fixture_lines(file);
    lines.iter().filter_map(|line| Some(line.strip_prefix(name)?.strip_prefix(' ')?.to_owned())).collect()
}

fn frames<T: Serialize + DeserializeOwned + PartialEq + Debug>(name: &str, then: impl Fn(T)) {
    let body = |line: String| hex::decode(line).unwrap().split_off(HEADER);
    let samples = Vec::from_iter(
        ["frames/v1.hex", "frames/v2.hex"].iter().flat_map(|file| named(file, name)).map(body),
    );
    cases(|case| {
        let body = case.bytes(&samples);
        match codec::decode::<T>(&body) {
            Err(refusal) => assert_eq!(refusal.code, Code::InvalidArgument),
            Ok(value) => {
                assert_eq!(codec::decode::<T>(&codec::encode(&value).unwrap()[HEADER..]).unwrap(), value);
                assert!(codec::decode::<T>(&body[..case.random.usize(..body.len())]).is_err());
                assert!(codec::decode::<T>(&[&body[..], &[0]].concat()).is_err());
                then(value);
            }
        }
    });
}

#[test]
fn a_frame_is_refused_or_round_trips_and_is_no_other_frames_beginning() {
    frames::<Up>("up", drop);
    frames::<Down>("down", drop);
    frames::<Frame<Up>>("frame", drop);
    frames::<Request>("request", drop);
    frames::<Response>("response", drop);
    frames::<Hello<()>>("hello", |hello| {
        let is_ours = codec::encode(&hello).unwrap()[HEADER..].starts_with(b"TOWL");
        assert!(
            hello.open("the peer").is_err()
                || (is_ours && hello.versions.min <= 1 && hello.versions.max >= 1)
        );
    });
}

fn carried<T: Serialize + DeserializeOwned>(samples: Vec<String>) {
    cases_costing(2, |case| match Json::<T>::from_text(case.text(&samples)).parse() {
        Ok(value) => assert_json_round_trip(&value),
        Err(refusal) => assert_eq!(refusal.code, Code::VersionMismatch),
    });
}

#[test]
fn the_json_in_a_frame_is_refused_or_round_trips() {
    let samples = |name| named("frames/v1-json.txt", name);
    carried::<RelayHello>(samples("relay-hello"));
    carried::<HostHello>(samples("host-hello"));
    carried::<Greeting>(samples("greeting"));
    carried::<RelayStatus>(samples("status"));
    carried::<Context>(samples("context"));
    carried::<Note>(samples("note"));
    carried::<Order>(samples("order"));
    carried::<Event>(samples("event"));
    carried::<Query>(samples("query"));
    carried::<Result<Answer, Error>>(samples("answer"));
    carried::<AdmissionRequest>(fixture_lines("team/v1/greeting.jsonl"));
    carried::<Admission>(fixture_lines("team/v1/greeting.jsonl"));
}

#[test]
fn no_arguments_make_a_rule_meet_a_bug_or_leave_the_store_unsound() {
    cases_costing(10, |case| {
        let mut rig = Rig::new(1);
        let mut make = |verb, body, id: &str| rig.call("lead", verb, body).unwrap().text(id);
        let run = make("run-create", json!({"objective": "Ship"}), "run.id");
        let task = make("task-create", json!({"spec": "Lex"}), "task.id");
        let gate = make("gate-create", json!({"task": task, "question": "Now?"}), "gate.id");
        let mail = make("send", json!({"to": "lead", "subject": "Hello"}), "message.id");
        let page = |more: Value| {
            let fields = [("limit".into(), json!(2)), ("cursor".into(), json!("1"))];
            Value::Object(more.as_object().unwrap().clone().into_iter().chain(fields).collect())
        };
        let calls = [
            (
                "send",
                json!({"to": format!("run:{run}"), "subject": "a", "body": "b", "threadId": "t", "payload": "{}"}),
            ),
            ("send", json!({"to": "@worktree:a::/b", "type": "escalation", "priority": "high", "run": run})),
            (
                "send",
                json!({"type": "worker_done", "outcome": "failed", "taskId": task, "filesModified": ["a"]}),
            ),
            ("reply", json!({"id": mail, "body": "Yes"})),
            ("check", json!({"types": ["status"], "ack": "delivery_1", "run": run})),
            ("inbox", page(json!({"terminal": "lead@host"}))),
            ("run-create", json!({"objective": "Again"})),
            ("run-use", json!({"id": run})),
            ("run-list", page(json!({}))),
            ("task-create", json!({"spec": "Parse", "taskTitle": "t", "deps": [task], "parent": task})),
            ("task-update", json!({"id": task, "status": "completed", "result": "{}", "deps": []})),
            ("task-list", page(json!({"status": "ready"}))),
            ("gate-create", json!({"task": task, "question": "Which?", "options": ["a", "b"]})),
            ("gate-resolve", json!({"id": gate, "resolution": "Yes"})),
            ("dispatch", json!({"task": task, "to": "lead@host"})),
            ("actor add", json!({"name": "cron", "wake": "true"})),
            ("request-show", json!({"request": "request 2"})),
            ("events", page(json!({"since": "2h", "actor": "lead", "kind": ["run_created"]}))),
            ("events", json!({"since": "2030-01-31T09:00:00Z", "run": run})),
            ("pending", page(json!({"run": run}))),
        ];
        let bodies = calls.each_ref().map(|(_, body)| body.to_string());
        for _ in 0..10 {
            let (verb, sample) = case.pick(&calls);
            let Ok(body) = serde_json::from_slice(&case.changed(sample.to_string().as_bytes(), &bodies))
            else {
                continue;
            };
            if let Err(refusal) = rig.call("lead", verb, body) {
                assert!(
                    refusal.code != Code::StoreFailed && !refusal.message.contains("no verb"),
                    "{verb}: {refusal}"
                );
            }
        }
        assert_eq!(rig.problems(), [""; 0]);
    });
}

#[test]
fn a_relay_clears_any_file_from_a_spool_and_acts_on_it_only_as_that_launch() {
    let world = World::new();
    let worker = world.worker("--spec Work");
    let (spool, host) = (std::path::Path::new(&worker.env["TOWLINE_SPOOL"]), world.host_pid());
    let sample = fixture("spool/v1/first.taken");
    let place = |name: &str, bytes: &[u8]| {
        fs::rename(world.write("draft", bytes), spool.join(name)).unwrap();
        wait_until("the spool to be cleared", || fs::read_dir(spool).unwrap().next().is_none());
    };
    place("whole.taken", &sample);
    cases_costing(10, |case| place(case.pick::<&str>(&["a.call", "a.taken"]), &case.bytes(&[&sample])));

    worker.report("succeeded");
    assert_eq!(world.host_pid(), host);
    let events = world.plain("events --jsonl --kind message_sent");
    assert!(
        events.lines().count() > 0 && events.lines().all(|event| event.contains(&worker.address)),
        "{events}"
    );
}
