//! A worker that has reported may be given feedback and report again. Each accepted report ends a round.

use crate::mail::Draft;
use crate::prelude::*;
use crate::records::landings;

/// What a report is to a dispatch that has reported before.
#[derive(PartialEq)]
pub(crate) enum LaterReport {
    /// The same words about the same files.
    Repeat,
    Round,
    /// Its task has moved on without it.
    TooLate,
}

/// Tells one report's words from another's.
pub(crate) fn wording(draft: &Draft) -> String {
    let mut payload = draft.payload.clone().unwrap_or_default();
    payload.as_object_mut().map(|fields| ["taskId", "dispatchId"].map(|id| fields.shift_remove(id)));
    digest(&[&draft.subject, &draft.body, &json!(payload).to_string()])
}

fn work(evidence: &Evidence) -> impl PartialEq {
    (evidence.result(), &evidence.left_out, &evidence.failure)
}

pub(crate) fn has_new_work(dispatch: &DispatchRecord, found: &Evidence) -> bool {
    Some(work(found)) != dispatch.evidence.as_ref().map(work)
}

/// `found` is the evidence that came with the report. None unless the dispatch has reported.
pub(crate) fn judge(
    cx: &Cx,
    dispatch: &DispatchRecord,
    draft: &Draft,
    verdict: Verdict,
    found: Option<&Evidence>,
) -> Result<Option<LaterReport>> {
    let Some((earlier, _)) = dispatch.report() else { return Ok(None) };
    let has_new_work = found.is_some_and(|found| has_new_work(dispatch, found));
    let has_same_words = dispatch.wording.as_ref().is_none_or(|earlier| *earlier == wording(draft));
    if earlier == verdict && has_same_words && !has_new_work {
        return Ok(Some(LaterReport::Repeat));
    }
    let task = TASKS.linked(cx.tx, &dispatch.task)?;
    let is_still_its = task.dispatch.as_ref() == Some(&dispatch.id)
        && dispatch.successor(cx)?.is_none()
        && !landings::is_final(cx, &task)?
        && RUNS.linked(cx.tx, &dispatch.run)?.closed_at.is_none();
    // Words alone neither take a success back nor overrule the coordinator.
    let may_change = match (task.status, earlier, verdict) {
        (TaskStatus::Completed, Verdict::Succeeded, Verdict::Succeeded) => true,
        (TaskStatus::Failed, Verdict::Failed, _) => true,
        (TaskStatus::Completed | TaskStatus::Failed | TaskStatus::Ready, ..) => has_new_work,
        _ => false,
    };
    let is_examined = found.is_some() || dispatch.evidence.is_none();
    Ok(Some(if is_still_its && may_change && is_examined {
        LaterReport::Round
    } else {
        LaterReport::TooLate
    }))
}

/// The dependants that have been started, and so have an earlier round's result.
pub(crate) fn outdated(cx: &Cx, task: &TaskId) -> Result<Vec<TaskId>> {
    let mut started = Vec::new();
    for id in DEPENDANTS.within(task).all(cx.tx)? {
        let has_begun =
            matches!(TASKS.linked(cx.tx, &id)?.status, TaskStatus::Dispatched | TaskStatus::Completed);
        started.extend(has_begun.then_some(id));
    }
    Ok(started)
}

/// Ends a round of the dispatch's task. `words` are those of a success that the worker reported itself.
pub(crate) fn record(
    cx: &mut Cx,
    dispatch: &DispatchRecord,
    verdict: Verdict,
    words: Option<&Draft>,
) -> Result<()> {
    const LONGEST: usize = 4000;
    let mut feedback = FEEDBACK.get(cx.tx, &dispatch.task)?.unwrap_or_default();
    let is_repair = feedback.last().is_some_and(|it| it.is_repair);
    if verdict == Verdict::Succeeded && feedback.extract_if(.., |it| it.is_repair).count() > 0 {
        FEEDBACK.put(cx.tx, &dispatch.task, &feedback);
    }
    let words = words.filter(|_| verdict == Verdict::Succeeded && !is_repair);
    let round = Round {
        dispatch: dispatch.id.clone(),
        result: dispatch.evidence.as_ref().and_then(|it| RoundResult::of(&dispatch.machine, it)),
        account: words.map(|it| (one_line(&it.subject, 200), clipped(&it.body, LONGEST))),
        report: None,
        verdict: None,
    };
    let mut task = TASKS.linked(cx.tx, &dispatch.task)?;
    task.rounds += 1;
    TASKS.put(cx.tx, &task.id, &task);
    ROUNDS.put(cx.tx, In(&task.id, Seq(task.rounds.into())), &round);
    cx.host.effects.landings.insert(task.id);
    Ok(())
}

/// Adds to the record of the task's latest round.
pub(crate) fn amend(cx: &mut Cx, task: &TaskId, change: impl FnOnce(&mut Round)) -> Result<()> {
    let key = In(task, Seq(TASKS.linked(cx.tx, task)?.rounds.into()));
    if let Some(mut round) = ROUNDS.get(cx.tx, &key)? {
        change(&mut round);
        ROUNDS.put(cx.tx, key, &round);
    }
    Ok(())
}
