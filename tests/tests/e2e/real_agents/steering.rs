//! `steer`, `interrupt` and `resume`.

use serde_json::json;
use towline_tests::{Shell, processes, wait_for, wait_until, with_agents};

use super::*;

const AGENTS: [(&str, &str); 3] =
    [("claude", "claude --permissions edit"), ("codex", "codex --permissions edit"), ("pi", "pi")];

/// A step that runs until `NAME.go` exists.
fn long_step(there: &Shell, name: &str) -> String {
    let script =
        format!("touch {name}.began; until [ -e {name}.go ]; do sleep 0.1; done; echo {name}-$((40+2))");
    std::fs::write(there.cwd.join(format!("{name}.sh")), script).unwrap();
    let settings = json!({"permissions": {"allow": ["Bash(sh *)"]}});
    std::fs::write(there.user_home().join(".claude/settings.json"), settings.to_string()).unwrap();
    format!("RUN«sh {}/{name}.sh»", there.cwd.display())
}

fn until_begun(there: &Shell, name: &str) {
    wait_until(&format!("{name} to begin"), || there.cwd.join(format!("{name}.began")).exists());
}

fn is_running(there: &Shell, name: &str) -> bool {
    !processes::mentioning(&format!("{}/{name}.sh", there.cwd.display())).is_empty()
}

fn is_steered(agents: &Agents, there: &Shell, name: &str, flags: &str) {
    // Pi takes one steer a step.
    let worker = start(agents, flags, &format!("{} RUN«ls» HOLD«{name}» {REPORT}", long_step(there, name)));
    until_begun(there, name);
    let (first, second) = (format!("Steer-{name}"), format!("Urgent-{name}"));
    agents.ok([
        "send",
        "--to",
        &worker.address,
        "--priority",
        "urgent",
        "--subject",
        "Note",
        "--body",
        &second,
    ]);
    assert_eq!(agents.ok(["steer", &worker.dispatch, &first])["delivery"], "queued", "{name}");
    there.sh(&format!("touch {name}.go"));
    agents.model.holds(name);
    assert!(agents.model.hears(&second).to_string().contains(&format!("{name}-42")), "{name} was cut off");
    assert!(
        agents.model.hears(&second).to_string().contains(&first),
        "{name} reads it late\n{}",
        transcript(agents, &worker.address)
    );
    agents.model.release(name);
    next(agents, "worker_done", &worker.address);
    until_activity(agents, &worker, "done");
    assert_eq!([&first, &second].map(|text| times_heard(agents, text)), [1, 1], "{name}");
}

#[test]
#[ignore = "needs the agents and sshd"]
fn a_steer_and_urgent_mail_reach_the_running_turn_once_on_any_machine() {
    with_agents(|agents| {
        let (_server, there) = agents.add_ssh("box", "");
        for (agent, flags) in AGENTS {
            is_steered(
                agents,
                &there,
                agent,
                &format!("--agent {flags} --on box --cwd {}", there.cwd.display()),
            );
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn so_they_do_in_a_terminal() {
    with_agents(|agents| {
        for (agent, flags) in AGENTS {
            is_steered(agents, agents, agent, &format!("--agent {flags} --mode terminal"));
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn an_acp_agent_gets_a_steer_in_its_next_turn_and_can_be_interrupted() {
    with_agents(|agents| {
        let worker = start(agents, "--agent gemini --permissions auto", &long_step(agents, "work"));
        until_begun(agents, "work");
        assert_eq!(
            agents.ok(["steer", &worker.dispatch, &format!("Later {REPORT}")])["delivery"],
            "next_turn"
        );
        assert_eq!(agents.ok(["interrupt", &worker.dispatch])["isConfirmed"], true);
        next(agents, "worker_done", &worker.address);
        assert!(!is_running(agents, "work"));
        assert_eq!(times_heard(agents, "Later RUN"), 1);
    });
}

#[test]
#[ignore = "needs the agents"]
fn an_interrupt_ends_the_running_command_and_loses_no_message() {
    with_agents(|agents| {
        for (agent, flags) in AGENTS {
            let [one, two] = ["one", "two"].map(|step| format!("{agent}-{step}"));
            let spec = format!("{} {} {REPORT}", long_step(agents, &one), long_step(agents, &two));
            let worker = start(agents, &format!("--agent {flags}"), &spec);
            until_begun(agents, &one);
            let stopped = agents.ok(["interrupt", &worker.dispatch]);
            assert_eq!(stopped.pick("isConfirmed activity"), json!([true, "paused"]), "{agent}");
            wait_until(&format!("{agent}'s command to end"), || !is_running(agents, &one));
            let listed =
                agents.ok("ls").list("tasks").iter().find(|it| it["agent"] == agent).unwrap().clone();
            assert!(listed["state"] == "needs_you" && listed.text("next").contains("resume"), "{listed:#}");
            assert!(!agents.cwd.join(format!("{two}.began")).exists());
            agents.ok(["send", "--to", &worker.address, "--subject", &format!("Mail-{agent}")]);

            assert_eq!(agents.ok(["resume", &worker.dispatch])["wasPaused"], true);
            until_begun(agents, &two);
            let mut steer = agents.spawn(["steer", &worker.dispatch, &format!("Unread-{agent}")]);
            wait_for("the steer to be posted", || {
                agents
                    .ok(["inbox", "--terminal", &worker.address])
                    .each("messages", "body")
                    .contains(&format!("Unread-{agent}"))
                    .then_some(())
            });
            agents.ok(["interrupt", &worker.dispatch, &format!("Instead-{agent}")]);
            next(agents, "worker_done", &worker.address);
            assert!(!is_running(agents, &two), "{agent}");
            for text in ["Mail", "Unread", "Instead"] {
                assert_eq!(times_heard(agents, &format!("{text}-{agent}")), 1, "{text} to {agent}");
            }
            wait_until("steer to return", || !steer.is_running());
        }
    });
}
