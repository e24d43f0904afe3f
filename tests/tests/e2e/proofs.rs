//! Reports with evidence, and `--verify`. `spool` and `mcp` have the same on their channels.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use towline_proto::Claim;
use towline_proto::codec::{self, Json};
use towline_proto::link::Hello;
use towline_proto::local::{LocalCall, Outage, Request};
use towline_tests::{Fields, Shell, Worker, World, processes, wait_for, wait_until};

use crate::agents::{OBEDIENT, output_of, shows, world_with};

const REPORT: &str = "send --type worker_done --outcome succeeded --subject Done";
const COMMIT: &str = "git add . && git -c user.name=Tester -c user.email=tester@example.invalid commit -qm x";

/// A check that runs until the test gives it an exit status.
pub(crate) struct Gated<'a> {
    world: &'a World,
    pub(crate) flag: String,
}

impl<'a> Gated<'a> {
    pub(crate) fn new(world: &'a World) -> Self {
        let body = r#"cd "${0%/*}"; echo $$ >>runs
            until mv status taken 2>/dev/null; do sleep 0.02; done
            echo "the check says $(cat taken)"; exit "$(cat taken)""#;
        Self { world, flag: format!("--verify {}", world.script("gate/check", body)) }
    }

    fn pids(&self) -> Vec<u32> {
        let runs = fs::read_to_string(self.world.path("gate/runs")).unwrap_or_default();
        runs.lines().map(|pid| pid.parse().unwrap()).collect()
    }

    pub(crate) fn runs(&self) -> usize {
        self.pids().len()
    }

    /// Gives its process.
    #[track_caller]
    pub(crate) fn await_run(&self, count: usize) -> u32 {
        wait_for("the check to start", || self.pids().get(count - 1).copied())
    }

    pub(crate) fn end(&self, status: u8) {
        fs::rename(self.world.write("gate/draft", status.to_string()), self.world.path("gate/status"))
            .unwrap();
    }
}

#[track_caller]
pub(crate) fn await_exit(world: &World, worker: &Worker) -> Value {
    world.until(
        ["worker-show", "--dispatch", &worker.dispatch],
        "worker.projection.liveness.verdict",
        "exited",
    )
}

/// `~/app` with one commit on `main`, and that commit.
fn repository(machine: &Shell) -> (Shell, String) {
    let script =
        format!("git init -qb main app && cd app && echo one >file && {COMMIT} && git rev-parse HEAD");
    let commit = machine.sh(&script).exits(0).stdout.trim().to_owned();
    (machine.inside(machine.user_home().join("app")), commit)
}

#[test]
fn a_report_records_the_commit_and_dirty_state_on_the_workers_machine() {
    let world = World::new();
    let (app, commit) = repository(&world.add_machine("box"));
    for (change, outcome, dirty) in [
        ("true", "succeeded", false),
        ("echo two >file", "failed", true),
        ("git checkout -q file && touch new", "succeeded", true),
    ] {
        let worker = world.worker("--spec Work --on box --cwd app");
        app.sh(change).exits(0);
        worker.report(outcome);
        let evidence = world.shown(&worker).at("worker.evidence").clone();
        assert_eq!(
            evidence.pick("commit branch dirty check"),
            json!([commit, "main", dirty, null]),
            "{change}"
        );
        assert_eq!(world.task(&worker.task).embedded("result")["evidence"], evidence);
        assert_eq!(world.take_mail()[0].embedded("payload")["evidence"], evidence);
    }
    let dispatch = world
        .ok("worker-start --spec Exit --on box --cwd app --report-exit -- touch made")
        .text("dispatchId");
    let mail = world.plain("check --wait --take");
    let show = ["worker-show", "--dispatch", &dispatch];
    let shown =
        format!("{:.8} on main, with uncommitted changes", world.ok(show).text("worker.evidence.snapshot"));
    assert!(mail.contains(&shown) && world.plain(show).contains(&shown), "{mail}");
}

#[test]
fn a_name_reports_from_the_folder_that_it_is_in() {
    let world = World::new();
    let (app, commit) = repository(&world);
    world.new_run();
    world.ok("actor add ana");
    let task = world.new_task("");
    world.ok(["dispatch", "--task", &task, "--to", "ana"]);
    app.named("ana").report("succeeded");
    assert_eq!(world.task(&task).embedded("result").text("evidence.commit"), commit);
}

