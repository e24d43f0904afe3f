use std::fs;

use towline_tests::{Agents, Fields, Words, processes, wait_for, wait_until, with_agents};

use super::*;
use crate::agents::{shows, transcript};

/// With no prompt answered, the worker runs a shell call, asks, hears the answer and reports.
fn works(agents: &Agents, flags: &str, steps: [&str; 2], machine: &str) {
    let worker =
        start(agents, flags, &format!("RUN«printf %s-%s shell ran» {}", steps.join(" UNTIL«Left-for» ")));
    if flags.contains("gemini") {
        agents.until("pending", "approvals.0.address", worker.address.as_str());
        agents.ok(["chat", "approve", &worker.address]);
    }
    let question = next(agents, "question", &worker.address);
    let answer = format!("Left-for-{}", worker.dispatch);
    agents.ok(["reply", "--id", &question.text("id"), "--body", &answer]);
    assert_eq!(next(agents, "worker_done", &worker.address).at("origin.machine"), machine);
    assert!(agents.model.hears(&answer).to_string().contains("shell-ran"));
    shows(agents, &worker.address, "\ndone");
    let show = ["worker-show", "--dispatch", &worker.dispatch];
    agents.until(show, "worker.usage.outputTokens", 4 * 7);
    agents.ok(["worker-release", "--dispatch", &worker.dispatch]);
}

#[test]
#[ignore = "needs the agents"]
fn claude_works_by_shell_and_by_mcp() {
    with_agents(|agents| {
        works(agents, "--agent claude --permissions ask", [ASK, REPORT], "host");
        works(agents, "--agent claude --model other --effort low", [ASK_BY_MCP, REPORT_BY_MCP], "host");
        assert_eq!(
            agents.model.hears("Left").pick("model output_config.effort"),
            serde_json::json!(["other", "low"])
        );
    });
}

#[test]
#[ignore = "needs the agents"]
fn codex_works_in_its_default_sandbox_by_mcp_and_in_a_writable_one_by_spool() {
    with_agents(|agents| {
        agents.sh("git init -q").exits(0);
        let settings = || fs::read_to_string(agents.path("host/.codex/config.toml")).unwrap();
        let before = settings();
        works(agents, "--agent codex", [ASK_BY_MCP, REPORT_BY_MCP], "host");
        works(agents, "--agent codex --permissions edit --model other --effort low", [ASK, REPORT], "host");
        assert_eq!(
            agents.model.hears("Left").pick("model reasoning.effort"),
            serde_json::json!(["other", "low"])
        );
        assert_eq!(settings(), before);
    });
}

#[test]
#[ignore = "needs the agents"]
fn pi_works() {
    with_agents(|agents| {
        works(agents, "--agent pi --model other --effort high", [ASK, REPORT], "host");
        assert_eq!(
            agents.model.hears("Left").pick("model thinking.type"),
            serde_json::json!(["other", "enabled"])
        );
    });
}

#[test]
#[ignore = "needs the agents"]
fn gemini_works_by_shell_and_by_mcp() {
    with_agents(|agents| works(agents, "--agent gemini --permissions edit", [ASK_BY_MCP, REPORT], "host"));
}

#[test]
#[ignore = "needs the agents and sshd"]
fn claude_and_codex_work_over_ssh() {
    with_agents(|agents| {
        let _server = agents.add_ssh("box", "");
        works(agents, "--agent claude --on box --cwd ~/project", [ASK, REPORT], "box");
        works(agents, "--agent codex --on box --cwd ~/project", [ASK_BY_MCP, REPORT_BY_MCP], "box");
    });
}

#[test]
#[ignore = "needs the agents and sshd"]
fn a_claude_chat_starts_codex_on_the_box_and_is_woken_by_its_report() {
    with_agents(|agents| {
        let _server = box_with_a_checkout(agents);
        agents.ok("repo add .");
        let spec = format!("HOLD«work» {REPORT_BY_MCP}");
        let prompt =
            format!("RUN«towline worker-start --agent codex --on box --worktree new-child --spec '{spec}'»");
        let chat =
            agents.ok(["chat", "start", "--agent", "claude", "--prompt", &prompt]).text("chat.address");
        agents.model.holds("work");
        assert!(!shows(agents, &chat, "\ndone").contains("Towline mail"));
        agents.model.release("work");
        let heard = agents.model.hears("worker_done from session:").to_string();
        assert!(heard.contains("on box (ssh)"), "{heard}");
        wait_until("its second turn to end", || transcript(agents, &chat).matches("\ndone").count() == 2);
        assert_eq!(transcript(agents, &chat).matches("Towline mail").count(), 1);
    });
}

