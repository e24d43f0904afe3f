//! One launch's folder, and the versioned files that its relay and its keeper share.

use std::fs;

use serde::de::DeserializeOwned;
use towline_proto::LaunchId;
use towline_proto::work::{Event, Exit};

use crate::prelude::*;
use crate::{checked, damage, os, versioned};

/// Of every file here, of the log beside them, and of the keeper's socket.
pub(crate) const VERSION: u32 = 1;
pub(crate) const SOCKET: &str = "socket";
/// The stage at which a launch fails if its agent has lost the conversation to go on with.
pub(crate) const FORGOTTEN: &str = "conversation";

#[derive(Clone, Debug)]
pub(crate) struct Folder(pub(crate) PathBuf);

/// How far a launch has come. Only the holder of its lock writes this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(crate) enum State {
    /// On disk before the process exists, so that none is ever started twice.
    Spawning,
    Running {
        process: Process,
    },
    Failed {
        stage: String,
        error: String,
    },
    Exited {
        process: Option<Process>,
        exit: Exit,
    },
    /// Its file is damaged. The lock still tells whether it has a keeper.
    #[serde(skip)]
    Lost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    /// Seconds since 1970. Tells this process from a later one with the same id.
    pub(crate) born: u64,
    pub(crate) keeper: u32,
    pub(crate) program: String,
    pub(crate) cwd: String,
    /// Its keeper takes controls, as one of version 1 does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) can_pause: bool,
}

impl Process {
    pub(crate) fn started(&self, launch: LaunchId) -> Event {
        let Self { pid, program, cwd, can_pause, .. } = self.clone();
        Event::Started { launch, pid, program, cwd, can_pause }
    }
}

impl State {
    pub(crate) fn process(&self) -> Option<&Process> {
        match self {
            Self::Running { process } => Some(process),
            Self::Exited { process, .. } => process.as_ref(),
            Self::Spawning | Self::Failed { .. } | Self::Lost => None,
        }
    }

    /// None unless the launch is over.
    pub(crate) fn exit(&self) -> Option<Exit> {
        match self {
            Self::Exited { exit, .. } => Some(*exit),
            Self::Failed { .. } => Some(Exit::default()),
            Self::Spawning | Self::Running { .. } | Self::Lost => None,
        }
    }
}

impl Folder {
    pub(crate) fn launch(&self) -> LaunchId {
        LaunchId::from(&*self.0.file_name().unwrap_or_default().to_string_lossy())
    }

    pub(crate) fn brief(&self) -> PathBuf {
        self.0.join("brief")
    }

    /// Whole or not at all. Not synced, since its reader would not outlive a power cut.
    pub(crate) fn set_brief(&self, brief: &str) -> Result<()> {
        let (draft, path) = (self.0.join("brief.draft"), self.brief());
        let written = fs::write(&draft, brief).and_then(|()| os::replace(&draft, &path));
        written.map_err(Error::io(format!("cannot write {}", path.display())))
    }

    pub(crate) fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// A chat's turns while it is in its terminal view, whose bytes are the log. Only then is it there.
    pub(crate) fn transcript(&self) -> PathBuf {
        self.0.join("transcript")
    }

    /// Where a terminal agent reaches its keeper.
    pub(crate) fn agent_socket(&self) -> PathBuf {
        self.0.join("agent")
    }

    /// What a terminal agent loads in order to do so.
    pub(crate) fn plugin(&self) -> PathBuf {
        self.0.join("plugin")
    }

    /// What its keeper has to tell the host, as a log of lines.
    pub(crate) fn events(&self) -> PathBuf {
        self.0.join("events")
    }

    pub(crate) fn events_mark(&self) -> PathBuf {
        self.0.join("events.json")
    }

    pub(crate) fn variables(&self) -> PathBuf {
        self.0.join("env.json")
    }

    /// The environment of the person who asked for it, for as long as something may start in it.
    pub(crate) fn environment(&self) -> PathBuf {
        self.0.join("environment.json")
    }

    /// Holds the next two.
    pub(crate) fn moving(&self) -> PathBuf {
        self.0.join("move")
    }

