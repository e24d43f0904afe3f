//! What the core asks of the host's process, for the role or the record to move.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use towline_proto::calls::StoreKind;
use towline_proto::hosting::Route;
use towline_proto::records::Check;
use towline_proto::{MachineId, Name};

/// What other machines must know in order to find the next host, or to be it.
#[derive(Clone, Debug, PartialEq)]
pub struct Roster {
    pub epoch: u64,
    /// The first host, unless it has been removed.
    pub first: Option<MachineId>,
    pub routes: Vec<Route>,
    pub standbys: BTreeSet<MachineId>,
    pub trusted: BTreeSet<MachineId>,
    pub joined: Vec<MachineId>,
    /// Where joined machines may find the host.
    pub addresses: Vec<String>,
}

/// A job that moves the role or the record ends this core if it succeeds, so only its failure is ever heard.
#[derive(Debug)]
pub enum HostingJob {
    /// Gives [`Examined`].
    Examine(Examination),
    /// Tells every machine that is online what the [`Roster`] holds. It fails if this one does not hear.
    Announce(MachineId),
    Move {
        machine: MachineId,
        name: Name,
        route: Option<Route>,
    },
    /// Gives the kind of store, if that is the one in use already.
    Store(Option<StoreKind>),
}

/// Whether a machine can be the host.
#[derive(Debug)]
pub struct Examination {
    pub machine: MachineId,
    pub name: Name,
    pub first: Option<MachineId>,
    /// Of every machine that is dialled, which may include this one.
    pub routes: Vec<Route>,
    pub listen: Option<SocketAddr>,
    pub needs_database: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Examined {
    pub store: StoreKind,
    pub checks: Vec<Check>,
    /// The address that it could listen on, and the one at which others are likely to reach that.
    pub listened: Option<(SocketAddr, String)>,
}
