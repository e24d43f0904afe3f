//! Chats' scratch folders. The sweep's rules are tested beside it, with a clock of their own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use towline_proto::secret_hash;
use towline_tests::{Live, World, wait_until};

fn scratch(chat: &Live) -> PathBuf {
    chat.env["TOWLINE_CHAT_SCRATCH_DIR"].clone().into()
}

#[test]
fn each_chat_has_a_private_folder_on_its_own_machine_and_no_child_inherits_it() {
    let world = World::new();
    let machine = world.add_machine("box");
    let parent = world.chat("");
    let child = parent.chat(format!("--env TOWLINE_CHAT_SCRATCH_DIR={}", scratch(&parent).display()));
    for (chat, home) in
        [(&parent, world.home()), (&child, world.home()), (&world.chat("--on box"), machine.home())]
    {
        let digest = secret_hash(&chat.env["TOWLINE_AGENT_SESSION_ID"]);
        assert_eq!(scratch(chat), home.join("chat-scratch").join(&digest[..32]));
        assert_eq!(scratch(chat).metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
    let printed = parent.plain("exec -- env");
    assert!(printed.contains("TOWLINE_TERMINAL_HANDLE") && !printed.contains("SCRATCH"), "{printed}");
}

#[test]
fn a_start_sweeps_away_the_folders_of_removed_chats_and_workspaces() {
    let world = World::new();
    let workspace = world.path("workspace");
    fs::create_dir(&workspace).unwrap();
    let [running, closed, removed] = [(); 3].map(|()| world.chat(""));
    let homeless = world.chat(["--cwd", &workspace]);
    world.ok(["chat", "close", &closed.address]);
    world.ok(["chat", "rm", &removed.address]);
    let launch = Path::new(&removed.env["TOWLINE_BRIEF_FILE"]);
    wait_until("the relay to forget the chat", || !launch.exists());
    fs::remove_dir(workspace).unwrap();

    world.ok("host stop");
    world.ok("host start");
    let log = world.home().join("towline.log");
    wait_until("the sweep", || fs::read_to_string(&log).unwrap().contains("removed=2"));
    let left = [&running, &closed, &removed, &homeless].map(|chat| scratch(chat).exists());
    assert_eq!(left, [true, true, false, false]);
}

#[test]
fn a_running_chat_gets_its_folder_back_with_its_next_turn() {
    let world = World::new();
    let chat = world.chat("");
    fs::remove_dir(scratch(&chat)).unwrap();
    world.ok(["chat", "send", &chat.address, "Hello"]);
    wait_until("the turn", || chat.input().contains("Hello"));
    assert!(scratch(&chat).is_dir());
}
