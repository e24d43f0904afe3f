//! When the scheduler looks again at something that only time can change.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::prelude::*;

#[derive(Clone, Default)]
pub(crate) struct Timers {
    /// When a run that has come to rest counts as stalled.
    pub(crate) stalls: BTreeMap<RunId, Time>,
    /// When to look again at a run that has workers, since any of them may come to need somebody.
    pub(crate) rounds: BTreeMap<RunId, Time>,
    /// When to look again at an agent that is given time: for work in its background, or to end its turn.
    pub(crate) agents: BTreeMap<LaunchId, Time>,
    /// When a run's time is used up, unless its workers come to rest first.
    pub(crate) budgets: BTreeMap<RunId, Time>,
    /// When an agent whose quota is spent may be started on a machine again.
    pub(crate) quotas: BTreeMap<MachineId, Time>,
    /// When a pull request may be due to be opened or read.
    pub(crate) pulls: Option<Time>,
    pub(crate) paused_until: Option<Time>,
}

impl Timers {
    /// For a host that is stopping its workers. It ends by itself, in case that stop never does.
    pub(crate) fn pause(&mut self, now: Time) {
        self.paused_until = Some(now + Duration::from_secs(5 * 60));
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let of_runs = self.stalls.values().chain(self.rounds.values()).chain(self.budgets.values());
        of_runs
            .chain(self.agents.values())
            .chain(self.quotas.values())
            .chain(&self.paused_until)
            .chain(&self.pulls)
            .copied()
            .min()
    }

    /// Moves every deadline with the clock, but for those that follow from a stored time.
    pub(crate) fn set_back(&mut self, by: Duration) {
        let of_runs = self.stalls.values_mut().chain(self.rounds.values_mut());
        of_runs
            .chain(self.agents.values_mut())
            .chain(&mut self.paused_until)
            .chain(&mut self.pulls)
            .for_each(|due| *due = *due - by);
    }

    pub(crate) fn tick(&mut self, now: Time, effects: &mut Effects) {
        let due = self.stalls.iter().chain(&self.rounds).chain(&self.budgets).filter(|(_, due)| **due <= now);
        effects.runs.extend(due.map(|(run, _)| run.clone()));
        effects.launches.extend(self.agents.extract_if(.., |_, due| *due <= now).map(|(launch, _)| launch));
        effects
            .changed_machines
            .extend(self.quotas.extract_if(.., |_, due| *due <= now).map(|(machine, _)| machine));
        self.paused_until.take_if(|until| *until <= now);
    }
}
