//! Records as callers see them. They only ever gain fields. A field described as JSON text holds
//! JSON inside a string, because scripts parse it so.

mod evidence;
mod summary;

use serde_json::{Map, Value};

pub use self::evidence::{CheckRun, Evidence, LeftOut, Verify};
pub use self::summary::*;
pub use crate::budget::{Budget, Measure, Quota, Spent, Usage};
use crate::{
    ActorKind, DispatchId, GateId, MachineKind, MessageId, Name, Origin, RunId, SessionId, TaskId,
    TerminalId, Time,
};

words! {
    pub enum Confinement {
        Confined = "confined",
        Unconfined = "unconfined",
    }

    pub enum TaskStatus {
        Pending = "pending",
        Ready = "ready",
        Dispatched = "dispatched",
        Blocked = "blocked",
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
    }

    pub enum DispatchStatus {
        Pending = "pending",
        Dispatched = "dispatched",
        Completed = "completed",
        Failed = "failed",
        CircuitBroken = "circuit_broken",
    }

    pub enum GateStatus {
        Pending = "pending",
        Resolved = "resolved",
        /// Never given, since a gate waits for as long as it takes
        Timeout = "timeout",
    }

    pub enum MessageType {
        Status = "status",
        Dispatch = "dispatch",
        WorkerDone = "worker_done",
        MergeReady = "merge_ready",
        Escalation = "escalation",
        Handoff = "handoff",
        DecisionGate = "decision_gate",
        Question = "question",
        Heartbeat = "heartbeat",
    }

    pub enum Priority {
        Normal = "normal",
        High = "high",
        Urgent = "urgent",
    }

    pub enum Verdict {
        Succeeded = "succeeded",
        Failed = "failed",
    }

    pub enum Mode {
        Chat = "chat",
        Terminal = "terminal",
    }

    pub enum WorkerState {
        Queued = "queued",
        Starting = "starting",
        Ready = "ready",
        OutcomeUnknown = "outcome_unknown",
        Succeeded = "succeeded",
        Failed = "failed",
        StopUnknown = "stop_unknown",
        Stopped = "stopped",
        Abandoned = "abandoned",
    }

    /// What has become of a worker's process.
    pub enum TerminalState {
        Active = "active",
        Reclaimable = "reclaimable",
        Retained = "retained",
        ReleasePending = "release_pending",
        Released = "released",
        /// Never given, since a release is pending until its machine confirms it
        ReleaseUnknown = "release_unknown",
    }

    pub enum Liveness {
        Live = "live",
        Exited = "exited",
        Unverifiable = "unverifiable",
    }

    pub enum Activity {
        Working = "working",
        Waiting = "waiting",
        Blocked = "blocked",
        Done = "done",
        /// Its provider's quota is spent, and it goes on by itself
        Limited = "limited",
        /// It was interrupted, or its budget is spent
        Paused = "paused",
        Unknown = "unknown",
    }

    pub enum ProcessStatus {
        Starting = "starting",
        Running = "running",
        Exited = "exited",
    }

    pub enum LinkState {
        Online = "online",
        Connecting = "connecting",
        Offline = "offline",
        NeedsLogin = "needs_login",
    }

    pub enum QuestionStatus {
        Pending = "pending",
        Answered = "answered",
    }

    pub enum Role {
        User = "user",
        Assistant = "assistant",
        Tool = "tool",
        System = "system",
    }
}

impl DispatchStatus {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Dispatched)
    }
}

impl MessageType {
    /// Whether its recipient has to act on it.
    pub fn needs_action(self) -> bool {
        !matches!(self, Self::Status | Self::Heartbeat)
    }
}

