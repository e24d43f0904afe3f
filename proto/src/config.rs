//! What a home's `config.toml` holds.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::Deserialize;

use crate::agents::AgentConfig;
use crate::alerts::Target;
use crate::github::GithubConfig;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How deep workers may start workers; 1 means not at all.
    pub max_depth: NonZeroU32,
    /// How many turns agents may give each other with no word from a person.
    pub max_agent_turns: NonZeroU32,
    /// Children also get an `orca` command and `ORCA_*` twins of Towline's variables.
    pub orca_compat: bool,
    pub agents: BTreeMap<String, AgentConfig>,
    pub github: Option<GithubConfig>,
    pub notify: Vec<Target>,
    pub backups: Backups,
    pub retention: Retention,
    pub store: StoreConfig,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_depth: NonZeroU32::MIN,
            max_agent_turns: const { NonZeroU32::new(60).unwrap() },
            orca_compat: false,
            agents: BTreeMap::new(),
            github: None,
            notify: Vec::new(),
            backups: Backups::default(),
            retention: Retention::default(),
            store: StoreConfig::default(),
        }
    }
}

/// Those that the host makes itself.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Backups {
    pub keep: usize,
    every_seconds: NonZeroU32,
}

impl Backups {
    pub fn every(self) -> std::time::Duration {
        std::time::Duration::from_secs(self.every_seconds.get().into())
    }
}

impl Default for Backups {
    fn default() -> Self {
        Self { keep: 3, every_seconds: const { NonZeroU32::new(24 * 60 * 60).unwrap() } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub mail_days: NonZeroU32,
    pub event_days: NonZeroU32,
    /// From the end of a process.
    pub output_days: NonZeroU32,
}

impl Default for Retention {
    fn default() -> Self {
        const DAYS: NonZeroU32 = NonZeroU32::new(90).unwrap();
        Self { mail_days: DAYS, event_days: DAYS, output_days: const { NonZeroU32::new(30).unwrap() } }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreConfig {
    /// Holds the database's URL. A relative path starts at the home.
    pub url_file: Option<String>,
}
