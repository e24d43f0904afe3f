//! `tests/fixtures/store` and `backup`: a host's home and its backup for each format of the records, which every
//! later version must open.

use std::fs;

use serde_json::{Value, json};
use towline_tests::github::{Github, Hitch, TOKEN};
use towline_tests::{Fields, Shell, World, processes, wait_for, wait_until};

use super::{sorted, stop_host};

/// Saves its environment and its turns.
const AGENT: &str = r#"cd "${0%/*}"; env -0 >env; echo $$ >new; mv new pid; exec cat >turns"#;

/// The format that this version writes.
const LATEST: &str = "v4";

fn fixture(kind: &str, format: &str) -> String {
    format!("{}/../tests/fixtures/{kind}/{format}", env!("CARGO_MANIFEST_DIR"))
}

fn open_fixture(world: &World, format: &str) {
    world.running("cp").run(["-R", &fixture("store", format), &world.path("host/towline")]).exits(0);
}

/// A GitHub with the fixture's issues and pull request, which a host started from the shell watches.
fn watch(world: &World, revivals: u32) -> (Github, Shell) {
    let (github, agent) = (Github::start(), world.script("bot/agent", AGENT));
    github.state().open_issue(1, "reporter", "It spins the wrong way.");
    github.state().open_pull(2);
    github.state().open_issue(3, "reporter", "It squeaks.");
    let config = format!(
        "[agents.bot]\ncommand = '{agent}'\nunrestricted = true\n\
         [github]\nbot = 'towbot'\nallow = ['ana']\napi_url = '{}'\npoll_seconds = 1\nrevivals = {revivals}\n\
         [[github.repos]]\nname = 'acme/widgets'\nagent = 'bot'\npath = '/'\n",
        github.url
    );
    world.write("host/towline/config.toml", config);
    (github, world.with("GH_ENTERPRISE_TOKEN", TOKEN))
}

