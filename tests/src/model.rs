//! A scripted model on loopback, which speaks the Anthropic, Responses and Gemini APIs.
//!
//! The prompt is the script. Within a turn the model takes these steps in order, then says "done":
//!
//! - `RUN«command»`: the agent's shell tool.
//! - `CALL«send {json}»`: one of Towline's MCP tools.
//! - `TOOL«Name {json}»`: one of the agent's own tools.
//! - `HOLD«name»`: no answer until [`Model::release`].
//! - `UNTIL«text»`: ends each turn until a tool or a later prompt has given it `text`, then goes on.
//! - `REVIEW«steps»`: nothing for an author, and the only steps for its reviewer.
//!
//! Steps nest, so a step may start a worker whose spec is a script.
//!
//! It can do only what a real model can. It searches for a tool that it was not offered, and leaves each
//! tool's wait as it is. A script that needs more fails its test.

mod apis;
mod denials;
mod tools;

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde_json::Value;

pub use self::apis::Api;
use self::apis::{Item, Step};
pub use self::denials::Denial;
use self::tools::Offer;
use crate::http::{self, Request};
use crate::wait_until;

pub struct Model {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    requests: Vec<Value>,
    held: HashSet<String>,
    released: HashSet<String>,
    denials: HashMap<Api, Denial>,
    used_percent: Option<u32>,
    pauses_replies: bool,
    /// The steps that no real model could have taken.
    faults: Vec<String>,
}

impl Model {
    pub(crate) fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        Self { url: http::listen(move |request, stream| serve(&shared, request, stream)), state }
    }

    /// The body of every request that offered tools and was not turned down, oldest first.
    pub fn requests(&self) -> Vec<Value> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Waits for a request that holds `text`, which JSON must not escape, and gives the latest.
    #[track_caller]
    pub fn hears(&self, text: &str) -> Value {
        let latest = || self.requests().into_iter().rfind(|request| request.to_string().contains(text));
        crate::wait_for(&format!("the model to hear {text:?}"), latest)
    }

    /// Waits until a turn has come to `HOLD«name»`.
    #[track_caller]
    pub fn holds(&self, name: &str) {
        wait_until(&format!("a turn to reach {name}"), || self.state.lock().unwrap().held.contains(name));
    }

    pub fn release(&self, name: &str) {
        self.state.lock().unwrap().released.insert(name.to_owned());
    }

    /// From now on a reply stays unfinished after its words, until `release("reply")`.
    pub fn pause_replies(&self) {
        self.state.lock().unwrap().pauses_replies = true;
    }

    pub fn faults(&self) -> Vec<String> {
        self.state.lock().unwrap().faults.clone()
    }

    /// Has one provider turn down every request, or with no `denial` take them again.
    pub fn deny(&self, api: Api, denial: Option<Denial>) {
        let denials = &mut self.state.lock().unwrap().denials;
        denials.remove(&api);
        denials.extend(denial.map(|denial| (api, denial)));
    }

    /// The same for all of them, with an error that no waiting mends.
    pub fn refuse(&self, refusing: bool) {
        for api in [Api::Anthropic, Api::Responses, Api::Gemini] {
            self.deny(api, refusing.then_some(Denial::Invalid));
        }
    }

    /// From now on each answer tells of a subscription's window that ends in an hour.
    pub fn tell_of_window(&self, used_percent: u32) {
        self.state.lock().unwrap().used_percent = Some(used_percent);
    }
}

