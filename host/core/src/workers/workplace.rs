//! Where a task's work is: the folder of its last worker, and the worktrees that were made for it.

use towline_proto::git::{as_git_spells, is_within};
use towline_proto::transfer::RepoFolder;

use crate::prelude::*;
use crate::records::dispatches;
use crate::transfer::{repos, worktrees};

pub(crate) struct Workplace {
    /// The last one that ran there.
    pub(crate) dispatch: DispatchRecord,
    pub(crate) depot: RepoFolder,
    /// Set if it is in one that was made for the task.
    pub(crate) worktree: Option<MadeWorktree>,
    /// Towline has removed that one.
    pub(crate) is_removed: bool,
}

impl Workplace {
    /// The top of its worktree, as far as that is known.
    pub(crate) fn top(&self) -> &str {
        let repo = self.dispatch.evidence.as_ref().and_then(|it| it.repo.as_deref());
        let made = self.worktree.as_ref().map(|it| it.path.as_str());
        made.or(repo.filter(|repo| is_within(&self.depot.folder, repo))).unwrap_or(&self.depot.folder)
    }

    pub(crate) fn subfolder(&self) -> Option<String> {
        let (folder, top) = (as_git_spells(&self.depot.folder), as_git_spells(self.top()));
        Some(folder.strip_prefix(&*top)?.strip_prefix('/')?.to_owned())
    }
}

/// One for each place in which a dispatch's process has run, oldest first.
pub(crate) fn all(cx: &Cx, task: &TaskId) -> Result<Vec<Workplace>> {
    let (mut places, mut made) = (Vec::new(), Vec::new());
    for dispatch in dispatches::of_task(cx, task)?.into_iter().flat_map(DispatchRecord::in_each_place) {
        made.extend(dispatch.worktree.clone().map(|it| (dispatch.machine.clone(), it)));
        let folder = match &dispatch.folder {
            Some(folder) => Some(folder.clone()),
            None => dispatch.process(cx)?.filter(|it| it.pid.is_some()).and_then(|it| it.cwd),
        };
        let Some(folder) = folder else { continue };
        let around =
            made.iter().rfind(|(machine, it)| *machine == dispatch.machine && is_within(&folder, &it.path));
        let worktree = around.map(|(_, it)| it.clone());
        let is_removed =
            worktree.as_ref().map(|it| is_there(cx, &dispatch.machine, it)).transpose()? == Some(false);
        let depot = RepoFolder { folder, guarded: dispatch.is_restricted(cx)? };
        places.push(Workplace { dispatch, depot, worktree, is_removed });
    }
    Ok(places)
}

pub(crate) fn latest(cx: &Cx, task: &TaskId) -> Result<Option<Workplace>> {
    Ok(all(cx, task)?.pop())
}

/// For a command that looks at the task's files.
pub(crate) fn present(cx: &Cx, task: &TaskRecord) -> Result<Workplace> {
    let why = match latest(cx, &task.id)? {
        Some(place) if !place.is_removed => return Ok(place),
        Some(_) => "its worktree has been removed",
        None => "no worker has started on it",
    };
    Err(Error::new(Code::WorktreeNotFound, format!("{} has no folder: {why}", task.name())))
}

fn is_there(cx: &Cx, machine: &MachineId, worktree: &MadeWorktree) -> Result<bool> {
    Ok(WORKTREES.get(cx.tx, In(machine, digest(&[&worktree.path])))?.as_ref() == Some(&worktree.launch))
}

/// A launch has been given its worktree. Gives that, if its repository is known.
pub(crate) fn note_making(cx: &mut Cx, launch: &LaunchRecord) -> Result<Option<MadeWorktree>> {
    let Some(LaunchWorktree { repo_id, path: Some(path), labels, .. }) = launch.new_worktree.clone() else {
        return Ok(None);
    };
    WORKTREES.put(cx.tx, In(&launch.machine, digest(&[&path])), &launch.id);
    worktrees::save(cx, &launch.machine, repo_id.clone(), &path, labels.unwrap_or_default());
    let repo = repos::on(cx, &launch.machine)?.into_iter().find(|repo| repo.id() == repo_id);
    Ok(repo.map(|repo| MadeWorktree { launch: launch.id.clone(), repo: repo.path, path }))
}

pub(crate) fn note_removal(cx: &mut Cx, machine: &MachineId, path: &str) {
    WORKTREES.delete(cx.tx, In(machine, digest(&[path])));
    worktrees::forget(cx, machine, path);
}

/// The same, unless the path has gone to another worktree since.
pub(crate) fn note_cleaning(cx: &mut Cx, machine: &MachineId, worktree: &MadeWorktree) -> Result<()> {
    if is_there(cx, machine, worktree)? {
        note_removal(cx, machine, &worktree.path);
    }
    Ok(())
}

/// A later round could not start in the task's worktree, so somebody has deleted that. The next start makes another.
pub(crate) fn note_loss(cx: &mut Cx, dispatch: &DispatchRecord) -> Result<()> {
    let again = STARTS.get(cx.tx, &dispatch.task)?.and_then(|start| start.launching.again);
    let goes_on = dispatch.unattended && again.is_some_and(|it| it != Again::Fresh);
    let is_meant = |last: &Workplace| goes_on && last.dispatch.machine == dispatch.machine;
    let worktree = latest(cx, &dispatch.task)?.filter(is_meant).and_then(|last| last.worktree);
    worktree.map_or(Ok(()), |worktree| note_cleaning(cx, &dispatch.machine, &worktree))
}
