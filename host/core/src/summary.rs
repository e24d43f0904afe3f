//! Where a task stands, in the words of `ls`, and the command that is due.

use std::rc::Rc;

use crate::landing::{cleaning, dependencies, queue as landing_queue};
use crate::mail::questions;
use crate::prelude::*;
use crate::records::{accounts, dispatches, links, machines, moves};
use crate::scheduler::queue;
use crate::transfer::driver;
use crate::workers::reviews::{self, Unapproved};
use crate::workers::{budgets, moving, pauses};

/// A state, what is to be said of it, and the verb and words that follow the task's name in the next command.
type Standing = (TaskState, Option<String>, Option<(&'static str, &'static str)>);

const FOLLOW: Option<(&str, &str)> = Some(("logs", " --follow"));
const WAIT: Option<(&str, &str)> = Some(("wait", ""));
const RETRY: Option<(&str, &str)> = Some(("retry", ""));
const RESUME: Option<(&str, &str)> = Some(("resume", ""));
const ANSWER: Option<(&str, &str)> = Some(("answer", " TEXT"));

impl TaskRecord {
    pub(crate) fn summary(&self, cx: &Cx) -> Result<TaskSummary> {
        let (worker, landing) = (self.worker(cx)?, LANDINGS.get(cx.tx, &self.id)?);
        let (unapproved, is_pull) =
            (reviews::unapproved(cx, self)?, landing.as_ref().is_some_and(|it| it.options.pr));
        let reviewer = match &unapproved {
            Some(Unapproved::Underway(id)) => Some(TASKS.linked(cx.tx, id)?.summary(cx)?),
            _ => None,
        };
        let moved = match &worker {
            Some(worker) => moves::of(cx, worker)?.map(|it| moving::standing(cx, &it, worker)).transpose()?,
            None => None,
        };
        let (state, detail, next) = match (&landing, &self.fate) {
            _ if let Some((detail, _)) = &moved => (TaskState::Working, Some(detail.clone()), None),
            (None, Some(_)) if let Some(of) = &self.reviews => reviewed(cx, self, of)?,
            (None, Some(fate)) => finished(fate),
            _ if let Some(reviewer) = &reviewer => under_review(reviewer),
            _ if let Some(Unapproved::Undecided(why)) = &unapproved => {
                (TaskState::NeedsYou, Some(why.clone()), None)
            }
            (Some(landing), _)
                if landing.stage != LandingStage::Waiting || self.status == TaskStatus::Completed =>
            {
                on_its_way(cx, self, landing, worker.as_ref())?
            }
            _ => of_work(cx, self, worker.as_ref())?,
        };
        let merged = self.landed().and_then(|it| it.merged.as_ref());
        let pull_request =
            merged.map(|it| it.pull.clone()).or(landing.as_ref().and_then(|it| it.pull.as_ref()?.view()));
        let place = landing.as_ref().map(|it| QueuePlace { branch: it.to.branch.clone(), order: it.seq.0 });
        let held = match (landing.map(|it| it.stage), unapproved) {
            (_, Some(Unapproved::Undecided(_))) => Some(HoldReason::Review),
            (Some(LandingStage::Held(hold, _)), _) if reviewer.is_none() => Some(hold.reason),
            _ => None,
        };
        let verdict = match (
            &self.reviews,
            worker.as_ref().filter(|_| self.status == TaskStatus::Completed).and_then(|it| it.result()),
        ) {
            (Some(of), _) => of.verdict,
            (None, Some(result)) => {
                reviews::of(cx, &self.id)?.verdict_on(&result.commit).map(|it| it.verdict)
            }
            (None, None) => None,
        };
        let next = match (held, next) {
            _ if let Some((_, to)) = moved => Some(format!("move {} --to {to}", self.name())),
            (Some(_), _) | (_, Some(("land" | "retry", _))) if has_lost_its_machine(cx, worker.as_ref())? => {
                Some(format!("retry {} --fresh", self.name()))
            }
            (None, Some(("drop", _)))
                if self.status == TaskStatus::Pending
                    && let Some(dep) = awaited(cx, self)?.filter(|it| it.status == TaskStatus::Failed) =>
            {
                Some(format!("retry {}", dep.name()))
            }
            (Some(reason), _) => Some(landing_queue::remedy(self, reason, is_pull)),
            _ if let Some(reviewer) = reviewer.as_ref().filter(|it| it.state == TaskState::NeedsYou) => {
                reviewer.next.as_ref().and_then(|it| it.strip_prefix("towline ")).map(String::from)
            }
            (_, Some((verb, rest))) => Some(format!("{verb} {}{rest}", self.name())),
            (_, None) => cleaning::is_due(cx, self).then(|| "clean".into()),
        };
        let account = accounts::of_task(cx, &self.id)?;
        let start = worker.is_none().then(|| STARTS.get(cx.tx, &self.id)).transpose()?.flatten();
        let (machine, agent) = match (&worker, start) {
            (Some(worker), _) => {
                let own = ACTORS.get(cx.tx, &worker.assignee)?.and_then(|actor| Some(actor.agent?.name));
                (Some(worker.machine_name.clone()), own.or(worker.requested.agent.clone()))
            }
            (None, Some(mut start)) => (
                start.machines.pop().filter(|_| start.machines.is_empty()).map(|it| it.name),
                start.launching.call.agent,
            ),
            (None, None) => (None, None),
        };
        let launch =
            worker.as_ref().filter(|_| state == TaskState::Limited).map(|it| it.process(cx)).transpose()?;
        let lines = match worker.and_then(|it| it.evidence?.lines) {
            None if self.rounds > 0 => {
                dispatches::of_task(cx, &self.id)?.into_iter().rev().find_map(|it| it.evidence?.lines)
            }
            lines => lines,
        };
        let (added, removed) = lines.unwrap_or_default();
        Ok(TaskSummary {
            id: self.id.clone(),
            name: self.name().to_owned(),
            state,
            machine,
            agent,
            added,
            removed,
            tokens: account.spent.usage.tokens(),
            cost_usd: account.spent.usage.cost_usd,
            budget: account.budget(),
            until: launch.flatten().and_then(|it| it.pause()?.until()),
            next: next.map(|line| format!("towline {line}")),
            run_id: self.run.clone(),
            title: self.label.clone(),
            detail,
            held,
            reviewer: reviewer.map(|it| TaskName { id: it.id, name: it.name }),
            verdict,
            pull_request,
            landing: place,
            commit: merged.map(|it| it.commit.clone()).or(self.landed().map(|it| it.commit.to_string())),
            push_error: self.landed().and_then(|it| it.push_error.clone()),
        })
    }

