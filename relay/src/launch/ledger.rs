//! What the relay has been told and has done, on disk. Under the home:
//!
//! - `launches/running/<id>.json`: a launch whose end has not been reported.
//! - `launches/<id>/`: its [`Folder`], which takes the record once it has.
//! - `launches/actors/<digest>.json`: an actor's latest launch and its dispatch.

use std::collections::{HashMap, VecDeque};
use std::{fs, io};

use towline_proto::agents::Handed;
use towline_proto::transfer::Arrival;
use towline_proto::work::{Assignment, Control, Launch, Program};
use towline_proto::{Actor, DeliveryId, LaunchId, secret_hash};

use crate::prelude::*;
use crate::process::folder::{self, RELAY_FILE, RelayProcess};
use crate::process::{Decision, Folder, Process, State};
use crate::support::log_undeleted;
use crate::{checked, damage, os};

const COST_OF_A_RECORD: &str = "Its process can still be stopped, and its end is told. It gets no more input, its \
                                calls are refused, and its exit does not count as a report.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// With no variable's value and no assignment. None if all that came was an order to stop.
    pub(super) launch: Option<Launch>,
    /// What the process is still to be given, oldest first.
    pub(super) deliveries: VecDeque<Delivery>,
    pub(super) stop: bool,
    pub(super) forget: bool,
    /// Apart from the deliveries, one of which may be waiting for the turn that these let go on.
    #[serde(default)]
    pub(super) decisions: VecDeque<Decision>,
    /// What became of the commits that its worktree waited for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) arrival: Option<Result<Arrival, String>>,
    /// A copy of what its folder says, so that it is not started again if that folder is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) process: Option<Process>,
    /// Nothing will resume it, so its secrets go when it ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_last: bool,
    /// It has been given a budget or an interrupt, so even a plain command's keeper has events.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_controlled: bool,
    /// It stands in for one that is damaged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_lost: bool,
}

impl Record {
    fn load(path: &Path, id: &LaunchId) -> Result<Option<Self>> {
        folder::load_or(path, COST_OF_A_RECORD, Some(id), || Some(Self::lost()))
    }

    fn lost() -> Self {
        Self { is_lost: true, ..Self::default() }
    }

    /// One that is lost may have been.
    pub(super) fn is_restricted(&self) -> bool {
        self.is_lost
            || matches!(&self.launch, Some(Launch { program: Program::Agent(agent), .. }) if agent.restricted)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Delivery {
    Turn {
        key: String,
        text: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_urgent: bool,
    },
    Brief {
        assignment: Assignment,
    },
    Mail {
        delivery: DeliveryId,
        text: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_urgent: bool,
    },
    Confirm {
        mail: Vec<Handed>,
    },
    Control {
        key: String,
        control: Control,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// With the hash of its secret.
    pub(super) launch: Option<(LaunchId, String)>,
    pub(super) assignment: Option<Assignment>,
}

pub(crate) struct Ledger {
    root: PathBuf,
    pub(super) running: BTreeMap<LaunchId, Record>,
    /// Saves a read on each call. Holds only actors that have a file.
    standings: HashMap<Actor, Standing>,
}

fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    Error::io(format!("cannot {verb} {}", path.display()))
}

fn sync(folder: &Path) -> Result<()> {
    os::sync_folder(folder).map_err(cannot("sync", folder))
}

/// An id comes over the link and becomes a file's name.
fn check(id: &LaunchId) -> Result<()> {
    let rest = id.as_str().strip_prefix(LaunchId::PREFIX);
    if rest.is_some_and(|rest| rest.len() <= 64 && rest.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        return Ok(());
    }
    Err(Error::invalid(format!("{:?} is not a launch's id", id.as_str())))
}

pub(crate) fn root(home: &Path) -> PathBuf {
    home.join("launches")
}

/// The folders of all launches, running or ended.
pub(crate) fn folders(root: &Path) -> impl Iterator<Item = Folder> + use<> {
    let all = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| Folder(entry.path()));
    all.filter(|folder| check(&folder.launch()).is_ok())
}

/// A digest, since names differ by case on systems whose files do not, and ids are any text.
pub(crate) fn standing_file(root: &Path, actor: &Actor) -> PathBuf {
    let digest = secret_hash(&serde_json::json!(actor).to_string());
    root.join("actors").join(format!("{}.json", &digest[..32]))
}

impl Ledger {
    pub(super) fn open(home: &Path) -> Result<Self> {
        let root = root(home);
        let running = root.join("running");
        for folder in [&running, &root.join("actors")] {
            fs::create_dir_all(folder).map_err(cannot("make", folder))?;
        }
        let mut ledger = Self { root, running: BTreeMap::new(), standings: HashMap::new() };
        ledger.name_relay()?;
        sync(home)?;
        for entry in fs::read_dir(&running).map_err(cannot("list", &running))? {
            let path = entry.map_err(cannot("list", &running))?.path();
            let name = path.file_name().and_then(|name| name.to_str()).map(checked::original);
            let Some(id) = name.and_then(|name| name.strip_suffix(".json")).map(LaunchId::from) else {
                log_undeleted(&path, fs::remove_file(&path));
                continue;
            };
            // A record and its copy are both listed.
            if ledger.running.contains_key(&id) {
                continue;
            }
            match Record::load(&ledger.running_record(&id), &id) {
                Ok(record) => ledger.running.extend(record.map(|record| (id, record))),
                // One launch must not keep the relay from all the others.
                Err(error) => tracing::error!("{id} is not adopted: {error}"),
            }
        }
        for folder in folders(&ledger.root) {
            let id = folder.launch();
            // The keeper of one whose record has been deleted runs on.
            if !folder.ended_record().exists()
                && folder.state_file().exists()
                && matches!(ledger.record(&id), Ok(None))
            {
                let text = format!("The record of {id} was missing\n{COST_OF_A_RECORD}");
                damage::tell(home, &text, Some(id.clone()));
                ledger.running.insert(id, Record::lost());
            }
        }
        Ok(ledger)
    }

