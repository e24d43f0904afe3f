//! What the page says when it is late, cut off or out of touch.

use serde_json::json;
use towline_tests::processes::{self, Signal};
use towline_tests::{Fields, Shell, World, wait_until};

use super::{Engine, parrot};

fn ask(worker: &Shell, question: &str) -> String {
    worker
        .json(["ask", "--question", question, "--options", "80", "--timeout-ms", "1"])
        .result()
        .text("messageId")
}

fn a_draft_stays_and_whoever_answers_second_is_told_who_won(engine: Engine) {
    let world = World::new();
    let worker = world.worker("--spec Port");
    ask(&worker, "Which?");
    let (mut loser, mut winner) = (engine.signed_in(&world), Engine::Chromium.signed_in(&world.named("ana")));
    loser.fill(".need textarea", "8080, I think");
    ask(&worker, "Why?");
    loser.sees(".need", "Why?");
    loser.go("events");
    loser.sees("h1", "Events");
    loser.step(json!(["reload"]));
    loser.go(&format!("task/{}", worker.task));
    loser.holds(".need:has-text('Which?') textarea", "8080, I think");

    winner.click(".need:has-text('Which?') button:text-is('80')");
    loser.sees(".notice:has-text('8080, I think')", "already answered by ana@host");

    // The other answer comes while this one is on its way.
    loser.evaluate(
        "void (window.fetch = ((real) => (url, options) => options.body.includes('\"reply\"')
            ? new Promise((go) => (window.go = go)).then(() => real(url, options)) : real(url, options))(fetch))",
    );
    loser.submit(".need:has-text('Why?') textarea", "It is free");
    winner.submit(".need:has-text('Why?') textarea", "No reason");
    loser.loses(".need");
    loser.evaluate("go()");
    loser.sees(".notice.refused:has-text('It is free')", "already answered by ana@host: “No reason”");
    loser.go("runs");
    loser.click(".notice.refused button");
    loser.loses(".notice.refused");
    assert_eq!(loser.count(".notice"), 1);
}

fn a_frozen_host_is_out_of_touch_and_a_stopped_one_can_be_signed_out_of(engine: Engine) {
    let world = World::new();
    let mut browser = engine.signed_in(&world);
    browser.sees(".account", "live");
    let host = world.host_pid();
    processes::signal(host, Signal::STOP);
    browser.sees(".account", "out of touch");
    browser.sees(".banner", "Out of touch");
    processes::signal(host, Signal::CONT);
    browser.sees(".account", "live");

    world.ok("host stop");
    browser.click("text=Sign out");
    browser.sees("h1", "not signed in");
    assert_eq!(browser.evaluate("localStorage.getItem('towline-key')"), json!(null));
    world.ok("host start");
    let sessions = || std::fs::read_to_string(world.home().join("dashboard.json")).unwrap();
    wait_until("the server to forget it", || {
        sessions().parse::<serde_json::Value>().unwrap().list("browsers").is_empty()
    });
}

fn with_the_link_down_answers_and_steers_are_queued_and_then_applied_or_refused(engine: Engine) {
    let world = World::new();
    world.listen();
    let laptop = world.teammate("admin", "laptop", "");
    let (worker, (chat, _)) = (world.worker("--spec Port"), parrot(&world, ""));
    let [first, second] = ["Which?", "Why?"].map(|question| ask(&worker, question));
    let mut browser = engine.signed_in(&laptop);
    browser.sees(".need", "Why?");

    world.ok("host stop");
    browser.sees(".banner", "Out of touch");
    browser.submit(".need:has-text('Which?') textarea", "8080");
    browser.submit(".need:has-text('Why?') textarea", "Too late");
    browser.sees(".need:has-text('Why?')", "Your answer is queued");
    browser.go(&format!("session/{chat}"));
    for text in ["Use tabs", "Never mind"] {
        browser.submit(".console textarea", text);
        browser.sees(".notice.queued", text);
    }
    browser.click(".notice:has-text('Never mind') button:text-is('Cancel')");
    browser.step(json!(["reload"]));
    browser.sees(".notice.queued:has-text('8080')", "This machine keeps it");
    assert_eq!((browser.count(".notice.queued"), browser.count(".toast span")), (3, 0));

    let relay = laptop.relay_pid();
    processes::signal(relay, Signal::STOP);
    world.ok(["reply", "--id", &second, "--body", "Because"]);
    processes::signal(relay, Signal::CONT);
    browser.sees(".notice.applied", "8080");
    browser.sees(".notice.refused:has-text('Too late')", "already answered by lead@host: “Because”");
    browser.sees(".notice.applied", "Use tabs");
    browser.sees(".assistant", "Use tabs");
    assert_eq!((browser.count(".assistant"), browser.count(".user:has-text('Never mind')")), (2, 0));
    assert_eq!(worker.plain(["ask", "--resume", &first]).trim(), "8080");
}

in_each_browser! {
    a_draft_stays_and_whoever_answers_second_is_told_who_won,
    a_frozen_host_is_out_of_touch_and_a_stopped_one_can_be_signed_out_of,
    with_the_link_down_answers_and_steers_are_queued_and_then_applied_or_refused,
}
