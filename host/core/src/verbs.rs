//! One rule for each verb of [`towline_proto::with_verbs`].

mod actors;
mod backups;
mod chats;
mod check;
mod events;
mod explain;
mod fetch;
mod gates;
mod github;
mod live_view;
mod machines;
mod plans;
mod processes;
mod runs;
mod send;
mod shares;
mod starts;
mod status;
mod tasks;
mod team;
mod terminals;
mod when_ready;
mod workers;
mod worktrees;