rows! {
    pub struct Run {
        pub id: RunId,
        pub objective: String,
        pub coordinator_handle: String,
        pub consumer_generation: u64,
        pub created_at: Time,
        pub updated_at: Time,
        pub closed_at: Option<Time>,
        pub outcome: Option<String>,
    }

    pub struct Task {
        pub id: TaskId,
        pub run_id: RunId,
        pub parent_id: Option<TaskId>,
        pub task_title: Option<String>,
        pub display_name: Option<String>,
        pub spec: String,
        pub status: TaskStatus,
        /// JSON text: an array of task ids.
        pub deps: String,
        /// JSON text.
        pub result: Option<String>,
        pub created_at: Time,
        pub completed_at: Option<Time>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub assignee_handle: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub dispatch_id: Option<DispatchId>,
        /// The dependencies and gates that hold it back.
        #[serde(default)]
        pub waiting_on: Vec<Obstacle>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub spec_truncated: bool,
        /// Set if the host is to start it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub when_ready: Option<WhenReady>,
    }

    pub struct WhenReady {
        /// The machines that it may start on.
        pub on: Vec<Name>,
        /// Why it has not been started, though it is ready.
        pub obstacle: Option<String>,
    }

    pub struct Obstacle {
        pub id: String,
        pub status: String,
    }

    pub struct Dispatch {
        pub id: DispatchId,
        pub run_id: RunId,
        pub task_id: TaskId,
        pub assignee_handle: String,
        /// The same again for a chat or terminal, and null for a name.
        #[serde(default)]
        pub assignee_pane_key: Option<String>,
        pub status: DispatchStatus,
        pub failure_count: u32,
        pub last_failure: Option<String>,
        pub depth: u32,
        pub retry_of_dispatch_id: Option<DispatchId>,
        pub dispatched_at: Time,
        pub completed_at: Option<Time>,
        pub last_heartbeat_at: Option<Time>,
    }

    pub struct Message {
        pub id: MessageId,
        pub run_id: Option<RunId>,
        pub from_handle: String,
        pub to_handle: String,
        pub subject: String,
        pub body: String,
        #[serde(rename = "type")]
        pub kind: MessageType,
        pub priority: Priority,
        pub thread_id: Option<String>,
        /// JSON text.
        pub payload: Option<String>,
        /// 0 or 1.
        pub read: u8,
        pub created_at: Time,
        pub delivered_at: Option<Time>,
        pub origin: Origin,
    }

    pub struct Question {
        pub message_id: MessageId,
        pub run_id: Option<RunId>,
        pub asker_handle: String,
        pub question: String,
        pub options: Vec<String>,
        pub status: QuestionStatus,
        pub answer_body: Option<String>,
        pub created_at: Time,
    }

    pub struct Gate {
        pub id: GateId,
        pub run_id: RunId,
        pub task_id: TaskId,
        pub question: String,
        /// JSON text: an array of strings.
        pub options: String,
        pub status: GateStatus,
        pub resolution: Option<String>,
        pub resolved_by: Option<String>,
        pub created_at: Time,
        pub resolved_at: Option<Time>,
    }
}

