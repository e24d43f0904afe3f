//! Repositories and worktrees, as the host asks a machine about them.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// In the user's home and never in Towline's, so that removing Towline removes no work.
pub const WORKTREES_FOLDER: &str = "towline-worktrees";

/// Each is answered by [`Answer::Checkouts`](crate::work::Answer::Checkouts).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum GitQuery {
    /// One answer for each folder, in order.
    Locate { folders: Vec<String>, guarded: bool },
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
        let is_bad = |base: &String| {
            !(1..=250).contains(&base.len()) || base.starts_with('-') || base.contains(char::is_control)
        };
        if self.base.as_ref().is_some_and(is_bad) {
            return Err(Error::invalid("--base-branch must be a branch, a tag or a commit"));
        }
        Ok(())
    }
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
