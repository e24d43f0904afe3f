//! Logging in to a real SSH server, with both clients.

mod host_keys;

use std::path::Path;

use towline_tests::{Fields, PASSWORD, Pty, Shell, Sshd, World, wait_until};

const CLIENTS: [&str; 2] = ["--ssh-client builtin", "--ssh-client openssh"];

fn for_each_client(test: impl Fn(&World, &Sshd, &str)) {
    for client in CLIENTS {
        eprintln!("with {client}");
        let world = World::new();
        test(&world, &Sshd::start(&world, "box"), client);
    }
}

/// A worker on `machine` asks a question and reports the answer.
fn ask_and_report(host: &Shell, machine: &str) {
    let script = r#"towline send --type worker_done --outcome succeeded --subject "Using $(towline ask --question "Which port?")""#;
    host.ok(["run-create", "--objective", "Ship the parser"]);
    host.ok(["worker-start", "--on", machine, "--spec", "Pick a port", "--", "sh", "-c", script]);
    let question = host.take_mail().remove(0);
    assert_eq!([question.text("origin.machine"), question.text("origin.kind")], [machine, "ssh"]);
    host.ok(["reply", "--id", &question.text("id"), "--body", "8080"]);
    assert_eq!(host.take_mail()[0]["subject"], "Using 8080");
}

/// Logs in afresh, which `machine connect` does not while the link is up.
fn add_again(world: &World, server: &Sshd, flags: &str) {
    world.ok("machine remove box --force");
    server.add(flags);
}

fn wait_for_state(world: &World, state: &str) {
    wait_until(state, || {
        world.ok("machine list").list("machines").iter().any(|it| it["name"] == "box" && it["state"] == state)
    });
}

#[test]
#[ignore = "needs sshd"]
fn a_remote_worker_asks_and_reports_and_a_cut_link_returns() {
    for_each_client(|world, server, client| {
        server.add(client);
        ask_and_report(world, "box");
        let before = server.connections();
        server.cut();
        wait_until("a redial", || server.connections() > before);
        wait_for_state(world, "online");
        ask_and_report(world, "box");
    });
}

#[test]
#[ignore = "needs dropbear and root"]
fn dropbear_serves_as_root() {
    let world = World::new();
    let server = Sshd::dropbear(&world, "box");
    server.add("--ssh-client builtin");
    ask_and_report(&world, "box");
}

#[test]
#[ignore = "needs sshd"]
fn the_built_in_client_needs_no_ssh() {
    let world = World::new();
    let server = Sshd::start(&world, "box");
    world.with("PATH", world.path("bin")).ok(server.add_words(""));
    assert!(server.read("log").contains("Accepted publickey"));
}

#[test]
#[ignore = "needs sshd"]
fn keys_of_each_type_and_certificates_log_in() {
    let world = World::new();
    let server = Sshd::start(&world, "box");
    server.add("--ssh-client builtin");
    for (name, flags) in [("rsa", "-t rsa -b 2048"), ("pem", "-t rsa -b 2048 -m PEM"), ("ecdsa", "-t ecdsa")]
    {
        server.write("authorized_keys", &server.make_key(name, flags));
        server.connect_with(&format!(
            "IdentityFile {}\nIdentityFile {}",
            server.path("user_key"),
            server.path(name)
        ));
        add_again(&world, &server, CLIENTS[0]);
    }
    world.ok("machine remove box");
    server.connect_with("");
    let refusal = world.refused("login_failed", server.add_words(CLIENTS[0])).text("message");
    assert!(refusal.contains(&server.path("user_key")), "{refusal}");

    server.write("authorized_keys", &format!("cert-authority {}", server.make_key("ca", "")));
    server.tool("ssh-keygen").run(["-s", "ca", "-I", "me", "-n", &server.user, "user_key.pub"]).exits(0);
    server.add(CLIENTS[0]);
    assert!(server.read("log").contains("ED25519-CERT"));
}

#[test]
#[ignore = "needs sshd"]
fn the_callers_agent_is_used_unless_identities_only_forbids_it() {
    for_each_client(|world, server, client| {
        world.ok("host start");
        let socket = server.path("agent");
        let _agent = server.tool("ssh-agent").spawn(["-D", "-a", &socket]);
        wait_until("the agent", || Path::new(&socket).exists());
        server.tool("ssh-add").with("SSH_AUTH_SOCK", &socket).run("user_key").exits(0);
        server.make_key("stranger", "");
        let (caller, stranger) = (world.with("SSH_AUTH_SOCK", &socket), server.path("stranger"));

        server.connect_with(&format!("IdentityFile {stranger}\nIdentitiesOnly yes"));
        caller.refused("login_failed", server.add_words(client));
        server.connect_with(&format!("IdentityFile {stranger}"));
        caller.ok(server.add_words(client));
    });
}

