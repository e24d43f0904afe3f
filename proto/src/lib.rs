//! The words that Towline's host, relays and CLI share. Nothing here does I/O or reads a clock.
//!
//! A [`calls::Call`] is what a user asks for; a [`link::Envelope`] carries it to the host.

#[macro_use]
mod macros;

mod address;
pub mod agents;
pub mod alerts;
pub mod budget;
pub mod calls;
mod claim;
pub mod codec;
pub mod config;
mod error;
pub mod files;
pub mod forge;
pub mod git;
pub mod github;
pub mod hosting;
mod id;
pub mod landing;
pub mod limits;
pub mod link;
mod list;
pub mod moving;
mod quoting;
pub mod records;
pub mod store;
mod time;
pub mod transfer;
pub mod work;

pub use address::{Actor, ActorKind, Address, Group, Name};
pub use claim::{Claim, MachineKind, Origin, Secret, Stamp, secret_hash};
pub use error::{Code, Error, Result};
pub use id::{
    DeliveryId, DispatchId, EnvironmentId, GateId, HostId, LaunchId, MachineId, MessageId, RunId, SessionId,
    TaskId, TerminalId, fresh_request_id, request_time,
};
pub use link::{BUILD, local};
pub use list::List;
pub use quoting::{block_quote, quoted};
pub use time::Time;
