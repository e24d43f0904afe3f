//! Repositories, and commits on their way between machines.

pub(crate) mod bases;
mod conversation;
pub(crate) mod driver;
pub(crate) mod repos;
pub(crate) mod results;
pub(crate) mod steps;
mod stream;
pub(crate) mod worktrees;
pub(crate) mod wsl_paths;
