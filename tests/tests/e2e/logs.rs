//! Following one call through the logs.

use std::fs;

use towline_tests::{Shell, World};

/// What a home's log says of the call with this request id.
fn lines_of(place: &Shell, id: &str) -> Vec<String> {
    let log = fs::read_to_string(place.home().join("towline.log")).unwrap();
    log.lines().filter(|line| line.contains(&format!("call{{id={id:?}"))).map(String::from).collect()
}

#[test]
fn at_debug_level_one_request_id_shows_a_call_on_both_machines_and_never_its_arguments() {
    let world = World::new();
    world.with("TOWLINE_LOG", "debug").ok("host start");
    let machine = world.add_machine("box");
    world.new_run();
    let id = "first\nline \u{1b}[31m";
    machine.ok(["send", "--to", "lead@host", "--subject", "s3cret", "--retry-request", id]);
    machine.refused("run_not_found", "run-show --id run_none");
    let (relay, host) = (lines_of(&machine, id), lines_of(&world, id));
    for (lines, steps) in [
        (&relay, &["the relay has the call", "the relay answers the caller"][..]),
        (&host, &["the host has the call", "the host knows the caller", "the host has the result"]),
    ] {
        assert_eq!(lines.len(), steps.len(), "{lines:#?}");
        assert!(lines.iter().zip(steps).all(|(line, step)| line.contains(step)), "{lines:#?}");
    }
    let log = fs::read_to_string(world.home().join("towline.log")).unwrap();
    assert!(log.contains("the host refuses the call code=run_not_found"), "{log}");
    assert!(!log.contains("s3cret") && !log.contains('\u{1b}'), "{log}");
}

#[test]
fn calls_are_not_logged_unless_that_is_asked_for_and_a_wrong_level_is_named() {
    let world = World::new();
    world.with("TOWLINE_LOG", "loud").ok("host start");
    world.ok("run-create --objective x --retry-request quiet");
    assert_eq!(lines_of(&world, "quiet"), [""; 0]);
    assert!(fs::read_to_string(world.home().join("towline.log")).unwrap().contains("TOWLINE_LOG is ignored"));
}
