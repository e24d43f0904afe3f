//! The scheduler's rules, in the core alone, with a clock that the test moves.

use serde_json::{Value, json};
use towline_proto::Code;
use towline_tests::{Fields, Rig};

use super::notices;

const LEAD: &str = "lead@host";
const MINUTE: u64 = 60_000;

struct Run(Rig);

impl Run {
    fn new() -> Self {
        let mut run = Self(Rig::new(1));
        run.ok("run-create", json!({"objective": "x"}));
        run
    }

    #[track_caller]
    fn ok(&mut self, verb: &str, body: Value) -> Value {
        self.0.call(LEAD, verb, body).unwrap()
    }

    #[track_caller]
    fn queue(&mut self, title: &str, deps: &[&str]) -> String {
        let body = json!({"spec": title, "deps": deps, "whenReady": true, "command": ["true"]});
        self.ok("worker-start", body).text("taskId")
    }

    fn cap(&mut self, most: u32) {
        self.ok("machine set", json!({"name": "host", "maxWorkers": most}));
    }

    fn statuses(&mut self) -> Vec<String> {
        self.ok("task-list", json!({})).each("tasks", "status")
    }

    fn told(&mut self, event: &str) -> Vec<Value> {
        notices(&self.ok("inbox", json!({"limit": 1000})), event)
    }

    #[track_caller]
    fn only_worker(&self) -> String {
        let mut running = self.0.running();
        assert_eq!(running.len(), 1);
        running.remove(0)
    }

    #[track_caller]
    fn report(&mut self, outcome: &str) {
        self.0.call(&self.only_worker(), "send", json!({"type": "worker_done", "outcome": outcome})).unwrap();
    }

    fn newest_dispatch(&mut self) -> Value {
        self.ok("worker-list", json!({}))["workers"][0]["dispatchId"].take()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.0.problems().is_empty(), "{:?}", self.0.problems());
    }
}

#[test]
fn tasks_take_their_turns_are_released_and_the_finish_is_told_once() {
    let mut run = Run::new();
    run.cap(1);
    let first = run.queue("first", &[]);
    run.queue("second", &[&first]);
    run.queue("third", &[]);
    assert_eq!(run.statuses(), ["dispatched", "pending", "ready"]);
    assert_eq!(run.ok("task-list", json!({})).text("tasks.2.when_ready.obstacle"), "host is at its cap of 1");
    run.report("succeeded");
    assert_eq!(run.statuses(), ["completed", "dispatched", "ready"]);
    run.0.restart();
    run.report("succeeded");
    assert!(run.told("run_finished").is_empty());
    run.report("failed");
    run.0.restart();
    run.0.advance(10 * MINUTE);

    assert_eq!(run.ok("worker-list", json!({}))["counts"], json!({"released": 3}));
    let [finish] = &run.told("run_finished")[..] else { panic!("not one message") };
    assert_eq!(finish["subject"], "Run finished: 2 of 3 tasks completed, 1 failed");
    assert!(finish.text("body").starts_with("third ("), "{finish}");
    assert!(run.told("run_stalled").is_empty());
}

#[test]
fn a_crash_is_retried_up_to_the_breaker_and_the_stall_names_it() {
    let mut run = Run::new();
    let flaky = run.queue("flaky", &[]);
    run.queue("after", &[&flaky]);
    for _ in 0..3 {
        assert!(run.told("run_stalled").is_empty());
        run.0.exit(&run.only_worker());
    }
    assert_eq!((run.statuses(), run.0.running()), (vec!["failed".to_owned(), "pending".into()], vec![]));
    let workers = run.ok("worker-list", json!({}));
    assert_eq!(workers.each("workers", "dispatchStatus"), ["circuit_broken", "failed", "failed"]);
    let last = run.ok("dispatch-show", json!({"task": flaky}));
    assert_eq!(last["dispatch"]["retry_of_dispatch_id"], workers["workers"][1]["dispatchId"]);

    run.0.restart();
    run.0.advance(10 * MINUTE);
    let [stall] = &run.told("run_stalled")[..] else { panic!("not one message") };
    assert!(stall.text("subject").starts_with("Run stalled: flaky failed"), "{stall}");
    assert!(stall.text("body").contains(&format!("task-update --id {flaky} --status ready")), "{stall}");

    run.ok("task-update", json!({"id": flaky, "status": "ready"}));
    run.report("failed");
    assert_eq!(run.told("run_stalled").len(), 2, "a run that moved and stalled again is told again");
    run.ok("task-update", json!({"id": flaky, "status": "ready"}));
    (0..2).for_each(|_| run.report("succeeded"));
    assert_eq!(run.told("run_finished").len(), 1);
}

