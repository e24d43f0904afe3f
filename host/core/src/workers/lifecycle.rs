//! Opening, ending and releasing a dispatch. A task has at most one that is active.

use super::{budgets, capacity};
use crate::auth::{Caller, access};
use crate::mail::{loops, questions};
use crate::prelude::*;
use crate::records::{Cause, dispatches, events, machines};

impl DispatchRecord {
    /// A third crash fails the task.
    pub(crate) const CRASH_LIMIT: u32 = 3;

    /// The worker has its brief, or with `Start::Failed` will never get it. The first word on that stands.
    pub(crate) fn settle_start(&mut self, cx: &mut Cx, outcome: Start) -> Result<()> {
        match &mut self.state {
            DispatchState::Ended { start: start @ Start::Unconfirmed, .. } => *start = outcome,
            DispatchState::Starting | DispatchState::Overdue if outcome == Start::Confirmed => {
                self.state = DispatchState::Working
            }
            _ => {}
        }
        self.save(cx)
    }

    /// Ends an active dispatch, or another round of one, and moves its task, in one step.
    pub(crate) fn end<'a>(
        &mut self,
        cx: &mut Cx,
        cause: impl Into<Cause<'a>>,
        ending: Ending,
        to: Move,
    ) -> Result<TaskRecord> {
        let mut task = TASKS.linked(cx.tx, &self.task)?;
        let release = match self.state {
            DispatchState::Ended { release, .. } => release,
            _ if self.retained => Release::Retained,
            _ => Release::Reclaimable,
        };
        let start =
            if matches!(ending, Ending::Reported(..)) { Start::Confirmed } else { self.start().clone() };
        self.state = DispatchState::Ended { at: cx.now, ending, start, release };
        (self.failure_count, self.checking_since) = (task.crashes, None);
        self.save(cx)?;
        cx.host.effects.ended_dispatches.insert(self.id.clone());
        task.move_to(cx, to)?;
        questions::withdraw(cx, &self.assignee)?;
        let data = json!({"dispatchId": self.id, "taskId": self.task, "status": self.status(), "state": self.worker_state()});
        events::log(cx, cause, EventKind::DispatchEnded, Some(&self.run), data)?;
        Ok(task)
    }

    /// Ends it because its process has, with no report.
    pub(crate) fn crash(&mut self, cx: &mut Cx, machine: &MachineRecord, why: String) -> Result<TaskRecord> {
        let mut task = TASKS.linked(cx.tx, &self.task)?;
        task.crashes += 1;
        TASKS.put(cx.tx, &task.id, &task);
        match task.crashes >= Self::CRASH_LIMIT {
            true => self.end(cx, machine, Ending::CircuitBroken(why), Move::Settled(TaskStatus::Failed)),
            false => self.end(cx, machine, Ending::Failed(why), Move::Open),
        }
    }

    /// Ends it if it is active, and has its process ended. `to` is where that leaves its task.
    pub(crate) fn stop(&mut self, cx: &mut Cx, caller: &Caller, to: Move) -> Result<()> {
        let mut launch = self.process(cx)?;
        if self.is_active() {
            let why = format!("it was stopped by {}", caller.address);
            let is_running = launch.as_ref().is_some_and(|launch| !launch.has_ended());
            self.end(cx, caller, if is_running { Ending::Stopping(why) } else { Ending::Stopped(why) }, to)?;
        }
        launch.as_mut().map_or(Ok(()), |launch| launch.stop(cx))?;
        self.delete_secrets(cx)
    }

    /// As [`DispatchRecord::stop`], but a process that was not started for it, or has gone on to other work, runs on.
    pub(crate) fn dismiss(&mut self, cx: &mut Cx, caller: &Caller, to: Move) -> Result<()> {
        match self.own_process(cx)? {
            Some(_) => self.stop(cx, caller, to),
            None if self.is_active() => self
                .end(cx, caller, Ending::Abandoned(format!("it was given up by {}", caller.address)), to)
                .map(drop),
            None => Ok(()),
        }
    }

    /// The host's own [`DispatchRecord::dismiss`], for one that is active. Its task is set aside.
    pub(crate) fn cancel(&mut self, cx: &mut Cx, why: &str) -> Result<()> {
        if !self.is_active() {
            return Ok(());
        }
        let (host, launch) = (machines::host(cx)?, self.own_process(cx)?);
        let ending = match &launch {
            Some(launch) if launch.has_ended() => Ending::Stopped,
            Some(_) => Ending::Stopping,
            None => Ending::Abandoned,
        };
        self.end(cx, &host, ending(why.to_owned()), Move::Held)?;
        launch.map_or(Ok(()), |mut launch| launch.stop(cx))?;
        self.delete_secrets(cx)
    }

    /// Ends the process of one that has settled, if it was started for it.
    pub(crate) fn release(&mut self, cx: &mut Cx) -> Result<()> {
        let ours = ACTORS.get(cx.tx, &self.assignee)?.is_some_and(|actor| actor.started_as_worker);
        let taken_over = self.successor(cx)?.is_some();
        let release = match self.process(cx)?.filter(|_| !taken_over) {
            Some(mut launch) if ours => {
                launch.stop(cx)?;
                if launch.has_ended() { Release::Released } else { Release::Pending }
            }
            // It was somebody's terminal or chat before it was a worker.
            Some(launch) if !launch.has_ended() => Release::Retained,
            _ => Release::Released,
        };
        self.set_release(release);
        self.save(cx)
    }

    /// Its process, if that was started for it and has had no later dispatch.
    pub(crate) fn own_process(&self, cx: &Cx) -> Result<Option<LaunchRecord>> {
        let is_own =
            |actor: ActorRecord| actor.started_as_worker && actor.dispatch.as_ref() == Some(&self.id);
        if ACTORS.get(cx.tx, &self.assignee)?.is_some_and(is_own) { self.process(cx) } else { Ok(None) }
    }

    /// Its coordinator is done with it. Only a chat keeps its secrets past its end, in order to be resumed.
    pub(crate) fn delete_secrets(&self, cx: &mut Cx) -> Result<()> {
        let chat = self.own_process(cx)?.filter(|_| self.assignee_kind == ActorKind::Chat);
        chat.map_or(Ok(()), |launch| launch.delete_secrets(cx))
    }
}

