//! `host move`, with the embedded store.

use towline_tests::Receiver;

use super::*;
use crate::landing::{self, listed, project};

#[test]
fn the_host_moves_on_and_back_with_its_workers_mail_and_config() {
    let world = World::new();
    let (one, two) = (world.add_machine("one"), world.add_machine_with("two", "--trust"));
    world.write("host/towline/config.toml", "max_depth = 3\n");
    world.write("one/towline/config.toml", "max_depth = 7\n");
    let (run, _) = (world.new_run(), world.ok("actor add reader"));
    let workers = ["host", "one", "two"].map(|on| world.worker(format!("--spec Work --on {on}")));
    let id = world.ok("status").text("runtime.runtimeId");
    world.refused("forbidden", "host move one --dry-run");

    let senders = [&*world, &*one, &*two];
    let sent = under_load(&senders, || {
        for (name, home) in [("one", one.home()), ("two", two.home()), ("host", world.home())] {
            let moved = world.ok(format!("host move {name} --trust"));
            assert_eq!((&moved["host"], &moved["machine"]["isHost"]), (&json!(name), &json!(true)));
            senders.iter().for_each(|shell| until_hosted_on(shell, name));
            assert_eq!(fs::read_to_string(home.join("config.toml")).unwrap(), "max_depth = 3\n");
            assert_eq!(world.ok("status").text("runtime.runtimeId"), id);
        }
    });
    assert_all_arrived_once(&world, &senders, &sent);
    for worker in &workers {
        worker.report("succeeded");
        assert_eq!(world.task(&worker.task)["status"], "completed");
    }
    assert_eq!(world.ok("run-list").each("runs", "id"), [run]);
    assert_eq!(world.ok("events --kind host_moved").each("events", "data.from"), ["host", "one", "two"]);
    wait_until("the earlier hosts to have given up the record and the config", || {
        let own = fs::read_to_string(one.home().join("config.toml")).unwrap();
        own == "max_depth = 7\n"
            && ["store", "config.toml", "recovery"].iter().all(|it| !two.home().join(it).exists())
    });
}

#[test]
#[ignore = "needs sshd and git"]
fn a_plan_finishes_on_two_ssh_boxes_while_the_laptop_is_frozen_and_lands_when_it_wakes() {
    let world = World::new();
    let servers = ["one", "two"].map(|name| Sshd::start(&world, name));
    let [one, _two] = servers.each_ref().map(|server| server.add("--trust"));
    let repo = project(&world);
    let moved = repo.ok("host move one");
    assert!(moved.list("checks").iter().any(|it| it["name"] == "two" && it["remedy"].is_null()), "{moved:#}");

    let go = world.path("go");
    let step = |name: &str, on: &str, deps: &str| {
        let command = json!(["sh", "-c", format!("until test -e {go}; do sleep 0.1; done; touch {name}")]);
        format!(
            "tasks.{name} = {{ spec = 'Add {name}', on = ['{on}'], deps = [{deps}], command = {command} }}\n"
        )
    };
    // So the second box has nothing while the laptop is awake, and must take the base from the first.
    world.ok("machine set two --max-workers 0");
    let tasks =
        [step("a", "one", ""), step("b", "two", "'a'"), step("c", "one", "'b'"), step("d", "two", "")];
    let plan = format!(
        "version = 1\nname = 'p'\ndefaults = {{ land = true, report_exit = true }}\n{}",
        tasks.concat()
    );
    let run = repo.ok(["plan", "apply", &world.write("plan.toml", plan)]).text("runId");
    wait_until("the first task to run", || {
        repo.ok("events --kind base_arrived").list("events").len() == 1
            && listed(&repo, "a")["state"] == "working"
    });

    let laptop = processes::mentioning(&format!("TOWLINE_HOME={}", world.home().display()));
    assert!(laptop.contains(&daemon(&world).unwrap()));
    laptop.iter().for_each(|pid| processes::signal(*pid, Signal::STOP));
    one.ok("machine set two --max-workers 2");
    wait_until("the base to reach the second box", || {
        one.ok("events --kind base_arrived").list("events").len() == 2
    });
    world.write("go", "");
    wait_until("every task to be done", || {
        one.ok(format!("task-list --run {run}")).each("tasks", "status") == ["completed"; 4]
    });
    assert_eq!(landing::subjects(&repo), ["one"]);

    laptop.iter().for_each(|pid| processes::signal(*pid, Signal::CONT));
    wait_until("every task to land", || landing::subjects(&repo).len() == 5);
    assert_eq!(landing::git(&repo, "ls-files a b c d"), "a\nb\nc\nd");
}

