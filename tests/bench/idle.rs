//! What a machine with one silent worker costs.

use std::thread::sleep;
use std::time::Duration;

use towline_tests::Sshd;

use crate::{Setup, Table, gauges, host};

/// Longer than the threads that a start leaves take to end.
const SETTLING: Duration = Duration::from_secs(12);
/// Each second the relay sends a ping, and hears the answer and the host's ping.
const PULSE: f64 = 3.0;

pub(crate) fn rest(setup: &Setup, table: &mut Table) {
    let world = host();
    let server = Sshd::start(&world, "box");
    let machine = server.add("");
    let worker = world.worker("--spec Rest --on box");
    let processes = [machine.relay_pid(), gauges::parent(worker.pid), world.host_pid()];
    sleep(SETTLING);
    let (before, seconds) = (processes.map(gauges::wakeups), setup.scaled(20));
    sleep(Duration::from_secs(seconds as u64));
    let after = processes.map(gauges::wakeups);

    let [relay, keeper, host] = processes.map(gauges::memory);
    table.target("An idle relay", "Under 15 MB", format!("{relay:.1} MB"), relay < 15.0);
    table.target("An idle keeper", "Under 8 MB", format!("{keeper:.1} MB"), keeper < 8.0);
    let [relay_rate, keeper_rate, host_rate] =
        [0, 1, 2].map(|at| (after[at] - before[at]) as f64 / seconds as f64);
    let measured = format!("The relay {relay_rate:.1} a second, the keeper {keeper_rate:.1}");
    let holds = relay_rate.round() <= PULSE && keeper_rate == 0.0;
    table.target("Their wake-ups", "No polling: only the link's pings, 3 a second", measured, holds);
    table.figure("An idle host with one link", format!("{host:.1} MB, and {host_rate:.1} wake-ups a second"));
}
