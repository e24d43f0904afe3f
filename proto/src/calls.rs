//! Every verb that the host answers: its arguments, its result and its place in one table.
//!
//! The CLI and the host each build their side from [`with_verbs`](crate::with_verbs), so a verb
//! that lacks its rule or its rendering does not compile.

#[macro_use]
mod budgeted;

mod actors;
mod alerts;
mod answering;
mod assigning;
mod backups;
mod call;
mod chats;
mod explain;
mod gates;
mod github;
mod hosting;
mod inspecting;
mod landing;
mod listing;
mod live_view;
mod machines;
mod mail;
mod moving;
mod plans;
mod repo_defaults;
mod reviews;
mod runs;
mod status;
mod steering;
mod task_history;
mod tasks;
mod team;
mod terminals;
mod workers;
mod worktrees;

pub use crate::records::{Confinement, Warning};
pub use {
    actors::*, alerts::*, answering::*, assigning::*, backups::*, call::*, chats::*, explain::*, gates::*,
    github::*, hosting::*, inspecting::*, landing::*, listing::*, live_view::*, machines::*, mail::*,
    moving::*, plans::*, repo_defaults::*, reviews::*, runs::*, status::*, steering::*, task_history::*,
    tasks::*, team::*, terminals::*, workers::*, worktrees::*,
};

