//! Comments for a run whose coordinator has ended.

use std::fs;

use serde_json::json;
use towline_tests::{Fields, wait_until};

use super::{AGENT, ALLOW, Bench};

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_coordinator_is_revived_within_the_budget_and_then_the_comment_is_kept() {
    let bench = Bench::with_token();
    bench.watch(&format!("{ALLOW}\nrevivals = 1"), "");
    let first = bench.begin();
    let task = first.new_task("--task-title 'Turn it round'");
    bench.end(&first);
    bench.github.polled();
    assert_eq!(bench.events("github_revived").len(), 0);

    bench.say(1, "@towbot are you there");
    let second = bench.coordinator(1, 2);
    let prompt = second.hears("are you there");
    for part in [&format!("Task {task} is ready: Turn it round"), "please fix this", "It spins the wrong way"]
    {
        assert!(prompt.contains(part), "{part} in {prompt}");
    }
    assert!(second.run == first.run && second.address != first.address);
    second.ok("comment-issue --body 'I am'");
    bench.end(&second);

    let comment = bench.say(1, "@towbot and now");
    bench.until("pending", "count", 1);
    bench.crash();
    bench.github.polled();
    let held = bench.ok("pending").at("comments.0").clone();
    assert_eq!(held.pick("body author url"), json!(["@towbot and now", "ana", comment["html_url"]]));
    assert!(held.text("reason").contains("budget") && bench.plain("pending").contains("@towbot and now"));
    assert_eq!((bench.events("github_held").len(), bench.events("github_revived").len()), (1, 1));
    assert_eq!(bench.world.add_machine("box").ok("pending")["count"], 0);

    bench.ok(["run-use", "--id", &first.run]);
    assert!(bench.take_mail()[0].text("body").ends_with("@towbot and now"));
    assert_eq!(bench.ok("pending")["count"], 0);
    assert_eq!(bench.github.posts(1).len(), 2);
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_run_that_waits_on_a_person_keeps_the_comment_until_they_answer() {
    let bench = Bench::new();
    let first = bench.begin();
    let gate =
        first.ok(["gate-create", "--task", &first.new_task(""), "--question", "Ship?"]).text("gate.id");
    bench.end(&first);
    bench.say(1, "@towbot any news");
    assert!(bench.until("pending", "count", 2).text("comments.0.reason").contains(&gate));
    assert_eq!((bench.events("github_held").len(), bench.events("github_revived").len()), (1, 0));

    bench.ok(["gate-resolve", "--id", &gate, "--resolution", "yes"]);
    bench.coordinator(1, 2).hears("any news");
    assert_eq!(bench.ok("pending")["count"], 0);
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn mail_that_its_coordinator_never_took_in_goes_to_the_next() {
    let bench = Bench::with_token();
    let machine = bench.world.add_machine("box");
    bench.watch(ALLOW, "machine = 'box'");
    let first = bench.begin();
    first.hears("please fix this");
    machine.cut();
    towline_tests::processes::kill(first.pid);
    bench.say(1, "@towbot into the void");
    wait_until("the claim", || bench.events("github_received").len() == 2);
    machine.restore();
    let second = bench.coordinator(1, 2);
    second.hears("into the void");
    bench.github.polled();
    assert_eq!(second.times_told("into the void"), 1);
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn starts_that_fail_cost_no_revival_up_to_a_cap() {
    let bench = Bench::with_token();
    bench.watch(&format!("{ALLOW}\nrevivals = 1"), "");
    let break_it = || fs::remove_file(bench.world.path("agent")).unwrap();
    break_it();
    bench.say(1, "@towbot please fix this");
    wait_until("more failures than revivals", || bench.events("github_start_failed").len() >= 3);
    bench.world.script("agent", AGENT);
    let first = bench.coordinator(1, 4);
    first.hears("please fix this");
    bench.end(&first);

    break_it();
    bench.say(1, "@towbot again");
    let reason = bench.until("pending", "count", 1).text("comments.0.reason");
    assert!(reason.starts_with("10 starts") && reason.contains("not found"), "{reason}");
    bench.github.polled();
    assert_eq!((bench.events("github_start_failed").len(), bench.github.posts(1).len()), (10, 1));

    bench.ok(["reset", "--all", "--run", &first.run, "--yes"]);
    assert_eq!(bench.ok("pending")["count"], 0);
    bench.github.polled();
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_mention_waits_while_the_config_names_no_usable_machine() {
    let bench = Bench::new();
    bench.configure(ALLOW, "machine = 'box'");
    bench.say(1, "@towbot please fix this");
    assert!(bench.until("status", "github.0.state", "failing").text("github.0.lastError").contains("box"));
    bench.github.polled();
    assert_eq!(bench.runs().len(), 0);
    bench.world.add_machine("box");
    bench.coordinator(1, 1).hears("please fix this");
}

#[test]
#[ignore = "needs tests/install-openapi, chromium and tests/install-browser"]
fn a_comment_that_no_coordinator_has_is_answered_from_the_dashboard() {
    let bench = Bench::with_token();
    bench.watch(&format!("{ALLOW}\nrevivals = 0"), "");
    bench.end(&bench.begin());
    let mut browser = crate::dashboard::Engine::Chromium.signed_in(&bench);
    bench.say(1, "@towbot any <b>news</b>");
    browser.sees("[aria-label=Comment]", "any <b>news</b>");
    browser.submit(".need textarea", "Tomorrow");
    browser.loses(".need");
    assert!(format!("{:?}", bench.posted(1, 2)).contains("Tomorrow"));
}
