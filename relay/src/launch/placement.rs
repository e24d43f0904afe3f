//! Where launches meet worktrees: the one that a launch is to run in, and those that launches occupy.

use std::path::{Path, PathBuf};

use towline_proto::calls::Warning;
use towline_proto::git::{GitQuery, NewWorktree};
use towline_proto::transfer::{Arrival, TransferQuery};
use towline_proto::work::{Answer, Assignment, Event, Exit, Launch};
use towline_proto::{Actor, Error, LaunchId, Result};

use super::ledger::Record;
use super::state::{Launches, Supervisor};
use crate::confinement::{self, sandbox};
use crate::environments::Environment;
use crate::git::Occupant;
use crate::git::session::Session;
use crate::os;
use crate::process::State;
use crate::process::folder::failed;

impl Launches {
    /// Runs as a task of its own, so that a link that drops leaves no worktree half made.
    pub(crate) async fn answer_git(&self, query: GitQuery) -> Result<Answer> {
        let launches = self.clone();
        let answer = async move {
            let (planner, mut setup) = (&launches.0.planner, Environment::default());
            if let GitQuery::Make { worktree, .. } = &query {
                setup = planner.environment_of(worktree.environment.as_ref()).await?;
            }
            let checkouts = launches.git_session().await.answer(query, || launches.occupants(), &setup).await;
            Ok(Answer::Checkouts { checkouts })
        };
        tokio::spawn(answer).await.map_err(Error::io("git's work was cut short"))?
    }

    /// A task of its own too, so that the packing of a large bundle outlasts a link that keeps dropping.
    pub(super) async fn answer_transfer(&self, query: TransferQuery) -> Result<Answer> {
        let launches = self.clone();
        let answer = async move { launches.git_session().await.answer_transfer(query).await };
        let answer = tokio::spawn(answer).await.map_err(Error::io("git's work was cut short"))??;
        Ok(Answer::Travel { answer })
    }

    /// Ends the wait of a launch for its commits. Its brief may have gained what became of them.
    pub(super) async fn proceed(
        &self,
        id: LaunchId,
        arrival: Result<Arrival, String>,
        brief: Option<String>,
    ) -> Result<()> {
        self.write(move |ledger| {
            let waiting = ledger.running.get(&id).filter(|record| record.arrival.is_none());
            let awaits = |launch: &Launch| launch.worktree.as_ref().is_some_and(|new| new.awaits);
            let Some(launch) = waiting.and_then(|record| record.launch.clone()).filter(awaits) else {
                return Ok(());
            };
            brief.map_or(Ok(()), |brief| ledger.replace_brief(&launch, brief))?;
            ledger.change(&id, |record| record.arrival = Some(arrival))
        })
        .await
    }

    pub(super) async fn git_session(&self) -> Session<'_> {
        self.0.worktrees.with(self.0.planner.inheritance.for_git().await)
    }

    /// Fails if this machine has no git, or one that is too old.
    pub(crate) async fn git_version(&self) -> Result<String> {
        self.git_session().await.git_version().await
    }

    /// Where its process was started, once it has been.
    pub(super) fn working_folder(&self, id: &LaunchId) -> Option<PathBuf> {
        let folder = self.ledger().folder(id);
        Some(folder.state().ok()??.process()?.cwd.as_str().into())
    }

    pub(super) async fn begin_task(&self, folder: &Path, given: &Assignment) -> Result<()> {
        self.git_session().await.begin(folder, &given.task, given.verify.as_ref()).await
    }

    pub(super) fn occupants(&self) -> Vec<Occupant> {
        let occupant = |(id, record): (&LaunchId, &Record)| {
            let launch = record.launch.as_ref()?;
            let address = match &launch.actor {
                Actor::Chat(id) => format!("session:{id}"),
                Actor::Terminal(handle) => handle.to_string(),
                Actor::Name(name) => name.to_string(),
            };
            Some(Occupant { address, key: id.to_string(), folder: launch.cwd.clone() })
        };
        self.ledger().running.iter().filter_map(occupant).collect()
    }
}

