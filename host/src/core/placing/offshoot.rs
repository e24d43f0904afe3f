//! A new worktree: its repository, its name, and the commits that must travel for it.

use towline_proto::calls::SetupChoice;
use towline_proto::git::{Checkout, NewWorktree, WORKTREES_FOLDER, folder_name};
use towline_proto::travel::{Depot, base_tasks};
use towline_proto::{Code, Error, Result};

use super::{Place, Search};
use crate::core::agents;
use crate::core::repos::{self, Offshoot, RepoRecord};
use crate::core::scope::Cx;
use crate::core::travel::{self, Destination, Gift, Journey, Leg, Purpose};

pub(in crate::core) struct New {
    pub(in crate::core) worktree: NewWorktree,
    pub(in crate::core) offshoot: Offshoot,
    /// For its base, unless its machine is to look that up. It may have no leg that can be brought.
    pub(in crate::core) journey: Option<Journey>,
}

impl Search<'_> {
    pub(super) fn new_worktree(&self, cx: &mut Cx, own: Option<Checkout>, is_child: bool) -> Result<Place> {
        let (mut repo, is_there) = self.repository(cx, own.as_ref())?;
        if !repo.is_git {
            let message = format!("{} is a plain folder, and only a git repository has worktrees", repo.path);
            return Err(
                Error::new(Code::RepoNotFound, message).next("Work in the folder itself, or give --repo")
            );
        }
        // A setup command such as `npm ci` runs what the repository's files say.
        if self.flags.setup == Some(SetupChoice::Run) && repo.setup.is_some() {
            agents::require_unrestricted(cx, self.caller, "run a setup command")?;
        }
        let legs = self.legs(cx, own.as_ref(), &repo)?;
        let awaits = legs.iter().any(|leg| leg.missed.is_none());
        if let Some(own) = own.as_ref().filter(|_| !is_there && !awaits) {
            let (base, name) = (self.flags.base.unwrap_or_default(), &self.machine.name);
            let message =
                format!("{} has no {base:.250} to start from, and {name} has no checkout of it", own.repo);
            return Err(Error::new(Code::RepoNotFound, message));
        }
        let path = if is_there { repo.path.clone() } else { String::new() };
        // With results to start from, the caller's worktree is only the way into the repository.
        let parent = own.filter(|own| (is_child || awaits) && self.is_here && own.repo == repo.path);
        let worktree = NewWorktree {
            from: parent.and_then(|own| own.current).map_or_else(|| path.clone(), |tree| tree.path),
            repo: path,
            name: self.flags.name.map_or_else(|| format!("work-{:06x}", cx.random() >> 104), String::from),
            base: self.flags.base.filter(|_| awaits || legs.is_empty()).map(String::from),
            setup: repo
                .setup
                .clone()
                .filter(|_| !self.guarded && self.flags.setup != Some(SetupChoice::Skip)),
            guarded: self.guarded,
            awaits,
        };
        worktree.validate()?;
        if is_there {
            repo.remember(cx)?;
        }
        // A checkout that was given is made again if it has been deleted.
        let gift = (!is_there || repo.given.is_some() && !self.is_here).then(|| Gift::of(&repo));
        let folder = if gift.is_some() { String::new() } else { worktree.from.clone() };
        let to = Destination {
            machine: self.machine.id.clone(),
            depot: Depot { folder, guarded: self.guarded },
            gift,
        };
        let journey = (!legs.is_empty()).then(|| Journey::new(to, legs, Purpose::Base));
        // No worktree can have this name, so a chat that never got its own is resumed nowhere else.
        let unmade = format!("~/{WORKTREES_FOLDER}/(never made)/-");
        let offshoot = Offshoot { repo_id: repo.id(), is_child, path: None };
        Ok(Place { new: Some(New { worktree, offshoot, journey }), ..self.at(Some(unmade)) })
    }

    /// The machine's checkout, or else the caller's for it to be given. The flag is true for the first.
    fn repository(&self, cx: &mut Cx, own: Option<&Checkout>) -> Result<(RepoRecord, bool)> {
        let own = match (&self.repo, own) {
            (Some(repo), _) => return Ok((repo.clone(), true)),
            (None, Some(own)) => own,
            (None, None) => return Err(repos::missing(&self.machine, "repository")),
        };
        match self.counterpart(cx, own)? {
            Some(repo) => Ok((repo, true)),
            // A whole repository goes only where somebody has said that code is to go.
            None if self.flags.base.is_some() && !self.guarded => {
                let mut giver = self.own_record(cx, own)?;
                giver.remember(cx)?;
                Ok((giver, false))
            }
            None => Err(self.no_counterpart(own)),
        }
    }

    /// What `--base-branch` names outside of `repo`. Any other name is looked up in that.
    fn legs(&self, cx: &Cx, own: Option<&Checkout>, repo: &RepoRecord) -> Result<Vec<Leg>> {
        let Some(base) = self.flags.base else { return Ok(Vec::new()) };
        if let Some(tasks) = base_tasks(base) {
            let mut legs = travel::results(cx, self.caller, &tasks)?;
            legs.iter_mut().try_for_each(|leg| leg.require_origin(cx, repo.origin.as_deref()))?;
            return Ok(legs);
        }
        let Some((own, commit)) = own.and_then(|own| Some((own, own.resolved.clone()?))) else {
            return Ok(Vec::new());
        };
        // `--repo` may name one that has nothing to do with the caller's folder.
        let record = self.own_record(cx, own)?;
        let is_namesake = (record.origin.is_none() || repo.origin.is_none())
            && folder_name(&record.path) == folder_name(&repo.path);
        let is_same = self.repo.is_none() || record.kin() == repo.kin() || is_namesake;
        Ok(Vec::from_iter(is_same.then(|| Leg::own(self.caller, &own.repo, base, commit))))
    }
}
