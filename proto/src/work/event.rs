//! What a machine tells the host of its processes.

use serde::{Deserialize, Serialize};

use super::Exit;
use crate::agents::AgentQuestion;
use crate::budget::{AccountFault, Pause};
use crate::records::{Activity, Evidence, Usage, Warning};
use crate::{DeliveryId, DispatchId, LaunchId, MessageId, TaskId, Time};

/// Goes up through the outbox, in order with the calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// Sent as soon as it exists, whatever becomes of the launch.
    WorktreeMade {
        launch: LaunchId,
        path: String,
    },
    /// Sent before the process is spawned, so before its first call.
    Announced {
        launch: LaunchId,
        secret_hash: String,
        /// What its place lacks, though it can start.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<Warning>,
    },
    Started {
        launch: LaunchId,
        pid: u32,
        program: String,
        cwd: String,
        /// Its keeper takes [`Control`](super::Control)s, as one of version 1 does not.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        can_pause: bool,
    },
    /// No process is left. `stage` is `transfer`, `worktree`, `setup`, `folder`, `command`, `environment` or `spawn`.
    StartFailed {
        launch: LaunchId,
        stage: String,
        error: String,
    },
    Injected {
        dispatch: DispatchId,
        /// Where the process's log ended as it got the brief.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cursor: Option<u64>,
    },
    /// `done` means idle and able to take [`Order::Mail`](super::Order::Mail), so a plain command never says it.
    Activity {
        launch: LaunchId,
        activity: Activity,
    },
    /// An agent's own id for its conversation, whenever that changes.
    Conversation {
        launch: LaunchId,
        id: String,
    },
    /// An agent's turn is over and it is idle. `error` is the provider's, and `usage` is the sum for
    /// this launch so far. Comes after the calls made in the turn.
    TurnEnded {
        launch: LaunchId,
        error: Option<String>,
        usage: Usage,
        /// Work of its own runs on, whose end starts another turn.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        background: bool,
        /// Set if that is what the error means.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fault: Option<AccountFault>,
    },
    /// The sum for this launch so far, in the middle of a turn.
    Used {
        launch: LaunchId,
        usage: Usage,
    },
    /// Its keeper sees what the agent's tools give its model, and so takes [`Order::Confirm`](super::Order::Confirm).
    Confirms {
        launch: LaunchId,
    },
    /// Its agent takes urgent mail inside a turn.
    Steers {
        launch: LaunchId,
    },
    /// It is held back from now on, or with no `pause` goes on. Comes before the end of the turn that it cuts short.
    Paused {
        launch: LaunchId,
        pause: Option<Pause>,
    },
    /// A [`Control::Interrupt`](super::Control::Interrupt) has had its effect.
    Interrupted {
        launch: LaunchId,
    },
    /// How long it has been at work in all. Told whenever it comes to rest under a limit on time.
    Worked {
        launch: LaunchId,
        time_ms: u64,
    },
    /// What its provider says of the window that is nearest to its limit.
    Quota {
        launch: LaunchId,
        used_percent: f64,
        resets_at: Option<Time>,
    },
    /// Which mail of an [`Order::Confirm`](super::Order::Confirm) the model was given whole, and which it went on without.
    /// A message that it missed may yet be seen in the same turn.
    Confirmed {
        launch: LaunchId,
        seen: Vec<MessageId>,
        missed: Vec<MessageId>,
    },
    /// Whether the agent itself confirmed that it took in an [`Order::Mail`](super::Order::Mail).
    Receipt {
        launch: LaunchId,
        delivery: DeliveryId,
        taken: bool,
    },
    /// An agent waits at a permission prompt. `id` is unique within the launch. Unless `answerable`,
    /// only a person at its terminal can answer.
    Approval {
        launch: LaunchId,
        id: String,
        tool: String,
        detail: String,
        answerable: bool,
        /// What else the agent says of it, such as why it asks, as lines.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        context: String,
        /// Set if it wants answers to these rather than a yes or no.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        questions: Vec<AgentQuestion>,
    },
    ApprovalClosed {
        launch: LaunchId,
        id: String,
    },
    /// A report is held while its check runs.
    Checking {
        dispatch: DispatchId,
    },
    /// The evidence for an exit that stands for a report, before its [`Event::Exited`]; or for a report
    /// that the relay refused while the link was down.
    Examined {
        dispatch: DispatchId,
        evidence: Box<Evidence>,
        /// For a restored host, which may not know the dispatch.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task: Option<TaskId>,
    },
    /// Comes after all of the launch's calls, and only on evidence.
    Exited {
        launch: LaunchId,
        exit: Exit,
        tail: Vec<String>,
    },
    /// Data in the machine's home was damaged. The first line of `text` says which, and the rest what is lost.
    Damaged {
        text: String,
        /// The launch whose record is lost, with the orders that it held.
        launch: Option<LaunchId>,
    },
    /// The host refused the entry `seq` after its sender had been told that it was queued.
    Unheard {
        seq: u64,
    },
}
