//! Starting a reviewer, and what follows from its verdict or its end. Each review is a task of its own, in a new
//! worktree of the result, so caps, quotas and a run's budget hold for it.

use std::fmt::Write;

use towline_proto::agents::REVIEW_PROFILE;
use towline_proto::block_quote;
use towline_proto::work::Change;

use crate::auth::{Caller, agents, lookup};
use crate::mail::{Draft, Notice, messages, recipients};
use crate::prelude::*;
use crate::records::{events, machines};
use crate::scheduler::{again, queue};
use crate::transfer::repos;
use crate::work::task_graph;
use crate::workers::reviews::{self, MOST_ROUNDS, Unapproved};
use crate::workers::{budgets, launching, recorded};

/// Of each part of a reviewer's brief.
const LONGEST: usize = 100_000;

pub(crate) fn can_review(cx: &Cx, agent: &str) -> bool {
    agents::has_modes(cx, agent)
        || cx.host.config.agents.get(agent).is_some_and(|it| it.profiles.contains_key(REVIEW_PROFILE))
}

pub(crate) fn require_reviewer(cx: &Cx, agent: &str) -> Result<()> {
    agents::as_configured(cx, agent)?;
    let unfit = || {
        Error::invalid(format!("{agent} cannot review, since Towline does not know how to keep it from writing"))
            .next(format!("Name claude, codex or gemini, or define [agents.{agent}.profiles.{REVIEW_PROFILE}] in config.toml"))
    };
    can_review(cx, agent).then_some(()).ok_or_else(unfit)
}

/// Something has happened to a task, which may be a reviewer's.
pub(super) fn follow(cx: &mut Cx, id: &TaskId) -> Result<()> {
    let Some(moved) = TASKS.get(cx.tx, id)? else { return Ok(()) };
    let task = if let Some(of) = &moved.reviews { TASKS.get(cx.tx, &of.task)? } else { Some(moved) };
    let Some(task) = task else { return Ok(()) };
    let standing = reviews::unapproved(cx, &task)?;
    if let Some(reviewer) = TASKS.find(cx.tx, reviews::of(cx, &task.id)?.reviewer)? {
        return match ending(cx, &reviewer)? {
            _ if standing != Some(Unapproved::Underway(reviewer.id.clone())) => dismiss(cx, &task),
            Some(why) => {
                RESULTS.put(cx.tx, &reviewer.id, &json!({"body": one_line(&why, 2000)}).to_string());
                dismiss(cx, &task)?;
                give_up(cx, &task, format!("Its reviewer gave no verdict: {why}"))
            }
            None => Ok(()),
        };
    }
    let Some(Unapproved::Due(agent)) = standing else { return Ok(()) };
    // A task that was started by hand has nobody on record until it is asked to land.
    let landers = LANDINGS.get(cx.tx, &task.id)?.map(|it| it.asker);
    let Some(asker) = landers.or(STARTS.get(cx.tx, &task.id)?.map(|it| it.asker)) else { return Ok(()) };
    cx.keep();
    let Err(error) = asker.recall(cx).and_then(|caller| start(cx, &caller, &task, &agent)) else {
        return Ok(());
    };
    cx.discard();
    give_up(cx, &task, format!("Its reviewer cannot start: {}", error.message))
}

/// Why no verdict will come from it.
fn ending(cx: &Cx, reviewer: &TaskRecord) -> Result<Option<String>> {
    let worker = reviewer.worker(cx)?;
    let failure = worker.as_ref().and_then(|it| it.last_failure()).map(String::from);
    Ok(match reviewer.status {
        _ if reviewer.phase != Phase::Open && !reviewer.is_settled() => Some("its run was closed".into()),
        TaskStatus::Dispatched => worker.filter(|it| it.told_idle).map(|_| "its turn has ended".into()),
        TaskStatus::Ready if budgets::obstacle(cx, reviewer)?.is_some() => None,
        TaskStatus::Ready => {
            queue::wait(cx, reviewer)?.filter(|it| !it.may_pass).map(|it| format!("it {}", it.what))
        }
        _ => failure.or(Some("it has ended".into())),
    })
}

/// Ends the task's reviewer, if one is at work.
pub(crate) fn dismiss(cx: &mut Cx, task: &TaskRecord) -> Result<()> {
    let mut review = reviews::of(cx, &task.id)?;
    let Some(id) = review.reviewer.take() else { return Ok(()) };
    if let Some(reviewer) = TASKS.get(cx.tx, &id)? {
        reviewer
            .worker(cx)?
            .map_or(Ok(()), |mut worker| worker.cancel(cx, "its verdict is no longer awaited"))?;
        finish(cx, &id, None)?;
    }
    review.save(cx, task)
}

