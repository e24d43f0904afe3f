//! What a worker's folder held when its task began there. It tells the worker's work from the rest.

use towline_proto::TaskId;
use towline_proto::records::{Evidence, Verify};
use towline_proto::transfer::Commit;

use super::filters::Occasion;
use super::fingerprints::{Fingerprints, GitPath, fingerprint};
use super::notes::{Note, WorktreeNote};
use super::scripts;
use super::session::{Session, Worktrees};
use super::staging::Staging;
use crate::prelude::*;

/// By task and folder, so another try in the same place goes on with the same work.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// The top of the worktree. None outside of git.
    pub(super) top: Option<PathBuf>,
    pub(super) start: Option<Commit>,
    /// An earlier task's result, whose files were still there.
    pub(super) builds_on: Option<Commit>,
    /// The result of the task's latest round.
    pub(super) latest: Option<Commit>,
    /// What was uncommitted in a checkout that Towline did not make.
    pub(super) earlier: Fingerprints,
    /// The repository's clean filters, each with its digest if it was trusted.
    pub(super) filters: BTreeMap<String, Option<String>>,
    /// The files that the check names, by their paths from the folder.
    pub(super) scripts: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) update: Option<Update>,
}

/// A merge into the worktree that is under way.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Update {
    /// What it held, and what it is to hold.
    pub(super) own: Commit,
    pub(super) merged: Commit,
    /// What the task's changes are then counted from.
    pub(super) start: Commit,
    /// Those of the conflicts that it lays out.
    pub(super) sides: Vec<Commit>,
    pub(super) is_guarded: bool,
}

impl Note for Baseline {
    const FOLDER: &str = "baselines";
}

impl Baseline {
    /// The commit that the task's changes are counted from.
    pub(super) fn base(&self) -> Option<&Commit> {
        self.builds_on.as_ref().or(self.start.as_ref())
    }

    /// The commit that the next result must descend from.
    pub(super) fn previous(&self) -> Option<&Commit> {
        self.latest.as_ref().or(self.builds_on.as_ref())
    }

    /// Where a check runs, if that is above the worker's `folder`.
    fn top_for(&self, folder: &Path, verify: &Verify) -> Option<&Path> {
        self.top.as_deref().filter(|top| verify.is_default && *top != folder)
    }

    /// The files that a check names, each with its key in `scripts`.
    fn scripts_of(&self, folder: &Path, verify: &Verify) -> Vec<(String, String)> {
        let from = self.top_for(folder, verify).unwrap_or(Path::new(""));
        let keyed = |script: String| (script.clone(), from.join(script).display().to_string());
        scripts::run_by(&verify.command).into_iter().map(keyed).collect()
    }
}

