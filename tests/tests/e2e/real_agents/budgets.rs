//! Limits on tokens and cost. Each answer of the scripted model takes 147 tokens.

use serde_json::json;
use towline_tests::{wait_until, with_agents};

use super::*;
use crate::landing::{listed, until_state};

fn five_steps(name: &str) -> String {
    format!("{}{REPORT}", format!("RUN«echo x >>{name}» ").repeat(5))
}

fn calls(agents: &Agents, name: &str) -> usize {
    agents.model.requests().iter().filter(|it| it.to_string().contains(&format!("echo x >>{name}»"))).count()
}

#[test]
#[ignore = "needs the agents"]
fn a_spent_budget_pauses_each_agent_within_one_call_and_resume_loses_nothing() {
    with_agents(|agents| {
        agents.configure("[agents.codex.prices.default]\ninput = 1000\ncached_input = 0\noutput = 0");
        for (name, flags) in [
            ("claude", "--agent claude --max-tokens 200"),
            ("pi", "--agent pi --max-tokens 200"),
            ("codex", "--agent codex --max-cost 0.15"),
        ] {
            let worker =
                start(agents, &format!("{flags} --permissions auto --task-title {name}"), &five_steps(name));
            let paused = until_state(agents, name, "needs_you");
            assert!(paused.text("detail").contains("its budget is spent"), "{paused:#}");
            assert_eq!(paused["next"], format!("towline resume {name}"));
            next(agents, "escalation", &worker.address);
            // The second call is the one that overshoots. A third may have begun before the agent is told.
            assert!(calls(agents, name) <= 3 && paused["tokens"].as_u64() <= Some(3 * 147), "{paused:#}");

            agents.refused("invalid_argument", ["resume", name, "--max-tokens", "100"]);
            agents.ok(["resume", name, "--no-budget"]);
            next(agents, "worker_done", &worker.address);
            // Only Claude can be held between two calls. Another's last command may be cut off, and its model is told.
            let ran = agents.sh(&format!("wc -l <{name}")).stdout;
            assert!(ran == "5\n" || name != "claude" && ran == "4\n", "{name}: {ran}");
        }
        assert_eq!(listed(agents, "pi").get("costUsd"), None, "nobody has priced its model");
        assert!(listed(agents, "codex")["costUsd"].as_f64() >= Some(0.6));
    });
}

#[test]
#[ignore = "needs the agents"]
fn a_cost_that_cannot_be_measured_is_refused_or_pauses() {
    with_agents(|agents| {
        for flags in [
            "codex --max-cost 1",
            "claude --mode terminal --max-cost 1",
            "gemini --max-tokens 9",
            "claude --fallback codex --max-cost 1",
        ] {
            let refusal =
                agents.refused("invalid_argument", format!("worker-start --spec Work --agent {flags}"));
            assert!(refusal.text("message").contains("cannot be held"), "{refusal:#}");
        }
        assert_eq!(agents.ok("ls --all")["tasks"], json!([]));
        start(agents, "--agent pi --max-cost 1 --task-title pi", &five_steps("pi"));
        assert!(until_state(agents, "pi", "needs_you").text("detail").contains("gives no cost"));
        agents.refused("invalid_argument", "resume pi");
    });
}

#[test]
#[ignore = "needs the agents"]
fn the_keeper_holds_a_runs_budget_while_the_host_is_away() {
    with_agents(|agents| {
        let run = agents.ok("run-create --objective Night --max-tokens 200").text("run.id");
        let worker = start(
            agents,
            "--agent claude --permissions auto --task-title first",
            &format!("HOLD«away» {}", five_steps("first")),
        );
        agents.model.holds("away");
        agents.ok("host stop");
        agents.model.release("away");
        wait_until("two steps", || agents.sh("wc -l <first").stdout == "2\n");
        until_activity(agents, &worker, "paused");
        assert_eq!(calls(agents, "first"), 2);

        agents.refused("budget_spent", "worker-start --spec Second --agent claude");
        agents.with("CLAUDE_CODE_SESSION_ID", "window").refused("forbidden", ["resume", "--run", &run]);
        assert!(agents.plain("status").contains("294"), "{}", agents.plain("status"));
        agents.ok(["resume", "--run", &run, "--max-tokens", "5k"]);
        until_state(agents, "first", "done");
    });
}
