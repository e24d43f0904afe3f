//! The load: a coordinator, workers that come and go, and a name called `clerk` on every machine.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::Value;
use towline_tests::processes::Signal;
use towline_tests::{Fields, Shell};

use super::caller::Caller;
use super::fleet::{Fleet, MACHINES, Site};
use super::log::{Act, Line, text};
use super::{Campaign, WORKERS};

pub(super) const LEAD: &str = "lead@host";
/// Holds a folder for each start, whose `pids` has a line for each process that it caused.
pub(super) const STARTS: &str = "starts";
const WORKER: &str = r#"trap "exit 0" USR1; env -0 >"$0/env"; echo $$ >>"$0/pids"; sleep 1000000 & wait"#;

pub(super) fn as_lead<'a>(campaign: &'a Campaign, fleet: &Fleet, name: &str) -> Caller<'a> {
    Caller::new(campaign, &fleet.world, name, fleet.lead().clone(), [LEAD, "host"])
}

pub(super) fn as_clerk<'a>(campaign: &'a Campaign, fleet: &Fleet, site: &Site, name: &str) -> Caller<'a> {
    let (name, address) = (format!("{name}-{}", site.name), format!("clerk@{}", site.name));
    Caller::new(campaign, &fleet.world, &name, site.shell.named("clerk"), [&address, site.name])
}

/// Reads mail and answers questions, until the last worker has gone.
pub(super) fn coordinate(lead: &mut Caller) {
    while lead.campaign.seated.load(SeqCst) > 0 {
        let mail = lead.collect("--wait --timeout-ms 3000").unwrap_or_default();
        for question in mail.iter().filter(|message| message["type"] == "question") {
            let key = question.text("subject");
            let words = format!("reply --id {} --body '{}'", question.text("id"), text(&key));
            lead.insist(&format!("re-{key}"), Act::Answer, &words);
        }
        lead.campaign.sleep(Duration::from_secs_f64(10.0 / lead.campaign.rate));
    }
}

/// Makes tasks in a run of its own, sends mail and reads it.
pub(super) fn keep_books(clerk: &mut Caller) {
    while rest(clerk, 3.0) {
        let key = clerk.next_key();
        match clerk.random.u8(..4) {
            0 => clerk.call(
                &key,
                Act::Task,
                &format!("task-create --task-title {key} --spec '{}'", text(&key)),
            ),
            1 => send(clerk, &key, LEAD),
            _ => _ = clerk.collect("--wait --timeout-ms 1000"),
        }
    }
}

/// False once the faults are over. A caller of `weight` 1 is one of [`WORKERS`] who share the rate.
fn rest(caller: &mut Caller, weight: f64) -> bool {
    let mean = WORKERS as f64 / caller.campaign.rate / weight;
    caller.campaign.pause(Duration::from_secs_f64(2.0 * mean * caller.random.f64()))
}

pub(super) fn send(caller: &mut Caller, key: &str, to: &str) {
    let words = format!("send --to {to} --subject {key} --body '{}'", text(key));
    caller.call(key, Act::Mail { to: to.into() }, &words);
}

