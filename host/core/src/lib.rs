//! Every rule of the host, with no I/O and no clock: [`Core`] takes an [`Input`], a transaction and the time,
//! and gives [`Output`]s.
//!
//! The crate is a stack of rooms, and each imports only from those below it. `CONTRIBUTING.md` has the map.
//! A lower room that needs a higher one records an effect in `context`, and `runtime` carries it out.

mod admin;
mod alerts;
mod auth;
mod calls;
mod context;
mod github;
mod kv;
mod landing;
mod mail;
mod model;
mod prelude;
mod pulls;
mod records;
mod runtime;
mod scheduler;
mod summary;
mod tables;
mod transfer;
mod verbs;
mod work;
mod workers;

pub use admin::hosting::is_standby;
pub use admin::repair::repair;
pub use admin::verify::verify;
pub use context::{
    Bound, DialCaller, Examination, Examined, GithubRequest, GithubResponse, HostingJob, Input, LinkId,
    ListenerInput, ListenerOutput, NotifyFailure, Output, Peer, Poll, Polled, Post, Roster, Setup,
    SnapshotJob, Subject, Ticket,
};
pub use kv::Tx;
pub use model::Issue;
pub use runtime::{Core, Loss, ReadOutcome, Reading, begin_epoch};
pub use workers::recorded::PlanValues;

/// The record that holds the epoch. A writer commits only while it is unchanged.
pub const FENCE_KEY: &str = "identity/";
