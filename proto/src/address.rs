use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{DispatchId, Error, Result, RunId, SessionId, TerminalId};

words! {
    pub enum ActorKind {
        Chat = "chat",
        Terminal = "terminal",
        Name = "name",
    }
}

/// The name of a person, a script or a machine. Safe in a path, a key and a command.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String")]
#[schemars(inline, description = "")]
pub struct Name(String);

impl Name {
    const LONGEST: usize = 64;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The nearest valid name to text that nobody chose for Towline, such as an OS login.
    pub fn nearest(text: &str) -> Self {
        let safe = text.chars().map(|c| if Self::allows(c) { c } else { '-' });
        let safe: String = safe.take(Self::LONGEST - "user-".len()).collect();
        safe.parse().unwrap_or_else(|_| Self(format!("user-{safe}")))
    }

    fn allows(c: char) -> bool {
        c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let valid = text.len() <= Self::LONGEST
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(Self::allows)
            && !text.starts_with(TerminalId::PREFIX)
            && !SessionId::is_shaped_like(&text);
        if valid {
            return Ok(Self(text));
        }
        Err(Error::invalid(format!(
            "{:?} is not a name: use up to {} letters, digits, dots, dashes and underscores, \
             starting with a letter or digit",
            text.chars().take(2 * Self::LONGEST).collect::<String>(),
            Self::LONGEST,
        )))
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An actor as its own machine knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    Chat(SessionId),
    Terminal(TerminalId),
    Name(Name),
}

impl Actor {
    pub fn kind(&self) -> ActorKind {
        match self {
            Self::Chat(_) => ActorKind::Chat,
            Self::Terminal(_) => ActorKind::Terminal,
            Self::Name(_) => ActorKind::Name,
        }
    }

    /// Its address, given the name of its machine.
    pub fn address(&self, machine: &Name) -> String {
        match self {
            Self::Chat(id) => format!("session:{id}"),
            Self::Terminal(id) => id.to_string(),
            Self::Name(name) => format!("{name}@{machine}"),
        }
    }
}

/// Anything that a user can write to mean somebody.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Run(RunId),
    Dispatch(DispatchId),
    Chat(SessionId),
    Terminal(TerminalId),
    Name { name: Name, machine: Option<Name> },
    Group(Group),
}

/// Workers of the sender's run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Group {
    All,
    Idle,
    Agent(String),
    Worktree(String),
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(group) = text.strip_prefix('@') {
            return Ok(Self::Group(match (group, group.strip_prefix("worktree:")) {
                (_, Some(id)) => Group::Worktree(id.to_owned()),
                ("all", _) => Group::All,
                ("idle", _) => Group::Idle,
                (agent, _) => Group::Agent(agent.to_owned()),
            }));
        }
        Ok(match (text.split_once(':'), text.split_once('@')) {
            (Some(("run", id)), _) => Self::Run(id.into()),
            (Some(("dispatch", id)), _) => Self::Dispatch(id.into()),
            (Some(("session" | "orca_session_id", id)), _) => Self::Chat(id.into()),
            _ if SessionId::is_shaped_like(text) => Self::Chat(text.into()),
            _ if text.starts_with(TerminalId::PREFIX) => Self::Terminal(text.into()),
            (_, Some((name, machine))) => Self::Name { name: name.parse()?, machine: Some(machine.parse()?) },
            _ => Self::Name { name: text.parse()?, machine: None },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_chat_is_the_same_address() {
        let id = SessionId::mint(7);
        for text in [format!("session:{id}"), format!("orca_session_id:{id}"), id.to_string()] {
            assert_eq!(text.parse(), Ok(Address::Chat(id.clone())));
        }
    }

    #[test]
    fn a_name_cannot_pass_for_a_path_an_option_or_another_kind_of_actor() {
        for text in ["", "../x", "a/b", "-oProxyCommand", "term_1", "a b", SessionId::mint(7).as_str()] {
            assert!(text.parse::<Name>().is_err(), "{text}");
            assert!(Name::nearest(text).as_str().parse::<Name>().is_ok(), "{text}");
        }
    }
}
