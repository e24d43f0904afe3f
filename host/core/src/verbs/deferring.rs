//! Asking for a start that the host makes later: `worker-start --when-ready`, and each task of a plan.
//!
//! All that can be judged now is, so that a mistake is refused while its author is there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use towline_proto::calls::*;
use towline_proto::git::Checkout;
use towline_proto::records::{TaskStatus, WorkerState};
use towline_proto::{Error, List, Result, TaskId};

use super::starts;
use crate::caller::Caller;
use crate::machines::MachineRecord;
use crate::placing::{self, Flags};
use crate::receipts::{self, State};
use crate::rule::{News, Step};
use crate::schedule::{self, Launching, Values};
use crate::scope::Cx;
use crate::tasks::{self, TaskRecord};
use crate::{access, environments, proofs, starting, travel};

/// The machines that a start may be made on, if the caller may start it on each.
pub(super) fn machines(cx: &Cx, caller: &Caller, call: &WorkerStart) -> Result<Vec<MachineRecord>> {
    let names: Option<List<String>> =
        call.on.as_deref().map(str::parse).transpose().map_err(Error::invalid)?;
    let names = names.as_ref().map_or(vec![None], |names| names.iter().map(|it| Some(it.as_str())).collect());
    let mut machines = Vec::<MachineRecord>::new();
    for name in names {
        let machine = access::target(cx, caller, name)?;
        if !machine.accepts_work() {
            let name = &machine.name;
            return Err(Error::forbidden(format!(
                "{name} starts only what is asked for on it at that moment"
            ))
            .next(format!("Name other machines, or on {name} join again with --accept-work")));
        }
        if machines.iter().all(|listed| listed.id != machine.id) {
            machines.push(machine);
        }
    }
    if machines.is_empty() { Err(Error::invalid("--on names no machine")) } else { Ok(machines) }
}

/// What the caller's machine has said of its repository, for each base that was asked about.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Owns {
    known: BTreeMap<String, Result<Checkout>>,
    asked: String,
}

impl Owns {
    /// From the memo that [`Owns::ask_for`] left, and the answer if it has come.
    pub(super) fn recall(memo: &str, news: News) -> Self {
        let mut owns: Self = serde_json::from_str(memo).unwrap_or_default();
        if matches!(news, News::Answered(_)) {
            let own = placing::checkouts(news).and_then(placing::only);
            let own = own.map(|own| Checkout { worktrees: Vec::new(), ..own });
            owns.known.insert(std::mem::take(&mut owns.asked), own);
        }
        owns
    }

    /// Checks a start. Gives the step that asks the caller's machine, if that has more to say.
    pub(super) fn ask_for<R>(
        &mut self,
        cx: &mut Cx,
        caller: &Caller,
        call: &WorkerStart,
    ) -> Result<Option<Step<R>>> {
        access::worker_depth(cx, caller)?;
        let program = starting::program(cx, caller, call.agent_flags(), &call.command)?;
        starting::admit(cx, caller, &program, &call.env)?;
        proofs::admit(cx, caller, call)?;
        let mut needs_own = false;
        for machine in machines(cx, caller, call)? {
            let flags = Flags { on: Some(machine.name.as_str()), ..starts::flags(call) };
            needs_own |= placing::needs_own(cx, caller, flags)?;
        }
        let base = placing::base_of(starts::flags(call));
        match self.known.get(base.unwrap_or_default()) {
            _ if !needs_own => Ok(None),
            Some(Ok(_)) => Ok(None),
            Some(Err(error)) => Err(error.clone()),
            None => {
                self.asked = base.unwrap_or_default().to_owned();
                let memo = serde_json::to_string(self).map_err(Error::io("cannot keep the repository"))?;
                Ok(Some(placing::ask_own(cx, caller, base)?.remembering(memo)))
            }
        }
    }

    /// For a start that [`Owns::ask_for`] had no more to ask about.
    pub(super) fn record(
        &self,
        cx: &mut Cx,
        caller: &Caller,
        task: &TaskRecord,
        call: WorkerStart,
        from_deps: bool,
    ) -> Result<Values> {
        let own = self
            .known
            .get(placing::base_of(starts::flags(&call)).unwrap_or_default())
            .cloned()
            .and_then(Result::ok);
        let machines = machines(cx, caller, &call)?;
        for machine in &machines {
            let flags = Flags { on: Some(machine.name.as_str()), ..starts::flags(&call) };
            placing::rehearse(cx, caller, flags, own.clone())?;
        }
        schedule::record(cx, caller, task, Launching { call, own, from_deps }, &machines)
    }
}

/// Each step of `worker-start --when-ready`.
pub(super) fn when_ready(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
    memo: &str,
    news: News,
) -> Result<Step<WorkerStartReply>> {
    // A retry asks again, and only the first answer may make a task.
    if let Some(State::Completed(result)) =
        receipts::find(cx, &caller.id, &caller.request_id)?.map(|it| it.state)
    {
        return serde_json::from_value(result).map(Step::Done).map_err(Error::io("bad receipt"));
    }
    let mut owns = Owns::recall(memo, news);
    if let Some(asking) = owns.ask_for(cx, caller, call)? {
        return Ok(asking);
    }
    let (task, run) = starts::task_to_start(call, cx, caller)?;
    run.require_open()?;
    if task.is_settled() || task.status() == TaskStatus::Dispatched {
        return Err(task.not_startable(cx)?);
    }
    let values = owns.record(cx, caller, &task, call.clone(), false)?;
    environments::decline(cx, caller)?;
    values.keep(cx, &call.env);
    let requested = starts::requested(call, None);
    Ok(Step::Done(WorkerStartReply {
        run_id: run.id,
        task_id: task.id,
        dispatch_id: None,
        state: WorkerState::Queued,
        stage: "queued".into(),
        launch: LaunchReport { effective: requested.clone(), requested },
        effects: Vec::new(),
        residual_resources: Vec::new(),
        failed_stage: None,
        last_error: None,
        warnings: Vec::new(),
        retry: None,
    }))
}

/// Makes a recorded start, now that `call` names its task and its machine. It asks no machine anything.
pub(crate) fn start_recorded(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
    own: Option<Checkout>,
    from_deps: bool,
) -> Result<()> {
    let is_new = call.worktree.as_deref().is_some_and(|selector| selector.starts_with("new-"));
    let results = call.task.as_ref().filter(|_| from_deps && is_new).map(|task| results_for(cx, task));
    let base = results.transpose()?.flatten().or_else(|| call.base_branch.clone());
    let place = placing::settled(cx, caller, Flags { base: base.as_deref(), ..starts::flags(call) }, own)?;
    let mut dispatch = starts::launch_worker(call, cx, caller, place)?;
    (dispatch.unattended, dispatch.retry_of) = (true, call.retry_of.clone());
    dispatch.save(cx)
}

/// The results that a task builds on, as `--base-branch` spells them. A dependency that left none,
/// such as a step done by hand, passes on those of its own.
fn results_for(cx: &Cx, task: &TaskId) -> Result<Option<String>> {
    let mut next = VecDeque::from(tasks::linked(cx, task)?.deps().to_vec());
    let (mut seen, mut results) = (BTreeSet::new(), Vec::new());
    while let Some(dep) = next.pop_front() {
        if !seen.insert(dep.clone()) {
            continue;
        }
        if travel::has_result(cx, &dep)? {
            results.push(format!("task:{dep}"));
        } else {
            next.extend(tasks::linked(cx, &dep)?.deps().iter().cloned());
        }
    }
    Ok((!results.is_empty()).then(|| results.join(",")))
}
