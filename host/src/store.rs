//! The record, behind one small transaction interface.

mod chunks;
mod disk;
mod folder;
mod journal;
mod memory;
mod packs;
mod rebuild;
mod recovery;
mod snapshot;
mod tx;

pub(crate) use disk::{Disk, Fault};
pub(crate) use folder::sync;
pub use memory::Memory;
pub(crate) use snapshot::Snapshot;
pub use tx::{Batch, Direction, LONGEST_KEY, Source, Tx};
