//! The repositories that the host knows, and the ids of their worktrees.

use towline_proto::git::{Checkout, as_git_spells, folder_name, is_within};
use towline_proto::transfer::{Copies, RepoFolder};

use super::wsl_paths;
use crate::auth::{Caller, access};
use crate::prelude::*;
use crate::records::machines;

impl LaunchWorktree {
    pub(crate) fn resource(&self) -> Option<Resource> {
        let action = if self.is_child { "created_child" } else { "created_top_level" };
        let id = worktree_id(&self.repo_id, self.path.as_ref()?);
        Some(Resource { kind: "worktree".into(), role: "workspace".into(), id, action: Some(action.into()) })
    }
}

impl RepoRecord {
    /// The record of a checkout: the stored one, or else one that is not saved yet.
    pub(crate) fn of(cx: &Cx, machine: &MachineId, checkout: &Checkout) -> Result<Self> {
        let stored = at(cx, machine, &checkout.repo)?;
        let is_git = checkout.is_git;
        Ok(stored.map(|stored| Self { is_git, ..stored }).unwrap_or_else(|| Self {
            seq: Seq::default(),
            machine: machine.clone(),
            path: checkout.repo.clone(),
            is_git,
            origin: checkout.origin.clone(),
            setup: None,
            added: false,
            given: None,
            unconfined_checks: false,
            defaults: RepoDefaults::default(),
        }))
    }

    pub(crate) fn id(&self) -> String {
        id(&self.machine, &self.path)
    }

    /// What the checkouts of one repository have in common, even one with no origin.
    pub(crate) fn kin(&self) -> String {
        self.given.clone().unwrap_or_else(|| digest(&[&self.origin.clone().unwrap_or_else(|| self.id())]))
    }

    /// Makes it its machine's newest.
    pub(crate) fn save(&mut self, cx: &mut Cx) -> Result<()> {
        REPOS.delete(cx.tx, In(&self.machine, self.seq));
        self.seq = cx.next_seq()?;
        REPOS.put(cx.tx, In(&self.machine, self.seq), self);
        Ok(())
    }

    /// Saves a change that is not to make it the newest.
    pub(crate) fn update(&mut self, cx: &mut Cx) -> Result<()> {
        self.remember(cx).map(|()| REPOS.put(cx.tx, In(&self.machine, self.seq), self))
    }

    /// The files of `repo set --copy` for a worktree on `machine`, and how they get there if that is another one.
    pub(crate) fn copies(
        &self,
        key: String,
        machine: &MachineId,
        guarded: bool,
    ) -> (Option<Copies>, Option<CopyPlan>) {
        let (patterns, depot) =
            (self.defaults.copy.clone(), RepoFolder { folder: self.path.clone(), guarded });
        if patterns.is_empty() {
            return (None, None);
        }
        let key = (self.machine != *machine).then_some(key);
        let plan = key.clone().map(|key| CopyPlan {
            from: self.machine.clone(),
            depot,
            patterns: patterns.clone(),
            key,
        });
        (Some(Copies { patterns, key }), plan)
    }

    pub(crate) fn remember(&mut self, cx: &mut Cx) -> Result<()> {
        if self.seq == Seq::default() { self.save(cx) } else { Ok(()) }
    }

    pub(crate) fn view(&self, machine: &MachineRecord) -> Repo {
        let Self { path, is_git, origin, setup, added, unconfined_checks, .. } = self.clone();
        let (id, name) = (self.id(), folder_name(&path).to_owned());
        Repo {
            id,
            name,
            machine: machine.name.clone(),
            path,
            is_git,
            origin,
            setup,
            added,
            unconfined_checks,
        }
    }

    fn is_called(&self, text: &str) -> bool {
        let text = ["id:", "name:", "path:"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text);
        text == self.id()
            || text == folder_name(&self.path)
            || as_git_spells(text).trim_end_matches('/') == self.path
            || Some(text) == self.origin.as_deref()
    }
}

/// Starts with a mark of the machine, so that an id says where it is with no record to look up.
pub(crate) fn id(machine: &MachineId, path: &str) -> String {
    format!("{}{:.8}", id_prefix(machine), digest(&[path]))
}

fn id_prefix(machine: &MachineId) -> String {
    format!("repo_{:.8}", digest(&[machine.as_str()]))
}

pub(crate) fn worktree_id(repo_id: &str, path: &str) -> String {
    format!("{repo_id}::{path}")
}

