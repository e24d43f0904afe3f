//! The host as a process. [`run`] serves a home, and while that has the role it feeds `towline_core`, which holds every rule, and commits
//! to `towline_store`.

mod alerts;
mod backup;
mod dial;
mod engine;
mod github;
mod hosting;
mod links;
mod serve;

pub use backup::restore;
pub use dial::{HOW_TO_GET_RELAYS, askpass, missing_relays};
pub use hosting::database::save_database_url;
pub use serve::run;
