//! The real binary, end to end. `docs/testing.md` describes the harness.

mod cli;
mod demo;
mod durability;
mod frames;
mod install;
mod keepers;
mod outages;
mod spool;
mod ssh;
mod terminals;
