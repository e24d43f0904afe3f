//! Making good what damage to the home has taken from launches.

use towline_proto::work::Event;
use towline_proto::{LaunchId, Result, Time};

use super::ledger;
use super::state::{Launches, Report};
use crate::damage;
use crate::os::child;
use crate::process::{Folder, State};

impl Launches {
    /// Puts back the files that all keepers need, if they have gone.
    pub(crate) fn repair(&self) -> Result<()> {
        let cli = &self.0.planner.cli;
        if !cli.exists() {
            child::link_to_self(cli).map_err(towline_proto::Error::io("cannot put its binary back"))?;
        }
        let running = Vec::from_iter(self.ledger().running.keys().cloned());
        running.iter().try_for_each(|id| self.restore_folder(id))?;
        self.ledger().name_relay()
    }

    /// Makes the folder of a launch that has started again, if it has been deleted. Its keeper can then record the exit.
    pub(super) fn restore_folder(&self, id: &LaunchId) -> Result<()> {
        let ledger = self.ledger();
        let (folder, process) = (ledger.folder(id), ledger.running.get(id).and_then(|it| it.process.clone()));
        let Some(process) = process.filter(|_| !folder.state_file().exists()) else { return Ok(()) };
        if folder.state()?.is_none() {
            if !folder.log().exists() {
                ledger.make_folder(id, "")?;
            }
            folder.set_state(&State::Running { process })?;
            let text = format!(
                "The files of {id} were missing\nIts output is lost, and so is its exit status if it has ended. \
                 If it runs on, it gets no more input and can be stopped."
            );
            damage::tell(&self.0.planner.home.path, &text, None);
        }
        Ok(())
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
