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

/// What filling a store showed. It is kept beside the store.
#[derive(Serialize, Deserialize)]
struct Filled {
    messages: usize,
    tasks: usize,
    peak_memory: f64,
    rate: f64,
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
    let reader = shell.named("reader");
    let names: Vec<_> = (1..RUNS).map(|number| format!("coordinator{number}")).collect();
    names.iter().for_each(|name| drop(shell.named(name).new_run()));
    let (slices, mut rates) = (10, Samples::default());
    for slice in 1..=slices {
        for name in names.iter().map(String::as_str).chain(["reader"]) {
            rates.0.push(Call::send(shell, name).commit(messages / RUNS / slices));
        }
        Call::new(&reader, "task-create", json!({"spec": "Write the lexer"})).commit(tasks / slices);
        while !untimed(&reader, "check --take").contains("No new mail") {}
        eprintln!("  filled {slice} of {slices}; the host has {:.0} MB", gauges::memory(shell.host_pid()));
    }
    Filled { messages, tasks, peak_memory: gauges::peak_memory(shell.host_pid()), rate: rates.median() }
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
    let Filled { messages, tasks, peak_memory, rate } = filled;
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
    let each = disk / (messages + tasks) as f64 / 1e3;
    table.figure("Its disk use", format!("{:.2} GB, or {each:.1} kB a message or task", disk / 1e9));
    table.figure("Reopening it after a kill", format!("{reopening:.1} s"));
}
