//! Dispatches: one actor's attempt at one task. A task has at most one that is active.

mod view;

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::calls::LaunchSettings;
use towline_proto::records::{
    DispatchStatus, Evidence, TaskStatus, TerminalState, Verdict, Verify, WorkerState,
};
use towline_proto::work::Assignment;
use towline_proto::{
    ActorKind, Code, DispatchId, Error, LaunchId, MachineId, MessageId, Name, Result, RunId, TaskId, Time,
};

use super::access::{self, MemberId};
use super::actors::{self, ActorId, ActorRecord};
use super::caller::Caller;
use super::events::{self, Cause};
use super::launches::{self, LaunchRecord};
use super::runs::{self, RunRecord};
use super::scope::{Cx, clipped};
use super::table::{In, Range, Seq, Table};
use super::tasks::{self, Move, TaskRecord};
use super::{brief, loops, questions, slots};

const DISPATCHES: Table<DispatchRecord> = Table::new("dispatch");
/// These three are kept for a dispatch's run, for its machine and for its run's owner.
const BY_AGE: Table<DispatchId> = Table::new("worker");
const BY_STATE: Table<DispatchId> = Table::new("worker-state");
const COUNTS: Table<BTreeMap<TerminalState, u64>> = Table::new("worker-count");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DispatchRecord {
    pub(super) id: DispatchId,
    seq: Seq,
    pub(super) run: RunId,
    owner: MemberId,
    pub(super) task: TaskId,
    pub(super) assignee: ActorId,
    pub(super) assignee_handle: String,
    pub(super) assignee_kind: ActorKind,
    pub(super) machine: MachineId,
    machine_name: Name,
    pub(super) launch: Option<LaunchId>,
    pub(super) status: DispatchStatus,
    pub(super) state: WorkerState,
    pub(super) terminal_state: TerminalState,
    /// The terminal state that it is indexed under.
    #[serde(skip)]
    indexed_as: Option<TerminalState>,
    pub(super) retained: bool,
    /// The host started it, and so releases it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) unattended: bool,
    pub(super) start: Start,
    pub(super) requested: LaunchSettings,
    pub(super) report_exit: bool,
    /// The flags that put a worker where this one was to run, from whichever folder they are given in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) placement: Vec<String>,
    /// Who started it may choose no folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_by_restricted: bool,
    /// Of its latest round.
    pub(super) report: Option<(Verdict, MessageId)>,
    /// A digest of what that report said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) wording: Option<String>,
    #[serde(default)]
    pub(super) earlier_rounds: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) verify: Option<Verify>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) checking_since: Option<Time>,
    /// What its folder held as it exited, if its exit is a report and it had reported before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) evidence_at_exit: Option<Evidence>,
    /// Of its latest report, accepted or refused by the check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) evidence: Option<Evidence>,
    /// The coordinator has heard of a turn that ended with no report, and of a provider's error.
    #[serde(default)]
    pub(super) told_idle: bool,
    #[serde(default)]
    pub(super) told_error: bool,
    failure_count: u32,
    pub(super) last_failure: Option<String>,
    pub(super) depth: u32,
    pub(super) retry_of: Option<DispatchId>,
    dispatched_at: Time,
    completed_at: Option<Time>,
    pub(super) last_heartbeat_at: Option<Time>,
}

/// Whether the worker got its brief.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Start {
    Unconfirmed,
    Confirmed,
    Failed { stage: String },
}

/// How a dispatch ends.
pub(super) enum End {
    Reported(Verdict),
    /// Its process ended with no report.
    Crashed(String),
    NeverStarted(String),
    /// Somebody took the task away, and chose where it goes.
    Fenced {
        state: WorkerState,
        why: String,
        task: Move,
    },
}

impl DispatchRecord {
    /// A third crash fails the task.
    const CRASH_LIMIT: u32 = 3;

    fn scopes(&self) -> [String; 3] {
        [self.run.to_string(), self.machine.to_string(), self.owner.to_string()]
    }

