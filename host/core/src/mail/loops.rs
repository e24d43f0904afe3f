//! Holding agents that only answer each other.
//!
//! An agent's count is one more than that of the agent whose message it got last, so it is the length of
//! the exchange so far, however many take part. A person's word or a new task starts it again.

use super::mailboxes;
use super::notices::Notice;
use crate::auth::Caller;
use crate::prelude::*;
use crate::records::launches;

/// The count of an agent that has been stopped, once a person knows.
const TOLD: u32 = u32::MAX;

/// A program that takes its mail by itself costs nothing to wake.
fn is_agent(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    Ok(actor.actor.kind() != ActorKind::Name
        && (actor.agent.is_some() || launches::of(cx, actor)?.is_some_and(|launch| launch.ended_a_turn)))
}

/// Counts a turn that the caller gives `reader`. False if it is one too many.
pub(crate) fn admit(cx: &mut Cx, caller: &Caller, reader: &ActorId) -> Result<bool> {
    if ACTORS.get(cx.tx, reader)?.map(|reader| is_agent(cx, &reader)).transpose()? != Some(true) {
        return Ok(true);
    }
    if caller.is_name() {
        return restart(cx, reader).map(|()| true);
    }
    let turns = AGENT_TURNS.get(cx.tx, &caller.id)?.unwrap_or_default().saturating_add(1);
    let is_admitted = turns <= cx.host.config.max_agent_turns.get();
    if is_admitted {
        AGENT_TURNS.put(cx.tx, reader, &turns);
    }
    Ok(is_admitted)
}

/// Starts an actor's count again, and lets go of the mail that is held for it or from it.
pub(crate) fn restart(cx: &mut Cx, actor: &ActorId) -> Result<()> {
    if AGENT_TURNS.get(cx.tx, actor)?.is_some() {
        AGENT_TURNS.delete(cx.tx, actor);
    }
    for slot in HELD_MAIL.within(actor).all(cx.tx)? {
        HELD_MAIL.delete(cx.tx, In(actor, slot.seq));
        let Some(record) = MESSAGES.get(cx.tx, &slot.id)? else { continue };
        for end in ends(cx, &record)? {
            HELD_MAIL.delete(cx.tx, In(&end, slot.seq));
            AGENT_TURNS.delete(cx.tx, end);
        }
        if !record.is_delivered(cx)? {
            record.offer(cx)?;
        }
    }
    Ok(())
}

fn ends(cx: &Cx, record: &MessageRecord) -> Result<Vec<ActorId>> {
    Ok(mailboxes::consumer(cx, &record.mailbox)?.into_iter().chain(record.from.clone()).collect())
}

/// A run's next coordinator had no part in the exchange.
pub(crate) fn release_run(cx: &mut Cx, run: &RunRecord) -> Result<()> {
    let held = HELD_MAIL.within(&run.coordinator).all(cx.tx)?;
    if held.iter().any(|slot| slot.mailbox == Mailbox::Run(run.id.clone())) {
        restart(cx, &run.coordinator)?;
    }
    Ok(())
}

/// Keeps a message that [`admit`] did not let through.
pub(crate) fn hold(cx: &mut Cx, caller: &Caller, record: &MessageRecord) -> Result<()> {
    ends(cx, record)?.iter().for_each(|end| HELD_MAIL.put(cx.tx, In(end, record.seq), &record.slot()));
    tell(cx, caller, &format!("Its mail to {} is held", record.message.to_handle))
}

pub(crate) fn is_held(cx: &Cx, actor: &ActorId) -> Result<bool> {
    Ok(AGENT_TURNS.get(cx.tx, actor)? == Some(TOLD))
}

/// Tells a person that the caller has been stopped, unless they know.
pub(crate) fn tell(cx: &mut Cx, caller: &Caller, what: &str) -> Result<()> {
    if is_held(cx, &caller.id)? {
        return Ok(());
    }
    AGENT_TURNS.put(cx.tx, &caller.id, &TOLD);
    let notice = Notice {
        code: "agents_held",
        cause: Some(WarningCause::Held(caller.id.clone())),
        subject: format!("Agents have answered only each other for {} turns", cx.host.config.max_agent_turns),
        body: format!(
            "The last was {0}. {what}.\nAny mail from you lets them go on: towline send --to {0} --subject TEXT",
            caller.address
        ),
    };
    // On a shared machine, it is the affair of whoever started the agent.
    let starter = MACHINES.get(cx.tx, &caller.record(cx)?.made_from)?;
    notice.raise(cx, starter.as_ref().unwrap_or(&caller.machine))
}

const WHY: &str = "agents have answered only each other for too many turns, and a person has been told";

pub(crate) fn warning(cx: &Cx, record: &MessageRecord) -> Result<Option<Warning>> {
    let held =
        record.from.as_ref().map(|from| HELD_MAIL.get(cx.tx, In(from, record.seq))).transpose()?.flatten();
    Ok(held.map(|_| Warning { code: "message_held".into(), message: format!("this message is held: {WHY}") }))
}

pub(crate) fn refusal() -> Error {
    Error::new(Code::ActorBusy, WHY).next("End your turn")
}
