//! The plan format, and what applying one does.

use serde_json::{Value, json};
use towline_proto::Code;
use towline_tests::{Fields, Rig, World};

const V1: &str = include_str!("../../../fixtures/plan/v1.toml");
const RETYPED: &str = include_str!("../../../fixtures/plan/v1-retyped.toml");
const LEAD: &str = "lead@host";
/// Five lines.
const HEAD: &str = "version = 1\nname = 'p'\n[defaults]\ncommand = ['true']\ncwd = '/'\n";

fn apply(rig: &mut Rig, tasks: &str) -> Value {
    rig.call(LEAD, "plan apply", json!({"plan": format!("{HEAD}{tasks}")})).unwrap()
}

fn list(rig: &mut Rig, verb: &str) -> Value {
    rig.call(LEAD, verb, json!({})).unwrap()
}

#[test]
fn version_1_makes_its_graph_and_a_dry_run_makes_nothing() {
    let world = World::new();
    let file = world.write("plan.toml", V1);
    let shown = world.plain(["plan", "apply", &file, "--dry-run"]);
    assert!(shown.contains("left, right, gate \"Ship it?\"") && shown.contains("codex on host"), "{shown}");
    assert_eq!(world.ok("run-list")["runs"], json!([]));

    let applied = world.ok(["plan", "apply", &file]);
    assert_eq!(
        world.ok("run-current")["run"].pick("id objective"),
        json!([applied["runId"], "Every key of version 1"])
    );
    let (ids, tasks) = (applied.each("tasks", "taskId"), world.ok("task-list"));
    assert_eq!(tasks.each("tasks", "display_name"), ["first", "left", "right", "last"]);
    assert_eq!(tasks.each("tasks", "status"), ["ready", "pending", "pending", "blocked"]);
    assert_eq!(
        tasks.each("tasks", "spec"),
        ["First", "Left", r"Right, in C:\src", "First line, café.\nSecond line."]
    );
    assert_eq!(tasks.embedded("tasks.3.deps"), json!(ids[1..3]));
    assert_eq!(tasks.pick("tasks.3.task_title tasks.3.when_ready.on"), json!(["Put it together", ["host"]]));
    assert!(tasks["tasks"][0].get("when_ready").is_none());
    assert_eq!(
        applied.pick("tasks.1.agent tasks.1.command tasks.2.command"),
        json!(["codex", [], ["make", "all"]])
    );
    assert_eq!(world.ok("gate-list").each("gates", "options"), ["[]", r#"["here","there"]"#]);
}

#[test]
fn a_plan_saved_on_windows_or_typed_another_way_is_the_same_graph() {
    let world = World::new();
    let mut expected = world.ok(["plan", "apply", &world.write("plan.toml", V1)])["tasks"].take();
    expected.as_array_mut().unwrap().iter_mut().for_each(|task| task["change"] = json!("unchanged"));
    let record = || [world.ok("task-list"), world.ok("gate-list")];
    let before = record();
    for text in [V1, RETYPED] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms = [
            text.trim_end().into(),
            windows.clone().into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.replacen('\n', "\r\n", 15).into_bytes(),
        ];
        for bytes in forms {
            // "Unchanged" covers every setting, since the host compares them all.
            assert_eq!(world.ok(["plan", "apply", &world.write("other.toml", &bytes)])["tasks"], expected);
            assert_eq!(world.with_stdin(bytes).ok("plan apply -")["tasks"], expected);
        }
    }
    assert_eq!(record(), before);
    let edited = world.with_stdin(V1.replace("5000", "5001")).ok("plan apply -");
    assert_eq!(edited.each("tasks", "change"), ["unchanged", "updated", "unchanged", "unchanged"]);
}

#[test]
fn an_error_names_its_line_and_changes_nothing() {
    use Code::*;
    let tasks = |text: &str| format!("{HEAD}[tasks.fine]\nspec = 'x'\n{text}");
    let cycle = "[tasks.outside]\nspec = 'x'\ndeps = ['a']\n[tasks.a]\nspec = 'x'\ndeps = ['fine', 'b']\n\
                 [tasks.b]\nspec = 'x'\ndeps = ['c']\n[tasks.c]\nspec = 'x'\ndeps = ['a']";
    let cases = [
        (String::new(), InvalidArgument, 1, "version = 1"),
        ("\nversion = 2\nnew = 1".into(), VersionMismatch, 2, "version 2"),
        (HEAD.into(), InvalidArgument, 2, "no tasks"),
        (format!("{HEAD}deps = ['a']"), InvalidArgument, 6, "belong to a task"),
        (tasks("title = “curly”"), InvalidArgument, 8, "quoted"),
        (tasks("dep = ['a']"), InvalidArgument, 8, "unknown field `dep`"),
        (tasks("[tasks.fine]"), InvalidArgument, 8, "duplicate"),
        (tasks("[tasks.a]"), InvalidArgument, 8, "task a has no spec"),
        (tasks("[tasks.'a b']\nspec = 'x'"), InvalidArgument, 8, "is not a name"),
        (tasks("command = 'make test'"), InvalidArgument, 8, "an array of strings"),
        (tasks("agent = 'codex'\ncommand = ['x']"), InvalidArgument, 9, "not both"),
        (tasks("deps = ['fine']"), InvalidDependency, 8, "fine -> fine"),
        (
            tasks("[tasks.a]\nspec = 'x'\ndeps = [\n'fine',\n'fien',\n]"),
            InvalidDependency,
            12,
            "did you mean fine?",
        ),
        (tasks(cycle), InvalidDependency, 13, "cycle: a -> b -> c -> a"),
        (tasks("[tasks.a]\nspec = 'x'\non = ['host', 'gone']"), MachineNotFound, 10, "task a: no machine"),
        (tasks("[tasks.a]\nspec = 'x'\nagent = 'gone'"), AgentNotFound, 10, "task a: there is no agent"),
        (tasks(&format!("[tasks.a]\nspec = 'x'\ntitle = '{:2000}x'", "x")), InvalidArgument, 8, "the title"),
    ];
    let mut rig = Rig::new(1);
    for (plan, code, line, words) in cases {
        for plan in [plan.replace('\n', "\r\n"), plan] {
            let error = rig.call(LEAD, "plan apply", json!({"plan": plan})).unwrap_err();
            assert!(
                error.message.starts_with(&format!("line {line} of")) && error.message.contains(words),
                "{error}"
            );
            assert_eq!(error.code, code, "{error}");
        }
    }
    assert_eq!((list(&mut rig, "run-list")["runs"].take(), rig.running()), (json!([]), vec![]));
}

#[test]
fn applying_again_adds_what_is_new_and_doubles_nothing() {
    let mut rig = Rig::new(1);
    let first = "[tasks.a]\nspec = 'A'\n[tasks.b]\nspec = 'B'\ndeps = ['a']\ngates = ['Go?']\n\
                 [tasks.c]\nspec = 'C'\ndeps = ['b']\n[tasks.old]\nspec = 'Old'\ndeps = ['a']";
    let applied = apply(&mut rig, first);
    rig.call(LEAD, "task-update", json!({"id": applied["tasks"][2]["taskId"], "spec": "By hand"})).unwrap();
    rig.call(LEAD, "run-create", json!({"objective": "Another"})).unwrap();
    rig.restart();
    assert_eq!(apply(&mut rig, first).each("tasks", "change"), ["unchanged"; 4]);
    assert_eq!(list(&mut rig, "task-list").each("tasks", "spec"), ["A", "B", "By hand", "Old"]);

    // The edge between b and c is turned round.
    let second = "[tasks.a]\nspec = 'Too late'\n[tasks.b]\nspec = 'B'\ndeps = ['c']\ngates = ['Go?', 'Sure?']\n\
                  [tasks.c]\nspec = 'New C'\ndeps = ['a']\n[tasks.d]\nspec = 'D'";
    let again = apply(&mut rig, second);
    assert_eq!(again["runId"], applied["runId"]);
    assert_eq!(again.each("tasks", "change"), ["unchanged", "updated", "updated", "added"]);
    assert_eq!(again.each("warnings", "code"), ["task_already_started", "task_not_in_plan"]);
    assert_eq!(list(&mut rig, "task-list").each("tasks", "spec"), ["A", "B", "New C", "Old", "D"]);
    assert_eq!(list(&mut rig, "gate-list").each("gates", "question"), ["Go?", "Sure?"]);
    assert_eq!((rig.running().len(), rig.problems()), (2, vec![]));

    let other = rig.call("ann@host", "plan apply", json!({"plan": format!("{HEAD}{second}")}));
    assert_eq!(other.unwrap_err().code, Code::ConsumerFenced);
}

#[test]
fn a_plan_runs_anew_once_its_run_is_closed_or_reset() {
    let (mut rig, plan) = (Rig::new(1), "[tasks.a]\nspec = 'A'");
    let empty = rig.call(LEAD, "run-create", json!({"objective": "Mine"})).unwrap()["run"]["id"].take();
    let mut runs = Vec::new();
    for (verb, body) in
        [("reset", json!({"tasks": true, "yes": true})), ("run-close", json!({})), ("run-close", json!({}))]
    {
        runs.push(apply(&mut rig, plan)["runId"].take());
        rig.call(&rig.running()[0], "send", json!({"type": "worker_done", "outcome": "succeeded"})).unwrap();
        assert_eq!(
            (apply(&mut rig, plan).text("tasks.0.status"), rig.running()),
            ("completed".into(), vec![])
        );
        rig.call(LEAD, verb, body).unwrap();
    }
    assert!(runs[0] == empty && runs[1] == empty && runs[2] != empty, "{runs:?}");
    assert_eq!(rig.problems(), [""; 0]);
}
