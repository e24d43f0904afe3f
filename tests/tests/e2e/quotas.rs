//! What the scheduler does about a spent quota. `real_agents` has the agents' own signals.

use serde_json::json;
use towline_tests::{Fields, processes, wait_until};

use crate::agents::world_with;
use crate::landing::{listed, until_state};

/// Speaks as Pi does. It is turned down while `~/spent` exists, and otherwise notes the time and reports.
const RATIONED: &str = r#"read -r _; echo '{"type":"response","command":"get_state","data":{"sessionId":"s1"}}'
while read -r _; do
    echo '{"type":"message_end","message":{"role":"user"}}'
    if [ -e "$HOME/spent" ]; then
        echo '{"type":"message_end","message":{"role":"assistant","stopReason":"error","errorMessage":"429 Later"}}'
    else
        date +%s%3N >>"$HOME/answered"
        echo '{"type":"message_end","message":{"role":"assistant","content":"answered","usage":{"input":5}}}'
        towline send --type worker_done --outcome succeeded --subject Done >&2
    fi
    echo '{"type":"agent_settled"}'
done"#;

#[test]
fn a_limited_agent_is_started_elsewhere_and_its_workers_come_back_one_by_one() {
    let world = world_with(RATIONED, "protocol = 'pi'");
    let _machines = ["a", "b"].map(|name| world.add_machine(name));
    let spent = world.write("a/spent", "");
    for name in ["one", "two", "three"] {
        world.ok(format!("worker-start --spec {name} --agent bot --on a --cwd /"));
        until_state(&world, name, "limited");
    }
    world.ok("worker-start --when-ready --spec held --agent bot --on a --cwd /");
    let held = listed(&world, "held");
    assert!(held["state"] == "queued" && held.text("detail").contains("quota"), "{held:#}");
    world.ok("worker-start --when-ready --spec command --on a --cwd / --report-exit -- true");
    until_state(&world, "command", "done");
    world.ok("worker-start --spec load --on b -- cat");
    world.ok("machine set b --max-workers 2");
    world.ok("worker-start --when-ready --spec moved --agent bot --on a,b --cwd /");
    assert_eq!(until_state(&world, "moved", "done")["machine"], "b");
    assert_eq!(world.ok("status")["quotas"][0].pick("machine agent isLimited"), json!(["a", "bot", true]));

    std::fs::remove_file(spent).unwrap();
    world.ok("wait one two three held");
    wait_until("the limit to be forgotten", || world.ok("status").get("quotas").is_none());
    assert!(world.ok("task-list").list("tasks").iter().all(|task| task["failure_count"].as_u64() < Some(1)));
    let times = std::fs::read_to_string(world.path("a/answered")).unwrap();
    let times = Vec::from_iter(times.lines().map(|line| line.parse::<u64>().unwrap()));
    assert!(times.len() == 4 && times[3] - times[0] >= 2000, "{times:?}");
}

#[test]
fn a_limited_worker_that_its_machine_has_forgotten_holds_back_no_other() {
    let world = world_with(RATIONED, "protocol = 'pi'");
    let (machine, spent) = (world.add_machine("a"), world.write("a/spent", ""));
    let lost = world.ok("worker-start --spec lost --agent bot --on a --cwd /").text("dispatchId");
    until_state(&world, "lost", "limited");
    machine.cut();
    processes::kill(machine.relay_pid());
    let launches = machine.home().join("launches");
    processes::mentioning(&launches.to_string_lossy()).into_iter().for_each(processes::kill);
    std::fs::remove_dir_all(launches).and_then(|()| std::fs::remove_file(spent)).unwrap();
    machine.restore();
    world.ok("worker-start --when-ready --spec next --agent bot --on a --cwd /");
    until_state(&world, "next", "done");

    world.ok(["worker-abandon", "--dispatch", &lost]);
    world.ok("retry lost");
    until_state(&world, "lost", "done");
}
