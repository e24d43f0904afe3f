//! `do`, `ls`, `wait`, `report` and a repository's defaults.

use super::*;

#[test]
#[ignore = "needs git"]
fn a_prompt_becomes_one_commit_and_nothing_else_is_left_on_either_machine() {
    let world = World::new();
    let (remote, repo) = (world.add_machine("box"), project(&world));
    let before = inventory(&repo);
    let started = repo.ok(doing("Fix the lexer", "--on box", "echo fixed >>src/file"));
    assert_eq!(started.text("task.name"), "fix-lexer");
    started.has("task.id runId state");
    repo.ok("wait");
    let row = listed(&repo, "fix-lexer").pick("state machine agent added removed tokens next");
    assert_eq!(row, json!(["done", "box", null, 1, 0, 0, "towline land fix-lexer"]));
    let there = remote.inside(git(&worktree(&repo, "fix-lexer"), "rev-parse --git-common-dir"));

    let landed = repo.ok("land");
    assert_eq!(
        landed.pick("landed.0.name landed.0.commit held"),
        json!(["fix-lexer", git(&repo, "rev-parse HEAD"), []])
    );
    assert_eq!(
        git(&repo, "log -1 --format='%an %ae %cn %s'"),
        "User user@example.invalid User Fix the lexer"
    );
    assert_eq!(
        (subjects(&repo).len(), read(&repo, "src/file"), git(&repo, "status --short")),
        (2, "one\nfixed\n".into(), String::new())
    );
    assert_eq!(repo.ok("ls")["tasks"], json!([]));
    assert_eq!(repo.ok("land fix-lexer").pick("landed"), landed.pick("landed"));

    assert_eq!(repo.ok("clean")["kept"], json!([]));
    assert_eq!(inventory(&repo), before);
    let left = inventory(&there);
    assert!(!left.contains("fix-lexer") && !left.contains("task_"), "{left}");
    assert_eq!(listed(&repo, "fix-lexer").pick("state next"), json!(["landed", null]));
    assert_eq!(repo.ok("clean").pick("removed kept"), json!([[], []]));
}

