//! `revise`, `retry` and `drop`.

use towline_proto::List;

use super::assigning::usual_permissions;
use super::starting::{await_start, earlier_try};
use super::{picking, steering};
use crate::auth::{Caller, access, agents};
use crate::calls::{Flow, Next, Rule, Wakeup};
use crate::landing::queue as landing_queue;
use crate::prelude::*;
use crate::records::dispatches;
use crate::scheduler::again;
use crate::transfer::repos;
use crate::workers::{environments, fallback, workplace};

impl Flow for Revise {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if let Some(step) = earlier_try(cx, caller, progress, &wakeup, None)? {
            return Ok(step);
        }
        let (name, text) = picking::task_and_text(cx, caller, &self.task, &self.text)?;
        let task = picking::pick_started(cx, caller, name)?;
        again::require_changeable(cx, caller, &task)?;
        again::add_feedback(cx, &task, text.to_owned(), false)?;
        let mut warnings = Vec::new();
        match task.worker(cx)? {
            Some(worker) if worker.is_active() => warnings.push(tell(cx, caller, &task, &worker, text)?),
            // It is in the brief of the start that is still to come.
            _ if task.summary(cx)?.state == TaskState::Queued || task.dispatch.is_none() => {}
            _ => {
                landing_queue::withdraw(cx, &task.id)?;
                let how = again::settings(cx, caller, &task, Again::Conversation)?;
                again::start(cx, caller, &task.id, how, &self.env)?;
            }
        }
        environments::decline(cx, caller)?;
        await_start(cx, &task.id, warnings, false, None)
    }
}

/// A worker that has not reported gets it as a steer, within the round that it is in.
fn tell(
    cx: &mut Cx,
    caller: &Caller,
    task: &TaskRecord,
    worker: &DispatchRecord,
    text: &str,
) -> Result<Warning> {
    if let Some(actor) = ACTORS.get(cx.tx, &worker.assignee)? {
        agents::require_may_instruct(cx, caller, &actor)?;
        steering::send(cx, caller, &actor, "A change to your task. Make it, and then report", text)?;
    }
    let message =
        format!("{} has not reported, so it gets this as a steer in the round that it is in", task.name());
    Ok(Warning { code: "same_round".into(), message })
}

impl Flow for Retry {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if let Some(step) = earlier_try(cx, caller, progress, &wakeup, None)? {
            return Ok(step);
        }
        let has_stopped = |task: &TaskRecord| {
            let TaskSummary { state, next, .. } = task.summary(cx)?;
            Ok(state == TaskState::Failed || next.is_some_and(|it| it.starts_with("towline retry ")))
        };
        let task = picking::pick(cx, caller, self.task.as_deref(), "has failed or was stopped", has_stopped)?;
        again::require_changeable(cx, caller, &task)?;
        let is_changed = self.fresh || self.agent.is_some() || self.on.is_some();
        if !is_changed && matches!(task.summary(cx)?.state, TaskState::Working | TaskState::Limited) {
            return Err(Error::new(Code::ActorBusy, format!("{} is still at work", task.name()))
                .next("To start it again all the same, add --fresh, --agent or --on"));
        }
        let mut how =
            again::settings(cx, caller, &task, if self.fresh { Again::Fresh } else { Again::Work })?;
        (how.call.on, how.agents) = (self.on.clone().or(how.call.on), AgentOrder::default());
        if let Some(agent) = self.agent.as_ref().filter(|agent| how.call.agent.as_ref() != Some(agent)) {
            let defaults = repos::of_task(cx, &task.id)?.map(|repo| repo.defaults).unwrap_or_default();
            let usual = usual_permissions(cx, agent, &defaults).filter(|_| access::is_at_keyboard(caller));
            let call = how.call;
            // Only the built-in profiles mean the same to another agent, and not every agent has them.
            let kept = call
                .permissions
                .clone()
                .filter(|it| usual.is_some() && ["ask", "edit", "auto"].contains(&it.as_str()));
            let permissions = kept.or(usual.filter(|_| call.agent.is_none() || call.permissions.is_some()));
            let (agent, command) = (Some(agent.clone()), Vec::new());
            how.call = WorkerStart {
                agent,
                command,
                permissions,
                model: None,
                effort: None,
                mode: None,
                report_exit: false,
                ..call
            };
            let fallbacks = how.call.fallback.take().map(|list| list.0).unwrap_or_default();
            let fits = |name: &String| {
                let alone = WorkerStart { fallback: Some(List(vec![name.clone()])), ..how.call.clone() };
                fallback::admit(cx, caller, &alone).is_ok()
            };
            how.call.fallback = Some(List(fallbacks.into_iter().filter(fits).collect()));
        }
        let stays = workplace::latest(cx, &task.id)?.is_some_and(|it| !it.is_removed)
            && !self.fresh
            && self.on.is_none();
        if how.own.is_none() && !stays {
            let mut checkouts = Checkouts::recall(progress, wakeup);
            let bare =
                WorkerStart { env: Vec::new(), verify: None, verify_timeout_ms: None, ..how.call.clone() };
            if let Some(asking) = checkouts.ask_for(cx, caller, &bare)? {
                return Ok(asking);
            }
            how.own = checkouts.own_for(&bare);
            if how.own.is_some() && caller.project().as_ref() != Some(&task.project) {
                return Err(Error::new(
                    Code::RepoNotFound,
                    format!("run this in the repository that {} was started from", task.name()),
                ));
            }
        }
        landing_queue::withdraw(cx, &task.id)?;
        again::start(cx, caller, &task.id, how, &self.env)?;
        environments::decline(cx, caller)?;
        await_start(cx, &task.id, Vec::new(), false, None)
    }
}

impl Rule for DropTask {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<DropReply> {
        let task = picking::pick(cx, caller, self.task.as_deref(), "is open", |_| Ok(true))?;
        again::require_changeable(cx, caller, &task)?;
        if task.fate.is_none() {
            let cancelled = Move::Settled(TaskStatus::Cancelled);
            dispatches::of_task(cx, &task.id)?
                .pop()
                .map_or(Ok(()), |mut last| last.dismiss(cx, caller, cancelled))?;
            landing_queue::drop_task(cx, caller, &task.id)?;
        }
        Ok(DropReply { task: task.named() })
    }
}
