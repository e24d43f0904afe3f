//! Random sequences of calls, straight into the core, that must keep its invariants.
//!
//! `TOWLINE_TEST_SEEDS=N` tries more sequences, and `TOWLINE_TEST_SEED=N` replays one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use towline_tests::{Fields, LEAD, Rig};

const NAMES: [&str; 3] = [LEAD, "ann@host", "bob@host"];
const STEPS: usize = 80;
const DAY: u64 = 86_400_000;

/// One sequence, with what an honest observer knows of it.
struct Trial {
    rig: Rig,
    random: fastrand::Rng,
    log: Vec<String>,
    seen: Snapshot,
    /// Messages that were accepted and not yet acknowledged, each with whom it was for.
    owed: BTreeMap<String, String>,
    acknowledged: BTreeSet<String>,
    /// The delivery that each actor holds, with its messages.
    held: BTreeMap<String, (String, Vec<String>)>,
    /// Tasks that the coordinator has blocked, by hand or by taking them from their worker.
    set_aside: BTreeSet<String>,
    /// The verbs that have succeeded.
    accepted: BTreeSet<&'static str>,
    /// Of the one machine.
    cap: Option<usize>,
    /// Tasks that the host was asked to start.
    queued: BTreeSet<String>,
    /// How often a start waited for a slot, and how often the host made one.
    waits_and_starts: (usize, usize),
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Snapshot {
    tasks: Vec<Value>,
    gates: Vec<Value>,
    workers: Vec<Value>,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut rig = Rig::with_run(seed);
        for name in ["ann", "bob"] {
            rig.call(LEAD, "actor add", json!({"name": name})).unwrap();
        }
        Self {
            rig,
            random: fastrand::Rng::with_seed(seed),
            log: vec![format!("TOWLINE_TEST_SEED={seed}")],
            seen: Snapshot::default(),
            owed: BTreeMap::new(),
            acknowledged: BTreeSet::new(),
            held: BTreeMap::new(),
            set_aside: BTreeSet::new(),
            accepted: BTreeSet::new(),
            cap: None,
            queued: BTreeSet::new(),
            waits_and_starts: (0, 0),
        }
    }

    fn actors(&self) -> Vec<String> {
        NAMES.into_iter().map(String::from).chain(self.rig.running()).collect()
    }

    fn step(&mut self) {
        let Snapshot { tasks, gates, workers } = self.seen.clone();
        let mut random = self.random.fork();
        let mut any = |records: &[Value], field: &str| {
            random.choice(records).map_or(json!("none"), |r| r[field].clone())
        };
        let (task, gate, dispatch) = (any(&tasks, "id"), any(&gates, "id"), any(&workers, "dispatchId"));
        let deps: Vec<_> = (0..self.random.usize(..3).min(tasks.len())).map(|_| any(&tasks, "id")).collect();
        let [actor, other] = [(); 2].map(|()| self.random.choice(self.actors()).unwrap());
        let status = self.random.choice([
            "completed",
            "cancelled",
            "failed",
            "ready",
            "pending",
            "blocked",
            "dispatched",
        ]);
        let outcome = self.random.choice(["succeeded", "succeeded", "failed"]);
        let start = json!({"task": task, "command": ["true"]});

        let (caller, verb, body) = match self.random.u8(..32) {
            0..=2 => (LEAD, "task-create", json!({"spec": "x", "deps": deps})),
            3 => (LEAD, "task-update", json!({"id": task, "deps": deps})),
            4 => (LEAD, "task-update", json!({"id": task, "status": status})),
            5 => (LEAD, "gate-create", json!({"task": task, "question": "q"})),
            6 => (LEAD, "gate-resolve", json!({"id": gate, "resolution": "yes"})),
            7..=9 => (LEAD, "worker-start", start),
            10 => (LEAD, "worker-start", json!({"task": task, "command": ["true"], "retryOf": dispatch})),
            11 => (LEAD, "dispatch", json!({"task": task, "to": other, "inject": self.random.bool()})),
            12 | 13 => (&*actor, "send", json!({"type": "worker_done", "outcome": outcome})),
            14 => {
                (&*actor, "send", json!({"type": "worker_done", "outcome": outcome, "dispatchId": dispatch}))
            }
            15 => {
                let verb = self.random.choice(["worker-stop", "worker-abandon", "worker-release"]).unwrap();
                (LEAD, verb, json!({"dispatch": dispatch}))
            }
            16..=18 => return self.send(&actor, &other),
            19 | 20 => {
                self.check(&actor);
                return;
            }
            21 => return self.acknowledge(&actor, &actor),
            22 => return self.acknowledge(&actor, &other),
            23 if actor.starts_with("term_") => {
                self.log.push(format!("{actor} exits"));
                self.rig.exit(&actor);
                return self.inspect();
            }
            26 | 27 => {
                self.cap = self.random.choice([None, Some(0), Some(1), Some(1), Some(2), Some(3)]).unwrap();
                let unlimited = self.cap.is_none();
                (LEAD, "machine set", json!({"name": "host", "maxWorkers": self.cap, "unlimited": unlimited}))
            }
            28..=30 => (LEAD, "worker-start", json!({"task": task, "command": ["true"], "whenReady": true})),
            31 => (
                LEAD,
                "worker-start",
                json!({"spec": "x", "deps": deps, "command": ["true"], "whenReady": true}),
            ),
            _ => return self.interrupt(),
        };
        let before = self.seen.clone();
        if body["status"] == "blocked" {
            self.set_aside.insert(body.text("id"));
        } else if matches!(verb, "worker-stop" | "worker-abandon") {
            let taken = workers.iter().find(|worker| worker["dispatchId"] == dispatch);
            self.set_aside.extend(taken.map(|worker| worker.text("taskId")));
        }
        let result = self.call(caller, verb, body);
        let queued = result.as_ref().filter(|result| result["state"] == "queued");
        self.queued.extend(queued.map(|result| result.text("taskId")));
        let by_hand = result.is_some() && queued.is_none() && matches!(verb, "worker-start" | "dispatch");
        self.inspect();
        let by_host = self.seen.workers.len() - before.workers.len() - usize::from(by_hand);
        self.waits_and_starts.1 += by_host;
        for worker in &self.seen.workers[..by_host] {
            assert!(self.queued.contains(&worker.text("taskId")), "nobody asked for {worker}");
        }
        match result {
            None => assert_eq!(self.seen, before, "a refusal changes nothing"),
            Some(result) if verb == "send" => {
                let settled = &result["lifecycle"]["dispatchId"];
                let worker = before.workers.iter().find(|worker| worker["dispatchId"] == *settled).unwrap();
                assert_eq!(worker["agentTerminalHandle"], caller, "a worker speaks for itself only");
                if result["lifecycle"]["duplicate"] == false {
                    assert!(is_active(worker), "a late report settles nothing");
                    self.owed.insert(result.text("message.id"), LEAD.to_owned());
                }
            }
            Some(_) => {}
        }
    }

