//! Repositories and worktrees, as the host asks a machine about them.

use serde::{Deserialize, Serialize};

use crate::travel::{Commit, base_tasks};
use crate::{Error, Result};

/// In the user's home and never in Towline's, so that removing Towline removes no work.
pub const WORKTREES_FOLDER: &str = "towline-worktrees";

/// Each is answered by [`Answer::Checkouts`](crate::work::Answer::Checkouts).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum GitQuery {
    /// One answer for each folder, in order.
    Locate { folders: Vec<String>, guarded: bool },
    /// As `Locate` for one folder, with what `revision` means there as the answer's `resolved`.
    Resolve { folder: String, revision: String, guarded: bool },
    /// The new worktree is the answer's `current`. The same key gives the same worktree. An error
    /// that leaves one behind names it in its `path`.
    Make { key: String, worktree: NewWorktree },
    /// The answer is the repository as it was, with the removed worktree as `current`.
    Remove { repo: String, path: String, force: bool },
}

/// The repository that a folder is in. A plain folder is one whose only worktree is itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    /// The folder that was asked about, with its links resolved.
    pub folder: String,
    /// The main worktree's folder, or a bare repository's own.
    pub repo: String,
    pub is_git: bool,
    /// Normalised, and without credentials.
    pub origin: Option<String>,
    pub worktrees: Vec<Tree>,
    /// The worktree that holds `folder`.
    pub current: Option<Tree>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved: Option<Commit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub path: String,
    pub branch: Option<String>,
    pub head: Option<String>,
    /// Towline made it.
    pub managed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewWorktree {
    pub repo: String,
    /// The worktree of `repo` in which `base` is looked up.
    pub from: String,
    /// Of the folder and the branch. A number is added if either is taken.
    pub name: String,
    /// `HEAD` if none.
    pub base: Option<String>,
    /// A line for the shell, run in the new worktree.
    pub setup: Option<String>,
    /// Whoever asks is in a sandbox, and may have written anything in the repository.
    pub guarded: bool,
    /// Its base is still on its way, and is named by [`Order::Proceed`](crate::work::Order::Proceed).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits: bool,
}

impl NewWorktree {
    pub fn validate(&self) -> Result<()> {
        let is_part = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
                && !(part.contains("..") || part.ends_with('.') || part.ends_with(".lock"))
        };
        if self.name.len() > 100 || self.name == "HEAD" || !self.name.split('/').all(is_part) {
            return Err(Error::invalid(
                "--name must be a branch's name of up to 100 letters, digits and ._-/, such as fix-lexer",
            ));
        }
        self.base.as_deref().map_or(Ok(()), validate_base)
    }
}

pub fn validate_base(base: &str) -> Result<()> {
    let is_name = |name: &str| {
        (1..=250).contains(&name.len()) && !name.starts_with('-') && !name.contains(char::is_control)
    };
    if base_tasks(base).map_or_else(|| is_name(base), |tasks| tasks.iter().all(|id| is_name(id.as_str()))) {
        return Ok(());
    }
    Err(Error::invalid("--base-branch must be a branch, a tag, a commit or task:ID"))
}

/// The last part of a path of any machine's.
pub fn folder_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or(path)
}

/// Whether `path` is `folder` or lies below it, on any machine.
pub fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder.trim_end_matches(['/', '\\']));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '\\']))
}
