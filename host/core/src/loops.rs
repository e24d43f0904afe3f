//! Holding agents that only answer each other.
//!
//! An agent's count is one more than that of the agent whose message it got last, so it is the length of
//! the exchange so far, however many take part. A person's word or a new task starts it again.

use towline_proto::calls::Warning;
use towline_proto::{ActorKind, Code, Error, Result};

use super::actors::{self, ActorId, ActorRecord};
use super::caller::Caller;
use super::mail::{self, Mailbox, MessageRecord, Slot};
use super::scope::Cx;
use super::table::{In, Table};
use super::warnings::{Cause, Notice};
use super::{launches, machines, runs};

/// By actor. None is 0.
const TURNS: Table<u32> = Table::new("agent-turns");
/// The count of an agent that has been stopped, once a person knows.
const TOLD: u32 = u32::MAX;
/// Mail that is stored but kept from its mailbox, by its reader and age, and by its sender and age.
const HELD: Table<Slot> = Table::new("message-held");

/// A program that takes its mail by itself costs nothing to wake.
fn is_agent(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    Ok(actor.actor.kind() != ActorKind::Name
        && (actor.agent.is_some() || launches::of(cx, actor)?.is_some_and(|launch| launch.ended_a_turn)))
}

/// Counts a turn that the caller gives `reader`. False if it is one too many.
pub(super) fn admit(cx: &mut Cx, caller: &Caller, reader: &ActorId) -> Result<bool> {
    if actors::get(cx, reader)?.map(|reader| is_agent(cx, &reader)).transpose()? != Some(true) {
        return Ok(true);
    }
    if caller.is_name() {
        return restart(cx, reader).map(|()| true);
    }
    let turns = TURNS.get(cx.tx, &caller.id)?.unwrap_or_default().saturating_add(1);
    let is_admitted = turns <= cx.live.config.max_agent_turns.get();
    if is_admitted {
        TURNS.put(cx.tx, reader, &turns);
    }
    Ok(is_admitted)
}

/// Starts an actor's count again, and lets go of the mail that is held for it or from it.
pub(super) fn restart(cx: &mut Cx, actor: &ActorId) -> Result<()> {
    if TURNS.get(cx.tx, actor)?.is_some() {
        TURNS.delete(cx.tx, actor);
    }
    for slot in HELD.within(actor).all(cx.tx)? {
        HELD.delete(cx.tx, In(actor, slot.seq));
        let Some(record) = mail::get(cx, &slot.id)? else { continue };
        for end in ends(cx, &record)? {
            HELD.delete(cx.tx, In(&end, slot.seq));
            TURNS.delete(cx.tx, end);
        }
        if !record.is_delivered(cx)? {
            record.offer(cx)?;
        }
    }
    Ok(())
}

fn ends(cx: &Cx, record: &MessageRecord) -> Result<Vec<ActorId>> {
    Ok(mail::consumer(cx, &record.mailbox)?.into_iter().chain(record.from.clone()).collect())
}

/// A run's next coordinator had no part in the exchange.
pub(super) fn release_run(cx: &mut Cx, run: &runs::RunRecord) -> Result<()> {
    let held = HELD.within(&run.coordinator).all(cx.tx)?;
    if held.iter().any(|slot| slot.mailbox == Mailbox::Run(run.id.clone())) {
        restart(cx, &run.coordinator)?;
    }
    Ok(())
}

/// Keeps a message that [`admit`] did not let through.
pub(super) fn hold(cx: &mut Cx, caller: &Caller, record: &MessageRecord) -> Result<()> {
    ends(cx, record)?.iter().for_each(|end| HELD.put(cx.tx, In(end, record.seq), &record.slot()));
    tell(cx, caller, &format!("Its mail to {} is held", record.message.to_handle))
}

pub(super) fn is_held(cx: &Cx, actor: &ActorId) -> Result<bool> {
    Ok(TURNS.get(cx.tx, actor)? == Some(TOLD))
}

/// Tells a person that the caller has been stopped, unless they know.
pub(super) fn tell(cx: &mut Cx, caller: &Caller, what: &str) -> Result<()> {
    if is_held(cx, &caller.id)? {
        return Ok(());
    }
    TURNS.put(cx.tx, &caller.id, &TOLD);
    let notice = Notice {
        code: "agents_held",
        cause: Some(Cause::Held(caller.id.clone())),
        subject: format!("Agents have answered only each other for {} turns", cx.live.config.max_agent_turns),
        body: format!(
            "The last was {0}. {what}.\nAny mail from you lets them go on: towline send --to {0} --subject TEXT",
            caller.address
        ),
    };
    // On a shared machine, it is the affair of whoever started the agent.
    let starter = machines::get(cx, &caller.record(cx)?.made_from)?;
    notice.raise(cx, starter.as_ref().unwrap_or(&caller.machine))
}

const WHY: &str = "agents have answered only each other for too many turns, and a person has been told";

pub(super) fn warning(cx: &Cx, record: &MessageRecord) -> Result<Option<Warning>> {
    let held = record.from.as_ref().map(|from| HELD.get(cx.tx, In(from, record.seq))).transpose()?.flatten();
    Ok(held.map(|_| Warning { code: "message_held".into(), message: format!("this message is held: {WHY}") }))
}

pub(super) fn refusal() -> Error {
    Error::new(Code::ActorBusy, WHY).next("End your turn")
}
