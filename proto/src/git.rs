//! Repositories and worktrees, as the host asks a machine about them.

use serde::{Deserialize, Serialize};

use crate::records::{Confinement, Warning};
use crate::transfer::{Commit, Copies, base_tasks};
use crate::{EnvironmentId, Error, Result};

/// In the user's home and never in Towline's, so that removing Towline removes no work.
pub const WORKTREES_FOLDER: &str = "towline-worktrees";

/// Each is answered by [`Answer::Checkouts`](crate::work::Answer::Checkouts).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum GitQuery {
    /// One answer for each folder, in order.
    Locate {
        folders: Vec<String>,
        guarded: bool,
        /// Each answer is to have its `rules`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        with_rules: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approval: Option<Approval>,
        /// The answers' `worktrees` need only the main one and `current`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_brief: bool,
    },
    /// As a brief `Locate` for one folder, with what `revision` means there as the answer's `resolved`.
    Resolve {
        folder: String,
        revision: String,
        guarded: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        uncommitted: Option<Uncommitted>,
    },
    /// The new worktree is the answer's `current`. The same key gives the same worktree. An error
    /// that leaves one behind names it in its `path`.
    Make { key: String, worktree: Box<NewWorktree> },
    /// The answer is the repository as it was, with the removed worktree as `current`.
    Remove { repo: String, path: String, force: bool },
}

impl GitQuery {
    pub fn locate(folders: Vec<String>, guarded: bool) -> Self {
        Self::Locate { folders, guarded, with_rules: false, approval: None, is_brief: false }
    }
}

/// What to do about the caller's uncommitted changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Uncommitted {
    /// The answer's `warnings` name them.
    Name,
    /// The answer's `resolved` is a snapshot that has them.
    Include,
}

/// A person's `repo add`, which vouches for the filters that the repository's config now has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    /// How restricted agents' checks are to run there from now on. None leaves that as it is.
    pub checks: Option<Confinement>,
}

/// The repository that a folder is in. A plain folder is one whose only worktree is itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// Given with `resolved`, and on request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<AddRules>,
    /// What a worktree that was just made lacks, or what one from `resolved` will.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

/// What governs `git add` in a checkout, and is in none of its commits. It goes along with a base,
/// so that a result made on another machine holds nothing that the user's own git would keep out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddRules {
    /// The lines of `core.excludesFile` and `info/exclude`.
    pub ignored: String,
    /// The names of its clean filters. Their commands stay where they are.
    pub filters: Vec<String>,
}

impl AddRules {
    pub const LARGEST: usize = 256 * 1024;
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
    /// The folder below its top in which its launch runs, with `/` between the parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subfolder: Option<String>,
    /// Those of the caller's checkout, if that is on another machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<AddRules>,
    /// The commits whose conflicts its base has laid out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicting: Vec<Commit>,
    /// The caller's environment, for the setup command of `worktree create`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copies: Option<Copies>,
    /// Set if its base holds an earlier worker's part of the same task: the commit that that one started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_base: Option<Commit>,
}

impl NewWorktree {
    pub fn validate(&self) -> Result<()> {
        if self.name != branch_name(&self.name) {
            return Err(Error::invalid("a new worktree's name must be one that a branch can have"));
        }
        self.base.as_deref().map_or(Ok(()), validate_base)
    }
}

/// `text` as a name that git takes for a branch, and that every system takes for a folder.
pub fn branch_name(text: &str) -> String {
    const LONGEST: usize = 100;
    let is_kept = |it: char| it.is_alphanumeric() || "._-+@#".contains(it) || is_mark(it);
    let part = |part: &str| {
        let mut part = Vec::from_iter(part.split(|it| !is_kept(it)).filter(|it| !it.is_empty())).join("-");
        while part.contains("..") {
            part = part.replace("..", ".");
        }
        let part = part.trim_start_matches(['.', '-', '@', '#', '+']).trim_end_matches('.');
        part.strip_suffix(".lock").map_or_else(|| part.to_owned(), |stem| format!("{stem}-lock"))
    };
    let name = Vec::from_iter(text.split(['/', '\\']).map(part).filter(|it| !it.is_empty())).join("/");
    match name.as_str() {
        "" => "work".into(),
        "HEAD" => "HEAD-2".into(),
        long if long.len() > LONGEST => branch_name(&long[..long.floor_char_boundary(LONGEST)]),
        _ => name,
    }
}

/// An accent that follows its letter, as macOS spells them, or a sign of an Indic or Thai syllable.
fn is_mark(it: char) -> bool {
    matches!(it, '\u{300}'..='\u{36f}' | '\u{900}'..='\u{e7f}' | '\u{3099}'..='\u{309a}')
}

/// What a new worktree starts from with no `--base-branch`, as the caller's repository names it.
pub fn default_base(is_child: bool) -> &'static str {
    if is_child { "HEAD" } else { "main-worktree/HEAD" }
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

/// A Windows path with `/` alone and its drive in upper case. Any other is left as it is, since `\` may be in a name.
pub fn as_git_spells(path: &str) -> std::borrow::Cow<'_, str> {
    match path.as_bytes() {
        [drive, b':', ..] if drive.is_ascii_alphabetic() => {
            (path[..1].to_ascii_uppercase() + &path[1..].replace('\\', "/")).into()
        }
        [b'\\', b'\\', ..] | [b'/', b'/', ..] => path.replace('\\', "/").into(),
        _ => path.into(),
    }
}

/// Whether `path` is `folder` or lies below it, on any machine.
pub fn is_within(path: &str, folder: &str) -> bool {
    let (path, folder) = (as_git_spells(path), as_git_spells(folder));
    path.strip_prefix(folder.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The top of the worktree that `folder` is in, if it is where Towline makes them.
pub fn worktree_around(folder: &str) -> Option<String> {
    let folder = as_git_spells(folder);
    let parts = Vec::from_iter(folder.split('/'));
    let place = parts.iter().position(|part| *part == WORKTREES_FOLDER)?;
    Some(parts.get(..place + 3)?.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_windows_path_is_the_same_with_either_slash() {
        assert!(is_within(r"c:\work\fix\src", "C:/work/fix") && is_within("C:/work/fix", r"C:/work\fix\"));
        assert!(is_within(r"\\box\share\fix", "//box/share") && !is_within(r"C:\work\fixed", "C:/work/fix"));
        assert!(!is_within(r"/work/fix\src", "/work/fix"));
    }

    #[test]
    fn any_text_gives_a_branch_name_that_needs_no_second_cleaning() {
        let long = "é".repeat(80);
        for (text, name) in [
            ("fix/lexer", "fix/lexer"),
            ("Fix the lexer!", "Fix-the-lexer"),
            ("--force", "force"),
            ("../up", "up"),
            ("a//b.lock/c.", "a/b-lock/c"),
            ("größe/修正", "größe/修正"),
            ("x@{1}", "x@-1"),
            ("HEAD", "HEAD-2"),
            ("?", "work"),
            (&long, &long[..100]),
        ] {
            assert_eq!([branch_name(text), branch_name(name)], [name, name]);
        }
    }
}
