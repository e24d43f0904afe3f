//! The processes of this machine: starting them under keepers, and adopting them after a restart.
//!
//! An order changes the [`Ledger`]; each running launch has a [`Supervisor`] that acts on it.

pub(super) mod agent;
mod checks;
mod conversation;
mod deliveries;
mod doctor;
pub(super) mod environment;
mod events;
mod files;
#[cfg(test)]
mod formats;
#[cfg(test)]
mod fuzz;
mod handover;
mod inheritance;
mod keepalive;
mod landing;
mod ledger;
mod login;
mod moving;
mod orca;
mod orders;
mod placement;
mod plan;
mod pulls;
mod queries;
mod repair;
mod restriction;
mod resume;
mod scratch;
pub(super) mod state;
mod supervisor;
pub(crate) mod visuals;

use std::sync::Mutex;

use tokio::sync::{mpsc, watch};
use towline_proto::records::Mode;
use towline_proto::work::{Assignment, Launch, Program};
use towline_proto::{Actor, LaunchId, secret_hash};

pub(crate) use self::checks::Examination;
pub(crate) use self::keepalive::hold;
use self::ledger::{Delivery, Ledger, Record, Standing};
use self::plan::Planner;
use self::state::{LandingChecks, Launches, Report, Shared, Supervisor};
use self::supervisor::random_hex;
use crate::git::session::Worktrees;
pub(crate) use crate::keeper::hook::hook;
pub(crate) use crate::keeper::keep;
use crate::os::child;
use crate::prelude::*;
use crate::{Home, environments};

pub(crate) fn has_records(home: &Path) -> bool {
    ledger::root(home).exists()
}

/// For a machine that its host no longer knows, where nothing will be started again.
pub(crate) fn delete_all_secrets(home: &Path) {
    ledger::folders(&ledger::root(home)).for_each(|folder| folder.delete_secrets());
    environments::delete_all(home);
}

impl Launches {
    /// Reports again whatever may not have reached the outbox: the host ignores repeats.
    pub(crate) async fn adopt(home: &Home, reports: mpsc::UnboundedSender<Report>) -> Result<Self> {
        let ledger = Ledger::open(&home.path)?;
        let running = ledger.running.clone();
        let (planner, changes) = (Planner::new(home)?, watch::Sender::new(()));
        let wanted = checks::landing::left_in(&ledger::root(&home.path));
        let launches = Self(Arc::new(Shared {
            ledger: Mutex::new(ledger),
            worktrees: Worktrees::new(home),
            planner,
            reports,
            changes,
            forges: Default::default(),
            landing_checks: Mutex::new(LandingChecks { wanted, outcomes: Vec::new() }),
        }));
        for (id, record) in running {
            launches.supervise(id, record.launch, None);
        }
        tokio::spawn(scratch::keep_swept(home.path.clone()));
        launches.0.worktrees.sweep();
        Ok(launches)
    }

    /// The latest launch of a chat or terminal that this relay launched, with its secret's hash.
    pub(crate) fn launch_of(&self, actor: &Actor) -> Option<(LaunchId, String)> {
        self.ledger().standing(actor).launch.clone()
    }

    /// The dispatch last delivered to this actor.
    pub(crate) fn assignment(&self, actor: &Actor) -> Option<Assignment> {
        self.ledger().standing(actor).assignment.clone()
    }

    /// Launches whose exit has not been reported, with their actors.
    pub(crate) fn running(&self) -> Vec<(LaunchId, Actor)> {
        let actor =
            |(id, record): (&LaunchId, &Record)| Some((id.clone(), record.launch.as_ref()?.actor.clone()));
        self.ledger().running.iter().filter_map(actor).collect()
    }

    /// Exists from before the launch is announced.
    pub(crate) fn spool_folder(&self, launch: &LaunchId) -> PathBuf {
        self.ledger().folder(launch).spool()
    }

    /// The PATH that this machine's workers get. The error says why the profile gave none.
    pub(crate) async fn login_path(&self) -> Result<OsString> {
        match self.0.planner.inheritance.login().await {
            (_, Some(lack)) => Err(Error::new(towline_proto::Code::LaunchFailed, lack)),
            (mut login, None) => {
                Ok(login.variables.remove(OsStr::new("PATH")).unwrap_or_else(|| child::PLAIN_PATH.into()))
            }
        }
    }

    /// `pid` has brought a link from the host.
    pub(crate) fn note_link(&self, pid: u32) {
        self.0.planner.inheritance.note_link(pid);
    }

