//! Everything that Towline does on one machine.
//!
//! A [`Relay`] serves one [`Home`]: it takes the CLI's calls, stamps and forwards them, and runs
//! what the host orders.

mod agents;
mod attach;
pub mod checked;
pub mod chunks;
pub mod client;
mod command;
mod config;
mod confinement;
mod daemon;
pub mod damage;
mod dashboard;
pub mod environments;
mod file_names;
pub mod forge;
mod git;
mod home;
pub mod http;
mod keepalive;
mod keeper;
mod launch;
mod logind;
mod os;
mod outbox;
mod prelude;
mod process;
mod spool;
mod support;
pub mod team;
pub mod variables;
pub mod versioned;
mod watchdog;
pub mod wire;

pub use command::relay_command;
pub use daemon::{Dial, ForHost, Relay};
pub use dashboard::Dashboard;
pub use git::{is_checkout, sha256};
pub use home::identity::Home;
pub use keepalive::Keepalive;
#[cfg(windows)]
pub use os::Job;
#[cfg(unix)]
pub use os::RawMode;
pub use os::{is_at, limit_files_as_usual, real_path, sync_path};
use support::{blocking, locked, random};

#[cfg(test)]
fn fixture(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}
