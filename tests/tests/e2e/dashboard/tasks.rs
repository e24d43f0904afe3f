//! A task's page: its history, its diff, comments on that, and its buttons.

use std::fs;

use serde_json::json;
use towline_tests::{Fields, World, wait_until};

use super::{Engine, Visit, world_with_agent};
use crate::landing::{doing, git, listed, project, until_state};

const REPORT: &str = "tl send --type worker_done --outcome succeeded";

fn a_task_is_started_read_commented_on_revised_and_landed(engine: Engine) {
    let world = world_with_agent();
    let (repo, _machine) = (project(&world), world.add_machine("box"));
    let check = format!("echo Checked; until test ! -e {}; do sleep 0.05; done", world.path("slow"));
    repo.ok(["repo", "set", "--verify", &check]);
    world.write(
        "box/turn",
        format!(
            r#"printf 'fn main() {{\n    run("<b>");\n}}\n' >main.rs; say Written; {REPORT} --subject First"#
        ),
    );
    let mut browser = engine.signed_in(&repo);
    browser.press("2");
    browser.fill("label:has-text('Agent') input", "bot");
    browser.fill("label:has-text('Machine') input", "box");
    browser.submit(".start textarea", "Add a program");
    browser.sees("[aria-label='Round 1']", "First");
    browser.click("summary:has-text('Output of')");
    browser.sees(".round pre", "Checked");
    browser.sees(".facts", "1.2K in");
    browser.click("a:text-is('Transcript')");
    browser.sees(".assistant", "Written");

    browser.click("a:text-is('Changes')");
    browser.sees(".line.added .hljs-keyword", "fn");
    browser.sees(".hljs-string", "\"<b>\"");
    browser.click("[aria-label='Comment on line 3']");
    browser.fill(".comment textarea", "Add a test");
    browser.step(json!(["focus", "[aria-label='Comment on line 1']"]));
    ["ArrowDown", "Enter"].into_iter().for_each(|key| browser.press(key));
    browser.sees("textarea:focus", "");
    browser.step(json!(["type", "No markup"]));
    browser.step(json!(["reload"]));
    browser.holds("[aria-label='Comment on main.rs:2']", "No markup");
    browser.step(json!(["resize", 360, 740]));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);

    world.write("box/turn", format!("echo tested >test.txt; {REPORT} --subject Second"));
    browser.submit(".revise textarea", "Nearly");
    browser.sees(".files", "2 files");
    browser.loses(".comment");
    let turns = fs::read_to_string(world.path("box/turns")).unwrap();
    let parts = ["Nearly", "main.rs:3", "Add a test", "main.rs:2", "run(", "No markup"];
    assert!(
        turns.lines().count() == 2 && parts.iter().all(|it| turns.lines().last().unwrap().contains(it)),
        "{turns}"
    );
    let first = repo.ok("task-show").text("attempts.0.rounds.0.commit");
    until_state(&repo, "add-program", "done");
    browser.click("a:text-is('Last round')");
    browser.sees(".files:not(:has-text('main.rs'))", "test.txt");

    repo.ok("verdict approve --task add-program --body Fine");
    repo.refused("invalid_transition", format!("land add-program --commit {first}"));
    browser.click("a:text-is('Summary')");
    browser.sees("[aria-label='Round 2']:has-text('Add a test')", "Approved by lead@host");
    assert_eq!(
        (browser.count(".attempt"), browser.count("[aria-label='Round 1']:has-text('Approved')")),
        (1, 0)
    );
    world.write("slow", "");
    browser.click("button:text-is('Land')");
    browser.go("tasks");
    browser.sees("[aria-label='Landing queue']", "Checking");
    fs::remove_file(world.path("slow")).unwrap();
    browser.sees("main", "No open tasks");
    assert_eq!(git(&repo, "show HEAD:test.txt"), "tested");
}

