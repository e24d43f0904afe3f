//! The merge queue: checks, conflicts and repairs.

use super::*;

/// Fails once both `a` and `b` are there, and notes each commit that passes.
fn exclusive(world: &World) -> String {
    format!("! (test -e a && test -e b) && git rev-parse HEAD >>{}", world.path("passed"))
}

#[test]
#[ignore = "needs git"]
fn two_tasks_that_pass_alone_and_fail_together_do_not_both_land() {
    let world = World::new();
    let (_remote, repo) = (world.add_machine("box"), project(&world));
    repo.ok(["repo", "set", "--verify", &exclusive(&world)]);
    done(&repo, "a", "--name first", "touch a");
    done(&repo, "b", "--on box", "touch b");
    let reply = repo.json("land --all --no-repair").exits(1).result();
    assert_eq!(reply.pick("landed.0.name held.0.name held.0.reason"), json!(["first", "b", "check_failed"]));
    assert!(read(&world, &world.path("passed")).contains(&git(&repo, "rev-parse HEAD")));
    assert!(!repo.cwd.join("b").exists());
    assert_eq!(listed(&repo, "b").pick("state held"), json!(["needs_you", "check_failed"]));
    assert!(!inventory(&repo).contains(".landing"));
}

#[test]
#[ignore = "needs git"]
fn a_branch_that_moves_during_the_check_is_merged_and_checked_again() {
    let world = World::new();
    let repo = project(&world);
    let log = world.path("checked");
    let check =
        format!("git rev-parse HEAD >>{log}; test ! -e {} || {}", world.path("slow"), awaiting(&world, "go"));
    repo.ok(["repo", "set", "--verify", &check]);
    done(&repo, "work", "", "touch work");
    world.write("slow", "");
    let landing = repo.spawn("land");
    wait_until("the landing's check", || read(&world, &log).lines().count() == 2);
    assert!(listed(&repo, "work").text("detail").starts_with("Checking "));
    commit(&repo, "meanwhile", "mine");
    world.write("go", "");
    assert!(landing.finish().exits(0).stderr.contains("work: landing. Checking "));
    assert_eq!(subjects(&repo), ["work", "mine", "one"]);
    assert_eq!(read(&world, &log).lines().skip(2).collect::<Vec<_>>(), [git(&repo, "rev-parse HEAD")]);
}

#[test]
#[ignore = "needs git"]
fn the_check_sees_only_what_is_committed() {
    let world = World::new();
    let repo = project(&world);
    commit(&repo, ".gitignore", "ignored");
    done(&repo, "work", "--verify 'cat ignored'", "touch work ignored");
    assert!(held(&repo, "--no-repair", "check_failed").text("message").contains("No such file"));
}

#[test]
#[ignore = "needs git"]
fn a_merge_into_a_worktree_that_was_cut_short_is_finished_before_its_work_is_used() {
    for is_dropped in [false, true] {
        let world = World::new();
        let repo = project(&world);
        done(&repo, "work", "", &format!("{RESOLVE} || echo theirs >>src/file"));
        repo.sh("echo mine >>src/file && echo whole >added && git add -A && git commit -qm mine").exits(0);
        repo.sh("touch .git/worktrees/work/index.lock").exits(0);
        assert!(held(&repo, "work", "conflict").text("message").contains("could not go back"));
        // As a full disk would have left it.
        let folder = worktree(&repo, "work");
        folder.sh("test -s added && : >added").exits(0);
        repo.sh("rm .git/worktrees/work/index.lock").exits(0);
        if is_dropped {
            repo.ok("drop work");
            repo.json("clean");
            assert_eq!(read(&folder, "added"), "whole\n");
            continue;
        }
        repo.ok("revise work Again --wait");
        repo.ok("land work");
        assert_eq!([read(&repo, "src/file"), read(&repo, "added")], ["one\ntheirs\nmine\n", "whole\n"]);
    }
}

#[test]
#[ignore = "needs git"]
fn a_conflict_is_laid_out_in_the_workers_worktree_and_lands_as_one_commit() {
    for on in ["host", "box"] {
        let world = World::new();
        let (_remote, repo) = (world.add_machine("box"), project(&world));
        let brief = world.path("brief");
        done(
            &repo,
            "work",
            &format!("--on {on}"),
            &format!("towline brief >{brief}; {RESOLVE} || echo theirs >>src/file"),
        );
        repo.sh("echo mine >>src/file && touch added && git add -A && git commit -qm mine").exits(0);
        assert!(held(&repo, "--no-repair", "conflict").text("message").contains("src/file"));
        repo.ok("land work");
        assert!(read(&world, &brief).contains("have conflict markers"));
        assert_eq!(read(&repo, "src/file"), "one\ntheirs\nmine\n");
        assert_eq!(
            (subjects(&repo), git(&repo, "show --format= --name-only")),
            (["work", "mine", "one"].words(), "src/file".into())
        );
        assert_eq!(repo.ok("clean")["kept"], json!([]));
        assert_eq!(inventory(&repo).lines().count(), 2, "{}", inventory(&repo));
    }
}