    /// Returns once their ends are in the outbox, or after half a minute if it takes none.
    pub(crate) async fn stop_all(&self) {
        let mut changes = self.0.changes.subscribe();
        let stopped = Vec::from_iter(self.ledger().running.keys().cloned());
        for id in &stopped {
            if let Err(error) = self.stop(id.clone()).await {
                tracing::error!("cannot stop {id}: {error}");
            }
        }
        if let Err(error) = self.end_landing_checks().await {
            tracing::error!("cannot stop a landing's check: {error}");
        }
        let ended = async {
            while stopped.iter().any(|id| self.ledger().running.contains_key(id)) {
                let _ = changes.changed().await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(30), ended).await;
    }

    fn supervise(&self, id: LaunchId, launch: Option<Launch>, secret: Option<String>) {
        let folder = self.ledger().folder(&id);
        tokio::spawn(Supervisor { launches: self.clone(), id, folder, launch, secret }.run());
    }

    async fn start(&self, mut launch: Launch) -> Result<()> {
        let (assignment, secret) = (launch.assignment.take(), random_hex()?);
        let (launches, hash) = (self.clone(), secret_hash(&secret));
        let home = self.0.planner.home.clone();
        let record = move |ledger: &mut Ledger| {
            let (id, actor) = (launch.id.clone(), launch.actor.clone());
            if ledger.record(&id)?.is_some() {
                return Ok(None);
            }
            let mut record = Record { is_controlled: launch.budget.is_some(), ..Record::default() };
            if let (Mode::Chat, None, Some(given)) = (launch.mode, &launch.resumes, &assignment) {
                let goes_on = launch.moved
                    && matches!(&launch.program, Program::Agent(it) if it.conversation.is_some());
                let text = given.sequel.as_ref().filter(|_| goes_on).unwrap_or(&given.brief).clone();
                let key = given.dispatch.to_string();
                record.deliveries.push_back(Delivery::Turn { key, text, is_urgent: false });
            }
            let assignment = assignment.or_else(|| ledger.standing(&actor).assignment.clone());
            // The record comes last: it alone makes the launch exist.
            ledger.make_folder(&id, assignment.as_ref().map_or("", |assignment| &assignment.brief))?;
            // One that is missing, as after a restore into another home, gives a warning.
            if let Some(Ok(callers)) =
                launch.environment.as_ref().map(|id| environments::load(&home.path, id))
            {
                callers.write(&ledger.folder(&id).environment())?;
            }
            if matches!(actor, Actor::Chat(_)) {
                let known =
                    launch.resumes.clone().filter(|earlier| matches!(ledger.record(earlier), Ok(Some(_))));
                let earlier = known.map(|earlier| ledger.folder(&earlier));
                resume::carry(&mut launch, earlier.as_ref(), &ledger.folder(&id))?;
            } else if assignment.as_ref().is_some_and(|assignment| assignment.verify.is_some()) {
                resume::keep_variables(&launch, &ledger.folder(&id))?;
            }
            record.launch = Some(resume::without_values(&launch));
            ledger.set_standing(&actor, Standing { launch: Some((id.clone(), hash)), assignment })?;
            ledger.save(&id, record)?;
            launch.environment.iter().for_each(|id| environments::discard(&home, id));
            if let Some(earlier) =
                launch.resumes.as_ref().filter(|it| matches!(ledger.record(it), Ok(Some(_))))
            {
                ledger.folder(earlier).delete_secrets();
            }
            Ok(Some(launch))
        };
        // A task of its own, so that a caller who gives up leaves no launch unattended.
        let start = async move {
            if let Some(launch) = launches.write(record).await? {
                launches.supervise(launch.id.clone(), Some(launch), Some(secret));
            }
            Ok(())
        };
        tokio::spawn(start).await.map_err(Error::io("the start was cut short"))?
    }

    async fn assign(&self, actor: Actor, assignment: Assignment, inject: bool) -> Result<()> {
        let running = self.ledger().running_as(&actor);
        if let Some(folder) = running.and_then(|id| self.working_folder(&id))
            && let Err(error) = self.begin_task(&folder, &assignment).await
        {
            tracing::warn!("{}: {error}", assignment.dispatch);
        }
        self.write(move |ledger| {
            if ledger.standing(&actor).assignment.as_ref() == Some(&assignment) {
                return Ok(());
            }
            let Some(id) = ledger.running_as(&actor) else { return ledger.assign(&actor, &assignment) };
            ledger.change(&id, |record| {
                // A brief that is still waiting is for a dispatch that this one replaces.
                record.deliveries.retain(|waiting| !matches!(waiting, Delivery::Brief { .. }));
                record.deliveries.extend(inject.then(|| Delivery::Brief { assignment: assignment.clone() }));
            })?;
            if inject { Ok(()) } else { ledger.assign(&actor, &assignment) }
        })
        .await
    }

    /// A launch that is unknown or has ended counts as running again, until what it left behind
    /// has been ended and its exit reported.
    async fn stop(&self, id: LaunchId) -> Result<()> {
        let launches = self.clone();
        let stop = async move {
            let stopped = id.clone();
            let revive = move |ledger: &mut Ledger| {
                if let Some(record) = ledger.running.get_mut(&stopped) {
                    // Before it is saved: this may be the process that has filled the disk.
                    record.stop = true;
                    let record = record.clone();
                    return ledger.save(&stopped, record).map(|()| None);
                }
                let record = Record { stop: true, ..ledger.record(&stopped)?.unwrap_or_default() };
                ledger.save(&stopped, record.clone()).map(|()| Some(record))
            };
            if let Some(record) = launches.write(revive).await? {
                launches.supervise(id, record.launch, None);
            }
            Ok(())
        };
        tokio::spawn(stop).await.map_err(Error::io("the stop was cut short"))?
    }

    async fn delete_secrets(&self, id: LaunchId) -> Result<()> {
        self.write(move |ledger| {
            if ledger.record(&id)?.is_some() && !ledger.running.contains_key(&id) {
                ledger.folder(&id).delete_secrets();
            }
            ledger.change(&id, |record| record.is_last = true)
        })
        .await
    }

    async fn forget(&self, id: LaunchId) -> Result<()> {
        self.write(move |ledger| match ledger.record(&id)? {
            Some(record) if !ledger.running.contains_key(&id) => ledger.forget(&id, &record),
            _ => ledger.change(&id, |record| (record.stop, record.forget) = (true, true)),
        })
        .await
    }
}
