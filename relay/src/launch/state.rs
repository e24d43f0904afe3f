//! What the parts of this room share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{mpsc, oneshot, watch};
use towline_proto::records::CheckRun;
use towline_proto::work::{Event, Launch};
use towline_proto::{Code, Error, LaunchId, Result};

use super::ledger::{Ledger, Record};
use super::plan::Planner;
use crate::blocking;
use crate::git::session::Worktrees;
use crate::process::Folder;

/// An event for the outbox. `stored` fires once it is on disk, and is dropped if it cannot be.
pub(crate) struct Report {
    pub(crate) launch: LaunchId,
    pub(crate) event: Event,
    pub(crate) stored: oneshot::Sender<()>,
}

#[derive(Clone)]
pub(crate) struct Launches(pub(super) Arc<Shared>);

pub(crate) struct Shared {
    pub(super) ledger: Mutex<Ledger>,
    pub(super) planner: Planner,
    pub(super) worktrees: Worktrees,
    pub(super) reports: mpsc::UnboundedSender<Report>,
    /// Signals a change to the ledger, and a process's start or end.
    pub(super) changes: watch::Sender<()>,
    pub(super) forges: crate::forge::Forges,
    pub(super) landing_checks: Mutex<LandingChecks>,
}

#[derive(Default)]
pub(super) struct LandingChecks {
    /// For each task whose check may be running, the one attempt that may go on.
    pub(super) wanted: BTreeMap<String, String>,
    /// Of the latest attempts.
    pub(super) outcomes: Vec<(String, CheckRun)>,
}

impl Launches {
    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let launches = self.clone();
        let outcome = blocking(move || change(&mut launches.ledger())).await;
        self.0.changes.send_replace(());
        outcome
    }

    /// Does nothing unless the launch is running.
    pub(super) async fn change(
        &self,
        id: LaunchId,
        change: impl FnOnce(&mut Record) + Send + 'static,
    ) -> Result<()> {
        self.write(move |ledger| ledger.change(&id, change)).await
    }

    pub(super) fn is_stopping(&self, id: &LaunchId) -> bool {
        self.ledger().running.get(id).is_some_and(|record| record.stop)
    }
}

pub(crate) struct Supervisor {
    pub(super) launches: Launches,
    pub(super) id: LaunchId,
    pub(super) folder: Folder,
    /// As it was ordered, with the values of its variables, or else as it was recorded.
    pub(super) launch: Option<Launch>,
    /// Made with the record. None after a restart, which loses it.
    pub(super) secret: Option<String>,
}

impl Supervisor {
    /// Takes the event's place in the order at once, and ends when it is on disk.
    pub(super) fn report(&self, event: Event) -> impl Future<Output = Result<()>> + use<> {
        let (stored, confirmed) = oneshot::channel();
        let _ = self.launches.0.reports.send(Report { launch: self.id.clone(), event, stored });
        async {
            confirmed.await.map_err(|_| Error::new(Code::OutboxFull, "the outbox did not take an event"))
        }
    }
}