    pub(super) fn save(&mut self, cx: &mut Cx) -> Result<()> {
        DISPATCHES.put(cx.tx, &self.id, self);
        cx.changed(&self.id);
        self.reindex(cx, Some(self.terminal_state))
    }

    fn reindex(&mut self, cx: &mut Cx, state: Option<TerminalState>) -> Result<()> {
        let before = std::mem::replace(&mut self.indexed_as, state);
        if before == state {
            return Ok(());
        }
        cx.live.agenda.load_changed(&self.machine);
        for scope in self.scopes() {
            let mut counts = counts(cx, &scope)?;
            if let Some(before) = before {
                BY_STATE.delete(cx.tx, In(In(&scope, before), self.seq));
                counts.entry(before).and_modify(|count| *count -= 1);
            }
            if let Some(state) = state {
                BY_AGE.put(cx.tx, In(&scope, self.seq), &self.id);
                BY_STATE.put(cx.tx, In(In(&scope, state), self.seq), &self.id);
                *counts.entry(state).or_default() += 1;
            } else {
                BY_AGE.delete(cx.tx, In(&scope, self.seq));
            }
            counts.retain(|_, count| *count > 0);
            COUNTS.put(cx.tx, &scope, &counts);
        }
        Ok(())
    }

    /// The worker has its brief.
    pub(super) fn confirm(&mut self, cx: &mut Cx) -> Result<()> {
        if self.start == Start::Unconfirmed {
            self.start = Start::Confirmed;
        }
        if self.status == DispatchStatus::Pending {
            (self.status, self.state) = (DispatchStatus::Dispatched, WorkerState::Ready);
        }
        self.save(cx)
    }

