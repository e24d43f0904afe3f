//! Fuzzes what a relay reads of keepers: their protocol and their files.

use serde::de::DeserializeOwned;
use towline_proto::work::Event;

use super::ledger::Record;
use crate::prelude::*;
use crate::process::protocol::{Reply, Request};
use crate::process::{Plan, State, folder};

#[test]
fn fuzzed_lines_of_a_keeper_and_files_of_a_launch_are_refused_or_round_trip() {
    fn check<T: Serialize + DeserializeOwned>(name: &str) {
        let samples = towline_fuzz::fixture_lines(name);
        towline_fuzz::cases(|case| match folder::decode::<T>(name, &case.bytes(&samples)) {
            Ok(value) => {
                let line = folder::encode(&value);
                assert_eq!(line.iter().position(|byte| *byte == b'\n'), Some(line.len() - 1));
                assert_eq!(folder::encode(&folder::decode::<T>(name, &line).unwrap()), line);
            }
            Err(refusal) => assert!(matches!(refusal.code, Code::InvalidHome | Code::VersionMismatch)),
        });
    }
    check::<Plan>("keeper/v1/plans.jsonl");
    check::<Request>("keeper/v1/requests.jsonl");
    check::<Reply>("keeper/v1/replies.jsonl");
    check::<State>("launches/v1/launches/launch_1/state.json");
    check::<Record>("launches/v1/launches/running/launch_1.json");
    check::<Event>("launches/v1/launches/launch_2/events/0000000000000000");
}