    fn call(&mut self, caller: &str, verb: &'static str, body: Value) -> Option<Value> {
        self.log.push(format!("{caller}: {verb} {body}"));
        let result = self.rig.call(caller, verb, body);
        match &result {
            Ok(_) => _ = self.accepted.insert(verb),
            Err(refusal) => self.log.push(format!("    {}: {refusal}", refusal.code)),
        }
        result.ok()
    }

    /// Neither a crash of the host nor any amount of time changes the record.
    fn interrupt(&mut self) {
        if self.random.bool() {
            self.log.push("the host restarts".into());
            self.rig.restart();
        } else {
            self.log.push("time passes".into());
            self.rig.advance(self.random.u64(..40 * DAY));
        }
        let before = self.seen.clone();
        self.inspect();
        assert_eq!(self.seen, before);
    }

    fn send(&mut self, from: &str, to: &str) {
        let sent = self
            .call(from, "send", json!({"to": to, "subject": "x"}))
            .expect("mail to a live actor is taken");
        self.owed.insert(sent.text("message.id"), to.to_owned());
    }

    /// Whether there was mail.
    fn check(&mut self, actor: &str) -> bool {
        let mail = self.call(actor, "check", json!({})).expect("a live actor may check");
        let ids = mail.each("messages", "id");
        for id in &ids {
            assert!(!self.acknowledged.contains(id), "{id} came again after its acknowledgement");
            assert!(self.owed.get(id).is_none_or(|owner| owner == actor), "{id} is not {actor}'s");
        }
        let delivery = mail["deliveryId"].as_str().map(|id| (id.to_owned(), ids));
        if let Some(held) = self.held.get(actor) {
            assert_eq!(delivery.as_ref(), Some(held), "a delivery repeats until it is acknowledged");
        }
        self.held.extend(delivery.clone().map(|delivery| (actor.to_owned(), delivery)));
        delivery.is_some()
    }

    fn acknowledge(&mut self, actor: &str, holder: &str) {
        let Some((delivery, ids)) = self.held.get(holder).cloned() else { return };
        let result = self.call(actor, "check", json!({"ack": delivery, "ackOnly": true}));
        assert_eq!(result.is_some(), actor == holder, "only its holder acknowledges a delivery");
        if result.is_some() {
            self.held.remove(holder);
            self.owed.retain(|id, _| !ids.contains(id));
            self.acknowledged.extend(ids);
        }
    }