/// Leaves a reviewer's task for `clean`.
fn finish(cx: &mut Cx, id: &TaskId, verdict: Option<ReviewVerdict>) -> Result<()> {
    let mut reviewer = TASKS.linked(cx.tx, id)?;
    reviewer.reviews.iter_mut().for_each(|it| it.verdict = verdict);
    reviewer.fate.get_or_insert(Fate { at: cx.now, landed: None, removed: Removed::Nothing });
    reviewer.move_to(
        cx,
        Move::Settled(if verdict.is_some() { TaskStatus::Completed } else { TaskStatus::Cancelled }),
    )?;
    reviewer.relist(cx)
}

fn give_up(cx: &mut Cx, task: &TaskRecord, why: String) -> Result<()> {
    let Some(result) = task.result(cx)? else { return Ok(()) };
    let why = clipped(&why, 8000);
    ReviewRecord { failure: Some((result.commit, why.clone())), ..reviews::of(cx, &task.id)? }
        .save(cx, task)?;
    // A landing tells of its own hold.
    if LANDINGS.get(cx.tx, &task.id)?.is_some() {
        return Ok(());
    }
    let body = format!("{}\n{}", messages::quoted(&why), reviews::choices(task));
    let notice = Notice::new("review_held", format!("A person must decide on {}", task.name()), body);
    let (draft, run) = (notice.draft(&machines::host(cx)?), RUNS.linked(cx.tx, &task.run)?);
    messages::post(cx, draft, recipients::run(&run)).map(drop)
}

/// Gives the reviewer's task.
pub(crate) fn start(cx: &mut Cx, asker: &Caller, task: &TaskRecord, agent: &str) -> Result<TaskRecord> {
    require_reviewer(cx, agent)?;
    let run = lookup::steered_run(cx, asker, task)?;
    let result = task
        .result(cx)?
        .ok_or_else(|| Error::new(Code::TaskNotStartable, format!("{} has no result", task.name())))?;
    // The result's own repository is named, wherever the asker is. A restricted agent can only mean its own.
    let mut caller = asker.clone();
    caller.context.cwd = None;
    let (own, repo) = match agents::restriction(cx, &caller)? {
        Some(_) => (STARTS.get(cx.tx, &task.id)?.and_then(|it| it.launching.own), None),
        None => (
            None,
            Some(repos::at(cx, &result.machine, &result.repo)?.map_or(result.repo.clone(), |it| it.id())),
        ),
    };
    let review = reviews::of(cx, &task.id)?;
    let new = TaskCreate {
        spec: material(cx, task, &review)?,
        task_title: Some(format!("Review {}", task.name())),
        parent: Some(task.id.clone()),
        ..TaskCreate::default()
    };
    let mut reviewer = task_graph::create(cx, &caller, &run, &new)?;
    let since = review.latest.as_ref().map(|it| it.commit.clone()).filter(|it| *it != result.commit);
    let change = Change { base: result.base, commit: result.commit, since };
    reviewer.reviews =
        Some(Reviewing { task: task.id.clone(), agent: agent.to_owned(), change, verdict: None });
    reviewer.rename(cx, &format!("review-{}", task.name()))?;
    let call = WorkerStart {
        agent: Some(agent.to_owned()),
        permissions: Some(REVIEW_PROFILE.into()),
        on: Some(machines::name_of(cx, &result.machine)?),
        worktree: Some("new-child".into()),
        name: Some(reviewer.name.clone()),
        base_branch: Some(format!("task:{}", task.id)),
        setup: Some(SetupChoice::Skip),
        repo,
        ..WorkerStart::default()
    };
    launching::program(cx, &caller, call.agent_flags(), &[])?;
    let machines = recorded::named_machines(cx, &caller, &call)?;
    let how = Launching { again: Some(Again::Fresh), ..Launching::new(call, own, false) };
    drop(queue::record(cx, &caller, &reviewer, how, &machines)?);
    let data = json!({"taskId": task.id, "reviewer": reviewer.id, "agent": agent});
    events::log(cx, &caller, EventKind::ReviewStarted, Some(&task.run), data)?;
    ReviewRecord {
        agent: Some(agent.to_owned()),
        reviewer: Some(reviewer.id.clone()),
        failure: None,
        ..review
    }
    .save(cx, task)?;
    Ok(reviewer)
}

