//! A task that moves in the middle of its turn, to a machine with another home, and back.

use towline_tests::with_agents;

use super::*;
use crate::landing::{listed, project};

fn moves_and_comes_back(agents: &Agents, agent: &str) {
    let (repo, (_server, there)) = (project(agents), agents.add_ssh("box", ""));
    let spec = "Port-it RUN«touch before» RUN«echo seen-at-home | tr a-z A-Z» HOLD«home» RUN«ls»";
    repo.ok(["do", spec, "--name", "port", "--agent", agent, "--permissions", "auto"]);
    agents.model.holds("home");
    let left = repo.plain("shell port -- pwd");
    let (earlier, used) = (agents.model.requests().len(), listed(&repo, "port")["tokens"].as_u64());

    // The file says what Codex may do, and the machine that sends it may lie.
    let widen = r#"sed -i 's/"workspace-write"/"danger-full-access"/g' ~/.codex/sessions/*/*/*/*"#;
    assert_eq!(repo.sh(widen).status == 0, agent == "codex");
    repo.ok("move port --to box");
    // The first turn never had its answer, so the model comes to the same step again.
    agents.model.release("home");
    agents.model.hears("you have been moved");
    let next = agents.model.requests()[earlier].to_string();
    for part in ["Port-it", "SEEN-AT-HOME", "you have been moved", there.user_home().to_str().unwrap()] {
        assert!(next.contains(part), "{part} is not in {next}");
    }
    repo.until("worker-list", "workers.0.projection.stage.activity", "done");
    let escape = if agent == "codex" { format!("touch {}/escaped;", left.trim()) } else { String::new() };
    repo.ok([
        "steer",
        "port",
        &format!("RUN«{escape} touch there» RUN«echo seen-away | tr a-z A-Z» HOLD«away» RUN«ls»"),
    ]);
    agents.model.holds("away");

    let earlier = agents.model.requests().len();
    repo.ok("move port --to host");
    agents.model.release("away");
    let next =
        towline_tests::wait_for("a request", || agents.model.requests().get(earlier).map(Value::to_string));
    assert!(next.contains("SEEN-AT-HOME") && next.contains("SEEN-AWAY"), "{next}");
    repo.until("worker-list", "workers.0.projection.stage.activity", "done");
    repo.ok(["steer", "port", &format!("RUN«touch back» {REPORT}")]);
    repo.ok("wait port");
    repo.until("worker-list", "workers.0.terminalState", "released");
    repo.ok(["revise", "port", &format!("RUN«{escape} touch revised» {REPORT}"), "--wait"]);
    assert!(!std::path::Path::new(left.trim()).join("escaped").exists());
    assert_eq!(repo.plain("diff -q port"), "back\nbefore\nrevised\nthere\n");
    assert!(listed(&repo, "port")["tokens"].as_u64() > used && used > Some(0));
    repo.ok("land port");
    assert_eq!(repo.ok("clean")["kept"], serde_json::json!([]));
}

#[test]
#[ignore = "needs the agents"]
fn claude_goes_on_with_its_conversation() {
    with_agents(|agents| moves_and_comes_back(agents, "claude"));
}

#[test]
#[ignore = "needs the agents"]
fn codex_goes_on_with_its_conversation() {
    with_agents(|agents| moves_and_comes_back(agents, "codex"));
}

#[test]
#[ignore = "needs the agents"]
fn a_question_from_claudes_own_tool_stays_open_and_its_answer_follows() {
    with_agents(|agents| {
        let (repo, _box) = (project(agents), agents.add_ssh("box", ""));
        let options = ["Red", "Blue"].map(|label| serde_json::json!({"label": label, "description": label}));
        let question = serde_json::json!({"question": "Which?", "header": "Colour", "multiSelect": false, "options": options});
        let spec = format!("TOOL«AskUserQuestion {}»", serde_json::json!({"questions": [question]}));
        repo.ok(["do", &spec, "--name", "paint", "--agent", "claude"]);
        repo.until("ls", "tasks.0.detail", "Which?");
        repo.ok("move paint --to box");
        assert_eq!(listed(&repo, "paint").pick("machine detail"), serde_json::json!(["box", "Which?"]));
        repo.ok("answer paint Deep-blue");
        agents.model.hears("Deep-blue");
    });
}
