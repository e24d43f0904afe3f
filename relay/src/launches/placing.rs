//! Where launches meet worktrees: the one that a launch is to run in, and those that launches occupy.

use towline_proto::git::{GitQuery, NewWorktree};
use towline_proto::travel::{Arrival, TravelQuery};
use towline_proto::work::{Answer, Assignment, Event, Exit, Launch};
use towline_proto::{Actor, Error, LaunchId, Result};

use super::Launches;
use super::folder::State;
use super::ledger::{Delivery, Record};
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

    /// A task of its own too, so that the packing of a large bundle outlasts a link that keeps dropping.
    pub(super) async fn answer_travel(&self, query: TravelQuery) -> Result<Answer> {
        let launches = self.clone();
        let answer = async move { launches.workshop().await?.answer_travel(query).await };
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
            let assignment = ledger.standing(&launch.actor).assignment.clone().zip(brief);
            let assignment = assignment.map(|(given, brief)| Assignment { brief, ..given });
            if let Some(assignment) = &assignment {
                ledger.assign(&launch.actor, assignment)?;
            }
            ledger.change(&id, |record| {
                record.arrival = Some(arrival);
                if let (Some(Delivery::Turn { key, text }), Some(new)) =
                    (record.deliveries.front_mut(), assignment)
                    && key == new.dispatch.as_str()
                {
                    *text = new.brief;
                }
            })
        })
        .await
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
    /// The worktree to make, once its base is on this machine.
    async fn arrived(&self, new: &NewWorktree) -> Result<NewWorktree, State> {
        if !new.awaits {
            return Ok(new.clone());
        }
        let Arrival { base, repo } = tokio::select! {
            biased;
            arrival = self.when(|record| record.arrival.clone()) => arrival.map_err(|why| failed("transfer", why))?,
            () = self.told_to_stop() => return Err(State::Exited { process: None, exit: Exit::default() }),
        };
        let (repo, from) = repo.map_or_else(|| (new.repo.clone(), new.from.clone()), |it| (it.clone(), it));
        Ok(NewWorktree { repo, from, base: Some(base.to_string()), ..new.clone() })
    }

    /// The launch with its new worktree as its folder, or else its last state.
    pub(super) async fn place(&self, launch: &Launch) -> Result<Result<Launch, State>> {
        let Some(new) = &launch.worktree else { return Ok(Ok(launch.clone())) };
        let new = &match self.arrived(new).await {
            Ok(new) => new,
            Err(state) => return Ok(Err(state)),
        };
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
