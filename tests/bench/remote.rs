//! Calls through a relay that the host reaches by OpenSSH's server.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use towline_proto::local::{RelayStatus, Request, Response};
use towline_relay::Home;
use towline_relay::client::{self, IfDown};
use towline_tests::{Fields, LIMIT, Shell, Sshd, World, wait_until};

use crate::flood::{Call, send_rate};
use crate::landing::repository;
use crate::timing::{Samples, ms_since, untimed};
use crate::wan::Wan;
use crate::{SEND, Setup, Table, host};

const ROUND_TRIP_MS: u32 = 100;
const ROUND_TRIP: Duration = Duration::from_millis(ROUND_TRIP_MS as u64);

/// A machine at the far end of a [`Wan`].
struct Far {
    server: Sshd,
    wan: Wan,
    shell: Shell,
}

impl Far {
    fn add(world: &World) -> Self {
        let server = Sshd::start(world, "far");
        let wan = Wan::before(&server);
        Self { shell: server.add(""), server, wan }
    }

    /// Asks until `holds`, at a steady pace, and gives the moment.
    fn when(&self, holds: impl Fn(RelayStatus) -> bool) -> Instant {
        let (home, start) = (Home::open(&self.shell.home()).unwrap(), Instant::now());
        loop {
            let response = client::request(&home, &Request::Status, IfDown::Fail, &mut |_| None).unwrap();
            let Response::Status(status) = response else { panic!("{response:?}") };
            if holds(status.parse().unwrap()) {
                return Instant::now();
            }
            assert!(start.elapsed() < LIMIT, "the relay stays at {status:?}");
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Queues mail to a new name in an outage. Gives the milliseconds from the link's return until
    /// the outbox is empty.
    fn drain(&self, world: &World, to: &str, count: usize, round_trip: Duration) -> f64 {
        world.ok(["actor", "add", to]);
        self.wan.set(None);
        self.server.cut();
        self.when(|relay| relay.host_pid.is_none());
        Call::send(&self.shell, to).flood(count, &Response::Queued);
        self.wan.set(Some(round_trip));
        let linked = self.when(|relay| relay.host_pid.is_some());
        self.when(|relay| relay.queued == 0);
        let time = ms_since(linked);
        assert_eq!(unread(&world.named(to)), count);
        time
    }
}

fn unread(reader: &Shell) -> usize {
    let (mut count, mut cursor) = (0, String::new());
    loop {
        let page = reader.ok(format!("check --peek --limit 5000 {cursor}"));
        count += page.list("messages").len();
        let Some(next) = page["nextCursor"].as_str() else { return count };
        cursor = format!("--cursor {next}");
    }
}

pub(crate) fn send(setup: &Setup, table: &mut Table) {
    let world = host();
    let server = Sshd::start(&world, "box");
    let (near, ssh, control) = (server.add(""), server.tool("ssh"), world.path("control"));
    let flags = format!("-F {} -S {control}", server.path("ssh_config"));
    let _master = ssh.spawn(format!("{flags} -M -N box"));
    wait_until("ssh to share its connection", || Path::new(&control).exists());
    let [mut ours, mut theirs, mut prompt, mut delayed]: [Samples; 4] = Default::default();
    let sent = |samples: &mut Samples, shell| assert!(samples.time(shell, SEND).starts_with("msg_"));
    for _ in 0..setup.scaled(300) {
        theirs.time(&ssh, format!("{flags} box true"));
        sent(&mut ours, &near);
    }
    assert_eq!(server.connections(), 2, "one is the host's, and one the master's");
    let peer = ("`ssh true` over ControlMaster", theirs.median());
    table.faster("Whole-process `send` through an SSH relay", 4.0, ours.median(), peer);

    let far = Far::add(&world);
    for _ in 0..setup.scaled(40) {
        for (round_trip, samples) in [(Duration::ZERO, &mut prompt), (ROUND_TRIP, &mut delayed)] {
            far.wan.set(Some(round_trip));
            sent(samples, &far.shell);
        }
    }
    let trips = (delayed.median() - prompt.median()) / f64::from(ROUND_TRIP_MS);
    let measured = format!("{trips:.2} round trips: {:.1} ms", delayed.median());
    table.target("The same, with 100 ms of delay", "One round trip", measured, trips.round() <= 1.0);
}

pub(crate) fn drain(setup: &Setup, table: &mut Table) {
    let count = setup.scaled(10_000);
    let [mut local, mut prompt, mut delayed]: [Samples; 3] = Default::default();
    for _ in 0..3 {
        local.0.push(send_rate(setup));
        let world = host();
        let far = Far::add(&world);
        prompt.0.push(far.drain(&world, "prompt", count, Duration::ZERO));
        delayed.0.push(far.drain(&world, "delayed", count, ROUND_TRIP));
    }
    let (work, trips) =
        (format!("Draining {count} queued calls"), delayed.median() / f64::from(ROUND_TRIP_MS));
    let measured = format!("{trips:.1} round trips of 100 ms");
    table.target(&format!("{work}: time"), "Under 50 round trips", measured, trips < 50.0);
    let (rate, local) = (count as f64 / prompt.median() * 1e3, local.median());
    let measured = format!("{:.2} of it: {rate:.0} a second against {local:.0}", rate / local);
    table.target(&format!("{work}: rate"), "Half that of 64 connections", measured, rate >= local / 2.0);
}

/// Times a command, while `caller` sends one message after another.
fn time_beside(samples: &mut Samples, repo: &Shell, words: &str, (caller, calls): (&Shell, &mut Samples)) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                calls.time(caller, SEND);
            }
        });
        samples.time(repo, words);
        is_over.store(true, Relaxed);
    });
}

