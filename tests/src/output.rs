use std::fmt;

use serde_json::Value;

/// What a finished command left.
pub struct Output {
    pub command: String,
    /// As a shell reports it: 128 and more for a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected exit status {status}\n{self}");
        self
    }

    /// The one JSON document on stdout.
    #[track_caller]
    pub fn document(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(cause) => panic!("stdout is not one JSON document: {cause}\n{self}"),
        }
    }

    /// The `result` of an `ok:true` document, whatever the exit status.
    #[track_caller]
    pub fn result(&self) -> Value {
        let mut document = self.document();
        assert!(document["ok"] == true, "expected a result\n{self}");
        document["result"].take()
    }

    /// The `error` of an `ok:false` document, which must have `code` and that code's exit status.
    #[track_caller]
    pub fn refusal(&self, code: &str) -> Value {
        let mut document = self.document();
        let status = match code {
            "invalid_argument" => 2,
            "link_down" | "runtime_unavailable" | "socket_denied" | "operation_unknown" => 75,
            _ => 1,
        };
        let refused = document["ok"] == false && document["error"]["code"] == code && self.status == status;
        assert!(refused, "expected {code} with exit status {status}\n{self}");
        document["error"].take()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "$ {command:.600}\nstatus: {status}\nstdout: {stdout:.6000}\nstderr: {stderr:.6000}")
    }
}

/// Reads JSON by a dotted path such as `messages.0.id`, and panics with the whole value on a miss.
pub trait Fields {
    fn at(&self, path: &str) -> &Value;
    fn text(&self, path: &str) -> String;
    fn list(&self, path: &str) -> &[Value];
    /// One text field of every item of a list.
    fn each(&self, path: &str, field: &str) -> Vec<String>;
    /// The values at several space-separated paths, as an array.
    fn pick(&self, paths: &str) -> Value;
    /// Asserts that several space-separated paths exist, null or not.
    fn has(&self, paths: &str);
    /// The JSON that a text field holds.
    fn embedded(&self, path: &str) -> Value;
}

impl Fields for Value {
    #[track_caller]
    fn at(&self, path: &str) -> &Value {
        match self.pointer(&format!("/{}", path.replace('.', "/"))) {
            Some(found) => found,
            None => panic!("no {path} in {self:#}"),
        }
    }

    #[track_caller]
    fn text(&self, path: &str) -> String {
        match self.at(path) {
            Value::String(text) => text.clone(),
            _ => panic!("{path} is not text in {self:#}"),
        }
    }

    #[track_caller]
    fn list(&self, path: &str) -> &[Value] {
        match self.at(path) {
            Value::Array(items) => items,
            _ => panic!("{path} is not a list in {self:#}"),
        }
    }

    #[track_caller]
    fn each(&self, path: &str, field: &str) -> Vec<String> {
        self.list(path).iter().map(|item| item.text(field)).collect()
    }

    #[track_caller]
    fn pick(&self, paths: &str) -> Value {
        paths.split_whitespace().map(|path| self.at(path).clone()).collect()
    }

    #[track_caller]
    fn has(&self, paths: &str) {
        self.pick(paths);
    }

    #[track_caller]
    fn embedded(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).expect("JSON inside a string")
    }
}
