//! Giving a running process its turns, mail and decisions, in order.

use std::convert::Infallible;

use towline_proto::Result;
use towline_proto::work::{Control, Event};

use super::events::Events;
use super::ledger::{Delivery, Ledger, Record};
use super::scratch;
use super::state::Supervisor;
use crate::process::log;
use crate::process::protocol::{Reply, Request};

/// A brief waits for the end of a turn, so it must not hold up the interrupt that would end that.
fn overtaking(record: &Record) -> Option<&Delivery> {
    let is_interrupt =
        |it: &&Delivery| matches!(it, Delivery::Control { control: Control::Interrupt { .. }, .. });
    let is_held_up = matches!(record.deliveries.front(), Some(Delivery::Brief { .. }));
    record.deliveries.iter().find(is_interrupt).filter(|_| is_held_up)
}

impl Supervisor {
    pub(super) async fn deliver_all(&self, events: &Events<'_>) -> Result<Infallible> {
        loop {
            let next = self.when(|record| overtaking(record).or(record.deliveries.front()).cloned()).await;
            if self.deliver(&next, events).await? {
                let done = move |record: &mut Record| record.deliveries.retain(|waiting| *waiting != next);
                self.launches.change(self.id.clone(), done).await?;
            }
        }
    }

    pub(super) async fn decide_all(&self) -> Result<Infallible> {
        loop {
            self.insist(&Request::Decide(self.when(|record| record.decisions.front().cloned()).await)).await;
            self.launches.change(self.id.clone(), |record| drop(record.decisions.pop_front())).await?;
        }
    }

    /// False if it must be tried again.
    async fn deliver(&self, delivery: &Delivery, events: &Events<'_>) -> Result<bool> {
        let Some(launch) = &self.launch else { return Ok(true) };
        // The sweep may have taken it from a chat that was long idle.
        if let Err(error) = scratch::provide(&self.launches.0.planner.home.path, &launch.actor).await {
            tracing::warn!("{error}");
        }
        let request = match delivery.clone() {
            Delivery::Turn { key, text, is_urgent } => Request::Give { key, text, is_urgent },
            Delivery::Mail { delivery, text, is_urgent } => Request::Mail { delivery, text, is_urgent },
            // A keeper of version 1 would refuse it for ever.
            Delivery::Control { .. }
                if !self.folder.state()?.is_some_and(|it| it.process().is_none_or(|it| it.can_pause)) =>
            {
                return Ok(true);
            }
            Delivery::Control { key, control } => Request::Control { key, control },
            Delivery::Confirm { mail } => Request::Confirm { mail },
            Delivery::Brief { assignment } => {
                let is_idle = tokio::select! {
                    reply = self.insist(&Request::Idle { wait_ms: 60_000 }) => reply == Reply::Idle { idle: true },
                    () = self.when(|record| overtaking(record).map(drop)) => false,
                };
                if !is_idle {
                    return Ok(false);
                }
                // The end of the turn before must not be taken for the end of this one.
                events.pass_on().await?;
                // Before the process can see the brief, so that its first call is already for it.
                let (id, actor, delivery) = (self.id.clone(), launch.actor.clone(), delivery.clone());
                let given = assignment.clone();
                let assign = move |ledger: &mut Ledger| {
                    let wanted =
                        ledger.running.get(&id).is_some_and(|record| record.deliveries.contains(&delivery));
                    if wanted { ledger.assign(&actor, &given).map(|()| true) } else { Ok(false) }
                };
                if !self.launches.write(assign).await? {
                    return Ok(false);
                }
                let cursor = log::Reader::open(&self.folder.log()).ok().map(|log| log.end);
                self.report(Event::Injected { dispatch: assignment.dispatch.clone(), cursor }).await?;
                let text =
                    assignment.sequel.filter(|_| !self.folder.starts_afresh()).unwrap_or(assignment.brief);
                Request::Give { key: assignment.dispatch.to_string(), text, is_urgent: false }
            }
        };
        self.insist(&request).await;
        Ok(true)
    }
}
