//! Runs, tasks and gates, and the starts that the host makes later.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_proto::calls::{RunRole, WorkerStart};
use towline_proto::git::Checkout;
use towline_proto::records::{Gate, PullRequest, TaskName, TaskStatus};
use towline_proto::transfer::Commit;
use towline_proto::{
    Actor, Code, DispatchId, EnvironmentId, Error, GateId, MachineId, Name, Origin, Result, RunId, TaskId,
    Time,
};

use super::actor::ActorId;
use super::machine::MemberId;
use super::review::Reviewing;
use super::text::one_line;
use crate::kv::Seq;

/// A task as its plan last had it. Digests tell an edit of the plan from one of the task.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PlanTask {
    pub(crate) name: String,
    pub(crate) task: TaskId,
    /// Of its title, spec and dependencies.
    pub(crate) work: String,
    pub(crate) settings: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GateRecord {
    pub(crate) seq: Seq,
    pub(crate) gate: Gate,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskRecord {
    pub(crate) id: TaskId,
    pub(crate) seq: Seq,
    pub(crate) run: RunId,
    pub(crate) parent: Option<TaskId>,
    pub(crate) title: Option<String>,
    pub(crate) display_name: Option<String>,
    /// Its title, or else the start of its spec.
    pub(crate) label: String,
    pub(crate) status: TaskStatus,
    /// Blocked by a decision rather than a gate: it was stopped, or set so.
    pub(crate) held: bool,
    pub(crate) deps: Vec<TaskId>,
    pub(crate) pending_gates: Vec<GateId>,
    /// Its latest, active or not.
    pub(crate) dispatch: Option<DispatchId>,
    /// Workers that exited without a report.
    pub(crate) crashes: u32,
    pub(crate) created_at: Time,
    pub(crate) completed_at: Option<Time>,
    /// What people call it. No other open task of its project has the same.
    #[serde(default)]
    pub(crate) name: String,
    /// The repository that it was made in, by `Caller::project`, or else the machine.
    #[serde(default)]
    pub(crate) project: String,
    #[serde(default)]
    pub(crate) phase: Phase,
    /// How many reports have been accepted.
    #[serde(default)]
    pub(crate) rounds: u32,
    /// Its agent may run its check without asking.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) allows_check: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fate: Option<Fate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reviews: Option<Reviewing>,
}

/// Which list a task is on, so that no everyday command reads through history.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    #[default]
    Open,
    /// Landed or dropped, with something left to clean.
    Finished,
    Archived,
}

impl Phase {
    pub(crate) const ALL: [Self; 3] = [Self::Open, Self::Finished, Self::Archived];
    /// In place of a project, for the list of every one's tasks.
    pub(crate) const ANYWHERE: &str = "all";
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["open", "finished", "archived"][*self as usize])
    }
}

/// A task has landed, or has been dropped.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fate {
    pub(crate) at: Time,
    /// None if it was dropped.
    pub(crate) landed: Option<Landed>,
    pub(crate) removed: Removed,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Landed {
    pub(crate) on: Target,
    /// Where the branch was before and after. They are the same if it had all of the work already.
    pub(crate) from: Commit,
    pub(crate) commit: Commit,
    pub(crate) push_error: Option<String>,
    /// Set if it landed on the remote. `commit` is then the last that Towline pushed to the pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) merged: Option<MergedPull>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MergedPull {
    pub(crate) pull: PullRequest,
    /// What it became on the base branch.
    pub(crate) commit: String,
    /// The task has work that came too late for the merge.
    pub(crate) has_more: bool,
}

/// How much of a task's leftovers `clean` has removed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Removed {
    Nothing,
    AllButResult,
    All,
}

/// A branch of somebody's own checkout. Each has one queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) machine: MachineId,
    pub(crate) repo: String,
    pub(crate) branch: String,
}

/// The checkout from which a task was started.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskOrigin {
    pub(crate) machine: MachineId,
    pub(crate) repo: String,
    /// None on a detached commit.
    pub(crate) branch: Option<String>,
    /// The tasks that its `--base-branch` named.
    pub(crate) after: Vec<TaskId>,
}

/// Where a task is put. `Open` leaves it to its dependencies and gates.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Move {
    Open,
    Held,
    Dispatched,
    Settled(TaskStatus),
}

impl TaskRecord {
    /// A record that stands in for a damaged one has no name.
    pub(crate) fn name(&self) -> &str {
        if self.name.is_empty() { self.id.as_str() } else { &self.name }
    }