/// Gives a ready task to an actor that has no other. The dispatch is pending until confirmed.
pub(crate) fn open(
    cx: &mut Cx,
    caller: &Caller,
    run: &RunRecord,
    task: &mut TaskRecord,
    actor: &mut ActorRecord,
) -> Result<DispatchRecord> {
    let depth = access::worker_depth(cx, caller)?;
    run.require_open()?;
    if task.status != TaskStatus::Ready {
        return Err(task.not_startable(cx)?);
    }
    if let Some(mut earlier) = dispatches::latest(cx, actor)? {
        if earlier.is_active() {
            let message = format!("{} still has the dispatch {}", actor.address(), earlier.id);
            return Err(
                Error::new(Code::ActorBusy, message).next("Wait for its report, or stop or abandon it")
            );
        }
        // The process is the new dispatch's now.
        earlier.set_release(Release::Released);
        earlier.save(cx)?;
    }
    capacity::require_free(cx, &actor.machine)?;
    budgets::admit(cx, task, actor)?;
    [&caller.id, &actor.id].into_iter().try_for_each(|id| loops::restart(cx, id))?;
    let dispatch = DispatchRecord {
        id: DispatchId::mint(cx.random()),
        seq: cx.next_seq()?,
        run: run.id.clone(),
        owner: run.owner.clone(),
        task: task.id.clone(),
        assignee: actor.id.clone(),
        assignee_handle: actor.address(),
        assignee_kind: actor.actor.kind(),
        machine: actor.machine.clone(),
        machine_name: actor.machine_name.clone(),
        launch: actor.launch.clone(),
        state: DispatchState::Starting,
        retained: false,
        unattended: false,
        requested: LaunchSettings::default(),
        report_exit: false,
        placement: Vec::new(),
        is_by_restricted: false,
        wording: None,
        earlier_rounds: task.rounds,
        verify: None,
        checking_since: None,
        evidence_at_exit: None,
        evidence: None,
        told_idle: false,
        told_error: false,
        failure_count: task.crashes,
        depth,
        retry_of: None,
        dispatched_at: cx.now,
        last_heartbeat_at: None,
        folder: None,
        worktree: None,
        log_start: None,
        kept: None,
        asker: None,
        is_taken_over: false,
        other_places: Vec::new(),
        move_failure: None,
    };
    dispatch.save(cx)?;
    task.dispatch = Some(dispatch.id.clone());
    task.move_to(cx, Move::Dispatched)?;
    actor.dispatch = Some(dispatch.id.clone());
    actor.save(cx)?;
    budgets::impose(cx, &dispatch)?;
    let data = json!({"dispatchId": dispatch.id, "taskId": task.id, "assignee": dispatch.assignee_handle});
    events::log(cx, caller, EventKind::DispatchCreated, Some(&run.id), data)?;
    Ok(dispatch)
}
