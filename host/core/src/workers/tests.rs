use serde_json::{Value, json};
use towline_rig::{LEAD, Rig};

fn report(outcome: &str) -> Value {
    json!({"type": "worker_done", "outcome": outcome})
}

/// The dispatch's status, the worker's state and its terminal's state.
fn states(rig: &mut Rig, dispatch: &Value) -> [Value; 3] {
    let listed = rig.ok("worker-list", json!({}));
    let worker =
        listed["workers"].as_array().unwrap().iter().find(|it| it["dispatchId"] == *dispatch).unwrap();
    ["dispatchStatus", "workerState", "terminalState"].map(|field| worker[field].clone())
}

#[test]
fn each_ending_shows_as_its_own_states() {
    type End = fn(&mut Rig, &str, &Value);
    let endings: [(End, [&str; 3], &str); 7] = [
        (|_, _, _| {}, ["dispatched", "ready", "active"], "dispatched"),
        (
            |rig, worker, _| _ = rig.call(worker, "send", report("succeeded")).unwrap(),
            ["completed", "succeeded", "reclaimable"],
            "completed",
        ),
        (
            |rig, worker, _| _ = rig.call(worker, "send", report("failed")).unwrap(),
            ["failed", "failed", "reclaimable"],
            "failed",
        ),
        (|rig, worker, _| rig.exit(worker), ["failed", "failed", "reclaimable"], "ready"),
        (
            |rig, _, id| _ = rig.ok("worker-stop", json!({"dispatch": id})),
            ["failed", "stopped", "reclaimable"],
            "blocked",
        ),
        (
            |rig, _, id| _ = rig.ok("worker-abandon", json!({"dispatch": id})),
            ["failed", "abandoned", "reclaimable"],
            "blocked",
        ),
        (
            |rig, worker, id| {
                rig.call(worker, "send", report("succeeded")).unwrap();
                rig.ok("worker-release", json!({"dispatch": id}));
            },
            ["completed", "succeeded", "released"],
            "completed",
        ),
    ];
    for (end, expected, status) in endings {
        let mut rig = Rig::with_run(1);
        let task = rig.task(&[]);
        let (worker, dispatch) = rig.worker(&task);
        end(&mut rig, &worker, &dispatch);
        rig.restart();
        assert_eq!(
            (states(&mut rig, &dispatch), rig.status(&task)),
            (expected.map(Value::from), status.into())
        );
        assert_eq!(rig.problems(), [""; 0]);
    }
}

#[test]
fn a_task_has_one_worker_at_a_time() {
    let mut rig = Rig::with_run(1);
    let task = rig.task(&[]);
    rig.worker(&task);
    assert!(rig.call(LEAD, "worker-start", json!({"task": task, "command": ["true"]})).is_err());
    assert_eq!(rig.running().len(), 1);
}

#[test]
fn a_worker_cannot_report_for_another() {
    let mut rig = Rig::with_run(1);
    let [own, other] = [(); 2].map(|()| rig.task(&[]));
    let ((worker, _), (_, dispatch)) = (rig.worker(&own), rig.worker(&other));
    let claim = json!({"type": "worker_done", "outcome": "succeeded", "dispatchId": dispatch});
    assert!(rig.call(&worker, "send", claim).is_err());
    assert_eq!([rig.status(&own), rig.status(&other)], ["dispatched"; 2]);
}

#[test]
fn the_third_worker_that_ends_with_no_report_fails_its_task() {
    let mut rig = Rig::with_run(1);
    let task = rig.task(&[]);
    let after_each = [(); 3].map(|()| {
        let (worker, dispatch) = rig.worker(&task);
        rig.exit(&worker);
        [states(&mut rig, &dispatch)[0].clone(), rig.status(&task)]
    });
    assert_eq!(after_each, [["failed", "ready"], ["failed", "ready"], ["circuit_broken", "failed"]]);
}

#[test]
fn a_start_that_waits_for_a_slot_gets_it_when_a_worker_reports() {
    let mut rig = Rig::with_run(1);
    rig.ok("machine set", json!({"name": "host", "maxWorkers": 1}));
    let tasks = [(); 2].map(|()| rig.task(&[]));
    for task in &tasks {
        rig.ok("worker-start", json!({"task": task, "command": ["true"], "whenReady": true}));
    }
    assert_eq!(tasks.each_ref().map(|it| rig.status(it)), ["dispatched", "ready"]);
    let worker = rig.running().remove(0);
    rig.call(&worker, "send", report("succeeded")).unwrap();
    rig.advance(60_000);
    assert_eq!(tasks.each_ref().map(|it| rig.status(it)), ["completed", "dispatched"]);
}
