//! Towline's authority. [`run`] serves a home; [`core::Core`] holds every rule.

pub mod core;
mod dial;
pub mod store;

pub use dial::askpass;

/// Serves `home` in the foreground until it is asked to stop.
pub fn run(_home: towline_relay::Home) -> towline_proto::Result<()> {
    todo!()
}
