//! Mail gets to the model, whatever its tools do with their output.

use serde_json::json;
use towline_tests::{wait_until, with_agents};

use super::*;

const TAKE: &str = "RUN«towline check --take»";

/// A command in Codex's shell, which stops waiting for it at once.
fn abandoned(command: &str) -> String {
    format!("TOOL«exec_command {}»", json!({"cmd": command, "yield_time_ms": 250}))
}

fn send(agents: &Agents, worker: &Started, body: &str) -> String {
    agents.ok(["send", "--to", &worker.address, "--subject", "Note", "--body", body]).text("message.id")
}

fn lines(name: &str, count: usize) -> Vec<String> {
    (0..count).map(|line| format!("{name}.{line:04} {}", "keep this in mind ".repeat(5))).collect()
}

fn last_request(agents: &Agents) -> String {
    agents.model.requests().pop().unwrap().to_string()
}

/// Waits until the worker has stopped with nothing more to come, which must be all that is told of it.
#[track_caller]
fn stops(agents: &Agents, worker: &Started) -> String {
    assert!(next(agents, "escalation", &worker.address).text("subject").contains("without a report"));
    agents.ok(["worker-stop", "--dispatch", &worker.dispatch]);
    last_request(agents)
}

#[test]
#[ignore = "needs the agents"]
fn mail_that_the_model_saw_comes_once_and_mail_that_it_did_not_comes_again() {
    with_agents(|agents| {
        for agent in ["claude --permissions edit", "codex --permissions edit", "pi"] {
            for how in ["chat", "terminal", "resumed"] {
                let name = format!("{}-{how}", agent.split(' ').next().unwrap());
                let [first, second] = ["first", "second"].map(|hold| format!("{hold} {name}"));
                let steps =
                    format!("HOLD«{first}» {TAKE} HOLD«{second}» RUN«towline check --take | tail -n 1»");
                let worker = match how {
                    "resumed" => resumed(agents, agent, &steps),
                    mode => start(agents, &format!("--mode {mode} --agent {agent}"), &steps),
                };
                for (hold, body) in [(&first, "Seen-whole"), (&second, "Cut-off\nby tail")] {
                    agents.model.holds(hold);
                    send(agents, &worker, body);
                    agents.model.release(hold);
                }
                let heard = stops(agents, &worker);
                assert_eq!(
                    ["Seen-whole", "Cut-off"].map(|text| heard.matches(text).count()),
                    [1, 1],
                    "{name}"
                );
            }
        }
    });
}

/// A worker whose second process is given `steps`.
fn resumed(agents: &Agents, agent: &str, steps: &str) -> Started {
    let start = [["chat", "start", "--prompt", "Hello", "--agent"].words(), agent.words()].concat();
    let address = agents.ok(start).text("chat.address");
    crate::agents::shows(agents, &address, "\ndone");
    agents.ok(["chat", "close", &address]);
    agents.ok(["chat", "send", &address, "--text", "Again"]);
    let dispatch = agents.ok(["worker-start", "--terminal", &address, "--spec", steps]).text("dispatchId");
    Started { address, dispatch }
}

