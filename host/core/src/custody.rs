//! The rule that nothing waits in silence: every unread message and every unfinished task has somebody who
//! holds it, or somebody has been told that nobody does.
//!
//! A name always holds what is its own. A chat or terminal does so while its process runs.

use std::collections::{BTreeMap, BTreeSet};

use towline_proto::records::{MessageType, Priority, TaskStatus};
use towline_proto::{ActorKind, Result, RunId};

use super::actors::{self, ActorId, ActorRecord};
use super::mail::{self, Draft, Mailbox, MessageRecord, Slot};
use super::runs::{self, RunRecord};
use super::scope::{Cx, one_line};
use super::table::{Seq, Table};
use super::warnings::{Cause, Notice};
use super::{access, dispatches, launches, machines, recipients, tasks, turns};

/// By mailbox. Of an actor's, the last message whose sender knows that it is unread. Of a run's, its mere
/// presence says that the owner knows that the run has no coordinator.
const TOLD: Table<Seq> = Table::new("told");
/// Present once the rule holds for the whole store, as it may not after version 1 or a repair.
const BEGUN: Table<()> = Table::new("custody");
const MOST_LISTED: usize = 20;

fn is_present(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    Ok(actor.actor.kind() == ActorKind::Name || launches::of(cx, actor)?.is_some_and(|it| !it.has_ended()))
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
pub(super) fn has_gone(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    Ok(!is_present(cx, actor)? && !can_resume(cx, actor)?)
}

/// This actor may have gone, or has mail or work that it did not have.
pub(super) fn review(cx: &mut Cx, id: &ActorId) -> Result<()> {
    Review { cx, is_mailed: true }.actor(id)
}

/// A run has a coordinator again, whose going is news once more.
pub(super) fn taken_up(cx: &mut Cx, run: &RunId) {
    TOLD.delete(cx.tx, run);
}

pub(super) fn is_unattended(cx: &Cx, run: &RunId) -> Result<bool> {
    Ok(TOLD.get(cx.tx, run)?.is_some() && runs::get(cx, run)?.is_some_and(|run| run.closed_at.is_none()))
}

/// The sender of this message has been told that its recipient has gone.
pub(super) fn known_unread(cx: &mut Cx, message: &MessageRecord) {
    TOLD.put(cx.tx, &message.mailbox, &message.seq);
}

/// Makes the rule hold for the whole store. What this finds is shown in `status`, and mailed to nobody.
pub(super) fn begin(cx: &mut Cx) -> Result<()> {
    if BEGUN.get(cx.tx, "")?.is_some() {
        return Ok(());
    }
    BEGUN.put(cx.tx, "", &());
    for mut launch in launches::holding_mail(cx)? {
        let mut lost = Vec::new();
        for Slot { mailbox, .. } in turns::held(&launch) {
            let is_its_own = mail::consumer(cx, &mailbox)?.as_ref() == Some(&launch.actor);
            lost.extend((!is_its_own || actors::get(cx, &launch.actor)?.is_none()).then_some(mailbox));
        }
        turns::withdraw(cx, &mut launch, |mailbox| lost.contains(mailbox))?;
    }
    let mut holders = BTreeSet::new();
    for slot in mail::all_unread().all(cx.tx)? {
        holders.extend(mail::consumer(cx, &slot.mailbox)?);
    }
    for id in runs::BY_AGE.whole().all(cx.tx)? {
        holders.insert(runs::linked(cx, &id)?.coordinator);
    }
    holders.iter().try_for_each(|id| Review { cx, is_mailed: false }.actor(id))
}

struct Review<'c, 'a, 't> {
    cx: &'c mut Cx<'a, 't>,
    is_mailed: bool,
}

impl Review<'_, '_, '_> {
    fn actor(&mut self, id: &ActorId) -> Result<()> {
        let (can_resume, fate) = match actors::get(self.cx, id)? {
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
            self.run(&runs::linked(self.cx, &run)?, can_resume, &fate)?;
        }
        Ok(())
    }

    fn mailbox(&mut self, id: &ActorId, fate: &str) -> Result<()> {
        let cx = &mut *self.cx;
        let told = TOLD.get(cx.tx, id)?.unwrap_or_default();
        let mut unread = mail::unread_in(&Mailbox::Actor(id.clone())).all(cx.tx)?;
        unread.retain(|slot| slot.seq > told);
        let Some(last) = unread.iter().map(|slot| slot.seq).max() else { return Ok(()) };
        TOLD.put(cx.tx, id, &last);
        let mut by_sender = BTreeMap::<ActorId, Vec<_>>::new();
        for slot in unread {
            let MessageRecord { from, message, .. } = mail::linked(cx, &slot.id)?;
            from.filter(|from| from != id)
                .into_iter()
                .for_each(|from| by_sender.entry(from).or_default().push(message.clone()));
        }
        for (sender, messages) in by_sender {
            let Some(sender) = actors::get(cx, &sender)? else { continue };
            let Some(machine) = machines::get(cx, &sender.machine)? else { continue };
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
                mail::post(cx, Draft { priority: Priority::Normal, ..draft }, to)?;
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
        let has_mail = !mail::unread_in(&Mailbox::Run(run.id.clone())).first(cx.tx, 1)?.is_empty();
        let has_work =
            tasks::counts(cx, &run.id)?.keys().any(|it| !matches!(it, Completed | Failed | Cancelled));
        let will_resume = can_resume && !dispatches::active(cx, &run.id)?.is_empty();
        if !has_mail && (!has_work || will_resume) {
            return Ok(());
        }
        let seq = cx.next_seq()?;
        TOLD.put(cx.tx, &run.id, &seq);
        let Some(host) = machines::get(cx, &cx.live.setup.machine)? else { return Ok(()) };
        // The run is its owner's wherever it was made, and that machine may have gone.
        let about = machines::get(cx, &run.made_on)?.unwrap_or(machines::MachineRecord {
            id: run.made_on.clone(),
            member: run.owner.clone(),
            ..host
        });
        let notice = Notice {
            code: "run_unattended",
            cause: Some(Cause::Unattended(run.id.clone())),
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
