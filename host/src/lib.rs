//! Towline's authority. [`run`] serves a home; [`core::Core`] holds every rule.

mod care;
pub mod core;
mod dial;
mod engine;
mod github;
mod links;
mod serve;
pub mod store;

pub use care::restore;
pub use dial::askpass;
pub use serve::run;
