//! One launch's folder, and the versioned files that its relay and its keeper share.

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_proto::work::{Event, Exit};
use towline_proto::{Error, LaunchId, Result};

use crate::{checked, damage, versioned};

/// Of every file here, of the log beside them, and of the keeper's socket.
pub(super) const VERSION: u32 = 1;
pub(super) const SOCKET: &str = "socket";
/// The stage at which a launch fails if its agent has lost the conversation to go on with.
pub(super) const FORGOTTEN: &str = "conversation";

#[derive(Clone, Debug)]
pub(super) struct Folder(pub(super) PathBuf);

/// How far a launch has come. Only the holder of its lock writes this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(super) enum State {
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
pub(super) struct Process {
    pub(super) pid: u32,
    /// Seconds since 1970. Tells this process from a later one with the same id.
    pub(super) born: u64,
    pub(super) keeper: u32,
    pub(super) program: String,
    pub(super) cwd: String,
}

impl Process {
    pub(super) fn started(&self, launch: LaunchId) -> Event {
        Event::Started { launch, pid: self.pid, program: self.program.clone(), cwd: self.cwd.clone() }
    }
}

impl State {
    pub(super) fn process(&self) -> Option<&Process> {
        match self {
            Self::Running { process } => Some(process),
            Self::Exited { process, .. } => process.as_ref(),
            Self::Spawning | Self::Failed { .. } | Self::Lost => None,
        }
    }

    /// None unless the launch is over.
    pub(super) fn exit(&self) -> Option<Exit> {
        match self {
            Self::Exited { exit, .. } => Some(*exit),
            Self::Failed { .. } => Some(Exit::default()),
            Self::Spawning | Self::Running { .. } | Self::Lost => None,
        }
    }
}

impl Folder {
    pub(super) fn launch(&self) -> LaunchId {
        LaunchId::from(&*self.0.file_name().unwrap_or_default().to_string_lossy())
    }

    pub(super) fn brief(&self) -> PathBuf {
        self.0.join("brief")
    }

    /// Whole or not at all. Not synced, since its reader would not outlive a power cut.
    pub(super) fn set_brief(&self, brief: &str) -> Result<()> {
        let (draft, path) = (self.0.join("brief.draft"), self.brief());
        let written = fs::write(&draft, brief).and_then(|()| crate::sys::replace(&draft, &path));
        written.map_err(Error::io(format!("cannot write {}", path.display())))
    }

    pub(super) fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    pub(super) fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// A chat's turns while it is in its terminal view, whose bytes are the log. Only then is it there.
    pub(super) fn transcript(&self) -> PathBuf {
        self.0.join("transcript")
    }

    /// Where a terminal agent reaches its keeper.
    pub(super) fn agent_socket(&self) -> PathBuf {
        self.0.join("agent")
    }

    /// What a terminal agent loads in order to do so.
    pub(super) fn plugin(&self) -> PathBuf {
        self.0.join("plugin")
    }

    /// An agent's events, as a log of lines.
    pub(super) fn events(&self) -> PathBuf {
        self.0.join("events")
    }

    pub(super) fn events_mark(&self) -> PathBuf {
        self.0.join("events.json")
    }

    pub(super) fn variables(&self) -> PathBuf {
        self.0.join("env.json")
    }

    /// The environment of the person who asked for it, for as long as something may start in it.
    pub(super) fn environment(&self) -> PathBuf {
        self.0.join("environment.json")
    }

    pub(super) fn state_file(&self) -> PathBuf {
        self.0.join("state.json")
    }

    /// Where the launch's record goes once its end has been reported.
    pub(super) fn ended_record(&self) -> PathBuf {
        self.0.join("launch.json")
    }

    /// Names the running relay's process; one for all launches.
    pub(super) fn relay_file(&self) -> PathBuf {
        self.0.with_file_name(RELAY_FILE)
    }

    /// The keeper's stderr. Its relay locks it before the keeper exists, and the lock lasts for as
    /// long as the keeper does, so a free lock proves that there is none.
    pub(super) fn lock(&self) -> PathBuf {
        self.0.join("keeper.lock")
    }

    /// Deletes all that may hold a secret.
    pub(super) fn delete_secrets(&self) {
        for file in [self.variables(), self.environment()] {
            if let Err(cause) = checked::remove(&file) {
                tracing::error!("cannot remove {}: {cause}", file.display());
            }
        }
    }

    pub(super) fn state(&self) -> Result<Option<State>> {
        let cost =
            "If its process has ended, its exit status is lost. If not, it runs on and can be stopped.";
        load_or(&self.state_file(), cost, None, || Some(State::Lost))
    }

    pub(super) fn set_state(&self, state: &State) -> Result<()> {
        save(&self.state_file(), state)
    }
}

pub(super) const RELAY_FILE: &str = "relay.json";

#[derive(Serialize, Deserialize)]
pub(super) struct RelayProcess {
    pub(super) pid: u32,
}

impl RelayProcess {
    /// In place and at one length, so that a relay can start on a full disk.
    pub(super) fn save(&self, file: &Path) -> std::io::Result<()> {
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
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(&Versioned { version: VERSION, value }).expect("keys are strings");
    line.push(b'\n');
    line
}

pub(super) fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    versioned::parse(what.as_ref(), bytes, VERSION)
}

pub(super) fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    checked::read(path, VERSION)
}

/// As [`load`]. If even its copy is damaged, `instead` stands in and a person is told the `cost`.
pub(super) fn load_or<T: DeserializeOwned>(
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

pub(super) fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    checked::write(path, &Versioned { version: VERSION, value })
}

/// As [`load`], for a secret, which is neither copied nor set aside.
pub(super) fn load_secret<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    versioned::bytes(path)?.map(|bytes| checked::decode(path, &bytes, VERSION)).transpose()
}

pub(super) fn save_secret(path: &Path, value: &impl Serialize) -> Result<()> {
    versioned::replace(path, &checked::encode(&Versioned { version: VERSION, value }))
}
