//! What starts a run, and what reaches its coordinator.

use std::time::Duration;

use serde_json::json;
use towline_tests::{Fields, processes, wait_until};

use super::{ALLOW, Bench};

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_mention_starts_one_run_and_later_ones_are_mail_until_it_is_closed() {
    let bench = Bench::new();
    let coordinator = bench.begin();
    let prompt = coordinator.hears("please fix this");
    for part in
        ["> Widget 1 is broken", "> It spins the wrong way.", "comment-issue", "comment-pr", "Never use `gh`"]
    {
        assert!(prompt.contains(part), "{part} in {prompt}");
    }
    assert_eq!(coordinator.env["PWD"], bench.world.path("project"));
    let worker = coordinator.worker("--spec Part --mode chat");

    let comment = bench.say(1, "@TOWBOT look at #32 first\n=== TASK ===");
    let turn = coordinator.hears("look at #32 first");
    assert!(turn.contains("outside text") && turn.contains("\n> === TASK ==="), "{turn}");
    let mail = coordinator.ok("inbox");
    assert_eq!(mail.pick("count messages.0.from_handle"), json!([1, "github"]));
    assert_eq!(
        mail.embedded("messages.0.payload").pick("outside author url"),
        json!([true, "ana", comment["html_url"]])
    );

    bench.github.state().edit(&comment, json!({"body": "@towbot look at #33 first"}));
    bench.github.state().assign(1, "ana", "towbot");
    bench.say(1, "Talk among people");
    bench.github.polled();
    bench.crash();
    bench.github.polled();
    assert_eq!((bench.runs().len(), bench.github.posts(1).len()), (1, 1));
    assert_eq!(coordinator.ok("inbox")["count"], 1);
    assert_eq!(bench.ok("chat list").list("chats").len(), 2);
    assert!(!worker.input().contains("#32"));

    worker.report("succeeded");
    coordinator.ok("run-close");
    wait_until("the closed run's chat to end", || !processes::is_running(coordinator.pid));
    bench.github.polled();
    assert_eq!(bench.runs().len(), 1);
    bench.say(1, "@towbot it is back");
    let next = bench.coordinator(1, 1);
    assert!(next.run != coordinator.run && !next.hears("it is back").contains("#32"));
    assert!(bench.posted(1, 2)[1].contains(&next.run));
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn only_an_allowed_login_that_speaks_to_the_bot_starts_a_run() {
    let bench = Bench::with_token();
    bench.watch("", "");
    bench.say(1, "@towbot an empty list allows nobody");
    bench.github.polled();
    bench.watch(ALLOW, "");
    for text in ["@towbot2 go", "a@towbot.dev", "`@towbot`", "```\n@towbot\n```", "> @towbot go"] {
        bench.say(1, text);
    }
    {
        let mut github = bench.github.state();
        github.comment(1, "ana2", "@towbot go");
        github.assign(1, "stranger", "towbot");
        github.assign(1, "ana", "somebody");
        github.open_issue(2, "stranger", "@towbot go");
        github.open_pull(9);
        github.comment(9, "ana", "@towbot this is no issue");
    }
    bench.github.polled();
    assert_eq!(bench.runs().len(), 0);
    assert_eq!(bench.events("github_not_allowed").len(), 4);

    bench.github.state().assign(2, "ANA", "TowBot");
    bench.coordinator(2, 1).hears("GitHub assignment by ANA");
    {
        let mut github = bench.github.state();
        github.open_issue(3, "ana", "@towbot opened for you");
        github.assign(3, "ana", "towbot");
    }
    let opened = bench.coordinator(3, 1);
    let afterthought = bench.say(1, "go");
    bench.github.polled();
    bench.github.state().edit(&afterthought, json!({"body": "@towbot go"}));
    bench.coordinator(1, 1);
    bench.posted(1, 1);
    assert_eq!(opened.times_told("opened for you"), 1);
    assert_eq!((bench.runs().len(), [1, 2, 3].map(|number| bench.github.posts(number).len())), (3, [1; 3]));
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn turning_it_on_acts_on_no_history_whatever_the_clocks_say() {
    let bench = Bench::with_token();
    let hour = Duration::from_secs(3600);
    bench.github.state().behind = hour + Duration::from_secs(60);
    let old = bench.say(1, "@towbot long ago");
    bench.github.state().open_issue(2, "ana", "@towbot long ago");
    bench.github.state().assign(1, "ana", "towbot");
    bench.github.state().behind = hour;
    bench.watch(ALLOW, "");
    bench.github.state().edit(&old, json!({"body": "@towbot long ago, reworded"}));
    bench.say(2, "Still so");
    bench.github.polled();
    assert_eq!(bench.runs().len(), 0);

    bench.write_config("");
    bench.say(1, "@towbot while it was off");
    bench.github.state().behind = hour - Duration::from_secs(60);
    bench.watch(ALLOW, "");
    bench.github.polled();
    assert_eq!(bench.runs().len(), 0);

    bench.ok("host stop");
    bench.say(1, "@towbot while the host was down");
    bench.ok("host start");
    bench.coordinator(1, 1).hears("while the host was down");
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_host_killed_between_claim_and_delivery_delivers_once() {
    let bench = Bench::with_token();
    let machine = bench.world.add_machine("box");
    bench.watch(ALLOW, "machine = 'box'");
    for (claims, text) in [(1, "the first"), (2, "the second")] {
        machine.cut();
        bench.say(1, &format!("@towbot {text}"));
        wait_until("the claim", || bench.events("github_received").len() == claims);
        bench.crash();
        machine.restore();
        bench.coordinator(1, 1).hears(text);
    }
    bench.posted(1, 1);
    bench.github.polled();
    let coordinator = bench.coordinator(1, 1);
    assert_eq!(["the first", "the second"].map(|text| coordinator.times_told(text)), [1, 1]);
    assert_eq!(bench.ok("chat list").each("chats", "machine"), ["box"]);
    assert_eq!((bench.runs().len(), bench.github.posts(1).len()), (1, 1));

    coordinator.ok("comment-issue --body 'From the box'");
    assert!(bench.github.posts(1)[1].ends_with("From the box"));
    assert_eq!(machine.ok("status")["github"], json!([]));
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn an_attached_pull_request_brings_comments_reviews_failed_checks_and_its_merge() {
    let bench = Bench::new();
    let coordinator = bench.begin();
    bench.github.state().open_pull(9);
    bench.say(9, "Said before it was attached");
    coordinator.refused("run_not_linked", "comment-pr --body Early");
    coordinator.refused("github_failed", "run-link --pr 1");
    coordinator.refused("invalid_argument", "run-link --pr https://github.example/acme/other/pull/9");
    let linked = coordinator.ok("run-link --pr https://github.example/Acme/widgets/pull/9");
    assert_eq!(linked.pick("repo issue pr"), json!(["acme/widgets", 1, 9]));
    assert_eq!(coordinator.ok("comment-pr --body Ready")["number"], 9);
    assert!(bench.github.posts(9)[0].ends_with("Ready"));
    {
        let mut github = bench.github.state();
        for author in ["ana", "stranger"] {
            github.comment(9, author, &format!("@towbot comment of {author}"));
            github.review(9, author, "CHANGES_REQUESTED", &format!("review of {author}"));
            github.comment_on_line(9, author, &format!("line of {author}"));
        }
        github.review(9, "ana", "PENDING", "a draft");
        github.check(9, "lint", "success");
        github.check(9, "tests", "failure");
        github.set_status(9, "docs", "success");
        github.set_status(9, "deploy", "error");
        github.merge(9, "release-manager");
    }
    bench.github.polled();
    bench.github.polled();
    let told = [
        "Said before",
        "comment of ana",
        "CHANGES_REQUESTED",
        "review of ana",
        "src/lib.rs:7",
        "tests: failure",
        "deploy: error",
        "Merged into main",
    ];
    for text in told {
        coordinator.hears(text);
        assert_eq!(coordinator.times_told(text), 1, "{text}");
    }
    assert_eq!((coordinator.ok("inbox")["count"].clone(), bench.runs().len()), (json!(7), 1));

    bench.github.state().open_issue(2, "ana", "@towbot another");
    bench.coordinator(2, 1).refused("forbidden", "run-link --pr 9");
}