/// Whether `folder` of `machine` lies in the worktree with this id.
pub(crate) fn worktree_holds(id: &str, machine: &MachineId, folder: &str) -> bool {
    id.split_once("::").is_some_and(|(repo, path)| {
        repo.starts_with(&id_prefix(machine)) && !path.is_empty() && is_within(folder, path)
    })
}

pub(crate) fn reached(cx: &Cx, caller: &Caller) -> Result<Vec<MachineRecord>> {
    Ok(machines::all(cx)?.into_iter().filter(|machine| access::reaches(caller, machine)).collect())
}

/// The machine that the id of a repository or worktree belongs to, if the caller reaches it.
pub(crate) fn machine_of(cx: &Cx, caller: &Caller, id: &str) -> Result<Option<MachineRecord>> {
    let id = id.strip_prefix("id:").unwrap_or(id);
    Ok(reached(cx, caller)?.into_iter().find(|machine| id.starts_with(&id_prefix(&machine.id))))
}

pub(crate) fn on(cx: &Cx, machine: &MachineId) -> Result<Vec<RepoRecord>> {
    REPOS.within(machine).all(cx.tx)
}

pub(crate) fn at(cx: &Cx, machine: &MachineId, path: &str) -> Result<Option<RepoRecord>> {
    Ok(REPOS.within(machine).shared(cx.tx)?.iter().find(|repo| repo.path == path).cloned())
}

/// The repository from which a task was started.
pub(crate) fn of_task(cx: &Cx, task: &TaskId) -> Result<Option<RepoRecord>> {
    ORIGINS.get(cx.tx, task)?.map_or(Ok(None), |origin| at(cx, &origin.machine, &origin.repo))
}

/// A machine's checkout of the repository with this origin: the one added last.
pub(crate) fn matching(cx: &Cx, machine: &MachineId, origin: Option<&str>) -> Result<Option<RepoRecord>> {
    let is_same = |repo: &RepoRecord| repo.added && origin.is_some() && repo.origin.as_deref() == origin;
    Ok(on(cx, machine)?.into_iter().rfind(is_same))
}

/// A machine's checkout that was given to it from `repo`, or that `repo` was given from.
pub(crate) fn related(cx: &Cx, machine: &MachineId, repo: &RepoRecord) -> Result<Option<RepoRecord>> {
    let is_kin = |it: &RepoRecord| (it.given.is_some() || repo.given.is_some()) && it.kin() == repo.kin();
    Ok(on(cx, machine)?.into_iter().rfind(is_kin))
}

/// Records the checkout that a transfer has given to a machine, if it has.
pub(crate) fn receive(cx: &mut Cx, to: &Destination) -> Result<Option<RepoRecord>> {
    let Some(new_checkout) = to.new_checkout.clone() else { return Ok(None) };
    let (machine, path) = (to.machine.clone(), to.depot.folder.clone());
    let stored = at(cx, &machine, &path)?;
    let (seq, origin, setup, given) =
        (Seq::default(), new_checkout.origin, new_checkout.setup, Some(new_checkout.kin));
    let mut repo = stored.unwrap_or(RepoRecord {
        seq,
        machine,
        path,
        is_git: true,
        origin,
        setup,
        added: true,
        given,
        unconfined_checks: false,
        defaults: RepoDefaults::default(),
    });
    repo.remember(cx)?;
    Ok(Some(repo))
}

/// What `--repo` means on `machine`. Another machine's id means this one's checkout of that repository.
pub(crate) fn named(cx: &Cx, caller: &Caller, machine: &MachineRecord, text: &str) -> Result<RepoRecord> {
    let there = wsl_paths::path_on(cx, machine, text)?;
    let mut called: Vec<_> = on(cx, &machine.id)?.into_iter().filter(|repo| repo.is_called(&there)).collect();
    if called.len() > 1 {
        let paths: Vec<_> = called.iter().map(|repo| repo.path.as_str()).collect();
        return Err(Error::invalid(format!("--repo fits {}; give a path or an id", paths.join(" and "))));
    }
    if let Some(other) = machine_of(cx, caller, text)?.filter(|_| called.is_empty()) {
        let origin =
            on(cx, &other.id)?.into_iter().find(|repo| repo.is_called(text)).and_then(|it| it.origin);
        called.extend(matching(cx, &machine.id, origin.as_deref())?);
    }
    called.pop().ok_or_else(|| missing(machine, &format!("repository {:?}", clipped(text, 200))))
}

pub(crate) fn missing(machine: &MachineRecord, what: &str) -> Error {
    let name = &machine.name;
    Error::new(Code::RepoNotFound, format!("no {what} is known on {name}"))
        .next(format!("towline repo add PATH --on {name}"))
}
