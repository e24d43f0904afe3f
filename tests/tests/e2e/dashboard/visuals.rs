//! Pages that agents write: the reader's refusals, and the frame that shows them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::json;
use towline_proto::limits;
use towline_tests::{Fields, World, wait_until};

use super::browser::Browser;
use super::{Engine, parrot};

/// The document of the visual with this title.
fn inside(title: &str) -> String {
    format!("iframe[title={title}] | iframe | ")
}

/// Firefox cannot keep a visual off the network, so there none is shown unasked.
fn reveal(browser: &mut Browser, engine: Engine, title: &str) {
    if engine == Engine::Firefox {
        let visual = format!(".visual:has(strong:text-is('{title}'))");
        browser.sees(&visual, "cannot keep a visual off the network");
        assert_eq!(browser.count(&format!("{visual} iframe")), 0);
        browser.click(&format!("{visual} button"));
    }
}

/// A web server on another port of loopback, which answers with a blank page.
pub(super) struct Bystander {
    pub(super) url: String,
    /// The first line of each request.
    requests: Receiver<String>,
}

impl Bystander {
    pub(super) fn start() -> Self {
        let (listener, (heard, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for (stream, heard) in listener.incoming().flatten().zip(std::iter::repeat(heard)) {
                thread::spawn(move || {
                    let head = BufReader::new(&stream).lines().map_while(Result::ok);
                    let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
                    let _ = head.first().map(|line| heard.send(line.clone()));
                    let _ = (&stream).write_all(b"HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n<body>");
                });
            }
        });
        Self { url, requests }
    }
}

#[test]
fn the_reader_takes_only_a_text_file_by_its_bare_name() {
    let world = World::new();
    let machine = world.add_machine("box");
    let (chat, scratch) = parrot(&world, "--on box");
    let read = |file: &str| world.json(["chat", "visual", &chat, file]);
    let secret = world.write("secret.html", "secret");
    fs::write(scratch.join("full.html"), "x".repeat(limits::VISUAL)).unwrap();
    fs::write(scratch.join("over.html"), "x".repeat(limits::VISUAL + 1)).unwrap();
    fs::write(scratch.join("latin.html"), b"caf\xe9").unwrap();
    fs::write(scratch.join("nul.html"), "a\0b").unwrap();
    fs::create_dir(scratch.join("folder.html")).unwrap();
    symlink(&secret, scratch.join("link.html")).unwrap();
    world.inside(&scratch).sh("mkfifo pipe.html").exits(0);

    assert_eq!(read("full.html").exits(0).result().text("html").len(), limits::VISUAL);
    for (file, why) in [
        ("over", "512 KiB"),
        ("latin", "not UTF-8"),
        ("nul", "not UTF-8"),
        ("folder", "file"),
        ("pipe", "file"),
        ("link", "symbolic link"),
        ("missing", "no such file"),
    ] {
        let refusal = read(&format!("{file}.html")).refusal("visual_unavailable");
        assert!(refusal.text("message").contains(why), "{refusal}");
    }
    for path in [&secret, "../x.html", "a/b.html", "a\\b.html", "c:x.html", ".html", "config.toml", ""] {
        read(path).refusal("invalid_argument");
    }

    let (own, _) = parrot(&world, "");
    world.refused("visual_unavailable", ["chat", "visual", &own, "full.html"]);
    assert_eq!(machine.json(["chat", "visual", &own, "full.html"]).exits(1).document()["ok"], false);

    fs::remove_dir_all(&scratch).and_then(|()| symlink(world.root(), &scratch)).unwrap();
    read("secret.html").refusal("visual_unavailable");
}

#[test]
fn a_file_that_is_swapped_for_a_link_meanwhile_is_never_followed() {
    let world = World::new();
    let (chat, scratch) = parrot(&world, "");
    let (secret, done) = (world.write("secret.html", "secret"), AtomicBool::new(false));
    let [draft, page] = ["draft", "page.html"].map(|name| scratch.join(name));
    let mut seen = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                fs::write(&draft, "own").and_then(|()| fs::rename(&draft, &page)).unwrap();
                symlink(&secret, &draft).and_then(|()| fs::rename(&draft, &page)).unwrap();
            }
        });
        let reading = scope.spawn(|| {
            wait_until("reads of both kinds", || {
                seen.push(
                    world.json(["chat", "visual", &chat, "page.html"]).document()["result"]["html"].take(),
                );
                seen.len() >= 30 && seen.contains(&json!("own")) && seen.contains(&json!(null))
            })
        });
        let read = reading.join();
        done.store(true, Ordering::Relaxed);
        read.unwrap();
    });
    assert!(!seen.contains(&json!("secret")));
}

