//! `towline diff`: a task's changes, as a patch that `git apply` takes.

use towline_proto::TaskId;
use towline_proto::files::{FileAnswer, Span};
use towline_proto::transfer::{Commit, RepoFolder};

use super::diff;
use super::patch_files::{Patch, Subject};
use super::session::Session;
use crate::blocking;
use crate::prelude::*;

const CANNOT_KEEP: &str = "cannot keep the patch in a file";

impl Session<'_> {
    pub(crate) async fn patch(
        &self,
        depot: &RepoFolder,
        task: &TaskId,
        span: Span,
        [offset, most]: [u64; 2],
    ) -> Result<FileAnswer> {
        let (subject, unfinished) = ((depot.clone(), task.clone(), span), &self.worktrees.patches);
        let kept = if most > 0 { unfinished.take(&subject).filter(|_| offset > 0) } else { None };
        let mut files = Vec::new();
        let mut whole = match kept {
            Some(patch) => patch,
            None => {
                let (base, commit) = self.compared(subject.clone()).await?;
                let apart = self.apart(&self.git(&depot.folder).slow(), &commit).await?;
                if offset == 0 {
                    files = diff::files(&apart, base.as_str(), commit.as_str()).await?;
                }
                if most == 0 {
                    return Ok(FileAnswer::Diff { base, commit, files, patch: Vec::new(), has_more: false });
                }
                let file = tempfile::tempfile_in(&self.worktrees.home).map_err(Error::io(CANNOT_KEEP))?;
                let print = ["diff-tree", "-p", "--binary", "--find-renames", base.as_str(), commit.as_str()];
                apart.print_into(&print, file.try_clone().map_err(Error::io(CANNOT_KEEP))?).await?;
                Patch { base, commit, file }
            }
        };
        let ((patch, has_more), whole) =
            blocking(move || Ok((whole.read(offset, most).map_err(Error::io(CANNOT_KEEP))?, whole))).await?;
        let (base, commit) = (whole.base.clone(), whole.commit.clone());
        if has_more {
            unfinished.keep(subject, whole);
        }
        Ok(FileAnswer::Diff { base, commit, files, patch, has_more })
    }

    /// The older commit and the newer.
    async fn compared(&self, (depot, task, span): Subject) -> Result<(Commit, Commit)> {
        let none =
            || Error::new(Code::RepoNotFound, format!("{} has no commit to compare with", depot.folder));
        let (base, commit) = match span {
            Span::Commits { base, commit } => (base, commit),
            Span::Folder { is_round } => {
                let work = self.work(&depot, Some(&task)).await?.ok_or_else(none)?;
                let baseline = self.baseline(depot.folder.as_ref(), &task).await?.filter(|_| is_round);
                (baseline.and_then(|it| it.previous().cloned()).or(work.base), work.commit)
            }
        };
        let base = match base {
            Some(base) => base,
            None => {
                let git = self.git(&depot.folder).slow();
                git.find(&["merge-base", "HEAD", commit.as_str()]).await?.ok_or_else(none)?.try_into()?
            }
        };
        Ok((base, commit))
    }
}
