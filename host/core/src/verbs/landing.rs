//! `land`. It only puts tasks in their queues, and its caller follows them with `wait`.

use std::collections::BTreeMap;

use towline_proto::git::Checkout;

use super::picking;
use crate::auth::{Caller, access, lookup};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::landing::{dependencies, queue};
use crate::prelude::*;
use crate::work::names;
use crate::workers::environments;
use crate::workers::placement::search;
use crate::workers::recorded::Variables;

impl Flow for Land {
    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let own = matches!(wakeup, Wakeup::Answered(_))
            .then(|| search::only(search::checkouts(wakeup)?))
            .transpose()?;
        if self.pr && self.push {
            return Err(Error::invalid("--pr leaves your branch alone, so it takes no --push"));
        }
        let named = chosen(self, cx, caller)?;
        match (&self.commit, &named[..]) {
            (Some(meant), [task]) => super::reviews::require_result(cx, task, meant)?,
            (Some(_), _) => return Err(Error::invalid("--commit takes one task")),
            (None, _) => {}
        }
        let (mut reply, mut all) = (LandReply::default(), BTreeMap::new());
        // Dependencies come along. None was named, so nobody has accepted a change to the check in one.
        let mut next = Vec::from_iter(named.into_iter().map(|task| (task, !self.all)));
        while let Some((task, is_named)) = next.pop() {
            if !all.contains_key(&task.seq) && task.landed().is_none() && task.result(cx)?.is_some() {
                let deps = dependencies::unlanded(cx, &task)?
                    .into_iter()
                    .filter(|it| it.status == TaskStatus::Completed);
                for dep in deps {
                    next.extend((!is_for_pull(cx, &dep)?).then_some((dep, false)));
                }
            }
            all.entry(task.seq).or_insert((task, false)).1 |= is_named;
        }

        let mut needs_values = Vec::new();
        for (task, is_named) in all.values() {
            lookup::steered_run(cx, caller, task)?;
            let stage = LANDINGS.get(cx.tx, &task.id)?.map(|it| it.stage);
            let (result, is_repair) = (task.result(cx)?, matches!(stage, Some(LandingStage::Repairing(..))));
            if let Some(Landed { from, commit, .. }) =
                task.landed().filter(|it| it.from != it.commit && it.merged.is_none())
            {
                let message = format!(
                    "{} had landed before, and lands only once. If you have undone that: git cherry-pick {from:.12}..{commit:.12}",
                    task.name()
                );
                reply.warnings.push(Warning { code: "landed_before".into(), message });
            }
            if task.fate.is_some() || result.is_none() && !is_repair {
                reply.add(task.summary(cx)?, matches!(stage, Some(LandingStage::Pushing(_))));
                continue;
            }
            let origin = match (ORIGINS.get(cx.tx, &task.id)?, &own) {
                (Some(origin), _) => origin,
                (None, None) => return search::ask_own(cx, caller, None),
                (None, Some(own)) => callers_own(cx, caller, task, own)?,
            };
            let options = LandingOptions {
                keep_commits: self.keep_commits,
                no_repair: self.no_repair,
                push: self.push,
                pr: self.pr,
                is_standing: false,
                accepted: result.filter(|_| *is_named && access::is_at_keyboard(caller)).map(|it| it.commit),
            };
            queue::ask(cx, caller, task, queue::target(task, origin, self.into.as_deref())?, options)?;
            reply.warnings.extend(
                task.worker(cx)?
                    .and_then(|it| it.evidence)
                    .iter()
                    .flat_map(|it| warnings(task, it, *is_named)),
            );
            reply.landing.push(task.named());
            needs_values.push(&task.id);
        }
        environments::decline(cx, caller)?;
        if !self.env.is_empty() {
            access::require_at_keyboard(caller, "give a check its variables")?;
            limits::check("the environment", &self.env.concat(), limits::BODY)?;
            needs_values.into_iter().for_each(|task| cx.memory_mut::<Variables>().add(task, &self.env));
        }
        Ok(Step::Done(reply))
    }
}

fn is_for_pull(cx: &Cx, task: &TaskRecord) -> Result<bool> {
    Ok(LANDINGS.get(cx.tx, &task.id)?.is_some_and(|it| it.options.pr))
}

fn chosen(call: &Land, cx: &Cx, caller: &Caller) -> Result<Vec<TaskRecord>> {
    let is_done = |task: &TaskRecord| {
        let is_repair =
            LANDINGS.get(cx.tx, &task.id)?.is_some_and(|it| matches!(it.stage, LandingStage::Repairing(..)));
        let is_meant = call.pr || !is_for_pull(cx, task)?;
        Ok(is_meant
            && (is_repair || task.result(cx)?.is_some())
            && lookup::steered_run(cx, caller, task).is_ok())
    };
    match (call.all, &call.tasks[..]) {
        (true, [_, ..]) => Err(Error::invalid("give tasks or --all, not both")),
        (true, []) if caller.project().is_none() => Err(Error::new(
            Code::RepoNotFound,
            "--all means this repository's tasks, and this is no repository",
        )),
        (true, []) => {
            let open = names::listed(cx, caller, Phase::Open)?.into_iter();
            open.filter_map(|task| is_done(&task).map(|it| it.then_some(task)).transpose()).collect()
        }
        (false, []) => Ok(vec![picking::pick(cx, caller, None, "is done", is_done)?]),
        (false, tasks) if tasks.len() > limits::DEPENDENCIES => {
            Err(Error::invalid(format!("land takes up to {} tasks", limits::DEPENDENCIES)))
        }
        (false, tasks) => tasks.iter().map(|text| names::find(cx, caller, text)).collect(),
    }
}

/// For a task of which it is not known where it was started from: the branch that the caller is on.
fn callers_own(cx: &Cx, caller: &Caller, task: &TaskRecord, own: &Checkout) -> Result<TaskOrigin> {
    let is_elsewhere =
        caller.project().as_ref() != Some(&task.project) && RUNS.linked(cx.tx, &task.run)?.project.is_some();
    if !own.is_git || is_elsewhere {
        return Err(Error::new(
            Code::RepoNotFound,
            format!("run this in the repository that {} was started from", task.name()),
        ));
    }
    let branch = own.current.as_ref().and_then(|tree| tree.branch.clone());
    Ok(TaskOrigin { machine: caller.machine.id.clone(), repo: own.repo.clone(), branch, after: Vec::new() })
}

fn warnings(task: &TaskRecord, evidence: &Evidence, is_named: bool) -> Vec<Warning> {
    let name = task.name();
    let lost = evidence.lost_work().map(|files| ("files_left_out", format!("{name} lands without {files}")));
    let scripts = evidence
        .check
        .as_ref()
        .map(|it| it.changed_scripts.join(", "))
        .filter(|it| is_named && !it.is_empty());
    let changed = scripts.map(|files| {
        ("check_changed", format!("the worker of {name} changed {files}, which its check names"))
    });
    lost.into_iter().chain(changed).map(|(code, message)| Warning { code: code.into(), message }).collect()
}
