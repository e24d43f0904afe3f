//! GitHub's rules for clients, its refusals, and the token.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::time::Duration;

use serde_json::json;
use towline_tests::github::{Limit, TOKEN, faults};
use towline_tests::{Fields, processes, wait_until};

use super::{ALLOW, Bench, config};

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_burst_of_several_pages_loses_none_and_quiet_polls_are_conditional() {
    let bench = Bench::new();
    let coordinator = bench.begin();
    {
        let mut github = bench.github.state();
        (0..230).for_each(|number| drop(github.comment(1, "ana", &format!("@towbot [{number}]"))));
        github.open_issue(2, "reporter", "");
        github.assign(2, "ana", "towbot");
        (0..120).for_each(|_| github.assign(1, "ana", "somebody"));
    }
    coordinator.hears("[229]");
    bench.coordinator(2, 1);
    bench.posted(2, 1);
    let all = coordinator.turns().concat();
    let places = (0..230).map(|number| all.find(&format!("[{number}]")).expect("every comment"));
    assert!(places.is_sorted() && all.matches("towbot [").count() == 230);

    (0..2).for_each(|_| bench.github.polled());
    let before = bench.github.state().exchanges.len();
    bench.github.polled();
    assert!(bench.github.state().exchanges[before..].iter().all(|exchange| exchange.status == 304));
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_comment_that_is_listed_late_is_still_found() {
    let bench = Bench::with_token();
    let minutes = |count: u64| Duration::from_secs(60 * count);
    bench.github.state().behind = minutes(30);
    bench.watch(ALLOW, "");
    bench.github.state().behind = minutes(0);
    let coordinator = bench.begin();
    bench.github.polled();
    {
        let mut github = bench.github.state();
        for (age, text) in [(20, "@towbot before the overlap"), (2, "@towbot within it")] {
            github.behind = minutes(age);
            github.comment(1, "ana", text);
        }
        github.behind = minutes(0);
    }
    coordinator.hears("within it");
    assert_eq!(coordinator.times_told("before the overlap"), 0, "`since` has not moved on");
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn rate_limits_are_waited_out_and_posts_are_a_second_apart() {
    let bench = Bench::new();
    for limit in [Limit::RetryAfter(4), Limit::Reset(4)] {
        let before = {
            let mut github = bench.github.state();
            github.limit = Some(limit);
            github.exchanges.len()
        };
        wait_until("the next request", || bench.github.state().exchanges.len() > before + 1);
        let seen = bench.github.state().exchanges[before..].to_vec();
        assert!(seen[0].status >= 400 && seen[1].at - seen[0].at >= Duration::from_secs(4));
    }
    let coordinator = bench.begin();
    let calls = ["a", "b", "c"].map(|text| coordinator.spawn_json(["comment-issue", "--body", text]));
    calls.into_iter().for_each(|call| drop(call.finish().exits(0)));
    bench.posted(1, 4);
    let times = Vec::from_iter(
        bench.github.state().exchanges.iter().filter(|one| one.status == 201).map(|one| one.at),
    );
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)));

    bench.github.state().limit = Some(Limit::RetryAfter(600));
    assert!(
        bench.until("status", "github.0.state", "failing").text("github.0.lastError").contains("rate limit")
    );
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_bad_token_or_a_lost_repository_shows_in_status_and_harms_nothing_else() {
    let bench = Bench::with_token();
    bench.watch(ALLOW, "[[github.repos]]\nname = 'acme/zapped'\nagent = 'bot'\npath = '/'");
    assert!(bench.until("status", "github.1.state", "failing").text("github.1.lastError").contains("404"));
    let coordinator = bench.begin();
    for (token, lost, cause) in [("another", false, "Bad credentials"), (TOKEN, true, "404")] {
        let set = |token: &str, lost| {
            let mut github = bench.github.state();
            (github.token, github.lost) = (token.into(), lost);
        };
        set(token, lost);
        bench.say(1, &format!("@towbot said during {cause}"));
        assert!(
            bench.until("status", "github.0.state", "failing").text("github.0.lastError").contains(cause)
        );
        assert!(bench.plain("status").contains(cause));
        bench.new_run();
        bench.ok("send --to lead --subject 'All else works'");
        bench.take_mail();
        set(TOKEN, false);
        coordinator.hears(cause);
        assert_eq!(bench.ok("status").pick("github.0.state github.0.lastError"), json!(["watching", null]));
    }
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn the_token_reaches_no_child_relay_or_file() {
    for (name, other) in
        [("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"), ("GITHUB_ENTERPRISE_TOKEN", "GITHUB_TOKEN")]
    {
        let bench = Bench::off(|world| world.with(name, TOKEN).with(other, "ghp_secondChoice"));
        bench.watch(ALLOW, "");
        let coordinator = bench.begin();
        let (worker, seen) = (coordinator.worker("--spec Part"), bench.world.path("seen-by-the-link"));
        let (home, link) = (bench.world.path("box"), format!("env >{seen}; exec sh"));
        bench.ok(["machine", "add", "box", "--remote-home", &home, "--", "sh", "-c", &link]);
        assert!(fs::read_to_string(seen).unwrap().contains("PATH="));
        assert!(
            ![&coordinator.env, &worker.env]
                .iter()
                .any(|env| env.contains_key(name) || env.contains_key(other))
        );

        bench.github.state().token = "another".into();
        bench.until("status", "github.0.state", "failing");
        let holders = processes::mentioning(TOKEN);
        let ours = processes::mentioning(&bench.world.path(""));
        // The watchdog has it in order to start the next host.
        let watchdogs = processes::mentioning(" relay watch ");
        let holders = holders.into_iter().filter(|pid| ours.contains(pid) && !watchdogs.contains(pid));
        assert_eq!(Vec::from_iter(holders), [bench.host_pid()]);
        bench.ok("host stop");
        let found = bench.running("grep").run(["-rlsF", "-D", "skip", TOKEN, &bench.world.path("")]);
        assert_eq!(found.stdout, "");
    }
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn with_no_variable_the_token_comes_from_gh_for_that_server() {
    let bench = Bench::off(|world| {
        world.script("bin/gh", r#"[ "$*" = "auth token --hostname 127.0.0.1" ] && cat "$HOME/login""#);
        world.with("GITHUB_TOKEN", "ghp_forAnotherServer")
    });
    bench.configure(ALLOW, "");
    assert!(
        bench.until("status", "github.0.state", "failing").text("github.0.lastError").contains("no token")
    );
    bench.world.write("host/login", format!("{TOKEN}\n"));
    bench.until("status", "github.0.state", "watching");
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn the_description_catches_a_wrong_request_or_reply() {
    let bench = Bench::new();
    bench.begin();
    let post = bench.github.state().exchanges.iter().find(|one| one.status == 201).unwrap().clone();
    let mut wrong = [(); 5].map(|()| post.clone());
    wrong[0].sent = json!({"text": "x"});
    wrong[1].reply["user"]["id"] = "one".into();
    wrong[2].query.insert("sort".into(), "updated".into());
    wrong[3].path += "/nothing/here";
    wrong[4].status = 202;
    assert_eq!((faults(&[post]).len(), faults(&wrong).len()), (0, 5));
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_renamed_repository_is_still_read_and_posted_to() {
    let bench = Bench::new();
    bench.github.state().is_renamed = true;
    bench.begin();
    assert_eq!(bench.github.posts(1).len(), 1);
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn https_goes_through_the_proxy_unless_its_server_is_excepted() {
    let [proxy, server] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [proxy_at, server_at] = [&proxy, &server].map(|it| it.local_addr().unwrap());
    for (excepted, reached, start) in [("", &proxy, &b"CONNECT "[..]), ("127.0.0.1", &server, b"\x16\x03")] {
        let bench = Bench::off(|world| {
            let proxied = world.with("HTTPS_PROXY", format!("http://{proxy_at}")).with("NO_PROXY", excepted);
            proxied.with("GH_ENTERPRISE_TOKEN", TOKEN)
        });
        let api = format!("https://{server_at}/api/v3");
        bench.write_config(
            &config(&bench.github, ALLOW, "agent = 'codex'\npath = '/'").replace(&bench.github.url, &api),
        );
        reached.set_nonblocking(true).unwrap();
        let (mut stream, _) = towline_tests::wait_for("a connection", || reached.accept().ok());
        let mut heard = vec![0; start.len()];
        stream.set_nonblocking(false).and_then(|()| stream.read_exact(&mut heard)).unwrap();
        assert_eq!(heard, start);
    }
}