    /// What it waits for a person to answer, prompts first.
    pub(crate) fn needs(&self, cx: &Cx, worker: Option<&DispatchRecord>) -> Result<Vec<Need>> {
        let need = |id: String, text, options| Need { task: self.named(), id, text, options, approval: None };
        let mut needs = Vec::new();
        if let Some(worker) = worker.filter(|it| it.is_active()) {
            for prompt in worker.process(cx)?.map(|it| it.prompts).unwrap_or_default() {
                let approval = ACTORS.get(cx.tx, &worker.assignee)?.map(|actor| prompt.view(&actor));
                let text = format!("It asks to use {}: {}", prompt.tool, prompt.detail);
                needs.push(Need { approval, ..need(prompt.public_id(), text, Vec::new()) });
            }
            for id in questions::asked_by(cx, &worker.assignee)? {
                let asked = questions::view(&MESSAGES.linked(cx.tx, &id)?, None);
                needs.push(need(id.to_string(), asked.question, asked.options));
            }
        }
        for id in self.pending_gates.iter().filter(|_| !self.is_settled()) {
            let gate = GATES.linked(cx.tx, id)?.gate;
            needs.push(need(
                id.to_string(),
                gate.question,
                serde_json::from_str(&gate.options).unwrap_or_default(),
            ));
        }
        Ok(needs)
    }
}

fn under_review(reviewer: &TaskSummary) -> Standing {
    let (name, agent) = (&reviewer.name, reviewer.agent.as_deref().unwrap_or_default());
    match reviewer.state {
        TaskState::NeedsYou => (TaskState::NeedsYou, Some(format!("Its reviewer {name} needs you")), None),
        TaskState::Working => {
            (TaskState::InReview, Some(format!("{agent} is reviewing it, as {name}")), WAIT)
        }
        state => (TaskState::InReview, Some(format!("Its reviewer {name} is {state}")), WAIT),
    }
}

/// For a reviewer's own task.
fn reviewed(cx: &Cx, task: &TaskRecord, of: &Reviewing) -> Result<Standing> {
    let said = RESULTS.get(cx.tx, &task.id)?.and_then(|it| it.parse::<Value>().ok()).unwrap_or_default();
    Ok(match of.verdict {
        Some(_) => {
            (TaskState::Done, said["body"].as_str().filter(|it| !it.is_empty()).map(String::from), None)
        }
        None => (
            TaskState::Dropped,
            Some(format!(
                "It gave no verdict: {}",
                said["body"].as_str().unwrap_or("none was awaited any more")
            )),
            None,
        ),
    })
}

