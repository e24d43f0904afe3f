//! The record, behind one small transaction interface.

mod memory;
mod tx;

pub use memory::Memory;
pub use tx::{Batch, Direction, LONGEST_KEY, Source, Tx};