    /// Tells the keepers whom to answer, unless the file says so already.
    pub(super) fn name_relay(&self) -> Result<()> {
        let (file, pid) = (self.root.join(RELAY_FILE), std::process::id());
        if matches!(folder::load(&file), Ok(Some(RelayProcess { pid: named })) if named == pid) {
            return Ok(());
        }
        RelayProcess { pid }.save(&file).map_err(cannot("write", &file))
    }

    pub(super) fn folder(&self, id: &LaunchId) -> Folder {
        Folder(self.root.join(id.as_str()))
    }

    fn running_record(&self, id: &LaunchId) -> PathBuf {
        self.root.join("running").join(format!("{id}.json"))
    }

    /// Of a launch that is running or has ended.
    pub(super) fn record(&self, id: &LaunchId) -> Result<Option<Record>> {
        check(id)?;
        if let Some(record) = self.running.get(id) {
            return Ok(Some(record.clone()));
        }
        let cost = "Its output can no longer be read through Towline, but is still in its folder.";
        match Record::load(&self.running_record(id), id)? {
            None => folder::load_or(&self.folder(id).ended_record(), cost, None, || Some(Record::lost())),
            record => Ok(record),
        }
    }

    pub(super) fn make_folder(&self, id: &LaunchId, brief: &str) -> Result<()> {
        let folder = self.folder(id);
        for inner in [folder.spool(), folder.log()] {
            fs::create_dir_all(&inner).map_err(cannot("make", &inner))?;
        }
        folder.set_brief(brief)?;
        sync(&self.root)
    }

    /// Does nothing unless the launch is running.
    pub(super) fn change(&mut self, id: &LaunchId, change: impl FnOnce(&mut Record)) -> Result<()> {
        let Some(before) = self.running.get(id) else { return Ok(()) };
        let mut record = before.clone();
        change(&mut record);
        if record == *before { Ok(()) } else { self.save(id, record) }
    }

    /// Counts the launch as running.
    pub(super) fn save(&mut self, id: &LaunchId, record: Record) -> Result<()> {
        folder::save(&self.running_record(id), &record)?;
        self.running.insert(id.clone(), record);
        Ok(())
    }