#[test]
fn starts_and_landings_that_were_queued_before_a_move_go_on_after_it() {
    let world = World::new();
    world.add_machine_with("box", "--trust");
    let (repo, go) = (project(&world), world.path("go"));
    let command =
        |name: &str| json!(["sh", "-c", format!("until test -e {go}; do sleep 0.1; done; touch {name}")]);
    let plan = format!(
        "version = 1\nname = 'p'\ndefaults = {{ land = true, report_exit = true }}\n\
         tasks.a = {{ spec = 'Add a', command = {} }}\ntasks.b = {{ spec = 'Add b', deps = ['a'], command = {} }}",
        command("a"),
        command("b")
    );
    repo.ok(["plan", "apply", &world.write("plan.toml", plan)]);
    wait_until("the first task to run", || listed(&repo, "a")["state"] == "working");

    repo.ok("host move box");
    repo.ok("host move host");
    world.write("go", "");
    wait_until("both tasks to land", || landing::subjects(&repo).len() == 3);
    assert_eq!(landing::git(&repo, "ls-files a b"), "a\nb");
}

#[test]
fn a_machine_that_the_new_host_cannot_reach_is_linked_through_the_laptop() {
    let world = World::new();
    let far = world.add_machine_with("far", "--trust");
    // From any other machine, the same command leads to one that has no relay.
    let near = world.elsewhere("near");
    let link = format!(
        "test \"$HOME\" = {} && home={} || home={}; exec env -i HOME=$home PATH=/usr/bin:/bin sh",
        world.user_home().display(),
        near.user_home().display(),
        world.path("stranger"),
    );
    world.ok(["machine", "add", "near", "--", &world.script("link", &link)]);
    world.new_run();
    let worker = world.worker("--spec Work --on near");

    let moved = world.ok("host move far");
    let told = moved.list("checks").iter().find(|check| check["name"] == "near").unwrap();
    assert!(told.text("detail").contains("only while host is on"), "{told:#}");
    let state = || {
        far.ok("machine list").list("machines").iter().find(|it| it["name"] == "near").unwrap().text("state")
    };
    worker.report("succeeded");
    wait_until("its report", || world.task(&worker.task)["status"] == "completed");
    assert_eq!(state(), "online");
    assert!(!world.root().join("stranger").exists());

    processes::signal(daemon(&world).unwrap(), Signal::TERM);
    wait_until("its link to go with the laptop", || state() != "online");
    world.ok("run-list");
    wait_until("its link to come back", || state() == "online");
}

#[test]
fn a_laptop_that_slept_through_a_second_move_finds_the_host() {
    let world = World::new();
    let [one, two] = ["one", "two"].map(|name| world.add_machine_with(name, "--trust"));
    let moved = world.ok("host move one");
    assert!(moved.to_string().contains(one.home().join("config.toml").to_str().unwrap()), "{moved:#}");
    world.until("machine list", "machines.2.state", "online");
    wait_until("an edit of the laptop's config to be warned of", || {
        world.write("host/towline/config.toml", "max_depth = 3\n");
        world.run("run-list").stderr.contains("the host has moved to one")
    });
    processes::signal(daemon(&world).unwrap(), Signal::TERM);
    one.until("machine list", "machines.0.state", "offline");

    assert!(one.refused("invalid_argument", "host move two").text("message").contains("host is offline"));
    one.ok("host move two --force");
    until_hosted_on(&two, "two");
    wait_until("the earlier host to have been told", || !one.home().join("store").exists());
    until_hosted_on(&world, "two");
}

#[test]
fn what_the_new_host_lacks_is_named_before_anything_moves() {
    let (world, receiver) = (World::new(), Receiver::start());
    let remote = world.add_machine_with("box", "--trust");
    let target = |url: &str| format!("[[notify]]\nkind = 'webhook'\n{url}\n");
    let github = "[github]\nbot = 'b'\napi_url = 'http://127.0.0.1:1'\nrepos = [{ name = 'a/b', agent = 'claude', path = '/x' }]\n";
    let config =
        [target("url_env = 'HOOK'"), target(&format!("url = '{}/hook'", receiver.url)), github.into()];
    world.write("host/towline/config.toml", config.concat());

    let checks = world.json("host move box --dry-run").exits(1).result();
    let failed =
        checks.list("checks").iter().filter(|check| check["ok"] == false).map(|check| check.text("name"));
    assert_eq!(Vec::from_iter(failed), ["github", "webhook alerts"], "{checks:#}");
    assert!(world.refused("invalid_argument", "host move box").text("message").contains("no token"));
    assert!(!remote.home().join("config.toml").exists() && receiver.taken("/hook").is_empty());

    assert_eq!(world.ok("host move box --force")["host"], "box");
    world.refused("forbidden", "machine confine box");
    world.refused("forbidden", "machine remove box --force");
    world.refused("forbidden", ["host", "backup", &world.path("backup")]);
    world.refused("invalid_argument", "host standby host");
}