fn finished(fate: &Fate) -> Standing {
    match &fate.landed {
        Some(Landed { on, merged: Some(MergedPull { pull, has_more, .. }), .. }) => {
            let rest = if *has_more { ", without its last round" } else { "" };
            (
                TaskState::Landed,
                Some(format!("Its pull request #{} was merged into {}{rest}", pull.number, on.branch)),
                None,
            )
        }
        Some(Landed { on, from, commit, .. }) if from == commit => {
            (TaskState::Landed, Some(format!("It changed nothing on {}", on.branch)), None)
        }
        Some(Landed { on, commit, .. }) => {
            (TaskState::Landed, Some(format!("It became {commit:.8} on {}", on.branch)), None)
        }
        None => (TaskState::Dropped, None, None),
    }
}

fn on_its_way(
    cx: &Cx,
    task: &TaskRecord,
    landing: &Landing,
    worker: Option<&DispatchRecord>,
) -> Result<Standing> {
    use LandingStage as S;
    let (branch, there) = (&landing.to.branch, worker.map(|it| it.machine_name.as_str()).unwrap_or_default());
    let first_line = |hold: &Hold| hold.message.lines().next().unwrap_or_default().to_owned();
    let awaited = landing.awaited(cx)?.filter(|_| landing.stage.is_in_queue());
    let detail = match &landing.stage {
        S::Held(hold, _) => return Ok((TaskState::NeedsYou, Some(hold.message.clone()), None)),
        S::Open if let Some((pull, record)) = landing.pull.as_ref().and_then(|it| Some((it.view()?, it))) => {
            let detail = record
                .error
                .as_ref()
                .map_or(pull.url, |why| format!("#{} cannot be read: {why}", pull.number));
            return Ok((TaskState::InReview, Some(detail), None));
        }
        S::Fetching(hold) if awaited.is_none() => first_line(hold),
        S::Updating(hold, ..) | S::Repairing(hold, _) if awaited.is_none() => {
            match of_work(cx, task, worker)? {
                // A worker that only stands still is asked again, or the task is held.
                stuck @ (TaskState::Limited, ..) | stuck @ (_, _, RESUME) => return Ok(stuck),
                stuck @ (TaskState::NeedsYou, ..)
                    if worker.is_some_and(|it| it.is_active() && !it.told_idle) =>
                {
                    return Ok(stuck);
                }
                _ => format!("{}. Its worker has it back", first_line(hold)),
            }
        }
        _ if let Some(machine) = awaited => {
            format!("Waiting for {}, which is not online", machines::name_of(cx, &machine)?)
        }
        S::Checking(merged) => format!("Checking {:.8} on {there}", merged.commit),
        S::Moving(merged) => format!("Moving {branch} to {:.8}", merged.commit),
        S::Publishing => "Pushing its pull request's branch".into(),
        S::Opening => match landing.pull.as_ref().and_then(|it| it.error.as_ref()) {
            Some(why) => format!("Trying again to open its pull request: {why}"),
            None => "Opening its pull request".into(),
        },
        S::Pushing(_) => format!("Pushing {branch}"),
        _ => match dependencies::unlanded(cx, task)?.first() {
            Some(dep) => format!("Waiting for {} to land", dep.name()),
            None => format!("In the queue for {branch}"),
        },
    };
    Ok((TaskState::Landing, Some(detail), WAIT))
}

