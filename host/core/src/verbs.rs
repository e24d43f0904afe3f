//! One rule for each verb of [`towline_proto::with_verbs`].

mod actors;
mod audit;
mod care;
mod chats;
mod check;
mod deferring;
mod explain;
mod fetch;
mod fleet;
mod gates;
mod github;
mod machines;
mod plans;
mod processes;
mod runs;
mod send;
mod shares;
mod starts;
mod tasks;
mod team;
mod terminals;
mod watching;
mod workers;
mod worktrees;

pub(super) use deferring::start_recorded;