    /// Ends an active dispatch, or another round of one, and moves its task, in one step.
    pub(super) fn end<'a>(
        &mut self,
        cx: &mut Cx,
        cause: impl Into<Cause<'a>>,
        end: End,
    ) -> Result<TaskRecord> {
        use {DispatchStatus as D, TaskStatus as T, WorkerState as W};
        let mut task = tasks::linked(cx, &self.task)?;
        task.crashes += u32::from(matches!(end, End::Crashed(_)));
        let was_active = self.status.is_active();
        let to;
        (self.status, self.state, self.last_failure, to) = match end {
            End::Reported(Verdict::Succeeded) => {
                (D::Completed, W::Succeeded, None, Move::Settled(T::Completed))
            }
            End::Reported(Verdict::Failed) => {
                (D::Failed, W::Failed, Some("it reported failure".into()), Move::Settled(T::Failed))
            }
            End::Crashed(why) if task.crashes >= Self::CRASH_LIMIT => {
                (D::CircuitBroken, W::Failed, Some(why), Move::Settled(T::Failed))
            }
            End::Crashed(why) | End::NeverStarted(why) => (D::Failed, W::Failed, Some(why), Move::Open),
            End::Fenced { state, task: to @ Move::Settled(T::Completed), .. } => {
                (D::Completed, state, None, to)
            }
            End::Fenced { state, why, task } => (D::Failed, state, Some(why), task),
        };
        self.failure_count = task.crashes;
        self.completed_at = Some(cx.now);
        self.checking_since = None;
        if was_active {
            self.terminal_state =
                if self.retained { TerminalState::Retained } else { TerminalState::Reclaimable };
        }
        self.save(cx)?;
        cx.live.agenda.dispatch_ended(&self.id);
        task.move_to(cx, to)?;
        questions::withdraw(cx, &self.assignee)?;
        let data =
            json!({"dispatchId": self.id, "taskId": self.task, "status": self.status, "state": self.state});
        events::log(cx, cause, "dispatch_ended", Some(&self.run), data)?;
        Ok(task)
    }

    pub(super) fn process(&self, cx: &Cx) -> Result<Option<LaunchRecord>> {
        Ok(self.launch.as_ref().map(|id| launches::get(cx, id)).transpose()?.flatten())
    }

    /// The dispatch that has taken this one's process over, if any.
    pub(super) fn successor(&self, cx: &Cx) -> Result<Option<DispatchId>> {
        Ok(actors::get(cx, &self.assignee)?
            .and_then(|actor| actor.dispatch)
            .filter(|latest| *latest != self.id))
    }

    /// Ends the process of one that has settled, if it was started for it.
    pub(super) fn release(&mut self, cx: &mut Cx) -> Result<()> {
        let ours = actors::get(cx, &self.assignee)?.is_some_and(|actor| actor.started_as_worker);
        let taken_over = self.successor(cx)?.is_some();
        self.terminal_state = match self.process(cx)?.filter(|_| !taken_over) {
            Some(mut launch) if ours => {
                launch.stop(cx)?;
                if launch.has_ended() { TerminalState::Released } else { TerminalState::ReleasePending }
            }
            // It was somebody's terminal or chat before it was a worker.
            Some(launch) if !launch.has_ended() => TerminalState::Retained,
            _ => TerminalState::Released,
        };
        self.save(cx)
    }

    /// Its process, if that was started for it and has had no later dispatch.
    fn own_process(&self, cx: &Cx) -> Result<Option<LaunchRecord>> {
        let is_own =
            |actor: ActorRecord| actor.started_as_worker && actor.dispatch.as_ref() == Some(&self.id);
        if actors::get(cx, &self.assignee)?.is_some_and(is_own) { self.process(cx) } else { Ok(None) }
    }

    /// Its coordinator is done with it. Only a chat keeps its secrets past its end, in order to be resumed.
    pub(super) fn delete_secrets(&self, cx: &mut Cx) -> Result<()> {
        let chat = self.own_process(cx)?.filter(|_| self.assignee_kind == ActorKind::Chat);
        chat.map_or(Ok(()), |launch| launch.delete_secrets(cx))
    }

    pub(super) fn assignment(&self, cx: &Cx) -> Result<Assignment> {
        let coordinator = runs::linked(cx, &self.run)?.coordinator_handle;
        let brief = brief::write(cx, &tasks::linked(cx, &self.task)?, self.assignee_kind, &coordinator)?;
        Ok(Assignment {
            run: self.run.clone(),
            task: self.task.clone(),
            dispatch: self.id.clone(),
            brief,
            verify: self.verify.clone(),
            report_exit: self.report_exit,
        })
    }
}

/// Gives a ready task to an actor that has no other. The dispatch is pending until confirmed.
pub(super) fn open(
    cx: &mut Cx,
    caller: &Caller,
    run: &RunRecord,
    task: &mut TaskRecord,
    actor: &mut ActorRecord,
) -> Result<DispatchRecord> {
    let depth = access::worker_depth(cx, caller)?;
    run.require_open()?;
    if task.status() != TaskStatus::Ready {
        return Err(task.not_startable(cx)?);
    }
    if let Some(mut earlier) = latest(cx, actor)? {
        if earlier.status.is_active() {
            let message = format!("{} still has the dispatch {}", actor.address(), earlier.id);
            return Err(
                Error::new(Code::ActorBusy, message).next("Wait for its report, or stop or abandon it")
            );
        }
        // The process is the new dispatch's now.
        earlier.terminal_state = TerminalState::Released;
        earlier.save(cx)?;
    }
    slots::require_free(cx, &actor.machine)?;
    [&caller.id, &actor.id].into_iter().try_for_each(|id| loops::restart(cx, id))?;
    let mut dispatch = DispatchRecord {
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
        status: DispatchStatus::Pending,
        state: WorkerState::Starting,
        terminal_state: TerminalState::Active,
        indexed_as: None,
        retained: false,
        unattended: false,
        start: Start::Unconfirmed,
        requested: LaunchSettings::default(),
        report_exit: false,
        placement: Vec::new(),
        is_by_restricted: false,
        report: None,
        wording: None,
        earlier_rounds: 0,
        verify: None,
        checking_since: None,
        evidence_at_exit: None,
        evidence: None,
        told_idle: false,
        told_error: false,
        failure_count: task.crashes,
        last_failure: None,
        depth,
        retry_of: None,
        dispatched_at: cx.now,
        completed_at: None,
        last_heartbeat_at: None,
    };
    dispatch.save(cx)?;
    task.dispatch = Some(dispatch.id.clone());
    task.move_to(cx, Move::Dispatched)?;
    actor.dispatch = Some(dispatch.id.clone());
    actor.save(cx)?;
    let data = json!({"dispatchId": dispatch.id, "taskId": task.id, "assignee": dispatch.assignee_handle});
    events::log(cx, caller, "dispatch_created", Some(&run.id), data)?;
    Ok(dispatch)
}

