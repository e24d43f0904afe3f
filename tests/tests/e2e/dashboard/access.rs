//! Who gets in.

use std::fs;
use std::net::TcpListener;

use serde_json::json;
use towline_proto::codec::Json;
use towline_proto::local::{Request, Response};
use towline_relay::Home;
use towline_relay::client::{self, IfDown};
use towline_tests::{Fields, Receiver, World, processes, wait_for, wait_until};

use super::{Engine, Visit};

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

fn a_page_of_another_origin_can_neither_call_nor_frame_the_dashboard(engine: Engine) {
    let (world, elsewhere) = (World::new(), World::new());
    world.new_run();
    let gate =
        world.ok(["gate-create", "--task", &world.new_task(""), "--question", "Ship?"]).text("gate.id");
    let mut browser = engine.signed_in(&world);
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
    wait_until("the server to know", || browser.evaluate("fetch('/').then((reply) => reply.status)") == 401);
}

fn a_teammate_has_a_page_of_their_own_with_their_own_rights(engine: Engine) {
    let world = World::new();
    world.listen();
    let ana = world.teammate("ana", "laptop", "");
    world.ok("run-create --objective Private");
    let run = world.ok("run-create --objective Shared").text("run.id");
    world.ok(["gate-create", "--task", &world.new_task(""), "--question", "Ship?", "--options", "yes,no"]);
    let worker = world.worker("--spec 'Seen by all'");
    worker.ok("send --type escalation --subject Mail");
    world.ok(["terminal", "send", "--terminal", &worker.address, "--text", "Seen by all", "--enter"]);
    let mut browser = engine.signed_in(&ana);
    browser.sees(".who", "lead@laptop");
    browser.sees("main", "No open runs");

    world.ok(["run-share", "--id", &run, "--with", "ana", "--role", "view"]);
    browser.sees("[aria-label='Waits for others']", "Ship?");
    browser.sees(".run", "Shared");
    assert_eq!((browser.count(".run"), browser.count(".count, .need :is(button, textarea)")), (1, 0));
    for (view, shown) in [
        (format!("run/{run}"), "Ship?"),
        (format!("task/{}", worker.task), "Attempt 1"),
        (format!("task/{}/transcript", worker.task), "Seen by all"),
        (format!("worker/{}", worker.dispatch), "Seen by all"),
    ] {
        browser.go(&view);
        browser.sees("main", shown);
        assert_eq!(browser.count("main :is(button, textarea, iframe, .escalation, .problem)"), 0, "{view}");
    }
    assert_eq!(ana.ok("events --refused").list("events").len(), 0);
    browser.go("overview");

    world.ok(["run-share", "--id", &run, "--with", "ana", "--role", "answer"]);
    browser.click("button:text-is('yes')");
    world.until("gate-list", "gates.0.resolved_by", "lead@laptop");
}

fn an_alerts_link_leads_to_its_task_even_from_another_site(engine: Engine) {
    let (world, server) = (World::new(), Receiver::start());
    let mut browser = engine.signed_in(&world);
    let target = |name: &str, rest: &str| {
        format!("[[notify]]\nkind = 'ntfy'\nurl = '{}/{name}'\n{rest}\n", server.url)
    };
    world.write(
        "host/towline/config.toml",
        target("own", "") + &target("far", "dashboard = 'http://192.0.2.1:7420/'"),
    );
    let worker = world.worker("--spec 'Pick a port'");
    let _asking = worker.spawn("ask --question Which?");

    let [own, far] = ["/own", "/far"].map(|path| server.first(path));
    let link = &own.headers["x-click"];
    assert!(own.body.ends_with(&format!("\n{link}")), "{}", own.body);
    assert_eq!(far.headers["x-click"], format!("http://192.0.2.1:7420/task/{}", worker.task));
    // A page with no origin is another site, from which the cookie is not sent.
    browser.step(json!(["open", format!("data:text/html,<a href='{link}'>Open</a>")]));
    browser.click("a");
    browser.sees("h1", "Pick a port");
    browser.sees(".need", "Which?");
}

in_each_browser! {
    an_alerts_link_leads_to_its_task_even_from_another_site,
    a_page_of_another_origin_can_neither_call_nor_frame_the_dashboard,
    a_teammate_has_a_page_of_their_own_with_their_own_rights,
}
