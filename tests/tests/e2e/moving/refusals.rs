//! What is not moved. Each refusal comes before anything is stopped.

use towline_proto::codec::Json;
use towline_proto::link::{Item, Up};
use towline_proto::work::{Answer, Event};
use towline_proto::{Code, Error};

use super::*;
use crate::landing::doing;

#[test]
#[ignore = "needs git"]
fn a_task_that_cannot_go_on_elsewhere_is_refused_with_the_reason() {
    let world = world_with_claude();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    let agent = start(&repo, &world, "--env WORD=hush");
    repo.ok(doing("command", "", "sleep 600"));
    let why = |code, line: &str| repo.refused(code, format!("move {line}")).text("message");
    assert!(why("invalid_transition", "command --to box").contains("it is a command"));
    assert!(why("invalid_argument", "work --to box --env OTHER=1").contains("was started with"));
    why("machine_not_found", "work --to nowhere");
    repo.ok("machine set box --max-workers 0");
    why("machine_busy", "work --to box");
    repo.ok("machine set box --unlimited");
    remote.cut();
    why("link_down", "work --to box");
    repo.ok("host stop");
    remote.restore();
    assert!(why("invalid_argument", "work --to box").contains("--env WORD"));
    world.sh("mv .claude hidden").exits(0);
    assert!(why("io_failed", "work --to box --env WORD=again").contains("the file of its conversation"));
    world.sh("mv hidden .claude").exits(0);
    assert_eq!(repo.ok("move work --to host")["machine"], "host");
    agent.ok("whoami");
    repo.ok("move work --to box --env WORD=again");
    assert_eq!(agent_hears(&remote, "you have been moved").env["WORD"], "again");

    repo.ok("do shared --agent bot --worktree current");
    assert!(why("invalid_transition", "shared --to box").contains("did not make for it"));
    repo.ok("do shown --agent bot --mode terminal --timeout-ms 1");
    assert!(why("invalid_transition", "shown --to box").contains("in a terminal"));
}

#[test]
#[ignore = "needs git"]
fn a_relay_or_keeper_that_knows_no_move_is_named() {
    let world = world_with_forgetful_agent();
    let (old, repo) = (world.add_forger("old", ""), project(&world));
    let here = start(&repo, &world, "");
    repo.ok("do away --agent bot --on old");
    let there = agent_hears(&old, "=== TASK ===");
    old.forge_messages(|message| match message {
        Up::Answer { answer, .. } if matches!(answer.parse(), Ok(Ok(Answer::Move { .. }))) => {
            *answer = Json::new(&Err(Error::new(Code::VersionMismatch, "unknown variant `move`")));
        }
        Up::Entry { item: Item::Event(event), .. } => {
            if let Ok(Event::Started { launch, pid, program, cwd, .. }) = event.parse() {
                *event = Json::new(&Event::Started { launch, pid, program, cwd, can_pause: false });
            }
        }
        _ => {}
    });
    for line in ["move work --to old", "move away --to host"] {
        assert!(
            repo.refused("version_mismatch", line).text("message").starts_with("old has an older Towline")
        );
    }
    here.ok("whoami");
    there.ok("whoami");
    repo.ok("do kept --agent bot --on old");
    assert!(
        repo.refused("version_mismatch", "move kept --to host")
            .text("message")
            .contains("started by an older")
    );
}
