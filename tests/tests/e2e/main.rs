//! The real binary, end to end. `docs/testing.md` describes the harness.

mod briefs;
mod callers;
mod cli;
mod demo;
mod durability;
mod fleet;
mod frames;
mod homes;
mod identity;
mod install;
mod keepers;
mod limits;
mod mail;
mod outages;
mod parity;
mod questions;
mod relays;
mod reports;
mod retries;
mod rights;
mod runs;
mod spool;
mod ssh;
mod tasks;
mod terminals;
mod workers;
