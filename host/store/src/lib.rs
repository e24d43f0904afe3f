//! Where the host keeps its record. Each back end is a [`Store`]: [`Embedded`] on sled, [`Postgres`], and [`Memory`]
//! for tests. One suite, `tests/conformance.rs`, holds them all to the same contract.

mod embedded;
mod mark;
mod memory;
mod paced;
mod postgres;
mod store;

pub use embedded::Embedded;
pub use memory::Memory;
pub use paced::Paced;
pub use postgres::{Candidate, Database, Head, LAPSE, Lease, Postgres};
pub use store::{Fault, Fence, Snapshot, Store};
