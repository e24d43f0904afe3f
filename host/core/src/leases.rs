//! Mail that an agent's tool has been handed, and that its model has yet to confirm.
//!
//! A tool may cut its output, stop waiting for it, or be told to throw it away. So where the agent's
//! keeper sees what the model is given, such mail is only leased, and is unread again if the model
//! goes on without it. Elsewhere a result is kept small, and one that comes late counts for nothing.

use serde::{Deserialize, Serialize};
use towline_proto::agents::{Handed, ToolCall};
use towline_proto::calls::Warning;
use towline_proto::link::Context;
use towline_proto::records::Message;
use towline_proto::work::Order;
use towline_proto::{Code, Error, MessageId, Result, limits};

use super::actors::{self, ActorId};
use super::caller::Caller;
use super::launches::{self, LaunchRecord};
use super::mail::{self, Slot};
use super::scope::Cx;
use super::table::size;
use super::{deliveries, orders};

/// Only a program that the agent runs takes more in one turn. It bounds the launch's record.
const MOST: usize = 1000;
/// No tool gives its model a longer text whole.
const LONGEST_SEEN: usize = 64 * 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) slot: Slot,
    /// The keeper has yet to say whether the model saw it.
    awaited: bool,
    /// It has been unread again once. A model that keeps dropping it gets it as its next turn.
    returned: bool,
}

/// Whether a call's result gets to whoever the mail in it is for.
pub(super) enum Audience {
    Present,
    /// The keeper of this launch will tell.
    Watched(Box<LaunchRecord>),
    /// The agent's turn has ended, or its tool has stopped waiting.
    Gone,
}

impl Audience {
    pub(super) fn of(cx: &Cx, actor: &ActorId, context: &Context) -> Result<Self> {
        let launch = actors::get(cx, actor)?.map(|actor| launches::of(cx, &actor)).transpose()?.flatten();
        Ok(match launch.filter(|launch| !launch.has_ended()) {
            Some(launch) if launch.is_between_turns() => Self::Gone,
            Some(launch) if launch.confirms => Self::Watched(Box::new(launch)),
            _ if is_late(context) => Self::Gone,
            _ => Self::Present,
        })
    }

    pub(super) fn is_gone(&self) -> bool {
        matches!(self, Self::Gone)
    }
}

fn is_late(context: &Context) -> bool {
    context.tool_call == Some(ToolCall::LATE)
}

/// For a result that is not mail, and so has no lease: whether it must be sent as mail too.
pub(super) fn goes_unheard(cx: &Cx, actor: &ActorId, context: &Context) -> Result<bool> {
    Ok(is_late(context) || Audience::of(cx, actor, context)?.is_gone())
}

/// How many bytes of mail one result may hold.
pub(super) fn room(caller: &Caller) -> usize {
    if caller.context.tool_call.is_some() { limits::TOOL_RESULT } else { limits::PAGE_BYTES }
}

/// Names the command that shows a message which the caller's tool may cut.
pub(super) fn warning(caller: &Caller, message: &Message) -> Option<Warning> {
    let (id, bytes) = (&message.id, size(message));
    (bytes > room(caller)).then_some(()).filter(|()| caller.context.tool_call.is_some())?;
    let message = format!(
        "{id} is {} KiB, which your tool may cut. Read it in parts with: towline inbox --id {id}",
        bytes / 1024
    );
    Some(Warning { code: "long_message".into(), message })
}

/// One of the launch's tools is being handed this mail.
pub(super) fn grant(cx: &mut Cx, launch: &mut LaunchRecord, slots: &[Slot]) -> Result<()> {
    let handed = |slot: &Slot| {
        let Message { id, subject, body, .. } = mail::linked(cx, &slot.id)?.message;
        Ok((
            slot.clone(),
            Handed { mark: id.to_string(), id, text: if body.is_empty() { subject } else { body } },
        ))
    };
    let mail = slots.iter().map(handed).collect::<Result<_>>()?;
    lease(cx, launch, mail)
}

/// A call of this actor's was refused. `post` mails it that, which is due if it will not hear the outcome.
/// A check takes long and its refusal must be acted on, so that is mailed unless the model sees it.
pub(super) fn refused(
    cx: &mut Cx,
    actor: &ActorId,
    context: &Context,
    error: Error,
    post: impl FnOnce(&mut Cx) -> Result<Option<Slot>>,
) -> Result<()> {
    match Audience::of(cx, actor, context)? {
        audience if audience.is_gone() || is_late(context) => post(cx).map(drop),
        Audience::Watched(mut launch) if error.code == Code::VerifyFailed => {
            let Some(slot) = post(cx)? else { return Ok(()) };
            slot.mark_delivered(cx)?;
            slot.mark_read(cx);
            let handed = Handed { id: slot.id.clone(), mark: error.code.to_string(), text: error.message };
            lease(cx, &mut launch, vec![(slot, handed)])
        }
        _ => Ok(()),
    }
}

fn lease(cx: &mut Cx, launch: &mut LaunchRecord, all: Vec<(Slot, Handed)>) -> Result<()> {
    let mut mail = Vec::new();
    for (slot, handed) in all {
        let returned = take(launch, &slot.id).is_some_and(|earlier| earlier.returned);
        if launch.leases.len() < MOST {
            let awaited = handed.text.len() <= LONGEST_SEEN;
            launch.leases.push(Lease { slot, awaited, returned });
            mail.extend(awaited.then_some(handed));
        }
    }
    launch.save(cx);
    if !mail.is_empty() {
        orders::give(cx, &launch.machine, Order::Confirm { launch: launch.id.clone(), mail })?;
    }
    Ok(())
}

fn take(launch: &mut LaunchRecord, id: &MessageId) -> Option<Lease> {
    launch.leases.extract_if(.., |lease| lease.slot.id == *id).next()
}

/// What the launch's keeper found.
pub(super) fn confirm(
    cx: &mut Cx,
    launch: &mut LaunchRecord,
    seen: &[MessageId],
    missed: &[MessageId],
) -> Result<()> {
    for Lease { slot, returned, .. } in Vec::from_iter(seen.iter().filter_map(|id| take(launch, id))) {
        // A run may have passed to another coordinator, who has not seen it.
        let is_own = mail::consumer(cx, &slot.mailbox)?.as_ref() == Some(&launch.actor);
        if returned && is_own && !deliveries::is_out(cx, &slot)? {
            slot.mark_read(cx);
        }
    }
    for lease in launch.leases.iter_mut().filter(|lease| missed.contains(&lease.slot.id)) {
        lease.awaited = false;
        if !std::mem::replace(&mut lease.returned, true) {
            give_back(cx, &lease.slot)?;
        }
    }
    Ok(())
}

/// The turn is over, or the launch is: what the model did not see is unread again.
pub(super) fn expire(cx: &mut Cx, launch: &mut LaunchRecord) -> Result<()> {
    let has_ended = launch.has_ended();
    launch
        .leases
        .extract_if(.., |lease| has_ended || !lease.awaited)
        .try_for_each(|it| give_back(cx, &it.slot))
}

pub(super) fn give_back(cx: &mut Cx, slot: &Slot) -> Result<()> {
    if mail::get(cx, &slot.id)?.is_some() {
        deliveries::doubt(cx, slot)?;
        slot.mark_unread(cx);
    }
    Ok(())
}