    /// Its end has been reported.
    pub(super) fn retire(&mut self, id: &LaunchId) -> Result<()> {
        let Some(record) = self.running.remove(id) else { return Ok(()) };
        let (folder, path) = (self.folder(id), self.running_record(id));
        record.launch.iter().for_each(|launch| drop(self.standings.remove(&launch.actor)));
        // Only a chat is started again, and only one that has run.
        let never_ran = |launch: &Launch| {
            launch.resumes.is_none() && matches!(folder.state(), Ok(Some(State::Failed { .. })))
        };
        let may_resume = |launch: &Launch| matches!(launch.actor, Actor::Chat(_)) && !never_ran(launch);
        if record.is_last || !record.launch.as_ref().is_some_and(may_resume) {
            folder.delete_secrets();
        }
        if record.forget || (record.launch.is_none() && !record.is_lost) {
            self.forget(id, &record)?;
        } else {
            // What it was never given is of no more use, and may be mail that is deleted later.
            let ended =
                Record { deliveries: VecDeque::new(), decisions: VecDeque::new(), process: None, ..record };
            folder::save(&folder.ended_record(), &ended)?;
        }
        checked::remove(&path).map_err(cannot("remove", &path))
    }

    /// Deletes its folder, and those of the launches that it resumed.
    pub(super) fn forget(&mut self, id: &LaunchId, record: &Record) -> Result<()> {
        if let Some(Launch { actor, .. }) = &record.launch
            && self.standing(actor).launch.as_ref().is_some_and(|(latest, _)| latest == id)
        {
            self.standings.remove(actor);
            let path = standing_file(&self.root, actor);
            checked::remove(&path).map_err(cannot("remove", &path))?;
        }
        let mut next = Some((id.clone(), record.clone()));
        while let Some((id, record)) = next.take() {
            let Folder(path) = self.folder(&id);
            fs::remove_dir_all(&path).map_err(cannot("remove", &path))?;
            let earlier = record.launch.and_then(|launch| launch.resumes);
            if let Some(earlier) = earlier.filter(|earlier| !self.running.contains_key(earlier)) {
                next = self.record(&earlier)?.map(|record| (earlier, record));
            }
        }
        Ok(())
    }

    pub(super) fn standing(&mut self, actor: &Actor) -> &Standing {
        static NONE: Standing = Standing { launch: None, assignment: None };
        if !self.standings.contains_key(actor) {
            let cost = "The calls of one chat or terminal are no longer known as its own. Stop it and start it again.";
            match folder::load_or(&standing_file(&self.root, actor), cost, None, || None) {
                Ok(found) => self.standings.extend(found.map(|standing| (actor.clone(), standing))),
                Err(error) => tracing::error!("{error}"),
            }
        }
        self.standings.get(actor).unwrap_or(&NONE)
    }

    pub(super) fn set_standing(&mut self, actor: &Actor, standing: Standing) -> Result<()> {
        folder::save(&standing_file(&self.root, actor), &standing)?;
        self.standings.insert(actor.clone(), standing);
        Ok(())
    }

    /// Gives a launch that has not started another brief for the dispatch that it has.
    pub(super) fn replace_brief(&mut self, launch: &Launch, brief: String) -> Result<()> {
        let Some(given) = self.standing(&launch.actor).assignment.clone() else { return Ok(()) };
        let given = Assignment { brief, ..given };
        self.assign(&launch.actor, &given)?;
        self.change(&launch.id, |record| {
            if let Some(Delivery::Turn { key, text, .. }) = record.deliveries.front_mut()
                && key == given.dispatch.as_str()
            {
                *text = given.brief;
            }
        })
    }

    /// The actor's latest launch, if it is running.
    pub(super) fn running_as(&mut self, actor: &Actor) -> Option<LaunchId> {
        let latest = self.standing(actor).launch.as_ref().map(|(id, _)| id.clone());
        latest.filter(|id| self.running.contains_key(id))
    }

    /// From now on the actor's calls are for this dispatch, and its brief file holds this brief.
    pub(super) fn assign(&mut self, actor: &Actor, assignment: &Assignment) -> Result<()> {
        if let Some(id) = self.running_as(actor) {
            self.folder(&id).set_brief(&assignment.brief)?;
        }
        let launch = self.standing(actor).launch.clone();
        self.set_standing(actor, Standing { launch, assignment: Some(assignment.clone()) })
    }
}
