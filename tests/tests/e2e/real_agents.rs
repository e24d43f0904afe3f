//! Claude Code, Codex, Pi and Gemini themselves, against a scripted model.

mod budgets;
mod chats;
mod doctor;
mod first_task;
mod mail;
mod moving;
mod prompts;
mod quotas;
mod reviews;
mod steering;
mod usage;
mod working_day;
mod worktrees;
mod writing;

use serde_json::Value;
use towline_tests::{Agents, Fields, Sshd, Words};

use crate::agents::transcript;

const REPORT: &str = "RUN«towline send --type worker_done --outcome succeeded --subject Finished»";
const REPORT_BY_MCP: &str = r#"CALL«send {"type":"worker_done","outcome":"succeeded","subject":"Finished"}»"#;
const ASK: &str = "RUN«towline ask --question Which»";
const ASK_BY_MCP: &str = r#"CALL«ask {"question":"Which"}»"#;

struct Started {
    address: String,
    dispatch: String,
}

#[track_caller]
fn start(agents: &Agents, flags: &str, spec: &str) -> Started {
    let started = agents.ok([["worker-start", "--spec", spec].words(), flags.words()].concat());
    Started { address: started.text("effects.0.id"), dispatch: started.text("dispatchId") }
}

#[track_caller]
fn until_activity(agents: &Agents, worker: &Started, activity: &str) -> Value {
    let show = ["worker-show", "--dispatch", &worker.dispatch];
    agents.until(show, "worker.projection.stage.activity", activity)
}

/// How many times the model's latest conversation that holds `text` holds it.
#[track_caller]
fn times_heard(agents: &Agents, text: &str) -> usize {
    agents.model.hears(text).to_string().matches(text).count()
}

/// The one message that comes next, which must be of this type and from this sender.
#[track_caller]
fn next(agents: &Agents, kind: &str, from: &str) -> Value {
    let mail = agents.ok("check --wait --take --timeout-ms 55000");
    let seen = Vec::from_iter(mail.list("messages").iter().map(|message| message.pick("type from_handle")));
    let said = || if from.starts_with("term_") { String::new() } else { transcript(agents, from) };
    assert_eq!(seen, [serde_json::json!([kind, from])], "{mail:#}\n{}", said());
    mail.at("messages.0").clone()
}

/// Adds `box`, where `~/project` is a checkout of the same repository as on the host's machine.
fn box_with_a_checkout(agents: &Agents) -> Sshd {
    let (server, there) = agents.add_ssh("box", "");
    for shell in [&***agents, &there] {
        let commit = "git -c user.name=Tester -c user.email=tester@example.invalid commit -qm One";
        let origin = "git remote add origin git@example.invalid:acme/parser.git";
        shell.sh(&format!("git init -q && git add . && {commit} && {origin}")).exits(0);
    }
    agents.ok(["repo", "add", there.cwd.to_str().unwrap(), "--on", "box"]);
    server
}
