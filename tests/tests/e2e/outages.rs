//! A real `sshd` behind a network that fails. Every scenario runs with both SSH clients.

use towline_tests::{Fields, Proxy, Shell, Sshd, Worker, World, processes, wait_until};

const VERDICT: &str = "worker.projection.liveness.verdict";

/// A host with a run, and a linked machine called `box`.
struct Scene {
    network: Proxy,
    server: Sshd,
    remote: Shell,
    host: World,
}

impl Scene {
    fn new(client: &str, server: fn(&World, &str) -> Sshd) -> Self {
        let host = World::new();
        let server = server(&host, "box");
        let network = Proxy::before(&server);
        let remote = server.add(["--ssh-client", client]);
        host.ok("run-create --objective endure");
        Self { network, server, remote, host }
    }

    fn worker(&self) -> Worker {
        self.host.worker("--spec endure --on box")
    }

    fn state(&self) -> String {
        let listing = self.host.ok("machine list");
        listing.list("machines").iter().find(|machine| machine["name"] == "box").unwrap().text("state")
    }

    /// Returns once both ends know that the link is down.
    fn cut(&self) {
        self.network.refuse();
        wait_until("the host to notice", || self.state() != "online");
        self.remote.until("status", "runtime.reachable", false);
    }

    /// Returns once the link has come back unaided, and the outbox has drained.
    fn mend(&self) {
        self.network.clear();
        wait_until("a call to get through", || self.remote.json("run-list").status == 0);
        self.remote.until("status", "relay.queued", 0);
    }

    /// The subjects of all unread mail.
    fn mail(&self) -> Vec<String> {
        self.host.ok("check --take").each("messages", "subject")
    }
}

macro_rules! with_both_clients {
    ($($scenario:ident,)*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            #[ignore = "needs sshd"]
            fn builtin() {
                $scenario(Scene::new("builtin", Sshd::start));
            }

            #[test]
            #[ignore = "needs sshd"]
            fn openssh() {
                $scenario(Scene::new("openssh", Sshd::start));
            }
        }
    )*};
}

with_both_clients! {
    a_report_outlives_the_link_the_relay_and_its_worker,
    a_half_open_link_is_replaced_past_attempts_that_hang,
    waits_ride_through_an_outage_and_a_host_restart,
    a_silent_worker_is_unverifiable_and_its_stop_waits,
    a_queued_report_that_is_refused_later_reaches_both_sides,
    a_call_is_unknown_only_if_it_may_have_arrived,
    a_refused_login_stops_the_dialling_until_a_person_connects,
    a_hundred_cuts_leave_nothing_behind,
}

