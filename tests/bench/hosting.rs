//! PostgreSQL beside the embedded store, and how long the role of host takes to move.

use std::time::{Duration, Instant};

use towline_tests::processes::{self, Signal};
use towline_tests::{Postgres, Shell, World};

use crate::flood::Call;
use crate::timing::Samples;
use crate::{FOLDER, SEND, Setup, Table, host};

const TAKEOVERS: usize = 4;

/// Without the harness's limit on how long a command may take.
fn seconds(shell: &Shell, words: &str) -> f64 {
    let mut samples = Samples::default();
    samples.time(shell, words);
    samples.median() / 1e3
}

fn move_to(server: &Postgres, shell: &Shell) -> f64 {
    seconds(&shell.with("TOWLINE_DATABASE_URL", server.url()), "host store postgres")
}

pub(crate) fn postgres(setup: &Setup, table: &mut Table) {
    let (server, hosts) = (Postgres::under(FOLDER), [host(), host()]);
    move_to(&server, &hosts[0]);
    let [mut times, mut rates]: [[Samples; 2]; 2] = Default::default();
    for _ in 0..setup.scaled(500) {
        hosts.iter().zip(&mut times).for_each(|(world, times)| drop(times.time(world, SEND)));
    }
    for _ in 0..5 {
        for (world, rates) in hosts.iter().zip(&mut rates) {
            rates.0.push(Call::send(world, "reader").commit(setup.scaled(10_000)));
        }
    }
    let [database, embedded] = times.map(|times| times.median());
    let measured = format!("{:.2} times: {database:.2} ms against {embedded:.2} ms", database / embedded);
    table.target(
        "`send` on PostgreSQL",
        "Within 1.5 times the embedded store",
        measured,
        database <= 1.5 * embedded,
    );
    let [database, embedded] = rates.map(|rates| rates.median());
    let measured = format!("{:.2} of it: {database:.0} a second against {embedded:.0}", database / embedded);
    table.target(
        "64 connections on PostgreSQL",
        "Half the embedded rate",
        measured,
        database >= embedded / 2.0,
    );
}

pub(crate) fn moves(setup: &Setup, table: &mut Table) {
    for messages in [1000, setup.scaled(1_000_000)] {
        let (server, world) = (Postgres::under(FOLDER), host());
        let remote = world.add_machine_with("box", "--trust");
        Call::send(&world, "reader").commit(messages);
        rustix::fs::sync();
        let (whole, longest) = with_longest_wait(&world, || seconds(&world, "host move box"));
        let measured = format!("{whole:.1} s, in which no call waited more than {longest:.1} s");
        table.figure(&format!("`host move` with {messages} messages"), measured);
        let (whole, longest) = with_longest_wait(&world, || move_to(&server, &remote));
        let measured = format!("{whole:.1} s, in which no call waited more than {longest:.1} s");
        table.figure(&format!("`host store postgres` with {messages} messages"), measured);

        world.ok("host standby host");
        let mut slowest = 0f64;
        for pair in [[&*remote, &*world], [&*world, &*remote]].iter().cycle().take(TAKEOVERS) {
            slowest = slowest.max(takeover(pair[0], pair[1]));
        }
        table.target(
            &format!("A takeover with {messages} messages"),
            "Within 10 s",
            format!("{slowest:.1} s"),
            slowest <= 10.0,
        );
    }
}

/// Until the host has committed a call.
fn until_served(shell: &Shell) -> f64 {
    let start = Instant::now();
    while shell.run("run-create --objective Measuring").status != 0 {
        std::thread::sleep(Duration::from_millis(20));
    }
    start.elapsed().as_secs_f64()
}

fn with_longest_wait(world: &World, work: impl FnOnce() -> f64 + Send) -> (f64, f64) {
    std::thread::scope(|scope| {
        let (work, mut longest) = (scope.spawn(work), 0f64);
        while !work.is_finished() {
            longest = longest.max(until_served(world));
            std::thread::sleep(Duration::from_millis(50));
        }
        (work.join().unwrap(), longest)
    })
}

/// A frozen host closes no connection and is started again by nobody, as on a machine that has died.
fn takeover(host: &Shell, standby: &Shell) -> f64 {
    let (pid, start) = (host.host_pid(), Instant::now());
    processes::signal(pid, Signal::STOP);
    until_served(standby);
    let took = start.elapsed().as_secs_f64();
    processes::signal(pid, Signal::CONT);
    until_served(host);
    took
}
