//! Comments that the coordinator posts.

use serde_json::json;
use towline_tests::github::{Github, Hitch, TOKEN};
use towline_tests::{Fields, with_agents};

use super::{ALLOW, Bench, config};

#[test]
#[ignore = "needs tests/install-openapi"]
fn only_the_coordinator_of_an_issues_run_comments_and_it_never_hears_itself() {
    let bench = Bench::new();
    // As with `gh auth token`, the posts are an allowed person's.
    bench.github.state().poster = "ana".into();
    let coordinator = bench.begin();
    let text = "@towbot says `$(id)` \"é\"\n```\nunclosed";
    let call = ["comment-issue", "--body", text, "--retry-request", "key --> 1"];
    let reply = coordinator.ok(call);
    assert_eq!(reply.pick("state number"), json!(["posted", 1]));
    assert_eq!(coordinator.ok(call)["url"], reply["url"]);
    let post = bench.github.posts(1).remove(1);
    let (marker, shown) = post.split_once(" -->\n\n").unwrap();
    assert!(marker.starts_with("<!-- towline request=key%20--%3E%201 ") && shown == text, "{post}");

    let worker = coordinator.worker("--spec Part");
    for verb in ["comment-issue --body x", "comment-pr --body x", "run-link --pr 9"] {
        worker.refused("forbidden", verb);
        bench.named("nobody").refused("run_required", verb);
        bench.new_run();
        bench.refused(if verb.starts_with("run-link") { "repo_not_found" } else { "run_not_linked" }, verb);
    }
    coordinator.refused("invalid_argument", "comment-issue --body ' '");
    let long = |length| coordinator.with_stdin("é".repeat(length)).json("comment-issue --body-file -");
    assert!(long(65_500).refusal("invalid_argument").text("message").contains("65536"));
    long(65_400).exits(0);

    bench.say(1, &format!("> {}\n\n@towbot thanks", post.replace('\n', "\n> ")));
    coordinator.hears("thanks");
    bench.github.polled();
    assert_eq!((bench.events("github_received").len(), bench.github.posts(1).len()), (2, 3));
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_host_killed_between_post_and_receipt_posts_once() {
    let bench = Bench::new();
    let coordinator = bench.begin();
    bench.github.state().hitch = Some(Hitch::Stall);
    let call = "comment-issue --body Once --retry-request once";
    let cut_off = coordinator.spawn_json(call);
    bench.posted(1, 2);
    bench.crash();
    cut_off.finish().refusal("operation_unknown");
    assert!(coordinator.ok(call).text("url").contains("issue-comment"));
    assert_eq!((bench.github.posts(1).len(), bench.events("github_posted").len()), (2, 2));
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_post_whose_answer_is_lost_or_times_out_is_not_made_again() {
    let bench = Bench::new();
    let coordinator = bench.begin();
    bench.github.state().hitch = Some(Hitch::HangUp);
    coordinator.ok("comment-issue --body Lost");
    bench.until("status", "github.0.waitingPosts", 0);
    bench.github.state().hitch = Some(Hitch::Stall);
    assert_eq!(coordinator.ok("comment-issue --body Late").pick("state url"), json!(["waiting", null]));
    bench.until("status", "github.0.waitingPosts", 0);
    assert_eq!((bench.github.posts(1).len(), bench.events("github_posted").len()), (3, 3));
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_post_that_github_refuses_comes_back_and_blocks_no_other() {
    let bench = Bench::new();
    let issue = bench.github.state().open_issue(2, "ana", "@towbot go");
    let coordinator = bench.coordinator(2, 1);
    bench.posted(2, 1);
    bench.github.state().edit(&issue, json!({"locked": true}));
    assert!(
        coordinator.refused("github_failed", "comment-issue --body x").text("message").contains("locked")
    );

    bench.github.state().token = "another".into();
    assert_eq!(coordinator.ok("comment-issue --body 'Kept for later'")["state"], "waiting");
    bench.github.state().token = TOKEN.into();
    assert!(coordinator.hears("was not posted").contains("Kept for later"));
    bench.begin();
}

#[test]
#[ignore = "needs tests/install-agents and tests/install-openapi"]
fn a_real_agent_answers_a_mention_by_mcp_and_a_later_one_by_the_command() {
    with_agents(|agents| {
        let github = Github::start();
        github.state().open_issue(1, "reporter", "It spins the wrong way.");
        let repo = format!("agent = 'claude'\npath = '{}'", agents.cwd.display());
        agents.write_profile("host");
        let lead = agents.with("GH_ENTERPRISE_TOKEN", TOKEN);
        lead.ok("host start");
        agents.write("host/towline/config.toml", config(&github, ALLOW, &repo));
        lead.until("status", "github.0.state", "watching");
        let answers = [
            (r#"CALL«comment_issue {"body": "On it"}»"#, "On it"),
            ("RUN«towline comment-issue --body Fixed»", "Fixed"),
        ];
        for (script, answer) in answers {
            github.state().comment(1, "ana", &format!("@towbot {script}"));
            towline_tests::wait_until(answer, || github.posts(1).iter().any(|post| post.ends_with(answer)));
        }
        agents.model.hears("It spins the wrong way.");
        assert_eq!(github.posts(1).len(), 3);
    });
}
