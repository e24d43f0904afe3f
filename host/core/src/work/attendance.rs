//! The rule that nothing waits in silence: every unread message and every unfinished task has somebody who
//! holds it, or somebody has been told that nobody does.
//!
//! A name always holds what is its own. A chat or terminal does so while its process runs.

use std::collections::{BTreeMap, BTreeSet};

use crate::auth::access;
use crate::mail::{Draft, Notice, leases, loops, mailboxes, messages, recipients};
use crate::prelude::*;
use crate::records::{dispatches, launches, moves, runs, tasks};

const MOST_LISTED: usize = 20;

fn is_present(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    Ok(actor.actor.kind() == ActorKind::Name
        || launches::of(cx, actor)?.is_some_and(|it| !it.has_ended())
        || moves::is_moving(cx, actor)?)
}

/// Whether the next mail starts it again.
fn can_resume(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    let has_run = launches::of(cx, actor)?.is_some_and(|launch| launch.failure.is_none());
    Ok(has_run
        && actor.agent.is_some()
        && actor.actor.kind() == ActorKind::Chat
        && access::may_resume(cx, actor)?)
}

/// Whether mail that is sent now stays unread.
pub(crate) fn has_gone(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    Ok(!is_present(cx, actor)? && !can_resume(cx, actor)?)
}

/// This actor may have gone, or has mail or work that it did not have.
pub(crate) fn review(cx: &mut Cx, id: &ActorId) -> Result<()> {
    Review { cx, is_mailed: true }.actor(id)
}

impl WarningCause {
    pub(crate) fn lasts(&self, cx: &Cx) -> Result<bool> {
        match self {
            Self::Unattended(run) => is_unattended(cx, run),
            Self::Held(actor) => loops::is_held(cx, actor),
        }
    }
}

pub(crate) fn is_unattended(cx: &Cx, run: &RunId) -> Result<bool> {
    Ok(TOLD.get(cx.tx, run)?.is_some() && RUNS.get(cx.tx, run)?.is_some_and(|run| run.closed_at.is_none()))
}

/// The sender of this message has been told that its recipient has gone.
pub(crate) fn known_unread(cx: &mut Cx, message: &MessageRecord) {
    TOLD.put(cx.tx, &message.mailbox, &message.seq);
}

/// Makes the rule hold for the whole store. What this finds is shown in `status`, and mailed to nobody.
pub(crate) fn begin(cx: &mut Cx) -> Result<()> {
    if ATTENDANCE_CHECKED.get(cx.tx, Only)?.is_some() {
        return Ok(());
    }
    ATTENDANCE_CHECKED.put(cx.tx, Only, &());
    for Lease { consumer, state, slots, .. } in LEASES.listed(cx.tx, LEASES_BY_LAUNCH.whole())? {
        let mut lost = Vec::new();
        for Slot { mailbox, .. } in slots {
            let is_its_own = mailboxes::consumer(cx, &mailbox)?.as_ref() == Some(&consumer);
            lost.extend((!is_its_own || ACTORS.get(cx.tx, &consumer)?.is_none()).then_some(mailbox));
        }
        state
            .launch()
            .map_or(Ok(()), |launch| leases::withdraw(cx, launch, |mailbox| lost.contains(mailbox)))?;
    }
    let mut holders = BTreeSet::new();
    for slot in UNREAD.whole().all(cx.tx)? {
        holders.extend(mailboxes::consumer(cx, &slot.mailbox)?);
    }
    for id in RUNS_BY_AGE.whole().all(cx.tx)? {
        holders.insert(RUNS.linked(cx.tx, &id)?.coordinator);
    }
    holders.iter().try_for_each(|id| Review { cx, is_mailed: false }.actor(id))
}

struct Review<'c, 'a, 't> {
    cx: &'c mut Cx<'a, 't>,
    is_mailed: bool,
}

