//! GitHub's published OpenAPI description, through `openapi.js`.

use std::io::{Seek, Write};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::Exchange;

static SAMPLES: LazyLock<Value> = LazyLock::new(|| {
    let names = "simple-user full-repository issue issue-comment issue-event pull-request pull-request-review \
                 pull-request-review-comment check-run simple-commit-status combined-commit-status \
                 repository pull-request-simple private-user";
    ask(json!({"samples": Vec::from_iter(names.split_whitespace())}))
});

/// Where `tests/install-openapi` has put it.
pub(crate) fn folder() -> Option<String> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/install-openapi");
    let found = Command::new(script).arg("--where").output().unwrap();
    found.status.success().then(|| String::from_utf8(found.stdout).unwrap().trim_end().to_owned())
}

fn ask(question: Value) -> Value {
    let folder = folder().expect("GitHub's description is not installed: run tests/install-openapi");
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(question.to_string().as_bytes()).and_then(|()| input.rewind()).unwrap();
    let mut node = Command::new(format!("{folder}/node"));
    let output =
        node.args(["-e", include_str!("openapi.js")]).current_dir(folder).stdin(input).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// An object of that schema: `fields`, and whatever else it requires.
pub(super) fn object(schema: &str, fields: Value) -> Value {
    let mut object = SAMPLES[schema].clone();
    overlay(&mut object, fields);
    object
}

pub(super) fn overlay(object: &mut Value, fields: Value) {
    match fields {
        Value::Object(fields) if object.is_object() => {
            fields.into_iter().for_each(|(key, value)| overlay(&mut object[key], value));
        }
        value => *object = value,
    }
}

/// What the description does not allow in these requests and replies.
pub fn faults(exchanges: &[Exchange]) -> Vec<String> {
    serde_json::from_value(ask(json!({"check": exchanges}))).unwrap()
}
