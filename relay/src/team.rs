//! Connections between a host and its teammates' machines: QUIC, or TLS over TCP on the same port.
//!
//! Each end has a [`Key`] and knows the other's by its fingerprint. The host has a [`Listener`]; a
//! machine [`join`]s once and dials from then on.

mod dial;
mod key;
mod listener;
mod membership;
mod quic;
mod tls;

pub use dial::knock;
pub use key::{KEY_FILE, Key};
pub use listener::{Arrival, Listener, Visitor};
pub use membership::join;
pub(crate) use membership::{FILE as MEMBERSHIP_FILE, Membership};

/// The longest frame of a peer that has not been admitted.
pub const KNOCK: usize = 4096;
