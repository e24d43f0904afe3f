//! Looking after the record as a whole: who may join, deletion, retention, restores, checks and repairs.

pub(crate) mod deletion;
pub(crate) mod hosting;
pub(crate) mod listener;
pub(crate) mod migrate;
pub(crate) mod reconstruct;
pub(crate) mod redaction;
pub(crate) mod repair;
pub(crate) mod restore;
pub(crate) mod retention;
pub(crate) mod scan;
#[cfg(test)]
mod tests;
pub(crate) mod verify;