/// All that the host knows of the task. Its machine adds the diff.
fn material(cx: &Cx, task: &TaskRecord, review: &ReviewRecord) -> Result<String> {
    let mut text = String::new();
    let mut part = |heading: &str, body: String| {
        if !body.trim().is_empty() {
            _ = writeln!(text, "{heading}:\n{}", block_quote(clipped(&body, LONGEST).trim()));
        }
    };
    part("What its author was asked to do", SPECS.linked(cx.tx, &task.id)?);
    let feedback = FEEDBACK.get(cx.tx, &task.id)?.into_iter().flatten().map(|it| it.text);
    part("What its author was asked later", Vec::from_iter(feedback).join("\n\n"));
    let accounts = ROUNDS.within(&task.id).all(cx.tx)?.into_iter().filter_map(|round| round.account);
    part(
        "What its author reported",
        Vec::from_iter(accounts.map(|(subject, body)| format!("{subject}\n{body}"))).join("\n\n"),
    );
    let evidence = task.worker(cx)?.and_then(|it| it.evidence).unwrap_or_default();
    part(
        "Its check, as Towline ran it",
        evidence
            .check
            .as_ref()
            .map_or("It has none.".into(), |it| format!("{}\n{}", it.command, it.account())),
    );
    part("Files that its result lacks", evidence.lost_work().unwrap_or_default());
    if let Some(VerdictRecord { verdict, text, by, .. }) = &review.latest {
        part("The last verdict", format!("{verdict}, from {by}\n{text}"));
    }
    Ok(text)
}

/// Records a verdict on the task's present result. `reviewer` is the dispatch of the agent that gave it.
pub(crate) fn conclude(
    cx: &mut Cx,
    caller: &Caller,
    task: &TaskRecord,
    given: VerdictRecord,
    reviewer: Option<DispatchRecord>,
) -> Result<()> {
    let (is_approval, is_agent) = (given.verdict == ReviewVerdict::Approve, reviewer.is_some());
    let mut asker = RecordedCaller::of(caller);
    match reviewer {
        Some(mut dispatch) => {
            asker = STARTS.linked(cx.tx, &dispatch.task)?.asker;
            let draft = Draft {
                subject: format!("Review of {}: {}", task.name(), given.verdict),
                body: given.text.clone(),
                payload: Some(
                    json!({"event": "verdict", "taskId": task.id, "commit": given.commit, "verdict": given.verdict}),
                ),
                ..Draft::by(caller, MessageType::Status)
            };
            let run = RUNS.linked(cx.tx, &task.run)?;
            let told = messages::post(cx, draft, recipients::run(&run))?.id().clone();
            RESULTS.put(
                cx.tx,
                &dispatch.task,
                &json!({"subject": given.verdict, "body": given.text}).to_string(),
            );
            dispatch.end(
                cx,
                caller,
                Ending::Reported(Verdict::Succeeded, told),
                Move::Settled(TaskStatus::Completed),
            )?;
            finish(cx, &dispatch.task, Some(given.verdict))?;
        }
        None => dismiss(cx, task)?,
    }
    let data = json!({"taskId": task.id, "commit": given.commit, "verdict": given.verdict});
    events::log(cx, caller, EventKind::VerdictGiven, Some(&task.run), data)?;
    let text = format!(
        "{} has reviewed your work, and asks for these changes:\n{}",
        given.by,
        block_quote(&given.text)
    );
    crate::workers::rounds::amend(cx, &task.id, |round| {
        if round.result.as_ref().is_some_and(|it| it.commit == given.commit) {
            round.verdict = Some(given.clone());
        }
    })?;
    let (review, asked) = (reviews::of(cx, &task.id)?, given.text.clone());
    let refusals = if is_agent && !is_approval { review.refusals + 1 } else { 0 };
    ReviewRecord { reviewer: None, latest: Some(given), refusals, failure: None, ..review }.save(cx, task)?;
    if is_approval {
        return Ok(());
    }
    if !is_agent {
        return send_back(cx, caller, task, text);
    }
    if refusals >= MOST_ROUNDS {
        return give_up(cx, task, format!("Its reviewer has asked for changes {MOST_ROUNDS} times\n{asked}"));
    }
    cx.keep();
    let Err(error) = asker.recall(cx).and_then(|asker| send_back(cx, &asker, task, text)) else {
        return Ok(());
    };
    cx.discard();
    give_up(
        cx,
        task,
        format!("Its reviewer asks for changes, but it cannot go back to its worker: {}", error.message),
    )
}

fn send_back(cx: &mut Cx, asker: &Caller, task: &TaskRecord, text: String) -> Result<()> {
    // A landing that was asked for waits for the next result.
    if let Some(mut landing) = LANDINGS.get(cx.tx, &task.id)?.filter(|it| !it.stage.is_past_recall()) {
        landing.enter(cx, LandingStage::Waiting);
    }
    again::add_feedback(cx, task, text, false)?;
    let how = again::settings(cx, asker, task, Again::Conversation)?;
    again::start(cx, asker, &task.id, how, &[])
}
