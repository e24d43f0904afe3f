//! Where launches meet worktrees: the one that a launch is to run in, and those that launches occupy.

use towline_proto::git::GitQuery;
use towline_proto::work::{Answer, Event, Exit, Launch};
use towline_proto::{Actor, Error, LaunchId, Result};

use super::Launches;
use super::folder::State;
use super::ledger::Record;
use super::plan::failed;
use super::supervisor::Supervisor;
use crate::worktrees::{Occupant, Workshop};

impl Launches {
    /// Runs as a task of its own, so that a link that drops leaves no worktree half made.
    pub(crate) async fn answer_git(&self, query: GitQuery) -> Result<Answer> {
        let launches = self.clone();
        let answer = async move {
            let checkouts = launches.workshop().await?.answer(query, || launches.occupants()).await;
            Ok(Answer::Checkouts { checkouts })
        };
        tokio::spawn(answer).await.map_err(Error::io("git's work was cut short"))?
    }

    async fn workshop(&self) -> Result<Workshop<'_>> {
        Ok(self.0.worktrees.with(self.0.planner.base().await?))
    }

    fn occupants(&self) -> Vec<Occupant> {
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
    /// The launch with its new worktree as its folder, or else its last state.
    pub(super) async fn place(&self, launch: &Launch) -> Result<Result<Launch, State>> {
        let Some(new) = &launch.worktree else { return Ok(Ok(launch.clone())) };
        let workshop = match self.launches.workshop().await {
            Ok(workshop) => workshop,
            Err(error) => return Ok(Err(failed("environment", error))),
        };
        // A stop does not cut this short: the host must hear of whatever was made.
        let made = workshop.make(self.id.as_str(), new).await;
        let left = |error: &Error| error.data.details.get("path")?.as_str().map(String::from);
        if let Some(path) = made.as_ref().map_or_else(left, |path| Some(path.clone())) {
            self.report(Event::WorktreeMade { launch: self.id.clone(), path }).await?;
        }
        let path = match made {
            Ok(path) => path,
            Err(error) => return Ok(Err(failed("worktree", error))),
        };
        let set_up = tokio::select! {
            biased;
            () = self.told_to_stop() => Err(State::Exited { process: None, exit: Exit::default() }),
            set_up = workshop.set_up(self.id.as_str(), new) => set_up.map_err(|error| failed("setup", error)),
        };
        Ok(set_up.map(|()| Launch { cwd: Some(path), ..launch.clone() }))
    }
}
