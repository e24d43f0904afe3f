//! The event log of a team.

use serde_json::{Value, json};
use towline_tests::{Fields, World, wait_until};

use super::scene::Scene;

#[test]
fn events_say_who_did_what_from_where_and_can_be_filtered_and_exported() {
    let world = World::new();
    world.listen();
    let (ana, bob) = (world.teammate("ana", "ana-laptop", ""), world.teammate("bob", "bob-laptop", ""));
    let follower = world.spawn("events --jsonl --follow --refused");
    let run = ana.ok("run-create --objective private").text("run.id");
    bob.named("cron").refused("run_not_found", ["run-show", "--id", &run]);
    ana.refused("forbidden", "host stop");

    let kinds = |shell: &towline_tests::Shell, filter: &str| {
        shell.ok(format!("events {filter}")).each("events", "kind")
    };
    assert_eq!(kinds(&ana, ""), ["machine_joined", "machine_online", "run_created", "call_refused"]);
    assert_eq!(kinds(&world, "--member ana"), ["machine_joined", "machine_online", "call_refused"]);
    assert_eq!(kinds(&world, "--machine host --kind team_invited,run_created"), ["team_invited"; 2]);
    assert_eq!(kinds(&world, "--actor cron --since 1h"), ["call_refused"]);
    assert_eq!(kinds(&world, "--since 2999-01-01T00:00:00Z"), [""; 0]);
    world.refused("invalid_argument", "events --since yesterday");

    let export = world.plain("events --jsonl");
    assert!(!export.contains(&run), "{export}");
    let lines: Vec<Value> = export.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines, world.ok("events --cursor 0").list("events"));
    let refusal = lines.iter().find(|event| event["actor"] == "cron@bob-laptop").unwrap();
    let expected = json!(["bob", "bob-laptop", {"verb": "run-show", "code": "run_not_found"}]);
    assert_eq!(refusal.pick("member origin.machine data"), expected);
    assert!(bob.ok("events --refused").text("events.0.data.message").contains(&run));
    wait_until("the follower to print the three refusals", || follower.stdout().lines().count() == 3);
}

#[test]
fn one_call_reads_a_bounded_stretch_of_the_log_and_says_where_to_go_on() {
    let mut scene = Scene::new();
    (0..10_200).for_each(|_| _ = scene.call("lead@host", "no-such-verb", json!({})));
    scene.ok("lead@outsider", "run-create", json!({"objective": "x"}));
    let mut page = |cursor: &Value| {
        scene.ok("lead@outsider", "events", json!({"kind": ["run_created"], "cursor": cursor}))
    };
    let first = page(&json!("0"));
    assert_eq!(first["events"], json!([]));
    assert_eq!(page(&first["nextCursor"]).pick("events.0.member nextCursor"), json!(["outsider", null]));
}
