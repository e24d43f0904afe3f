//! `worktree fetch`: workers' results as branches in the caller's repository.

use std::time::Duration;

use serde_json::json;
use towline_proto::calls::*;
use towline_proto::travel::Depot;
use towline_proto::{Code, Error, Result, RunId};

use crate::caller::Caller;
use crate::dispatches::DispatchRecord;
use crate::repos::RepoRecord;
use crate::rule::{Flow, News, Step};
use crate::scope::Cx;
use crate::travel::{self, Destination, Journey, Leg, Purpose};
use crate::{access, agents, dispatches, events, machines, placing, runs, tasks};

impl Flow for WorktreeFetch {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<WorktreeFetchReply>> {
        legs(self, cx, caller)?;
        placing::ask_own(cx, caller, None)
    }

    fn resume(
        &self,
        cx: &mut Cx,
        caller: &Caller,
        memo: &str,
        news: News,
    ) -> Result<Step<WorktreeFetchReply>> {
        if !matches!(news, News::Answered(_)) {
            return match travel::attended(cx, memo) {
                Some(journey) => reply(self, cx, caller, journey).map(Step::Done),
                None => self.start(cx, caller),
            };
        }
        let own = placing::only(placing::checkouts(news)?)?;
        if !own.is_git {
            return Err(Error::new(Code::RepoNotFound, format!("{} is in no git repository", own.folder))
                .next("Run it in the repository that is to get the branches"));
        }
        let mut legs = legs(self, cx, caller)?;
        if self.dispatch.is_none() {
            let mut ours = RepoRecord::of(cx, &caller.machine.id, &own)?;
            ours.origin = own.origin.clone().or(ours.origin);
            legs.iter_mut().try_for_each(|leg| leg.require_kinship(cx, &ours))?;
        }
        let folder = placing::own_folder(cx, caller)?.unwrap_or(own.folder);
        let depot = Depot { folder, guarded: agents::restriction(cx, caller)?.is_some() };
        let to = Destination { machine: caller.machine.id.clone(), depot, gift: None };
        let patience = Duration::from_millis(self.timeout_ms.unwrap_or(Self::TIMEOUT_MS));
        Ok(travel::attend(cx, Journey::new(to, legs, Purpose::Branches), patience, ""))
    }
}

/// What the call asks for, if the caller may have it.
fn legs(call: &WorktreeFetch, cx: &Cx, caller: &Caller) -> Result<Vec<Leg>> {
    let id = match (&call.dispatch, &call.run) {
        (Some(_), Some(_)) => return Err(Error::invalid("give --dispatch or --run, not both")),
        (None, Some(run)) => return legs_of_run(cx, caller, run),
        (None, None) => return legs_of_run(cx, caller, &runs::to_read(cx, caller, None)?.id),
        (Some(id), None) => id,
    };
    let dispatch = dispatches::get(cx, id)?.ok_or_else(|| dispatches::not_found(id))?;
    if !travel::may_have(cx, caller, &dispatch)? {
        dispatches::visible(cx, caller, id)?;
        return Err(travel::refusal(caller, id.as_str()));
    }
    Ok(vec![leg(cx, caller, &dispatch)?.ok_or_else(|| no_commit(call))?])
}

/// A folder's present state may be newer than the dispatch, so it takes the use of its machine.
fn leg(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord) -> Result<Option<Leg>> {
    let Some(mut leg) = Leg::of(cx, dispatch)? else { return Ok(None) };
    if leg.work.is_none() && machines::get(cx, &leg.from)?.is_some_and(|from| !access::reaches(caller, &from))
    {
        leg.missed = Some(Error::forbidden("it has not reported, and its machine is not yours to use"));
    }
    Ok(Some(leg))
}

fn no_commit(call: &WorktreeFetch) -> Error {
    let id = call.dispatch.clone().unwrap_or_default();
    Error::new(Code::RepoNotFound, format!("{id} has no commit to fetch: it has not run in a git repository"))
}

/// The latest dispatch of each task, once it has ended.
fn legs_of_run(cx: &Cx, caller: &Caller, id: &RunId) -> Result<Vec<Leg>> {
    let run = runs::get(cx, id)?.ok_or_else(|| runs::not_found(id))?;
    if !dispatches::active(cx, &caller.machine.id)?.iter().any(|own| own.run == run.id) {
        runs::visible(cx, caller, id)?;
        access::require_share(caller, &run, RunRole::Coordinate)?;
    }
    let mut legs = Vec::new();
    for task in tasks::of_run(id, None).all(cx.tx)? {
        let Some(latest) = tasks::linked(cx, &task)?.dispatch else { continue };
        let dispatch = dispatches::linked(cx, &latest)?;
        if !dispatch.status.is_active() && travel::may_have(cx, caller, &dispatch)? {
            legs.extend(leg(cx, caller, &dispatch)?);
        }
    }
    Ok(legs)
}

fn reply(call: &WorktreeFetch, cx: &mut Cx, caller: &Caller, journey: Journey) -> Result<WorktreeFetchReply> {
    let (mut branches, mut missed, mut run) = (Vec::new(), Vec::new(), None);
    for (place, branch, change) in journey.branches {
        let Leg { work: Some(work), of: Some((_, id)), from, .. } = &journey.legs[place] else { continue };
        let Some(dispatch) = dispatches::get(cx, id)? else { continue };
        run = Some(dispatch.run);
        branches.push(FetchedBranch {
            branch,
            commit: work.commit.to_string(),
            change,
            is_snapshot: work.is_snapshot,
            is_partial: work.is_partial,
            left_out: work.left_out.clone(),
            machine: machines::get(cx, from)?.map(|machine| machine.name),
            title: tasks::linked(cx, &dispatch.task)?.label,
            task_id: dispatch.task,
            dispatch_id: dispatch.id,
            dispatch_status: dispatch.status,
        });
    }
    for leg in journey.legs {
        if let (Some(Error { code, message, .. }), Some((task_id, dispatch_id))) = (leg.missed, leg.of) {
            missed.push(MissedBranch { task_id, dispatch_id, code, message });
        }
    }
    if call.dispatch.is_some() && branches.is_empty() && missed.is_empty() {
        return Err(no_commit(call));
    }
    if run.is_some() {
        let data = json!({"branches": branches.len(), "bytes": journey.carried});
        events::log(cx, caller, "branches_fetched", run.as_ref(), data)?;
    }
    Ok(WorktreeFetchReply { branches, missed, bytes: journey.carried })
}
