//! Long listings, long histories and many worktrees. What they cost is in the benchmarks.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use towline_proto::Claim;
use towline_proto::codec::{self, Json};
use towline_proto::link::{Context, Hello};
use towline_proto::local::{Greeting, LocalCall, Outage, Request, Response};
use towline_relay::Home;
use towline_tests::{Fields, World, wait_until};

use crate::landing::{git, project};

/// A chain of tasks that nobody starts, too long for the writer's thread to list.
fn long_plan(world: &World) -> String {
    let mut plan =
        "version = 1\nname = 'long'\n[defaults]\nmanual = true\n[tasks.t0]\nspec = 'Work'\n".to_owned();
    plan.extend((1..150).map(|it| format!("[tasks.t{it}]\nspec = 'Work'\ndeps = ['t{}']\n", it - 1)));
    world.ok(["plan", "apply", &world.write("plan.toml", plan)]);
    world.ok("task-list --status ready").text("tasks.0.id")
}

fn snapshots(world: &World) -> usize {
    fs::read_to_string(world.home().join("towline.log")).unwrap().matches("goes on from a snapshot").count()
}

#[test]
fn a_long_listing_runs_on_a_snapshot_and_sees_every_earlier_change() {
    let world = World::new();
    world.with("TOWLINE_LOG", "debug").ok("host start");
    let first = long_plan(&world);
    world.ok("status");
    assert_eq!(snapshots(&world), 0);
    world.ok(format!("task-update --id {first} --status completed"));
    let tasks = world.ok("task-list");
    assert_eq!((&tasks["count"], tasks.at("tasks.1.status")), (&json!(150), &json!("ready")));
    assert_eq!(world.ok("ls").list("tasks").len(), 150);
    assert_eq!(snapshots(&world), 2);
}

#[test]
fn a_long_wait_is_woken_by_a_change_and_times_out_among_changes() {
    let world = World::new();
    world.with("TOWLINE_LOG", "debug").ok("host start");
    long_plan(&world);
    let all = String::from_iter((1..150).map(|it| format!(" t{it}")));
    let mut timed = world.spawn_json(format!("wait --timeout-ms 1000 {all}"));
    wait_until("the wait to time out", || {
        world.json("send --to lead --subject Hello").status == 0 && !timed.is_running()
    });
    assert_eq!(timed.finish().result()["timedOut"], true);

    let (before, waiting) = (snapshots(&world), world.spawn_json(format!("wait {all}")));
    wait_until("the wait to begin", || snapshots(&world) > before);
    world.ok("drop t0");
    assert_eq!(waiting.finish().result().text("tasks.0.state"), "needs_you");
}

#[test]
fn an_inbox_pages_through_open_and_closed_runs_newest_first() {
    let world = World::new();
    let runs = Vec::from_iter((0..7).map(|_| world.new_run()));
    let (mut random, mut subjects) = (fastrand::Rng::with_seed(1), Vec::new());
    for number in 0..30 {
        subjects.insert(0, number.to_string());
        world.ok(format!("send --to run:{} --subject {number}", runs[random.usize(..6)]));
        if number % 5 == 4 {
            world.ok(["run-close", "--id", &runs[1 + number / 5]]);
        }
    }
    for limit in [1, 3, 50] {
        let mail = world.pages(&format!("inbox --limit {limit}"), "messages");
        assert_eq!(Vec::from_iter(mail.iter().map(|it| it.text("subject"))), subjects);
        let oldest = &mail[29];
        assert_eq!(world.ok(["inbox", "--id", &oldest.text("id")]).at("messages.0"), oldest);
    }
    assert_eq!(world.ok("status").each("runs", "run.id"), runs[..1]);
    world.ok(["reset", "--messages", "--yes", "--run", &runs[2]]);
    world.ok(["reset", "--all", "--yes", "--run", &runs[3]]);
    assert_eq!(world.ok("host verify")["ok"], true);
}

#[test]
fn one_connection_carries_many_calls_and_does_not_hold_up_a_stop() {
    let world = World::new();
    world.new_run();
    let mut socket = UnixStream::connect(Home::open(&world.home()).unwrap().socket()).unwrap();
    let frame = |socket: &mut UnixStream| {
        let mut header = [0; codec::HEADER];
        socket.read_exact(&mut header).unwrap();
        let mut body = vec![0; u32::from_be_bytes(header) as usize];
        socket.read_exact(&mut body).map(|()| body).unwrap()
    };
    for subject in ["one", "two", "three"] {
        let call = LocalCall {
            verb: "send".into(),
            request_id: subject.into(),
            claim: Claim { name: Some("lead".into()), ..Claim::default() },
            body: Json::<Value>::new(&json!({"subject": subject})),
            context: Json::new(&Context::default()),
            outage: Outage::Queue,
        };
        socket.write_all(&codec::encode(&Hello::new(Ok(&()))).unwrap()).unwrap();
        socket.write_all(&codec::encode(&Request::Call(Box::new(call))).unwrap()).unwrap();
        codec::decode::<Hello<Greeting>>(&frame(&mut socket)).unwrap().open("the host").unwrap();
        assert!(matches!(codec::decode(&frame(&mut socket)), Ok(Response::Done(Ok(_)))));
    }
    world.ok("host stop");
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    assert_eq!(world.ok("check").each("messages", "subject"), ["one", "two", "three"]);
}

#[test]
#[ignore = "needs git"]
fn a_task_starts_and_reports_with_no_list_of_worktrees_and_passes_over_one_whose_folder_has_gone() {
    let world = World::new();
    let (repo, trace) = (project(&world), world.path("trace"));
    git(&repo, &format!("config --global trace2.normalTarget {trace}"));
    repo.ok("do first --wait -- touch new");
    let traced = fs::read_to_string(&trace).unwrap();
    assert!(traced.contains("worktree add") && !traced.contains("worktree list"), "{traced}");

    git(
        &repo,
        "worktree add --detach ../towline-worktrees/app/second && rm -r ../towline-worktrees/app/second",
    );
    assert_eq!(repo.ok("worktree create --name second").text("worktree.branch"), "second-2");
}
