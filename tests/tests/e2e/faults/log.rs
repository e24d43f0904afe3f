//! What each caller writes down of its own doings: a file of JSON lines, each after its time.

use std::fs::{self, File};
use std::io::Write;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use towline_proto::Time;
use towline_tests::World;

pub(super) const FOLDER: &str = "callers";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Line {
    /// The first line.
    Iam {
        address: String,
        machine: String,
    },
    /// One run of the CLI. `key` is in the subject or title, and is the same for a retry.
    Tried {
        key: String,
        act: Act,
        told: Told,
    },
    Answered {
        key: String,
        answer: String,
    },
    Received {
        delivery: String,
        messages: Vec<String>,
    },
    Acknowledged {
        delivery: String,
    },
    /// What must become of a worker's task.
    Left {
        task: String,
        status: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Act {
    Mail {
        to: String,
    },
    Question,
    Report,
    Task,
    Start,
    Answer,
    Release,
    /// Mail sent with a worker's identity from another machine than its own.
    Stray,
}

/// From the weakest promise to the strongest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Told {
    /// With `effectsApplied: false`.
    Refused(String),
    Unknown(String),
    Queued,
    Done,
}

impl Told {
    pub(super) fn is_acknowledged(&self) -> bool {
        *self >= Self::Queued
    }
}

/// The body or spec that goes with a key: mostly short, and at times many chunks of the store.
pub(super) fn text(key: &str) -> String {
    let repeats =
        match key.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % 101 {
            0 => 4000,
            1..=8 => 200,
            _ => 5,
        };
    format!("{key};").repeat(repeats)
}

pub(super) struct Log(File);

impl Log {
    pub(super) fn create(world: &World, name: &str) -> Self {
        Self(File::options().append(true).open(world.write(name, "")).unwrap())
    }

    pub(super) fn note(&mut self, line: &impl Serialize) {
        let line = format!("{} {}\n", Time::from(SystemTime::now()), serde_json::json!(line));
        self.0.write_all(line.as_bytes()).unwrap();
    }
}

pub(super) fn read_all(world: &World) -> Vec<Vec<Line>> {
    let parse = |line: &str| serde_json::from_str(line.split_once(' ').unwrap().1).unwrap();
    let files = fs::read_dir(world.path(FOLDER)).unwrap();
    files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap().lines().map(parse).collect()).collect()
}
