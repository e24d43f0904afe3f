//! The protocol between a relay and the host, over any byte stream.
//!
//! The relay sends a [`Hello`] and the host answers with its own. After that each side sends
//! [`Frame`]s: [`Up`] from the relay, [`Down`] from the host.

mod backoff;
mod frames;
mod heartbeat;
mod hello;
pub mod local;
mod team;
mod uplink;

pub use backoff::Backoff;
pub use frames::{Context, Down, Envelope, Frame, Item, Note, Outcome, Up, call_span};
pub use heartbeat::{Beat, Monitor};
pub use hello::{BUILD, Hello, HostHello, RelayHello, Versions};
pub use team::{Admission, AdmissionRequest, Fingerprint, JoinTicket, Joining};
pub use uplink::{CallerId, DiskFault, DiskJob, Record, Uplink};
