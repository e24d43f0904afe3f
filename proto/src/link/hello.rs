use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::Json;
use crate::{Code, Error, HostId, LaunchId, MachineId, Result};

/// This build's version. It is shown to people; compatibility never rests on it.
pub const BUILD: &str = env!("CARGO_PKG_VERSION");

/// The protocol versions that one side speaks, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    pub min: u16,
    pub max: u16,
}

impl Versions {
    /// Of links, the local socket and the spool.
    pub const OURS: Self = Self { min: 1, max: 1 };
}

/// The first frame each way on every connection. Its layout is frozen for all versions.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Hello<T> {
    magic: [u8; 4],
    pub versions: Versions,
    pub build: String,
    /// What this side has to say, or why it will not go on.
    pub body: Result<Json<T>, Json<Error>>,
}

impl<T: Serialize + DeserializeOwned> Hello<T> {
    const MAGIC: [u8; 4] = *b"TOWL";

    pub fn new(body: Result<&T, &Error>) -> Self {
        let body = body.map(Json::new).map_err(Json::new);
        Self { magic: Self::MAGIC, versions: Versions::OURS, build: BUILD.to_owned(), body }
    }

    /// The body, if a version is shared and the other side goes on. `peer` is, say, "the relay".
    pub fn open(&self, peer: &str) -> Result<T> {
        if self.magic != Self::MAGIC {
            return Err(Error::invalid(format!("{peer} does not speak Towline's protocol")));
        }
        let (ours, theirs) = (Versions::OURS, self.versions);
        if ours.min.max(theirs.min) > ours.max.min(theirs.max) {
            let older = if theirs.max < ours.min { peer } else { "this side" };
            let message = format!(
                "{peer} (Towline {:.40}) speaks protocol {} to {}, and this side (Towline {BUILD}) {} to {}",
                self.build, theirs.min, theirs.max, ours.min, ours.max,
            );
            return Err(Error::new(Code::VersionMismatch, message).next(format!(
                "Upgrade Towline for {older}; a running host needs `towline host stop` afterwards"
            )));
        }
        match &self.body {
            Ok(body) => body.parse(),
            Err(refusal) => Err(refusal.parse()?),
        }
    }
}

shapes! {
    pub struct RelayHello {
        pub host: HostId,
        pub machine: MachineId,
        pub incarnation: u32,
        /// The highest epoch that this relay has seen.
        pub epoch: u64,
        /// Random, and new whenever the relay's records are: sequence marks belong to one outbox.
        pub outbox: String,
        /// The last order carried out.
        pub order_mark: u64,
        pub running: Vec<LaunchId>,
        /// It takes budgets and [`Order::Control`](crate::work::Order::Control), as a relay of version 1 does not.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub can_pause: bool,
        /// It takes [`Down::ChunkQuery`](super::Down::ChunkQuery), as a relay of version 1 does not.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub takes_raw_chunks: bool,
    }

    pub struct HostHello {
        pub host: HostId,
        pub pid: u32,
        /// Its machine, unless that is the first host.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub machine: Option<crate::Name>,
        /// Raised by a restore, and whenever the role moves. A relay refuses a host with an older one.
        pub epoch: u64,
        /// The last entry of the relay's outbox that the host has settled.
        pub outbox_mark: u64,
    }
}
