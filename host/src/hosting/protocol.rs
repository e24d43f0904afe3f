//! What daemons say to each other about the role. It travels as JSON: a field added after a release needs a default.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_proto::hosting::{Hosting, Route};
use towline_proto::work::{Answer, Query};
use towline_proto::{Code, Error, MachineId, Result, Secret, codec};

use crate::engine::Engine;

/// The contents of the host's files in base64, by name. One that is left out is deleted.
pub(super) type Files = BTreeMap<String, Secret>;

/// From the host, over a machine's link.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Request {
    /// Gives [`Findings`]. It changes nothing.
    Examine {
        files: Files,
        routes: Vec<Route>,
        listen: Option<SocketAddr>,
    },
    /// Gives a [`Reach`] for each.
    Reach {
        routes: Vec<Route>,
    },
    /// How things stand. A standby also gets the files.
    Announce {
        hosting: Hosting,
        files: Option<Files>,
    },
    /// Starts a copy of the record, in place of any earlier one.
    Begin {
        copy: String,
    },
    /// A part of some records, which are packed together.
    Records {
        copy: String,
        #[serde(with = "codec::bytes")]
        part: Vec<u8>,
        is_last: bool,
    },
    /// The copy is whole. The answer says that it is on disk.
    Finish {
        copy: String,
        files: Files,
    },
    Discard {
        copy: String,
    },
    /// The host has given the role up, to the machine that hears this.
    Appoint {
        hosting: Hosting,
    },
}

/// Why a machine could not be dialled, or none if it could.
pub(super) type Reach = Option<String>;

#[derive(Serialize, Deserialize)]
pub(super) struct Findings {
    pub(super) checks: Vec<towline_proto::records::Check>,
    pub(super) reached: Vec<Reach>,
    pub(super) listened: Option<(SocketAddr, String)>,
}

/// From a machine that has dialled one which may be the host. It answers with what it knows itself if it is not, and
/// otherwise the link's own hellos follow.
#[derive(Serialize, Deserialize)]
pub(super) struct Approach {
    pub(super) hosting: Hosting,
    /// The machine whose relay is at the other end.
    pub(super) machine: MachineId,
    /// As in [`Input::Drives`](towline_core::Input::Drives).
    pub(super) drives: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Reception {
    Host,
    Other { hosting: Option<Hosting> },
}

pub(super) async fn ask<T: DeserializeOwned>(
    engine: &Engine,
    machine: &MachineId,
    request: &Request,
) -> Result<T> {
    let unfit = || {
        Error::new(Code::VersionMismatch, "its Towline is too old to be the host")
            .next("Upgrade Towline there")
    };
    match engine.ask(machine, &Query::Hosting { request: serde_json::json!(request) }).await {
        Ok(Answer::Hosting { reply }) => serde_json::from_value(reply).map_err(|_| unfit()),
        Err(error) if !error.message.contains("unknown variant") => Err(error),
        _ => Err(unfit()),
    }
}
