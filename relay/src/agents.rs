//! The agents that Towline can drive. Each has a folder with its flags, its protocol and its terminal view, which
//! its [`adapter`] gathers.

pub(super) mod acp;
pub(super) mod adapter;
pub(super) mod claude;
pub(super) mod codex;
pub(super) mod configured;
pub(crate) mod conversation_files;
pub(super) mod driver;
#[cfg(test)]
pub(super) mod fuzz;
mod gemini;
pub(crate) mod health;
pub(super) mod hooks;
mod json;
mod lines;
pub(super) mod pauses;
pub(super) mod pi;
mod quota;
pub(crate) mod registry;
mod rules;
mod seen;
mod tail;
pub(super) mod terminal;
#[cfg(test)]
mod tests;
pub(super) mod turns;