/// Gives a turn and waits for its end. Gives what the model was sent for it.
#[track_caller]
fn turn(agents: &Agents, worker: &Started, text: &str) -> String {
    agents.ok(["chat", "send", &worker.address, "--text", text]);
    agents.model.hears(text);
    wait_until("the turn to end", || transcript(agents, &worker.address).ends_with("\ndone"));
    until_activity(agents, worker, "done");
    agents.model.hears(text).to_string()
}

/// Kills the agent's own process, as the system does when memory runs out.
#[track_caller]
fn crash(agents: &Agents, worker: &Started) {
    let session = format!("TOWLINE_AGENT_SESSION_ID={}", worker.address.trim_start_matches("session:"));
    processes::mentioning(&session).into_iter().for_each(processes::kill);
    agents.until(["chat", "read", &worker.address], "chat.status", "exited");
}

fn resumes(agents: &Agents, agent: &str) {
    let worker = start(agents, &format!("--agent {agent}"), "Remember-this");
    next(agents, "escalation", &worker.address);
    crash(agents, &worker);
    let whoami = if agent == "codex" { "CALL«whoami»" } else { "RUN«towline whoami»" };
    let sent = turn(agents, &worker, whoami);
    assert!(sent.contains("Remember-this") && sent.contains(&worker.address), "{sent}");
    assert_eq!(transcript(agents, &worker.address).matches("Remember-this").count(), 1);

    crash(agents, &worker);
    agents.sh("cd; rm -rf .claude/projects .codex/sessions .codex/*.sqlite* .pi/agent/sessions .gemini/tmp");
    assert!(!turn(agents, &worker, "Once-more").contains("Remember-this"));
    agents.ok("check --take");
}

#[test]
#[ignore = "needs the agents"]
fn claude_and_codex_resume_after_a_kill_and_start_afresh_if_the_conversation_is_gone() {
    with_agents(|agents| ["claude", "codex"].into_iter().for_each(|agent| resumes(agents, agent)));
}

#[test]
#[ignore = "needs the agents"]
fn pi_and_gemini_resume_after_a_kill_and_start_afresh_if_the_conversation_is_gone() {
    with_agents(|agents| ["pi", "gemini"].into_iter().for_each(|agent| resumes(agents, agent)));
}

#[test]
#[ignore = "needs the agents"]
fn a_chat_keeps_its_identity_after_clear_and_mail_cannot_clear_it() {
    with_agents(|agents| {
        agents.write("host/project/private.txt", "Private-words");
        let worker = start(agents, "--agent claude", "Before-clear");
        next(agents, "escalation", &worker.address);
        agents.ok([
            "send",
            "--to",
            &worker.address,
            "--subject",
            "/clear",
            "--body",
            "/clear\n@private.txt Mailed",
        ]);
        let sent = agents.model.hears("Mailed").to_string();
        assert!(sent.contains("Before-clear") && !sent.contains("Private-words"));

        next(agents, "escalation", &worker.address);
        agents.ok(["chat", "send", &worker.address, "--text", "/clear"]);
        next(agents, "escalation", &worker.address);
        assert!(!turn(agents, &worker, &format!("After-clear {REPORT}")).contains("Before-clear"));
        next(agents, "worker_done", &worker.address);
        agents.ok(["chat", "close", &worker.address]);
        let sent = turn(agents, &worker, "Resumed");
        assert!(sent.contains("After-clear") && !sent.contains("Before-clear"));
    });
}

