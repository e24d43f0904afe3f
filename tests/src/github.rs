//! A stateful GitHub on loopback, with the one repository `acme/widgets`.

pub(crate) mod openapi;
mod pulls;
mod server;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;
use serde_json::{Value, json};

pub use self::openapi::faults;
use self::openapi::{object, overlay};
use crate::wait_until;

pub const TOKEN: &str = "ghp_onlyTheFakeTakesThis";

/// Dropping it checks every exchange against GitHub's OpenAPI description.
pub struct Github {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Serialize)]
pub struct Exchange {
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub sent: Value,
    pub status: u16,
    pub reply: Value,
    #[serde(skip)]
    pub at: Instant,
}

/// What goes wrong once the next comment or pull request has been made.
pub enum Hitch {
    HangUp,
    /// No answer, for as long as the client waits.
    Stall,
}

/// How the next request is turned away, and for how many seconds.
pub enum Limit {
    RetryAfter(u64),
    Reset(u64),
}

#[derive(Default)]
pub struct State {
    pub token: String,
    /// Whose token it is.
    pub poster: String,
    pub lost: bool,
    /// Its old name then only redirects.
    pub is_renamed: bool,
    /// How far its clock is behind this machine's.
    pub behind: Duration,
    pub hitch: Option<Hitch>,
    pub limit: Option<Limit>,
    pub exchanges: Vec<Exchange>,
    url: String,
    /// It has the bare repositories.
    folder: std::path::PathBuf,
    /// By a job's id, the URL of its log.
    logs: BTreeMap<String, String>,
    /// Oldest first: each object's schema, and the number or commit that it belongs to.
    objects: Vec<(&'static str, String, Value)>,
    ids: u64,
}

fn user(login: &str) -> Value {
    object("simple-user", json!({"login": login}))
}

impl Github {
    pub fn start() -> Self {
        // Made now, so that no request waits for them.
        user("anyone");
        let state = State { token: TOKEN.into(), poster: "towbot".into(), ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let url = crate::http::listen(move |request, stream| server::serve(&shared, request, stream))
            + server::PREFIX;
        state.lock().unwrap().url.clone_from(&url);
        Self { url, state }
    }

    /// No request is answered while this is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Waits until the host has committed a whole poll that began after this call.
    #[track_caller]
    pub fn polled(&self) {
        let begun = || self.state().exchanges.iter().filter(|one| one.path == "/repos/acme/widgets").count();
        let before = begun();
        wait_until("two more polls to begin", || begun() >= before + 2);
    }

    /// The comments that were posted on an issue or pull request through the API.
    pub fn posts(&self, number: u64) -> Vec<String> {
        let path = format!("/repos/acme/widgets/issues/{number}/comments");
        let state = self.state();
        let posts = state.exchanges.iter().filter(|one| one.status == 201 && one.path == path);
        posts.map(|one| one.sent["body"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Github {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let exchanges = self.state().exchanges.clone();
            assert_eq!(faults(&exchanges), [""; 0]);
        }
    }
}

impl State {
    fn now(&self) -> SystemTime {
        SystemTime::now() - self.behind
    }

    fn stamp(&self) -> String {
        humantime::format_rfc3339_seconds(self.now()).to_string()
    }

    fn of(&self, schema: &str, owner: Option<&str>) -> Vec<Value> {
        let all = self
            .objects
            .iter()
            .filter(|(kind, of, _)| *kind == schema && owner.is_none_or(|owner| owner == of));
        all.map(|(.., object)| object.clone()).collect()
    }

    fn add(&mut self, schema: &'static str, owner: impl ToString, fields: Value) -> Value {
        self.ids += 1;
        let (id, owner, now) = (self.ids, owner.to_string(), self.stamp());
        let url = format!("https://github.example/acme/widgets/{owner}#{schema}-{id}");
        let mut new =
            object(schema, json!({"id": id, "html_url": url, "created_at": now, "updated_at": now}));
        overlay(&mut new, fields);
        self.objects.push((schema, owner, new.clone()));
        new
    }

    fn change(&mut self, is_it: impl Fn(&str, &str, &Value) -> bool, fields: Value) {
        let now = self.stamp();
        let (.., object) =
            self.objects.iter_mut().find(|(schema, of, object)| is_it(schema, of, object)).unwrap();
        object["updated_at"] = now.into();
        overlay(object, fields);
    }

    fn change_numbered(&mut self, schema: &str, number: u64, fields: Value) {
        self.change(|kind, of, _| kind == schema && of == number.to_string(), fields);
    }

    /// Changes something that was added. Its issue's time stays as it is.
    pub fn edit(&mut self, object: &Value, fields: Value) {
        self.change(|_, _, other| other["id"] == object["id"], fields);
    }

    pub fn open_issue(&mut self, number: u64, author: &str, body: &str) -> Value {
        let title = format!("Widget {number} is broken");
        let fields =
            json!({"number": number, "state": "open", "title": title, "body": body, "user": user(author)});
        self.add("issue", number, fields)
    }

    pub fn comment(&mut self, number: u64, author: &str, body: &str) -> Value {
        self.change_numbered("issue", number, json!({}));
        let issue_url = format!("{}/repos/acme/widgets/issues/{number}", self.url);
        self.add("issue-comment", number, json!({"issue_url": issue_url, "user": user(author), "body": body}))
    }

    pub fn assign(&mut self, number: u64, assigner: &str, assignee: &str) {
        let issue = self.of("issue", Some(&number.to_string())).pop();
        let (by, to) = (user(assigner), user(assignee));
        let fields =
            json!({"event": "assigned", "issue": issue, "actor": to, "assigner": by, "assignee": to});
        self.add("issue-event", number, fields);
    }

    /// Its head is the commit `abc<number>`.
    pub fn open_pull(&mut self, number: u64) {
        let issue = self.open_issue(number, "towbot", "");
        let links = json!({"diff_url": null, "html_url": null, "patch_url": null, "url": null});
        self.edit(&issue, json!({"pull_request": links}));
        let fields = json!({"number": number, "state": "open", "head": {"sha": format!("abc{number}")}, "base": {"ref": "main"}});
        self.add("pull-request", number, fields);
    }

    pub fn review(&mut self, number: u64, author: &str, state: &str, body: &str) {
        let fields =
            json!({"user": user(author), "state": state, "body": body, "submitted_at": self.stamp()});
        self.add("pull-request-review", number, fields);
    }

    pub fn comment_on_line(&mut self, number: u64, author: &str, body: &str) {
        let fields = json!({"user": user(author), "body": body, "path": "src/lib.rs", "line": 7});
        self.add("pull-request-review-comment", number, fields);
    }

    pub fn check(&mut self, number: u64, name: &str, conclusion: &str) -> Value {
        let fields = json!({"name": name, "status": "completed", "conclusion": conclusion, "completed_at": self.stamp()});
        let head = self.head(number);
        self.add("check-run", head, fields)
    }

    pub fn set_status(&mut self, number: u64, context: &str, state: &str) {
        let head = self.head(number);
        self.add("simple-commit-status", head, json!({"context": context, "state": state}));
    }

    pub fn merge(&mut self, number: u64, by: &str) {
        let fields =
            json!({"state": "closed", "merged": true, "merged_at": self.stamp(), "merged_by": user(by)});
        self.change_numbered("pull-request", number, fields);
    }
}
