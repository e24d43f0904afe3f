//! The host keeps each machine told of what it would need if the role moved.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde_json::json;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_core::{LinkId, Roster};
use towline_proto::calls::StoreKind;
use towline_proto::hosting::Hosting;
use towline_proto::work::Query;
use towline_proto::{Code, Error, MachineId, Result, secret_hash};

use super::protocol::{Files, Request};
use super::{Role, database, files};
use crate::engine::Engine;

/// How often the host's files are looked at.
const ROUND: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Announcer {
    pub(super) role: Role,
    pub(super) engine: Engine,
    /// None until the role may move.
    pub(crate) roster: watch::Sender<Option<Roster>>,
    /// The machines that the host fails to dial.
    unreached: watch::Receiver<BTreeSet<MachineId>>,
    told: Mutex<HashMap<MachineId, Told>>,
}

/// The link on which a machine was last told, a hash of what it was told, and how that ended.
type Told = (LinkId, String, Result<()>);

impl Announcer {
    pub(crate) fn new(role: Role, engine: Engine, unreached: watch::Receiver<BTreeSet<MachineId>>) -> Self {
        Self { role, engine, roster: watch::Sender::new(None), unreached, told: Mutex::default() }
    }

    /// Runs until it is dropped.
    pub(crate) async fn keep_announcing(&self) {
        let (mut roster, mut unreached, mut last_error) =
            (self.roster.subscribe(), self.unreached.clone(), None);
        _ = roster.wait_for(Option::is_some).await;
        loop {
            let error = self.announce().await.err();
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::error!("cannot tell the other machines of the host: {error}");
            }
            last_error = error;
            tokio::select! {
                _ = roster.changed() => {}
                Ok(()) = unreached.changed() => {}
                () = tokio::time::sleep(ROUND) => {}
            }
        }
    }

    /// With the database's URL only if that is in use.
    pub(super) fn files(&self) -> Result<Files> {
        let home = &self.role.home;
        let has_database = self.role.known().is_some_and(|known| known.store == StoreKind::Postgres);
        Ok(files::with_url(
            files::read(&home.path)?,
            has_database.then(|| database::url(home)).transpose()?.as_ref(),
        ))
    }

    /// Returns once every machine that is online has answered, or had its time.
    pub(super) async fn announce(&self) -> Result<()> {
        let mut told = self.told.lock().await;
        let (Some(roster), Some(held)) = (self.roster.borrow().clone(), self.role.held()) else {
            return Ok(());
        };
        let own = &self.role.home.machine;
        let is_candidate = |machine: &MachineId| machine == own || roster.standbys.contains(machine);
        let candidates = Vec::from_iter(roster.routes.iter().filter(|it| is_candidate(&it.machine)).cloned());
        let hosting = Hosting {
            epoch: roster.epoch,
            copy: None,
            is_standby: false,
            candidates,
            forwarded: Vec::new(),
            ..held
        };
        self.role.save(Hosting { is_standby: roster.standbys.contains(own), ..hosting.clone() })?;

        let files = roster.standbys.iter().any(|it| it != own).then(|| self.files()).transpose()?;
        let unreached = self.unreached.borrow().clone();
        let for_dialled = |machine: &MachineId| {
            let is_standby = roster.standbys.contains(machine);
            let mut hosting = Hosting { is_standby, ..hosting.clone() };
            if roster.first.as_ref() == Some(machine) {
                let routes = roster
                    .routes
                    .iter()
                    .filter(|it| it.added_from.is_none() && unreached.contains(&it.machine));
                hosting.forwarded.extend(routes.cloned());
            // An earlier host keeps them, to tell a first host that has slept through a move.
            } else if !roster.trusted.contains(machine) {
                hosting.candidates.clear();
            }
            Query::Hosting {
                request: json!(Request::Announce { hosting, files: files.clone().filter(|_| is_standby) }),
            }
        };
        let dialled =
            roster.first.iter().chain(roster.routes.iter().map(|it| &it.machine)).filter(|it| *it != own);
        let joined =
            roster.joined.iter().map(|it| (it, Query::Addresses { addresses: roster.addresses.clone() }));
        let mut asking = JoinSet::new();
        for (machine, query) in dialled.map(|it| (it, for_dialled(it))).chain(joined) {
            let Some(link) = self.engine.link_to(machine) else { continue };
            let (hash, machine, engine) =
                (secret_hash(&json!(query).to_string()), machine.clone(), self.engine.clone());
            // A standby that could not save what it was told is told again.
            let is_settled = |result: &Result<()>| result.is_ok() || !roster.standbys.contains(&machine);
            if !told
                .get(&machine)
                .is_some_and(|(on, last, result)| (*on, last) == (link, &hash) && is_settled(result))
            {
                told.remove(&machine);
                asking.spawn(async move {
                    let answer = timeout(PATIENCE, engine.ask(&machine, &query)).await.ok()?;
                    Some((machine, (link, hash, answer.map(drop))))
                });
            }
        }
        told.extend(asking.join_all().await.into_iter().flatten());
        Ok(())
    }

    /// As [`Self::announce`], failing unless this machine has heard.
    pub(super) async fn announce_to(&self, machine: &MachineId) -> Result<()> {
        for _ in 0..3 {
            self.announce().await?;
            if let Some((_, _, result)) =
                self.told.lock().await.get(machine).filter(|it| Some(it.0) == self.engine.link_to(machine))
            {
                return result.clone();
            }
        }
        Err(Error::new(Code::LinkDown, "the machine did not answer; it is told once it is back"))
    }
}