/// Calls `$each! { Type = "words", Effect, Reply, Topic; … }` with the table of verbs. The topic is its
/// heading in the help.
#[macro_export]
macro_rules! with_verbs {
    ($each:ident) => {
        $each! {
            Do = "do", Change, StartedReply, Everyday;
            Ls = "ls", Read, LsReply, Everyday;
            Diff = "diff", Read, DiffReply, Everyday;
            Revise = "revise", Change, StartedReply, Everyday;
            Land = "land", Change, LandReply, Everyday;
            Clean = "clean", Repeatable, CleanReply, Everyday;

            Logs = "logs", Read, WorkerReadReply, Tasks;
            Wait = "wait", Read, WaitReply, Tasks;
            AnswerTask = "answer", Change, AnswerReply, Tasks;
            Approve = "approve", Change, PermissionReply, Tasks;
            Deny = "deny", Change, PermissionReply, Tasks;
            Retry = "retry", Change, StartedReply, Tasks;
            DropTask = "drop", Change, DropReply, Tasks;
            Report = "report", Read, ReportReply, Tasks;
            Shell = "shell", Change, TerminalReply, Tasks;
            Cp = "cp", Repeatable, CpReply, Tasks;

            Steer = "steer", Change, SteerReply, Steering;
            Interrupt = "interrupt", Change, InterruptReply, Steering;
            Resume = "resume", Change, ResumeReply, Steering;
            MoveTask = "move", Change, MoveReply, Steering;
            Review = "review", Change, ReviewReply, Steering;
            GiveVerdict = "verdict", Queued, ReviewReply, Steering;

            RunCreate = "run-create", Change, RunReply, Runs;
            RunUse = "run-use", Change, RunReply, Runs;
            RunCurrent = "run-current", Read, RunReply, Runs;
            RunShow = "run-show", Read, RunReply, Runs;
            RunList = "run-list", Read, RunListReply, Runs;
            RunClose = "run-close", Change, RunReply, Runs;
            RunLink = "run-link", Change, RunLinkReply, Runs;
            TaskCreate = "task-create", Change, TaskReply, Runs;
            TaskList = "task-list", Read, TaskListReply, Runs;
            TaskShow = "task-show", Read, TaskShowReply, Runs;
            TaskUpdate = "task-update", Change, TaskReply, Runs;
            PlanApply = "plan apply", Change, PlanReply, Runs;
            GateCreate = "gate-create", Change, GateReply, Runs;
            GateResolve = "gate-resolve", Change, GateReply, Runs;
            GateList = "gate-list", Read, GateListReply, Runs;
            RequestShow = "request-show", Read, RequestReply, Overview;
            Reset = "reset", Change, ResetReply, Runs;

            SendMail = "send", Queued, SendReply, Mail;
            CheckMail = "check", Repeatable, CheckReply, Mail;
            Reply = "reply", Queued, ReplyReply, Mail;
            Ask = "ask", Queued, AskReply, Mail;
            Inbox = "inbox", Read, InboxReply, Mail;
            CommentIssue = "comment-issue", Change, CommentReply, Mail;
            CommentPr = "comment-pr", Change, CommentReply, Mail;

            WorkerStart = "worker-start", Change, WorkerStartReply, Workers;
            DispatchTask = "dispatch", Change, DispatchReply, Workers;
            DispatchShow = "dispatch-show", Read, DispatchShowReply, Workers;
            Brief = "brief", Read, BriefReply, Workers;
            WorkerShow = "worker-show", Read, WorkerShowReply, Workers;
            WorkerList = "worker-list", Read, WorkerListReply, Workers;
            WorkerRead = "worker-read", Read, WorkerReadReply, Workers;
            WorkerStop = "worker-stop", Change, WorkerStateReply, Workers;
            WorkerAbandon = "worker-abandon", Change, WorkerStateReply, Workers;
            WorkerRelease = "worker-release", Change, TerminalStateReply, Workers;
            WorkerRetain = "worker-retain", Change, TerminalStateReply, Workers;

            MachineAdd = "machine add", Change, MachineReply, Machines;
            MachineList = "machine list", Read, MachineListReply, Machines;
            MachineConnect = "machine connect", Repeatable, MachineReply, Machines;
            MachineRemove = "machine remove", Change, MachineRemoveReply, Machines;
            MachineDoctor = "machine doctor", Read, DoctorReply, Machines;
            MachineTrust = "machine trust", Change, MachineReply, Machines;
            MachineConfine = "machine confine", Change, MachineReply, Machines;
            MachineSet = "machine set", Change, MachineReply, Machines;
            MachineShare = "machine share", Change, MachineShareReply, Machines;
            HostBackup = "host backup", Repeatable, BackupReply, Machines;
            HostVerify = "host verify", Read, VerifyReply, Machines;
            HostMove = "host move", Repeatable, HostingReply, Machines;
            HostStore = "host store", Repeatable, StoreReply, Machines;
            HostStandby = "host standby", Repeatable, HostingReply, Machines;
            HostStop = "host stop", Repeatable, HostStopReply, Machines;

            TeamListen = "team listen", Change, TeamListenReply, Team;
            TeamInvite = "team invite", Change, TeamInviteReply, Team;
            TeamList = "team list", Read, TeamListReply, Team;
            TeamRevoke = "team revoke", Change, TeamRevokeReply, Team;
            RunShare = "run-share", Change, RunShareReply, Team;

            Whoami = "whoami", Read, WhoamiReply, Actors;
            ActorAdd = "actor add", Change, ActorReply, Actors;
            ActorList = "actor list", Read, ActorListReply, Actors;
            Exec = "exec", Change, TerminalReply, Actors;
            TerminalCreate = "terminal create", Change, TerminalReply, Actors;
            TerminalList = "terminal list", Read, TerminalListReply, Actors;
            TerminalShow = "terminal show", Read, TerminalReply, Actors;
            TerminalSend = "terminal send", Change, TerminalSendReply, Actors;
            TerminalRead = "terminal read", Read, TerminalReadReply, Actors;
            TerminalWait = "terminal wait", Read, TerminalWaitReply, Actors;
            TerminalRename = "terminal rename", Change, TerminalReply, Actors;
            TerminalClose = "terminal close", Change, TerminalCloseReply, Actors;
            TerminalAttach = "terminal attach", Repeatable, TerminalAttachReply, Actors;
            ChatStart = "chat start", Change, ChatReply, Actors;
            ChatSend = "chat send", Change, ChatReply, Actors;
            ChatRead = "chat read", Read, ChatReadReply, Actors;
            ChatVisual = "chat visual", Read, ChatVisualReply, Actors;
            ChatList = "chat list", Read, ChatListReply, Actors;
            ChatClose = "chat close", Change, ChatReply, Actors;
            ChatOpen = "chat open", Repeatable, ChatReply, Actors;
            ChatApprove = "chat approve", Change, DecisionReply, Actors;
            ChatDeny = "chat deny", Change, DecisionReply, Actors;
            ChatRm = "chat rm", Change, ChatReply, Actors;

            RepoAdd = "repo add", Change, RepoReply, Worktrees;
            RepoSet = "repo set", Change, RepoSetReply, Worktrees;
            RepoList = "repo list", Read, RepoListReply, Worktrees;
            RepoShow = "repo show", Read, RepoReply, Worktrees;
            WorktreeCreate = "worktree create", Change, WorktreeReply, Worktrees;
            WorktreeList = "worktree list", Read, WorktreeListReply, Worktrees;
            WorktreeCurrent = "worktree current", Read, WorktreeReply, Worktrees;
            WorktreeShow = "worktree show", Read, WorktreeReply, Worktrees;
            WorktreeSet = "worktree set", Change, WorktreeReply, Worktrees;
            WorktreeFetch = "worktree fetch", Repeatable, WorktreeFetchReply, Worktrees;
            WorktreeRm = "worktree rm", Change, WorktreeRmReply, Worktrees;

            Status = "status", Read, FleetReply, Overview;
            Pending = "pending", Read, PendingReply, Overview;
            Explain = "explain", Read, ExplainReply, Overview;
            Events = "events", Read, EventsReply, Overview;
            NotifyTest = "notify test", Repeatable, NotifyTestReply, Overview;
            Changes = "changes", Read, ChangesReply, Overview;
        }
    };
}

macro_rules! implement {
    ($($call:ident = $verb:literal, $effect:ident, $reply:ident, $topic:ident;)*) => {$(
        impl Call for $call {
            const VERB: &str = $verb;
            const EFFECT: Effect = Effect::$effect;
            type Reply = $reply;
        }
    )*};
}
with_verbs!(implement);