    fn inspect(&mut self) {
        let mut list =
            |verb, field| self.rig.call(LEAD, verb, json!({"limit": 1000})).unwrap().list(field).to_vec();
        let seen = Snapshot {
            tasks: list("task-list", "tasks"),
            gates: list("gate-list", "gates"),
            workers: list("worker-list", "workers"),
        };
        let before = std::mem::replace(&mut self.seen, seen);
        let load = self.seen.workers.iter().filter(|worker| is_active(worker)).count();
        for new in &self.seen.workers[..self.seen.workers.len() - before.workers.len()] {
            let started = self.seen.tasks.iter().find(|task| task["id"] == new["taskId"]).unwrap();
            assert_eq!(self.seen.obstacles(started), 0, "only a ready task starts");
            assert!(self.cap.is_none_or(|cap| load <= cap), "{new} passed the cap");
        }
        for task in &self.seen.tasks {
            let active = self.seen.workers.iter().filter(|w| w["taskId"] == task["id"] && is_active(w));
            assert_eq!(
                active.count(),
                usize::from(task["status"] == "dispatched"),
                "active dispatches of {task}"
            );
            let (status, free) = (task.text("status"), self.seen.obstacles(task) == 0);
            if status == "ready" && self.queued.contains(&task.text("id")) {
                assert!(self.cap.is_some_and(|cap| load >= cap), "a slot is free for {task}");
                self.waits_and_starts.0 += 1;
            }
            if status == "ready" || status == "pending" {
                assert_eq!(status == "ready", free, "readiness of {task}");
            } else if status == "blocked" && free {
                assert!(self.set_aside.contains(&task.text("id")), "nothing blocks {task}");
            }
        }
    }

    fn drain(&mut self) {
        let actors = self.actors();
        for actor in &actors {
            while self.check(actor) {
                self.acknowledge(actor, actor);
            }
        }
        self.owed.retain(|_, owner| actors.contains(owner));
        assert!(self.owed.is_empty(), "lost mail: {:?}", self.owed);
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

impl Snapshot {
    /// Unfinished dependencies and open gates, counted from the records alone.
    fn obstacles(&self, task: &Value) -> usize {
        let deps = task.embedded("deps");
        let needed = self.tasks.iter().filter(|other| deps.as_array().unwrap().contains(&other["id"]));
        let gates = self.gates.iter().filter(|gate| gate["task_id"] == task["id"]);
        needed.filter(|dep| dep["status"] != "completed").count()
            + gates.filter(|gate| gate["status"] == "pending").count()
    }
}

fn is_active(worker: &Value) -> bool {
    matches!(&*worker.text("dispatchStatus"), "pending" | "dispatched")
}

#[test]
fn random_sequences_keep_the_invariants() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let one = number("TOWLINE_TEST_SEED");
    let (mut accepted, mut waits, mut starts) = (BTreeSet::new(), 0, 0);
    for seed in one.map_or(0..number("TOWLINE_TEST_SEEDS").unwrap_or(24), |seed| seed..seed + 1) {
        let mut trial = Trial::new(seed);
        (0..STEPS).for_each(|_| trial.step());
        assert_eq!(trial.rig.problems(), [""; 0]);
        trial.drain();
        accepted.append(&mut trial.accepted);
        (waits, starts) = (waits + trial.waits_and_starts.0, starts + trial.waits_and_starts.1);
    }
    assert!(one.is_some() || accepted.len() == 12, "some verb never succeeded: {accepted:?}");
    assert!(
        one.is_some() || waits.min(starts) > 0,
        "the host never waited for a slot, or never started a task"
    );
}

#[test]
fn a_worker_that_is_silent_for_a_year_still_completes_its_task() {
    let mut rig = Rig::with_run(0);
    rig.call(LEAD, "worker-start", json!({"spec": "x", "command": ["true"]})).unwrap();
    (0..365).for_each(|_| rig.advance(DAY));
    assert_eq!(rig.call(LEAD, "check", json!({})).unwrap()["count"], 0);
    rig.call(&rig.running()[0], "send", json!({"type": "worker_done", "outcome": "succeeded"})).unwrap();
    assert_eq!(rig.call(LEAD, "task-list", json!({})).unwrap().each("tasks", "status"), ["completed"]);
}

#[test]
fn a_thousand_heartbeats_are_no_mail_and_wake_nobody() {
    let mut rig = Rig::with_run(0);
    rig.call(LEAD, "actor add", json!({"name": "lead", "wake": "true"})).unwrap();
    rig.call(LEAD, "worker-start", json!({"spec": "x", "command": ["true"]})).unwrap();
    let worker = rig.running().remove(0);
    for _ in 0..1000 {
        rig.call(&worker, "send", json!({"type": "heartbeat"})).unwrap();
    }
    assert_eq!((rig.wakes, &rig.call(LEAD, "inbox", json!({})).unwrap()["count"]), (0, &json!(0)));
    rig.call(&worker, "send", json!({"type": "escalation", "subject": "Help"})).unwrap();
    assert_eq!(rig.wakes, 1);
}

#[test]
fn a_task_may_have_a_thousand_dependencies_and_no_more() {
    let mut rig = Rig::with_run(0);
    let mut create = |deps: &[String]| rig.call(LEAD, "task-create", json!({"spec": "x", "deps": deps}));
    let deps: Vec<_> = (0..1001).map(|_| create(&[]).unwrap().text("task.id")).collect();
    assert!(create(&deps).unwrap_err().message.replace(',', "").contains("1000"));
    assert_eq!(create(&deps[1..]).unwrap()["task"]["status"], "pending");
}
