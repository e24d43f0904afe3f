//! One host on PostgreSQL.

use super::*;

fn records(world: &World) -> Vec<String> {
    world.ok(["host", "backup", &world.path("backup")]);
    let text = fs::read_to_string(world.path("backup")).unwrap();
    assert!(!text.contains(DATABASE_PASSWORD) && !text.contains("database-url"));
    text.lines()
        .filter(|line| ["message/", "task", "run/"].iter().any(|it| line.starts_with(it)))
        .map(String::from)
        .collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_live_record_moves_to_postgres_and_back_whole_and_the_password_goes_nowhere() {
    let (world, server) = (World::new(), Postgres::start());
    let world_with_url = world.with("TOWLINE_DATABASE_URL", server.url()).with("TOWLINE_LOG", "trace");
    world_with_url.ok("actor add reader");
    let remote = world.add_machine("box");
    world.new_run();
    let worker = world_with_url.worker("--spec Work");
    assert!(!worker.env.contains_key("TOWLINE_DATABASE_URL"));
    world.refused("invalid_config", "host store postgres");
    remote.refused("forbidden", "host store postgres");

    let (senders, before) = ([&*world, &*remote], records(&world));
    let sent = under_load(&senders, || {
        for store in ["postgres", "embedded", "postgres"] {
            assert_eq!(world_with_url.ok(["host", "store", store])["store"], store);
            assert_eq!(world.home().join("store").exists(), store == "embedded");
            assert_eq!(server.sql("SELECT to_regclass('towline_records')").is_empty(), store == "embedded");
        }
    });
    assert_all_arrived_once(&world, &senders, &sent);
    let after = records(&world);
    assert!(before.len() > 2 && before.iter().all(|record| after.contains(record)));

    // Started again by a shell that has no URL.
    processes::kill(world.host_pid());
    worker.report("succeeded");
    wait_until("its report", || world.task(&worker.task)["status"] == "completed");
    let holders = world.sh(&format!("grep -rlF {DATABASE_PASSWORD} towline")).stdout;
    assert_eq!(holders, "towline/database-url\n");
    assert_eq!(
        processes::mentioning(DATABASE_PASSWORD)
            .iter()
            .filter(|pid| processes::mentions(**pid, &world.path("")))
            .count(),
        0
    );

    let restored = world.with("TOWLINE_HOME", world.path("restored"));
    restored.ok(["host", "restore", &world.path("backup")]);
    assert_eq!(restored.ok("host store")["store"], "embedded");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_password_is_taken_up_and_leaves_a_laptop_that_is_no_standby() {
    let (world, server) = (World::new(), Postgres::start());
    let remote = world.add_machine_with("box", "--trust");
    on_postgres(&world, &server.url());
    let change = |password: &str| {
        server.sql(&format!("ALTER USER towline PASSWORD '{password}'"));
        server.url().replace(DATABASE_PASSWORD, password)
    };
    on_postgres(&world, &change("second"));
    world.ok("host verify");

    world.write("host/towline/url", change("third"));
    world.write("host/towline/config.toml", "[store]\nurl_file = 'url'\n");
    wait_until("the file to be read", || world.json("host verify").status == 0);
    remote.wait_online();
    world.ok("host move box");
    wait_until("the URL to leave the laptop", || !world.home().join("database-url").exists());
    let program = world.running(towline_tests::binary()).with("TOWLINE_HOME", remote.home());
    assert!(program.plain("uninstall --yes").contains("Kept the record in PostgreSQL"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn while_the_database_is_away_calls_fail_clearly_or_queue_and_all_recovers() {
    let (world, mut server) = (World::new(), Postgres::start());
    let remote = world.add_machine("box");
    world.ok("actor add reader");
    on_postgres(&world, &server.url());
    let mut waiting = world.named("reader").waiting("--timeout-ms 55000");

    server.crash();
    for (number, shell) in [&*world, &*remote, &*world].into_iter().enumerate() {
        assert_eq!(shell.ok(format!("send --to reader@host --subject {number}"))["queued"], true);
    }
    let refusal = world.refused("link_down", "run-list");
    assert!(refusal.text("message").contains("cannot use the database"), "{refusal}");
    assert!(world.plain("status").contains("cannot use the database"));
    assert_eq!(world.ok("host stop")["stopped"], true);
    assert_eq!(world.ok("send --to reader --subject 3")["queued"], true);
    assert!(waiting.is_running());

    server.restart();
    assert!(!waiting.finish().result().list("messages").is_empty());
    assert_all_arrived_once(&world, &[&world, &remote], &["0", "1", "2", "3"].map(String::from));
    assert!(world.ok("status")["warnings"].is_null());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_comes_back_with_fewer_commits_is_treated_as_a_restore() {
    let (world, mut server) = (World::new(), Postgres::start());
    let remote = world.add_machine("box");
    let run = world.new_run();
    on_postgres(&world, &server.url());
    server.keep_copy();
    wait_until("the link", || remote.json("run-list").status == 0);
    let _unknown = world.worker("--spec Work --on box");

    server.fall_back();
    wait_until("a warning", || world.json("status").stdout.contains("The database has lost commits"));
    assert_eq!(world.ok("events --kind host_restored").list("events").len(), 1);
    let admin = world.named("admin");
    wait_until("word of the unknown worker", || {
        subjects(&admin).iter().any(|it| it.starts_with("box runs processes"))
    });
    let worker = world.worker("--spec Work --on box");
    worker.report("succeeded");
    assert_eq!(world.ok(format!("task-list --run {run}")).each("tasks", "status"), ["completed"]);

    server.sql("DROP TABLE towline_head, towline_records");
    wait_until("an empty database to be refused", || {
        world.json("run-list").stdout.contains("does not hold the record")
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_verified_and_a_url_file_is_read_as_people_save_it() {
    let (world, mut server) = (World::new(), Postgres::start());
    world.new_run();
    let url = |server: &Postgres, name: &str, query: &str| {
        format!("{}?{query}", server.url().replace("127.0.0.1", name))
    };
    let refusal = |url: String| {
        let output = world.with("TOWLINE_DATABASE_URL", url).json("host store postgres");
        assert!(output.status != 0 && !output.to_string().contains(DATABASE_PASSWORD), "{output}");
        output.document().text("error.message")
    };
    assert!(refusal(url(&server, "localhost", "sslmode=require")).contains("TLS"));
    assert!(
        refusal(server.url().replace(DATABASE_PASSWORD, "wrong")).contains("password authentication failed")
    );

    let [(ours, key), (other, _)] = [(); 2].map(|()| towline_tests::certificate());
    server.secure(&ours, &key);
    let [ours, other] = [("ours.pem", ours), ("other.pem", other)]
        .map(|(name, pem)| format!("sslrootcert={}", world.write(name, pem)));
    for (name, query) in [("localhost", "sslmode=require"), ("localhost", &other), ("127.0.0.1", &ours)] {
        assert!(refusal(url(&server, name, query)).contains("certificate"), "{name} {query}");
    }
    assert!(!world.home().join("database-url").exists());

    world.write(
        "host/towline/url",
        format!("\u{feff}{}\r\n", url(&server, "localhost", &format!("sslmode=verify-full&{ours}"))),
    );
    world.write("host/towline/config.toml", "[store]\nurl_file = 'url'\n");
    assert!(refusal(server.url()).contains("different databases"));
    world.ok("host store postgres");
    let secured = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'towline'";
    assert_eq!((server.sql(secured).as_str(), world.ok("run-list").list("runs").len()), ("t", 1));
}
