//! `towline demo`: what it shows, and that it leaves nothing behind.

use std::fs;

use rustix::process::Signal;
use towline_tests::{Fields, Shell, Sshd, World, processes, wait_until};

use crate::dashboard::Engine;

/// A shell whose temporary folder holds only what the demo puts there.
fn watched(world: &World) -> Shell {
    fs::create_dir(world.path("temporary")).unwrap();
    world.with("TMPDIR", world.path("temporary"))
}

#[track_caller]
fn assert_nothing_is_left(world: &World) {
    let temporary = world.path("temporary");
    wait_until("the demo's processes have ended", || {
        processes::mentioning(&format!("{temporary}/")).is_empty()
    });
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
    assert_eq!(fs::read_dir(world.user_home()).unwrap().count(), 0, "the user's own home was touched");
}

#[track_caller]
fn assert_whole_tour(shown: &str) {
    let mut rest = shown;
    for sight in [
        "$ towline machine add box",
        "12 tests passed",
        "question from term_",
        "\n    Using 8080",
        "error[session_caller_host_boundary]",
        "\n    Deployed",
        "Queued",
        "No new mail",
        "3/3",
        "its files are deleted",
    ] {
        rest = rest.split_once(sight).unwrap_or_else(|| panic!("no {sight:?} in its place in\n{shown}")).1;
    }
    assert_eq!(shown.matches("\n    Deployed").count(), 1);
}

#[test]
fn the_demo_needs_no_ssh_program_and_none_of_its_callers_identity() {
    let world = World::new();
    let tools = "sh cat chmod dd echo env grep head ln ls mkdir mv rm rmdir sleep uname wc";
    fs::create_dir(world.path("tools")).unwrap();
    for tool in tools.split(' ') {
        std::os::unix::fs::symlink(which::which(tool).unwrap(), world.path(&format!("tools/{tool}")))
            .unwrap();
    }
    let shell =
        watched(&world).with("PATH", world.path("tools")).with("TOWLINE_TERMINAL_HANDLE", "term_outer");
    let shown = shell.plain("demo");
    assert_whole_tour(&shown);
    assert!(shown.contains("1 queued call"), "{shown}");
    assert_nothing_is_left(&world);
}

#[track_caller]
fn assert_lands(shown: &str) {
    let (_, landed) = shown.split_once("$ git log").unwrap_or_else(|| panic!("nothing landed in\n{shown}"));
    assert!(
        landed.contains("Greet in French\nGreet in German\n") && landed.contains("Bonjour\nSalut\nHallo\n"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs git"]
fn the_demo_lands_two_tasks_after_a_conflict_even_from_an_agents_shell() {
    let world = World::new();
    let output = watched(&world)
        .with("CLAUDE_CODE_SESSION_ID", "outer")
        .with("GIT_DIR", "/nowhere")
        .run("demo")
        .exits(0);
    assert_lands(&output.stdout);
    assert!(
        output.stderr.contains("It conflicts with main in greetings.txt")
            && !output.stderr.contains("warning"),
        "{output}"
    );
    assert_nothing_is_left(&world);
}

#[test]
fn with_json_the_tour_goes_to_stderr() {
    let world = World::new();
    let output = watched(&world).json("demo").exits(0);
    assert_whole_tour(&output.stderr);
    assert_eq!(output.result().list("commands").last().unwrap(), "towline uninstall --yes");
}

#[test]
fn an_interrupted_demo_clears_up() {
    for moment in ["$ towline machine add", "question from", "# Cut the link"] {
        let world = World::new();
        let demo = watched(&world).spawn("demo");
        wait_until(moment, || demo.stdout().contains(moment));
        processes::signal(demo.pid(), Signal::INT);
        demo.finish().exits(130);
        assert_nothing_is_left(&world);
    }
}

#[test]
fn a_demo_that_fails_says_where_and_clears_up() {
    let world = World::new();
    let output = watched(&world).run(["demo", "--ssh", "not a destination"]).exits(1);
    assert!(output.stderr.contains("is not an SSH destination"), "{output}");
    assert!(output.stderr.contains("the demo stopped: `towline machine add"), "{output}");
    assert_nothing_is_left(&world);
}

#[test]
#[ignore = "needs chromium and tests/install-browser"]
fn with_a_dashboard_the_fleet_stays_up_and_answers_until_interrupted() {
    let world = World::new();
    let demo = watched(&world).spawn("demo --dashboard --no-open");
    for moment in ["# Cut the link", "# A second run", "until Ctrl-C"] {
        wait_until(moment, || demo.stdout().contains(moment));
    }
    let mut browser = Engine::Chromium.at(
        &world.elsewhere("viewer"),
        demo.stdout().lines().find(|line| line.starts_with("http://")).unwrap(),
    );
    browser.sees("[aria-label=Permission]", "cargo insta accept");
    browser.click("button:text-is('Allow')");
    browser.sees(".node.good", "Update the snapshots");
    browser.click("button:text-is('Next line')");
    browser.click(".node.good:has-text('Recover')");
    browser.sees(".attempt", "Resumes at: Next line");
    browser.click("td a.name:text-is('Profile the parser') >> nth=0");
    browser.sees("iframe | iframe | body", "Parsing");

    processes::signal(demo.pid(), Signal::INT);
    demo.finish().exits(0);
    assert_nothing_is_left(&world);
}

#[test]
#[ignore = "needs sshd and git"]
fn the_demo_runs_on_a_real_box() {
    let world = World::new();
    let sshd = Sshd::start(&world, "box");
    let add = sshd.add_words("");
    let ssh = add.iter().skip_while(|word| !word.starts_with("--ssh")).take(4).map(String::as_str);
    let shown = watched(&world).plain(["demo"].into_iter().chain(ssh).collect::<Vec<_>>());
    assert_whole_tour(&shown);
    assert_lands(&shown);
    assert_eq!(sshd.shell().sh("ls -d towline-*").stdout, "");
    assert_nothing_is_left(&world);
}
