//! The part of a repository that a restricted agent's check may write to.

use towline_proto::TaskId;
use towline_proto::calls::Confinement;
use towline_proto::git::{Approval, Checkout};

use super::filters::{LFS, Occasion};
use super::notes::Note;
use super::session::Session;
use crate::prelude::*;

pub(crate) struct Bounds {
    pub(crate) worktree: PathBuf,
    /// Git's records, whose hooks and config run outside any sandbox, and the other worktrees.
    pub(crate) protected: Vec<PathBuf>,
    pub(crate) uses_lfs: bool,
}

/// By the main checkout, or the plain folder.
#[derive(Serialize, Deserialize)]
pub(crate) struct RepoNote {
    checks: Confinement,
}

impl Note for RepoNote {
    const FOLDER: &str = "repo-notes";
}

impl Session<'_> {
    pub(super) async fn approve(&self, checkout: &Checkout, approval: Approval) -> Result<()> {
        if checkout.is_git {
            self.filters(&self.git(&checkout.folder), Occasion::Approving).await?;
        }
        match approval.checks {
            Some(checks) => self.set_note(&checkout.repo, RepoNote { checks }).await,
            None => Ok(()),
        }
    }

    /// For a check in `folder`. None if a person lets it run unconfined.
    pub(crate) async fn bounds(&self, folder: &Path, task: &TaskId) -> Result<Option<Bounds>> {
        // The worker may have made a repository of its own below that one.
        let top = self.baseline(folder, task).await?.and_then(|baseline| baseline.top);
        let checkout =
            self.locate_with_list(&top.as_deref().unwrap_or(folder).to_string_lossy(), true).await?;
        for place in Path::new(&checkout.repo).ancestors().take(if checkout.is_git { 1 } else { usize::MAX })
        {
            let note = self.note::<RepoNote>(&place.to_string_lossy()).await?;
            if note.is_some_and(|note| note.checks == Confinement::Unconfined) {
                return Ok(None);
            }
        }
        let (mut protected, mut uses_lfs) = (Vec::new(), false);
        if checkout.is_git {
            let git = self.git(&checkout.folder);
            let records = git.records().await?;
            uses_lfs = records.join(LFS).is_dir();
            protected.extend([records, Path::new(&checkout.folder).join(".git")]);
            let hooks = git.find(&["config", "--local", "--type=path", "core.hooksPath"]).await?;
            protected.extend(hooks.map(|hooks| git.folder().join(hooks)));
            protected.extend(checkout.worktrees.into_iter().map(|tree| PathBuf::from(tree.path)));
        }
        // Some people keep their whole home in a repository.
        let is_home = |top: &PathBuf| std::env::home_dir().is_some_and(|home| home.starts_with(top));
        let worktree = top.filter(|top| !is_home(top)).unwrap_or_else(|| folder.to_owned());
        Ok(Some(Bounds { worktree, protected, uses_lfs }))
    }
}
