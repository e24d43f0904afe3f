use towline_tests::{Fields, Sshd, World};

use super::{add_again, for_each_client};

#[test]
#[ignore = "needs sshd"]
fn an_unknown_host_key_is_refused_asked_about_or_accepted() {
    for_each_client(|world, server, client| {
        let listing = server.tool("ssh-keygen").plain("-lf host_key.pub");
        let fingerprint = listing.split(' ').nth(1).unwrap();
        server.connect_with("HashKnownHosts yes");
        server.write("known_hosts", "# no end of line");
        let refusal = world.refused("host_key_unknown", server.add_words(client));
        assert_eq!(refusal.text("data.fingerprint"), fingerprint);
        for (answer, status) in [("no\r", 1), ("yes\r", 0)] {
            assert!(!server.read("log").contains("Accepted"));
            let mut terminal = world.pty(server.add_words(client));
            terminal.expect(fingerprint);
            terminal.expect("(yes/no");
            terminal.type_keys(answer);
            assert_eq!(terminal.finish(), status, "{}", terminal.shown());
        }
        server.write("known_hosts", "");
        add_again(world, server, &format!("{client} --accept-new-host-key"));
        assert!(server.read("known_hosts").starts_with("|1|"));
        server.tool("ssh").run("-F ssh_config -oBatchMode=yes box true").exits(0);
    });
}

#[test]
#[ignore = "needs sshd"]
fn a_changed_host_key_is_final() {
    for client in ["auto", "openssh"] {
        let world = World::new();
        let server = Sshd::start(&world, "box");
        let known = server.write("known_hosts", &format!("* {}\n", server.make_key("old", "")));
        let words = server.add_words(format!("--accept-new-host-key --ssh-client {client}"));
        let message = world.refused("host_key_mismatch", words).text("message");
        assert!(message.contains(&format!("{known}:1")), "{message}");
        assert_eq!(server.connections(), 1);
    }
}

/// Lines of known_hosts, parted by `;`, and a line of the client's config. The server has the keys
/// ED and EC, and a certificate for ED by CA; OLD and RSA are not its keys.
const CASES: [(&str, &str); 34] = [
    ("", ""),
    ("HOST ED", ""),
    ("HOST EC", ""),
    ("HOST OLD", ""),
    ("HOST RSA", ""),
    ("HOST OLD;HOST ED", ""),
    ("HOST OLD;HOST EC", ""),
    ("HOST RSA;HOST EC", ""),
    ("  other,HOST\tED", ""),
    ("#HOST ED", ""),
    ("HOST ssh-ed25519 garbage;@odd HOST OLD;HOST ED", ""),
    ("[127.0.?.*]:* ED", ""),
    ("*,!HOST,!127.* ED", ""),
    ("[127.0.0.1]:1 ED", ""),
    ("127.0.0.1 ED", ""),
    ("127.0.0.1 OLD", ""),
    ("127.0.0.1 ED;HOST OLD", ""),
    ("127.0.0.1 ED;HOST OLD", "HostKeyAlgorithms ssh-ed25519"),
    ("HOST ED;@revoked * ED", ""),
    ("@revoked other ED;HOST ED", ""),
    ("@revoked * OLD;HOST ED", ""),
    ("@cert-authority * CA", ""),
    ("@cert-authority * OLD", ""),
    ("@cert-authority * OLD;HOST ED", ""),
    ("@cert-authority * CA;HOST OLD", ""),
    ("@cert-authority * CA;@revoked * CA", ""),
    ("@cert-authority * CA;@revoked * ED", ""),
    ("@cert-authority * CA", "HostKeyAlias uncertified"),
    ("ALIAS ED", "HostKeyAlias Alias"),
    ("HOST ED", "HostKeyAlias alias"),
    ("HOST ED", "UserKnownHostsFile /dev/null\nGlobalKnownHostsFile FILE"),
    ("", "StrictHostKeyChecking accept-new"),
    ("HOST OLD", "StrictHostKeyChecking accept-new"),
    ("HOST OLD", "StrictHostKeyChecking no"),
];

#[test]
#[ignore = "needs sshd"]
fn host_keys_are_judged_as_openssh_judges_them() {
    let world = World::new();
    let server = Sshd::start(&world, "box");
    // The dial then stops just after the login.
    let add = server.add_words(["--ssh-client", "builtin", "--relay-binary", &world.path("missing")]);
    let words = [
        ("HOST", format!("[127.0.0.1]:{}", server.port)),
        ("ED", server.read("host_key.pub").trim().to_owned()),
        ("EC", server.make_key("ec", "-t ecdsa")),
        ("CA", server.make_key("ca", "")),
        ("OLD", server.make_key("old", "")),
        ("RSA", server.make_key("rsa", "-t rsa -b 2048")),
    ];
    let spell = |piece: &str| {
        let word = piece.trim_end_matches([' ', '\t', ',', ';']);
        let (sign, name) = word.split_at(usize::from(word.starts_with(['!', '#'])));
        let meant = words.iter().find(|(known, _)| *known == name).map_or(name, |(_, meant)| meant);
        format!("{sign}{meant}{}", piece[word.len()..].replace(';', "\n"))
    };
    server.tool("ssh-keygen").run("-s ca -h -I box -n 127.0.0.1 host_key.pub").exits(0);
    server.serve_with(&format!(
        "HostKey {}\nHostCertificate {}",
        server.path("ec"),
        server.path("host_key-cert.pub")
    ));

    let (mut differences, mut verdicts) = (Vec::new(), std::collections::BTreeSet::new());
    for (lines, config) in CASES {
        let known = lines.split_inclusive([' ', '\t', ',', ';']).map(spell).collect::<String>() + "\n";
        server.connect_with(&config.replace("FILE", &server.write("known_hosts", &known)));
        let ssh = server.tool("ssh").run("-F ssh_config -oBatchMode=yes box true");
        let theirs = match ssh.status {
            0 => "trusted",
            _ if ssh.stderr.contains("HAS CHANGED") || ssh.stderr.contains("REVOKED") => "host_key_mismatch",
            _ => "host_key_unknown",
        };
        server.write("known_hosts", &known);
        let reply = world.json(&add).document();
        let ours = reply.text("error.code").replace("install_failed", "trusted");
        if ours != theirs {
            differences
                .push(format!("{lines:?} {config:?}: ssh says {theirs}, and we {ours}\n{}", ssh.stderr));
        }
        verdicts.insert(theirs);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(verdicts.len(), 3);
}
