//! `answer`, `approve` and `deny`.

use super::{chats, picking};
use crate::auth::{Caller, access};
use crate::calls::Rule;
use crate::prelude::*;
use crate::transfer::repos;

/// The task, and the first thing of this kind that it waits at, which must be `id` if that is given.
fn open_need(
    cx: &Cx,
    caller: &Caller,
    name: Option<&str>,
    is_prompt: bool,
    id: Option<&str>,
) -> Result<(TaskRecord, Need)> {
    let first = |task: &TaskRecord| {
        let mut needs = task.needs(cx, task.worker(cx)?.as_ref())?.into_iter();
        Result::Ok(needs.find(|it| it.approval.is_some() == is_prompt && id.is_none_or(|id| id == it.id)))
    };
    let (what, code) = match is_prompt {
        true => ("asks for permission", Code::ApprovalNotFound),
        false => ("has an open question or gate", Code::InvalidTransition),
    };
    let task = picking::pick(cx, caller, name, what, |task| Ok(first(task)?.is_some()))?;
    access::require_share(caller, &RUNS.linked(cx.tx, &task.run)?, RunRole::Answer)?;
    let none = || Error::new(code, format!("{} waits at no such thing now", task.name())).next("towline ls");
    let need = first(&task)?.ok_or_else(none)?;
    Ok((task, need))
}

impl Rule for AnswerTask {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<AnswerReply> {
        let (name, text) = picking::task_and_text(cx, caller, &self.task, &self.text)?;
        let (_, Need { task, id, text: question, .. }) =
            open_need(cx, caller, name, false, self.id.as_deref())?;
        match id.starts_with(GateId::PREFIX) {
            true => {
                drop(GateResolve { id: id.as_str().into(), resolution: text.to_owned() }.apply(cx, caller)?)
            }
            false => drop(
                Reply { id: id.as_str().into(), body: text.to_owned(), ..Reply::default() }
                    .apply(cx, caller)?,
            ),
        }
        Ok(AnswerReply { task, id, question })
    }
}

fn decide(
    cx: &mut Cx,
    caller: &Caller,
    need: Need,
    allow: bool,
    reason: Option<String>,
) -> Result<PermissionReply> {
    let address = need.approval.map(|it| it.address).unwrap_or_default();
    let DecisionReply { approval, allowed } =
        chats::decide(cx, caller, &address, Some(&need.id), allow, reason)?;
    Ok(PermissionReply { task: need.task, approval, allowed })
}

impl Rule for Approve {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<PermissionReply> {
        const MOST: usize = 200;
        let (task, need) = open_need(cx, caller, self.task.as_deref(), true, self.approval.as_deref())?;
        let reply = decide(cx, caller, need, true, None)?;
        if !self.always {
            return Ok(reply);
        }
        access::require_at_keyboard(caller, "allow something for good")?;
        let unknown = || {
            Error::new(
                Code::RepoNotFound,
                format!("{} has no worktree of a repository to remember this for", task.name()),
            )
        };
        let mut repo = repos::of_task(cx, &task.id)?.ok_or_else(unknown)?;
        let owner = MACHINES.linked(cx.tx, &repo.machine)?;
        if owner.id != caller.machine.id && !access::acts_for(caller, &owner.member) {
            return Err(Error::forbidden(
                "only the owner of its repository may allow something there for good",
            ));
        }
        let Approval { tool, detail, .. } = reply.approval.clone();
        limits::check("what --always remembers", &detail, 4 * limits::SUBJECT)?;
        if detail.trim().is_empty() || repo.defaults.approved.len() >= MOST {
            let why = format!("--always takes a prompt that says what it is for, and remembers up to {MOST}");
            return Err(Error::invalid(why).next("Leave it out, or: towline repo set --forget-approvals"));
        }
        let approved = Approved { tool, detail };
        repo.defaults.approved.retain(|earlier| *earlier != approved);
        repo.defaults.approved.push(approved);
        repo.update(cx).map(|()| reply)
    }
}

impl Rule for Deny {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<PermissionReply> {
        let (_, need) = open_need(cx, caller, self.task.as_deref(), true, self.approval.as_deref())?;
        decide(cx, caller, need, false, self.reason.clone())
    }
}
