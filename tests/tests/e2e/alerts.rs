//! Alerts: what each kind of target gets, and when.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};
use towline_proto::config::Config;
use towline_tests::{Fields, LEAD, Receiver, Rig, Shell, World, processes, wait_for, wait_until};

/// Markup, a ping, another header and an escape, as an agent might write them.
const HOSTILE: &str = "Ask <!channel> & @here <https://x.invalid|now>?\r\nX-Priority: 1 \x1b[2J é";
/// Standard Webhooks' signature of `$ARGV[1]`.
const SIGN: &str = r#"use Digest::SHA "hmac_sha256"; use MIME::Base64;
print "v1,", encode_base64(hmac_sha256($ARGV[1], decode_base64($ARGV[0] =~ s/^whsec_//r)), "")"#;

fn target(kind: &str, url: &str, rest: &str) -> String {
    format!("[[notify]]\nkind = '{kind}'\nurl = '{url}'\n{rest}\n")
}

fn configure(host: &Shell, config: &str) {
    host.ok("host start");
    fs::write(host.home().join("config.toml"), config).unwrap();
}

fn ask(worker: &Shell, question: &str) -> String {
    worker.json(["ask", "--question", question, "--timeout-ms", "1"]).result().text("messageId")
}

#[test]
fn each_kind_of_target_gets_a_question_as_text_after_an_outage_and_a_restart() {
    let (world, server) = (World::new(), Receiver::start());
    let host = world.with("HOOK", format!("{}/services/T0/B0/hush-slack", server.url));
    let command = world
        .script("alert", "printf '%s\\n' \"$TOWLINE_ALERT_TITLE\" >~/title; cat >~/new; mv ~/new ~/alert");
    let config = [
        target("ntfy", &format!("{}/hush-topic", server.url), "token = 'hush-token'"),
        target("webhook", &format!("{}/hush-hook", server.url), ""),
        format!(
            "[[notify]]\nkind = 'slack'\nurl_env = 'HOOK'\n[[notify]]\nkind = 'command'\ncommand = ['{command}']"
        ),
    ];
    configure(&host, &config.concat());
    server.fail(Some(503));
    let tested = host.json("notify test").exits(1).result();
    assert_eq!(
        Vec::from_iter(tested.list("targets").iter().map(|it| &it["ok"])),
        [false, false, false, true]
    );
    assert_eq!(tested.at("targets.0.error"), "it answered 503 Service Unavailable");
    fs::remove_file(world.path("host/alert")).unwrap();

    let worker = host.worker("--spec Port");
    assert!(!worker.env.contains_key("HOOK"));
    ask(&worker, HOSTILE);
    wait_until("status to warn", || host.run("status").to_string().contains("Alerts to slack are not sent"));
    processes::kill(host.host_pid());
    server.fail(None);
    host.ok("host start");

    let said = "port needs you: Ask <!channel> & @here <https://x.invalid|now>? X-Priority: 1 [2J é\n  towline answer port TEXT";
    let ntfy = server.first("/hush-topic");
    assert_eq!(ntfy.body, said);
    assert_eq!(
        ["x-title", "x-priority", "authorization"].map(|name| &ntfy.headers[name]),
        ["port needs you", "high", "Bearer hush-token"]
    );
    let slack: Value = server.first("/services/T0/B0/hush-slack").body.parse().unwrap();
    assert!(
        slack.text("text").contains("&lt;!channel&gt; &amp; @\u{200b}here &lt;https")
            && slack["mrkdwn"] == false,
        "{slack}"
    );

    let hook = server.first("/hush-hook");
    let secret = fs::read_to_string(world.home().join("webhook-secret")).unwrap();
    let signed =
        format!("{}.{}.{}", hook.headers["webhook-id"], hook.headers["webhook-timestamp"], hook.body);
    assert_eq!(
        hook.headers["webhook-signature"],
        world.running("perl").run(["-e", SIGN, secret.trim(), &signed]).exits(0).stdout
    );
    let given: Value =
        wait_for("the command", || fs::read_to_string(world.path("host/alert")).ok()).parse().unwrap();
    for body in [hook.body.parse().unwrap(), given] {
        assert_eq!(body.pick("text alerts.0.kind alerts.0.taskId"), json!([said, "needs_you", worker.task]));
    }
    assert_eq!(
        world.sh("grep -rlD skip hush ~/towline").stdout.trim(),
        world.path("host/towline/config.toml")
    );
    assert!(!host.ok("events --cursor 0").to_string().contains("hush"));
}

#[test]
#[ignore = "needs ntfy"]
fn the_real_ntfy_server_takes_an_alert_with_a_token_and_any_title() {
    let world = World::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let settings = format!(
        "listen-http: 127.0.0.1:{port}\nauth-file: {}\nauth-default-access: deny-all",
        world.path("users.db")
    );
    let (settings, url) = (world.write("ntfy.yml", settings), format!("http://127.0.0.1:{port}/night"));
    let found = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|it| it.join("ntfy"))
        .find(|it| it.exists());
    let ntfy = world
        .running(found.expect("ntfy on PATH"))
        .with("NTFY_CONFIG_FILE", settings)
        .with("NTFY_PASSWORD", "password");
    let _server = ntfy.spawn("serve");
    let poll = || world.running("curl").run(["-sf", "-u", "reader:password", &format!("{url}/json?poll=1")]);
    wait_until("ntfy to listen", || poll().status == 22);
    ntfy.run("user add --role=admin reader").exits(0);
    let made = ntfy.run("token add reader").exits(0).to_string();
    let token = made.split_whitespace().find(|word| word.starts_with("tk_")).unwrap();

    configure(&world, &target("ntfy", &url, ""));
    assert_eq!(
        world.json("notify test").exits(1).result().at("targets.0.error"),
        "it answered 403 Forbidden"
    );
    configure(&world, &target("ntfy", &url, &format!("token = '{token}'")));
    world.ok(["run-create", "--objective", "Café =?UTF-8?B?eA==?= \"night\""]);
    world.ok("worker-start --when-ready --spec Work --report-exit -- true");
    let message: Value = wait_for("the alert", || poll().stdout.parse().ok());
    assert_eq!(message["title"], "Run finished: Café =?UTF-8?B?eA==?= \"night\"");
    assert!(message.text("message").contains("towline report --run "), "{message}");
}

#[test]
fn a_member_hears_only_of_runs_that_they_may_see() {
    let (world, server) = (World::new(), Receiver::start());
    world.listen();
    let ana = world.teammate("ana", "laptop", "");
    let on = "on = ['needs_you', 'failed']";
    let targets = [("own", String::new()), ("ana", "member = 'ana'".into())];
    configure(
        &world,
        &String::from_iter(targets.map(|(path, whose)| {
            target("ntfy", &format!("{}/{path}", server.url), &format!("{on}\n{whose}"))
        })),
    );
    assert_eq!(ana.ok("notify test").each("targets", "name"), ["ntfy-2"]);

    ask(&world.worker("--spec private"), "Which?");
    world.ok("run-create --objective Shared");
    world.ok("run-share --with ana --role view");
    world.worker("--spec shared").ok("send --type worker_done --outcome failed --subject Mail");
    ask(&ana.worker("--spec anas"), "Hers?");
    let heard = |path: &str, last: &str| {
        let all = || Vec::from_iter(server.taken(path).into_iter().map(|it| it.body)).join("\n");
        wait_for(last, || Some(all()).filter(|all| all.contains(last)))
    };
    let (hers, own) = (heard("/ana", "anas needs you: Hers?"), heard("/own", "shared has failed: "));
    assert!(
        hers.contains("shared has failed\n") && !hers.contains("private") && !hers.contains("Mail"),
        "{hers}"
    );
    assert!(own.contains("private needs you") && !own.contains("anas"), "{own}");
}

fn rig_with(on: Value) -> Rig {
    let mut rig = Rig::with_run(1);
    let config = json!({"notify": [{"kind": "command", "command": ["x"], "on": on}]});
    rig.configure(serde_json::from_value::<Config>(config).unwrap());
    rig
}

fn gate(rig: &mut Rig) -> Value {
    let task = rig.task(&[]);
    rig.ok("gate-create", json!({"task": task, "question": "Ship it?"}))["gate"]["id"].clone()
}

#[test]
fn a_burst_is_one_message_without_what_was_answered_first() {
    let mut rig = rig_with(json!(["needs_you"]));
    let gates = Vec::from_iter((0..100).map(|_| gate(&mut rig)));
    rig.call(LEAD, "gate-resolve", json!({"id": gates[0], "resolution": "yes"})).unwrap();
    rig.advance(6000);
    let [sent] = &rig.notifications[..] else { panic!("{:?}", rig.notifications) };
    assert!(
        sent.alerts.len() == 99 && sent.title.ends_with("and 98 more") && sent.text.len() < 4096,
        "{sent:?}"
    );

    let answered = gate(&mut rig);
    rig.ok("gate-resolve", json!({"id": answered, "resolution": "yes"}));
    rig.advance(3_600_000);
    assert_eq!(rig.notifications.len(), 1);
    assert_eq!(rig.problems(), [""; 0]);
}

#[test]
fn a_steady_stream_is_spaced_out_and_none_of_it_is_lost() {
    let mut rig = rig_with(json!(["needs_you"]));
    for _ in 0..60 {
        gate(&mut rig);
        rig.advance(30_000);
    }
    rig.advance(600_000);
    assert!(rig.notifications.len() < 16, "{}", rig.notifications.len());
    assert_eq!(rig.notifications.iter().map(|it| it.alerts.len()).sum::<usize>(), 60);
}

#[test]
fn a_target_that_is_written_wrongly_is_named_and_its_url_is_not_repeated() {
    let world = World::new();
    for (table, cause) in [
        ("kind = 'ntfy'", "needs url or url_env"),
        ("kind = 'ntfy'\nurl = 'ntfy.example/hush'", "starts with https://"),
        ("kind = 'slack'\nurl = 'https://x.invalid/hush'\ntoken = 'hush'", "takes no token"),
        ("kind = 'slack'\nurl_env = 'https://x.invalid/hush'", "the name of a variable"),
        ("kind = 'slack'\nurl = https://x.invalid/hush", "line 3"),
        ("kind = 'slack'\nurl = 'https://x.invalid/hush'\non = ['finished']", "run_finished"),
    ] {
        configure(&world, &format!("[[notify]]\n{table}"));
        let refusal = world.refused("invalid_config", "notify test").to_string();
        assert!(refusal.contains(cause) && !refusal.contains("hush"), "{refusal}");
    }
    assert_eq!(
        world.sh("grep -rlD skip hush ~/towline").stdout.trim(),
        world.path("host/towline/config.toml")
    );
}
