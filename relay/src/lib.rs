//! Everything that Towline does on one machine.
//!
//! A [`Relay`] serves one [`Home`]: it takes the CLI's calls, stamps and forwards them, and runs
//! what the host orders.

pub mod client;
mod config;
mod daemon;
mod home;
mod launches;
mod sys;
pub mod variables;
mod versioned;
pub mod wire;

pub use config::Config;
pub use daemon::{Relay, relay_command};
pub use home::Home;

fn random() -> towline_proto::Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(towline_proto::Error::io("cannot get random bytes"))?;
    Ok(u128::from_ne_bytes(bytes))
}

#[cfg(test)]
fn fixture(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}
