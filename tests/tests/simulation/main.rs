//! The real outbox and the real core, joined by links that drop, hang and double, on machines
//! that crash at any step. Everything follows from one seed.
//!
//! `TOWLINE_SIM_SEEDS=100000` runs more seeds. `TOWLINE_SIM_SEED=7` replays one and prints its steps.

mod disk;
mod host;
mod network;
mod relay;
mod run;
mod schedule;
mod verdict;

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use run::{Sabotage, Simulation};

const SEEDS: u64 = 2000;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn no_call_is_lost_doubled_or_reordered_whatever_fails() {
    if let Some(seed) = variable("TOWLINE_SIM_SEED") {
        return Simulation::new(seed, None, true).run().map(drop).unwrap();
    }
    let (seeds, next) = (variable("TOWLINE_SIM_SEEDS").unwrap_or(SEEDS), AtomicU64::new(0));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds
        {
            let outcome = std::panic::catch_unwind(|| Simulation::new(seed, None, false).run());
            if let Err(fault) = outcome.unwrap_or_else(|_| Err("a panic".to_owned())) {
                next.store(seeds, Ordering::Relaxed);
                panic!("{fault}\nreplay it with TOWLINE_SIM_SEED={seed}");
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(Simulation::new(7, None, false).run(), Simulation::new(7, None, false).run());
}

#[test]
fn the_seeds_reach_the_cases_that_matter() {
    let mut missing = Vec::from(verdict::CASES);
    for seed in 0..SEEDS {
        let met = Simulation::new(seed, None, false).run().unwrap();
        missing.retain(|case| !met.contains_key(case));
        if missing.is_empty() {
            return;
        }
    }
    panic!("no seed led to {missing:?}");
}

fn is_caught(sabotage: Sabotage, as_fault: &str) -> bool {
    let mut faults = (0..200).filter_map(|seed| Simulation::new(seed, Some(sabotage), false).run().err());
    faults.any(|fault| fault.starts_with(as_fault))
}

#[test]
fn a_host_that_forgets_its_receipts_is_caught() {
    assert!(is_caught(Sabotage::NoReceipts, "doubled"));
}

#[test]
fn an_outbox_that_is_not_replayed_is_caught() {
    assert!(is_caught(Sabotage::NoReplay, "lost"));
}