#[test]
#[ignore = "needs git"]
fn a_conflict_goes_back_though_the_news_of_its_worktree_was_lost() {
    use towline_proto::link::{Item, Up};
    use towline_proto::{codec::Json, work::Event};
    let world = World::new();
    let (machine, repo) = (world.add_forger("box", ""), project(&world));
    machine.forge_messages(|message| {
        if let Up::Entry { item: Item::Event(event), .. } = message
            && let Ok(Event::WorktreeMade { path, .. }) = event.parse()
        {
            *event = Json::new(&Event::WorktreeMade { launch: "launch_0".into(), path });
        }
    });
    let script = format!("cd ..; {RESOLVE} || echo theirs >>src/file");
    done(&repo.inside(repo.cwd.join("src")), "work", "--on box", &script);
    let folder = worktree(&repo, "work").cwd;
    repo.sh("echo mine >>src/file && git commit -qam mine").exits(0);
    repo.ok("land work");
    assert_eq!(read(&repo, "src/file"), "one\ntheirs\nmine\n");
    repo.ok("clean");
    assert!(!folder.exists());
}

#[test]
#[ignore = "needs git"]
fn a_failed_check_goes_back_to_the_worker_with_its_output() {
    let world = World::new();
    let repo = project(&world);
    repo.ok(["repo", "set", "--verify", "if test -e a && test -e b; then printf %s%s 4 2; exit 1; fi"]);
    done(&repo, "first", "", "touch a");
    done(&repo, "second", "", "if towline brief | grep -qw 42; then mv b c; else touch b; fi");
    assert_eq!(repo.ok("land --all").each("landed", "name"), ["first", "second"]);
    assert_eq!(git(&repo, "ls-files"), "a\nc\nsrc/file");
}

#[test]
#[ignore = "needs git"]
fn after_two_rounds_a_person_is_told_and_no_marker_lands() {
    let world = World::new();
    let (repo, runs) = (project(&world), world.path("runs"));
    let script = format!(
        "echo run >>{runs}; if towline brief | grep -q Please; then {RESOLVE}; else grep -q theirs src/file || echo theirs >>src/file; fi"
    );
    done(&repo, "work", "", &script);
    let mine = commit(&repo, "src/file", "mine");
    repo.take_mail();
    let entry = held(&repo, "work", "conflict");
    assert!(entry.text("message").contains("2 times"), "{entry}");
    assert_eq!((read(&world, &runs).lines().count(), git(&repo, "rev-parse HEAD")), (3, mine));
    assert!(repo.take_mail().iter().any(|mail| mail["subject"] == "work cannot land on main"));

    assert_eq!(entry["next"], "towline revise work TEXT");
    repo.ok("revise work Please --wait");
    repo.ok("land");
    assert_eq!(read(&repo, "src/file"), "one\ntheirs\nmine\n");
}

#[test]
#[ignore = "needs git"]
fn a_task_that_is_not_done_or_builds_on_a_held_one_is_held() {
    let world = World::new();
    let repo = project(&world);
    repo.ok(doing("busy", "", "sleep 600"));
    held(&repo, "busy", "not_done");
    done(&repo, "base", "", "echo theirs >src/file");
    done(&repo, "top", "--after base", "touch top");
    commit(&repo, "src/file", "mine");
    let reply = repo.json("land top --no-repair").exits(1).result();
    assert_eq!(reply.each("held", "reason"), ["conflict", "dependency"]);
    git(&repo, "reset -q --hard HEAD~");
    repo.ok("land base");
    until_state(&repo, "top", "landed");
    assert_eq!(subjects(&repo), ["top", "base", "one"]);
}

#[test]
#[ignore = "needs git"]
fn dropping_a_task_ends_its_check_and_frees_the_queue() {
    let world = World::new();
    let repo = project(&world);
    let check = format!("case $PWD in */.landing-*) echo $$ >{}; sleep 600;; esac", world.path("pid"));
    done(&repo, "slow", &format!("--verify '{check}'"), "touch slow");
    done(&repo, "quick", "", "touch quick");
    let landing = repo.spawn_json("land --all");
    let pid = wait_for("the check", || fs::read_to_string(world.path("pid")).ok()?.trim().parse().ok());
    repo.ok("drop slow");
    assert_eq!(landing.finish().exits(1).result().each("landed", "name"), ["quick"]);
    wait_until("the check to end", || !processes::is_running(pid) && !inventory(&repo).contains(".landing"));
}
