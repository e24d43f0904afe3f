//! Commits on their way between machines, as git bundles.
//!
//! The host asks every question and passes each chunk on, so no machine can ask for code. Each
//! question is safe to repeat, and a bundle's files are named by what they hold: whoever starts
//! again goes on where the last try stopped.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::records::LeftOut;
use crate::{DispatchId, Error, Result, TaskId, codec};

/// Where a machine that had no checkout gets one, in the user's home.
pub const CHECKOUTS_FOLDER: &str = "towline-checkouts";
/// All that a call can have ahead of it on a link, for each chunk in flight.
pub const CHUNK: usize = 256 * 1024;
pub const LARGEST_BUNDLE: u64 = 16 << 30;
/// The ancestors that one machine offers another to look for. They must fit a Windows command line.
pub const MOST_ANCESTORS: usize = 400;

/// A commit's whole id, and so safe to give to git.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Commit(String);

impl Commit {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The flag that makes a repository which can hold it.
    pub fn object_format(&self) -> &'static str {
        if self.0.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" }
    }
}

impl TryFrom<String> for Commit {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let is_id = matches!(text.len(), 40 | 64) && is_hex(&text);
        if is_id { Ok(Self(text)) } else { Err(Error::invalid(format!("{text:.80} is not a commit's id"))) }
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

pub fn is_hex(text: &str) -> bool {
    text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// The tasks in a `--base-branch` of the form `task:A,task:B`. No branch's name has a colon.
pub fn base_tasks(base: &str) -> Option<Vec<TaskId>> {
    let ids = base.strip_prefix("task:")?.split(',').map(str::trim);
    Some(ids.map(|id| id.strip_prefix("task:").unwrap_or(id).into()).collect())
}

/// `text` as one part of a path or of a branch's name, on any system.
pub fn plain_name(text: &str) -> String {
    let words = text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-");
    name.truncate(name.floor_char_boundary(100));
    if name.is_empty() { "work".into() } else { name }
}

/// A repository that commits leave or reach.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RepoFolder {
    /// Any folder in it.
    pub folder: String,
    /// Whoever asks is in a sandbox, and may have written anything in the repository.
    pub guarded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TransferQuery {
    /// [`TransferAnswer::Work`]: what a worker's folder holds now.
    Examine {
        depot: RepoFolder,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task: Option<TaskId>,
    },
    /// [`TransferAnswer::Founded`]: an empty repository for commits such as `like`, unless it exists.
    Found { kin: String, name: String, like: Commit },
    /// [`TransferAnswer::Holds`]: whether the commit is there with all that it needs.
    Holds { depot: RepoFolder, commit: Commit },
    /// [`TransferAnswer::Commits`]: a sample of them, with the first. The sender offers and the receiver picks, so
    /// that a sender learns no id that it did not have.
    Ancestors { depot: RepoFolder, commit: Commit },
    /// [`TransferAnswer::Commits`]: those that are there.
    Known { depot: RepoFolder, commits: Vec<Commit> },
    /// [`TransferAnswer::Packed`]: a bundle of what `commit` adds to `known`, kept under `key`.
    Pack { depot: RepoFolder, key: String, commit: Commit, known: Vec<Commit> },
    /// [`TransferAnswer::Chunk`] of a packed bundle.
    Read { key: String, offset: u64 },
    /// [`TransferAnswer::Written`]. The bytes are added only if they start where the file ends.
    Write {
        depot: RepoFolder,
        key: String,
        offset: u64,
        #[serde(with = "codec::bytes")]
        bytes: Vec<u8>,
    },
    /// [`TransferAnswer::Done`]. The file is deleted, whether or not it gave `commit`.
    Unpack { depot: RepoFolder, key: String, commit: Commit },
    /// [`TransferAnswer::Done`]. Deletes a packed bundle.
    Discard { key: String },
    /// [`TransferAnswer::Merged`]. With `furnish`, an empty checkout is filled from the outcome.
    /// With `keeps_conflicts`, they are laid out in the files for a worker to resolve.
    Merge {
        depot: RepoFolder,
        parts: Vec<Part>,
        furnish: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_conflicts: bool,
    },
    /// [`TransferAnswer::Branched`]: `towline/<name>`, with a number added if that is somebody else's.
    Branch { depot: RepoFolder, dispatch: DispatchId, name: String, commit: Commit },
    /// [`TransferAnswer::Files`]: the untracked files that fit the patterns of `repo set --copy`.
    Gather { depot: RepoFolder, patterns: Vec<String> },
    /// [`TransferAnswer::Done`]. Keeps them until a worktree whose [`Copies`] have this key takes them.
    Stash { key: String, files: Vec<CopiedFile> },
}

/// The ignored files that a new worktree gets. They may be secrets, so the host never stores them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Copies {
    pub patterns: Vec<String>,
    /// Set if they come from another machine. Otherwise they are taken from the main checkout.
    pub key: Option<String>,
}

impl Copies {
    /// Of all the files together.
    pub const LARGEST: u64 = 4 * CHUNK as u64;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopiedFile {
    pub path: String,
    #[serde(with = "codec::bytes")]
    pub bytes: Vec<u8>,
    pub is_executable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub label: String,
    pub commit: Commit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TransferAnswer {
    Done,
    Work {
        work: Option<Work>,
    },
    Founded {
        path: String,
    },
    Holds {
        holds: bool,
    },
    Commits {
        commits: Vec<Commit>,
    },
    /// `checksum` tells this bundle from another one of the same commits.
    Packed {
        size: u64,
        checksum: String,
    },
    Chunk {
        #[serde(with = "codec::bytes")]
        bytes: Vec<u8>,
    },
    Written {
        length: u64,
    },
    /// `left` has the parts that are not in `commit`, by their place in the list, each with why.
    Merged {
        commit: Commit,
        left: Vec<(usize, String)>,
        #[serde(default, skip_serializing_if = "Conflicts::is_empty")]
        conflicts: Conflicts,
    },
    Branched {
        branch: String,
        change: BranchChange,
    },
    Files {
        files: Vec<CopiedFile>,
    },
}

/// What a merge has laid out in its commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conflicts {
    /// The files that have markers.
    pub files: Vec<String>,
    /// The commits that those markers name.
    pub sides: Vec<Commit>,
}

impl Conflicts {
    pub fn is_empty(&self) -> bool {
        self.sides.is_empty()
    }
}

/// A commit, and where it is on its machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub repo: String,
    pub commit: Commit,
    pub branch: Option<String>,
    /// Towline made the commit, of files that were not committed.
    pub is_snapshot: bool,
    /// The folder holds more that was not committed.
    pub is_partial: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// The commit that its task's changes are counted from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Commit>,
    /// The commits whose conflicts are still laid out in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicting: Vec<Commit>,
}

impl Work {
    /// A commit of which no more is known.
    pub fn of(repo: &str, commit: Commit) -> Self {
        let (repo, left_out) = (repo.to_owned(), Vec::new());
        Self {
            repo,
            commit,
            branch: None,
            is_snapshot: false,
            is_partial: false,
            left_out,
            base: None,
            conflicting: Vec::new(),
        }
    }
}

/// What a launch that waited for its commits starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub base: Commit,
    /// The checkout that its machine was given.
    pub repo: Option<String>,
    /// The commits whose conflicts are laid out in `base`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicting: Vec<Commit>,
    /// See [`NewWorktree::task_base`](crate::git::NewWorktree::task_base).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_base: Option<Commit>,
}

words! {
    pub enum BranchChange {
        Created = "created",
        Moved = "moved",
        Unchanged = "unchanged",
    }
}
