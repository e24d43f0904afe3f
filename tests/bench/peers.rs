//! Whole processes on one machine, beside hcom's.

use std::io::{BufRead, BufReader};
use std::thread;
use std::time::{Duration, Instant};

use towline_tests::{Shell, World};

use crate::timing::{Samples, ms_since, piped, untimed};
use crate::{SEND, Setup, Table, host};

const HCOM_SEND: &str = "send @reader --name lead --quiet -- hello";
const HCOM_LISTEN: &str = "listen 30 --name reader --json";

fn hcom(world: &World) -> Shell {
    // Without this file it looks for updates.
    world.write("hcom/.hcom/.tmp/flags/update_check", "");
    let hcom = world.elsewhere("hcom").running(std::env::var_os("HCOM").expect("run scripts/bench"));
    hcom.plain("start --as lead");
    hcom.plain("start --as reader");
    hcom
}

/// Times a `check` that hands out one message, and acknowledges that afterwards.
pub(crate) fn time_check(samples: &mut Samples, reader: &Shell) {
    let printed = samples.time(reader, "check");
    assert_eq!(printed.matches("hello").count(), 1, "{printed}");
    let delivery = printed.split_whitespace().find(|word| word.starts_with("delivery_")).unwrap();
    untimed(reader, ["check", "--ack", delivery]);
}

pub(crate) fn calls(setup: &Setup, table: &mut Table) {
    let world = host();
    let (hcom, reader) = (hcom(&world), world.named("reader"));
    let [mut send, mut check, mut take, mut their_send, mut their_check]: [Samples; 5] = Default::default();
    for _ in 0..setup.scaled(300) {
        their_send.time(&hcom, HCOM_SEND);
        send.time(&world, SEND);
        assert!(their_check.time(&hcom, HCOM_LISTEN).contains("hello"));
        time_check(&mut check, &reader);
        untimed(&world, SEND);
        assert!(take.time(&reader, "check --take").contains("hello"));
    }
    table.faster("Whole-process `send`", 5.0, send.median(), ("hcom", their_send.median()));
    table.faster("`check` with one message waiting", 5.0, check.median(), ("hcom", their_check.median()));
    table.figure("`check --take`, which also acknowledges", format!("{:.2} ms", take.median()));
}

/// From the sender's spawn until the receiver has printed the message.
fn time_wake((receiver, wait): (&Shell, &str), (sender, send): (&Shell, &str)) -> f64 {
    /// hcom's `listen` blocks only after 100 ms.
    const TO_BLOCK: Duration = Duration::from_millis(250);
    let (mut receiver, mut sender) = (piped(receiver, wait).spawn().unwrap(), piped(sender, send));
    let mut lines = BufReader::new(receiver.stdout.take().unwrap()).lines().map(Result::unwrap);
    thread::sleep(TO_BLOCK);
    let start = Instant::now();
    let mut sender = sender.spawn().unwrap();
    lines.find(|line| line.contains("hello")).expect("the receiver prints the message");
    let time = ms_since(start);
    assert!(sender.wait().unwrap().success() && receiver.wait().unwrap().success());
    time
}

pub(crate) fn wake(setup: &Setup, table: &mut Table) {
    let world = host();
    let (hcom, reader) = (hcom(&world), world.named("reader"));
    let [mut ours, mut theirs]: [Samples; 2] = Default::default();
    for _ in 0..setup.scaled(50) {
        theirs.0.push(time_wake((&hcom, HCOM_LISTEN), (&hcom, HCOM_SEND)));
        ours.0.push(time_wake((&reader, "check --wait --take"), (&world, SEND)));
    }
    table.faster("Send to wake of a blocked receiver", 4.0, ours.median(), ("hcom", theirs.median()));
}

#[derive(Default)]
struct Rush {
    rates: Samples,
    times: Samples,
}

impl Rush {
    const SENDERS: usize = 16;

    /// Each sender starts one process after another for `span`.
    fn run(&mut self, shell: &Shell, send: &str, span: Duration) {
        let start = Instant::now();
        let sender = || {
            let mut times = Samples::default();
            while start.elapsed() < span {
                times.time(shell, send);
            }
            times.0
        };
        let times: Vec<f64> = thread::scope(|scope| {
            let senders = [(); Self::SENDERS].map(|()| scope.spawn(sender));
            senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
        });
        self.rates.0.push(times.len() as f64 / start.elapsed().as_secs_f64());
        self.times.0.extend(times);
    }
}

pub(crate) fn senders(setup: &Setup, table: &mut Table) {
    let world = host();
    let (hcom, span) = (hcom(&world), Duration::from_millis(setup.scaled(3000) as u64));
    let [mut ours, mut theirs]: [Rush; 2] = Default::default();
    for _ in 0..3 {
        theirs.run(&hcom, HCOM_SEND, span);
        ours.run(&world, SEND, span);
    }
    let (rate, peer) = (ours.rates.median(), theirs.rates.median());
    let measured = format!("{:.1} times: {rate:.0} a second against {peer:.0}", rate / peer);
    table.target("16 concurrent senders: rate", "4 times hcom's", measured, rate >= 4.0 * peer);
    let (p99, peer) = (ours.times.p99(), theirs.times.p99());
    let measured = format!("{:.3} of it: {p99:.1} ms against {peer:.0} ms", p99 / peer);
    table.target("16 concurrent senders: p99", "A tenth of hcom's", measured, p99 <= peer / 10.0);
}
