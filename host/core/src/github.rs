//! Runs for GitHub issues. The core decides, and sends a request for whatever GitHub must be asked. Each is
//! safe to repeat. `intake` claims what a poll found, `threads` gets it to a coordinator, and `posts` answers.

pub(crate) mod intake;
pub(crate) mod mentions;
pub(crate) mod polling;
pub(crate) mod posts;
pub(crate) mod prompt;
pub(crate) mod state;
pub(crate) mod threads;
