//! `worktree fetch`: workers' results as branches in the caller's repository.

use std::time::Duration;

use towline_proto::transfer::RepoFolder;

use crate::auth::{Caller, access, agents, lookup};
use crate::calls::{Flow, Next, Step, Wakeup};
use crate::prelude::*;
use crate::records::{dispatches, events, runs, tasks};
use crate::transfer::steps::Transfer;
use crate::transfer::{driver, results};
use crate::workers::placement::search;

impl Flow for WorktreeFetch {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        items(self, cx, caller)?;
        search::ask_own(cx, caller, None)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        if !matches!(wakeup, Wakeup::Answered(_)) {
            return match driver::take_finished(cx, progress) {
                Some(transfer) => reply(self, cx, caller, transfer).map(Step::Done),
                None => self.start(cx, caller),
            };
        }
        let own = search::only(search::checkouts(wakeup)?)?;
        if !own.is_git {
            return Err(Error::new(Code::RepoNotFound, format!("{} is in no git repository", own.folder))
                .next("Run it in the repository that is to get the branches"));
        }
        let mut items = items(self, cx, caller)?;
        if self.dispatch.is_none() {
            let mut ours = RepoRecord::of(cx, &caller.machine.id, &own)?;
            ours.origin = own.origin.clone().or(ours.origin);
            items.iter_mut().try_for_each(|item| item.require_kinship(cx, &ours))?;
        }
        let folder = search::own_folder(cx, caller)?.unwrap_or(own.folder);
        let depot = RepoFolder { folder, guarded: agents::restriction(cx, caller)?.is_some() };
        let to = Destination { machine: caller.machine.id.clone(), depot, new_checkout: None };
        let patience = Duration::from_millis(self.timeout_ms.unwrap_or(Self::TIMEOUT_MS));
        let plan = TransferPlan::new(to, items, Purpose::Branches);
        Ok(driver::start_for_call(cx, plan, patience, None))
    }
}

/// What the call asks for, if the caller may have it.
fn items(call: &WorktreeFetch, cx: &Cx, caller: &Caller) -> Result<Vec<TransferItem>> {
    let id = match (&call.dispatch, &call.run) {
        (Some(_), Some(_)) => return Err(Error::invalid("give --dispatch or --run, not both")),
        (None, Some(run)) => return items_of_run(cx, caller, run),
        (None, None) => return items_of_run(cx, caller, &lookup::run_to_read(cx, caller, None)?.id),
        (Some(id), None) => id,
    };
    let dispatch = DISPATCHES.get(cx.tx, id)?.ok_or_else(|| dispatches::not_found(id))?;
    if !results::may_have(cx, caller, &dispatch)? {
        lookup::dispatch(cx, caller, id)?;
        return Err(results::refusal(caller, id.as_str()));
    }
    Ok(vec![item(cx, caller, &dispatch)?.ok_or_else(|| no_commit(call))?])
}

/// A folder's present state may be newer than the dispatch, so it takes the use of its machine.
fn item(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord) -> Result<Option<TransferItem>> {
    let Some(mut item) = TransferItem::of(cx, dispatch)? else { return Ok(None) };
    if item.work.is_none()
        && MACHINES.get(cx.tx, &item.from)?.is_some_and(|from| !access::reaches(caller, &from))
    {
        item.missed = Some(Error::forbidden("it has not reported, and its machine is not yours to use"));
    }
    Ok(Some(item))
}

fn no_commit(call: &WorktreeFetch) -> Error {
    let id = call.dispatch.clone().unwrap_or_default();
    Error::new(Code::RepoNotFound, format!("{id} has no commit to fetch: it has not run in a git repository"))
}

/// The latest dispatch of each task that has neither landed nor been dropped, once it has ended.
fn items_of_run(cx: &Cx, caller: &Caller, id: &RunId) -> Result<Vec<TransferItem>> {
    let run = RUNS.get(cx.tx, id)?.ok_or_else(|| runs::not_found(id))?;
    if !dispatches::active(cx, &caller.machine.id)?.iter().any(|own| own.run == run.id) {
        lookup::run(cx, caller, id)?;
        access::require_share(caller, &run, RunRole::Coordinate)?;
    }
    let mut items = Vec::new();
    for task in tasks::of_run(id, None).all(cx.tx)? {
        let TaskRecord { dispatch: Some(latest), fate: None, reviews: None, .. } =
            TASKS.linked(cx.tx, &task)?
        else {
            continue;
        };
        let dispatch = DISPATCHES.linked(cx.tx, &latest)?;
        if !dispatch.is_active() && results::may_have(cx, caller, &dispatch)? {
            items.extend(item(cx, caller, &dispatch)?);
        }
    }
    Ok(items)
}

fn reply(
    call: &WorktreeFetch,
    cx: &mut Cx,
    caller: &Caller,
    transfer: Transfer,
) -> Result<WorktreeFetchReply> {
    let (mut branches, mut missed, mut run) = (Vec::new(), Vec::new(), None);
    for (place, branch, change) in transfer.branches {
        let TransferItem { work: Some(work), of: Some((_, id)), from, .. } = &transfer.items[place] else {
            continue;
        };
        let Some(dispatch) = DISPATCHES.get(cx.tx, id)? else { continue };
        run = Some(dispatch.run.clone());
        branches.push(FetchedBranch {
            branch,
            commit: work.commit.to_string(),
            change,
            is_snapshot: work.is_snapshot,
            is_partial: work.is_partial,
            left_out: work.left_out.clone(),
            machine: MACHINES.get(cx.tx, from)?.map(|machine| machine.name),
            title: TASKS.linked(cx.tx, &dispatch.task)?.label,
            dispatch_status: dispatch.status(),
            task_id: dispatch.task,
            dispatch_id: dispatch.id,
        });
    }
    for item in transfer.items {
        if let (Some(Error { code, message, .. }), Some((task_id, dispatch_id))) = (item.missed, item.of) {
            missed.push(MissedBranch { task_id, dispatch_id, code, message });
        }
    }
    if call.dispatch.is_some() && branches.is_empty() && missed.is_empty() {
        return Err(no_commit(call));
    }
    if run.is_some() {
        let data = json!({"branches": branches.len(), "bytes": transfer.carried});
        events::log(cx, caller, EventKind::BranchesFetched, run.as_ref(), data)?;
    }
    Ok(WorktreeFetchReply { branches, missed, bytes: transfer.carried })
}
