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

pub use crate::file_names::TEAM_KEY as KEY_FILE;
pub use dial::ask_admission;
pub use key::Key;
pub use listener::{Arrival, Listener, Secured};
pub(crate) use membership::Membership;
pub use membership::join;

/// The longest frame of a peer that has not been admitted.
pub const REQUEST_BYTES: usize = 4096;
