//! What a call made here asks of repositories and worktrees.

use std::path::{Path, PathBuf};

use towline_proto::calls::*;
use towline_proto::git::{GitQuery, NewWorktree};
use towline_proto::link::{Context, Envelope};

use super::parse;

#[derive(PartialEq)]
pub(super) enum GitWish {
    /// To tell the host which repository some folders are in.
    Look,
    Make(Asked),
    /// Nothing is lost unless it is forced, so only then must the folder be the one named.
    Remove {
        forced: Option<PathBuf>,
    },
}

/// A new worktree of the repository that the caller is in.
#[derive(PartialEq)]
pub(super) struct Asked {
    pub(super) cwd: Option<String>,
    pub(super) name: Option<String>,
    pub(super) base: Option<String>,
}

impl Asked {
    pub(super) fn is(&self, new: &NewWorktree) -> bool {
        // The setup command is judged apart, by what `repo add` gave here.
        let NewWorktree { repo: _, from, name, base, setup: _, guarded: _ } = new;
        self.cwd.as_ref().is_some_and(|cwd| Path::new(cwd).starts_with(from))
            && self.name.as_ref().is_none_or(|asked| asked == name)
            && self.base == *base
    }
}

impl GitWish {
    /// `is_here` judges the value of `--on`.
    pub(super) fn of(call: &Envelope, is_here: impl Fn(&Option<String>) -> bool) -> Option<Vec<Self>> {
        let cwd = || call.context.parse().ok().and_then(|context: Context| context.cwd);
        let change = match call.verb.as_str() {
            WorkerStart::VERB | ChatStart::VERB | TerminalCreate::VERB => None,
            RepoAdd::VERB | WorktreeList::VERB | WorktreeCurrent::VERB => None,
            WorktreeCreate::VERB => {
                let WorktreeCreate { on, name, base_branch: base, .. } = parse(call)?;
                is_here(&on).then(|| Self::Make(Asked { cwd: cwd(), name, base }))
            }
            WorktreeRm::VERB => {
                let WorktreeRm { on, worktree, force, .. } = parse(call)?;
                let named = spelled(&worktree).filter(|_| force);
                let forced = named.map(|path| Path::new(&cwd().unwrap_or_default()).join(path));
                is_here(&on).then_some(Self::Remove { forced })
            }
            _ => return None,
        };
        Some([Self::Look].into_iter().chain(change).collect())
    }

    pub(super) fn is(&self, query: &GitQuery) -> bool {
        match (self, query) {
            (Self::Look, GitQuery::Locate { .. }) => true,
            (Self::Make(asked), GitQuery::Make { worktree, .. }) => asked.is(worktree),
            (Self::Remove { forced }, GitQuery::Remove { path, force, .. }) => {
                !force || forced.as_deref() == Some(Path::new(path))
            }
            _ => false,
        }
    }
}

/// The folder that a selector spells out.
pub(super) fn spelled(selector: &str) -> Option<&str> {
    selector.strip_prefix("path:").or_else(|| Some(selector.split_once("::")?.1))
}