#[test]
fn a_cause_that_may_pass_is_a_stall_only_once_it_has_lasted() {
    let mut run = Run::new();
    let manual = run.ok("task-create", json!({"spec": "manual"})).text("task.id");
    run.queue("after", &[&manual]);
    run.0.advance(MINUTE - 1);
    run.ok("worker-start", json!({"task": manual, "command": ["true"]}));
    run.0.advance(10 * MINUTE);
    assert!(run.told("run_stalled").is_empty());

    run.cap(0);
    run.report("succeeded");
    run.0.advance(MINUTE - 1);
    assert!(run.told("run_stalled").is_empty());
    run.0.advance(1);
    assert_eq!(run.told("run_stalled")[0]["subject"], "Run stalled: after waits: host is at its cap of 0");
    assert_eq!(
        run.ok("worker-list", json!({}))["counts"],
        json!({"reclaimable": 1}),
        "it was started by hand"
    );
    run.ok("machine set", json!({"name": "host", "unlimited": true}));
    assert_eq!(run.statuses(), ["completed", "dispatched"]);
}

#[test]
fn a_question_that_nobody_answers_is_a_stall() {
    let mut run = Run::new();
    run.queue("curious", &[]);
    for stalls in 0..2 {
        let asked =
            run.0.call(&run.only_worker(), "ask", json!({"question": "Which?"})).unwrap().text("messageId");
        run.0.advance(MINUTE);
        assert_eq!(run.told("run_stalled").len(), stalls);
        (0..10).for_each(|_| run.0.advance(MINUTE));
        let told = run.told("run_stalled");
        assert_eq!(told.len(), stalls + 1);
        assert!(told[stalls].text("subject").ends_with(&format!("waits for the answer to {asked}")));
        run.ok("reply", json!({"id": asked, "body": "That"}));
        run.0.advance(MINUTE);
    }
}

#[test]
fn explain_says_what_a_queued_task_waits_for() {
    let mut run = Run::new();
    run.cap(0);
    let task = run.queue("task", &[]);
    assert_eq!(run.ok("explain", json!({"id": task}))["summary"], "it waits: host is at its cap of 0");
}

#[test]
fn verification_finds_a_queue_that_is_out_of_step() {
    for table in ["start/", "start-queue/", "start-run-queue/"] {
        let mut run = Run::new();
        run.cap(0);
        run.queue("task", &[]);
        let whole = run.0.store().0.clone();
        run.0.store().0.retain(|key, _| !key.starts_with(table));
        assert!(!run.0.problems().is_empty(), "{table}");
        run.0.store().0 = whole;
    }
}

#[test]
fn what_a_person_took_away_is_not_started_again_unasked() {
    for (verb, status, left_running) in
        [("worker-stop", "blocked", 0), ("worker-abandon", "blocked", 1), ("terminal close", "ready", 0)]
    {
        let mut run = Run::new();
        let task = run.queue("task", &[]);
        let body = match verb {
            "terminal close" => json!({"terminal": run.only_worker()}),
            _ => json!({"dispatch": run.newest_dispatch()}),
        };
        run.ok(verb, body);
        run.0.restart();
        assert_eq!(
            (run.statuses(), run.0.running().len()),
            (vec![status.to_owned()], left_running),
            "{verb}"
        );
        assert_eq!(run.told("run_stalled").len(), 1, "{verb}");
        run.ok("task-update", json!({"id": task, "status": "ready"}));
        assert_eq!(run.statuses(), ["dispatched"], "{verb}");
    }
}

