//! On Windows the system's `ssh` runs in batch mode: a login that needs a prompt fails at once and
//! says so. The built-in client does prompt.

use std::process::ExitCode;

use tokio::process::Command;
use towline_proto::Result;

use super::prompter::Prompter;

/// `ssh` never starts this process to ask something.
pub fn askpass() -> Option<ExitCode> {
    None
}

pub(super) struct Prompts;

pub(super) enum Prompt {}

impl Prompts {
    pub(super) fn of(_: &mut Command) -> Result<Self> {
        Ok(Self)
    }

    pub(super) async fn next(&self) -> Result<Prompt> {
        std::future::pending().await
    }
}

impl Prompt {
    pub(super) async fn put_to(self, _: &mut Prompter<'_>) -> Result<()> {
        match self {}
    }
}
