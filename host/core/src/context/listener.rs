//! What passes between the core and the port on which teammates' machines dial in.

use std::net::SocketAddr;

use towline_proto::calls::Carrier;
use towline_proto::link::{Admission, AdmissionRequest, Fingerprint};
use towline_proto::{Error, Result};

#[derive(Debug)]
pub enum ListenerInput {
    /// What came of [`ListenerOutput::Listen`]. After a failure, a success may follow.
    Listened { asked: SocketAddr, result: Result<Bound> },
    /// Answered by [`ListenerOutput::Answer`].
    AskedAdmission(Peer),
    /// A peer broke off because it expected another host key.
    Doubted { from: SocketAddr, error: Error },
}

#[derive(Debug)]
pub enum ListenerOutput {
    /// Listen here from now on, or nowhere.
    Listen(Option<SocketAddr>),
    Answer {
        peer: u64,
        answer: Result<Admission>,
    },
}

#[derive(Clone, Debug)]
pub struct Bound {
    pub address: SocketAddr,
    /// For tickets, unless another is advertised.
    pub likely_address: String,
    pub key: Fingerprint,
}

/// A peer that has proven `key`.
#[derive(Debug)]
pub struct Peer {
    pub number: u64,
    pub key: Fingerprint,
    pub from: SocketAddr,
    pub via: Carrier,
    pub request: AdmissionRequest,
}
