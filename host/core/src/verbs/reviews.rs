//! `review` and `verdict`.

use towline_proto::agents::REVIEW_PROFILE;
use towline_proto::work::{Answer, Query};

use super::picking;
use crate::auth::{Caller, access, agents};
use crate::calls::{Flow, Next, Rule, Step, Wakeup};
use crate::landing::reviewing;
use crate::prelude::*;
use crate::records::{dispatches, links};
use crate::scheduler::again;
use crate::work::names;
use crate::workers::environments;
use crate::workers::reviews::{self, Unapproved};

fn result_of(cx: &Cx, task: &TaskRecord) -> Result<RoundResult> {
    let none = || {
        Error::new(Code::InvalidTransition, format!("{} has no result to review", task.name()))
            .next("towline ls")
    };
    task.result(cx)?.filter(|_| task.fate.is_none()).ok_or_else(none)
}

impl Flow for Review {
    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let task =
            picking::pick(cx, caller, self.task.as_deref(), "is done", |it| Ok(it.result(cx)?.is_some()))?;
        again::require_changeable(cx, caller, &task)?.require_open()?;
        let (result, review) = (result_of(cx, &task)?, reviews::of(cx, &task.id)?);
        if result.base.as_ref() == Some(&result.commit) {
            return Err(Error::new(Code::InvalidTransition, format!("{} has changed nothing", task.name())));
        }
        let usual = review.agent.clone().or(reviews::usual_agent(cx, &task.id)?);
        let agent = match self.agent.clone().or(usual.clone()) {
            Some(agent) => agent,
            None if matches!(wakeup, Wakeup::Answered(_)) => {
                let installed = wakeup
                    .answer(|it| if let Answer::Installed { agents } = it { Some(agents) } else { None })?;
                choose(cx, &task, installed)?
            }
            None => {
                links::require(cx, &result.machine)?;
                let agents =
                    agents::to_examine(cx, &MACHINES.linked(cx.tx, &result.machine)?).unwrap_or_default();
                let environment = environments::given(cx, caller, &result.machine)?;
                return Ok(Step::ask(result.machine, Query::Installed { agents, environment }));
            }
        };
        let mut reply = ReviewReply {
            task: task.named(),
            commit: result.commit.to_string(),
            verdict: None,
            reviewer: None,
            detail: None,
        };
        let is_usual = usual.as_ref() == Some(&agent);
        match (reviews::unapproved(cx, &task)?, review.verdict_on(&result.commit)) {
            (Some(Unapproved::Underway(id)), _) if is_usual => {
                reply.reviewer = Some(TASKS.linked(cx.tx, &id)?.named())
            }
            (None, Some(given)) if is_usual && given.by == agent => {
                (reply.verdict, reply.detail) = (Some(given.verdict), Some(given.text.clone()))
            }
            (standing, _) => {
                let overrules =
                    usual.is_some() && !is_usual || matches!(standing, Some(Unapproved::Undecided(_)));
                if overrules {
                    access::require_at_keyboard(
                        caller,
                        "change a task's reviewer, or have it reviewed again",
                    )?;
                }
                reviewing::dismiss(cx, &task)?;
                let mut review = reviews::of(cx, &task.id)?;
                review
                    .latest
                    .take_if(|it| it.commit == result.commit && it.verdict == ReviewVerdict::Approve);
                review.refusals *= u32::from(!overrules);
                review.save(cx, &task)?;
                reply.reviewer = Some(reviewing::start(cx, caller, &task, &agent)?.named());
            }
        }
        environments::decline(cx, caller)?;
        Ok(Step::Done(reply))
    }
}

/// Another provider's model is likelier to see what the author's missed.
fn choose(cx: &Cx, task: &TaskRecord, installed: Vec<String>) -> Result<String> {
    let author = task.summary(cx)?.agent.and_then(|name| agents::protocol(cx, &name));
    let able = installed.into_iter().filter(|name| reviewing::can_review(cx, name));
    able.min_by_key(|name| (agents::protocol(cx, name) == author, name == "gemini")).ok_or_else(|| {
        Error::new(Code::AgentNotFound, "no agent that can review is installed on its machine")
            .next("Install Claude Code, Codex or Gemini there")
    })
}

impl Rule for GiveVerdict {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<ReviewReply> {
        self.validate()?;
        let own = caller.dispatch(cx)?;
        let reviewing = TASKS.find(cx.tx, own.as_ref().map(|it| &it.task))?.and_then(|it| it.reviews);
        let (task, by, reviewer) = match (reviewing.zip(own), &self.task) {
            (Some((of, dispatch)), _) => {
                let task = TASKS.linked(cx.tx, &of.task)?;
                let is_awaited =
                    reviews::unapproved(cx, &task)? == Some(Unapproved::Underway(dispatch.task.clone()));
                if !is_awaited || !dispatch.is_active() {
                    return Err(Error::new(
                        Code::InactiveDispatch,
                        "this review is over, so its verdict no longer counts",
                    )
                    .next("End your turn"));
                }
                // A coordinator could give the reviewer's task to any worker.
                let LaunchSettings { agent, permissions, .. } = &dispatch.requested;
                if agent.as_ref() != Some(&of.agent) || permissions.as_deref() != Some(REVIEW_PROFILE) {
                    return Err(Error::forbidden(format!(
                        "only the {} that was started for this review gives its verdict",
                        of.agent
                    )));
                }
                (task, of.agent, Some(dispatch))
            }
            (None, name) => {
                access::require_at_keyboard(caller, "give a verdict without being the reviewer")?;
                let name = name.as_deref().ok_or_else(|| Error::invalid("name the task with --task"))?;
                let task = names::find(cx, caller, name)?;
                again::require_changeable(cx, caller, &task)?;
                (task, caller.address.clone(), None)
            }
        };
        if dispatches::of_task(cx, &task.id)?.iter().any(|it| it.assignee == caller.id) {
            return Err(Error::forbidden(format!(
                "{} has worked on {}, and so cannot judge it",
                caller.address,
                task.name()
            )));
        }
        let (commit, text) = (result_of(cx, &task)?.commit, self.text()?);
        self.commit.iter().try_for_each(|meant| require_result(cx, &task, meant))?;
        let verdict = self.verdict.unwrap_or(ReviewVerdict::Changes);
        let reply = ReviewReply {
            task: task.named(),
            commit: commit.to_string(),
            verdict: Some(verdict),
            reviewer: None,
            detail: None,
        };
        reviewing::conclude(cx, caller, &task, VerdictRecord { commit, verdict, by, text }, reviewer)?;
        environments::decline(cx, caller)?;
        Ok(reply)
    }
}

/// Refuses unless the task's result is the commit whose id starts with `meant`.
pub(super) fn require_result(cx: &Cx, task: &TaskRecord, meant: &str) -> Result<()> {
    let commit = result_of(cx, task)?.commit;
    if meant.len() >= 4 && commit.as_str().starts_with(&meant.to_lowercase()) {
        return Ok(());
    }
    let message = format!("the result of {} is {commit:.12}, and not {meant:.64}", task.name());
    Err(Error::new(Code::InvalidTransition, message).next(format!("towline diff {}", task.name())))
}