    /// What its chat had said on the machine that it was moved from.
    pub(crate) fn arrived(&self) -> PathBuf {
        self.moving().join("arrived")
    }

    /// The end of its transcript, for the machine that it is being moved to.
    pub(crate) fn leaving(&self) -> PathBuf {
        self.moving().join("leaving")
    }

    pub(crate) fn state_file(&self) -> PathBuf {
        self.0.join("state.json")
    }

    /// Where the launch's record goes once its end has been reported.
    pub(crate) fn ended_record(&self) -> PathBuf {
        self.0.join("launch.json")
    }

    /// Names the running relay's process; one for all launches.
    pub(crate) fn relay_file(&self) -> PathBuf {
        self.0.with_file_name(RELAY_FILE)
    }

    /// Held by the keeper whose agent is asking its provider again; one for all launches.
    pub(crate) fn retry_lock(&self) -> PathBuf {
        self.0.with_file_name("retry.lock")
    }

    /// The keeper's stderr. Its relay locks it before the keeper exists, and the lock lasts for as
    /// long as the keeper does, so a free lock proves that there is none.
    pub(crate) fn lock(&self) -> PathBuf {
        self.0.join("keeper.lock")
    }

    /// Deletes all that may hold a secret.
    pub(crate) fn delete_secrets(&self) {
        crate::support::log_undeleted(&self.moving(), fs::remove_dir_all(self.moving()));
        for file in [self.variables(), self.environment()] {
            if let Err(cause) = checked::remove(&file) {
                tracing::error!("cannot remove {}: {cause}", file.display());
            }
        }
    }

    pub(crate) fn state(&self) -> Result<Option<State>> {
        let cost =
            "If its process has ended, its exit status is lost. If not, it runs on and can be stopped.";
        load_or(&self.state_file(), cost, None, || Some(State::Lost))
    }

    pub(crate) fn set_state(&self, state: &State) -> Result<()> {
        save(&self.state_file(), state)
    }
}

pub(crate) const RELAY_FILE: &str = "relay.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct RelayProcess {
    pub(crate) pid: u32,
}

impl RelayProcess {
    /// In place and at one length, so that a relay can start on a full disk.
    pub(crate) fn save(&self, file: &Path) -> std::io::Result<()> {
        let mut line = encode(self);
        line.resize(64, b' ');
        let mut file = std::fs::File::options().create(true).write(true).truncate(false).open(file)?;
        std::io::Write::write_all(&mut file, &line).and_then(|()| file.set_len(64))
    }
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    value: &'a T,
}

/// One line of JSON that starts with its version.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(&Versioned { version: VERSION, value }).expect("keys are strings");
    line.push(b'\n');
    line
}

pub(crate) fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    versioned::parse(what.as_ref(), bytes, VERSION)
}

pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    checked::read(path, VERSION)
}

/// As [`load`]. If even its copy is damaged, `instead` stands in and a person is told the `cost`.
pub(crate) fn load_or<T: DeserializeOwned>(
    path: &Path,
    cost: &str,
    lost: Option<&LaunchId>,
    instead: impl FnOnce() -> Option<T>,
) -> Result<Option<T>> {
    match load(path) {
        Err(error) if checked::is_damage(&error) => {
            damage::found_in(path, cost, lost.cloned());
            Ok(instead())
        }
        loaded => loaded,
    }
}

pub(crate) fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    checked::write(path, &Versioned { version: VERSION, value })
}

/// As [`load`], for a secret, which is neither copied nor set aside.
pub(crate) fn load_secret<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    versioned::bytes(path)?.map(|bytes| checked::decode(path, &bytes, VERSION)).transpose()
}

pub(crate) fn save_secret(path: &Path, value: &impl Serialize) -> Result<()> {
    versioned::replace(path, &checked::encode(&Versioned { version: VERSION, value }))
}

pub(crate) fn failed(stage: &str, error: impl ToString) -> State {
    State::Failed { stage: stage.to_owned(), error: error.to_string() }
}
