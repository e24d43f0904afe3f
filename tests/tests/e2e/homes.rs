//! Starting the host, choosing among homes, and taking them away.

use std::fs;

use serde_json::json;
use towline_tests::{Fields, World, processes, wait_until};

#[test]
fn status_starts_nothing_and_racing_first_calls_start_one_host() {
    let world = World::new();
    assert_eq!(
        world.json("status").result().pick("runtime.state runtime.reachable"),
        json!(["not_running", false])
    );
    assert!(!world.home().exists());

    let racers = [(); 6].map(|()| world.spawn_json("run-create --objective x"));
    let runtimes = racers.map(|racer| racer.finish().exits(0).document().text("_meta.runtimeId"));
    assert!(runtimes.iter().all(|id| *id == runtimes[0]));
    assert_eq!(world.ok("run-list").list("runs").len(), 6);

    let host = world.host_pid();
    assert!(world.refused("host_running", "host run").text("message").contains(&host.to_string()));
    world.ok("host stop");
    wait_until("the host to end", || !processes::is_running(host));
    assert_eq!(world.json("status").result()["runtime"]["state"], "not_running");
    world.ok("open");
    assert_eq!(world.ok("status").pick("runtime.state runtime.runtimeId"), json!(["ready", runtimes[0]]));
}

#[test]
fn with_two_hosts_in_reach_a_call_is_refused_until_one_is_chosen() {
    let world = World::new();
    let shared = world.elsewhere("shared").without("TOWLINE_HOME");
    let login = format!("-- env -i HOME={} PATH=/usr/bin:/bin", shared.user_home().display());
    let hosts = [world.elsewhere("one"), world.elsewhere("two")];

    hosts[0].ok(format!("machine add first {login}"));
    assert_eq!(shared.ok("whoami")["machine"], "first", "the only home in reach needs no choice");
    hosts[1].ok(format!("machine add second {login}"));
    let refusal = shared.refused("home_ambiguous", "whoami");
    let homes = refusal.list("data.homes").iter().map(|home| home.as_str().unwrap());

    let mut reached = Vec::new();
    for home in homes {
        shared.ok(["use", home]);
        reached.push(shared.ok("whoami").text("machine"));
    }
    reached.sort();
    assert_eq!(reached, ["first", "second"]);
    assert_eq!(shared.with("TOWLINE_HOME", hosts[0].home()).ok("whoami")["machine"], "host");
    shared.refused("invalid_home", ["use", &world.path("nowhere")]);

    // Whatever is chosen there, a worker's calls reach the host that started it.
    for (host, machine) in hosts.iter().zip(["first", "second"]) {
        host.worker(["--spec", "x", "--on", machine]).report("succeeded");
        assert_eq!(host.take_mail()[0]["origin"]["machine"], machine);
    }
}

#[test]
fn uninstall_stops_everything_and_removes_only_towlines_files() {
    let world = World::new();
    let user = world.without("TOWLINE_HOME");
    let worker = user.worker("--spec x");
    let (host, home) = (user.host_pid(), worker.home());
    let kept = user.user_home().join("notes.txt");
    fs::write(&kept, "mine").unwrap();

    let mut asked = user.pty("uninstall");
    asked.expect("[y/N]");
    asked.type_keys("\r");
    assert_eq!(asked.finish(), 1);
    worker.refused("forbidden", "uninstall --yes");
    assert!(processes::is_running(worker.pid));
    user.ok("uninstall --yes");
    let mention = format!("{}/", world.root().display());
    wait_until("every process to end", || {
        !processes::is_running(host) && processes::mentioning(&mention).is_empty()
    });
    assert!(!home.exists());
    assert_eq!(user.sh("find . ! -type d").stdout, "./notes.txt\n");
}
