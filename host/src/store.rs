//! The record, behind one small transaction interface.

mod chunks;
mod disk;
mod folder;
mod memory;
mod tx;

pub(crate) use disk::{Disk, Fault};
pub use memory::Memory;
pub use tx::{Batch, Direction, LONGEST_KEY, Source, Tx};
