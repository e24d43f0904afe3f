//! A task whose new process cannot start goes on where it was.

use super::*;

#[test]
#[ignore = "needs git"]
fn whatever_keeps_it_from_starting_there_it_goes_on_where_it_was() {
    let world = world_with_claude();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    let folder = start(&repo, &world, "--env WORD=kept").cwd;
    let faults = [
        ("box/towline/config.toml", "[agents.bot]\ncommand = 'no-such-agent'", "no-such-agent was not found"),
        ("box/forgets", "", "No conversation found"),
    ];
    for (file, contents, why) in faults {
        fs::remove_file(world.path("host/turns")).unwrap();
        let fault = world.write(file, contents);
        let message = repo.refused("launch_failed", "move work --to box").text("message");
        assert!(message.contains(why) && message.ends_with("It goes on where it was, on host"), "{message}");
        let agent = agent_hears(&world, "stay here after all");
        assert_eq!((&agent.cwd, &*agent.env["WORD"]), (&folder, "kept"));
        assert!(read(&world, "arguments").contains("--resume"));
        assert_eq!(listed(&repo, "work")["machine"], "host");
        fs::remove_file(fault).unwrap();
    }
    assert_eq!(attempts(&repo), json!([1, 0]));
    repo.ok("move work --to box");
    assert_eq!(finish(&world, &repo, &agent_hears(&remote, "you have been moved")), "before");
}

#[test]
#[ignore = "needs git"]
fn work_that_no_commit_can_hold_stays_with_its_worker() {
    let world = world_with_forgetful_agent();
    let (_remote, repo) = (world.add_machine("box"), project(&world));
    let agent = start(&repo, &world, "");
    agent.sh("truncate -s 51M large").exits(0);
    assert!(repo.refused("worktree_has_work", "move work --to box").text("message").contains("large"));
    agent.ok("whoami");

    agent.sh("mv large ..").exits(0);
    let release = hold_keeper(&world);
    let moving = repo.spawn_json("move work --to box");
    until_detail(&repo, "Its process is ending");
    agent.sh("mv ../large .").exits(0);
    release();
    assert!(moving.finish().refusal("launch_failed").text("message").contains("no commit can hold large"));
    agent_hears(&world, "stay here after all").ok("whoami");
}

#[test]
#[ignore = "needs git"]
fn a_task_that_is_dropped_on_its_way_starts_nowhere_and_is_cleaned_on_both_machines() {
    let world = world_with_forgetful_agent();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    repo.ok(["repo", "set", "--setup", "test ${HOME##*/} = host || { touch ~/setting-up; sleep 600; }"]);
    start(&repo, &world, "");
    let moving = repo.spawn_json("move work --to box");
    wait_until("the setup", || remote.user_home().join("setting-up").exists());
    repo.ok("drop work");
    moving.finish().refusal("launch_failed");
    repo.ok("clean");
    assert_eq!(world.sh("ls -d ../*/towline-worktrees/*/*; wc -l <../pids").stdout, "1\n");
    assert_eq!(git(&repo, "show $(git for-each-ref --format='%(refname)' refs/towline):before"), "work");
}

#[test]
#[ignore = "needs git"]
fn a_worker_that_is_closed_or_stopped_on_its_way_is_not_started_again() {
    for (line, event) in [("chat rm CHAT", "chat_closed"), ("host stop --all", "host_stopped")] {
        let world = world_with_forgetful_agent();
        let (_remote, repo) = (world.add_machine("box"), project(&world));
        let address = start(&repo, &world, "").ok("whoami").text("address");
        let release = hold_keeper(&world);
        let _moving = repo.spawn("move work --to box");
        until_detail(&repo, "Its process is ending");
        let ending = repo.spawn(line.replace("CHAT", &address));
        wait_until(event, || repo.plain("events --cursor 0").contains(event));
        release();
        ending.finish().exits(0);
        assert_eq!(listed(&repo, "work").pick("state next"), json!(["needs_you", "towline retry work"]));
        assert_eq!(read(&world, "../pids").lines().count(), 1);
    }
}