shapes! {
    pub struct Worker {
        pub dispatch_id: DispatchId,
        pub task_id: TaskId,
        pub run_id: RunId,
        pub machine: Name,
        pub worker_state: WorkerState,
        pub dispatch_status: DispatchStatus,
        pub agent_terminal_handle: String,
        pub terminal_state: TerminalState,
        pub projection: Projection,
        pub title: String,
        pub started_at: Time,
        pub agent: Option<String>,
        pub usage: Usage,
        /// When it came to the permission prompt that it waits at.
        pub blocked_since: Option<Time>,
        /// The command that must pass before its success counts.
        pub verify: Option<String>,
        /// When that check began, while it runs.
        pub checking_since: Option<Time>,
        /// Of its latest report, accepted or refused by the check.
        pub evidence: Option<Evidence>,
        pub pid: Option<u32>,
        pub exit_code: Option<i32>,
        #[serde(default)]
        pub resource: WorkerResource,
    }

    #[derive(Default)]
    pub struct WorkerResource {
        pub terminal_handle: String,
        /// Set if a worktree was made for it.
        pub worktree_id: Option<String>,
    }

    pub struct Projection {
        pub liveness: LivenessView,
        pub stage: Stage,
        pub next_action: NextAction,
    }

    pub struct LivenessView {
        pub verdict: Liveness,
    }

    pub struct Stage {
        pub activity: Activity,
        /// When its quota is reset, if it is `limited` and its provider says.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub until: Option<Time>,
    }

    pub struct NextAction {
        /// `none`, `wait`, `reply`, `approve`, `resume`, `release` or `inspect`.
        pub kind: String,
        /// Arguments to `towline`; empty if nothing is due.
        pub argv: Vec<String>,
    }

    pub struct Machine {
        pub name: Name,
        pub kind: MachineKind,
        pub state: LinkState,
        pub rtt_ms: Option<f64>,
        pub trusted: bool,
        /// Whether it is the host now. The kind `host` stays with the machine that was the first.
        #[serde(default)]
        pub is_host: bool,
        /// Whether it may take over from a host that has died.
        #[serde(default)]
        pub is_standby: bool,
        pub max_workers: Option<u32>,
        /// The orders that it has yet to carry out.
        #[serde(default)]
        pub waiting_orders: u64,
        /// Why it is not online.
        pub last_error: Option<String>,
    }

    /// One finding of `machine doctor`.
    pub struct Check {
        pub name: String,
        pub ok: bool,
        pub detail: String,
        pub remedy: Option<String>,
    }

    pub struct ActorInfo {
        pub address: String,
        pub kind: ActorKind,
        pub machine: Name,
        pub wake: Option<String>,
        pub created_at: Time,
    }

    pub struct Terminal {
        pub handle: TerminalId,
        pub title: Option<String>,
        pub machine: Name,
        pub status: ProcessStatus,
        pub liveness: Liveness,
        pub pid: Option<u32>,
        pub exit_code: Option<i32>,
        /// Lines of output; empty in a listing.
        pub tail: Vec<String>,
        /// It runs, and its machine is online.
        #[serde(default)]
        pub connected: bool,
        /// The same, since any such terminal takes input.
        #[serde(default)]
        pub writable: bool,
        /// Of the worktree that it was started in, if the host knows that one.
        pub worktree_id: Option<String>,
        pub worktree_path: Option<String>,
        /// In milliseconds since 1970. Null before any output, and where its machine was not asked or did not answer.
        pub last_output_at: Option<u64>,
        /// Only from `terminal read`, and then the same as its `cursor`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub next_cursor: Option<String>,
        /// Only from `terminal read`: `stream`, `screen`, or `screen-unavailable` if the stream stands in for a screen.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub source: Option<String>,
    }

    pub struct Chat {
        pub id: SessionId,
        pub address: String,
        pub machine: Name,
        pub status: ProcessStatus,
        pub liveness: Liveness,
        pub activity: Activity,
        /// When its quota is reset, if it is `limited` and its provider says.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub until: Option<Time>,
        pub agent: Option<String>,
        /// `terminal` while it is open in its agent's own view.
        pub mode: Mode,
        pub cwd: Option<String>,
        pub usage: Usage,
        pub pid: Option<u32>,
        pub exit_code: Option<i32>,
    }

    /// A permission prompt that an agent waits at.
    pub struct Approval {
        pub id: String,
        /// The chat or terminal.
        pub address: String,
        pub machine: Name,
        pub dispatch_id: Option<DispatchId>,
        pub tool: String,
        pub detail: String,
        /// `detail` is only the start of what it asks for.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub is_cut: bool,
        /// By `chat approve` and `chat deny`; otherwise only in its terminal.
        pub answerable: bool,
        pub created_at: Time,
    }

    /// One entry of a chat's transcript.
    pub struct Turn {
        pub role: Role,
        pub text: String,
        pub at: Time,
    }

    pub struct LogEvent {
        pub seq: u64,
        pub kind: String,
        pub actor: Option<String>,
        pub origin: Origin,
        /// Whose machine it came from.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub member: Option<Name>,
        pub at: Time,
        pub run_id: Option<RunId>,
        /// The ids that it concerns; for a refusal, its verb, code and message.
        pub data: Map<String, Value>,
    }

    /// In the result of every change.
    pub struct Mutation {
        pub request_id: String,
        pub replayed: bool,
    }
}

shapes! {
    pub struct Warning {
        pub code: String,
        pub message: String,
    }
}
