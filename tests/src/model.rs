//! A scripted model on loopback, which speaks the Anthropic, Responses and Gemini APIs.
//!
//! The prompt is the script. Within a turn the model takes these steps in order, then says "done":
//!
//! - `RUN«command»`: the agent's shell tool.
//! - `CALL«send {json}»`: one of Towline's MCP tools.
//! - `TOOL«Name {json}»`: one of the agent's own tools.
//! - `HOLD«name»`: no answer until [`Model::release`].
//! - `UNTIL«text»`: ends each turn until a tool or a later prompt has given it `text`, then goes on.
//!
//! Steps nest, so a step may start a worker whose spec is a script.
//!
//! It can do only what a real model can. It searches for a tool that it was not offered, and leaves each
//! tool's wait as it is. A script that needs more fails its test.

mod apis;
mod tools;

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use self::apis::{Api, Item, Step};
use self::tools::Offer;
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
    refusing: bool,
    /// The steps that no real model could have taken.
    faults: Vec<String>,
}

impl Model {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let model = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = model.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || serve(&state, &stream));
            }
        });
        model
    }

    /// The body of every request that offered tools, oldest first.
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

    pub fn faults(&self) -> Vec<String> {
        self.state.lock().unwrap().faults.clone()
    }

    /// While set, every request fails as with a spent quota.
    pub fn refuse(&self, refusing: bool) {
        self.state.lock().unwrap().refusing = refusing;
    }
}

fn serve(state: &Mutex<State>, mut stream: &TcpStream) -> io::Result<()> {
    let (path, body) = read_request(stream)?;
    let mut respond = |status: &str, kind: &str, body: String| {
        let head = format!("content-type: {kind}\r\ncontent-length: {}\r\nconnection: close", body.len());
        stream.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes())
    };
    let Some(api) = Api::at(&path) else { return respond("404 Not Found", "application/json", "{}".into()) };
    // Agents also ask for titles and the like, quoting the prompt.
    let offer = Offer::of(api, &body);
    let is_turn = !offer.is_empty() && body["text"]["format"].is_null();
    let number = {
        let mut state = state.lock().unwrap();
        state.requests.extend(is_turn.then(|| body.clone()));
        state.requests.len()
    };
    if state.lock().unwrap().refusing {
        let cause = json!({"type": "invalid_request_error", "code": 400, "message": "the quota is spent"});
        let error = json!({"type": "error", "error": cause});
        return respond("400 Bad Request", "application/json", error.to_string());
    }
    let step = if is_turn { next_step(state, &api.items(&body), &offer) } else { Step::Say };
    let event = |data: &Value| match data["type"].as_str() {
        Some(kind) => format!("event: {kind}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    respond("200 OK", "text/event-stream", api.answer(&body, step, number).iter().map(event).collect())
}

fn read_request(stream: &TcpStream) -> io::Result<(String, Value)> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = |line: &String| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok();
    let mut body = vec![0; head.iter().find_map(length).unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    Ok((path.to_owned(), serde_json::from_slice(&body).unwrap_or_default()))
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
                state.lock().unwrap().held.insert(argument.to_owned());
                while !state.lock().unwrap().released.contains(argument) {
                    std::thread::sleep(Duration::from_millis(20));
                }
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
    let (mut steps, mut opened) = (Vec::new(), Vec::new());
    for (at, mark) in prompt.match_indices(['«', '»']) {
        if mark == "«" {
            opened.push(at);
        } else if let Some(start) = opened.pop().filter(|_| opened.is_empty()) {
            let word =
                ["RUN", "CALL", "TOOL", "HOLD", "UNTIL"].into_iter().find(|w| prompt[..start].ends_with(w));
            steps.extend(word.map(|word| (word, &prompt[start + '«'.len_utf8()..at])));
        }
    }
    steps
}