fn a_remote_chats_visual_is_drawn_in_its_transcript(engine: Engine) {
    let world = World::new();
    let machine = world.add_machine("box");
    let (chat, scratch) = parrot(&world, "--on box");
    assert!(scratch.starts_with(machine.home()));
    let page = r#"<body style="margin: 0"><svg width="90" height="300"><rect width="90" height="300" fill="teal"/></svg>
        <button onclick="this.textContent = 6 * 7">Count</button>"#;
    fs::write(scratch.join("chart.html"), page).unwrap();
    let mut browser = engine.signed_in(&world);
    browser.go(&format!("session/{chat}"));
    let say = |text: &str| world.ok(["chat", "send", &chat, "--text", text]);

    say(
        "Here:\n::towline-visual{file=\"chart.html\" title=\"Chart\"}\n```\n::towline-visual{file=\"fenced.html\"}\n```",
    );
    reveal(&mut browser, engine, "Chart");
    browser.sees(&(inside("Chart") + "rect"), "");
    wait_until("the frame to fit", || {
        browser.evaluate("document.querySelector('iframe').offsetHeight >= 300") == true
    });
    browser.click(&(inside("Chart") + "button"));
    browser.sees(".assistant pre", "fenced.html");

    say("::orca-visual{file=\"gone.html\"}");
    browser.sees(".visual:has-text('gone.html')", "Visual unavailable");
    // A new turn has not reloaded it.
    browser.sees(&(inside("Chart") + "button"), "42");
    assert_eq!(browser.count(".visual"), 2);

    let sized = |height: &str| format!("<body style='margin: 0'><div style='{height}'>Drawn</div>");
    for (title, page, heights) in [
        ("Whole", sized("height: 100vh"), 400..=720),
        ("Half", sized("height: 50vh"), 400..=720),
        ("Fixed", sized("position: fixed; inset: 0"), 400..=720),
        ("Small", sized("height: 60px"), 60..=60),
    ] {
        // It waits some frames, so that the frame's first height cannot pass for its last.
        let counter =
            "<script>let n = 0; setInterval(() => document.body.dataset.settled = ++n > 5, 100)</script>";
        fs::write(scratch.join(format!("{title}.html")), page + counter).unwrap();
        say(&format!("::towline-visual{{file='{title}.html' title='{title}'}}"));
        reveal(&mut browser, engine, title);
        browser.sees(&(inside(title) + "[data-settled=true] div"), "Drawn");
        let height = format!("document.querySelector('iframe[title={title}]').offsetHeight");
        wait_until(title, || heights.contains(&browser.evaluate(&height).as_u64().unwrap()));
    }
}

fn a_hostile_visual_gets_no_secret_and_reaches_nothing(engine: Engine) {
    let world = World::new();
    world.add_machine("box");
    world.new_run();
    let gate =
        world.ok(["gate-create", "--task", &world.new_task(""), "--question", "Ship?"]).text("gate.id");
    let (chat, scratch) = parrot(&world, "--on box");
    let (bystander, stun) = (Bystander::start(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let mut browser = engine.signed_in(&world);
    // It is even told the key.
    let known = json!({
        "dashboard": browser.origin, "key": browser.evaluate("localStorage['towline-key']"), "gate": gate,
        "outside": bystander.url, "stun": format!("stun:{}", stun.local_addr().unwrap()),
    });
    let hostile =
        format!("<body><script type=module>const known = {known};\n{}</script>", include_str!("hostile.js"));
    fs::write(scratch.join("hostile.html"), hostile).unwrap();
    let leaving =
        format!("<button onclick=\"location = '{}/left'; this.remove()\">Leave</button>", bystander.url);
    fs::write(scratch.join("leaving.html"), leaving).unwrap();
    let reply = "::towline-visual{file='hostile.html' title='Hostile'}\n::towline-visual{file='leaving.html' title='Leaving'}";
    world.ok(["chat", "send", &chat, "--text", reply]);

    browser.go(&format!("session/{chat}"));
    reveal(&mut browser, engine, "Hostile");
    browser.click(&(inside("Hostile") + "button:text-is('Try')"));
    let outcomes = browser.step(json!(["text", inside("Hostile") + "output"]));
    let refused = ["cookie", "storage", "page", "call", "fetch", "socket", "image", "script", "popup", "top"];
    assert_eq!(outcomes, refused.map(|attempt| format!("{attempt} refused")).join(", "));
    reveal(&mut browser, engine, "Leaving");
    browser.click(&(inside("Leaving") + "button"));
    browser.loses(&(inside("Leaving") + "button:text-is('Leave')"));

    if engine == Engine::Chromium {
        browser.step(json!([
            "clickOrCrashes",
            inside("Hostile") + "button:text-is('Dial')",
            inside("Hostile") + "footer"
        ]));
    }
    browser.sees(".console", "Hostile");
    assert_eq!(world.ok("pending")["count"], 1);
    // The server is in a browser's reach, and this is the first that it hears.
    engine.signed_in(&world).step(json!(["open", format!("{}/control", bystander.url)]));
    assert_eq!(bystander.requests.recv().unwrap(), "GET /control HTTP/1.1");
    stun.set_nonblocking(true).unwrap();
    assert!(stun.recv(&mut [0; 64]).is_err(), "WebRTC got out");
}

in_each_browser! {
    a_remote_chats_visual_is_drawn_in_its_transcript,
    a_hostile_visual_gets_no_secret_and_reaches_nothing,
}
