//! A worker that has reported may be given feedback and report again. Each accepted report ends a round.

use crate::mail::Draft;
use crate::prelude::*;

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
