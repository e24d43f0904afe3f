//! The harness for Towline's end-to-end tests.
//!
//! A [`World`] is a throwaway set of machines; a [`Shell`] runs the real binary on one of them.

mod actor;
mod agents;
mod forger;
pub mod github;
mod http;
mod machine;
mod model;
mod mount;
mod network;
mod output;
pub mod processes;
mod proxy;
mod pty;
mod receiver;
mod recorder;
mod shell;
mod sshd;
mod steps;
mod team;
mod udp_proxy;
mod wait;
mod world;

pub use actor::{Live, Worker};
pub use agents::{Agents, with_agents};
pub use forger::Forger;
pub use http::{behind_tls, certificate};
pub use machine::Machine;
pub use model::{Api, Denial, Model};
pub use mount::Mount;
pub use network::Network;
pub use output::{Fields, Output};
pub use proxy::Proxy;
pub use pty::Pty;
pub use receiver::Receiver;
pub use recorder::Recorder;
pub use shell::{Background, Shell, Words};
pub use sshd::{PASSWORD, Sshd};
pub use towline_rig::{Authority, LEAD, Rig};
pub use towline_test_postgres::{DATABASE_PASSWORD, Postgres};
pub use udp_proxy::UdpProxy;
pub use wait::{LIMIT, wait_for, wait_until};
pub use world::{World, binary};
