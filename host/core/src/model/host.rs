//! What a store says about itself.

use serde::{Deserialize, Serialize};
use towline_proto::{HostId, Time};

use super::actor::ActorId;

/// What a store says about itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Of the records and their keys.
    pub(crate) format: u32,
    pub(crate) host: HostId,
    pub(crate) epoch: u64,
}

pub(crate) const FORMAT: u32 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Restore {
    pub(crate) at: Time,
    pub(crate) by: ActorId,
}