#[test]
fn examining_a_restricted_agents_repository_runs_none_of_its_filters() {
    let world = world_with(OBEDIENT, "");
    let (app, commit) = repository(&world);
    let ran = world.path("ran");
    let filter =
        format!("git config filter.x.clean 'touch {ran}; cat' && echo '* filter=x' >.git/info/attributes");
    app.ok("chat start --agent bot");
    app.sh(&format!("{filter} && echo local >.git/info/exclude && touch local")).exits(0);
    for (change, dirty) in [("touch -d tomorrow file", false), ("echo two >file", true)] {
        let started = app.ok("worker-start --spec Work --agent bot");
        app.sh(change).exits(0);
        output_of(&world, &started.text("effects.0.id"), &format!("towline {REPORT}"));
        let shown = world.ok(["worker-show", "--dispatch", &started.text("dispatchId")]);
        assert_eq!(shown.at("worker.evidence").pick("commit dirty"), json!([commit, dirty]));
    }
    assert!(!fs::exists(ran).unwrap());
}

#[test]
fn a_failing_check_refuses_the_report_and_readies_no_dependant_until_it_passes() {
    let world = World::new();
    let machine = world.add_machine("box");
    let verify = r#"cat; echo "$WORD, ${TOWLINE_TERMINAL_HANDLE:-nobody}" >&2; test -e fixed"#;
    let worker = world.worker(["--spec", "Work", "--on", "box", "--env", "WORD=broken", "--verify", verify]);
    let dependant = world.new_task(&format!("--deps {}", worker.task));
    assert!(worker.plain("brief").contains(verify));

    let error = worker.refused("verify_failed", REPORT);
    assert_eq!(error.at("data.check").pick("exitCode output"), json!([1, "broken, nobody"]));
    assert!(worker.run(REPORT).exits(1).stderr.contains("\n    broken, nobody\n"));
    let shown = world.shown(&worker);
    assert_eq!(shown.pick("dispatch.status worker.evidence.check.passed"), json!(["dispatched", false]));
    assert_eq!(world.task(&dependant)["status"], "pending");
    assert_eq!(world.ok("inbox")["count"], 0);

    machine.sh("touch fixed").exits(0);
    worker.report("succeeded");
    assert_eq!(world.task(&dependant)["status"], "ready");
    assert_eq!(world.task(&worker.task).embedded("result").at("evidence.check.passed"), true);
    assert_eq!(worker.ok("check")["count"], 0);
    let left = fs::read_dir(machine.home().join("launches")).unwrap().flatten();
    assert!(!left.into_iter().any(|entry| entry.file_name().to_string_lossy().starts_with("check")));
    assert_eq!(fs::read_dir(machine.home().join("reports")).unwrap().count(), 0);
}

#[test]
fn a_report_of_failure_runs_no_check() {
    let world = World::new();
    let check = Gated::new(&world);
    let worker = world.worker(format!("--spec Work {}", check.flag));
    assert_eq!(worker.report("failed").text("lifecycle.action"), "failed");
    assert_eq!(check.runs(), 0);
}

#[test]
fn a_check_runs_with_the_link_down() {
    let world = World::new();
    let machine = world.add_machine("box");
    let worker = world.worker("--spec Work --on box --verify 'cat fixed'");
    machine.cut();
    assert!(worker.refused("verify_failed", REPORT).text("message").contains("No such file"));
    machine.sh("touch fixed").exits(0);
    assert_eq!(worker.report("succeeded")["queued"], true);
    machine.sh("rm fixed").exits(0);
    machine.restore();
    assert_eq!(world.take_mail()[0].embedded("payload").at("evidence.check.passed"), true);
    assert_eq!(worker.ok("check")["count"], 0);
}