#[test]
#[ignore = "needs the agents"]
fn what_a_command_takes_after_codex_left_it_running_still_gets_to_the_model() {
    with_agents(|agents| {
        let codex = "--agent codex --permissions edit";
        // The answer comes while the model is at work, so its turn ends with the question closed.
        let ask = abandoned("towline ask --question Which >/dev/null; touch asked");
        let worker = start(agents, codex, &format!("{ask} HOLD«asked»"));
        let question = next(agents, "question", &worker.address);
        agents.model.holds("asked");
        agents.ok(["reply", "--id", &question.text("id"), "--body", "0"]);
        wait_until("the command to take it", || agents.cwd.join("asked").exists());
        agents.model.release("asked");
        assert!(stops(agents, &worker).contains("Re: Which"));

        // Its next wait in the same turn gets what the last one took.
        let wait = abandoned("towline check --wait --take; touch took");
        let worker = start(agents, codex, &format!("{wait} HOLD«took» RUN«towline check --wait --take»"));
        agents.model.holds("took");
        send(agents, &worker, "Taken-unseen");
        wait_until("the command to take it", || agents.cwd.join("took").exists());
        agents.model.release("took");
        let heard = stops(agents, &worker);
        assert!(heard.matches("Taken-unseen").count() == 1 && !heard.contains("Towline mail"));

        // A wait that outlives the turn neither takes mail nor holds it up, whatever it waits for.
        for flags in ["--take", "", "--types question"] {
            let worker = start(agents, codex, &abandoned(&format!("towline check --wait {flags}")));
            next(agents, "escalation", &worker.address);
            send(agents, &worker, "After-the-turn");
            assert!(stops(agents, &worker).contains("After-the-turn"), "{flags}");
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn a_check_that_fails_after_codex_left_its_report_running_is_mail_and_no_stall() {
    with_agents(|agents| {
        let report = abandoned("towline send --type worker_done --outcome succeeded --subject Early");
        let flags =
            "--agent codex --permissions edit --verify 'until [ -e go ]; do sleep 0.1; done; test -e fixed'";
        let worker =
            start(agents, flags, &format!("{report} UNTIL«verify_failed» RUN«touch fixed» {REPORT}"));
        crate::agents::shows(agents, &worker.address, "\ndone");
        agents.write("host/project/go", "");
        next(agents, "worker_done", &worker.address);

        // A refusal that the model saw is not mailed as well.
        let worker = start(agents, "--agent codex --permissions edit --verify false", REPORT);
        assert!(!stops(agents, &worker).contains("Towline mail"));
    });
}

#[test]
#[ignore = "needs the agents"]
fn no_result_holds_more_mail_than_a_tool_shows() {
    with_agents(|agents| {
        for (agent, take) in [("codex", TAKE), ("codex", r#"CALL«check {"take":true}»"#), ("claude", TAKE)]
        {
            let hold = format!("{agent} {}", &take[..3]);
            let spec = format!("HOLD«{hold}» {}", take.repeat(5));
            let worker = start(agents, &format!("--agent {agent} --permissions edit"), &spec);
            agents.model.holds(&hold);
            let bodies = Vec::from_iter((0..20).map(|note| lines(&format!("note{note:02}"), 30)));
            bodies.iter().for_each(|body| drop(send(agents, &worker, &body.join("\n"))));
            agents.model.release(&hold);
            let heard = stops(agents, &worker);
            assert!(
                bodies.iter().flatten().all(|line| heard.matches(line.trim_end()).count() == 1),
                "{hold}"
            );
            assert!(!heard.contains("Towline mail"), "{hold}");
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn the_commands_that_are_named_for_a_long_message_show_all_of_it() {
    with_agents(|agents| {
        for agent in ["claude", "codex"] {
            let worker = start(
                agents,
                &format!("--agent {agent} --permissions edit"),
                &format!("HOLD«{agent}» {TAKE}"),
            );
            agents.model.holds(agent);
            let body = lines("long", 700);
            let id = send(agents, &worker, &body.join("\n"));
            agents.model.release(agent);
            let (named, mut followed) = (format!("towline inbox --id {id} --cursor "), Vec::new());
            loop {
                next(agents, "escalation", &worker.address);
                let heard = last_request(agents);
                let cursor = heard.rsplit(&named).next().unwrap().split(|c: char| !c.is_ascii_digit()).next();
                let command = format!("RUN«{named}{}»", cursor.unwrap());
                if followed.contains(&command) {
                    assert!(body.iter().all(|line| heard.contains(line.trim_end())), "{agent}");
                    break;
                }
                agents.ok(["chat", "send", &worker.address, "--text", &command]);
                followed.push(command);
            }
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn the_briefs_tools_are_offered_at_once_and_the_others_are_found_by_a_search() {
    with_agents(|agents| {
        // Without this, Claude hides no tool from a model that is not at its maker's address.
        let claude = "--agent claude --env ENABLE_TOOL_SEARCH=true";
        for flags in [claude, "--agent codex", "--agent codex --model gpt-6-sol"] {
            let before = agents.model.requests().len();
            let searches = if flags.contains("gpt") { "" } else { "CALL«task_list»" };
            let spec = format!(r#"CALL«brief» CALL«check» {ASK_BY_MCP} {searches} {REPORT_BY_MCP}"#);
            let worker = start(agents, flags, &spec);
            let question = next(agents, "question", &worker.address);
            assert_eq!(agents.model.requests().len() - before, 3, "{flags} had to search");
            assert!(!last_request(agents).contains("List a run's tasks"), "{flags}");
            agents.ok(["reply", "--id", &question.text("id"), "--body", "Any"]);
            next(agents, "worker_done", &worker.address);
            agents.ok(["worker-release", "--dispatch", &worker.dispatch]);
        }
    });
}
