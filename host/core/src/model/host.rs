//! The host's own record: what a store says about itself, the event log, and the warnings that `status` shows.

use serde::{Deserialize, Serialize};
use towline_proto::calls::Warning;
use towline_proto::records::LogEvent;
use towline_proto::{HostId, MachineId, RunId, Time};

use super::actor::ActorId;
use super::machine::MemberId;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EventRecord {
    pub(crate) event: LogEvent,
    pub(crate) machine: MachineId,
    pub(crate) member: MemberId,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WarningRecord {
    pub(crate) at: Time,
    pub(crate) member: MemberId,
    pub(crate) machine: MachineId,
    pub(crate) warning: Warning,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cause: Option<WarningCause>,
}

/// What a warning is shown no longer than.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WarningCause {
    Unattended(RunId),
    Held(ActorId),
}

/// What can be logged. Callers and the store have each name in snake case, so a released name never changes.
#[rustfmt::skip]
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventKind {
    ActorAdded, AlertSent, BudgetSet, BackupWritten, BaseArrived, BranchesFetched, CallRefused, ChatClosed, ChatOpened, ChatRemoved,
    ChatTurn, CheckFailed, DataDamaged, DispatchCreated, DispatchEnded, FileCopied, GateCreated, GateResolved,
    GithubComment, GithubHeld, GithubNotAllowed, GithubPostRefused, GithubPosted, GithubReceived,
    GithubRevived, GithubStartFailed, GithubUnreadAtClose, HostMoved, HostRestored, HostStopped, LandingHeld,
    LandingQueued, LinkRefused, MachineAdded, MachineCapped, MachineChanged, MachineConfined, MachineJoined,
    MachineOffline, MachineOnline, MachineRemoved, MachineShared, MachineTrusted, MachineUnshared,
    MessageSent, PlanApplied, ProcessEnded, ProcessOrdered, PromptApproved, PromptDenied, PullOpened, RepoAdded, RepoSet,
    Reset, ReviewStarted, RunClosed, RunCreated, RunFinished, RunLinked, RunShared, RunStalled, RunUsed, StampMismatch,
    StartQueued, TaskCleaned, TaskCreated, TaskDropped, TaskLanded, TaskRestarted, TaskUpdated, TeamInvited,
    TeamListening, TeamRevoked, TerminalClosed, TerminalRenamed, TerminalTyped, UnknownProcesses, VerdictGiven,
    StandbyAdded, StandbyRemoved, MoveFailed, MoveStarted, WorkerMoved, WorkerReleased,
    WorkerInterrupted, WorkerPaused, WorkerResumed, WorkerRetained, WorkerTakenOver, WorkerStopped, WorktreeCreated,
    WorktreeLabelled, WorktreeRemoved,
}

impl EventKind {
    pub(crate) fn word(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

/// What a store says about itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Of the records and their keys.
    pub(crate) format: u32,
    pub(crate) host: HostId,
    pub(crate) epoch: u64,
    /// The epochs since the last restore, each of which began with a change of host.
    #[serde(default)]
    pub(crate) moves: u64,
}

pub(crate) const FORMAT: u32 = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Restore {
    pub(crate) at: Time,
    pub(crate) by: ActorId,
}
