//! Telling people who are away from the terminal, through the targets of `[[notify]]`.

pub(crate) mod sending;
pub(crate) mod targets;
pub(crate) mod watching;
mod wording;
