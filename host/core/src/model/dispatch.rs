//! A dispatch: one actor's attempt at one task.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use towline_proto::calls::LaunchSettings;
use towline_proto::records::{
    Dispatch, DispatchStatus, Evidence, TerminalState, Verdict, Verify, WorkerState,
};
use towline_proto::transfer::{Commit, Work};
use towline_proto::{ActorKind, DispatchId, LaunchId, MachineId, MessageId, Name, RunId, TaskId, Time};

use super::actor::ActorId;
use super::machine::MemberId;
use super::work::RecordedCaller;
use crate::kv::{Key, Seq};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DispatchRecord {
    pub(crate) id: DispatchId,
    pub(crate) seq: Seq,
    pub(crate) run: RunId,
    pub(crate) owner: MemberId,
    pub(crate) task: TaskId,
    pub(crate) assignee: ActorId,
    pub(crate) assignee_handle: String,
    pub(crate) assignee_kind: ActorKind,
    pub(crate) machine: MachineId,
    pub(crate) machine_name: Name,
    pub(crate) launch: Option<LaunchId>,
    pub(crate) state: DispatchState,
    /// Its coordinator wants its process kept.
    pub(crate) retained: bool,
    /// The host started it, and so releases it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) unattended: bool,
    pub(crate) requested: LaunchSettings,
    pub(crate) report_exit: bool,
    /// The flags that put a worker where this one was to run, from whichever folder they are given in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) placement: Vec<String>,
    /// Who started it may choose no folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_by_restricted: bool,
    /// A digest of what its latest report said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) wording: Option<String>,
    #[serde(default)]
    pub(crate) earlier_rounds: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) verify: Option<Verify>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) checking_since: Option<Time>,
    /// What its folder held as it exited, if its exit is a report and it had reported before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) evidence_at_exit: Option<Evidence>,
    /// Of its latest report, accepted or refused by the check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) evidence: Option<Evidence>,
    /// The coordinator has heard of a turn that ended with no report, and of a provider's error.
    #[serde(default)]
    pub(crate) told_idle: bool,
    #[serde(default)]
    pub(crate) told_error: bool,
    pub(crate) failure_count: u32,
    pub(crate) depth: u32,
    pub(crate) retry_of: Option<DispatchId>,
    pub(crate) dispatched_at: Time,
    pub(crate) last_heartbeat_at: Option<Time>,
    /// Where its process was started, once it has been.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) folder: Option<String>,
    /// The one that was made for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) worktree: Option<MadeWorktree>,
    /// Where its part begins, in the log of a process that had another before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) log_start: Option<u64>,
    /// What its worktree held when that was removed, if it had not reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) kept: Option<Work>,
    /// Who started it by hand, if the host may have to start its fallback for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) asker: Option<RecordedCaller>,
    /// Its quota was spent, and its task went to another agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_taken_over: bool,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) other_places: Vec<OtherPlace>,
    /// What became of its latest move, if that failed. It follows the task's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) move_failure: Option<String>,
}

/// One that a dispatch was moved from, or was to be moved to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OtherPlace {
    pub(crate) machine: MachineId,
    pub(crate) machine_name: Name,
    pub(crate) launch: LaunchId,
    /// None if its worker never had it.
    pub(crate) folder: Option<String>,
    pub(crate) worktree: Option<MadeWorktree>,
    /// What it held when its worker left.
    pub(crate) carried: Option<Commit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MadeWorktree {
    pub(crate) launch: LaunchId,
    pub(crate) repo: String,
    pub(crate) path: String,
}

/// Where a dispatch stands. Every status and state that callers see is derived from this.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DispatchState {
    /// The worker is not known to have its brief.
    Starting,
    /// The same, and whoever started it has stopped waiting for that.
    Overdue,
    Working,
    Ended {
        at: Time,
        ending: Ending,
        start: Start,
        release: Release,
    },
}

/// How a dispatch ended. Each text says why.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// With the report of its latest round.
    Reported(Verdict, MessageId),
    /// Its process never started, or ended with no report.
    Failed(String),
    /// As `Failed`, once too often for its task.
    CircuitBroken(String),
    /// Its machine has yet to confirm the stop.
    Stopping(String),
    Stopped(String),
    /// Its process was left alone.
    Abandoned(String),
    /// Its coordinator marked its task completed.
    MarkedCompleted,
}

/// What has become of the process of a dispatch that has ended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Release {
    Reclaimable,
    Retained,
    #[serde(rename = "release_pending")]
    Pending,
    Released,
}

/// Whether the worker got its brief.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    Unconfirmed,
    Confirmed,
    Failed { stage: String },
}

impl DispatchRecord {
    pub(crate) fn is_active(&self) -> bool {
        self.ending().is_none()
    }

    /// Active, and not yet known to have its brief.
    pub(crate) fn is_starting(&self) -> bool {
        matches!(self.state, DispatchState::Starting | DispatchState::Overdue)
    }