#[test]
#[ignore = "needs the agents"]
fn mail_sent_in_mid_turn_waits_for_its_end_and_outlasts_an_interruption() {
    with_agents(|agents| {
        for agent in ["claude", "codex", "pi", "gemini"] {
            let start = ["chat", "start", "--agent", agent, "--prompt", &format!("HOLD«{agent}»")].words();
            let chat = agents.ok(start).text("chat.address");
            let mail = |subject: &str| agents.ok(["send", "--to", &chat, "--subject", subject]);
            agents.model.holds(agent);
            mail(&format!("Waited-{agent} HOLD«{agent}-2»"));
            agents.model.release(agent);
            agents.model.holds(&format!("{agent}-2"));
            let all = transcript(agents, &chat);
            assert!(all.split_once("\ndone").is_some_and(|(_, after)| after.contains("Waited")), "{all}");

            mail(&format!("Interrupted-{agent}"));
            agents.ok(["chat", "close", &chat]);
            agents.model.release(&format!("{agent}-2"));
            agents.ok(["chat", "send", &chat, "--text", "Go on"]);
            agents.model.hears(&format!("Interrupted-{agent}"));
            let delivered =
                || agents.ok(["inbox", "--terminal", &chat]).at("messages.0.delivered_at").as_str().map(drop);
            wait_for("the receipt", delivered);
            agents.ok(["chat", "rm", &chat]);
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn a_prompt_blocks_its_worker_until_it_is_approved_or_denied() {
    with_agents(|agents| {
        for agent in ["claude", "codex", "gemini"] {
            let touch = |file: &str| match agent {
                "codex" => format!(
                    r#"TOOL«exec_command {{"cmd":"touch {file}","sandbox_permissions":"require_escalated"}}»"#
                ),
                _ => format!("RUN«touch {file}»"),
            };
            let [denied, allowed] = ["denied", "allowed"].map(|verdict| format!("{agent}-{verdict}"));
            let spec = [touch(&denied), touch(&allowed), REPORT_BY_MCP.into()].join(" ");
            let worker = start(agents, &format!("--agent {agent} --permissions ask"), &spec);
            for (file, verdict) in [(&denied, "deny --reason Not-that-one"), (&allowed, "approve")] {
                wait_until("a prompt", || agents.ok("pending")["approvals"].to_string().contains(file));
                until_activity(agents, &worker, "blocked").text("worker.blockedSince");
                // The prompt is the keeper's, and outlasts the host.
                processes::kill(agents.host_pid());
                agents.ok(format!("chat {verdict} {}", worker.address));
            }
            next(agents, "worker_done", &worker.address);
            assert_eq!([denied, allowed].map(|file| agents.cwd.join(file).exists()), [false, true]);
            assert!(agents.ok("pending").list("approvals").is_empty());
            agents.ok(["worker-release", "--dispatch", &worker.dispatch]);
        }
        agents.model.hears("Not-that-one");
    });
}

#[test]
#[ignore = "needs the agents"]
fn a_providers_error_tells_the_coordinator_once() {
    with_agents(|agents| {
        for agent in ["claude", "codex", "pi", "gemini"] {
            agents.model.refuse(true);
            let worker = start(agents, &format!("--agent {agent}"), "Work");
            let told = next(agents, "escalation", &worker.address);
            assert!(told.text("body").contains("the request is not taken"), "{told:#}");
            agents.ok(["chat", "send", &worker.address, "--text", "Try-again"]);
            let failed_again = |all: String| {
                all.split_once("Try-again").is_some_and(|(_, after)| after.contains("not taken"))
            };
            wait_until("a second failure", || failed_again(transcript(agents, &worker.address)));

            agents.model.refuse(false);
            agents.ok([
                "chat",
                "send",
                &worker.address,
                "--text",
                if agent == "pi" { REPORT } else { REPORT_BY_MCP },
            ]);
            next(agents, "worker_done", &worker.address);
            agents.ok(["worker-release", "--dispatch", &worker.dispatch]);
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn codex_cannot_leave_its_sandbox_by_spool_socket_or_mcp() {
    with_agents(|agents| {
        agents.configure(
            "max_depth = 2\n[agents.codex.profiles.online]\nextends = 'auto'\n\
             args = ['-c', 'sandbox_workspace_write.network_access=true']",
        );
        let outside = agents.path("outside");
        // Codex tells nothing of a command that fails at once with "sandbox" in its output.
        let escape = format!("worker-start --json --spec Out -- touch {outside} || true");
        let spec = format!(
            r#"RUN«touch {outside} inside $TOWLINE_CHAT_SCRATCH_DIR/note; ls $TOWLINE_CHAT_SCRATCH_DIR | tr a-z A-Z»
               RUN«towline {escape}»
               RUN«env -i TOWLINE_HOME=$TOWLINE_HOME TOWLINE_SPOOL=$TOWLINE_SPOOL $TOWLINE_CLI_COMMAND {escape}»
               CALL«worker_start {{"spec":"Out","command":["touch","{outside}"]}}» {REPORT}"#
        );
        // With no network its calls go by spool, and with it by socket.
        for profile in ["auto", "online"] {
            let worker = start(agents, &format!("--agent codex --permissions {profile}"), &spec);
            next(agents, "worker_done", &worker.address);
            let all = transcript(agents, &worker.address);
            assert_eq!(all.matches("this launch of codex is restricted").count(), 3, "{all}");
            assert!(all.contains("Read-only file system") && all.contains("NOTE"), "{all}");
            assert!(agents.cwd.join("inside").exists() && !fs::exists(&outside).unwrap());
        }
    });
}