    pub(crate) fn named(&self) -> TaskName {
        TaskName { id: self.id.clone(), name: self.name().to_owned() }
    }

    pub(crate) fn landed(&self) -> Option<&Landed> {
        self.fate.as_ref()?.landed.as_ref()
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.completed_at.is_some()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub(crate) id: RunId,
    pub(crate) seq: Seq,
    pub(crate) owner: MemberId,
    pub(crate) made_on: MachineId,
    pub(crate) coordinator: ActorId,
    pub(crate) coordinator_handle: String,
    pub(crate) generation: u64,
    pub(crate) created_at: towline_proto::Time,
    pub(crate) updated_at: towline_proto::Time,
    pub(crate) closed_at: Option<towline_proto::Time>,
    pub(crate) outcome: Option<String>,
    #[serde(default)]
    pub(crate) shares: BTreeMap<MemberId, RunRole>,
    /// The repository in which it was made, or else in which it first got a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) project: Option<String>,
    /// Once it is closed, the newest message in its mailbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_mail: Option<Seq>,
}

impl RunRecord {
    pub(crate) fn require_open(&self) -> Result<()> {
        match self.closed_at {
            None => Ok(()),
            Some(at) => Err(Error::new(Code::RunClosed, format!("{} was closed at {at}", self.id))
                .next("towline run-create --objective TEXT")),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunWatch {
    pub(crate) run: RunId,
    pub(crate) told_of_stall: bool,
}

/// A caller on record, for a call that the host makes for it later.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RecordedCaller {
    pub(crate) actor: Actor,
    pub(crate) id: ActorId,
    pub(crate) address: String,
    pub(crate) machine: MachineId,
    pub(crate) origin: Origin,
    pub(crate) cwd: Option<String>,
    /// From a relay of version 1.
    pub(crate) path: Option<String>,
    /// Set for as long as its machine keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) environment: Option<EnvironmentId>,
    pub(crate) dispatch: Option<DispatchId>,
}

/// How to start a task.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Launching {
    /// Once recorded, it has no machine, and only the names of its variables.
    pub(crate) call: WorkerStart,
    /// The caller's repository as it was when it asked, so that its machine need not be online later.
    pub(crate) own: Option<Checkout>,
    /// A new worktree starts from the results of the task's dependencies.
    pub(crate) from_deps: bool,
    /// Set by `revise`, `retry` and a repair, which a person may ask for over the coordinator's head.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) again: Option<Again>,
    #[serde(default)]
    pub(crate) agents: AgentOrder,
}

/// Which of a start's agents comes next. They are numbered from 0 for `--agent`, and on through `--fallback`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AgentOrder {
    /// The one that is tried first.
    pub(crate) first: usize,
    /// Fallbacks that could not be started.
    pub(crate) unfit: Vec<usize>,
}

/// What a task's next worker takes over from its last.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Again {
    Fresh,
    Work,
    /// The work, and an agent's conversation too.
    Conversation,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StartRecord {
    pub(crate) task: TaskId,
    pub(crate) run: RunId,
    pub(crate) seq: Seq,
    pub(crate) epoch: u64,
    pub(crate) asker: RecordedCaller,
    pub(crate) launching: Launching,
    pub(crate) machines: Vec<Candidate>,
    /// The queues that it is in.
    pub(crate) queued_on: Vec<MachineId>,
    /// Its task was ready when it was last looked at.
    pub(crate) was_ready: bool,
    /// Why it stays out of the queues until somebody asks again.
    pub(crate) halted: Option<String>,
    /// The worker that was ended to make way for it. That end is no reason to halt.
    #[serde(default)]
    pub(crate) replaces: Option<DispatchId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub(crate) id: MachineId,
    pub(crate) name: Name,
    /// Why the task could not be started there.
    pub(crate) refusal: Option<String>,
}

impl Launching {
    pub(crate) fn new(call: WorkerStart, own: Option<Checkout>, from_deps: bool) -> Self {
        Self { call, own, from_deps, again: None, agents: AgentOrder::default() }
    }
}

impl StartRecord {
    /// Its latest try could not start. If that was a fallback's, the other agents are still tried.
    pub(crate) fn give_up(&mut self, machine: &MachineId, why: &str) {
        let agents = &mut self.launching.agents;
        if agents.first > 0 {
            return agents.unfit.push(agents.first);
        }
        for candidate in self.machines.iter_mut().filter(|candidate| candidate.id == *machine) {
            candidate.refusal = Some(one_line(why, 500));
        }
    }
}
