//! Asking for a start that the host makes later: `worker-start --when-ready`, and each task of a plan.
//!
//! All that can be judged now is, so that a mistake is refused while its author is there.

use towline_proto::git::Checkout;

use crate::auth::{Caller, access};
use crate::calls::{Step, Wakeup, receipts};
use crate::prelude::*;
use crate::scheduler::queue::{self, Values};
use crate::workers::placement::search::{self, Flags};
use crate::workers::placement::{deferred, new_worktree};
use crate::workers::recorded::{machines, named_machines};
use crate::workers::{budgets, environments, evidence, fallback, launching, start};

/// With only the main one of its worktrees, since it is to be stored.
pub(crate) fn trimmed(mut own: Checkout) -> Checkout {
    own.worktrees.truncate(1);
    own
}

impl Checkouts {
    /// From what [`Checkouts::ask_for`] left, and the answer if it has come.
    pub(crate) fn recall(progress: &Progress, wakeup: Wakeup) -> Self {
        let mut checkouts =
            if let Progress::Locating(checkouts) = progress { checkouts.clone() } else { Self::default() };
        if matches!(wakeup, Wakeup::Answered(_)) {
            let own = search::checkouts(wakeup).and_then(search::only);
            let own = own.map(trimmed);
            checkouts.known.insert(std::mem::take(&mut checkouts.asked), own);
        }
        checkouts
    }

    /// Checks a start. Gives the step that asks the caller's machine, if that has more to say.
    pub(crate) fn ask_for<R>(
        &mut self,
        cx: &mut Cx,
        caller: &Caller,
        call: &WorkerStart,
    ) -> Result<Option<Step<R>>> {
        access::worker_depth(cx, caller)?;
        let program = launching::program(cx, caller, call.agent_flags(), &call.command)?;
        launching::admit(cx, caller, &program, &call.env)?;
        evidence::admit(cx, caller, call)?;
        fallback::admit(cx, caller, call)?;
        call.budget()?;
        let mut needs_own = false;
        for machine in named_machines(cx, caller, call)? {
            let flags = Flags { on: Some(machine.name.as_str()), ..start::flags(call) };
            needs_own |= deferred::needs_own(cx, caller, flags)?;
        }
        let base = search::base_of(start::flags(call));
        match self.known.get(base.unwrap_or_default()) {
            _ if !needs_own => Ok(None),
            Some(Ok(_)) => Ok(None),
            Some(Err(error)) => Err(error.clone()),
            None => {
                self.asked = base.unwrap_or_default().to_owned();
                Ok(Some(search::ask_own(cx, caller, base)?.remembering(Progress::Locating(self.clone()))))
            }
        }
    }

    pub(crate) fn own_for(&self, call: &WorkerStart) -> Option<Checkout> {
        self.known.get(search::base_of(start::flags(call)).unwrap_or_default())?.clone().ok()
    }

    /// For a start that [`Checkouts::ask_for`] had no more to ask about.
    pub(crate) fn record(
        &self,
        cx: &mut Cx,
        caller: &Caller,
        task: &TaskRecord,
        call: WorkerStart,
        from_deps: bool,
    ) -> Result<Values> {
        let own = self.own_for(&call);
        let origin = own.as_ref().and_then(|own| new_worktree::origin(caller, start::flags(&call), own));
        if let Some(origin) = origin.filter(|_| task.dispatch.is_none()) {
            ORIGINS.put(cx.tx, &task.id, &origin);
        }
        let machines = named_machines(cx, caller, &call)?;
        for machine in &machines {
            let flags = Flags { on: Some(machine.name.as_str()), ..start::flags(&call) };
            deferred::rehearse(cx, caller, flags, own.clone())?;
        }
        budgets::ask(cx, caller, task, &call, from_deps)?;
        queue::record(cx, caller, task, Launching::new(call, own, from_deps), &machines)
    }
}

/// Each step of `worker-start --when-ready`.
pub(crate) fn when_ready(
    call: &WorkerStart,
    cx: &mut Cx,
    caller: &Caller,
    progress: &Progress,
    wakeup: Wakeup,
) -> Result<Step<WorkerStartReply>> {
    // A retry asks again, and only the first answer may make a task.
    if let Some(ReceiptState::Completed(result)) =
        receipts::find(cx, &caller.id, &caller.request_id)?.map(|it| it.state)
    {
        return serde_json::from_value(result).map(Step::Done).map_err(Error::io("bad receipt"));
    }
    machines(cx, caller, call)?;
    let mut checkouts = Checkouts::recall(progress, wakeup);
    if let Some(asking) = checkouts.ask_for(cx, caller, call)? {
        return Ok(asking);
    }
    let (task, run) = start::task_to_start(call, cx, caller)?;
    run.require_open()?;
    if task.is_settled() || task.status == TaskStatus::Dispatched {
        return Err(task.not_startable(cx)?);
    }
    let values = checkouts.record(cx, caller, &task, call.clone(), false)?;
    environments::decline(cx, caller)?;
    values.keep(cx, &call.env);
    let requested = start::requested(call, None);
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