#[test]
fn a_retained_worker_stays_and_a_cancelled_one_goes() {
    let mut run = Run::new();
    let task = run.queue("cancelled", &[]);
    run.ok("task-update", json!({"id": task, "status": "cancelled"}));
    assert!(run.0.running().is_empty());
    run.queue("kept", &[]);
    let dispatch = run.newest_dispatch();
    run.ok("worker-retain", json!({"dispatch": dispatch}));
    run.report("succeeded");
    assert_eq!(run.0.running().len(), 1);
}

#[test]
fn closing_resetting_or_stopping_starts_nothing_more() {
    let endings = [
        ("run-close", json!({})),
        ("reset", json!({"tasks": true, "yes": true})),
        ("reset", json!({"all": true, "yes": true})),
        ("host stop", json!({"all": true})),
    ];
    for (verb, body) in endings {
        let mut run = Run::new();
        run.cap(0);
        run.queue("task", &[]);
        run.ok(verb, body);
        run.cap(1);
        run.0.advance(MINUTE);
        assert!(run.0.running().is_empty(), "{verb}");
        assert!(run.told("run_stalled").is_empty() && run.told("run_finished").is_empty(), "{verb}");
        // A stop that was never finished does not hold the host for ever.
        run.0.advance(10 * MINUTE);
        assert_eq!(run.0.running().len(), usize::from(verb == "host stop"), "{verb}");
    }
}

#[test]
fn a_start_is_its_askers_and_ends_with_their_hold_on_the_run() {
    let mut run = Run::new();
    run.cap(0);
    let task = run.queue("task", &[]);
    let id = run.ok("run-current", json!({})).text("run.id");
    run.0.call("ann@host", "run-use", json!({"id": id})).unwrap();
    run.cap(1);
    assert!(run.0.running().is_empty());
    let stall = notices(&run.0.call("ann@host", "inbox", json!({})).unwrap(), "run_stalled").remove(0);
    assert!(stall.text("body").contains("lead@host is not the coordinator"), "{stall}");
    run.0
        .call("ann@host", "worker-start", json!({"task": task, "whenReady": true, "command": ["true"]}))
        .unwrap();
    assert_eq!(run.0.running().len(), 1);
}

#[test]
fn a_mistake_is_refused_when_it_is_made_and_leaves_no_task() {
    let mut run = Run::new();
    let mistakes = [
        (json!({"command": ["x"], "on": "host,nowhere"}), Code::MachineNotFound),
        (json!({"command": ["x"], "on": ","}), Code::InvalidArgument),
        (json!({"agent": "nobody"}), Code::AgentNotFound),
        (json!({"command": ["x"], "env": ["=1"]}), Code::InvalidArgument),
        (json!({"command": ["x"], "cwd": "/", "worktree": "new-child"}), Code::InvalidArgument),
        (json!({"command": ["x"], "verify": " "}), Code::InvalidArgument),
        (json!({"command": ["x".repeat(70_000)]}), Code::InvalidArgument),
        (json!({"terminal": "term_1"}), Code::InvalidArgument),
    ];
    for (mut body, code) in mistakes {
        (body["spec"], body["whenReady"]) = (json!("x"), json!(true));
        assert_eq!(run.0.call(LEAD, "worker-start", body.clone()).unwrap_err().code, code, "{body:.200}");
    }
    assert!(run.statuses().is_empty());
    let task = run.queue("task", &[]);
    let again = run.0.call(LEAD, "worker-start", json!({"task": task, "whenReady": true, "command": ["x"]}));
    assert_eq!(again.unwrap_err().code, Code::TaskNotStartable);
}
