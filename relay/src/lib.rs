//! Everything that Towline does on one machine.
//!
//! A [`Relay`] serves one [`Home`]: it takes the CLI's calls, stamps and forwards them, and runs
//! what the host orders.

mod anchor;
mod attach;
pub mod checked;
pub mod client;
mod command;
mod config;
mod confinement;
mod daemon;
pub mod damage;
mod dashboard;
pub mod environments;
mod home;
mod launches;
mod logind;
mod outbox;
mod spool;
mod sys;
pub mod team;
pub mod variables;
pub mod versioned;
mod watchdog;
pub mod wire;
mod worktrees;

pub use anchor::Anchor;
pub use command::relay_command;
pub use daemon::Relay;
pub use dashboard::Dashboard;
pub use home::Home;
#[cfg(windows)]
pub use sys::Job;
pub use sys::{is_at, limit_files_as_usual, real_path, sync_path};
pub use worktrees::is_checkout;

/// A panic in one call must not take the daemon's other callers with it.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs work that waits on the disk or on processes away from the runtime's threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> towline_proto::Result<T> + Send + 'static,
) -> towline_proto::Result<T> {
    let cut_short = towline_proto::Error::io("the relay's work was cut short");
    tokio::task::spawn_blocking(work).await.map_err(cut_short)?
}

fn random() -> towline_proto::Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(towline_proto::Error::io("cannot get random bytes"))?;
    Ok(u128::from_ne_bytes(bytes))
}

#[cfg(test)]
fn fixture(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}
