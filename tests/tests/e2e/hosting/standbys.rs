//! Takeovers, one at a time. The fault campaign has them under load.

use towline_tests::{Machine, Receiver};

use super::*;

struct Pair {
    standby: Machine,
    /// Between the first host and the database.
    network: Proxy,
    world: World,
    server: Postgres,
}

fn pair(config: &str) -> Pair {
    let (world, server) = (World::new(), Postgres::start());
    let (standby, network) = (world.add_machine("spare"), Proxy::to(server.port));
    world.ok("actor add reader");
    world.refused("invalid_argument", "host standby spare --trust");
    world.write("host/towline/config.toml", format!("{config}\n[store]\nurl_file = 'url'\n"));
    world.write("host/towline/url", server.url_at(network.port));
    world.write("spare/towline/url", server.url());
    world.ok("host store postgres");
    standby.wait_online();
    Pair { standby, network, world, server }
}

#[test]
#[ignore = "needs PostgreSQL and sshd"]
fn a_standby_takes_over_unaided_and_every_kind_of_machine_follows() {
    let Pair { world, standby, network, server: _server } = &pair("");
    let sshd = Sshd::start(world, "box");
    let (dialled, _) = (sshd.add(""), world.listen());
    let joined = world.teammate("admin", "joined", "--accept-work");
    world.refused("forbidden", "host standby spare --listen 127.0.0.1:0");
    assert_eq!(world.ok("host standby spare --trust --listen 127.0.0.1:0")["machine"]["isStandby"], true);
    world.refused("forbidden", "machine confine spare");
    world.refused("invalid_argument", "host store embedded");
    world.new_run();
    let workers = ["host", "spare", "box", "joined"].map(|on| world.worker(format!("--spec Work --on {on}")));
    world.write("host/towline/config.toml", "max_depth = 4\n[store]\nurl_file = 'url'\n");
    wait_until("the standby to have the new config", || {
        fs::read_to_string(standby.home().join("config.toml")).unwrap().contains("max_depth")
    });

    let senders = [&**standby, &dialled, &joined];
    let sent = under_load(&senders, || {
        let host = world.host_pid();
        network.refuse();
        processes::kill(host);
        senders.iter().for_each(|shell| until_hosted_on(shell, "spare"));
    });
    // It can serve no more, but it finds the new host.
    until_hosted_on(world, "spare");
    assert_all_arrived_once(world, &senders, &sent);
    for worker in &workers {
        worker.report("succeeded");
        wait_until("its report", || world.task(&worker.task)["status"] == "completed");
    }

    network.clear();
    world.ok("host move host");
    senders.iter().for_each(|shell| until_hosted_on(shell, "host"));
    world.refused("machine_busy", "machine remove spare");
    world.ok("host standby spare --off");
    for name in ["database-url", "team-key.json", "config.toml"] {
        assert!(!standby.home().join(name).exists(), "{name}");
    }
    world.ok("host store embedded");
    assert!(!world.plain("machine list").contains("standby"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_thaws_commits_nothing_gives_no_order_and_posts_nothing() {
    let receiver = Receiver::start();
    let Pair { world, standby, server, .. } =
        &pair(&format!("[[notify]]\nkind = 'webhook'\nurl = '{}/hook'", receiver.url));
    world.ok("host standby spare --trust");
    let run = world.new_run();
    // An alert that the old host is still trying to send, and a start that reaches it while it is frozen.
    receiver.fail(Some(503));
    world.ok(format!("gate-create --task {} --question Go?", world.new_task("")));
    wait_until("the alert to have been tried", || {
        fs::read_to_string(world.home().join("towline.log")).unwrap().contains("was not sent")
    });
    let old = world.host_pid();
    processes::signal(old, Signal::STOP);
    let start = format!(
        "worker-start --on spare --spec Late --retry-request late -- sh -c 'echo >>{}; exec cat'",
        world.path("starts")
    );
    let late = world.spawn_json(&start);

    until_hosted_on(standby, "spare");
    receiver.fail(None);
    receiver.first("/hook");
    let term = server.sql("SELECT term FROM towline_head");
    processes::signal(old, Signal::CONT);
    late.finish();
    until_hosted_on(world, "spare");
    assert_eq!((daemon(world), server.sql("SELECT term FROM towline_head")), (Some(old), term));

    world.ok(&start);
    assert_eq!(
        wait_for("the worker", || fs::read_to_string(world.path("starts")).ok().filter(|it| !it.is_empty())),
        "\n"
    );
    assert_eq!(world.ok(format!("task-list --run {run}")).list("tasks").len(), 2);
    assert_eq!(receiver.taken("/hook").len(), 1);
    world.ok("host verify");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_that_was_dismissed_while_out_of_touch_never_takes_over() {
    let Pair { world, standby, network, server } = &pair("");
    world.ok("host standby spare --trust");
    standby.cut();
    world.ok("host standby spare --off");
    let holder = server.sql("SELECT holder FROM towline_head");
    let reads =
        || server.sql("SELECT sum(idx_scan) FROM pg_stat_user_tables WHERE relname = 'towline_records'");
    network.refuse();
    wait_until("the host to give up", || world.json("run-list").stdout.contains("waiting for its store"));
    // It reads the records only to see whether it may take over.
    for _ in 0..2 {
        let before = reads();
        wait_until("the standby to find the host gone", || reads() != before);
    }
    assert_eq!(server.sql("SELECT holder FROM towline_head"), holder);
    network.clear();
    until_hosted_on(world, "host");
}