fn each_attempt_is_shown_and_a_task_is_retried_interrupted_resumed_and_dropped(engine: Engine) {
    let world = world_with_agent();
    let repo = project(&world);
    let failing = "tl send --type escalation --subject Stuck --body No-compiler
        tl send --type worker_done --outcome failed --subject Gave-up --files-modified a.rs,b.rs --report-path notes.md";
    world.write("host/turn", failing);
    let task = repo.ok("do Port --agent bot").text("task.id");
    let mut browser = engine.signed_in(&world);
    browser.click("[aria-label='To land or to look at'] a.name");
    browser.sees(".round", "Gave-up");

    // It works until it is told to end its turn.
    world.write("host/turn", "say Working; read -r _");
    browser.click("button:text-is('Retry')");
    browser.sees("[aria-label='Attempt 2']", "working");
    for part in ["Gave-up", "a.rs", "b.rs", "notes.md", "Stuck"] {
        browser.sees("[aria-label='Attempt 1']", part);
    }
    browser.click("button:text-is('Interrupt')");
    browser.sees("[aria-label='Attempt 2']", "paused");
    browser.click("button:text-is('Resume')");
    browser.sees("[aria-label='Attempt 2']", "working");
    browser.click("button:text-is('Drop')");
    browser.sees(".facts", "dropped");
    assert_eq!((browser.count(".controls"), &listed(&repo, "port")["state"]), (0, &json!("dropped")));

    let shown = repo.ok(["task-show", &task]);
    browser.click("[aria-label='Attempt 1'] a:text-is('Open its worker')");
    browser.sees(".console .user", "Port");
    assert_eq!(
        browser.evaluate("location.hash"),
        format!("#/worker/{}", shown.text("attempts.0.worker.dispatchId"))
    );
    let plain = repo.plain(["task-show", &task]);
    assert!(
        ["Round 1 failed: Gave-up", "a.rs, b.rs", "No-compiler"].iter().all(|it| plain.contains(it)),
        "{plain}"
    );
}

fn of_500_files_only_those_in_sight_are_drawn_and_each_has_its_own_lines(engine: Engine) {
    let world = World::new();
    let repo = project(&world);
    let before = "seq 50 >moved; echo text >linked; echo old >gone; git add . && git commit -qm Files";
    repo.sh(before).exits(0);
    let script = r#"mv moved 'a "new" name'; rm linked gone; ln -s x linked; printf '\0\1' >binary
        printf 'caf\351\r\ndiff --git a/x b/x\n\342\200\256evil' >hidden; mkdir z
        for n in $(seq 100 594); do seq -f "let line_%g_of_$n = 'some words';" 60 >z/$n.js; done"#;
    let task = repo.ok(doing("many", "--wait", script)).text("task.id");
    let mut browser = engine.signed_in(&repo);
    browser.go(&format!("task/{task}/changes"));
    browser.sees(".files header", "500 files");
    for (file, shown) in [
        ("moved → a \\\"new\\\" name", "No line has changed"),
        ("binary", "A binary file"),
        ("gone", "deleted file"),
        ("hidden", "U+202Eevil"),
        ("linked", "new file mode 120000"),
    ] {
        browser.sees(&format!(".file:has(strong:text-is(\"{file}\"))"), shown);
    }
    browser.click(".files button[title='z/594.js']");
    browser.sees("#file-499", "line_60_of_594");
    assert!(browser.count(".line") < 1000);
    wait_until("it to be in sight", || {
        browser.evaluate("document.getElementById('file-499').getBoundingClientRect().top < innerHeight")
            == true
    });
}

#[test]
fn a_teammates_page_starts_and_lands_work_on_a_machine_that_accepts_none_from_others() {
    let world = World::new();
    world.listen();
    let repo = project(&world.teammate("ana", "laptop", ""));
    let visit = Visit::signed_in(&repo);
    let call = |verb: &str, arguments, folder: &str| {
        visit
            .send(
                "POST /api/call",
                &json!({"verb": verb, "arguments": arguments, "folder": folder}).to_string(),
            )
            .json()
    };
    let start = json!({"prompt": "Add", "command": ["touch", "added"]});
    for (folder, cause) in
        [("app", "not a whole path"), ("/no/such", "cannot find /no/such"), ("/", "no git repository")]
    {
        assert!(call("do", start.clone(), folder).text("error.message").contains(cause), "{folder}");
    }
    let task = call("do", start, repo.cwd.to_str().unwrap()).text("result.task.id");
    until_state(&repo, "add", "done");
    let folder = visit.call("task-show", json!({"task": task})).json().text("result.repo");
    assert_eq!(visit.call("diff", json!({"task": task})).json().text("result.files.0.path"), "added");
    assert_eq!(call("land", json!({"tasks": [task]}), &folder)["ok"], true);
    until_state(&repo, "add", "landed");
}

in_each_browser! {
    a_task_is_started_read_commented_on_revised_and_landed,
    each_attempt_is_shown_and_a_task_is_retried_interrupted_resumed_and_dropped,
    of_500_files_only_those_in_sight_are_drawn_and_each_has_its_own_lines,
}
