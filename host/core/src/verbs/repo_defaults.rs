//! `repo set`.

use std::collections::BTreeSet;

use crate::auth::{Caller, access, agents};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::prelude::*;
use crate::records::{accounts, events};
use crate::transfer::repos;
use crate::work::names;
use crate::workers::budgets;
use crate::workers::placement::search;

const MOST_LISTED: usize = 100;

impl Flow for RepoSet {
    fn effect(&self) -> Effect {
        if self.body() == Self::default().body() { Effect::Read } else { Effect::Change }
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        if self.effect() == Effect::Change {
            access::require_at_keyboard(caller, "change a repository's defaults")?;
            validate(self, cx, caller)?;
        }
        if !matches!(wakeup, Wakeup::Answered(_)) {
            return search::ask_own(cx, caller, None);
        }
        let own = search::only(search::checkouts(wakeup)?)?;
        if !own.is_git {
            return Err(Error::new(Code::RepoNotFound, format!("{} is in no git repository", own.folder)));
        }
        let mut repo = RepoRecord::of(cx, &caller.machine.id, &own)?;
        if self.effect() == Effect::Change {
            change(self, cx, caller, &mut repo)?;
            change_budget(self, cx, caller)?;
        }
        let budget = RUN_BUDGETS.find(cx.tx, caller.project())?.unwrap_or_default();
        Ok(Step::Done(RepoSetReply { repo: repo.view(&caller.machine), defaults: repo.defaults, budget }))
    }
}

fn validate(call: &RepoSet, cx: &Cx, caller: &Caller) -> Result<()> {
    call.budget()?;
    limits::check("the --verify command", call.verify.as_deref().unwrap_or_default(), 4 * limits::SUBJECT)?;
    limits::check("the setup command", call.setup.as_deref().unwrap_or_default(), 16 * limits::SUBJECT)?;
    limits::check("the profile", call.permissions.as_deref().unwrap_or_default(), limits::SUBJECT)?;
    call.agent
        .as_ref()
        .filter(|it| !it.is_empty())
        .map(|agent| agents::as_configured(cx, agent))
        .transpose()?;
    call.reviewer
        .as_ref()
        .filter(|it| !it.trim().is_empty())
        .map_or(Ok(()), |it| crate::landing::reviewing::require_reviewer(cx, it))?;
    let (machines, patterns) =
        (call.run_on.as_deref().unwrap_or_default(), call.copy.as_deref().unwrap_or_default());
    if machines.len().max(patterns.len()) > MOST_LISTED {
        return Err(Error::invalid(format!("--run-on and --copy each take up to {MOST_LISTED} entries")));
    }
    machines.iter().try_for_each(|name| access::target(cx, caller, Some(name)).map(drop))?;
    let is_outside = |it: &&String| {
        it.starts_with(['/', '\\', '~']) || it.split(['/', '\\']).any(|part| ["..", ".git"].contains(&part))
    };
    match patterns.iter().find(|it| {
        is_outside(it) || it.is_empty() || it.len() > limits::SUBJECT || it.contains(char::is_control)
    }) {
        Some(bad) => Err(Error::invalid(format!(
            "--copy takes paths from the top of the repository, not {:?}",
            clipped(bad, 80)
        ))),
        None => Ok(()),
    }
}

fn change(call: &RepoSet, cx: &mut Cx, caller: &Caller, repo: &mut RepoRecord) -> Result<()> {
    let set = |old: &mut Option<String>, new: &Option<String>| {
        *old = new.clone().or(old.take()).filter(|it| !it.trim().is_empty())
    };
    let (defaults, earlier_setup) = (&mut repo.defaults, repo.setup.clone());
    set(&mut defaults.verify, &call.verify);
    set(&mut defaults.agent, &call.agent);
    set(&mut defaults.permissions, &call.permissions);
    set(&mut defaults.reviewer, &call.reviewer);
    set(&mut repo.setup, &call.setup);
    for (old, new) in [(&mut defaults.run_on, &call.run_on), (&mut defaults.copy, &call.copy)] {
        new.iter().for_each(|list| old.clone_from(&list.0));
    }
    defaults.landed_by = call.landed_by.unwrap_or(defaults.landed_by);
    defaults.approved.retain(|_| !call.forget_approvals);
    repo.update(cx)?;

    // Its checkouts on the caller's other machines follow, unless one has a command of its own.
    for machine in repos::reached(cx, caller)?.into_iter().filter(|_| repo.setup != earlier_setup) {
        let is_own =
            machine.id != repo.machine && access::acts_for(caller, &machine.member) && machine.accepts_work();
        let found = [
            repos::matching(cx, &machine.id, repo.origin.as_deref())?,
            repos::related(cx, &machine.id, repo)?,
        ];
        for other in found.into_iter().flatten().filter(|it| is_own && it.setup == earlier_setup) {
            RepoRecord { setup: repo.setup.clone(), ..other }.update(cx)?;
        }
    }
    events::log(cx, caller, EventKind::RepoSet, None, json!({"repoId": repo.id()}))
}

/// It holds for the runs that are under way too.
fn change_budget(call: &RepoSet, cx: &mut Cx, caller: &Caller) -> Result<()> {
    let given = call.budget()?;
    let Some(project) = caller.project().filter(|_| call.no_budget || !given.is_empty()) else {
        return Ok(());
    };
    let kept = RUN_BUDGETS.get(cx.tx, &project)?.filter(|_| !call.no_budget).unwrap_or_default();
    RUN_BUDGETS.put(cx.tx, &project, &given.or(kept));
    let open = TASKS.listed(cx.tx, names::list_of(caller, Phase::Open))?;
    for id in BTreeSet::from_iter(open.into_iter().map(|task| task.run)) {
        if RUNS.linked(cx.tx, &id)?.project.as_ref() == Some(&project) {
            budgets::set_for_run(cx, caller, &id, &accounts::of_run(cx, &id)?)?;
        }
    }
    Ok(())
}
