//! What the scheduler holds only in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use towline_proto::{DispatchId, LaunchId, MachineId, RunId, TaskId, Time};

use super::variables::{PlanValues, Variables};
use crate::actors::ActorId;

/// The sets hold what to look at, never what was found: a refused call may leave an entry behind.
#[derive(Default)]
pub(crate) struct Agenda {
    pub(super) tasks: BTreeSet<TaskId>,
    /// Those that have ended.
    pub(super) dispatches: BTreeSet<DispatchId>,
    pub(super) changed_machines: BTreeSet<MachineId>,
    /// Those that may have both a free slot and a queue.
    pub(super) free_machines: BTreeSet<MachineId>,
    pub(super) runs: BTreeSet<RunId>,
    /// Those whose agent may have stalled, or be due for its release.
    pub(super) launches: BTreeSet<LaunchId>,
    /// Actors that may have gone, or be left with work.
    pub(super) holders: BTreeSet<ActorId>,

    pub(crate) values: Variables,
    /// When a run that has come to rest counts as stalled.
    pub(super) stalls: BTreeMap<RunId, Time>,
    /// When to look again at a run that has workers, since any of them may come to need somebody.
    pub(super) rounds: BTreeMap<RunId, Time>,
    /// When to look again at an agent that is given time: for work in its background, or to end its turn.
    agents: BTreeMap<LaunchId, Time>,
    paused_until: Option<Time>,
}

impl Agenda {
    pub(crate) fn task_moved(&mut self, task: &TaskId, run: &RunId) {
        self.tasks.insert(task.clone());
        self.runs.insert(run.clone());
    }

    pub(crate) fn dispatch_ended(&mut self, dispatch: &DispatchId) {
        self.dispatches.insert(dispatch.clone());
    }

    pub(crate) fn load_changed(&mut self, machine: &MachineId) {
        self.free_machines.insert(machine.clone());
    }

    pub(crate) fn machine_changed(&mut self, machine: &MachineId) {
        self.changed_machines.insert(machine.clone());
    }

    pub(crate) fn holder_changed(&mut self, actor: &ActorId) {
        self.holders.insert(actor.clone());
    }

    /// Those of tasks that no longer need them go once the tasks are looked at.
    pub(crate) fn restore_values(&mut self, values: PlanValues) {
        self.tasks.extend(values.keys().cloned());
        self.values = Variables::from_plans(values);
    }

    pub(crate) fn look_at(&mut self, launch: &LaunchId, due: Time) {
        self.agents.insert(launch.clone(), due);
    }

    /// For a host that is stopping its workers. It ends by itself, in case that stop never does.
    pub(crate) fn pause(&mut self, now: Time) {
        self.paused_until = Some(now + Duration::from_secs(5 * 60));
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let at_once = (!self.changed_machines.is_empty()).then(Time::default);
        self.stalls
            .values()
            .chain(self.rounds.values())
            .chain(self.agents.values())
            .copied()
            .chain(self.paused_until)
            .chain(at_once)
            .min()
    }

    /// Moves every deadline with the clock.
    pub(crate) fn set_back(&mut self, by: Duration) {
        for due in self.stalls.values_mut().chain(self.rounds.values_mut()).chain(&mut self.paused_until) {
            *due = *due - by;
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    pub(crate) fn tick(&mut self, now: Time) {
        let due = self.stalls.iter().chain(&self.rounds).filter(|(_, due)| **due <= now);
        self.runs.extend(due.map(|(run, _)| run.clone()));
        self.launches.extend(self.agents.extract_if(.., |_, due| *due <= now).map(|(launch, _)| launch));
        self.paused_until.take_if(|until| *until <= now);
    }
}
