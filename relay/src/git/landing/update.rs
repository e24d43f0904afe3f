//! Merging a branch's tip into a worker's worktree. The worker then has only files to edit, which it can do even if
//! its sandbox keeps it from writing to `.git`.

use towline_proto::TaskId;
use towline_proto::transfer::{Commit, Conflicts, RepoFolder};

use crate::git::baseline::{Baseline, Update};
use crate::git::fingerprints::{GitPath, fingerprint};
use crate::git::notes::WorktreeNote;
use crate::git::session::Session;
use crate::git::{conflicts, merges};
use crate::prelude::*;

impl Session<'_> {
    /// Gives the files that have conflicts.
    pub(crate) async fn update(
        &self,
        depot: &RepoFolder,
        task: &TaskId,
        tip: &Commit,
        base: Option<&Commit>,
    ) -> Result<Vec<String>> {
        let folder = Path::new(&depot.folder);
        let turn = self.worktrees.turn(task.as_str());
        let _updating = turn.lock().await;
        let (baseline, register) = (self.baseline(folder, task).await?, self.register().await?);
        let top = baseline.as_ref().and_then(|it| it.top.as_ref()?.to_str()).and_then(|top| register.at(top));
        let (Some(mut baseline), Some(top)) = (baseline, top.map(|made| made.path.as_str())) else {
            return Err(Error::forbidden(format!("{} is in no worktree that Towline made", depot.folder)));
        };
        let real = self.depot(&RepoFolder { folder: top.to_owned(), ..depot.clone() }).await?;
        let apart = self.apart(&real, tip).await?;
        self.finish_update(folder, task, &mut baseline).await?;

        let note = self.note::<WorktreeNote>(top).await?.unwrap_or_default();
        let gone = || Error::new(Code::GitFailed, format!("{top} has no commit"));
        let own = self.work(depot, Some(task)).await?.ok_or_else(gone)?.commit;
        let since = baseline.base().filter(|_| base.is_none());
        let (theirs, mut found) = (merges::after(&apart, tip, since).await?, Conflicts::default());
        let merged = merges::commits(&apart, [&own, &theirs], "the branch", Some(&mut found)).await?;
        let merged = merged.map_err(|why| Error::new(Code::GitFailed, why))?;
        let sides = Vec::from_iter(note.conflicting.into_iter().chain(found.sides));
        let open = conflicts::between(&apart, merged.as_str(), &sides).await?;

        let start = base.unwrap_or(tip).clone();
        baseline.update = Some(Update { own, merged, start, sides, is_guarded: depot.guarded });
        self.set_baseline(folder, task, baseline.clone()).await?;
        self.finish_update(folder, task, &mut baseline).await?;
        Ok(open.into_iter().collect())
    }

    /// The baseline, once any update that was cut short is finished. Half of one would pass for the worker's changes.
    pub(in crate::git) async fn updated_baseline(
        &self,
        folder: &Path,
        task: &TaskId,
    ) -> Result<Option<Baseline>> {
        let baseline = self.baseline(folder, task).await?;
        if baseline.as_ref().is_none_or(|it| it.update.is_none()) {
            return Ok(baseline);
        }
        let turn = self.worktrees.turn(task.as_str());
        let _updating = turn.lock().await;
        let Some(mut baseline) = self.baseline(folder, task).await? else { return Ok(None) };
        self.finish_update(folder, task, &mut baseline).await.map(|()| Some(baseline))
    }

    /// Carries out the update that is written down, if there is one. It is safe to repeat.
    async fn finish_update(&self, folder: &Path, task: &TaskId, baseline: &mut Baseline) -> Result<()> {
        let Some((Update { own, merged, start, sides, is_guarded }, top)) =
            baseline.update.take().zip(baseline.top.clone())
        else {
            return Ok(());
        };
        let top = &*top.to_string_lossy();
        let note = self.note::<WorktreeNote>(top).await?.unwrap_or_default();
        self.set_note(top, WorktreeNote { conflicting: sides, ..note }).await?;
        let filters = self.filters_as_begun(top, Some(baseline), is_guarded).await?;
        let scripts = is_guarded.then_some(baseline.start.as_ref());
        let staging = self.staging(top.as_ref(), filters, None, scripts).await?;
        let git = staging.git.clone();
        let as_given = Vec::from_iter(
            baseline.scripts.iter_mut().filter(|(file, then)| **then == fingerprint(&folder.join(file))),
        );

        let changed = git.changed(own.as_str(), merged.as_str()).await?;
        if !changed.is_empty() {
            git.run(&["read-tree", "--reset", own.as_str()]).await?;
            let source = format!("--source={merged}");
            let restore = ["restore", "--worktree", &source, "--pathspec-from-file=-", "--pathspec-file-nul"];
            git.with("GIT_LITERAL_PATHSPECS", "1").feed(&restore, &GitPath::joined(&changed)).await?;
        }
        // Neither of these reads a file, so neither runs a filter.
        let real = self.git(top).slow().by_towline();
        real.run(&["read-tree", "--reset", merged.as_str()]).await?;
        real.run(&["update-ref", "-m", "towline land", "HEAD", merged.as_str()]).await?;

        // What the branch did to the check's scripts is not the worker's doing.
        as_given.into_iter().for_each(|(file, then)| *then = fingerprint(&folder.join(file)));
        (baseline.start, baseline.builds_on, baseline.latest) = (Some(start), None, Some(merged));
        self.set_baseline(folder, task, baseline.clone()).await
    }
}
