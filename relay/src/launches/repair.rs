//! Making good what damage to the home has taken from launches.

use towline_proto::work::Event;
use towline_proto::{Result, Time};

use super::folder::{Folder, State};
use super::{Launches, Report, ledger, os};

impl Launches {
    /// Puts back the files that all keepers need, if they have gone.
    pub(crate) fn repair(&self) -> Result<()> {
        let cli = &self.0.planner.cli;
        if !cli.exists() {
            os::link_to_self(cli).map_err(towline_proto::Error::io("cannot put its binary back"))?;
        }
        self.ledger().name_relay()
    }

    /// The outbox has lost something from `since` on. The host ignores what it had heard before.
    pub(crate) fn report_again(&self, since: Time) {
        let running = self.running();
        for (launch, actor) in &running {
            let Some((_, secret_hash)) = self.launch_of(actor).filter(|(latest, _)| latest == launch) else {
                continue;
            };
            let Ok(Some(State::Running { process })) = self.ledger().folder(launch).state() else { continue };
            let announced = Event::Announced { launch: launch.clone(), secret_hash, warnings: Vec::new() };
            for event in [announced, process.started(launch.clone())] {
                let stored = tokio::sync::oneshot::channel().0;
                let _ = self.0.reports.send(Report { launch: launch.clone(), event, stored });
            }
        }
        let has_ended_since = |folder: &Folder| {
            let ended = folder.ended_record().metadata().and_then(|file| file.modified());
            ended.is_ok_and(|at| Time::from(at) >= since)
                && running.iter().all(|(id, _)| *id != folder.launch())
        };
        for id in ledger::folders(&ledger::root(&self.0.planner.home.path)).filter(has_ended_since) {
            // Counted as running once more, it has its end reported as after a crash.
            let id = id.launch();
            let mut ledger = self.ledger();
            let Ok(Some(record)) = ledger.record(&id) else { continue };
            if ledger.folder(&id).state().is_ok_and(|it| it.is_some())
                && ledger.save(&id, record.clone()).is_ok()
            {
                drop(ledger);
                self.supervise(id, record.launch, None);
            }
        }
    }
}
