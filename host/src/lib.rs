//! The host as a process. [`run`] serves a home: it feeds `towline_core`, which holds every rule, and commits
//! to `towline_store`.

mod alerts;
mod backup;
mod dial;
mod engine;
mod github;
mod links;
mod serve;

pub use backup::restore;
pub use dial::{HOW_TO_GET_RELAYS, askpass, missing_relays};
pub use serve::run;