#[test]
fn whatever_is_killed_or_cut_during_a_move_the_same_command_finishes_it() {
    let world = World::new();
    let remote = world.add_machine_with("box", "--trust");
    world.ok("actor add reader");
    let (senders, mut random) = ([&*world, &*remote], fastrand::Rng::with_seed(1));
    let note = |shell: &Shell| Home::open(&shell.home()).unwrap().hosting().ok().flatten();
    let sent = under_load(&senders, || {
        for round in 0..18 {
            let (from, to, name) =
                if round % 2 == 0 { (&*world, &*remote, "box") } else { (&*remote, &*world, "host") };
            let mut moving = world.spawn_json(format!("host move {name}"));
            // While the record is copied, once it is whole, and once the old host has given the role up.
            let has_come = || match round / 6 {
                0 => to.home().join("incoming").exists(),
                1 => fs::read_dir(to.home().join("incoming"))
                    .into_iter()
                    .flatten()
                    .flatten()
                    .any(|it| it.path().join("whole").exists()),
                _ => note(from).is_some_and(|it| it.name.as_str() == name),
            };
            while !has_come() && moving.is_running() {
                std::thread::sleep(std::time::Duration::from_micros(random.u64(100..500)));
            }
            match round / 2 % 3 {
                0 => daemon(from).into_iter().for_each(processes::kill),
                1 => daemon(to).into_iter().for_each(processes::kill),
                _ => remote.reset(),
            }
            drop(moving);
            // The old host writes first, so reading the new one first cannot mistake a move for two hosts.
            let claims = [to, from].map(|shell| Home::open(&shell.home()).unwrap().is_host());
            assert_ne!(claims, [true, true], "round {round}");
            wait_until("the move to finish", || world.json(format!("host move {name}")).status == 0);
            senders.iter().for_each(|shell| until_hosted_on(shell, name));
        }
    });
    assert_all_arrived_once(&world, &senders, &sent);
    assert_eq!(world.ok("events --kind host_moved").list("events").len(), 18);
}

#[test]
fn joined_machines_follow_the_host_and_cannot_be_it() {
    let world = World::new();
    let remote = world.add_machine_with("box", "--trust");
    world.listen();
    let (ana, own) = (world.teammate("ana", "anas", ""), world.teammate("admin", "second", ""));
    ana.refused("forbidden", "host move box");
    world.refused("invalid_argument", "host move second");
    assert!(world.refused("invalid_argument", "host move box").to_string().contains("--listen"));

    own.ok("host move box --listen 127.0.0.1:0");
    until_hosted_on(&ana, "box");
    until_hosted_on(&world.teammate("ben", "bens", ""), "box");
    world.ok("host move host");
    until_hosted_on(&ana, "host");
    until_hosted_on(&world.elsewhere("bens"), "host");
    wait_until("the team's key to leave the machine", || !remote.home().join("team-key.json").exists());
}

#[test]
fn a_moved_host_stops_comes_back_unaided_is_restored_and_is_uninstalled() {
    let world = World::new();
    let remote = world.add_machine_with("box", "--trust");
    world.ok("actor add reader");
    world.ok("host move box");
    world.ok("host stop");
    wait_until("both daemons to end", || daemon(&remote).is_none() && daemon(&world).is_none());
    // The first call waits for the link, and so gets the host's own answer.
    assert!(world.ok("send --to reader --subject kept")["queued"].is_null());

    processes::signal(daemon(&world).unwrap(), Signal::TERM);
    wait_until("the laptop to be off", || daemon(&world).is_none() && remote.home().join("watched").exists());
    let first = remote.host_pid();
    processes::kill(first);
    wait_until("the host to come back", || daemon(&remote).is_some_and(|pid| pid != first));

    remote.ok(["host", "backup", &world.path("backup")]);
    remote.ok("host stop");
    let program = world.running(towline_tests::binary()).with("TOWLINE_HOME", remote.home());
    fs::remove_dir_all(remote.home()).unwrap();
    program.ok(["host", "restore", &world.path("backup")]);
    program.ok("host start");
    assert_eq!(subjects(&world.named("reader")), ["kept"]);
    program.ok("uninstall --yes");
    assert!(!remote.home().exists() && !world.home().exists());
}
