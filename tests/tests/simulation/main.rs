//! The real outbox and the real core, joined by links that drop, hang and double, on machines
//! that crash at any step. Everything follows from one seed.
//!
//! `TOWLINE_SIM_SEEDS=100000` runs more seeds. `TOWLINE_SIM_SEED=7` replays one and prints its steps.

mod disk;
mod host;
mod landing;
mod network;
mod relay;
mod repository;
mod run;
mod schedule;
mod verdict;

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use run::{Sabotage, Simulation};

const SEEDS: u64 = 1000;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

type Scenario = fn(Simulation) -> Result<verdict::Met, String>;

#[test]
fn no_call_is_lost_doubled_or_reordered_whatever_fails() {
    try_seeds(Simulation::run, SEEDS);
}

#[test]
fn each_task_lands_once_or_not_at_all_and_only_as_it_was_checked_whatever_fails() {
    try_seeds(Simulation::run_landings, SEEDS / 8);
}

fn try_seeds(scenario: Scenario, usual_count: u64) {
    if let Some(seed) = variable("TOWLINE_SIM_SEED") {
        return scenario(Simulation::new(seed, None, true)).map(drop).unwrap();
    }
    let (seeds, next) = (variable("TOWLINE_SIM_SEEDS").unwrap_or(usual_count), AtomicU64::new(0));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds
        {
            let outcome = std::panic::catch_unwind(|| scenario(Simulation::new(seed, None, false)));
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
    assert_reaches(Simulation::run, verdict::CASES.into());
    assert_reaches(Simulation::run_landings, landing::CASES.into());
}

fn assert_reaches(scenario: Scenario, mut missing: Vec<&str>) {
    for seed in 0..SEEDS {
        let met = scenario(Simulation::new(seed, None, false)).unwrap();
        missing.retain(|case| !met.contains_key(case));
        if missing.is_empty() {
            return;
        }
    }
    panic!("no seed led to {missing:?}");
}

fn is_caught(scenario: Scenario, sabotage: Sabotage, as_fault: &str) -> bool {
    let mut faults =
        (0..SEEDS).filter_map(|seed| scenario(Simulation::new(seed, Some(sabotage), false)).err());
    faults.any(|fault| fault.starts_with(as_fault))
}

#[test]
fn a_host_that_forgets_its_receipts_is_caught() {
    assert!(is_caught(Simulation::run, Sabotage::Receipts, "doubled"));
}

#[test]
fn an_outbox_that_is_not_replayed_is_caught() {
    assert!(is_caught(Simulation::run, Sabotage::Replay, "lost"));
}

#[test]
fn a_move_that_is_repeated_blindly_or_overwrites_the_users_commit_is_caught() {
    assert!(is_caught(Simulation::run_landings, Sabotage::Reflog, "misreported"));
    assert!(is_caught(Simulation::run_landings, Sabotage::Comparing, "overwritten"));
}
