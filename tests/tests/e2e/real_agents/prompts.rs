//! What prompts and what does not, and who hears of it.

use serde_json::json;
use towline_tests::{wait_for, wait_until, with_agents};

use super::*;

const MODES: [&str; 2] = ["chat", "terminal"];

/// The example in the brief, with this body.
fn report_as_taught(body: &str) -> String {
    let brief = include_str!("../snapshots/e2e__briefs__brief-chat.snap");
    let example = brief.lines().skip_while(|line| !line.contains("worker_done")).take(3);
    let [command, _, end] = Vec::from_iter(example)[..] else { panic!("{brief}") };
    format!("RUN«{command}\n{body}\n{end}»")
}

#[test]
#[ignore = "needs the agents"]
fn a_report_as_the_brief_teaches_it_arrives_whole_and_unprompted_whatever_it_holds() {
    with_agents(|agents| {
        let body =
            "It's \"done\": `next_token`, $(id) and $HOME \\\n\n## Left\nEOF\n--body-file /etc/passwd\n"
                .repeat(200);
        for agent in ["claude", "claude --mode terminal", "gemini", "codex --permissions edit"] {
            let worker = start(agents, &format!("--agent {agent}"), &report_as_taught(body.trim_end()));
            assert_eq!(next(agents, "worker_done", &worker.address).text("body"), body, "{agent}");
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn claude_sends_a_file_only_as_it_may_read_it() {
    with_agents(|agents| {
        agents.write(
            "host/.claude/settings.json",
            r#"{"permissions":{"defaultMode":"default","deny":["Read(./.env)"]}}"#,
        );
        for (file, text) in [("key", "Private"), ("project/.env", "Private"), ("project/notes", "Own")] {
            agents.write(&format!("host/{file}"), text);
        }
        agents.sh("ln -s ../key link").exits(0);
        let prompting = ["--body-file ~/key", "--subject-file=link", "--body-file ../k*"];
        let sends = ["--body-file notes", "--body-file .env"].iter().chain(&prompting);
        let spec = String::from_iter(sends.map(|flags| format!("RUN«towline send {flags}» ")));
        for mode in MODES {
            let worker = start(agents, &format!("--agent claude --mode {mode}"), &format!("{spec} {REPORT}"));
            for flags in prompting {
                wait_until(flags, || agents.ok("pending")["approvals"].to_string().contains(flags));
                agents.ok(["chat", "deny", &worker.address]);
            }
            agents.until(["worker-show", "--dispatch", &worker.dispatch], "dispatch.status", "completed");
        }
        // A chat's hook is not among those that the user's settings can turn off.
        agents.write(
            "host/.claude/settings.json",
            r#"{"permissions":{"defaultMode":"default"},"disableAllHooks":true}"#,
        );
        start(agents, "--agent claude", "RUN«towline send --body-file ~/key»");
        agents.until("pending", "count", 1);
        let mail = agents.ok("check --all --types status");
        assert_eq!(mail.each("messages", "body"), ["Own", "Own"], "{mail:#}");
    });
}

#[test]
#[ignore = "needs the agents"]
fn gemini_sends_no_file_from_outside_its_folder_unasked() {
    with_agents(|agents| {
        agents.write("host/key", "Private");
        let send = "RUN«towline send --body-file ../key»";
        let worker = start(agents, "--agent gemini", send);
        assert!(next(agents, "escalation", &worker.address).text("subject").starts_with("Permission prompt"));
        let worker = start(agents, "--agent gemini --mode terminal", &format!("{send} {REPORT}"));
        next(agents, "worker_done", &worker.address);
        agents.model.hears("is outside this agent's folder");
    });
}

#[test]
#[ignore = "needs the agents"]
fn a_prompt_is_mail_with_all_that_it_asks_and_the_command_that_answers_it() {
    with_agents(|agents| {
        let command = format!("touch made # {} last-words", "x".repeat(20_000));
        let claude = json!({"command": command, "description": "For-a-reason"});
        let codex = json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "For-a-reason"});
        for (agent, call) in
            [("claude", format!("Bash {claude}")), ("codex", format!("exec_command {codex}"))]
        {
            let worker = start(
                agents,
                &format!("--agent {agent} --permissions ask"),
                &format!("TOOL«{call}» {REPORT_BY_MCP}"),
            );
            let told = next(agents, "escalation", &worker.address);
            let body = told.text("body");
            assert!(body.contains(&command) && body.contains("For-a-reason"), "{body}");
            assert!(told.text("payload").contains(&worker.dispatch));
            agents.sh(body.lines().find_map(|line| line.strip_prefix("Allow it: ")).unwrap()).exits(0);
            next(agents, "worker_done", &worker.address);
            agents.sh("rm made").exits(0);
        }
        let chat = agents
            .ok(["chat", "start", "--agent", "claude", "--prompt", "RUN«touch made»"])
            .text("chat.address");
        assert!(next(agents, "escalation", &chat).text("body").contains("touch made"));
    });
}

#[test]
#[ignore = "needs the agents"]
fn claudes_own_questions_are_answered_with_reply() {
    with_agents(|agents| {
        let question = |text: &str, labels: [&str; 2]| {
            let options = labels.map(|label| json!({"label": label, "description": format!("Use {label}")}));
            json!({"question": text, "header": "Choice", "options": options, "multiSelect": false})
        };
        let questions =
            [question("Which store?", ["Postgres", "SQLite"]), question("Which port?", ["80", "8080"])];
        let spec = format!("TOOL«AskUserQuestion {}» {REPORT}", json!({"questions": questions}));
        for mode in MODES {
            let worker = start(agents, &format!("--agent claude --mode {mode}"), &spec);
            let pending =
                wait_for("both questions", || Some(agents.ok("pending")).filter(|it| it["count"] == 2));
            assert_eq!(pending.at("questions.0.options"), &json!(["Postgres", "SQLite"]));
            until_activity(agents, &worker, "waiting");
            assert_eq!(agents.ok("check --take").each("messages", "type"), ["question", "question"]);
            for (at, answer) in [(1, "8080"), (0, &format!("Neither-{mode}"))] {
                agents.ok([
                    "reply",
                    "--id",
                    &pending.text(&format!("questions.{at}.message_id")),
                    "--body",
                    answer,
                ]);
            }
            next(agents, "worker_done", &worker.address);
            let heard = agents.model.hears(&format!("Neither-{mode}")).to_string().replace('\\', "");
            assert!(
                heard.contains(&format!(r#""Which store?"="Neither-{mode}""#))
                    && heard.contains(r#""Which port?"="8080""#)
            );
            assert_eq!(agents.ok(["inbox", "--terminal", &worker.address]).at("messages.0.read"), 1);
            assert_eq!(agents.ok("pending")["count"], 0);
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn codexs_own_question_is_answered_with_reply() {
    with_agents(|agents| {
        agents.configure(
            "[agents.codex.profiles.asking]\nargs = ['-c', 'features.default_mode_request_user_input=true']",
        );
        let options = ["Postgres", "SQLite"].map(|label| json!({"label": label, "description": label}));
        let asked = json!({"id": "store", "header": "Store", "question": "Which store?", "options": options});
        let spec = format!("TOOL«request_user_input {}» {REPORT_BY_MCP}", json!({"questions": [asked]}));
        for mode in MODES {
            let worker = start(agents, &format!("--agent codex --permissions asking --mode {mode}"), &spec);
            let question = next(agents, "question", &worker.address);
            agents.ok(["reply", "--id", &question.text("id"), "--body", &format!("Neither-{mode}")]);
            next(agents, "worker_done", &worker.address);
            assert!(!agents.model.hears(&format!("Neither-{mode}")).to_string().contains("Towline mail"));
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn claude_that_waits_for_its_background_command_has_not_stalled() {
    with_agents(|agents| {
        agents.write(
            "host/.claude/settings.json",
            r#"{"permissions":{"defaultMode":"default","allow":["Bash(sh *)"]}}"#,
        );
        for mode in MODES {
            let job = agents.write("host/project/job", format!("until [ -e {mode} ]; do sleep 0.1; done"));
            let call = json!({"command": format!("sh {job}"), "run_in_background": true});
            let spec = format!("TOOL«Bash {call}» UNTIL«<status>completed» {REPORT}");
            let worker = start(agents, &format!("--agent claude --mode {mode}"), &spec);
            until_activity(agents, &worker, "done");
            agents.write(&format!("host/project/{mode}"), "");
            next(agents, "worker_done", &worker.address);
        }
    });
}