fn serve(state: &Mutex<State>, request: Request, stream: &TcpStream) -> io::Result<()> {
    let respond = |status, mut fields: denials::Fields, kind: &str, body: String| {
        fields.push(("content-type", kind.to_owned()));
        http::respond(stream, status, &fields, &body)
    };
    let Some(api) = Api::at(&request.target) else {
        return respond(404, Vec::new(), "application/json", "{}".into());
    };
    let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
    // Agents also ask for titles and the like, quoting the prompt.
    let offer = Offer::of(api, &body);
    let is_turn = !offer.is_empty() && body["text"]["format"].is_null();
    let (number, used_percent) = {
        let mut state = state.lock().unwrap();
        if let Some(denial) = state.denials.get(&api).filter(|denial| denial.holds()) {
            let (status, fields, error) = denial.answer(api);
            return respond(status, fields, "application/json", error.to_string());
        }
        state.requests.extend(is_turn.then(|| body.clone()));
        (state.requests.len(), state.used_percent)
    };
    let step = if is_turn { next_step(state, &api.items(&body), &offer) } else { Step::Say };
    let event = |data: &Value| match data["type"].as_str() {
        Some(kind) => format!("event: {kind}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    if is_turn && matches!(step, Step::Say) && state.lock().unwrap().pauses_replies {
        let ([words, rest], mut stream) = (api.paused_reply(&body, number), stream);
        let head = "HTTP/1.1 200 \r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";
        write!(stream, "{head}{}", String::from_iter(words.iter().map(event)))?;
        hold(state, "reply");
        return write!(stream, "{}", String::from_iter(rest.iter().map(event)));
    }
    let window =
        used_percent.map(|used| denials::window(api, used, SystemTime::now() + Duration::from_secs(3600)));
    respond(
        200,
        window.unwrap_or_default(),
        "text/event-stream",
        api.answer(&body, step, number).iter().map(event).collect(),
    )
}

fn hold(state: &Mutex<State>, name: &str) {
    state.lock().unwrap().held.insert(name.to_owned());
    while !state.lock().unwrap().released.contains(name) {
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn steps(items: &[Item]) -> impl Iterator<Item = (&'static str, &str)> {
    items.iter().flat_map(|item| if let Item::Prompt(text) = item { script(text) } else { Vec::new() })
}

/// This turn, or all since the one whose script it goes on with.
fn scripted(items: &[Item]) -> &[Item] {
    let start =
        |end: usize| items[..end].iter().rposition(|it| matches!(it, Item::Answer)).map_or(0, |at| at + 1);
    let latest = (0..items.len()).rfind(|at| steps(&items[*at..=*at]).next().is_some());
    let earlier = &items[start(latest.unwrap_or(items.len()))..];
    if steps(earlier).any(|(word, _)| word == "UNTIL") { earlier } else { &items[start(items.len())..] }
}

/// Decided by the conversation alone, since requests of several agents come in any order.
fn next_step(state: &Mutex<State>, items: &[Item], offer: &Offer) -> Step {
    let items = scripted(items);
    let mut taken = items.iter().filter(|item| matches!(item, Item::Call)).count();
    let has_searched =
        matches!(items.iter().rfind(|it| matches!(it, Item::Call | Item::Search)), Some(Item::Search));
    for (word, argument) in steps(items) {
        let (name, input) = argument.split_once(' ').unwrap_or((argument, "{}"));
        let input = || serde_json::from_str(input).expect("a tool's input is JSON");
        let gives_it = |item: &Item| match item {
            Item::Prompt(text) | Item::Output(text) => {
                text.replace(&format!("UNTIL«{argument}»"), "").contains(argument)
            }
            _ => false,
        };
        let step = match word {
            "HOLD" => {
                hold(state, argument);
                continue;
            }
            "UNTIL" if items.iter().any(gives_it) => continue,
            "UNTIL" => break,
            _ if taken > 0 => {
                taken -= 1;
                continue;
            }
            "RUN" => offer.shell(argument),
            "CALL" => offer.call(name, true, input(), has_searched),
            _ => offer.call(name, false, input(), has_searched),
        };
        return step.unwrap_or_else(|fault| {
            state.lock().unwrap().faults.push(fault);
            Step::Say
        });
    }
    Step::Say
}

/// The outermost steps of a prompt.
fn script(prompt: &str) -> Vec<(&'static str, &str)> {
    let words = match prompt.contains("You review another agent's change") {
        true => &["REVIEW"][..],
        false => &["RUN", "CALL", "TOOL", "HOLD", "UNTIL"],
    };
    let (mut steps, mut opened) = (Vec::new(), Vec::new());
    for (at, mark) in prompt.match_indices(['«', '»']) {
        if mark == "«" {
            opened.push(at);
        } else if let Some(start) = opened.pop().filter(|_| opened.is_empty()) {
            let argument = &prompt[start + '«'.len_utf8()..at];
            match words.iter().find(|word| prompt[..start].ends_with(**word)) {
                Some(&"REVIEW") => steps.extend(script(argument)),
                word => steps.extend(word.map(|word| (*word, argument))),
            }
        }
    }
    steps
}
