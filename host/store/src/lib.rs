//! Where the host keeps its record. Each back end is a [`Store`]: [`Embedded`] on sled, and [`Memory`]
//! for tests. One suite, `tests/conformance.rs`, holds them all to the same contract.

mod embedded;
mod memory;
mod store;

pub use embedded::Embedded;
pub use memory::Memory;
pub use store::{Fault, Fence, Snapshot, Store};
