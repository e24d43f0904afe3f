//! Commands that run here rather than on the host.

mod compat;
mod demo;
mod homes;
mod host;
mod join;
mod man;
mod restore;
mod retired;
mod schema;
mod service;
mod skills;

use schemars::JsonSchema;
use towline_proto::Result;

use crate::commands::{Command, Invocation, Topic};

pub(crate) use host::{Presence, relay_status};
#[cfg(test)]
pub(crate) use schema::schema;

pub(crate) trait Local: clap::Args + JsonSchema {
    const WORDS: &str;
    const TOPIC: Topic;
    type Reply: JsonSchema;

    /// Gives the exit status.
    fn run(self, invocation: &Invocation) -> Result<u8>;
}

pub(crate) const COMMANDS: &[Command] = &[
    Command::local::<host::Start>(),
    Command::local::<host::Run>(),
    Command::local::<restore::Restore>(),
    Command::local::<service::Service>(),
    Command::local::<join::Join>(),
    Command::local::<crate::dashboard::Dashboard>(),
    Command::local::<demo::Demo>(),
    Command::local::<homes::Use>(),
    Command::local::<homes::Uninstall>(),
    Command::local::<crate::mcp::Mcp>(),
    Command::local::<skills::SkillsGet>(),
    Command::local::<skills::SkillsInstall>(),
    Command::local::<compat::CompatInstall>(),
    Command::local::<schema::Schema>(),
    Command::local::<schema::Completions>(),
    Command::local::<man::Man>(),
    Command::local::<retired::CoordinatorStart>(),
    Command::local::<retired::CoordinatorStop>(),
];
