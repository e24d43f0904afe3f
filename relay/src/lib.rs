//! Everything that Towline does on one machine.
//!
//! A [`Relay`] serves one [`Home`]: it takes the CLI's calls, stamps and forwards them, and runs
//! what the host orders.

pub mod client;
mod daemon;
mod home;
mod launches;
pub mod variables;
pub mod wire;

pub use daemon::{Relay, relay_command};
pub use home::Home;
