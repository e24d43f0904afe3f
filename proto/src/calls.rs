//! Every verb that the host answers: its arguments, its result and its place in one table.
//!
//! The CLI and the host each build their side from [`with_verbs`](crate::with_verbs), so a verb
//! that lacks its rule or its rendering does not compile.

mod actors;
mod care;
mod chats;
mod explain;
mod fleet;
mod gates;
mod github;
mod machines;
mod mail;
mod plans;
mod runs;
mod tasks;
mod team;
mod terminals;
mod watching;
mod workers;
mod worktrees;

pub use {
    actors::*, care::*, chats::*, explain::*, fleet::*, gates::*, github::*, machines::*, mail::*, plans::*,
    runs::*, tasks::*, team::*, terminals::*, watching::*, workers::*, worktrees::*,
};

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Result;
use crate::codec::Json;

/// Calls `$each! { Type = "words", Effect, Reply; … }` with the table of verbs.
#[macro_export]
macro_rules! with_verbs {
    ($each:ident) => {
        $each! {
            RunCreate = "run-create", Change, RunReply;
            RunUse = "run-use", Change, RunReply;
            RunCurrent = "run-current", Read, RunReply;
            RunShow = "run-show", Read, RunReply;
            RunList = "run-list", Read, RunListReply;
            RunClose = "run-close", Change, RunReply;
            RunLink = "run-link", Change, RunLinkReply;
            TaskCreate = "task-create", Change, TaskReply;
            TaskList = "task-list", Read, TaskListReply;
            TaskUpdate = "task-update", Change, TaskReply;
            PlanApply = "plan apply", Change, PlanReply;
            GateCreate = "gate-create", Change, GateReply;
            GateResolve = "gate-resolve", Change, GateReply;
            GateList = "gate-list", Read, GateListReply;
            RequestShow = "request-show", Read, RequestReply;
            Reset = "reset", Change, ResetReply;

            SendMail = "send", Queued, SendReply;
            CheckMail = "check", Repeatable, CheckReply;
            Reply = "reply", Queued, ReplyReply;
            Ask = "ask", Queued, AskReply;
            Inbox = "inbox", Read, InboxReply;
            CommentIssue = "comment-issue", Change, CommentReply;
            CommentPr = "comment-pr", Change, CommentReply;

            WorkerStart = "worker-start", Change, WorkerStartReply;
            DispatchTask = "dispatch", Change, DispatchReply;
            DispatchShow = "dispatch-show", Read, DispatchShowReply;
            Brief = "brief", Read, BriefReply;
            WorkerShow = "worker-show", Read, WorkerShowReply;
            WorkerList = "worker-list", Read, WorkerListReply;
            WorkerRead = "worker-read", Read, WorkerReadReply;
            WorkerStop = "worker-stop", Change, WorkerStateReply;
            WorkerAbandon = "worker-abandon", Change, WorkerStateReply;
            WorkerRelease = "worker-release", Change, TerminalStateReply;
            WorkerRetain = "worker-retain", Change, TerminalStateReply;

            MachineAdd = "machine add", Change, MachineReply;
            MachineList = "machine list", Read, MachineListReply;
            MachineConnect = "machine connect", Repeatable, MachineReply;
            MachineRemove = "machine remove", Change, MachineRemoveReply;
            MachineDoctor = "machine doctor", Read, DoctorReply;
            MachineTrust = "machine trust", Change, MachineReply;
            MachineConfine = "machine confine", Change, MachineReply;
            MachineSet = "machine set", Change, MachineReply;
            MachineShare = "machine share", Change, MachineShareReply;
            HostBackup = "host backup", Repeatable, BackupReply;
            HostVerify = "host verify", Read, VerifyReply;
            HostStop = "host stop", Repeatable, HostStopReply;

            TeamListen = "team listen", Change, TeamListenReply;
            TeamInvite = "team invite", Change, TeamInviteReply;
            TeamList = "team list", Read, TeamListReply;
            TeamRevoke = "team revoke", Change, TeamRevokeReply;
            RunShare = "run-share", Change, RunShareReply;

            Whoami = "whoami", Read, WhoamiReply;
            ActorAdd = "actor add", Change, ActorReply;
            ActorList = "actor list", Read, ActorListReply;
            Exec = "exec", Change, TerminalReply;
            TerminalCreate = "terminal create", Change, TerminalReply;
            TerminalList = "terminal list", Read, TerminalListReply;
            TerminalShow = "terminal show", Read, TerminalReply;
            TerminalSend = "terminal send", Change, TerminalSendReply;
            TerminalRead = "terminal read", Read, TerminalReadReply;
            TerminalWait = "terminal wait", Read, TerminalWaitReply;
            TerminalClose = "terminal close", Change, TerminalReply;
            TerminalAttach = "terminal attach", Repeatable, TerminalAttachReply;
            ChatStart = "chat start", Change, ChatReply;
            ChatSend = "chat send", Change, ChatReply;
            ChatRead = "chat read", Read, ChatReadReply;
            ChatVisual = "chat visual", Read, ChatVisualReply;
            ChatList = "chat list", Read, ChatListReply;
            ChatClose = "chat close", Change, ChatReply;
            ChatOpen = "chat open", Repeatable, ChatReply;
            ChatApprove = "chat approve", Change, DecisionReply;
            ChatDeny = "chat deny", Change, DecisionReply;
            ChatRm = "chat rm", Change, ChatReply;

            RepoAdd = "repo add", Change, RepoReply;
            RepoList = "repo list", Read, RepoListReply;
            WorktreeCreate = "worktree create", Change, WorktreeReply;
            WorktreeList = "worktree list", Read, WorktreeListReply;
            WorktreeCurrent = "worktree current", Read, WorktreeReply;
            WorktreeFetch = "worktree fetch", Repeatable, WorktreeFetchReply;
            WorktreeRm = "worktree rm", Change, WorktreeReply;

            Status = "status", Read, FleetReply;
            Pending = "pending", Read, PendingReply;
            Explain = "explain", Read, ExplainReply;
            Events = "events", Read, EventsReply;
            Changes = "changes", Read, ChangesReply;
        }
    };
}

/// What a verb does to the record, and so how it is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// Changes something, but harmlessly if repeated. It has a receipt only if given a retry key.
    Repeatable,
    /// Commits with a receipt, and its result gains `mutation`.
    Change,
    /// A change that waits in the outbox while the link is down.
    Queued,
}

/// A verb's arguments.
pub trait Call: Serialize + DeserializeOwned + JsonSchema + clap::Args + Clone {
    const VERB: &str;
    const EFFECT: Effect;
    type Reply: Serialize + DeserializeOwned + JsonSchema;

    /// The arguments that were given, as the host gets them.
    fn body(&self) -> Json<Value> {
        let mut body = serde_json::to_value(self).expect("arguments have string keys");
        if let Value::Object(fields) = &mut body {
            fields.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
        }
        Json::new(&body)
    }
}

macro_rules! implement {
    ($($call:ident = $verb:literal, $effect:ident, $reply:ident;)*) => {$(
        impl Call for $call {
            const VERB: &str = $verb;
            const EFFECT: Effect = Effect::$effect;
            type Reply = $reply;
        }
    )*};
}
with_verbs!(implement);

/// A call that may be queued. Its sender checks it too, since the host's refusal could come late.
pub trait Queueable: Call {
    fn validate(&self) -> Result<()>;
}