#[test]
#[ignore = "needs git"]
fn ls_fits_80_columns_and_begins_with_what_needs_the_user() {
    let world = World::new();
    let repo = project(&world);
    done(&repo, "finished", "", "echo x >x");
    repo.ok(doing("busy", &format!("--name {}", "long-name-".repeat(6)), "sleep 600"));
    repo.json(doing("broken", "--wait", "exit 3")).exits(1);
    repo.ok(doing("asking", "", &format!("towline ask --question '{}'", "Which one? ".repeat(30))));
    until_state(&repo, "asking", "needs_you");
    assert_eq!(repo.ok("ls").each("tasks", "state"), ["needs_you", "failed", "done", "working"]);
    let shown = repo.plain("ls");
    assert!(shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
    assert!(
        shown.contains("asking: Which one?") && shown.ends_with("Next: towline answer asking TEXT\n"),
        "{shown}"
    );
    assert_eq!(repo.plain("ls -q --search BROK"), "broken\n");
    assert_eq!(repository(&world, "other", "other").ok("ls")["tasks"], json!([]));

    assert!(repo.plain("answer 'The first'").contains("Which one?"));
    repo.ok("wait asking");
    assert_eq!(repo.json("wait --timeout-ms 50").exits(1).result()["timedOut"], true);
    repo.ok("land finished");
    let report = repo.plain("report");
    assert!(
        report.contains("| finished | landed as ")
            && report.contains("1 failed, 1 done, 1 working, 1 landed"),
        "{report}"
    );
}

#[test]
#[ignore = "needs git"]
fn uncommitted_changes_stay_behind_unless_asked_for_and_never_land() {
    let world = World::new();
    let (_remote, repo) = (world.add_machine("box"), project(&world));
    repo.sh("echo mine >>src/file && echo new >draft && echo secret >.env && echo .env >.git/info/exclude")
        .exits(0);
    let started = done(&repo, "without", "", "test ! -e draft");
    assert_eq!(started.each("warnings", "code"), ["changes_left_behind"]);
    done(&repo, "with", "--with-changes --on box", "test ! -e .env && cat draft src/file >seen");
    assert_eq!(repo.ok("diff with").each("files", "path"), ["seen"]);
    repo.ok("land with");
    assert_eq!(git(&repo, "show --format= --name-only"), "seen");
    assert_eq!(
        (read(&repo, "seen"), git(&repo, "status --short")),
        ("new\none\nmine\n".into(), "M src/file\n?? draft".into())
    );
}

#[test]
#[ignore = "needs git"]
fn a_task_queues_for_a_slot_and_one_that_comes_after_has_the_others_code() {
    let world = World::new();
    let repo = project(&world);
    repo.ok("machine set host --max-workers 1");
    repo.ok(doing("first", "", &format!("{}; echo 1 >first", awaiting(&world, "go"))));
    assert_eq!(repo.ok(doing("other", "", "true"))["state"], "queued");
    assert_eq!(repo.ok(doing("second", "--after first", "cp first second"))["state"], "queued");
    world.write("go", "");
    repo.ok("wait");
    assert_eq!(repo.ok("diff second").each("files", "path"), ["second"]);
    assert_eq!(repo.ok("land second").each("landed", "name"), ["first", "second"]);
    assert_eq!(subjects(&repo), ["second", "first", "one"]);
}

#[test]
#[ignore = "needs git"]
fn a_repositorys_defaults_reach_another_machine_and_copied_files_are_in_no_result() {
    let world = World::new();
    let (_remote, repo) = (world.add_machine("box"), project(&world));
    commit(&repo, ".gitignore", "built");
    repo.sh("echo TOKEN=hush >.env").exits(0);
    repo.ok("repo set --run-on box --copy .env --setup 'touch built' --verify 'test -e built && grep -q hush .env'");
    done(&repo, "uses", "", "test -e built && wc -l <.env >count && git add -A");
    assert_eq!(listed(&repo, "uses")["machine"], "box");
    assert_eq!(repo.ok("diff").each("files", "path"), ["count"]);
    repo.ok("land --keep-commits");
    assert_eq!(repo.sh("git grep -q hush $(git rev-list --all)").status, 1);
    assert_eq!(repo.ok("clean")["kept"], json!([]));

    assert_eq!(
        repo.ok("repo set --verify '' --run-on ''").pick("defaults.verify defaults.runOn defaults.copy"),
        json!([null, [], [".env"]])
    );
    repo.refused("invalid_argument", "repo set --copy ../secret");
    repo.refused("machine_not_found", "repo set --run-on nowhere");
}

#[test]
#[ignore = "needs git"]
fn do_takes_the_only_agent_and_otherwise_says_what_to_choose() {
    let world = World::new();
    let repo = project(&world);
    world.refused("repo_not_found", doing("x", "", "true"));
    repo.refused("invalid_argument", "do ' ' -- true");
    repo.refused("agent_not_found", "do x");
    fs::create_dir(world.path("agents")).unwrap();
    let repo = repo.with("PATH", format!("{}:{}", world.path("agents"), repo.env["PATH"]));
    world.script("agents/claude", &format!("echo \"$@\" >{}; exec cat >/dev/null", world.path("arguments")));
    repo.ok("do x --timeout-ms 1");
    wait_until("the agent to start", || {
        fs::read_to_string(world.path("arguments")).is_ok_and(|it| it.contains("acceptEdits"))
    });
    world.script("agents/codex", "true");
    let error = repo.refused("invalid_argument", "do y");
    assert!(
        error.text("message").contains("claude, codex") && error.to_string().contains("repo set --agent"),
        "{error}"
    );
    assert_eq!(repo.plain("ls -q"), "x\n");
}

#[test]
#[ignore = "needs git"]
fn a_prompt_may_come_from_a_file_or_begin_with_a_dash() {
    let world = World::new();
    let repo = project(&world);
    let file = world.write("prompt.txt", "\u{feff}Rename the tokens\r\n\r\nAll of them.\r\n");
    assert_eq!(
        repo.ok(["do", "--prompt-file", &file, "--wait", "--", "true"]).text("task.name"),
        "rename-tokens"
    );
    assert_eq!(done(&repo, "- sort the list", "", "true").text("task.name"), "sort-list");
    assert_eq!(repo.ok(["revise", "sort-list", "--text-file", &file, "--wait"])["round"], 2);
    assert!(
        repo.refused("invalid_argument", "revise sort-list --wiat").text("message").contains("no such flag")
    );
}

#[test]
#[ignore = "needs git"]
fn the_plan_that_init_writes_applies_as_it_is() {
    let world = World::new();
    let repo = project(&world);
    repo.ok("plan init");
    repo.refused("invalid_argument", "plan init");
    repo.ok("plan apply plan.toml");
    assert_eq!(repo.ok("wait look list").each("tasks", "state"), ["done", "done"]);
    assert!(repo.plain("logs list").contains("src/file"));
}

#[test]
#[ignore = "needs git"]
fn a_repositorys_check_runs_at_its_top_and_is_the_one_that_it_has_now() {
    let world = World::new();
    let repo = project(&world);
    repo.sh("echo '! grep -r BAD notes' >check && mkdir notes && touch notes/a && git add . && git commit -qm Check").exits(0);
    repo.ok("repo set --verify 'sh check'");
    let inner = repo.inside(repo.cwd.join("src"));
    assert_eq!(
        inner.json(doing("bad", "--wait", "echo BAD >../notes/a")).exits(1).result()["state"],
        "failed"
    );
    done(&inner, "own", "--verify 'test -e file'", "touch own");
    done(&inner, "weak", "", "echo true >../check");
    assert_eq!(inner.json("land --all").exits(1).result().each("held", "reason"), ["check_changed"]);
    assert_eq!(subjects(&repo)[0], "own");

    done(&inner, "good", "", "touch good");
    repo.ok("repo set --verify 'test -e mistyped'");
    held(&repo, "good --no-repair", "check_failed");
    repo.json("revise good again --wait").exits(1);
    repo.ok("repo set --verify 'test -e src/good'");
    repo.ok("retry good --wait");
    repo.ok("land good");
    assert_eq!(repo.ok("land good").each("warnings", "code"), ["landed_before"]);
}

#[test]
#[ignore = "needs git"]
fn a_wait_for_all_counts_what_failed_before_it_and_points_to_the_cause() {
    let world = World::new();
    let repo = project(&world);
    let plan = "version = 1\nname = 'p'\n[defaults]\nreport_exit = true\n\
        [tasks.one]\nspec = 'One'\ncommand = ['false']\n\
        [tasks.two]\nspec = 'Two'\ncommand = ['true']\ndeps = ['one']\n";
    repo.ok(["plan", "apply", &world.write("plan.toml", plan)]);
    until_state(&repo, "one", "failed");
    assert!(repo.plain("ls").ends_with("Next: towline retry one\n"));
    repo.ok(doing("good", "", "sleep 1"));
    assert!(repo.json("wait").exits(1).result().each("tasks", "name").contains(&"one".to_owned()));
    repo.ok("drop two");
    repo.ok("drop one");
    repo.ok("wait");
}
