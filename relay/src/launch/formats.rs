//! A relay must adopt the keepers, and read the files, of every release before it.

use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_proto::records::Mode;
use towline_proto::work::{Event, Variable};
use towline_proto::{Actor, Code};

use super::checks::{Begun, Cut};
use super::ledger::{Delivery, Ledger};
use super::queries::tail;
use super::{events, resume};
use crate::fixture;
use crate::process::protocol::{Reply, Request};
use crate::process::{Plan, State, folder};

fn home_of_version_1() -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg("-R").arg(fixture("launches/v1/launches")).arg(home.path()).status().unwrap().success());
    home
}

#[test]
fn launches_of_version_1_are_read() {
    let home = home_of_version_1();
    let mut ledger = Ledger::open(home.path()).unwrap();
    let [running, ended, spawning, failed] = [1, 2, 3, 4].map(|n| format!("launch_{n}").as_str().into());
    // The fixture has only the state of the last two, so they are adopted as launches whose record is lost.
    let adopted = Vec::from_iter(ledger.running.iter().map(|(id, record)| (id, record.is_lost)));
    assert_eq!(adopted, [(&running, false), (&spawning, true), (&failed, true)]);
    let record = ledger.running[&running].clone();
    let Delivery::Brief { assignment } = &record.deliveries[1] else { panic!("{record:?}") };
    assert!(record.stop && !record.forget);
    let standing = ledger.standing(&Actor::Terminal("term_1".into()));
    assert_eq!(standing.launch, Some((running.clone(), "hash".into())));
    assert_eq!(standing.assignment.as_ref(), Some(assignment));

    let state = |id| ledger.folder(id).state().unwrap().unwrap();
    assert_eq!((state(&running).process().unwrap().pid, state(&running).exit()), (4242, None));
    assert_eq!(state(&ended).exit().unwrap().code, Some(3));
    assert_eq!(state(&spawning), State::Spawning);
    assert_eq!(state(&failed), State::Failed { stage: "spawn".into(), error: "no".into() });
    assert_eq!(ledger.record(&ended).unwrap().unwrap().launch.unwrap().mode, Mode::Chat);
    assert_eq!(tail(&ledger.folder(&running), Mode::Terminal), ["building", "$"]);
    assert_eq!(tail(&ledger.folder(&ended), Mode::Chat), ["pong"]);
}

#[test]
fn a_chats_events_and_variables_of_version_1_are_read() {
    let home = home_of_version_1();
    let ledger = Ledger::open(home.path()).unwrap();
    let [ended, next] = ["launch_2", "launch_5"].map(|id| ledger.folder(&id.into()));
    let (events, _) = events::read(&ended, events::mark(&ended).unwrap()).unwrap();
    assert!(
        matches!(events[..], [Event::Receipt { taken: true, .. }, Event::TurnEnded { .. }]),
        "{events:?}"
    );

    let mut launch = ledger.record(&ended.launch()).unwrap().unwrap().launch.unwrap();
    ledger.make_folder(&next.launch(), "").unwrap();
    resume::carry(&mut launch, Some(&ended), &next).unwrap();
    assert_eq!(launch.env, [Variable { name: "K".into(), value: Some("V".into()) }]);
    assert_eq!(tail(&next, Mode::Chat), ["pong"]);
}

#[test]
fn a_check_of_version_1_is_read() {
    let folder = folder::Folder(fixture("launches/v1/launches/check_1"));
    let begun: Begun = folder::load(&folder.begun()).unwrap().unwrap();
    assert_eq!((begun.found.branch.as_deref(), begun.cut), (Some("main"), Some(Cut::TimeLimit)));
}

#[test]
fn a_launch_of_a_newer_version_is_refused_and_left_alone() {
    let home = home_of_version_1();
    let newer = home.path().join("launches/running/launch_9.json");
    fs::write(&newer, r#"{"version":99}"#).unwrap();
    let ledger = Ledger::open(home.path()).unwrap();
    let adopted = Vec::from_iter(ledger.running.keys().map(|id| id.as_str()));
    assert_eq!(adopted, ["launch_1", "launch_3", "launch_4"]);
    assert_eq!(ledger.record(&"launch_9".into()).unwrap_err().code, Code::VersionMismatch);
    assert!(newer.exists());
}

#[test]
fn an_id_that_is_a_path_is_refused() {
    let home = home_of_version_1();
    let ledger = Ledger::open(home.path()).unwrap();
    for id in ["launch_1/../launch_2", "running", ""] {
        assert_eq!(ledger.record(&id.into()).unwrap_err().code, Code::InvalidArgument);
    }
}

#[test]
fn the_keeper_protocol_of_version_1_is_read_and_written_unchanged() {
    fn check<T: Serialize + DeserializeOwned>(name: &str) {
        let lines = fs::read_to_string(fixture("keeper/v1").join(name)).unwrap();
        let again = |line: &str| folder::encode(&folder::decode::<T>(name, line.as_bytes()).unwrap());
        assert_eq!(String::from_utf8(lines.lines().flat_map(again).collect()).unwrap(), lines);
    }
    check::<Plan>("plans.jsonl");
    check::<Request>("requests.jsonl");
    check::<Reply>("replies.jsonl");
}
