//! Tokens and cost. Each answer of the scripted model takes 100 new tokens and 40 cached ones, and gives 7.

use serde_json::json;
use towline_tests::{wait_until, with_agents};

use super::*;

const TOKENS: &str = "inputTokens cachedInputTokens outputTokens";

fn of_answers(count: u64) -> Value {
    json!([100 * count, 40 * count, 7 * count])
}

fn usage(agents: &Agents, dispatch: &str) -> Value {
    agents.ok(["worker-show", "--dispatch", dispatch]).at("worker.usage").clone()
}

#[test]
#[ignore = "needs the agents"]
fn a_plans_worker_counts_every_answer_and_one_that_is_stopped_those_that_it_had() {
    with_agents(|agents| {
        for (agent, permissions) in
            [("claude", "edit"), ("codex", "edit"), ("pi", "auto"), ("gemini", "auto")]
        {
            let has_used = |used: &Value, answers| {
                assert_eq!(used.pick(TOKENS), of_answers(answers), "{agent}");
                assert_eq!(used["costUsd"].as_f64() > Some(0.0), agent == "claude", "{used}");
            };
            let plan = format!(
                "version = 1\nname = '{agent}'\n[tasks.fix]\nspec = 'RUN«ls» {REPORT}'\n\
                 agent = '{agent}'\npermissions = '{permissions}'\ncwd = '.'"
            );
            agents.ok(["plan", "apply", &agents.write("plan.toml", plan)]);
            has_used(
                agents.until("worker-list", "workers.0.terminalState", "released").at("workers.0.usage"),
                3,
            );

            // Gemini tells nothing of a turn that is cut short.
            if agent != "gemini" {
                let worker = start(agents, &format!("--agent {agent}"), &format!("RUN«ls» HOLD«{agent}»"));
                agents.model.holds(agent);
                agents.ok(["worker-stop", "--dispatch", &worker.dispatch]);
                has_used(&usage(agents, &worker.dispatch), 1);
            }
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn nothing_is_counted_twice_or_dropped_across_subagents_a_resume_and_a_clear() {
    with_agents(|agents| {
        let subagent = json!({"description": "Look", "prompt": "Look", "run_in_background": false});
        for (agent, step) in [("claude", format!("TOOL«Agent {subagent}»")), ("codex", "RUN«ls»".into())]
        {
            let before = agents.model.requests().len();
            let worker = start(agents, &format!("--agent {agent}"), &format!("{step} {REPORT_BY_MCP}"));
            next(agents, "worker_done", &worker.address);
            let is_idle = || agents.ok(["chat", "read", &worker.address]).at("chat.activity") == "done";
            wait_until("its turn to end", is_idle);
            let first = (usage(agents, &worker.dispatch), agents.model.requests().len() - before);
            agents.ok(["chat", "close", &worker.address]);
            for text in [&format!("Resumed-{agent}"), "/clear", &format!("Cleared-{agent}")] {
                agents.ok(["chat", "send", &worker.address, "--text", text]);
            }
            agents.model.hears(&format!("Cleared-{agent}"));
            wait_until("its turns to end", is_idle);
            let (used, answers) = (usage(agents, &worker.dispatch), agents.model.requests().len() - before);
            assert_eq!(used.pick(TOKENS), of_answers(answers as u64), "{agent}");
            let each = |used: &Value, answers| {
                used["costUsd"].as_f64().map(|cost| (1e9 * cost / answers as f64).round())
            };
            assert_eq!(each(&used, answers), each(&first.0, first.1));
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn an_agent_in_a_terminal_counts_its_tokens() {
    with_agents(|agents| {
        for agent in ["claude", "codex --permissions edit", "pi"] {
            let worker =
                start(agents, &format!("--mode terminal --agent {agent}"), &format!("RUN«ls» {REPORT}"));
            next(agents, "worker_done", &worker.address);
            wait_until(agent, || usage(agents, &worker.dispatch).pick(TOKENS) == of_answers(3));
        }
    });
}