impl Worktrees {
    /// Deletes the baselines of tasks that nobody has worked on for long.
    pub(crate) fn sweep(&self) {
        const IDLE: Duration = Duration::from_secs(90 * 24 * 60 * 60);
        for entry in std::fs::read_dir(self.home.join(Baseline::FOLDER)).into_iter().flatten().flatten() {
            if entry
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > IDLE))
            {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

fn key(folder: &Path, task: &TaskId) -> String {
    format!("{task} {}", folder.display())
}

impl Session<'_> {
    pub(super) async fn baseline(&self, folder: &Path, task: &TaskId) -> Result<Option<Baseline>> {
        self.note(&key(folder, task)).await
    }

    pub(super) async fn set_baseline(&self, folder: &Path, task: &TaskId, baseline: Baseline) -> Result<()> {
        self.set_note(&key(folder, task), baseline).await
    }

    pub(super) async fn remove_baseline(&self, folder: &Path, task: &TaskId) {
        self.remove_note::<Baseline>(&key(folder, task)).await
    }

    /// Comes before a worker is given its task. An error means that no result could be taken there.
    pub(crate) async fn begin(&self, folder: &Path, task: &TaskId, verify: Option<&Verify>) -> Result<()> {
        let mut baseline = match self.updated_baseline(folder, task).await? {
            Some(earlier) => earlier,
            None => self.survey(folder).await?,
        };
        for (_, script) in verify.map(|verify| baseline.scripts_of(folder, verify)).unwrap_or_default() {
            let now = fingerprint(&folder.join(&script));
            baseline.scripts.entry(script).or_insert(now);
        }
        if baseline.top.is_none() && baseline.scripts.is_empty() {
            return Ok(());
        }
        self.set_baseline(folder, task, baseline).await
    }

    async fn survey(&self, folder: &Path) -> Result<Baseline> {
        let checkout = self.locate(&folder.to_string_lossy(), false).await?;
        let Some(tree) = checkout.current.filter(|_| checkout.is_git) else { return Ok(Baseline::default()) };
        let top = PathBuf::from(&tree.path);
        let filters = self.filters(&self.git(&top), Occasion::Plain).await?;
        let cleaning = filters.0.iter().filter(|(_, filter)| filter.cleans());
        let digests = cleaning.map(|(name, it)| (name.clone(), it.is_trusted.then(|| it.digest()))).collect();
        let start = tree.head.map(Commit::try_from).transpose()?;
        let mut baseline =
            Baseline { top: Some(top.clone()), start, filters: digests, ..Baseline::default() };
        let WorktreeNote { latest, task_base, .. } = self.note(&tree.path).await?.unwrap_or_default();
        if tree.managed && latest.is_none() {
            if let Some(base) = task_base {
                baseline.latest = baseline.start.replace(base);
            }
            return Ok(baseline);
        }
        // An earlier worker may have changed the filters' scripts.
        let staging =
            self.staging(&top, filters, None, Some(baseline.start.as_ref())).await?.for_worker_in(folder);
        let mut dirty = staging.changes().await?.all();
        if let Some((head, result)) = latest
            && let Ok(Some(paths)) = remains(&staging, head.as_ref(), &result, &dirty).await
        {
            dirty.retain(|path| !paths.contains(path));
            baseline.builds_on = Some(result);
        }
        if !tree.managed {
            baseline.earlier = Fingerprints::take(&top, dirty.into_iter().collect()).await?;
        }
        Ok(baseline)
    }

    /// The report was not refused, so the next round, and the next task there, build on its result.
    pub(crate) async fn remember(&self, folder: &Path, task: &TaskId, evidence: &Evidence) -> Result<()> {
        let commit = |id: Option<&str>| id.map(|id| Commit::try_from(id.to_owned())).transpose();
        let Some(result) = commit(evidence.result())? else { return Ok(()) };
        let baseline = self.baseline(folder, task).await?;
        let Some(baseline) = baseline.filter(|it| it.previous().or(it.start.as_ref()) != Some(&result))
        else {
            return Ok(());
        };
        if let Some(top) = baseline.top.as_ref().map(|top| top.to_string_lossy()) {
            let note = self.note::<WorktreeNote>(&top).await?.unwrap_or_default();
            let latest = Some((commit(evidence.commit.as_deref())?, result.clone()));
            self.set_note(&top, WorktreeNote { latest, ..note }).await?;
        }
        self.set_baseline(folder, task, Baseline { latest: Some(result), ..baseline }).await
    }

    /// Where the task's check runs, for a worker in `folder`.
    pub(crate) async fn check_folder(
        &self,
        folder: &Path,
        task: &TaskId,
        verify: &Verify,
    ) -> Result<PathBuf> {
        let baseline = self.baseline(folder, task).await?.unwrap_or_default();
        Ok(baseline.top_for(folder, verify).unwrap_or(folder).to_owned())
    }

    /// The files that the task's check names, and that are not as they were when it began.
    pub(crate) async fn changed_scripts(&self, folder: &Path, task: &TaskId, verify: &Verify) -> Vec<String> {
        let Ok(Some(baseline)) = self.baseline(folder, task).await else { return Vec::new() };
        let has_changed = |(_, key): &(String, String)| {
            let file = folder.join(key);
            file.is_file() && baseline.scripts.get(key).is_some_and(|then| *then != fingerprint(&file))
        };
        baseline
            .scripts_of(folder, verify)
            .into_iter()
            .filter(has_changed)
            .map(|(script, _)| script)
            .collect()
    }
}

/// If the worktree still holds an earlier result, the paths in which that is not committed.
async fn remains(
    staging: &Staging,
    head: Option<&Commit>,
    result: &Commit,
    dirty: &BTreeSet<GitPath>,
) -> Result<Option<BTreeSet<GitPath>>> {
    let paths = match &staging.head {
        Some(now) => staging.git.changed(now.as_str(), result.as_str()).await?,
        None => staging.entries_of(Some(result)).await?.into_keys().collect(),
    };
    let is_there = paths.is_empty() || (staging.head.as_ref() == head && !paths.is_disjoint(dirty));
    Ok(is_there.then_some(paths))
}
