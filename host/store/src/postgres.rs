//! The store in PostgreSQL. A [`Candidate`] watches a [`Database`], and takes it over to get a [`Postgres`].

mod cache;
mod candidate;
mod cause;
mod connection;
mod head;
mod lease;
mod reading;
mod store;
mod url;

pub use self::candidate::Candidate;
pub use self::head::Head;
pub use self::lease::{LAPSE, Lease};
pub use self::store::Postgres;
pub use self::url::Database;