fn loaded(dispatch: DispatchRecord) -> DispatchRecord {
    DispatchRecord { indexed_as: Some(dispatch.terminal_state), ..dispatch }
}

pub(super) fn get(cx: &Cx, id: &DispatchId) -> Result<Option<DispatchRecord>> {
    Ok(DISPATCHES.get(cx.tx, id)?.map(loaded))
}

pub(super) fn linked(cx: &Cx, id: &DispatchId) -> Result<DispatchRecord> {
    DISPATCHES.linked(cx.tx, id).map(loaded)
}

/// An actor's latest dispatch, unless a reset took it.
pub(super) fn latest(cx: &Cx, actor: &ActorRecord) -> Result<Option<DispatchRecord>> {
    Ok(actor.dispatch.as_ref().map(|id| get(cx, id)).transpose()?.flatten())
}

pub(super) fn visible(cx: &Cx, caller: &Caller, id: &DispatchId) -> Result<DispatchRecord> {
    match get(cx, id)? {
        Some(dispatch) if access::sees_dispatch(cx, caller, &dispatch)? => Ok(dispatch),
        _ => Err(not_found(id)),
    }
}

pub(super) fn not_found(id: &DispatchId) -> Error {
    let message = format!("no dispatch {} is in view", clipped(id.as_str(), 80));
    Error::new(Code::DispatchNotFound, message).next("towline worker-list")
}

/// The scope that holds all the dispatches that the caller sees.
pub(super) fn scope_of(caller: &Caller) -> String {
    let machine = &caller.machine;
    if machine.trusted { machine.member.to_string() } else { machine.id.to_string() }
}

/// `scope` is the id of a run, a machine or a member.
pub(super) fn within(scope: impl Display, state: Option<TerminalState>) -> Range<DispatchId> {
    match state {
        Some(state) => BY_STATE.within(In(scope, state)),
        None => BY_AGE.within(scope),
    }
}

pub(super) fn active(cx: &Cx, scope: impl Display) -> Result<Vec<DispatchRecord>> {
    within(scope, Some(TerminalState::Active)).all(cx.tx)?.iter().map(|id| linked(cx, id)).collect()
}

pub(super) fn counts(cx: &Cx, scope: impl Display) -> Result<BTreeMap<TerminalState, u64>> {
    Ok(COUNTS.get(cx.tx, scope)?.unwrap_or_default())
}

/// Deletes a run's dispatches, and the output of their workers that have ended.
pub(super) fn clear(cx: &mut Cx, run: &RunId) -> Result<()> {
    for id in within(run, None).all(cx.tx)? {
        let mut dispatch = linked(cx, &id)?;
        match dispatch.own_process(cx)? {
            Some(mut launch) if launch.has_ended() => launch.free(cx)?,
            _ => dispatch.delete_secrets(cx)?,
        }
        // Its title is its task's.
        if let Some(mut actor) = actors::get(cx, &dispatch.assignee)?.filter(|actor| actor.started_as_worker)
        {
            actor.title = None;
            actor.save(cx)?;
        }
        dispatch.reindex(cx, None)?;
        DISPATCHES.delete(cx.tx, &id);
        cx.changed(id);
    }
    COUNTS.delete(cx.tx, run);
    Ok(())
}
