//! What `do`, `revise` and `retry` share: waiting for the start that each has recorded, if the host can make it now.

use std::time::Duration;

use crate::auth::Caller;
use crate::calls::{Awaiting, Step, Wakeup, receipts};
use crate::prelude::*;
use crate::records::links;
use crate::workers::capacity;

/// The next step, if this call or another try of it has recorded its start already.
pub(super) fn earlier_try(
    cx: &Cx,
    caller: &Caller,
    progress: &Progress,
    wakeup: &Wakeup,
    timeout_ms: Option<u64>,
) -> Result<Option<Step<StartedReply>>> {
    let progress = match (progress, receipts::find(cx, &caller.id, &caller.request_id)?.map(|it| it.state)) {
        (Progress::Starting(..), _) => progress.clone(),
        (_, Some(ReceiptState::Pending(progress))) => progress,
        (_, Some(ReceiptState::Completed(result))) => {
            return serde_json::from_value(result)
                .map(|it| Some(Step::Done(it)))
                .map_err(Error::io("bad receipt"));
        }
        _ => return Ok(None),
    };
    let Progress::Starting(task, warnings) = progress else { return Ok(None) };
    await_start(cx, &task, warnings, wakeup.is_timeout(), timeout_ms).map(Some)
}

pub(super) fn await_start(
    cx: &Cx,
    id: &TaskId,
    mut warnings: Vec<Warning>,
    is_late: bool,
    timeout_ms: Option<u64>,
) -> Result<Step<StartedReply>> {
    let task = TASKS.get(cx.tx, id)?.ok_or_else(|| crate::records::tasks::not_found(id))?;
    let has_begun = !matches!(task.status, TaskStatus::Ready | TaskStatus::Pending | TaskStatus::Blocked);
    let worker = task.worker(cx)?.filter(|_| has_begun);
    let is_due = match &worker {
        Some(worker) => worker.is_starting() && links::is_online(cx, &worker.machine),
        None => task.status == TaskStatus::Ready && has_free_machine(cx, &task)?,
    };
    if is_due && !is_late {
        let topics = [id.to_string()].into_iter().chain(worker.map(|it| it.id.to_string())).collect();
        let patience = Duration::from_millis(timeout_ms.unwrap_or(WorkerStart::TIMEOUT_MS));
        let awaiting = Awaiting::Change { topics, patience, for_mail: false };
        return Ok(Step::Later { progress: Progress::Starting(id.clone(), warnings), awaiting });
    }
    let launch = worker.as_ref().map(|it| it.process(cx)).transpose()?.flatten();
    warnings.extend(launch.into_iter().flat_map(|it| it.warnings));
    let TaskSummary { state, detail, next, .. } = task.summary(cx)?;
    Ok(Step::Done(StartedReply {
        task: task.named(),
        round: worker.as_ref().map_or(task.rounds, |it| it.earlier_rounds) + 1,
        dispatch_id: worker.map(|it| it.id),
        run_id: task.run,
        state,
        detail,
        next,
        warnings,
    }))
}

fn has_free_machine(cx: &Cx, task: &TaskRecord) -> Result<bool> {
    // The slot of its last worker is about to be free.
    let leaving = task
        .worker(cx)?
        .filter(|it| it.terminal_state() == TerminalState::ReleasePending)
        .map(|it| it.machine);
    for id in STARTS.get(cx.tx, &task.id)?.map(|it| it.takers(cx)).transpose()?.unwrap_or_default() {
        let load = capacity::taken(cx, &id)?.saturating_sub(u64::from(leaving.as_ref() == Some(&id)));
        if links::is_online(cx, &id) && capacity::has_room(&MACHINES.linked(cx.tx, &id)?, load) {
            return Ok(true);
        }
    }
    Ok(false)
}
