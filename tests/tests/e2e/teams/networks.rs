//! Three members and a confined box on a network that misbehaves.

use serde_json::json;
use towline_tests::{Fields, Network, Shell, World, wait_until};

use super::{listed, refused_link};

const MACHINES: [&str; 5] = ["host", "ana-laptop", "bob-laptop", "carl-laptop", "box"];

fn listen(world: &World, network: &Network) {
    network.shell("host", world).ok("team listen 0.0.0.0:7420 --advertise 192.0.2.1:7420");
}

fn join(world: &World, network: &Network, member: &str, flags: &str) -> Shell {
    let machine = format!("{member}-laptop");
    let shell = network.shell(&machine, &world.elsewhere(&machine));
    shell.join(&world.invite(member), &machine, flags);
    shell
}

/// Takes mail until there are `count` messages, and gives their subjects.
fn subjects(shell: &Shell, count: usize) -> Vec<String> {
    let mut subjects = Vec::new();
    while subjects.len() < count {
        subjects.extend(shell.take_mail().iter().map(|message| message.text("subject")));
    }
    subjects
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn as_root_a_shared_run_outlasts_a_partition_packet_loss_and_a_change_of_address() {
    let world = World::new();
    let network = Network::new(&world, &MACHINES);
    listen(&world, &network);
    let [ana, bob, carl] = [("ana", ""), ("bob", "--accept-work"), ("carl", "")]
        .map(|(name, flags)| join(&world, &network, name, flags));
    let confined = network.add_machine("box");
    world.ok("machine share box --with ana");
    bob.ok("machine share bob-laptop --with ana");

    ana.ok("run-create --objective 'Ship the parser'");
    let [here, at_bobs, boxed] =
        ["ana-laptop", "bob-laptop", "box"].map(|on| ana.worker(["--spec", on, "--on", on]));
    ana.ok("run-share --with carl --role answer");
    for outsider in [&bob, &*world, &*confined] {
        assert_eq!(outsider.ok("run-list")["runs"], json!([]));
    }
    let asking = boxed.spawn_json("ask --question 'Which port?'");
    carl.ok(["reply", "--id", &ana.take_mail()[0].text("id"), "--body", "8080"]);
    assert_eq!(asking.finish().result()["answer"], "8080");

    // A partition, long enough for the host to give the link up.
    network.drop_at("host", "ip saddr 192.0.2.3");
    network.drop_at("bob-laptop", "ip saddr 192.0.2.1");
    assert_eq!(at_bobs.ok("send --type worker_done --outcome succeeded --subject cut")["queued"], true);
    ana.until(
        ["worker-show", "--dispatch", &at_bobs.dispatch],
        "worker.projection.liveness.verdict",
        "unverifiable",
    );
    assert_eq!(ana.ok("check")["count"], 0);
    network.mend("host");
    network.mend("bob-laptop");
    assert_eq!(subjects(&ana, 1), ["cut"]);

    // One packet in five is lost, each way.
    let losing = "numgen random mod 5 == 0";
    network.drop_at("host", losing);
    network.drop_at("bob-laptop", losing);
    let numbers: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    for number in &numbers {
        at_bobs.ok(["send", "--subject", number, "--body", &"x".repeat(8000)]);
    }
    bob.until("status", "relay.queued", 0);
    network.mend("host");
    network.mend("bob-laptop");
    assert_eq!(subjects(&ana, numbers.len()), numbers);

    let waiting = ana.spawn_json("check --wait --take");
    network.readdress("ana-laptop", 99);
    boxed.ok("send --type worker_done --outcome succeeded --subject moved");
    assert_eq!(waiting.finish().result().each("messages", "subject"), ["moved"]);
    here.report("succeeded");
    carl.until(["task-list", "--run", &here.run, "--status", "completed"], "count", 3);
    assert_eq!(ana.ok("inbox --limit 100")["count"], 24, "nothing was doubled");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn as_root_a_machine_falls_back_to_tcp_where_udp_is_blocked() {
    let world = World::new();
    let network = Network::new(&world, &MACHINES[..4]);
    listen(&world, &network);
    let via = |machine| listed(&world, machine).unwrap().pick("state via");
    let ana = join(&world, &network, "ana", "");
    let worker = ana.worker("--spec x");
    assert_eq!(via("ana-laptop"), json!(["online", "quic"]));

    network.drop_at("host", "udp dport 7420");
    worker.report("succeeded");
    assert_eq!(ana.take_mail()[0].text("type"), "worker_done");
    join(&world, &network, "bob", "").ok("run-create --objective x");
    assert_eq!([via("ana-laptop"), via("bob-laptop")], [json!(["online", "tls"]), json!(["online", "tls"])]);

    let mut ticket: towline_proto::link::JoinTicket = world.invite("carl").parse().unwrap();
    ticket.key = towline_proto::link::Fingerprint::of(b"another");
    let carl = network.shell("carl-laptop", &world.elsewhere("carl-laptop"));
    carl.refused("host_key_mismatch", ["join", &ticket.spelled()]);
    assert!(refused_link(&world, "host_key_mismatch", "").text("from").starts_with("192.0.2.4:"));

    // TCP cannot follow a new address, so the relay dials again.
    network.readdress("ana-laptop", 99);
    worker.ok("send --subject moved");
    wait_until("the message", || ana.json("check --peek").document()["result"]["count"] == 1);
}
