//! The one list of tables. Each row gives a table's prefix, its key and record, how long its records live, and
//! what each record links to. `verify`, repair, `reset` and retention all work from this list.
//!
//! A released prefix keeps its meaning, and a record's new field needs a default.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_proto::forge::Remark;
use towline_proto::github::RepoName;
use towline_proto::link::Fingerprint;
use towline_proto::records::{Budget, MessageType, TaskStatus, TerminalState};
use towline_proto::work::{Order, Program};
use towline_proto::*;

use self::Lifetime::{Expires, Forever, Managed, Under, With};
use crate::kv::{In, Key, Only, Seq, Table, Tx, keys};
use crate::model::*;

keys!(RunId, TaskId, DispatchId, MessageId, GateId, DeliveryId, LaunchId, MachineId, EnvironmentId, Name);
keys!(ActorKind, TaskStatus, TerminalState, MessageType, RepoName, Fingerprint);
keys!(ActorId, MemberId, Mailbox, Scope, Phase);
keys!(for Mailbox: RunId, ActorId);
keys!(for Scope: RunId, TaskId, MachineId, MemberId);

/// What ends a table's records.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lifetime {
    /// The deletion of the owner whose id is their key.
    With(Owner),
    /// The deletion of the owner whose id starts their key.
    Under(Owner),
    Expires(Expiry),
    /// The code that writes them, which deletes each once it no longer holds.
    Managed,
    Forever,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    Machine,
    Actor,
    Run,
    /// A run's tasks and workers as a whole, by the run's id. `reset --tasks` deletes them and keeps the run.
    Work,
    Task,
    Message,
}

/// Which rule of retention applies.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expiry {
    Message,
    Event,
    Launch,
    Receipt,
    Lease,
    /// It has a time `at`, and may quote mail.
    Quoting,
}

/// What a record says of another key.
#[derive(PartialEq)]
pub(crate) enum Link {
    Needs(String),
    /// An index entry, with its value, that must be there.
    Entry(String, Value),
    /// An index entry that may be there.
    MayHave(String),
    /// Of an index entry: the record that must link back to it.
    IndexOf(String),
}

impl<K, V: Serialize + DeserializeOwned + Clone + 'static> Table<K, V> {
    fn needed(&self, key: impl Key<K>) -> Option<Link> {
        Some(Link::Needs(self.key(key)))
    }

    fn entry(&self, key: impl Key<K>, value: &V) -> Option<Link> {
        Some(Link::Entry(self.key(key), json!(value)))
    }

    fn may_have(&self, key: impl Key<K>) -> Option<Link> {
        Some(Link::MayHave(self.key(key)))
    }

    fn index(&self, key: impl Key<K>) -> [Option<Link>; 1] {
        [Some(Link::IndexOf(self.key(key)))]
    }
}

pub(crate) struct Listing {
    pub(crate) name: &'static str,
    pub(crate) lifetimes: &'static [Lifetime],
    /// The links of a stored record. None if it is not what the table holds.
    pub(crate) links: fn(&[u8]) -> Option<Vec<Link>>,
}

macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident = $name:literal $($hot:ident)?, $key:ty => $value:ty, $lifetimes:expr
        $(, |$it:ident| $links:expr)?;)*) => {
        $($(#[$doc])* pub(crate) const $table: Table<$key, $value> = Table::new($name, !stringify!($($hot)?).is_empty());)*

        pub(crate) const ALL: &[Listing] = &[$(Listing {
            name: $name,
            lifetimes: &$lifetimes,
            links: |bytes| {
                let _record: $value = serde_json::from_slice(bytes).ok()?;
                Some(std::iter::empty()$(.chain({ let $it = &_record; $links }.into_iter().flatten()))?.collect())
            },
        }),*];
    };
}

tables! {
    IDENTITY = "identity", Only => Identity, [Forever];
    SEQ = "seq", Only => Seq, [Forever];
    LAST_SWEEP = "swept", Only => Time, [Forever];
    RESTORE = "restore", Only => Restore, [Forever];
    HOSTING = "hosting", Only => HostingRecord, [Forever];
    LISTENER = "door", Only => ListenerSettings, [Managed];

    MACHINES = "machine" hot, MachineId => MachineRecord, [With(Owner::Machine)],
        |it| [MACHINES_BY_NAME.entry(&it.name, &it.id), MACHINES_BY_AGE.entry(it.seq, &it.id)];
    MACHINES_BY_NAME = "machine-name", Name => MachineId, [Managed], |id| MACHINES.index(id);
    MACHINES_BY_AGE = "machine-age", Seq => MachineId, [Managed], |id| MACHINES.index(id);
    /// Every key that ever joined. One whose machine is gone has been revoked.
    MACHINE_KEYS = "machine-key", Fingerprint => KeyHolder, [Forever];
    /// The last entry settled, by a digest of its outbox.
    OUTBOX_MARKS = "mark", In<MachineId, String> => u64, [Under(Owner::Machine)];
    /// By outbox and entry. A success needs no such record: it has its receipt.
    REFUSALS = "refusal", In<In<MachineId, String>, Seq> => Refusal, [Under(Owner::Machine), Expires(Expiry::Quoting)];
    ORDERS = "order", In<MachineId, Seq> => Order, [Under(Owner::Machine)];
    /// Those that a restore found waiting. They are never sent: their machines may be past them.
    HELD_ORDERS = "order-held", In<MachineId, Seq> => Order, [Under(Owner::Machine)];
    /// The last number given.
    ORDER_NUMBERS = "order-number", MachineId => u64, [With(Owner::Machine)];
    REPOS = "repo", In<MachineId, Seq> => RepoRecord, [Under(Owner::Machine)];
    /// By a digest of its path, the launch for which each worktree that is still there was made.
    WORKTREES = "worktree", In<MachineId, String> => LaunchId, [Under(Owner::Machine)];
    /// By a digest of its path.
    KNOWN_WORKTREES = "worktree-known", In<MachineId, String> => KnownWorktree, [Under(Owner::Machine)];
    /// Launches that this store never ordered, once they have been reported.
    UNKNOWN_LAUNCHES = "launch-unknown", In<MachineId, LaunchId> => (), [Under(Owner::Machine)];
    /// What is known of a dispatch that this store never made, whose exit is about to follow as its report.
    UNKNOWN_EXITS = "dispatch-unknown", MachineId => String, [With(Owner::Machine)];

    /// Revoked ones too, so that old events keep their names.
    MEMBERS = "member", MemberId => MemberRecord, [Forever];
    MEMBERS_BY_NAME = "member-name", Name => MemberId, [Managed];
    MEMBERS_BY_AGE = "member-age", Seq => MemberId, [Managed];
    /// By the hash of their secrets.
    INVITATIONS = "invitation", String => Invitation, [Managed];

    ACTORS = "actor" hot, ActorId => ActorRecord, [With(Owner::Actor)], |it| [
        MACHINES.needed(&it.machine),
        it.launch.as_ref().and_then(|id| LAUNCHES.needed(id)),
        ACTORS_BY_KIND.entry(In(it.actor.kind(), it.seq), &it.id),
        if let Actor::Name(name) = &it.actor { ACTORS_BY_NAME.entry(In(name, &it.machine), &it.id) } else { None },
    ];
    ACTORS_BY_KIND = "actor-kind", In<ActorKind, Seq> => ActorId, [Managed], |id| ACTORS.index(id);
    ACTORS_BY_NAME = "actor-name", In<Name, MachineId> => ActorId, [Managed], |id| ACTORS.index(id);
    /// By a digest of each conversation id that its agent has had.
    ACTORS_BY_CONVERSATION = "actor-conversation", In<MachineId, String> => ActorId, [Under(Owner::Machine)];
    /// What each chat runs and where, to resume it.
    CHAT_PROGRAMS = "chat-program", ActorId => (Program, Option<String>), [With(Owner::Actor)];
    /// How long the exchange between agents has gone on. None is 0.
    AGENT_TURNS = "agent-turns", ActorId => u32, [With(Owner::Actor)];
    LAUNCHES = "launch", LaunchId => LaunchRecord, [Expires(Expiry::Launch)],
        |it| [OPEN_LAUNCHES.may_have(In(&it.machine, &it.id))];
    OPEN_LAUNCHES = "launch-open", In<MachineId, LaunchId> => LaunchId, [Under(Owner::Machine)], |id| LAUNCHES.index(id);

    RUNS = "run" hot, RunId => RunRecord, [With(Owner::Run)], |it| [
        OBJECTIVES.needed(&it.id),
        RUNS_BY_AGE.entry(it.seq, &it.id),
        RUNS_BY_COORDINATOR.entry(In(&it.coordinator, it.seq), &it.id),
        OPEN_RUNS.entry(it.seq, &it.id).filter(|_| it.closed_at.is_none()),
        OPEN_RUNS_BY_COORDINATOR.entry(In(&it.coordinator, it.seq), &it.id).filter(|_| it.closed_at.is_none()),
        it.last_mail.and_then(|seq| CLOSED_RUNS_BY_MAIL.entry(In(&it.coordinator, seq), &it.id)),
    ];
    /// Kept apart, since every call about a run reads its record.
    OBJECTIVES = "run-objective", RunId => String, [With(Owner::Run)];
    RUNS_BY_AGE = "run-age", Seq => RunId, [Managed], |id| RUNS.index(id);
    RUNS_BY_COORDINATOR = "run-coordinator", In<ActorId, Seq> => RunId, [Managed], |id| RUNS.index(id);
    OPEN_RUNS = "run-open", Seq => RunId, [Managed], |id| RUNS.index(id);
    OPEN_RUNS_BY_COORDINATOR = "run-open-coordinator", In<ActorId, Seq> => RunId, [Managed], |id| RUNS.index(id);
    /// By coordinator, and by the newest message of each that has any.
    CLOSED_RUNS_BY_MAIL = "run-closed-mail", In<ActorId, Seq> => RunId, [Managed], |id| RUNS.index(id);
    /// The runs that have recorded starts and have not finished.
    WATCHED_RUNS = "run-watch", RunId => RunWatch, [With(Owner::Work)];
    /// The run that each plan was last applied to, by who can see it, its repository and its name. That run may be gone.
    PLAN_RUNS = "plan-run", In<Scope, String> => RunId, [Forever];
    /// By plan and name.
    PLAN_TASKS = "plan-task", In<In<RunId, String>, String> => PlanTask, [Under(Owner::Work)], |it| [TASKS.needed(&it.task)];

    TASKS = "task", TaskId => TaskRecord, [With(Owner::Task)], |it| [
        RUNS.needed(&it.run),
        SPECS.needed(&it.id),
        it.dispatch.as_ref().and_then(|id| DISPATCHES.needed(id)),
        TASKS_BY_RUN.entry(In(&it.run, it.seq), &it.id),
        TASKS_BY_STATUS.entry(In(In(&it.run, it.status), it.seq), &it.id),
        TASKS_BY_PHASE.entry(In(In(it.phase, &it.project), it.seq), &it.id),
        TASKS_BY_PHASE.entry(In(In(it.phase, Phase::ANYWHERE), it.seq), &it.id),
        TASKS_BY_NAME.may_have(In(&it.project, &it.name)),
    ];
    /// By project.
    TASKS_BY_PHASE = "task-phase", In<In<Phase, String>, Seq> => TaskId, [Managed], |id| TASKS.index(id);
    /// By project: the latest task that was given each name.
    TASKS_BY_NAME = "task-name", In<String, String> => TaskId, [Managed], |id| TASKS.index(id);
    ORIGINS = "task-origin", TaskId => TaskOrigin, [With(Owner::Task)];
    /// By their numbers, from 1.
    ROUNDS = "task-round", In<TaskId, Seq> => Round, [Under(Owner::Task)];
    /// Those that its workers sent, or that were sent in their names. The mail itself may be gone.
    ESCALATIONS = "task-escalation", In<TaskId, Seq> => (DispatchId, MessageId), [Under(Owner::Task)];
    FEEDBACK = "task-feedback", TaskId => Vec<Feedback>, [With(Owner::Task)];
    LANDINGS = "landing", TaskId => Landing, [With(Owner::Task)],
        |it| [
            TASKS.needed(&it.task),
            LANDING_QUEUE.entry(it.seq, &it.task).filter(|_| it.stage.is_in_queue()),
            WATCHED_PULLS.entry(&it.task, &it.task).filter(|_| it.is_watched()),
        ];
    /// The landings whose pull requests are being opened or polled.
    WATCHED_PULLS = "landing-pull", TaskId => TaskId, [With(Owner::Task)], |id| LANDINGS.index(id);
    /// They end with their runs, at the next poll.
    LINKED_PULLS = "run-pull", In<RunId, Seq> => LinkedPull, [Managed];
    REVIEWS = "task-review", TaskId => ReviewRecord, [With(Owner::Task)];
    /// Those of every branch.
    LANDING_QUEUE = "landing-queue", Seq => TaskId, [Managed], |id| LANDINGS.index(id);
    /// Long texts are kept apart, since readiness reads many tasks.
    SPECS = "task-spec", TaskId => String, [With(Owner::Task)];
    RESULTS = "task-result", TaskId => String, [With(Owner::Task)];
    TASKS_BY_RUN = "run-task", In<RunId, Seq> => TaskId, [Under(Owner::Work)], |id| TASKS.index(id);
    TASKS_BY_STATUS = "run-task-status", In<In<RunId, TaskStatus>, Seq> => TaskId, [Under(Owner::Work)], |id| TASKS.index(id);
    TASK_COUNTS = "run-task-count", RunId => BTreeMap<TaskStatus, u64>, [With(Owner::Work)];
    /// By the task that they depend on.
    DEPENDANTS = "task-dependant", In<TaskId, TaskId> => TaskId, [Under(Owner::Task)], |id| [TASKS.needed(id)];
    GATES = "gate", GateId => GateRecord, [Managed], |it| [
        TASKS.needed(&it.gate.task_id),
        GATES_OF.entry(In(&it.gate.task_id, it.seq), &it.gate.id),
        GATES_OF.entry(In(&it.gate.run_id, it.seq), &it.gate.id),
    ];
    /// By run and by task.
    GATES_OF = "gate-of", In<Scope, Seq> => GateId, [Under(Owner::Work), Under(Owner::Task)], |id| GATES.index(id);

    /// One stays until its run is closed, so that a task that is readied again runs again.
    STARTS = "start", TaskId => StartRecord, [With(Owner::Task)], |it| it.queued_on.iter().flat_map(|machine| [
        START_QUEUE.entry(In(machine, it.seq), &it.task),
        START_QUEUE_BY_RUN.entry(In(In(&it.run, machine), it.seq), &it.task),
    ]).chain([TASKS.needed(&it.task)]);
    START_QUEUE = "start-queue", In<MachineId, Seq> => TaskId, [Managed], |id| STARTS.index(id);
    START_QUEUE_BY_RUN = "start-run-queue", In<In<RunId, MachineId>, Seq> => TaskId, [Managed], |id| STARTS.index(id);
    /// The recorded starts and the landings that need a caller's environment.
    ENVIRONMENT_HOLDERS = "environment-holder", In<In<MachineId, EnvironmentId>, String> => String, [Managed];

    DISPATCHES = "dispatch", DispatchId => DispatchRecord, [Managed], |it| it.scopes().into_iter().flat_map(|scope| [
        DISPATCHES_BY_AGE.entry(In(&scope, it.seq), &it.id),
        DISPATCHES_BY_STATE.entry(In(In(&scope, it.terminal_state()), it.seq), &it.id),
    ]).chain([TASKS.needed(&it.task), DISPATCHES_BY_TASK.entry(In(&it.task, it.seq), &it.id)]);
    DISPATCHES_BY_TASK = "task-worker", In<TaskId, Seq> => DispatchId, [Under(Owner::Task)], |id| DISPATCHES.index(id);
    /// These three are kept for a dispatch's run, for its machine and for its run's owner.
    DISPATCHES_BY_AGE = "worker", In<Scope, Seq> => DispatchId, [Managed], |id| DISPATCHES.index(id);
    DISPATCHES_BY_STATE = "worker-state", In<In<Scope, TerminalState>, Seq> => DispatchId, [Managed], |id| DISPATCHES.index(id);
    DISPATCH_COUNTS = "worker-count", Scope => BTreeMap<TerminalState, u64>, [With(Owner::Work)];
    /// By task and by run.
    ACCOUNTS = "account", Scope => Account, [With(Owner::Task), With(Owner::Run)];
    /// By project: the budget that `repo set` gives each of its runs.
    RUN_BUDGETS = "run-budget", String => Budget, [Forever];
    /// By a digest of the agent's name.
    QUOTAS = "quota", In<MachineId, String> => QuotaRecord, [Under(Owner::Machine)];
    /// By their targets' names.
    ALERTS = "alert", In<String, Seq> => QueuedAlert, [Managed];
    /// A digest of where each task stood at its latest alert, for as long as it stands there.
    ALERTED = "task-alerted", TaskId => String, [With(Owner::Task)];
    /// Only those that are under way.
    MOVES = "task-move", TaskId => MoveRecord, [With(Owner::Task)], |it| [DISPATCHES.needed(&it.dispatch)];
    /// The launches that wait for the commits to start from.
    BASE_TRANSFERS = "journey", LaunchId => BaseTransfer, [Managed];
    /// What a brief says of the commits that its worker starts from.
    BASE_NOTES = "dispatch-base", In<RunId, DispatchId> => BaseNotes, [Under(Owner::Work)];

    /// Written once: what changes is kept apart, so that a long body is never written again.
    MESSAGES = "message", MessageId => MessageRecord, [With(Owner::Message), Expires(Expiry::Message)], |it| [
        MAILBOXES.entry(In(&it.mailbox, it.seq), it.id()),
        it.from.as_ref().and_then(|asker| QUESTIONS_BY_ASKER.may_have(In(asker, it.seq))),
    ];
    MAILBOXES = "mailbox", In<Mailbox, Seq> => MessageId, [Managed], |id| MESSAGES.index(id);
    /// By type, so that a wait for one type does not read past the others.
    UNREAD = "unread", In<In<Mailbox, MessageType>, Seq> => Slot, [Managed], |it| [MESSAGES.needed(&it.id)];
    /// Those of the unread that go into an agent's running turn.
    URGENT = "unread-urgent", In<Mailbox, Seq> => Slot, [Managed], |it| [UNREAD.needed(In(In(&it.mailbox, it.kind), it.seq))];
    /// By the clock of its sender's machine. None for mail from the host's own.
    QUEUED_AT = "message-queued", MessageId => Time, [With(Owner::Message)];
    DELIVERED_AT = "message-delivered", MessageId => Time, [With(Owner::Message)];
    /// None for mail that was read as it was handed over, such as an agent's turn.
    ACKNOWLEDGED_AT = "message-acknowledged", MessageId => Time, [With(Owner::Message)];
    /// Mail that is stored but kept from its mailbox, by its reader and by its sender.
    HELD_MAIL = "message-held", In<ActorId, Seq> => Slot, [Managed];
    LEASES = "delivery", DeliveryId => Lease, [Expires(Expiry::Lease)], |it| match it.state.launch() {
        Some(launch) => vec![LAUNCHES.needed(launch), LEASES_BY_LAUNCH.entry(In(launch, &it.id), &it.id)],
        None => it.slots.iter().map(|slot| LEASES_BY_MAILBOX.may_have(&slot.mailbox)).collect(),
    };
    /// The unacknowledged delivery that holds some of a mailbox's mail.
    LEASES_BY_MAILBOX = "delivery-out", Mailbox => DeliveryId, [Managed], |id| LEASES.index(id);
    LEASES_BY_LAUNCH = "delivery-launch", In<LaunchId, DeliveryId> => DeliveryId, [Managed], |id| LEASES.index(id);
    /// All that waits for an answer.
    PENDING = "open", Seq => PendingItem, [Managed];
    /// Only those that are open.
    QUESTIONS_BY_ASKER = "question-asker", In<ActorId, Seq> => MessageId, [Managed], |id| MESSAGES.index(id);
    /// The reply that answered each question.
    ANSWERS = "question-answer", MessageId => MessageId, [With(Owner::Message)];
    /// Of an actor's mailbox, the last message whose sender knows that it is unread. Of a run's, its mere presence
    /// says that the owner knows that the run has no coordinator.
    TOLD = "told", Mailbox => Seq, [With(Owner::Run)];
    /// Present once all unattended work has been found, as it may not have been after version 1 or a repair.
    ATTENDANCE_CHECKED = "custody", Only => (), [Managed];
    WARNINGS = "warning", Seq => WarningRecord, [Expires(Expiry::Quoting)];

    EVENTS = "event", Seq => EventRecord, [Expires(Expiry::Event)],
        |it| [it.event.run_id.as_ref().and_then(|run| EVENTS_BY_RUN.entry(In(run, Seq(it.event.seq)), &Seq(it.event.seq)))];
    EVENTS_BY_RUN = "run-event", In<RunId, Seq> => Seq, [Managed], |seq| EVENTS.index(seq);
    /// After mail, so that one sweep also blanks the texts that it has deleted.
    RECEIPTS = "receipt", String => Receipt, [Expires(Expiry::Receipt)];

    GITHUB_WATCHES = "github-watch", RepoName => RepoWatch, [Managed];
    /// When each remark was claimed, by its kind and id.
    GITHUB_CLAIMS = "github-claim", In<In<RepoName, String>, u64> => Time, [Forever];
    THREADS = "github-thread", RunId => Thread, [Managed];
    THREADS_BY_REPO = "github-repo-thread", In<RepoName, RunId> => RunId, [Managed];
    ISSUES = "github-issue", RunId => Issue, [Managed];
    REMARKS = "github-remark", In<RunId, Seq> => Remark, [Managed];
    /// Of the remarks that no coordinator is known to have had.
    REMARK_STATES = "github-way", In<RunId, Seq> => RemarkState, [Managed];
    POSTS = "github-post", Seq => PostRecord, [Forever];
    UNPOSTED = "github-unposted", In<RepoName, Seq> => Unposted, [Managed];
}

/// The indexes whose keys are `scope/word/…`, each with the table of its counts by scope and word.
pub(crate) const COUNTED: [(&str, &str); 2] =
    [(TASKS_BY_STATUS.name, TASK_COUNTS.name), (DISPATCHES_BY_STATE.name, DISPATCH_COUNTS.name)];

/// Deletes every record that lives only as long as this owner.
pub(crate) fn delete_owned(tx: &mut Tx, owner: Owner, id: impl Display) -> Result<()> {
    for Listing { name, lifetimes, .. } in ALL {
        if lifetimes.contains(&With(owner)) {
            tx.delete(format!("{name}/{id}"));
        } else if lifetimes.contains(&Under(owner)) {
            tx.delete_all(&format!("{name}/{id}/"))?;
        }
    }
    Ok(())
}
