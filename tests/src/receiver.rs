//! A loopback server for alerts. Under `/services/` it refuses what Slack documents that it refuses.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::http::{self, Request};
use crate::wait_for;

pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    taken: Vec<Request>,
    failure: Option<u16>,
}

impl Receiver {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let url = http::listen(move |request, stream| {
            let mut state = shared.lock().unwrap();
            let has_text = serde_json::from_str(&request.body).is_ok_and(|it: Value| it["text"].is_string());
            let (status, body) = match state.failure {
                // As many servers do, it quotes the path.
                Some(status) => (status, request.target.clone()),
                None if request.method != "POST" => (405, String::new()),
                None if request.target.starts_with("/services/") && !has_text => (400, "no_text".into()),
                None => (200, "ok".into()),
            };
            state.taken.extend((status == 200).then_some(request));
            http::respond(stream, status, &[], &body)
        });
        Self { url, state }
    }

    /// While set, it answers with this status and takes nothing.
    pub fn fail(&self, status: Option<u16>) {
        self.state.lock().unwrap().failure = status;
    }

    /// What it has taken at this path, oldest first.
    pub fn taken(&self, path: &str) -> Vec<Request> {
        self.state.lock().unwrap().taken.iter().filter(|request| request.target == path).cloned().collect()
    }

    #[track_caller]
    pub fn first(&self, path: &str) -> Request {
        wait_for(&format!("an alert at {path}"), || self.taken(path).into_iter().next())
    }
}