#[test]
#[ignore = "needs root and dropbear"]
fn dropbear_carries_a_report_through_an_outage_as_root() {
    // The box's relay belongs to another user and takes no calls from this one, so the worker acts alone.
    let scene = Scene::new("builtin", Sshd::dropbear);
    let script = "until [ -e ~/go ]; do sleep 0.1; done
        towline send --type worker_done --outcome succeeded --subject done --json >~/told";
    scene.host.ok(["worker-start", "--on", "box", "--spec", "endure", "--", "sh", "-c", script]);
    scene.network.swallow();
    scene.host.write("box/go", "");
    let told = || std::fs::read_to_string(scene.host.path("box/told")).unwrap_or_default();
    wait_until("the report to be queued", || told().contains(r#""queued": true"#));
    scene.network.clear();
    assert_eq!(scene.host.take_mail()[0].text("subject"), "done");
    scene.host.until("worker-list", "workers.0.projection.liveness.verdict", "exited");
    assert_eq!(scene.mail(), [""; 0]);
}

fn a_report_outlives_the_link_the_relay_and_its_worker(scene: Scene) {
    let worker = scene.worker();
    scene.cut();
    for words in ["--subject one", "--subject two", "--subject done --type worker_done --outcome succeeded"] {
        assert_eq!(worker.ok(format!("send {words}"))["queued"], true);
    }
    assert!(worker.ok("brief").text("preamble").contains(&worker.task));
    processes::kill(scene.remote.relay_pid());
    processes::kill(worker.pid);
    processes::kill(scene.host.host_pid());
    scene.host.ok("host start");

    scene.mend();
    scene.host.until(["worker-show", "--dispatch", &worker.dispatch], VERDICT, "exited");
    assert_eq!(scene.mail(), ["one", "two", "done"]);
    assert_eq!(scene.host.ok("task-list").each("tasks", "status"), ["completed"]);
}

fn a_half_open_link_is_replaced_past_attempts_that_hang(scene: Scene) {
    let worker = scene.worker();
    let before = scene.network.attempts();
    scene.network.swallow();
    assert_eq!(worker.ok("send --subject swallowed")["queued"], true);
    wait_until("attempts to pile up", || scene.network.attempts() >= before + 2);
    scene.mend();
    worker.ok("send --subject after");
    assert_eq!(scene.mail(), ["swallowed", "after"]);
}

fn waits_ride_through_an_outage_and_a_host_restart(scene: Scene) {
    let (asker, latecomer, reader) = (scene.worker(), scene.worker(), scene.worker());
    let asking = asker.spawn("ask --question early");
    let reading = reader.spawn_json("check --wait --take");
    let early = scene.host.take_mail().remove(0);

    scene.cut();
    let asking_late = latecomer.spawn("ask --question late");
    scene.remote.until("status", "relay.queued", 1);
    let coordinating = scene.host.spawn_json("check --wait --take");
    processes::kill(scene.host.host_pid());
    scene.host.ok(["reply", "--id", &early.text("id"), "--body", "8080"]);
    scene.mend();

    let late = coordinating.finish().exits(0).result();
    assert_eq!(late.each("messages", "body"), ["late"]);
    scene.host.ok("host stop");
    scene.host.ok(["reply", "--id", &late.text("messages.0.id"), "--body", "9090"]);
    scene.host.ok(["send", "--to", &reader.address, "--subject", "news"]);
    assert_eq!(asking.finish().exits(0).stdout.trim(), "8080");
    assert_eq!(asking_late.finish().exits(0).stdout.trim(), "9090");
    assert_eq!(reading.finish().exits(0).result().each("messages", "subject"), ["news"]);
    assert_eq!(scene.mail(), [""; 0], "no question was asked twice");
}

fn a_silent_worker_is_unverifiable_and_its_stop_waits(scene: Scene) {
    let (kept, stopped) = (scene.worker(), scene.worker());
    let show = |worker: &Worker| format!("worker-show --dispatch {}", worker.dispatch);
    scene.cut();
    let shown = scene.host.until(show(&kept), VERDICT, "unverifiable");
    assert_eq!(shown.text("dispatch.status"), "dispatched");
    scene.host.refused("link_down", "worker-start --on box --spec more -- true");
    let stop = scene.host.json(["worker-stop", "--dispatch", &stopped.dispatch]).result();
    assert_eq!(stop.text("state"), "stop_unknown");
    processes::kill(scene.host.host_pid());
    assert_eq!(scene.mail(), [""; 0]);
    assert!(processes::is_running(stopped.pid));

    scene.mend();
    scene.host.until(show(&stopped), "worker.workerState", "stopped");
    assert!(!processes::is_running(stopped.pid));
    assert_eq!(scene.host.until(show(&kept), VERDICT, "live").text("dispatch.status"), "dispatched");
}

fn a_queued_report_that_is_refused_later_reaches_both_sides(scene: Scene) {
    let worker = scene.worker();
    scene.cut();
    let report = "send --type worker_done --outcome succeeded --subject finished --body 'in vain'";
    assert_eq!(worker.ok(report)["queued"], true);
    scene.host.ok(["worker-abandon", "--dispatch", &worker.dispatch]);
    scene.mend();

    let escalation = scene.host.take_mail().remove(0);
    assert_eq!(escalation.text("type"), "escalation");
    assert!(escalation.text("body").contains("in vain"), "{escalation}");
    let notice = worker.take_mail().remove(0);
    assert!(notice.to_string().contains("inactive_dispatch"), "{notice}");
    assert_ne!(scene.host.ok("task-list").text("tasks.0.status"), "completed");
}

fn a_call_is_unknown_only_if_it_may_have_arrived(scene: Scene) {
    scene.remote.ok("run-create --objective remote");
    let create = format!("task-create --spec {}", "x".repeat(3000));
    scene.network.swallow_after(3000);
    let key = scene.remote.refused("operation_unknown", &create).text("data.requestId");
    scene.cut();
    // A connect that fails leaves the host dialling.
    scene.host.refused("link_down", "machine connect box");
    let refusal = scene.remote.refused("link_down", "task-create --spec unsent");
    assert_eq!(refusal.at("data.effectsApplied"), false);

    scene.mend();
    assert_eq!(scene.remote.ok(format!("{create} --retry-request {key}")).at("mutation.replayed"), true);
    assert_eq!(scene.remote.ok("task-list")["count"], 1);
}

fn a_refused_login_stops_the_dialling_until_a_person_connects(scene: Scene) {
    let keys = scene.server.read("authorized_keys");
    scene.server.write("authorized_keys", "");
    assert_eq!(scene.host.ok("machine connect box").text("machine.state"), "online");

    scene.network.reset();
    wait_until("the host to give up", || scene.state() == "needs_login");
    scene.host.refused("login_failed", "machine connect box");
    scene.server.write("authorized_keys", &keys);
    let attempts = scene.network.attempts();
    // Longer than any pause between attempts early in an outage.
    assert_eq!(scene.host.ok("check --wait --timeout-ms 4000")["timedOut"], true);
    assert_eq!((scene.state().as_str(), scene.network.attempts()), ("needs_login", attempts));
    assert_eq!(scene.host.ok("machine connect box").text("machine.state"), "online");
}

fn a_hundred_cuts_leave_nothing_behind(scene: Scene) {
    let worker = scene.worker();
    let (host, relay) = (scene.host.host_pid(), scene.remote.relay_pid());
    let run = |program: &str, words: String| scene.host.running(program).run(words).stdout.lines().count();
    let descriptors = |pid| match cfg!(target_os = "linux") {
        true => run("ls", format!("/proc/{pid}/fd")),
        false => run("/usr/sbin/lsof", format!("-p {pid}")),
    };
    // Children include zombies. Whatever runs on the box has its home in its environment.
    let children = |pid| run("pgrep", format!("-P {pid}"));
    let on_the_box = || processes::mentioning(&format!("HOME={} ", scene.remote.user_home().display())).len();
    let census = || [descriptors(host), descriptors(relay), children(host), children(relay), on_the_box()];
    let before = census();

    for cut in 1..=100 {
        let attempts = scene.network.attempts();
        if cut % 25 == 0 {
            scene.network.swallow();
        } else {
            scene.network.reset();
        }
        worker.ok(format!("send --subject {cut}"));
        wait_until("a new attempt", || scene.network.attempts() > attempts);
        scene.mend();
        assert_eq!(scene.mail(), [cut.to_string()]);
    }

    assert_eq!((scene.host.host_pid(), scene.remote.relay_pid()), (host, relay));
    wait_until(&format!("the counts to return to {before:?}, from {:?}", census()), || {
        census().iter().zip(before).all(|(now, before)| *now <= before)
    });
}
