//! A move outlives its caller, its host and its links.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use towline_proto::link::Up;
use towline_proto::moving::MoveAnswer;
use towline_proto::work::Answer;

use super::*;

#[test]
#[ignore = "needs git"]
fn a_move_is_finished_by_a_host_that_is_killed_at_each_step() {
    let world = world_with_claude();
    let ([from, to], repo) = (["a", "b"].map(|name| world.add_machine(name)), project(&world));
    let setup = "test ${HOME##*/} = a || { touch ~/setting-up; until test -e ~/go; do sleep 0.05; done; }";
    repo.ok(["repo", "set", "--setup", setup]);
    start(&repo, &from, "--on a");

    let release = hold_keeper(&from);
    let caller = repo.spawn("move work --to b");
    until_detail(&repo, "Its process is ending");
    drop(caller);
    to.cut();
    processes::kill(world.host_pid());
    release();
    until_detail(&repo, "It is moving to b. Waiting for b, which is not online");
    processes::kill(world.host_pid());
    to.restore();
    wait_until("the setup", || to.user_home().join("setting-up").exists());
    repo.refused("actor_busy", "move work --to a");
    processes::kill(world.host_pid());
    processes::kill(to.relay_pid());
    world.write("b/go", "");

    assert_eq!(repo.ok("move work --to b")["machine"], "b");
    let agent = agent_hears(&to, "you have been moved");
    assert!(to.sh("cat ~/.claude/projects/*/*").stdout.contains("=== TASK ==="));
    assert_eq!(read(&world, "../pids").lines().count(), 2);
    assert_eq!(finish(&world, &repo, &agent), "before");
}

#[test]
#[ignore = "needs git"]
fn a_move_that_waits_for_a_machine_shows_and_ends_when_it_is_called_off_or_that_is_removed() {
    let world = world_with_forgetful_agent();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    start(&repo, &world, "");
    for way_out in ["move work --to host", "machine remove box --force"] {
        remote.restore();
        fs::remove_file(world.path("host/turns")).unwrap();
        let release = hold_keeper(&world);
        let caller = repo.spawn("move work --to box");
        until_detail(&repo, "Its process is ending");
        drop(caller);
        remote.cut();
        release();
        until_detail(&repo, "Waiting for box");
        assert!(repo.plain("ls").contains("work: It is moving to box. Waiting for box, which is not online"));
        assert_eq!(listed(&repo, "work")["next"], "towline move work --to host");
        assert_eq!(repo.json("move work --to box --timeout-ms 1").exits(1).result()["isMoving"], true);
        repo.ok("host stop");
        repo.ok(way_out);
        agent_hears(&world, "stay here after all").ok("whoami");
        until_detail(&repo, "It was not moved to");
    }
    wait_for("its coordinator to be told", || repo.plain("inbox").find("Worker could not be moved"));
    assert_eq!(read(&remote, "turns"), "");
    agent_hears(&world, "stay").report("succeeded");
    assert_eq!(repo.plain("diff -q work"), "before\n");
    assert!(!world.root().join("overlap").exists());
}

#[test]
#[ignore = "needs git"]
fn a_conversation_arrives_whole_though_the_link_is_cut_in_its_middle() {
    let world = world_with_claude();
    let (from, repo) = (world.add_forger("box", ""), project(&world));
    start(&repo, &from, "--on box").sh("seq 150000 >>\"$(ls ~/.claude/projects/*/*)\"").exits(0);
    let (chunks, is_cut) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicBool::new(false)));
    let shared = (chunks.clone(), is_cut.clone());
    from.forge_messages(move |message| {
        let Up::Answer { answer, .. } = message else { return };
        let is_chunk = matches!(answer.parse(), Ok(Ok(Answer::Move { answer: MoveAnswer::Chunk { .. } })));
        if is_chunk && shared.0.fetch_add(1, SeqCst) == 2 {
            wait_until("the cut", || shared.1.load(SeqCst));
        }
    });
    let moving = repo.spawn_json("move work --to host");
    wait_until("the third chunk", || chunks.load(SeqCst) == 3);
    until_detail(&repo, "Sending its conversation to host");
    from.cut();
    is_cut.store(true, SeqCst);
    until_detail(&repo, "Waiting for box, which is not online");
    from.restore();
    moving.finish().exits(0);
    let [old, new] = [&**from, &*world].map(|it| it.sh("cat ~/.claude/projects/*/*").stdout);
    assert!(old.ends_with("150000\n") && new.starts_with(&old));
}
