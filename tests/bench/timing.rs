//! Timing whole processes.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use towline_tests::{Shell, Words, World};

use crate::{FOLDER, Setup, Table};

/// Milliseconds, or rates.
#[derive(Default)]
pub(crate) struct Samples(pub(crate) Vec<f64>);

impl Samples {
    fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() as f64 * share).ceil() as usize - 1]
    }

    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub(crate) fn p99(&self) -> f64 {
        self.quantile(0.99)
    }

    pub(crate) fn longest(&self) -> f64 {
        self.quantile(1.0)
    }

    /// Times a command from its spawn to its exit, and gives what it printed.
    pub(crate) fn time(&mut self, shell: &Shell, words: impl Words) -> String {
        let mut command = piped(shell, words);
        let (mut printed, start) = (String::new(), Instant::now());
        let mut child = command.spawn().unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}"));
        child.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
        let status = child.wait().unwrap();
        self.0.push(ms_since(start));
        assert!(status.success(), "{command:?} ended with {status}: {printed}");
        printed
    }
}

pub(crate) fn piped(shell: &Shell, words: impl Words) -> Command {
    let mut command = shell.command(words);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

/// Runs a step between two timed ones, without the pauses of the harness's polling.
pub(crate) fn untimed(shell: &Shell, words: impl Words) -> String {
    Samples::default().time(shell, words)
}

pub(crate) fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

pub(crate) fn floors(setup: &Setup, table: &mut Table) {
    let world = World::under(FOLDER);
    let mut file = std::fs::File::create(world.path("synced")).unwrap();
    let [mut nothing, mut start, mut sync] = Default::default();
    for _ in 0..setup.scaled(500) {
        Samples::time(&mut nothing, &world.running("/bin/true"), "");
        Samples::time(&mut start, &world, "send --help");
        let began = Instant::now();
        file.write_all(&[1; 4096]).and_then(|()| file.sync_data()).unwrap();
        sync.0.push(ms_since(began));
    }
    table.figure("Floor: `/bin/true`", format!("{:.2} ms", nothing.median()));
    table.figure("Floor: appending 4 KiB and one `fdatasync`", format!("{:.2} ms", sync.median()));
    table.figure("`send --help`, which calls nothing", format!("{:.2} ms", start.median()));
}