/// Keeps one worker at work on `site`, and replaces it when it is done.
pub(super) fn fill_seat(campaign: &Campaign, fleet: &Fleet, site: &Site, seat: usize) {
    let mut lead = as_lead(campaign, fleet, &format!("seat{seat}"));
    let mut is_first = true;
    while campaign.pause(Duration::ZERO) {
        let key = lead.next_key();
        let (mode, by_exit) =
            (if lead.random.bool() { "chat" } else { "terminal" }, lead.random.u8(..4) == 0);
        let folder = fleet.world.path(&format!("{STARTS}/{key}"));
        fs::create_dir_all(&folder).unwrap();
        let words = format!(
            "worker-start --on {} --mode {mode} --task-title {key} --spec '{}' --timeout-ms 10000 {} -- sh -c '{WORKER}' {folder}",
            site.name,
            text(&key),
            if by_exit { "--report-exit" } else { "" },
        );
        let started = lead.insist(&key, Act::Start, &words);
        let (task, dispatch) = (started.text("taskId"), started.text("dispatchId"));
        // A full disk may fail a start.
        if started["state"] != "ready"
            && state_after(&mut lead, &dispatch, &["starting", "outcome_unknown"]) != "ready"
        {
            lead.log.note(&Line::Left { task, status: "ready".into() });
            continue;
        }
        let pids = || fs::read_to_string(format!("{folder}/pids")).ok()?.lines().next()?.parse().ok();
        let pid = lead.keep_at("a worker's process", |_| pids());
        let (shell, address) = site.shell.of_actor(format!("{folder}/env").as_ref());
        let mut worker =
            Caller::new(campaign, &fleet.world, &format!("worker-{key}"), shell, [&address, site.name]);
        worker.sandboxed = seat.is_multiple_of(7);
        campaign.ready.fetch_add(usize::from(std::mem::take(&mut is_first)), SeqCst);

        for _ in 0..worker.random.u8(2..30) {
            if rest(&mut worker, 1.0) {
                work(&mut worker, fleet, site);
            }
        }
        let failed = !by_exit && worker.random.u8(..4) == 0;
        if !by_exit {
            let (key, outcome) = (worker.next_key(), if failed { "failed" } else { "succeeded" });
            let words = format!(
                "send --type worker_done --outcome {outcome} --subject {key} --body '{}'",
                text(&key)
            );
            worker.insist(&key, Act::Report, &words);
        }
        worker.log.note(&Line::Left { task, status: if failed { "failed" } else { "completed" }.into() });
        if by_exit || worker.random.bool() {
            assert!(fleet.signal(pid, Signal::USR1), "the worker of {key} has died");
        } else {
            state_after(&mut lead, &dispatch, &["ready"]);
            lead.insist(
                &format!("{key}.release"),
                Act::Release,
                &format!("worker-release --dispatch {dispatch}"),
            );
        }
    }
}

/// Waits for a worker's state to be none of `passing`.
fn state_after(lead: &mut Caller, dispatch: &str, passing: &[&str]) -> String {
    lead.keep_at(&format!("{dispatch} to be past {passing:?}"), |lead| {
        let state = lead.try_once(&format!("worker-show --dispatch {dispatch}"))?.text("worker.workerState");
        (!passing.contains(&state.as_str())).then_some(state)
    })
}

fn work(worker: &mut Caller, fleet: &Fleet, site: &Site) {
    let (key, other) = (worker.next_key(), &fleet.sites[worker.random.usize(..MACHINES.len())]);
    match worker.random.u8(..20) {
        0 if other.name != site.name => {
            let own = worker.shell.clone();
            let (home, spool) = (other.shell.home(), "TOWLINE_SPOOL");
            worker.shell = Shell::without(&other.clock.on(&own), spool).with("TOWLINE_HOME", home);
            // Should this call start that machine's daemon, it must be as that machine would.
            worker.shell = worker.shell.running(&other.shell.program).with("HOME", other.shell.user_home());
            let sandboxed = std::mem::take(&mut worker.sandboxed);
            worker.attempt(&key, &Act::Stray, &format!("send --to {LEAD} --subject {key}"), &mut None);
            (worker.shell, worker.sandboxed) = (own, sandboxed);
        }
        1 => {
            let (words, mut retry) = (format!("ask --question {key} --timeout-ms 20000"), Some(key.clone()));
            let answer = |result: Value| result["answer"].as_str().map(String::from);
            let answer =
                worker.keep_at(&key, |it| answer(it.attempt(&key, &Act::Question, &words, &mut retry)?));
            worker.log.note(&Line::Answered { key, answer });
        }
        2..=7 => send(worker, &key, &format!("clerk@{}", other.name)),
        _ => send(worker, &key, LEAD),
    }
}
