//! Who gets in.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use towline_proto::codec::Json;
use towline_proto::local::{Request, Response};
use towline_relay::Home;
use towline_relay::client::{self, IfDown};
use towline_tests::{Fields, Shell, World, processes, wait_for};

use super::Browser;

struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Reply {
    fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {}", self.head))
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// The headers that a browser would send.
#[derive(Clone)]
struct Visit {
    address: String,
    link: String,
    headers: Vec<(&'static str, String)>,
}

impl Visit {
    fn invited(shell: &Shell, flags: &str) -> Self {
        let reply = shell.ok(format!("dashboard --no-open {flags}"));
        let (address, url) = (reply.text("listening"), reply.text("url"));
        let link = url.strip_prefix(&format!("http://{address}")).unwrap().to_owned();
        let headers = vec![("host", address.clone()), ("origin", format!("http://{address}"))];
        Self { address, link, headers }
    }

    fn signed_in(shell: &Shell) -> Self {
        let visit = Self::invited(shell, "");
        let entered = visit.get(&visit.link);
        let (cookie, _) = entered.header("set-cookie").split_once(';').unwrap();
        let (_, key) = entered.header("refresh").split_once("#key=").unwrap();
        visit.with("cookie", cookie).with("x-towline-key", key)
    }

    fn without(&self, name: &str) -> Self {
        let mut visit = self.clone();
        visit.headers.retain(|(other, _)| *other != name);
        visit
    }

    fn with(&self, name: &'static str, value: &str) -> Self {
        let mut visit = self.without(name);
        visit.headers.push((name, value.to_owned()));
        visit
    }

    fn value(&self, name: &str) -> &str {
        &self.headers.iter().find(|(other, _)| *other == name).unwrap().1
    }

    fn send(&self, line: &str, body: &str) -> Reply {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let request = format!(
            "{line} HTTP/1.1\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), "")
    }

    fn call(&self, verb: &str, arguments: Value) -> Reply {
        self.send("POST /api/call", &json!({"verb": verb, "arguments": arguments}).to_string())
    }

    fn status(&self) -> u16 {
        self.call("status", json!({})).status
    }
}

#[test]
fn a_link_works_once_and_no_secret_is_kept() {
    let world = World::new();
    let visit = Visit::invited(&world, "");
    assert!(visit.address.starts_with("127.0.0.1:"));
    assert_eq!(visit.get("/enter/guess").status, 401);
    assert!(visit.get(&visit.link).header("set-cookie").ends_with("HttpOnly; SameSite=Strict"));
    processes::kill(world.host_pid());
    world.ok("host start");
    assert_eq!(visit.get(&visit.link).status, 401);

    let visit = Visit::signed_in(&world);
    assert_eq!(visit.status(), 200);
    for secret in [&visit.link, visit.value("cookie"), visit.value("x-towline-key")] {
        let secret = secret.rsplit(['/', '=']).next().unwrap();
        world.sh(&format!("grep -rlD skip {secret} \"$TOWLINE_HOME\"")).exits(1);
    }
}

#[test]
fn a_call_needs_the_cookie_the_key_the_host_and_the_origin() {
    let world = World::new();
    world.new_run();
    let gate =
        world.ok(["gate-create", "--task", &world.new_task(""), "--question", "Ship?"]).text("gate.id");
    let (visit, other) = (Visit::signed_in(&world), Visit::signed_in(&world));
    let resolve = |visit: &Visit| visit.call("gate-resolve", json!({"id": gate, "resolution": "yes"}));
    let named = |host: &str| visit.with("host", host).with("origin", &format!("http://{host}"));
    for (status, refused) in [
        (401, visit.without("cookie")),
        (401, visit.with("cookie", &format!("{}0", visit.value("cookie")))),
        (401, visit.without("x-towline-key")),
        (401, visit.with("x-towline-key", other.value("x-towline-key"))),
        (403, visit.without("origin")),
        (403, visit.with("origin", "null")),
        (403, visit.with("origin", "http://127.0.0.1:1")),
        (403, visit.without("host")),
        (403, named("rebound.example")),
        (403, named("127.0.0.1.example")),
        (403, named("192.0.2.1")),
    ] {
        assert_eq!(resolve(&refused).status, status, "{:?}", refused.headers);
    }
    assert_eq!(world.ok("pending")["count"], 1);
    for path in ["/", "/assets/main.js"] {
        assert_eq!((visit.get(path).status, visit.without("cookie").get(path).status), (200, 401));
        assert_eq!(named("rebound.example").get(path).status, 403);
    }
    let page = visit.get("/");
    let policy = page.header("content-security-policy");
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");

    // The near end of a tunnel.
    assert_eq!(resolve(&named("localhost:7")).json().text("result.gate.resolved_by"), "lead@host");
}

#[test]
fn a_bad_call_says_what_is_wrong() {
    let world = World::new();
    let visit = Visit::signed_in(&world);
    for (reply, words) in [
        (visit.call("host stop", json!({})), "does not offer"),
        (visit.call("pending", json!({"limit": "many"})), "limit: invalid type"),
        (visit.call("run-show", json!({"id": "run_none"})), "run_none"),
        (visit.send("POST /api/call", "{"), "EOF"),
    ] {
        assert!(reply.json().text("error.message").contains(words), "{}", reply.body);
    }
    assert_eq!(visit.get("/assets/..%2Fdashboard.json").status, 404);
}

#[test]
fn signing_out_and_stopping_outlast_a_restart() {
    let world = World::new();
    let (leaving, staying) = (Visit::signed_in(&world), Visit::signed_in(&world));
    let restart = || ["host stop", "host start"].map(|line| world.ok(line));
    leaving.send("POST /api/sign-out", "");
    restart();
    assert_eq!((leaving.status(), staying.status()), (401, 200));

    world.ok("dashboard --stop");
    restart();
    assert!(!world.home().join("dashboard.json").exists());
    assert_eq!(Visit::invited(&world, &format!("--listen {}", staying.address)).address, staying.address);
    assert_eq!(staying.status(), 401);
}

#[test]
fn a_port_that_is_taken_is_refused_and_one_that_was_lost_signs_everybody_out() {
    let world = World::new();
    let visit = Visit::signed_in(&world);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    assert!(
        world
            .refused("io_failed", format!("dashboard --no-open --listen {address}"))
            .text("message")
            .contains("in use")
    );
    assert_eq!(visit.status(), 200);

    world.ok("host stop");
    let _squatter = wait_for("the port", || TcpListener::bind(&visit.address).ok());
    let moved = Visit { address: Visit::invited(&world, "").address, ..visit };
    assert_eq!(moved.status(), 401);
}

#[test]
#[cfg(target_os = "linux")]
fn the_browser_is_started_on_a_file_so_that_no_command_line_has_the_link() {
    let world = World::new();
    world.script("bin/xdg-open", r#"echo "$1" >"$HOME/new"; mv "$HOME/new" "$HOME/opened""#);
    let url = world.ok("dashboard").text("url");
    let file = wait_for("the opener", || fs::read_to_string(world.path("host/opened")).ok());
    assert!(fs::read_to_string(file.trim()).unwrap().contains(&url));
}

#[test]
fn no_chat_or_terminal_gets_a_link() {
    let world = World::new();
    world.terminal("").refused("forbidden", "dashboard --no-open");

    // Without its variables, a restricted agent passes for a person until the relay looks.
    let bot = r#"env -i TOWLINE_HOME="$TOWLINE_HOME" "$TOWLINE_CLI_COMMAND" dashboard --stop 2>&1; exec cat"#;
    world
        .write("host/towline/config.toml", format!("[agents.bot]\ncommand = '{}'", world.script("bot", bot)));
    let chat = world.ok("chat start --agent bot").text("chat.address");
    crate::agents::shows(&world, &chat, "a restricted agent cannot open the dashboard");

    let unknown = Request::Dashboard(Json::new(&json!({"kind": "newer"})));
    let answer = client::request(&Home::open(&world.home()).unwrap(), &unknown, IfDown::Fail, &mut |_| None);
    assert!(matches!(answer, Ok(Response::Done(Err(_)))), "{answer:?}");
}

#[test]
#[ignore = "needs chromium and tests/install-browser"]
fn a_page_of_another_origin_can_neither_call_nor_frame_the_dashboard() {
    let (world, elsewhere) = (World::new(), World::new());
    world.new_run();
    let gate =
        world.ok(["gate-create", "--task", &world.new_task(""), "--question", "Ship?"]).text("gate.id");
    let mut browser = Browser::signed_in(&world);
    let (origin, key) = (browser.origin.clone(), browser.evaluate("localStorage['towline-key']"));
    assert_eq!(browser.evaluate("[document.cookie, location.hash]"), json!(["", ""]));

    // Another port of the same address, so the cookie goes with its requests. It is even given the key.
    browser.step(json!(["open", super::visuals::Bystander::start().url]));
    let body =
        json!(json!({"verb": "gate-resolve", "arguments": {"id": gate, "resolution": "yes"}}).to_string());
    let post = |options: &str| {
        format!(
            "fetch('{origin}/api/call', {{method: 'POST', credentials: 'include', body: {body}, {options}}})
                .then((reply) => reply.status, () => 'refused')"
        )
    };
    let keyed = format!("headers: {{'x-towline-key': {key}}}");
    assert_eq!(browser.evaluate(&post(&keyed)), "refused");
    assert_eq!(browser.evaluate(&post("mode: 'no-cors'")), "refused");
    let frame = format!("Object.assign(document.createElement('iframe'), {{src: '{origin}/', onload}})");
    browser.evaluate(&format!("new Promise((onload) => document.body.append({frame})).then(() => null)"));
    assert_eq!(browser.count("iframe | #app"), 0);
    assert_eq!(world.ok("pending")["count"], 1);

    // A second host's dashboard signs nobody out of the first.
    browser.step(json!(["open", elsewhere.ok("dashboard --no-open")["url"]]));
    browser.sees("main", "Nothing needs you");
    browser.go("overview");
    assert_eq!(browser.evaluate(&post(&keyed)), 200);
    assert_eq!(world.ok("pending")["count"], 0);

    browser.click("text=Sign out");
    browser.sees("h1", "not signed in");
    assert_eq!(browser.evaluate("fetch('/').then((reply) => reply.status)"), 401);
}

#[test]
#[ignore = "needs chromium and tests/install-browser"]
fn a_teammate_has_a_page_of_their_own_with_their_own_rights() {
    let world = World::new();
    world.listen();
    let ana = world.teammate("ana", "laptop", "");
    world.ok("run-create --objective Private");
    let run = world.ok("run-create --objective Shared").text("run.id");
    world.ok(["gate-create", "--task", &world.new_task(""), "--question", "Ship?", "--options", "yes,no"]);
    let mut browser = Browser::signed_in(&ana);
    browser.sees(".who", "lead@laptop");
    browser.sees("main", "No open runs");

    world.ok(["run-share", "--id", &run, "--with", "ana", "--role", "view"]);
    browser.click("button:text-is('yes')");
    browser.sees(".need .problem", "");
    assert_eq!((browser.count(".run"), world.ok("pending")["count"].clone()), (1, json!(1)));

    world.ok(["run-share", "--id", &run, "--with", "ana", "--role", "answer"]);
    browser.click("button:text-is('yes')");
    world.until("gate-list", "gates.0.resolved_by", "lead@laptop");
}
