//! A worker's result: one commit with its work, committed or not. An agent whose sandbox keeps `.git`
//! read-only cannot commit, and its work must travel all the same. No branch, index or file changes.

use towline_proto::TaskId;
use towline_proto::git::AddRules;
use towline_proto::records::{Evidence, LeftOut};
use towline_proto::transfer::{Commit, RepoFolder, Work, plain_name};

use super::baseline::Baseline;
use super::filters::{Filters, Occasion};
use super::notes::WorktreeNote;
use super::selecting::{EARLIER, Survey};
use super::session::Session;
use super::staging::Staging;
use super::{conflicts, diff, locating};
use crate::prelude::*;

impl Session<'_> {
    /// What a worker's folder holds when it reports. `guarded` is for one that a sandboxed agent
    /// can write to.
    pub(crate) async fn examine(&self, folder: &Path, task: &TaskId, guarded: bool) -> Evidence {
        let mut evidence = Evidence::default();
        if let Err(error) = self.take_result(folder, Some(task), guarded, &mut evidence).await {
            evidence.failure = Some(error.message);
        }
        evidence
    }

    /// What a worker's folder holds now. None outside of git, and while there is nothing to commit.
    pub(super) async fn work(&self, depot: &RepoFolder, task: Option<&TaskId>) -> Result<Option<Work>> {
        let mut found = Evidence::default();
        let sides = self.take_result(Path::new(&depot.folder), task, depot.guarded, &mut found).await?;
        let conflicting = if found.conflicts.is_empty() { Vec::new() } else { sides };
        let Some((commit, repo)) = found.result().map(String::from).zip(found.repo) else { return Ok(None) };
        let Evidence { branch, is_partial, left_out, snapshot, base, .. } = found;
        let base = base.map(Commit::try_from).transpose()?;
        let is_snapshot = snapshot.is_some();
        Ok(Some(Work {
            repo,
            commit: commit.try_into()?,
            branch,
            is_snapshot,
            is_partial,
            left_out,
            base,
            conflicting,
        }))
    }

    /// What could not go to another machine, and the rules that must.
    pub(crate) async fn before_move(
        &self,
        depot: &RepoFolder,
        task: &TaskId,
    ) -> Result<(Vec<LeftOut>, Option<AddRules>)> {
        let work = self.work(depot, Some(task)).await?;
        let work =
            work.ok_or_else(|| Error::new(Code::GitFailed, format!("{} is not in git", depot.folder)))?;
        let top = self.baseline(depot.folder.as_ref(), task).await?.and_then(|it| it.top).unwrap_or_default();
        let rules = match self.note::<WorktreeNote>(&top.to_string_lossy()).await?.and_then(|note| note.rules)
        {
            Some(callers) => Some(callers),
            None => self.with_rules(self.locate(&work.repo, false).await?, false).await?.rules,
        };
        Ok((work.left_out, rules))
    }

    /// Gives the commits whose conflicts have been laid out in the worktree.
    async fn take_result(
        &self,
        folder: &Path,
        task: Option<&TaskId>,
        guarded: bool,
        evidence: &mut Evidence,
    ) -> Result<Vec<Commit>> {
        let baseline = match task {
            Some(task) => {
                self.updated_baseline(folder, task).await?.filter(|baseline| baseline.top.is_some())
            }
            None => None,
        };
        let baseline = baseline.as_ref();
        let began_in = baseline.and_then(|baseline| baseline.top.as_deref());
        let Some(top) = began_in.or_else(|| folder.ancestors().find(|above| locating::is_checkout(above)))
        else {
            return Ok(Vec::new());
        };
        let checkout = self.locate(&top.to_string_lossy(), guarded).await?;
        let tree =
            checkout.current.filter(|tree| checkout.is_git && began_in.is_none_or(|it| *it == tree.path));
        let Some(tree) = tree else {
            let gone =
                |top: &Path| Error::new(Code::GitFailed, format!("{} is no longer in git", top.display()));
            return began_in.map_or(Ok(Vec::new()), |top| Err(gone(top)));
        };
        (evidence.commit, evidence.branch) = (tree.head, tree.branch);

        let top = Path::new(&tree.path);
        let note = self.note::<WorktreeNote>(&tree.path).await?.unwrap_or_default();
        let start = baseline.and_then(|baseline| baseline.start.as_ref());
        let filters = self.filters_as_begun(&tree.path, baseline, guarded).await?;
        let staging = self
            .staging(top, filters, note.rules.as_ref(), guarded.then_some(start))
            .await?
            .for_worker_in(folder);
        evidence.commit = staging.head.as_ref().map(Commit::to_string);
        let (changes, entries) = tokio::try_join!(staging.changes(), staging.entries())?;
        let committed = match (baseline, &staging.head) {
            (Some(_), Some(head)) if Some(head) != start => {
                let mut log =
                    vec!["log", "--format=", "--name-only", "--no-renames", "-z", head.as_str(), "--not"];
                log.extend(start.map(Commit::as_str));
                staging.paths(&[&log[..], &["--"]].concat()).await?
            }
            _ => BTreeSet::new(),
        };
        let (staging, changes, entries, committed) = (&staging, &changes, &entries, &committed);
        let survey =
            Survey { staging, changes, entries, committed, note: &note, baseline, is_managed: tree.managed };
        let mut selection = survey.stage().await?;
        self.stage_submodules(&survey, &mut selection).await?;

        // Commits that hold too much are replaced by one that does not.
        let own = if selection.spoils_commits { start } else { staging.head.as_ref() };
        let parents = parents(staging, baseline.and_then(Baseline::previous), own).await?;
        staging.restore(&selection.withheld, parents.first().copied()).await?;
        let files = staging.git.run(&["write-tree"]).await?;
        let result = match parents[..] {
            [] if staging.entries().await?.is_empty() => None,
            [only] if staging.apart.tree_of(only).await? == files => Some(only.clone()),
            _ => {
                let commit = staging
                    .apart
                    .commit_tree(&files, &parents, "Keep what the worker left uncommitted")
                    .await?;
                // No branch has it, so git's housekeeping would drop it.
                let real = self.depot(&RepoFolder { folder: tree.path.clone(), guarded }).await?;
                real.run(&[
                    "update-ref",
                    "--no-deref",
                    &format!("{}/{commit}", refs_of(task)),
                    commit.as_str(),
                ])
                .await?;
                Some(commit)
            }
        };
        if let Some(baseline) = baseline {
            let changed = match baseline.base() {
                Some(base) => Some(diff::files(&staging.apart, base.as_str(), &files).await?),
                None => None,
            };
            evidence.is_unchanged = changed.as_ref().map_or(result.is_none(), Vec::is_empty)
                && selection.left_out.iter().all(|it| it.reason == EARLIER);
            evidence.lines = changed.map(|all| {
                (all.iter().flat_map(|it| it.added).sum(), all.iter().flat_map(|it| it.removed).sum())
            });
            evidence.base = baseline.base().map(Commit::to_string);
            evidence.round_base = baseline.previous().or(start).map(Commit::to_string);
        }
        if let Some(result) = &result {
            evidence.conflicts = conflicts::open(&staging.apart, result, &note.conflicting, entries).await?;
        }
        evidence.snapshot =
            result.filter(|result| Some(result) != staging.head.as_ref()).map(|it| it.to_string());
        evidence.is_partial = !selection.left_out.is_empty();
        evidence.dirty =
            Some(evidence.is_partial || changes.all().difference(&selection.withheld).next().is_some());
        // What the worker made and lost matters more than what was there before.
        selection.left_out.sort_by_key(|it| it.reason == EARLIER);
        evidence.left_out = LeftOut::bounded(selection.left_out);
        evidence.repo = Some(checkout.repo);
        Ok(note.conflicting.clone())
    }

    /// Only a filter that was trusted when the task began, and is still the same, may run.
    pub(super) async fn filters_as_begun(
        &self,
        top: &str,
        baseline: Option<&Baseline>,
        guarded: bool,
    ) -> Result<Filters> {
        let mut filters = self.filters(&self.git(top), Occasion::new(guarded)).await?;
        for (name, filter) in &mut filters.0 {
            let is_same = baseline.is_none_or(|it| it.filters.get(name) == Some(&Some(filter.digest())));
            filter.is_trusted &= is_same && !(guarded && filter.mentions(top));
        }
        Ok(filters)
    }
}

/// Where a task's snapshots are kept.
pub(super) fn refs_of(task: Option<&TaskId>) -> String {
    let task = task.map(|task| format!("/{}", plain_name(task.as_str())));
    format!("refs/towline/snapshots{}", task.unwrap_or_default())
}

/// The fewest commits that have both the previous round and the worker's own commits behind them.
async fn parents<'a>(
    staging: &Staging,
    previous: Option<&'a Commit>,
    own: Option<&'a Commit>,
) -> Result<Vec<&'a Commit>> {
    let (Some(previous), Some(own)) = (previous, own) else { return Ok(Vec::from_iter(previous.or(own))) };
    Ok(match staging.apart.find(&["merge-base", previous.as_str(), own.as_str()]).await? {
        Some(base) if base == previous.as_str() => vec![own],
        Some(base) if base == own.as_str() => vec![previous],
        _ => vec![previous, own],
    })
}
