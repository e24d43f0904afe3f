//! Sends to a host with many links and waits, beside sends to one with none.

use serde_json::json;
use towline_tests::{Fields, Words, binary};

use crate::flood::Call;
use crate::timing::Samples;
use crate::{SEND, Setup, Table, gauges, host};

const WAITS_EACH: usize = 50;

pub(crate) fn send(setup: &Setup, table: &mut Table) {
    let (crowded, idle, relays) = (host(), host(), setup.scaled(100));
    // Installed in place of the binary, which saves a copy of that for each machine.
    let stand_in = crowded.script("relay", &format!("exec '{}' \"$@\"", binary().display()));
    let mut waits = Vec::new();
    for machine in (0..relays).map(|number| format!("box{number}")) {
        let there = crowded.elsewhere(&machine);
        let (home, user) = (&there.env["TOWLINE_HOME"], format!("HOME={}", there.env["HOME"]));
        let add = ["machine", "add", &machine, "--remote-home", home, "--relay-binary", &stand_in];
        crowded.ok([add.words(), ["--", "env", &user].words()].concat());
        for name in (0..WAITS_EACH).map(|number| format!("waiter{number}")) {
            Call::new(&there, "actor add", json!({"name": name})).commit(1);
            let wait = json!({"wait": true, "timeoutMs": 3_600_000});
            waits.push(Call::new(&there.named(&name), "check", wait).open());
        }
    }
    rustix::fs::sync();
    let [mut busy, mut calm]: [Samples; 2] = Default::default();
    for _ in 0..setup.scaled(3000) {
        busy.time(&crowded, SEND);
        calm.time(&idle, SEND);
    }
    assert!(waits.iter_mut().all(|wait| wait.is_waiting()), "a wait has ended");
    let states = crowded.ok("machine list --limit 1000").each("machines", "state");
    assert_eq!(states, vec!["online"; relays + 1]);

    let work = format!("`send` with {relays} relays linked and {} waits open", waits.len());
    let (busy, calm) = (busy.p99(), calm.p99());
    let measured = format!("{:.2} times: {busy:.2} ms against {calm:.2} ms", busy / calm);
    table.target(&work, "p99 within 3 times an idle host's", measured, busy <= 3.0 * calm);
    table.figure(
        "The memory of the host with those links",
        format!("{:.0} MB", gauges::memory(crowded.host_pid())),
    );
}
