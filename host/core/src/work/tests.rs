use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use towline_rig::{LEAD, Rig};

fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// For each task, which of the earlier ones it depends on.
fn graphs() -> impl Strategy<Value = Vec<Vec<usize>>> {
    prop::collection::vec(any::<u8>(), 2..9).prop_map(|masks| {
        let deps = |(task, mask): (usize, &u8)| (0..task).filter(|dep| mask >> dep & 1 == 1).collect();
        masks.iter().enumerate().map(deps).collect()
    })
}

fn build(rig: &mut Rig, graph: &[Vec<usize>]) -> Vec<Value> {
    let mut ids = Vec::new();
    for deps in graph {
        let id = rig.task(&Vec::from_iter(deps.iter().map(|dep| &ids[*dep])));
        ids.push(id);
    }
    ids
}

fn reaches(graph: &[Vec<usize>], from: usize, to: usize) -> bool {
    from == to || graph[from].iter().any(|dep| reaches(graph, *dep, to))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_task_is_ready_exactly_when_all_its_dependencies_are_completed(graph in graphs(), picks: [Index; 8]) {
        let mut rig = Rig::with_run(1);
        let ids = build(&mut rig, &graph);
        let mut done = vec![false; graph.len()];
        for pick in &picks[..graph.len()] {
            let is_ready = |task: &usize| !done[*task] && graph[*task].iter().all(|dep| done[*dep]);
            for (task, id) in ids.iter().enumerate() {
                let open = if is_ready(&task) { "ready" } else { "pending" };
                prop_assert_eq!(rig.status(id), if done[task] { "completed" } else { open });
            }
            let next = *pick.get(&Vec::from_iter((0..graph.len()).filter(is_ready)));
            rig.ok("task-update", json!({"id": ids[next], "status": "completed"}));
            done[next] = true;
        }
        prop_assert_eq!(rig.problems(), [""; 0]);
    }

    #[test]
    fn a_dependency_is_refused_exactly_when_it_closes_a_cycle(graph in graphs(), task: Index, dep: Index) {
        let mut rig = Rig::with_run(1);
        let ids = build(&mut rig, &graph);
        let (task, dep) = (task.index(ids.len()), dep.index(ids.len()));
        let before = rig.ok("task-list", json!({}));
        let updated = rig.call(LEAD, "task-update", json!({"id": ids[task], "deps": [ids[dep]]}));
        prop_assert_eq!(updated.is_err(), reaches(&graph, dep, task));
        let after = rig.ok("task-list", json!({}));
 prop_assert!(updated.is_ok() || after == before);
        prop_assert_eq!(rig.problems(), [""; 0]);
    }
}

#[test]
fn a_task_is_blocked_until_its_last_gate_is_resolved() {
    let mut rig = Rig::with_run(1);
    let task = rig.task(&[]);
    let gates =
        ["a", "b"].map(|it| rig.ok("gate-create", json!({"task": task, "question": it}))["gate"].clone());
    for gate in gates {
        assert_eq!(rig.status(&task), "blocked");
        rig.ok("gate-resolve", json!({"id": gate["id"], "resolution": "yes"}));
    }
    assert_eq!(rig.status(&task), "ready");
}

#[test]
fn a_dependency_that_failed_does_not_ready_its_dependant() {
    let mut rig = Rig::with_run(1);
    let first = rig.task(&[]);
    let second = rig.task(&[&first]);
    rig.ok("task-update", json!({"id": first, "status": "failed"}));
    assert_eq!(rig.status(&second), "pending");
    assert!(rig.call(LEAD, "worker-start", json!({"task": second, "command": ["true"]})).is_err());
}