/// Answers a prompt that must come once, with a secret that must be neither shown nor kept.
fn answer_once(world: &World, mut terminal: Pty, prompt: &str) {
    terminal.expect(prompt);
    terminal.type_keys(format!("{PASSWORD}\r"));
    assert_eq!(terminal.finish(), 0, "{}", terminal.shown());
    assert_eq!(terminal.shown().matches(prompt).count(), 1, "{}", terminal.shown());
    assert!(!terminal.shown().contains(PASSWORD));
    world.running("grep").run(["-rlF", PASSWORD, &world.home().display().to_string()]).exits(1);
}

fn needs_a_person(world: &World, server: &Sshd, client: &str, prompt: &str) {
    world.refused("login_failed", server.add_words(client));
    answer_once(world, world.pty(server.add_words(client)), prompt);
    server.cut();
    wait_for_state(world, "needs_login");
    answer_once(world, world.pty("machine connect box"), prompt);
    wait_for_state(world, "online");
}

#[test]
#[ignore = "needs sshd"]
fn a_passphrase_is_asked_at_the_terminal() {
    for_each_client(|world, server, client| {
        server.make_key("unwanted", "-a 1 -N other");
        server.write("authorized_keys", &server.make_key("locked", &format!("-a 1 -N '{PASSWORD}'")));
        server.connect_with(&format!(
            "IdentityFile {}\nIdentityFile {}",
            server.path("unwanted"),
            server.path("locked")
        ));
        needs_a_person(world, server, client, "Enter passphrase");
    });
}

#[test]
#[ignore = "needs sshd and root"]
fn a_password_or_second_factor_is_asked_once_as_root() {
    let second_factor =
        "UsePAM yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods publickey,keyboard-interactive";
    for config in ["PasswordAuthentication yes\nPubkeyAuthentication no", second_factor] {
        for client in ["--ssh-client auto", "--ssh-client openssh"] {
            let world = World::new();
            let server = Sshd::with_users(&world, "box", &["alice"]);
            server.serve_with(config);
            needs_a_person(&world, &server, client, "assword:");
        }
    }
}

#[test]
#[ignore = "needs sshd"]
fn proxies_work_wherever_ssh_does() {
    let world = World::new();
    let [server, outer, inner] = ["box", "outer", "inner"].map(|name| Sshd::start(&world, name));
    let master = world.path("master");
    let jumps =
        outer.host_block(&format!("ControlMaster auto\nControlPath {master}")) + &inner.host_block("");
    let aim = |lines: &str| server.write("ssh_config", &(server.host_block(lines) + &jumps));

    aim("ProxyJump outer,inner");
    world.refused("invalid_argument", server.add_words("--ssh-client builtin"));
    assert_eq!(server.connections(), 0, "the proxy was passed over");
    inner.write("known_hosts", "");
    let unknown = world.refused("host_key_unknown", server.add_words("")).text("message");
    assert!(unknown.contains(&inner.port.to_string()), "{unknown}");
    server.add("--accept-new-host-key");
    ask_and_report(&world, "box");
    assert!(!Path::new(&master).exists(), "the link became the jump's master");

    // Nobody has that name, so it shows in the jump's log.
    aim("ProxyJump ana@corp.example@inner");
    world.ok("machine remove box --force");
    world.run(server.add_words("")).exits(1);
    assert!(std::fs::read_to_string(inner.path("log")).unwrap().contains("user ana@corp.example "));
    aim("ProxyJump inner");
    server.add("");

    let before = inner.connections();
    aim(&format!("ProxyCommand ssh -F {} -W %h:%p inner", server.path("ssh_config")));
    add_again(&world, &server, "");
    assert_eq!(inner.connections(), before + 1);
}

#[test]
#[ignore = "needs sshd"]
fn a_control_master_is_used_but_never_made_or_closed() {
    let world = World::new();
    let server = Sshd::start(&world, "box");
    let socket = world.path("master");
    server.connect_with(&format!("ControlMaster auto\nControlPath {socket}\nRequestTTY force"));
    server.add("");
    assert!(!Path::new(&socket).exists());

    let _master = server.tool("ssh").spawn("-F ssh_config -N box");
    wait_until("the master", || Path::new(&socket).exists());
    server.write("authorized_keys", "");
    add_again(&world, &server, "");
    ask_and_report(&world, "box");
    world.ok("machine remove box --force");
    world.ok("host stop");
    assert_eq!(server.tool("ssh").plain("-F ssh_config -T box echo alive"), "alive\n");
}

#[test]
#[ignore = "needs sshd"]
fn openssh_takes_over_from_a_refused_built_in_client() {
    let world = World::new();
    let server = Sshd::start(&world, "box");
    server.serve_with("KexAlgorithms diffie-hellman-group16-sha512");
    world.refused("link_down", server.add_words("--ssh-client builtin"));
    server.add("");
}

#[test]
fn a_destination_is_never_an_option() {
    let world = World::new();
    let destination = format!("--ssh=-oProxyCommand=touch {}", world.path("ran"));
    world.refused("invalid_argument", ["machine", "add", "box", &destination]);
    assert!(!world.root().join("ran").exists());
}