fn of_work(cx: &Cx, task: &TaskRecord, worker: Option<&DispatchRecord>) -> Result<Standing> {
    use TaskState::*;
    if let Some(need) = task.needs(cx, worker)?.into_iter().next() {
        let next = if need.approval.is_some() { Some(("approve", "")) } else { ANSWER };
        return Ok((NeedsYou, Some(need.text), next));
    }
    let failure = || worker.and_then(|it| it.last_failure()).map(|why| format!("Its worker ended: {why}"));
    Ok(match (task.status, worker) {
        (TaskStatus::Dispatched, Some(worker)) => at_work(cx, worker)?,
        (TaskStatus::Completed, Some(worker)) if worker.result().is_some() => {
            let lost = worker.evidence.as_ref().and_then(Evidence::lost_work);
            (Done, lost.map(|files| format!("Its result lacks {files}")), Some(("land", "")))
        }
        (TaskStatus::Completed, _) => (Done, Some("It has no commit to land".into()), Some(("drop", ""))),
        (TaskStatus::Cancelled, _) => (Dropped, None, Some(("drop", ""))),
        (TaskStatus::Failed, Some(worker)) if let Some((_, report)) = worker.report() => {
            let said = MESSAGES
                .get(cx.tx, report)?
                .map(|it| format!("Its worker reported failure: {}", it.message.subject));
            (Failed, said.or_else(failure), RETRY)
        }
        (TaskStatus::Failed, _) => (Failed, failure(), RETRY),
        (TaskStatus::Blocked, _) => (NeedsYou, failure().or(Some("It was set aside".into())), RETRY),
        (TaskStatus::Pending, _) => waiting_for_others(cx, task)?,
        _ if let Some(why) = budgets::obstacle(cx, task)? => {
            (NeedsYou, Some(format!("It is not started: {why}")), RESUME)
        }
        _ => match queue::wait(cx, task)? {
            Some(wait) if wait.may_pass => (Queued, Some(format!("It {}", wait.what)), WAIT),
            Some(wait) => (Failed, Some(format!("It {}", wait.what)), RETRY),
            None if worker.is_some() => (Failed, failure(), RETRY),
            None => (NeedsYou, Some("Nobody has been asked to start it".into()), RETRY),
        },
    })
}

fn at_work(cx: &Cx, worker: &DispatchRecord) -> Result<Standing> {
    let launch = worker.process(cx)?;
    let cause = launch.as_ref().map(|launch| pauses::cause(cx, worker, launch)).transpose()?.flatten();
    let cause = cause.filter(|_| worker.checking_since.is_none()).map(|why| format!("It waits, since {why}"));
    let is_limited = launch.as_ref().and_then(LaunchRecord::pause).is_some_and(|pause| pause.is_limit());
    let is_idle = launch.as_ref().is_some_and(LaunchRecord::is_idle);
    let detail = match &worker.launch {
        _ if cause.is_some() && !is_limited => return Ok((TaskState::NeedsYou, cause, RESUME)),
        _ if !links::is_online(cx, &worker.machine) => Some(format!("{} is not online", worker.machine_name)),
        _ if cause.is_some() => return Ok((TaskState::Limited, cause, WAIT)),
        _ if worker.checking_since.is_some() => Some("Its check is running".into()),
        Some(launch) if worker.is_starting() => {
            driver::standing(cx, launch)?.or(Some("It is starting".into()))
        }
        _ if worker.told_error && is_idle => {
            return Ok((TaskState::NeedsYou, Some("Its provider gave an error".into()), RESUME));
        }
        _ if worker.told_idle && is_idle => {
            let why = "Its turn has ended with no report";
            return Ok((TaskState::NeedsYou, Some(why.into()), Some(("revise", " TEXT"))));
        }
        _ => worker.move_failure.as_ref().map(|failure| format!("It {}", one_line(failure, 500))),
    };
    Ok((TaskState::Working, detail, FOLLOW))
}

fn has_lost_its_machine(cx: &Cx, worker: Option<&DispatchRecord>) -> Result<bool> {
    worker.map_or(Ok(false), |worker| Ok(MACHINES.shared(cx.tx, &worker.machine)?.is_none()))
}

fn waiting_for_others(cx: &Cx, task: &TaskRecord) -> Result<Standing> {
    let Some(dep) = awaited(cx, task)? else { return Ok((TaskState::Queued, None, WAIT)) };
    let fate = match dep.status {
        TaskStatus::Failed => "has failed",
        TaskStatus::Cancelled => "was dropped",
        _ => return Ok((TaskState::Queued, Some(format!("It starts after {}", dep.name())), WAIT)),
    };
    Ok((TaskState::NeedsYou, Some(format!("It waits for {}, which {fate}", dep.name())), Some(("drop", ""))))
}

/// Of the tasks that it waits for, however far back, one that will not end by itself, or else the first.
fn awaited(cx: &Cx, task: &TaskRecord) -> Result<Option<Rc<TaskRecord>>> {
    /// Far enough for any plan that a person writes, and it bounds the cost of a listing.
    const MOST_READ: usize = 32;
    let most = MOST_READ.max(task.deps.len());
    let (mut ids, mut first) = (task.deps.clone(), None);
    for at in 0..most {
        let Some(dep) = ids.get(at).map(|id| TASKS.linked_shared(cx.tx, id)).transpose()? else { break };
        match dep.status {
            TaskStatus::Completed => {}
            TaskStatus::Failed | TaskStatus::Cancelled => return Ok(Some(dep)),
            _ => {
                ids.extend(dep.deps.iter().take(most - ids.len()).cloned());
                first.get_or_insert(dep);
            }
        }
    }
    Ok(first)
}
