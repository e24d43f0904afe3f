//! All that Towline must know of one agent. Every flag here is for one process: none makes an agent change
//! its settings.

use std::fs;

use super::driver::Driver;
use crate::prelude::*;
use crate::process::{AgentPlan, CliAccess, Folder, Link, Process};

/// `ask` and `check --wait` keep their own time.
pub(crate) const TOOL_SECONDS: u32 = 24 * 60 * 60;

pub(crate) type Words = Vec<String>;
/// The words for a choice of the user's, or why the agent cannot take it.
pub(crate) type Spelling = fn(&str) -> Result<Words, String>;
/// From the program, its options and its arguments to the whole command, and what will connect to its keeper.
type Wiring = fn(&View, &[String], &[String], &[String]) -> Result<(Words, Option<Link>), String>;

pub(crate) struct Adapter {
    /// None for a protocol that any program may speak.
    pub(crate) program: Option<Program>,
    pub(crate) variables: &'static [(&'static str, &'static str)],
    /// With none, the choice is passed over the protocol.
    pub(crate) model: Option<Spelling>,
    pub(crate) effort: Option<Spelling>,
    /// None if it has no such mode.
    pub(crate) permissions: fn(Permissions) -> Option<Words>,
    /// What lets it call Towline with no prompt.
    pub(crate) reach: fn(&CliAccess) -> Words,
    /// The one word that makes it a server, which a user's own command may have already.
    pub(crate) server: Option<&'static str>,
    /// What else makes it speak its protocol, going on with this conversation.
    pub(crate) chat: fn(Option<&str>) -> Words,
    pub(crate) driver: fn(AgentPlan, &Process) -> Box<dyn Driver>,
    pub(crate) terminal: Option<Terminal>,
}

/// The built-in permission profiles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Permissions {
    Ask,
    Edit,
    Auto,
    Review,
}

pub(crate) struct Program {
    pub(crate) name: &'static str,
    pub(crate) package: &'static str,
    /// Earlier releases fail in ways that nobody would see.
    pub(crate) oldest: Option<[u32; 3]>,
    /// What a user runs to log in.
    pub(crate) login: &'static str,
    /// The arguments that make it say whether it is logged in, and its input for that in a given folder.
    pub(crate) login_words: &'static [&'static str],
    pub(crate) login_requests: fn(&Path) -> Vec<Value>,
    /// From its output so far: none until it has answered, and then the answer if that can be read.
    pub(crate) is_logged_in: fn(&str) -> Option<Option<bool>>,
}

pub(crate) struct Terminal {
    /// What goes before a conversation's id, and before a first prompt.
    pub(crate) resume: &'static str,
    pub(crate) prompt: &'static str,
    /// The subcommands and flags that do one thing and exit.
    pub(crate) one_shot: &'static str,
    /// Whether no hook of ours can judge its commands there.
    pub(crate) is_unhooked: bool,
    pub(crate) wire: Wiring,
}

/// A terminal view that is about to start. The errors are for the user.
pub(crate) struct View<'a> {
    pub(crate) reach: &'a CliAccess,
    pub(crate) folder: &'a Folder,
}

impl View<'_> {
    /// The command by which a hook talks to the keeper.
    pub(crate) fn hook(&self) -> [String; 4] {
        [&self.reach.cli, "relay", "hook", &self.folder.0.to_string_lossy()].map(str::to_owned)
    }

    /// Gives the file's path.
    pub(crate) fn write(&self, name: &str, text: String) -> Result<String, String> {
        let path = self.folder.plugin().join(name);
        let written =
            fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, text));
        written.map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
        Ok(path.to_string_lossy().into_owned())
    }
}

pub(crate) fn words<const N: usize>(words: [&str; N]) -> Words {
    words.map(str::to_owned).into()
}

/// For an agent that would only warn of a level that it does not know.
pub(crate) fn among(flag: &str, levels: &str, level: &str) -> Result<Words, String> {
    let is_known = levels.split(", ").any(|known| known == level);
    is_known.then(|| words([flag, level])).ok_or_else(|| format!("its levels are {levels}"))
}

/// The reply to the JSON-RPC request `id`, once it is among the lines that a program has printed.
pub(crate) fn reply_to(id: u8, said: &str) -> Option<Value> {
    let mut messages = said.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages.find(|message| message["id"] == id && message["method"].is_null())
}
