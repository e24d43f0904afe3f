//! The host's core over a store in memory, with a clock that only a test moves. The core's unit tests, the
//! invariants and the simulation all use it.

mod authority;
mod rig;

pub use authority::Authority;
pub use rig::{LEAD, Rig};
