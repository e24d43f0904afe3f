//! Calls to a host with a long history, beside the same calls to one with none.

use std::fs;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_tests::{Shell, World, processes};

use crate::flood::Call;
use crate::peers::time_check;
use crate::timing::{Samples, untimed};
use crate::{FOLDER, SEND, Setup, Table, gauges, host};

const RUNS: usize = 10;
const WORKERS: usize = 20;
const BODY: usize = 200;

/// What filling a store showed. It is kept beside the store.
#[derive(Serialize, Deserialize)]
struct Filled {
    messages: usize,
    tasks: usize,
    peak_memory: f64,
    rate: f64,
    /// What the home grew by while it took the messages, and how much of that is sled's.
    mail_disk: [u64; 2],
}

/// Gives `reader` a run with the workers that `worker-list` shows.
fn hire(shell: &Shell) {
    let reader = shell.named("reader");
    reader.new_run();
    for number in 0..WORKERS {
        reader.ok(format!("actor add worker{number}"));
        reader.ok(format!("dispatch --task {} --to worker{number}", reader.new_task("")));
    }
}

/// Spreads the mail over the runs. That of `reader` gets the tasks too, and its mail is read.
fn fill(shell: &Shell, messages: usize, tasks: usize) -> Filled {
    hire(shell);
    fs::write(shell.home().join("config.toml"), "[backups]\nkeep = 0\n").unwrap();
    let reader = shell.named("reader");
    let names: Vec<_> = (1..RUNS).map(|number| format!("coordinator{number}")).collect();
    names.iter().for_each(|name| drop(shell.named(name).new_run()));
    let disk = || [shell.home(), shell.home().join("store")].map(|folder| gauges::disk_use(&folder));
    let before = disk();
    let (slices, mut rates) = (10, Samples::default());
    for slice in 1..=slices {
        for name in names.iter().map(String::as_str).chain(["reader"]) {
            rates.0.push(Call::send_prose(shell, name, BODY).commit(messages / RUNS / slices));
        }
        while !untimed(&reader, "check --take").contains("No new mail") {}
        eprintln!("  filled {slice} of {slices}; the host has {:.0} MB", gauges::memory(shell.host_pid()));
    }
    let mail_disk = [0, 1].map(|part| disk()[part] - before[part]);
    Call::new(&reader, "task-create", json!({"spec": "Write the lexer"})).commit(tasks);
    Filled {
        messages,
        tasks,
        peak_memory: gauges::peak_memory(shell.host_pid()),
        rate: rates.median(),
        mail_disk,
    }
}

pub(crate) fn calls(setup: &Setup, table: &mut Table) {
    let world = World::under(FOLDER);
    let folder = setup.store.clone().unwrap_or_else(|| world.root().join("large"));
    let (large, notes) = (world.with("TOWLINE_HOME", folder.join("home")), folder.join("filled.json"));
    let filled = match fs::read(&notes) {
        Ok(notes) => serde_json::from_slice(&notes).unwrap(),
        Err(_) => {
            assert!(!large.home().exists(), "{folder:?} holds a store that was never filled");
            let filled = fill(&large, setup.scaled(1_000_000), setup.scaled(100_000));
            processes::kill(large.host_pid());
            fs::write(&notes, serde_json::to_vec(&filled).unwrap()).unwrap();
            filled
        }
    };
    let Filled { messages, tasks, peak_memory, rate, mail_disk } = filled;
    let (disk, start) = (gauges::disk_use(&large.home()) as f64, Instant::now());
    untimed(&large, "whoami");
    let reopening = start.elapsed().as_secs_f64();
    rustix::fs::sync();

    let empty = host();
    hire(&empty);
    let mut samples: [[Samples; 3]; 2] = Default::default();
    for _ in 0..setup.scaled(500) {
        for (shell, [send, check, list]) in [&large, &empty].into_iter().zip(&mut samples) {
            let reader = shell.named("reader");
            send.time(shell, SEND);
            time_check(check, &reader);
            assert!(list.time(&reader, "worker-list").lines().count() > WORKERS);
        }
    }
    let [full, bare] = samples.map(|samples| samples.map(|samples| samples.median()));
    for ((verb, full), bare) in ["send", "check", "worker-list"].into_iter().zip(full).zip(bare) {
        let work = format!("`{verb}` with {messages} messages and {tasks} tasks");
        let measured = format!("{:.2} times: {full:.2} ms against {bare:.2} ms", full / bare);
        table.target(&work, "Within 1.5 times an empty store", measured, full <= 1.5 * bare);
    }
    let reopened = gauges::peak_memory(large.host_pid());
    let measured = format!("At most {peak_memory:.0} MB while filling, and {reopened:.0} MB on reopening");
    table.target("That host's memory", "Under 250 MB", measured, peak_memory.max(reopened) < 250.0);
    table.figure("Filling the large store", format!("{rate:.0} sends a second"));
    table.figure("Its home, with the tasks", format!("{:.0} MB", disk / 1e6));
    let [each, in_sled] = mail_disk.map(|bytes| bytes as f64 / messages as f64 / 1e3);
    let measured = format!("{each:.2} kB, of which {in_sled:.2} kB are in sled");
    table.target(&format!("Disk for each stored message of {BODY} bytes"), "1 kB", measured, each <= 1.0);
    let work = format!("Serving again after a kill, with {messages} messages");
    table.target(&work, "1 s", format!("{reopening:.2} s"), reopening <= 1.0);
}

/// Each has had a task and a message.
fn with_closed_runs(count: usize) -> World {
    let world = host();
    let steps = [
        ("run-create", json!({"objective": "Port the parser"})),
        ("task-create", json!({"spec": "Write the lexer"})),
        ("send", json!({"subject": "hello"})),
        ("run-close", json!({})),
    ];
    let mut steps = steps.map(|(verb, body)| Call::new(&world, verb, body));
    for _ in 0..count {
        steps.iter_mut().for_each(|step| _ = step.commit(1));
    }
    world.new_run();
    world.new_task("");
    world
}

pub(crate) fn closed_runs(setup: &Setup, table: &mut Table) {
    /// Enough to fill a page of `inbox`.
    const FEW: usize = 30;
    let count = setup.scaled(10_000);
    let worlds = [count, FEW].map(with_closed_runs);
    for verb in ["status", "inbox", "check", "ls"] {
        let mut samples: [Samples; 2] = Default::default();
        for _ in 0..setup.scaled(300) {
            worlds.iter().zip(&mut samples).for_each(|(world, samples)| _ = samples.time(world, verb));
        }
        let [many, few] = samples.map(|samples| samples.median());
        let (work, measured) = (
            format!("`{verb}` after {count} closed runs"),
            format!("{:.2} times: {many:.2} ms against {few:.2} ms", many / few),
        );
        table.target(&work, &format!("1.2 times as long as after {FEW}"), measured, many <= 1.2 * few);
    }
}
