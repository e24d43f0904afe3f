//! Landings, and their queue.

use super::links;
use crate::prelude::*;

impl Landing {
    pub(crate) fn save(&self, cx: &mut Cx) {
        LANDINGS.put(cx.tx, &self.task, self);
        match self.stage.is_in_queue() {
            true => LANDING_QUEUE.put(cx.tx, self.seq, &self.task),
            false => LANDING_QUEUE.delete(cx.tx, self.seq),
        }
        match self.is_watched() {
            true => WATCHED_PULLS.put(cx.tx, &self.task, &self.task),
            false if self.pull.is_some() => WATCHED_PULLS.delete(cx.tx, &self.task),
            false => {}
        }
        self.note_change(cx);
    }

    pub(crate) fn note_change(&self, cx: &mut Cx) {
        cx.host.effects.landings.insert(self.task.clone());
        cx.host.effects.states.insert(self.task.clone());
        cx.host.effects.runs.insert(self.run.clone());
        cx.changed(&self.task);
    }

    pub(crate) fn enter(&mut self, cx: &mut Cx, stage: LandingStage) {
        self.stage = stage;
        self.save(cx);
    }

    /// A machine that its next step needs, and that is not online.
    pub(crate) fn awaited(&self, cx: &Cx) -> Result<Option<MachineId>> {
        let mut needed = vec![self.to.machine.clone()];
        if !self.stage.is_past_recall() {
            needed.extend(TASKS.linked(cx.tx, &self.task)?.worker(cx)?.map(|it| it.machine));
        }
        Ok(needed.into_iter().find(|machine| !links::is_online(cx, machine)))
    }
}

/// In their order.
pub(crate) fn queued(cx: &Cx) -> Result<Vec<Landing>> {
    LANDINGS.listed(cx.tx, LANDING_QUEUE.whole())
}

/// Whether the task has landed, or may have by now. Its result can then no longer change.
pub(crate) fn is_final(cx: &Cx, task: &TaskRecord) -> Result<bool> {
    let landing = LANDINGS.get(cx.tx, &task.id)?;
    Ok(task.landed().is_some() || landing.is_some_and(|it| matches!(it.stage, LandingStage::Moving(_))))
}
