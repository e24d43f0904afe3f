//! The protocol between a relay and the host, over any byte stream.
//!
//! The relay sends a [`Hello`] and the host answers with its own. After that each side sends
//! [`Frame`]s: [`Up`] from the relay, [`Down`] from the host.

mod frames;
mod hello;
mod pace;
mod pulse;
mod team;
mod uplink;

pub use frames::{Context, Down, Envelope, Frame, Item, Note, Outcome, Up};
pub use hello::{Hello, HostHello, RelayHello, Versions};
pub use pace::Pace;
pub use pulse::{Beat, Monitor};
pub use team::{Admission, Fingerprint, JoinTicket, Joining, Knock, Secret};
pub use uplink::{CallerId, DiskFault, DiskJob, Record, Uplink};