impl Review<'_, '_, '_> {
    fn actor(&mut self, id: &ActorId) -> Result<()> {
        let (can_resume, fate) = match ACTORS.get(self.cx.tx, id)? {
            None => (false, "has been removed".to_owned()),
            Some(actor) if is_present(self.cx, &actor)? => return Ok(()),
            Some(actor) => match launches::of(self.cx, &actor)?.and_then(|launch| launch.failure) {
                Some(why) => (false, format!("could not be started ({})", one_line(&why, 300))),
                None if can_resume(self.cx, &actor)? => {
                    (true, "has ended (new mail would resume it)".to_owned())
                }
                None => (false, "has ended".to_owned()),
            },
        };
        self.mailbox(id, &fate)?;
        for run in runs::held_by(self.cx, id)? {
            self.run(&RUNS.linked(self.cx.tx, &run)?, can_resume, &fate)?;
        }
        Ok(())
    }

    fn mailbox(&mut self, id: &ActorId, fate: &str) -> Result<()> {
        let cx = &mut *self.cx;
        let told = TOLD.get(cx.tx, id)?.unwrap_or_default();
        let mut unread = UNREAD.under(Mailbox::Actor(id.clone())).all(cx.tx)?;
        unread.retain(|slot| slot.seq > told);
        let Some(last) = unread.iter().map(|slot| slot.seq).max() else { return Ok(()) };
        TOLD.put(cx.tx, id, &last);
        let mut by_sender = BTreeMap::<ActorId, Vec<_>>::new();
        for slot in unread {
            let MessageRecord { from, message, .. } = MESSAGES.linked(cx.tx, &slot.id)?;
            from.filter(|from| from != id)
                .into_iter()
                .for_each(|from| by_sender.entry(from).or_default().push(message.clone()));
        }
        for (sender, messages) in by_sender {
            let Some(sender) = ACTORS.get(cx.tx, &sender)? else { continue };
            let Some(machine) = MACHINES.get(cx.tx, &sender.machine)? else { continue };
            let lines = messages
                .iter()
                .take(MOST_LISTED)
                .map(|it| format!("\n{}  {}", it.id, one_line(&it.subject, 100)));
            let notice = Notice {
                code: "mail_unread",
                cause: None,
                subject: format!("Mail from {} was not read: its recipient {fate}", sender.address()),
                body: format!("Unread: {}{}", messages.len(), String::from_iter(lines)),
            };
            if self.is_mailed && is_present(cx, &sender)? {
                let draft = Draft { kind: MessageType::Status, ..notice.draft(&machine) };
                let to = recipients::actor(cx, &sender, messages[0].run_id.as_ref())?;
                messages::post(cx, Draft { priority: Priority::Normal, ..draft }, to)?;
            } else {
                notice.show(cx, &machine)?;
            }
        }
        Ok(())
    }

    fn run(&mut self, run: &RunRecord, can_resume: bool, fate: &str) -> Result<()> {
        use TaskStatus::{Cancelled, Completed, Failed};
        let cx = &mut *self.cx;
        if run.closed_at.is_some() || TOLD.get(cx.tx, &run.id)?.is_some() {
            return Ok(());
        }
        let has_mail = !UNREAD.under(Mailbox::Run(run.id.clone())).is_empty(cx.tx)?;
        let has_work =
            tasks::counts(cx, &run.id)?.keys().any(|it| !matches!(it, Completed | Failed | Cancelled));
        let will_resume = can_resume && !dispatches::active(cx, &run.id)?.is_empty();
        if !has_mail && (!has_work || will_resume) {
            return Ok(());
        }
        let seq = cx.next_seq()?;
        TOLD.put(cx.tx, &run.id, &seq);
        let Some(host) = MACHINES.get(cx.tx, &cx.host.setup.machine)? else { return Ok(()) };
        // The run is its owner's wherever it was made, and that machine may have gone.
        let about = MACHINES.get(cx.tx, &run.made_on)?.unwrap_or(MachineRecord {
            id: run.made_on.clone(),
            member: run.owner.clone(),
            ..host
        });
        let notice = Notice {
            code: "run_unattended",
            cause: Some(WarningCause::Unattended(run.id.clone())),
            subject: format!("Nobody coordinates {}", run.id),
            body: format!(
                "Its coordinator {} {fate}. The run has {}.\nTake it over: towline run-use --id {}",
                run.coordinator_handle,
                if has_mail { "unread mail" } else { "unfinished tasks" },
                run.id
            ),
        };
        if self.is_mailed { notice.raise(cx, &about) } else { notice.show(cx, &about) }
    }
}