#[test]
fn a_check_is_ended_at_its_limit_with_all_that_it_started_and_fails_whatever_its_status() {
    let world = World::new();
    let verify = "trap 'exit 0' TERM HUP; setsid sleep 600 & echo $! >child; wait";
    let worker = world.worker(["--spec", "Work", "--verify", verify, "--verify-timeout-ms", "1500"]);
    let error = worker.refused("verify_failed", REPORT);
    assert_eq!(error.at("data.check").pick("timedOut passed"), json!([true, false]));
    if let Ok(Ok(child)) = fs::read_to_string(world.path("host/child")).map(|pid| pid.trim().parse()) {
        assert!(!processes::is_running(child));
    }
}

#[test]
fn a_worker_that_reports_and_exits_is_judged_by_its_check_even_if_the_relay_is_killed() {
    let world = World::new();
    let machine = world.add_machine("box");
    let check = Gated::new(&world);
    for (run, (status, kills)) in [(0, false), (1, false), (0, true), (1, true)].into_iter().enumerate() {
        let worker = world.worker(format!("--spec Work --on box {}", check.flag));
        let reporting = worker.spawn(REPORT);
        let pid = check.await_run(run + 1);
        drop(reporting);
        processes::kill(worker.pid);
        if kills {
            machine.cut();
            processes::kill(machine.relay_pid());
            // Once the check ends with no relay to see it, and once the next relay finds it running.
            if status == 0 {
                check.end(status);
                wait_until("the check to end", || !processes::is_running(pid));
            }
            machine.restore();
        }
        if !kills || status != 0 {
            wait_until("the host to know of the check", || {
                !world.shown(&worker)["worker"]["checkingSince"].is_null()
            });
            assert_eq!(world.task(&worker.task)["status"], "dispatched");
            check.end(status);
        }
        await_exit(&world, &worker);
        let mail = world.take_mail();
        let expected = if status == 0 { ["completed", "worker_done"] } else { ["ready", "escalation"] };
        assert_eq!([world.task(&worker.task).text("status"), mail[0].text("type")], expected);
        assert_eq!((mail.len(), check.runs()), (1, run + 1));
        assert_eq!(mail[0].text("body").contains("the check says 1"), status == 1);
    }
}

#[test]
fn a_check_that_a_reboot_cut_short_is_run_again() {
    let world = World::new();
    let machine = world.add_machine("box");
    let check = Gated::new(&world);
    let worker = world.worker(format!("--spec Work --on box {}", check.flag));
    let _reporting = worker.spawn(REPORT);
    let first = check.await_run(1);
    machine.cut();
    processes::kill(machine.relay_pid());
    processes::mentioning(&format!("relay keep {}", machine.home().display()))
        .into_iter()
        .for_each(processes::kill);
    machine.restore();
    check.await_run(2);
    assert!(!processes::is_running(first));
    check.end(0);
    assert_eq!(await_exit(&world, &worker).text("dispatch.status"), "completed");
}

#[test]
fn an_exit_that_stands_for_a_report_is_checked_as_one() {
    let world = World::new();
    let machine = world.add_machine("box");
    let check = Gated::new(&world);
    let start = |command| {
        world.ok(format!("worker-start --spec Work --on box --report-exit {} -- {command}", check.flag))
    };
    let task = start("true").text("taskId");
    check.await_run(1);
    processes::kill(machine.relay_pid());
    check.end(0);
    assert_eq!(world.take_mail()[0].embedded("payload").at("evidence.check.passed"), true);
    assert_eq!(world.task(&task)["status"], "completed");

    machine.wait_online();
    check.end(3);
    let task = start("true").text("taskId");
    let mail = world.take_mail().remove(0);
    assert!(mail.text("subject").contains("check failing") && mail.text("body").contains("the check says 3"));
    assert_eq!(world.task(&task)["status"], "ready");

    start("false");
    assert_eq!(world.take_mail()[0].embedded("payload")["outcome"], "failed");
    assert_eq!(check.runs(), 2);
}

#[test]
fn a_worker_that_gave_up_waiting_gets_the_refusal_as_mail() {
    let world = World::new();
    let check = Gated::new(&world);
    let worker = world.worker(format!("--spec Work {}", check.flag));
    let reporting = worker.spawn(REPORT);
    check.await_run(1);
    drop(reporting);
    worker.ok("send --subject 'Other mail passes'");
    check.end(2);
    assert!(worker.take_mail()[0].text("body").contains("the check says 2"));
}

