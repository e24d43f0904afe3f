//! Dispatches, with their indexes and counts.

use std::collections::BTreeMap;

use crate::prelude::*;

impl DispatchRecord {
    pub(crate) fn save(&self, cx: &mut Cx) -> Result<()> {
        self.reindex(cx, Some(self.terminal_state()))?;
        DISPATCHES.put(cx.tx, &self.id, self);
        Ok(())
    }

    pub(crate) fn delete(&self, cx: &mut Cx) -> Result<()> {
        self.reindex(cx, None).map(|()| DISPATCHES.delete(cx.tx, &self.id))
    }

    fn reindex(&self, cx: &mut Cx, state: Option<TerminalState>) -> Result<()> {
        cx.changed(&self.id);
        cx.host.effects.states.insert(self.task.clone());
        let before = DISPATCHES.get(cx.tx, &self.id)?.map(|stored| stored.terminal_state());
        if before == state {
            return Ok(());
        }
        if before.is_none() {
            DISPATCHES_BY_TASK.put(cx.tx, In(&self.task, self.seq), &self.id);
        }
        cx.host.effects.free_machines.insert(self.machine.clone());
        for scope in self.scopes() {
            let mut counts = counts(cx, &scope)?;
            if let Some(before) = before {
                DISPATCHES_BY_STATE.delete(cx.tx, In(In(&scope, before), self.seq));
                counts.entry(before).and_modify(|count| *count -= 1);
            }
            if let Some(state) = state {
                DISPATCHES_BY_AGE.put(cx.tx, In(&scope, self.seq), &self.id);
                DISPATCHES_BY_STATE.put(cx.tx, In(In(&scope, state), self.seq), &self.id);
                *counts.entry(state).or_default() += 1;
            } else {
                DISPATCHES_BY_AGE.delete(cx.tx, In(&scope, self.seq));
            }
            counts.retain(|_, count| *count > 0);
            DISPATCH_COUNTS.put(cx.tx, &scope, &counts);
        }
        Ok(())
    }

    pub(crate) fn process(&self, cx: &Cx) -> Result<Option<LaunchRecord>> {
        LAUNCHES.find(cx.tx, self.launch.as_ref())
    }

    /// The commit that its latest report named.
    pub(crate) fn result(&self) -> Option<RoundResult> {
        RoundResult::of(&self.machine, self.evidence.as_ref().filter(|_| self.report().is_some())?)
    }

    /// Whether its worker is in a sandbox. An agent whose record has gone may have been.
    pub(crate) fn is_restricted(&self, cx: &Cx) -> Result<bool> {
        Ok(match ACTORS.get(cx.tx, &self.assignee)? {
            Some(actor) => actor.agent.is_some_and(|agent| agent.restricted),
            None => self.requested.agent.is_some(),
        })
    }

    /// The dispatch that has taken this one's process over, if any.
    pub(crate) fn successor(&self, cx: &Cx) -> Result<Option<DispatchId>> {
        Ok(ACTORS
            .get(cx.tx, &self.assignee)?
            .and_then(|actor| actor.dispatch)
            .filter(|latest| *latest != self.id))
    }
}

/// An actor's latest dispatch, unless a reset took it.
pub(crate) fn latest(cx: &Cx, actor: &ActorRecord) -> Result<Option<DispatchRecord>> {
    DISPATCHES.find(cx.tx, actor.dispatch.as_ref())
}

/// The one that a launch is for, active or not.
pub(crate) fn of_launch(cx: &Cx, launch: &LaunchRecord) -> Result<Option<DispatchRecord>> {
    let dispatch = ACTORS.get(cx.tx, &launch.actor)?.map(|actor| latest(cx, &actor)).transpose()?;
    Ok(dispatch.flatten().filter(|dispatch| dispatch.launch.as_ref() == Some(&launch.id)))
}

/// Oldest first.
pub(crate) fn of_task(cx: &Cx, task: &TaskId) -> Result<Vec<DispatchRecord>> {
    DISPATCHES.listed(cx.tx, DISPATCHES_BY_TASK.within(task))
}

pub(crate) fn not_found(id: &DispatchId) -> Error {
    let message = format!("no dispatch {} is in view", clipped(id.as_str(), 80));
    Error::new(Code::DispatchNotFound, message).next("towline worker-list")
}

pub(crate) fn within(scope: impl Key<Scope>, state: Option<TerminalState>) -> Range<DispatchId> {
    match state {
        Some(state) => DISPATCHES_BY_STATE.within(In(scope, state)),
        None => DISPATCHES_BY_AGE.within(scope),
    }
}

pub(crate) fn active(cx: &Cx, scope: impl Key<Scope>) -> Result<Vec<DispatchRecord>> {
    within(scope, Some(TerminalState::Active))
        .all(cx.tx)?
        .iter()
        .map(|id| DISPATCHES.linked(cx.tx, id))
        .collect()
}

pub(crate) fn counts(cx: &Cx, scope: impl Key<Scope>) -> Result<BTreeMap<TerminalState, u64>> {
    Ok(DISPATCH_COUNTS.get(cx.tx, scope)?.unwrap_or_default())
}
