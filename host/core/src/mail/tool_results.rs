//! Mail that an agent's tool has been handed, and that its model has yet to confirm.
//!
//! A tool may cut its output, stop waiting for it, or be told to throw it away. So where the agent's
//! keeper sees what the model is given, such mail is only leased, and is unread again if the model
//! goes on without it. Elsewhere a result is kept small, and one that comes late counts for nothing.

use std::collections::BTreeMap;

use towline_proto::agents::{Handed, ToolCall};
use towline_proto::link::Context;
use towline_proto::work::Order;

use super::leases;
use crate::auth::Caller;
use crate::calls::Waits;
use crate::calls::waits::Parked;
use crate::prelude::*;
use crate::records::{launches, orders};

/// Only a program that the agent runs takes more in one turn. It bounds a launch's leases.
const MOST: usize = 1000;
/// No tool gives its model a longer text whole.
const LONGEST_SEEN: usize = 64 * 1024;

/// Whether a call's result gets to whoever the mail in it is for.
pub(crate) enum Audience {
    Present,
    /// The keeper of this launch will tell.
    Watched(Box<LaunchRecord>),
    /// The agent's turn has ended, or its tool has stopped waiting.
    Gone,
}

impl Audience {
    pub(crate) fn of(cx: &Cx, actor: &ActorId, context: &Context) -> Result<Self> {
        let launch = ACTORS.get(cx.tx, actor)?.map(|actor| launches::of(cx, &actor)).transpose()?.flatten();
        Ok(match launch.filter(|launch| !launch.has_ended()) {
            Some(launch) if launch.is_between_turns() => Self::Gone,
            Some(launch) if launch.confirms => Self::Watched(Box::new(launch)),
            _ if is_late(context) => Self::Gone,
            _ => Self::Present,
        })
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self, Self::Gone)
    }
}

fn is_late(context: &Context) -> bool {
    context.tool_call == Some(ToolCall::LATE)
}

/// For a result that is not mail, and so has no lease: whether it must be sent as mail too.
fn goes_unheard(cx: &Cx, actor: &ActorId, context: &Context) -> Result<bool> {
    Ok(is_late(context) || Audience::of(cx, actor, context)?.is_gone())
}

/// How many bytes of mail one result may hold.
pub(crate) fn room(caller: &Caller) -> usize {
    if caller.context.tool_call.is_some() { limits::TOOL_RESULT } else { limits::PAGE_BYTES }
}

/// Names the command that shows a message which the caller's tool may cut.
pub(crate) fn warning(caller: &Caller, message: &Message) -> Option<Warning> {
    let (id, bytes) = (&message.id, size(message));
    (bytes > room(caller)).then_some(()).filter(|()| caller.context.tool_call.is_some())?;
    let message = format!(
        "{id} is {} KiB, which your tool may cut. Read it in parts with: towline inbox --id {id}",
        bytes / 1024
    );
    Some(Warning { code: "long_message".into(), message })
}

/// One of the launch's tools is being handed this mail.
pub(crate) fn watch(cx: &mut Cx, launch: &LaunchRecord, slots: &[Slot]) -> Result<()> {
    let handed = |slot: &Slot| {
        let Message { id, subject, body, .. } = MESSAGES.linked(cx.tx, &slot.id)?.message;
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
pub(crate) fn refused(
    cx: &mut Cx,
    actor: &ActorId,
    context: &Context,
    error: Error,
    post: impl FnOnce(&mut Cx) -> Result<Option<Slot>>,
) -> Result<()> {
    match Audience::of(cx, actor, context)? {
        audience if audience.is_gone() || is_late(context) => post(cx).map(drop),
        Audience::Watched(launch) if error.code == Code::VerifyFailed => {
            let Some(slot) = post(cx)? else { return Ok(()) };
            slot.mark_delivered(cx)?;
            slot.mark_read(cx);
            let handed = Handed { id: slot.id.clone(), mark: error.code.to_string(), text: error.message };
            lease(cx, &launch, vec![(slot, handed)])
        }
        _ => Ok(()),
    }
}

fn lease(cx: &mut Cx, launch: &LaunchRecord, all: Vec<(Slot, Handed)>) -> Result<()> {
    let (mut held, mut mail) = (watched(cx, &launch.id)?, Vec::new());
    for (slot, handed) in all {
        let earlier = held.remove(&slot.id);
        let returned =
            earlier.as_ref().is_some_and(|it| matches!(it.state, LeaseState::Tool { returned: true, .. }));
        earlier.into_iter().for_each(|earlier| earlier.remove(cx, LeaseState::Acknowledged));
        if held.len() < MOST {
            let awaited = handed.text.len() <= LONGEST_SEEN;
            let state = LeaseState::Tool { launch: launch.id.clone(), awaited, returned };
            held.insert(slot.id.clone(), leases::grant(cx, &launch.actor, state, vec![slot])?);
            mail.extend(awaited.then_some(handed));
        }
    }
    if !mail.is_empty() {
        orders::give(cx, &launch.machine, Order::Confirm { launch: launch.id.clone(), mail })?;
    }
    Ok(())
}

/// The leases that a launch's tools have been given.
fn watched(cx: &Cx, launch: &LaunchId) -> Result<BTreeMap<MessageId, Lease>> {
    let of_tools =
        leases::of_launch(cx, launch)?.into_iter().filter(|it| matches!(it.state, LeaseState::Tool { .. }));
    Ok(of_tools.filter_map(|lease| Some((lease.slots.first()?.id.clone(), lease))).collect())
}

/// What the launch's keeper found.
pub(crate) fn confirm(
    cx: &mut Cx,
    launch: &LaunchId,
    seen: &[MessageId],
    missed: &[MessageId],
) -> Result<()> {
    let mut held = watched(cx, launch)?;
    seen.iter().filter_map(|id| held.remove(id)).try_for_each(|lease| lease.settle(cx, true))?;
    for mut lease in missed.iter().filter_map(|id| held.remove(id)) {
        if matches!(lease.state, LeaseState::Tool { returned: false, .. }) {
            leases::give_back(cx, &lease.slots[0])?;
        }
        lease.state = LeaseState::Tool { launch: launch.clone(), awaited: false, returned: true };
        lease.save(cx.tx);
    }
    Ok(())
}

/// The turn is over, or the launch is: what the model did not see is unread again.
pub(crate) fn expire(cx: &mut Cx, launch: &LaunchRecord) -> Result<()> {
    let is_over =
        |lease: &Lease| launch.has_ended() || matches!(lease.state, LeaseState::Tool { awaited: false, .. });
    watched(cx, &launch.id)?.into_values().filter(is_over).try_for_each(|lease| lease.settle(cx, false))
}

/// Whether the outcome of a call that waits on `topic` would get to anybody.
pub(crate) fn is_awaited(cx: &Cx, topic: String) -> Result<bool> {
    for Parked { job, .. } in
        cx.memory::<Waits>().watching(topic).into_iter().filter_map(|it| cx.memory::<Waits>().get(it))
    {
        if job.reply_to.is_some() && !goes_unheard(cx, &job.caller.id, &job.context(cx.now))? {
            return Ok(true);
        }
    }
    Ok(false)
}
