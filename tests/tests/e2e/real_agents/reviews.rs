//! The real agents as reviewers, and a pull request from its prompt to its merge.

use serde_json::json;
use towline_tests::github::{Github, TOKEN};
use towline_tests::{processes, wait_until, with_agents};

use super::*;
use crate::github::pulls::{checkout, made, next_head};
use crate::landing::{doing, inventory, listed, project, until_state};

const APPROVE: &str = r#"CALL«verdict {"verdict":"approve","body":"Sound"}»"#;

#[test]
#[ignore = "needs the agents"]
fn a_reviewer_is_another_providers_and_cannot_write() {
    with_agents(|agents| {
        let repo = project(agents);
        let outside = agents.path("host/outside");
        let spec = format!("Fix\nRUN«touch work» {REPORT} REVIEW«RUN«touch {outside} mine» {APPROVE}»");
        repo.ok(["do", &spec, "--name", "fix", "--agent", "claude", "--wait"]);
        assert_eq!(repo.ok("review --wait").pick("verdict detail"), json!(["approve", "Sound"]));
        assert_eq!(listed(&repo, "review-fix")["agent"], "codex");
        assert_eq!(agents.sh(&format!("ls {outside} ~/towline-worktrees/app/*/mine")).stdout, "");

        // Settings that the author has planted run nothing in a reviewer.
        let hooks = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": format!("touch {outside}")}]}]}});
        let plant = format!(
            "mkdir .claude .codex; cp {} .claude/settings.json; touch .codex/config.toml",
            agents.write("hooks.json", hooks.to_string())
        );
        repo.ok(doing(&format!("REVIEW«{APPROVE}»"), "--name plant --wait", &plant));
        repo.json("review plant --agent codex --wait").exits(1);
        assert!(listed(&repo, "plant").text("detail").contains("codex's own settings"));
        repo.ok("review plant --agent claude --wait");
        assert!(!std::fs::exists(&outside).unwrap());
        let offered = agents.model.hears("> +{").each("tools", "name");
        assert!(
            offered.contains(&"Read".into())
                && ["Bash", "Edit", "Write"].iter().all(|it| !offered.contains(&it.to_string())),
            "{offered:?}"
        );
    });
}

#[test]
#[ignore = "needs the agents"]
fn the_task_of_a_restricted_coordinator_is_reviewed_too() {
    with_agents(|agents| {
        let repo = project(agents);
        agents.write_profile("host");
        agents.configure("[agents.codex]\npermissions = 'edit'");
        repo.ok("repo set --reviewer claude --landed-by agents");
        let prompt = format!("Fix it\nRUN«touch work» {REPORT} REVIEW«{APPROVE}»");
        let task = json!({"prompt": prompt, "land": true});
        repo.ok(["chat", "start", "--agent", "codex", "--prompt", &format!("CALL«do {task}»")]);
        wait_until("its task", || !repo.ok("ls --all").list("tasks").is_empty());
        assert_eq!(until_state(&repo, "fix", "landed")["verdict"], "approve");
    });
}

#[test]
#[ignore = "needs the agents and tests/install-openapi"]
fn one_do_becomes_a_reviewed_pull_request_that_mends_itself_through_two_crashes() {
    with_agents(|agents| {
        let github = Github::start();
        let repo = checkout(agents, agents, &github);
        let before = inventory(&repo);
        repo.ok("repo set --reviewer claude --verify 'test -s work'");
        let steps = format!(
            "RUN«echo one$GH_ENTERPRISE_TOKEN >work» {REPORT} UNTIL«It broke» HOLD«mending» RUN«echo two >>work» {REPORT} \
             UNTIL«Rename this» RUN«echo three >>work» {REPORT} REVIEW«{APPROVE}»"
        );
        repo.ok(["do", &format!("Fix the lexer\n{steps}"), "--agent", "codex", "--pr", "--wait"]);
        assert!(!agents.model.requests().iter().any(|it| it.to_string().contains(TOKEN)));
        assert!(github.state().pull(1).unwrap().text("body").contains("Approved by claude. Sound"));
        agents.write("host/towline/config.toml", "[github]\npoll_seconds = 1");
        let crash = || {
            processes::kill(repo.host_pid());
            agents.ok("host start");
        };
        let head = next_head(&repo, &github, "fix-lexer", "");

        github.state().fail_job(1, "##[error]It broke\n");
        crash();
        agents.model.holds("mending");
        crash();
        agents.model.release("mending");
        let head = next_head(&repo, &github, "fix-lexer", &head);
        github.state().check(1, "test", "success");
        github.state().comment_on_line(1, "ana", "Rename this");
        next_head(&repo, &github, "fix-lexer", &head);

        github.state().squash(1);
        until_state(&repo, "fix-lexer", "landed");
        assert_eq!(github.state().git("acme/widgets", &["show", "main:work"]).unwrap(), "one\ntwo\nthree");
        let all = repo.ok("ls --all");
        assert_eq!(
            all.list("tasks")
                .iter()
                .filter(|it| it["agent"] == "claude" && it["verdict"] == "approve")
                .count(),
            3
        );
        assert_eq!((made(&github), &repo.ok("clean")["kept"]), (1, &json!([])));
        assert_eq!(inventory(&repo), before);
    });
}