    pub(crate) fn ending(&self) -> Option<&Ending> {
        if let DispatchState::Ended { ending, .. } = &self.state { Some(ending) } else { None }
    }

    pub(crate) fn report(&self) -> Option<(Verdict, &MessageId)> {
        if let Some(Ending::Reported(verdict, message)) = self.ending() {
            Some((*verdict, message))
        } else {
            None
        }
    }

    pub(crate) fn start(&self) -> &Start {
        match &self.state {
            DispatchState::Starting | DispatchState::Overdue => &Start::Unconfirmed,
            DispatchState::Working => &Start::Confirmed,
            DispatchState::Ended { start, .. } => start,
        }
    }

    pub(crate) fn status(&self) -> DispatchStatus {
        match self.ending() {
            None if self.is_starting() => DispatchStatus::Pending,
            None => DispatchStatus::Dispatched,
            Some(Ending::Reported(Verdict::Succeeded, _) | Ending::MarkedCompleted) => {
                DispatchStatus::Completed
            }
            Some(Ending::CircuitBroken(_)) => DispatchStatus::CircuitBroken,
            Some(_) => DispatchStatus::Failed,
        }
    }

    pub(crate) fn worker_state(&self) -> WorkerState {
        match (&self.state, self.ending()) {
            (DispatchState::Starting, _) => WorkerState::Starting,
            (DispatchState::Overdue, _) => WorkerState::OutcomeUnknown,
            (_, None) => WorkerState::Ready,
            (_, Some(Ending::Reported(Verdict::Succeeded, _))) => WorkerState::Succeeded,
            (_, Some(Ending::Reported(..) | Ending::Failed(_) | Ending::CircuitBroken(_))) => {
                WorkerState::Failed
            }
            (_, Some(Ending::Stopping(_))) => WorkerState::StopUnknown,
            (_, Some(Ending::Stopped(_))) => WorkerState::Stopped,
            (_, Some(Ending::Abandoned(_) | Ending::MarkedCompleted)) => WorkerState::Abandoned,
        }
    }

    pub(crate) fn terminal_state(&self) -> TerminalState {
        let DispatchState::Ended { release, .. } = self.state else { return TerminalState::Active };
        match release {
            Release::Reclaimable => TerminalState::Reclaimable,
            Release::Retained => TerminalState::Retained,
            Release::Pending => TerminalState::ReleasePending,
            Release::Released => TerminalState::Released,
        }
    }

    /// Does nothing to one that is active.
    pub(crate) fn set_release(&mut self, to: Release) {
        if let DispatchState::Ended { release, .. } = &mut self.state {
            *release = to;
        }
    }

    pub(crate) fn last_failure(&self) -> Option<&str> {
        use Ending::*;
        match self.ending()? {
            Reported(Verdict::Succeeded, _) | MarkedCompleted => None,
            Reported(Verdict::Failed, _) => Some("it reported failure"),
            Failed(why) | CircuitBroken(why) | Stopping(why) | Stopped(why) | Abandoned(why) => Some(why),
        }
    }

    /// The dispatch as it was in each of its other places, and then as it is. Only the last may be saved.
    pub(crate) fn in_each_place(mut self) -> Vec<Self> {
        let others = std::mem::take(&mut self.other_places);
        let earlier = Vec::from_iter(others.iter().cloned().map(|place| {
            let OtherPlace { machine, machine_name, launch, folder, worktree, .. } = place;
            Self {
                machine,
                machine_name,
                launch: Some(launch),
                folder,
                worktree,
                evidence: None,
                ..self.clone()
            }
        }));
        earlier.into_iter().chain([Self { other_places: others, ..self }]).collect()
    }

    /// What it is indexed under.
    pub(crate) fn scopes(&self) -> [Scope; 3] {
        [self.run.as_str(), self.machine.as_str(), &self.owner.to_string()].map(|id| Scope(id.into()))
    }

    pub(crate) fn view(&self) -> Dispatch {
        Dispatch {
            id: self.id.clone(),
            run_id: self.run.clone(),
            task_id: self.task.clone(),
            assignee_handle: self.assignee_handle.clone(),
            assignee_pane_key: (self.assignee_kind != ActorKind::Name).then(|| self.assignee_handle.clone()),
            status: self.status(),
            failure_count: self.failure_count,
            last_failure: self.last_failure().map(String::from),
            depth: self.depth,
            retry_of_dispatch_id: self.retry_of.clone(),
            dispatched_at: self.dispatched_at,
            completed_at: if let DispatchState::Ended { at, .. } = self.state { Some(at) } else { None },
            last_heartbeat_at: self.last_heartbeat_at,
        }
    }
}

/// The id of a run, a task, a machine or a member, as what an index is kept for.
pub(crate) struct Scope(String);

impl Scope {
    pub(crate) fn of(id: &impl Key<Self>) -> Self {
        Self(id.to_string())
    }
}

impl Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