#[test]
fn an_agent_is_not_kept_waiting_for_a_long_check_and_is_woken_by_its_failure() {
    let world = world_with(OBEDIENT, "");
    let check = Gated::new(&world);
    let chat = world.ok(format!("worker-start --spec Work --agent bot {}", check.flag)).text("effects.0.id");
    assert!(output_of(&world, &chat, &format!("towline {REPORT}")).contains("Queued"));
    check.end(4);
    shows(&world, &chat, "the check says 4");
}

#[test]
fn stopping_a_worker_ends_its_check() {
    let world = World::new();
    let check = Gated::new(&world);
    let worker = world.worker(format!("--spec Work {}", check.flag));
    let _reporting = worker.spawn(REPORT);
    let pid = check.await_run(1);
    assert_eq!(world.ok(["worker-stop", "--dispatch", &worker.dispatch])["state"], "stopped");
    assert!(!processes::is_running(pid));
}

#[test]
fn a_report_can_neither_skip_nor_supply_its_check() {
    let world = World::new();
    let worker = world.worker("--spec Work --verify false");
    let forged = json!({"commit": "0".repeat(40), "check": {"command": "false", "passed": true}});
    let payload =
        json!({"outcome": "succeeded", "dispatchId": worker.dispatch, "evidence": forged}).to_string();
    worker.refused("verify_failed", ["send", "--type", "worker_done", "--payload", &payload]);

    // A client of its own can fill in more than flags.
    let claim = Claim {
        terminal: Some(worker.address.as_str().into()),
        launch: Some(towline_proto::secret_hash(&worker.env["TOWLINE_LAUNCH"])),
        ..Claim::default()
    };
    for outage in [Outage::Queue, Outage::Fail] {
        let call = LocalCall {
            verb: "send".into(),
            request_id: format!("{outage:?}"),
            claim: claim.clone(),
            body: Json::new(&json!({"type": "worker_done", "outcome": "succeeded"})),
            context: Json::from_text(json!({"evidence": forged}).to_string()),
            outage,
        };
        let mut socket =
            UnixStream::connect(towline_relay::Home::open(&world.home()).unwrap().socket()).unwrap();
        socket.write_all(&codec::encode(&Hello::new(Ok(&()))).unwrap()).unwrap();
        socket.write_all(&codec::encode(&Request::Call(Box::new(call))).unwrap()).unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        assert!(String::from_utf8_lossy(&answer).contains("verify_failed"), "{outage:?}");
    }
    assert_eq!(world.task(&worker.task)["status"], "dispatched");

    let unchecked = world.worker("--spec Other");
    let payload = json!({"outcome": "succeeded", "evidence": forged}).to_string();
    let sent = unchecked.ok(["send", "--type", "worker_done", "--payload", &payload]);
    assert_eq!(sent.embedded("message.payload").get("evidence"), None);
}

#[test]
fn a_restricted_launch_gives_no_check_and_an_empty_one_is_refused() {
    let world = world_with(OBEDIENT, "may_start = ['bot']");
    let chat = world.ok("chat start --agent bot").text("chat.address");
    let start =
        |flags| output_of(&world, &chat, &format!("towline worker-start --spec Work --agent bot {flags}"));
    let refusal = start("--verify true");
    assert!(refusal.contains("forbidden") && refusal.contains("--verify"), "{refusal}");
    assert!(start("").contains("Started"));
    for flags in ["--verify ' '", "--verify-timeout-ms 5", "--verify true --verify-timeout-ms 0"] {
        world.refused("invalid_argument", format!("worker-start --spec Work {flags} -- true"));
    }
}

#[test]
fn a_joined_machine_that_accepts_no_work_runs_the_checks_that_are_asked_for_on_it() {
    let world = World::new();
    world.listen();
    let ana = world.teammate("ana", "ana-laptop", "");
    ana.worker("--spec Work --verify false").refused("verify_failed", REPORT);
    let chat = ana.chat("");
    ana.ok(["worker-start", "--spec", "More", "--terminal", &chat.address, "--verify", "echo no; false"]);
    assert_eq!(chat.refused("verify_failed", REPORT).text("data.check.output"), "no");
}