impl Supervisor {
    /// The worktree to make, once its base is on this machine.
    async fn arrived(&self, new: &NewWorktree) -> Result<NewWorktree, State> {
        if !new.awaits {
            return Ok(new.clone());
        }
        let Arrival { base, repo, conflicting, task_base } = tokio::select! {
            biased;
            arrival = self.when(|record| record.arrival.clone()) => arrival.map_err(|why| failed("transfer", why))?,
            () = self.told_to_stop() => return Err(State::Exited { process: None, exit: Exit::default() }),
        };
        let (repo, from) = repo.map_or_else(|| (new.repo.clone(), new.from.clone()), |it| (it.clone(), it));
        Ok(NewWorktree { repo, from, base: Some(base.to_string()), conflicting, task_base, ..new.clone() })
    }

    /// The launch with its new worktree as its folder, or else its last state.
    pub(super) async fn place(
        &self,
        launch: &Launch,
        inherited: &Environment,
        warnings: &mut Vec<Warning>,
    ) -> Result<Result<Launch, State>> {
        let Some(new) = &launch.worktree else { return Ok(Ok(launch.clone())) };
        let new = &match self.arrived(new).await {
            Ok(new) => new,
            Err(state) => return Ok(Err(state)),
        };
        let session = self.launches.git_session().await;
        // A stop does not cut this short: the host must hear of whatever was made.
        let made = session.make(self.id.as_str(), new).await;
        let left = |error: &Error| error.data.details.get("path")?.as_str().map(String::from);
        if let Some(path) = made.as_ref().map_or_else(left, |(path, _)| Some(path.clone())) {
            self.report(Event::WorktreeMade { launch: self.id.clone(), path }).await?;
        }
        let (top, lacks) = match made {
            Ok(made) => made,
            Err(error) => return Ok(Err(failed("worktree", error))),
        };
        warnings.extend(lacks);
        let before_work = new.task_base.as_ref().filter(|_| launch.moved);
        let set_up = tokio::select! {
            biased;
            () = self.told_to_stop() => Err(State::Exited { process: None, exit: Exit::default() }),
            set_up = session.set_up(self.id.as_str(), new, before_work, inherited) => set_up.map_err(|error| failed("setup", error)),
        };
        let inner = new.subfolder.as_ref().and_then(|subfolder| {
            let found = below(top.as_ref(), subfolder);
            let message =
                format!("the new worktree has no folder {subfolder}, so the worker runs at its top");
            warnings.extend(found.is_none().then(|| Warning { code: "subfolder_missing".into(), message }));
            found
        });
        Ok(set_up.map(|()| Launch { cwd: inner.or(Some(top)), ..launch.clone() }))
    }

    fn is_restricted(&self) -> bool {
        self.launches.ledger().running.get(&self.id).is_some_and(Record::is_restricted)
    }

    /// Notes what `folder` holds before the process can change it. The error is the launch's last state.
    pub(super) async fn enter(&self, launch: &Launch, folder: &Path) -> Result<(), State> {
        let given = self.launches.ledger().standing(&launch.actor).assignment.clone();
        if let Some(given) = given.filter(|_| launch.resumes.is_none()) {
            self.launches.begin_task(folder, &given).await.map_err(|error| failed("worktree", error))?;
            if self.is_restricted() && given.verify.is_some() && !confinement::is_available() {
                let bounds = self.launches.git_session().await.bounds(folder, &given.task).await;
                if !matches!(bounds, Ok(None)) {
                    return Err(failed("spawn", sandbox::unavailable()));
                }
            }
        }
        self.watch(folder, false).await;
        Ok(())
    }

    pub(super) async fn leave(&self, state: &State) {
        if let Some(process) = state.process() {
            self.watch(process.cwd.as_ref(), true).await;
        }
    }

    async fn watch(&self, folder: &Path, has_ended: bool) {
        if self.is_restricted()
            && let Err(error) = self.launches.git_session().await.watch(folder, &self.id, has_ended).await
        {
            tracing::warn!("{}: {error}", self.id);
        }
    }
}

/// A link in the worktree could lead out of it.
pub(super) fn below(top: &Path, subfolder: &str) -> Option<String> {
    let found = os::real_path(&top.join(subfolder)).ok()?;
    (found.is_dir() && found.starts_with(top)).then(|| found.to_string_lossy().into_owned())
}