fn add_work(world: &World) {
    // The machine's command exists only here, so a host that opens the fixture reaches nothing.
    world.script("bin/towline-fixture-link", r#"exec "$@""#);
    world.ok(format!("machine add box --remote-home {} -- towline-fixture-link", world.path("box")));
    world.ok("run-create --objective 'Ship the parser'");
    let create = |words: &str| world.ok(format!("task-create --task-title {words}")).text("task.id");
    let lexer = create("lexer --spec 'Write the lexer'");
    create(&format!("parser --deps {lexer} --spec {}", "0".repeat(5000)));
    let release = create("release --spec 'Release it'");
    world.ok(format!("gate-create --task {release} --question Today? --options yes,no"));
    let worker = world.worker(["--task", &lexer, "--on", "box"]);
    worker.ok("send --type worker_done --outcome succeeded --subject 'Lexer done'");
    world.ok("check --wait");
    world.ok(["worker-release", "--dispatch", &worker.dispatch]);
    world.ok("actor add ana");
    world.ok("send --to ana --subject Unread --body 'For Ana' --retry-request fixture");
}

/// A plan, whose one task waits at a gate to be started.
fn apply_plan(world: &World) {
    let plan = "version = 1\nname = 'night'\n[tasks.only]\nspec = 'Sweep'\ngates = ['Now?']\ncwd = '/'\n\
                command = ['true']\nreport_exit = true\nverify = 'true'";
    world.named("planner").with_stdin(plan).ok("plan apply -");
}

fn add_team(world: &World) {
    world.listen();
    world.teammate("bob", "bob-laptop", "");
    world.invite("eve --role viewer");
    world.ok("run-share --with bob --role answer");
    world.ok("machine share box --with bob");
    // A host that opens the fixture must take no port.
    world.ok("team listen --off");
}

/// Leaves a run with a pull request and a comment that is held, and a run with a post that waits.
fn add_github(world: &World) {
    stop_host(world);
    let (github, shell) = watch(world, 0);
    shell.ok("host start");
    world.until("status", "github.0.state", "watching");
    let coordinate = |issue, work: &dyn Fn(Shell)| {
        let ends = || world.ok("events --kind process_ended").list("events").len();
        let before = ends();
        github.state().comment(issue, "ana", "@towbot please fix this");
        wait_for("its first post", || github.posts(issue).pop());
        let pid = wait_for("a coordinator", || fs::read_to_string(world.path("bot/pid")).ok());
        fs::remove_file(world.path("bot/pid")).unwrap();
        work(world.of_actor(world.path("bot/env").as_ref()).0);
        processes::kill(pid.trim().parse().unwrap());
        wait_until("the host to hear of the exit", || ends() > before);
    };
    coordinate(1, &|coordinator| _ = coordinator.ok("run-link --pr 2"));
    github.state().comment(1, "ana", "@towbot are you there");
    world.until("pending", "comments.0.body", "@towbot are you there");
    github.state().hitch = Some(Hitch::Stall);
    coordinate(3, &drop);
    stop_host(world);
}

fn assert_reads_and_takes_work(world: &World) {
    let run = world.ok("run-current");
    assert_eq!(run.text("run.objective"), "Ship the parser");
    let tasks = world.ok("task-list");
    assert_eq!(tasks.each("tasks", "task_title"), ["lexer", "parser", "release"]);
    assert_eq!(tasks.each("tasks", "status"), ["completed", "ready", "blocked"]);
    assert_eq!(tasks.text("tasks.1.spec"), "0".repeat(5000));
    assert_eq!(world.ok("ls").each("tasks", "name")[..3], ["parser", "release", "only"]);
    assert_eq!(
        world.json("wait lexer").result().pick("tasks.0.state tasks.0.machine"),
        json!(["done", "box"])
    );
    assert_eq!(world.ok("gate-list").each("gates", "question"), ["Today?"]);
    assert_eq!(world.ok("worker-list").each("workers", "machine"), ["box"]);
    assert_eq!(sorted(world.ok("machine list").each("machines", "name")), ["box", "host"]);
    assert!(!world.ok("events").list("events").is_empty());
    let delivery = world.ok("check --take");
    assert_eq!(delivery["replayed"], true);
    assert_eq!(delivery.each("messages", "subject"), ["Lexer done"]);
    assert_eq!(world.named("ana").ok("check").each("messages", "body"), ["For Ana"]);
    assert_eq!(world.ok("pending").each("comments", "body"), ["@towbot are you there"]);

    let team = world.ok("team list");
    assert_eq!(team.each("members", "name"), ["admin", "bob", "eve"]);
    assert_eq!(team.each("members", "role"), ["admin", "member", "viewer"]);
    assert_eq!(team.text("members.1.machines.0.name"), "bob-laptop");
    let shares = world.ok("run-share --with eve")["shares"].take();
    assert!(shares.as_array().unwrap().contains(&json!({"member": "bob", "role": "answer"})), "{shares}");
    assert_eq!(world.ok("machine share box --with bob --off")["sharedWith"], json!([]));
    assert_eq!(world.ok("team revoke bob")["machines"], json!(["bob-laptop"]));
    assert_eq!(world.ok("host verify")["ok"], true);

    let worker = world.worker(["--task", &tasks.text("tasks.1.id")]);
    worker.ok("send --type worker_done --outcome succeeded --subject 'Parser done'");
    assert_eq!(world.take_mail()[0].text("subject"), "Parser done");

    let planner = world.named("planner");
    assert_eq!(planner.ok("task-list").at("tasks.0.when_ready.on"), &json!(["host"]));
    apply_plan(world);
    assert_eq!(planner.ok("task-list").each("tasks", "status"), ["blocked"]);
}

#[test]
fn a_store_of_the_first_format_opens_and_takes_work() {
    let world = World::new();
    open_fixture(&world, "v1");
    let planner = world.named("planner");
    assert_reads_and_takes_work(&world);
    planner.ok(["gate-resolve", "--id", &planner.ok("gate-list").text("gates.0.id"), "--resolution", "Yes"]);
    planner.until("task-list", "tasks.0.status", "completed");
}

#[test]
#[ignore = "needs tests/install-openapi"]
fn a_store_of_the_first_format_goes_on_with_its_github_issues() {
    let world = World::new();
    open_fixture(&world, "v1");
    let (github, shell) = watch(&world, 1);
    shell.ok("host start");
    let heard = |turns: &String| turns.contains("are you there");
    let prompt = wait_for("a revival", || fs::read_to_string(world.path("bot/turns")).ok().filter(heard));
    assert!(prompt.contains("It spins the wrong way.") && prompt.contains("please fix this"), "{prompt}");
    assert!(wait_for("the post", || github.posts(3).pop()).contains("has started work"));
    assert_eq!(github.posts(1), [""; 0]);
}

#[test]
fn a_backup_of_the_first_format_is_restored_and_takes_work() {
    let world = World::new();
    world.ok(["host", "restore", &fixture("backup", "v1")]);
    assert_reads_and_takes_work(&world);
}

#[test]
fn a_store_and_a_backup_of_each_later_format_open_and_take_work() {
    for format in ["v2", "v3", "v4"] {
        let (opened, restored) = (World::new(), World::new());
        open_fixture(&opened, format);
        assert_reads_and_takes_work(&opened);
        restored.ok(["host", "restore", &fixture("backup", format)]);
        assert_reads_and_takes_work(&restored);
    }
}

#[test]
fn a_store_is_rebuilt_from_the_fixtures_recovery_copy() {
    let world = World::new();
    open_fixture(&world, "v4");
    fs::remove_dir_all(world.home().join("store")).unwrap();
    assert_eq!(world.ok("task-list").each("tasks", "status"), ["completed", "ready", "blocked"]);
    assert_eq!(world.ok("host verify")["ok"], true);
}

/// With `UPDATE_FIXTURES=1`, this home and its backup become the fixtures of [`LATEST`]. That fails if they exist,
/// since a released fixture is never made again.
#[test]
#[ignore = "needs tests/install-openapi"]
fn a_store_that_is_made_today_reads_as_the_fixtures_do() {
    let world = World::new();
    add_work(&world);
    apply_plan(&world);
    add_team(&world);
    add_github(&world);
    // So that a host that opens a fixture polls nothing.
    fs::remove_file(world.home().join("config.toml")).unwrap();
    if std::env::var_os("UPDATE_FIXTURES").is_some() {
        let (script, store) = (
            r#"mkdir "$1" && cp -R "$0/store" "$0/store.mark" "$0/recovery" "$1""#,
            fixture("store", LATEST),
        );
        world.running("sh").run(["-c", script, &world.path("host/towline"), &store]).exits(0);
        let mut identity: Value =
            fs::read_to_string(world.home().join("home.json")).unwrap().parse().unwrap();
        identity.as_object_mut().unwrap().remove("crc32");
        identity["computer"] = "fixture".into();
        towline_relay::checked::write(format!("{store}/home.json").as_ref(), &identity).unwrap();
        world.ok(["host", "backup", &fixture("backup", LATEST)]);
    }
    assert_reads_and_takes_work(&world);
}
