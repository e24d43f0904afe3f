//! The processes of this machine: starting them under keepers, and adopting them after a restart.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tokio::sync::{mpsc, oneshot};
use towline_proto::work::{Answer, Assignment, Event, Order, Query};
use towline_proto::{Actor, LaunchId, Result};

use crate::Home;

/// An event for the outbox. `stored` fires once it is on disk, and is dropped if it cannot be.
pub(crate) struct Report {
    pub(crate) event: Event,
    pub(crate) stored: oneshot::Sender<()>,
}

#[derive(Clone)]
pub(crate) struct Launches {}

impl Launches {
    /// Reports again whatever may not have reached the outbox: the host ignores repeats.
    pub(crate) async fn adopt(_home: &Home, _reports: mpsc::UnboundedSender<Report>) -> Result<Self> {
        todo!()
    }

    /// Returns once the order will be carried out even if the relay is killed. Called in order,
    /// so it never waits on a process.
    pub(crate) async fn obey(&self, _order: Order) -> Result<()> {
        todo!()
    }

    /// `Read`, `Watch`, `Type` and `Idle`.
    pub(crate) async fn answer(&self, _query: Query) -> Result<Answer> {
        todo!()
    }

    /// The latest launch of a chat or terminal that this relay launched, with its secret's hash.
    pub(crate) fn launch_of(&self, _actor: &Actor) -> Option<(LaunchId, String)> {
        todo!()
    }

    /// The dispatch last delivered to this actor.
    pub(crate) fn assignment(&self, _actor: &Actor) -> Option<Assignment> {
        todo!()
    }

    /// Launches whose exit has not been reported, with their actors.
    pub(crate) fn running(&self) -> Vec<(LaunchId, Actor)> {
        todo!()
    }

    /// Exists from before the launch is announced.
    pub(crate) fn spool_folder(&self, _launch: &LaunchId) -> PathBuf {
        todo!()
    }

    pub(crate) async fn stop_all(&self) {
        todo!()
    }
}

/// `towline relay keep FOLDER`.
pub(crate) fn keep(_folder: &Path) -> ExitCode {
    todo!()
}