pub(crate) fn transfer(setup: &Setup, table: &mut Table) {
    let (world, mebibytes) = (host(), setup.scaled(30));
    let far = Far::add(&world);
    far.wan.set(Some(ROUND_TRIP));
    // The link then knows its round trip.
    far.server.cut();
    wait_until("the new link", || world.ok("machine list")["machines"][1]["rttMs"].as_f64() > Some(50.0));
    let noise = format!(
        "for n in $(seq {mebibytes}); do head -c 1048576 /dev/urandom >noise$n && git add . && \
         git -c user.name=User -c user.email=user@example.invalid commit -qm Noise; done; git repack -adq"
    );
    let [mut cloned, mut sent, mut fetched, mut calls, mut idle]: [Samples; 5] = Default::default();
    for round in 0..3 {
        let repo = repository(&world, &format!("app{round}"), 1);
        repo.sh(&format!("echo {round} >round && {noise}")).exits(0);
        let ssh = format!("ssh -F {}", far.server.path("ssh_config"));
        let clone = format!("clone --quiet far:{} clone{round}", repo.cwd.display());
        cloned.time(&world.running("git").with("GIT_SSH_COMMAND", ssh), clone);
        let start = "worktree create --on far --name sent --quiet";
        time_beside(&mut sent, &repo, start, (&far.shell, &mut calls));
        untimed(&repo, ["do", "Noise", "--on", "far", "--wait", "--quiet", "--", "sh", "-c", &noise]);
        time_beside(&mut fetched, &repo, "worktree fetch", (&far.shell, &mut calls));
        (0..5).for_each(|_| _ = idle.time(&far.shell, SEND));
    }
    let cloned = cloned.median() / 1e3;
    for (way, ours) in [("to", sent), ("from", fetched)].map(|(way, samples)| (way, samples.median() / 1e3)) {
        let work = format!("{mebibytes} MiB of commits {way} a machine, over a link of 100 ms");
        let measured = format!("{:.2} times: {ours:.2} s against {cloned:.2} s", ours / cloned);
        table.target(&work, "No longer than `git clone` over SSH", measured, ours <= cloned);
    }
    let trips = (calls.longest() - idle.median()) / f64::from(ROUND_TRIP_MS);
    let measured = format!("{trips:.1} more for the slowest of {}: {:.0} ms", calls.0.len(), calls.longest());
    table.target("A `send` on that link meanwhile", "At most two round trips more", measured, trips <= 2.0);
}
