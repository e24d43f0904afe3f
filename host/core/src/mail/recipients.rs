//! From an address to an actor or a mailbox, and whether the caller may write there.

use super::messages::Recipient;
use crate::auth::{Caller, access, lookup};
use crate::prelude::*;
use crate::records::{actors, dispatches, runs};

/// A closed run's mail goes to its coordinator, who no longer checks the run.
pub(crate) fn run(run: &RunRecord) -> Recipient {
    let mailbox = match run.closed_at {
        None => Mailbox::Run(run.id.clone()),
        Some(_) => Mailbox::Actor(run.coordinator.clone()),
    };
    Recipient { mailbox, handle: format!("run:{}", run.id), run: Some(run.id.clone()) }
}

pub(crate) fn dispatch(dispatch: &DispatchRecord) -> Recipient {
    let mailbox = Mailbox::Actor(dispatch.assignee.clone());
    Recipient { mailbox, handle: format!("dispatch:{}", dispatch.id), run: Some(dispatch.run.clone()) }
}

pub(crate) fn itself(actor: &ActorRecord) -> Recipient {
    Recipient { mailbox: Mailbox::Actor(actor.id.clone()), handle: actor.address(), run: None }
}

/// Where mail to an actor lands: with the run or dispatch that it shares with the sender, if any.
pub(crate) fn actor(cx: &Cx, actor: &ActorRecord, shared: Option<&RunId>) -> Result<Recipient> {
    let coordinated = |id: Option<&RunId>| -> Result<_> {
        let run = RUNS.find(cx.tx, id)?;
        Ok(run.filter(|run| run.coordinator == actor.id && run.closed_at.is_none()))
    };
    let held = dispatches::latest(cx, actor)?.filter(|held| held.is_active() || Some(&held.run) == shared);
    Ok(match (coordinated(shared)?, held) {
        (Some(shared), _) => run(&shared),
        (None, Some(held)) => dispatch(&held),
        (None, None) => coordinated(actor.current_run.as_ref())?.as_ref().map_or_else(|| itself(actor), run),
    })
}

/// The own mailbox of one of `machine`'s actors, which may be a name with no record yet.
pub(crate) fn sender_itself(cx: &mut Cx, machine: &MachineRecord, id: &ActorId) -> Result<Option<Recipient>> {
    if let Some(actor) = ACTORS.get(cx.tx, id)? {
        return Ok(Some(itself(&actor)));
    }
    let Some(name) = id.as_str().split_once('@').and_then(|(name, _)| name.parse().ok()) else {
        return Ok(None);
    };
    let mut actor = ActorRecord::new(Actor::Name(name), machine, cx.now);
    actor.save(cx)?;
    Ok(Some(itself(&actor)))
}

/// The run that the caller speaks in: `--run`, or else its dispatch's, or else its current one.
pub(crate) fn senders_run(cx: &Cx, caller: &Caller, given: Option<&RunId>) -> Result<Option<RunRecord>> {
    if let Some(id) = given {
        return match RUNS.get(cx.tx, id)? {
            Some(run) if is_in(cx, caller, &run)? => Ok(Some(run)),
            Some(run) if access::sees_run(caller, &run) => {
                access::require_share(caller, &run, RunRole::Answer).map(|()| Some(run))
            }
            _ => Err(runs::not_found(id)),
        };
    }
    match (caller.dispatch(cx)?, lookup::current_run(cx, caller)?) {
        (Some(dispatch), current) if dispatch.is_active() || current.is_none() => {
            RUNS.get(cx.tx, &dispatch.run)
        }
        (_, current) => Ok(current),
    }
}

/// A member who may only view a run writes to nobody in it.
fn is_in(cx: &Cx, caller: &Caller, run: &RunRecord) -> Result<bool> {
    Ok(access::has_role(caller, run, RunRole::Answer)
        || caller.dispatch(cx)?.is_some_and(|dispatch| dispatch.run == run.id))
}

fn may_mail(cx: &Cx, caller: &Caller, actor: &ActorRecord) -> Result<bool> {
    let own =
        MACHINES.get(cx.tx, &actor.machine)?.is_some_and(|machine| access::acts_for(caller, &machine.member));
    if own
        || actor.actor.kind() == ActorKind::Name
        || actor.id == caller.id
        || actor.made_from == caller.machine.id
    {
        return Ok(true);
    }
    has_run_in_common(cx, caller, actor)
}

/// Anybody may write to a name, but another member's names are not offered to them.
fn may_suggest(cx: &Cx, caller: &Caller, actor: &ActorRecord) -> Result<bool> {
    let own = MACHINES.get(cx.tx, &actor.machine)?.is_some_and(|it| it.member == caller.machine.member);
    match own || actor.actor.kind() != ActorKind::Name {
        true => may_mail(cx, caller, actor),
        false => has_run_in_common(cx, caller, actor),
    }
}

fn has_run_in_common(cx: &Cx, caller: &Caller, actor: &ActorRecord) -> Result<bool> {
    let working_in = dispatches::latest(cx, actor)?.map(|dispatch| dispatch.run);
    for id in working_in.into_iter().chain(runs::held_by(cx, &actor.id)?) {
        if is_in(cx, caller, &RUNS.linked(cx.tx, &id)?)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Where one message of the caller's lands. `shared` is its [`senders_run`].
pub(crate) fn resolve(
    cx: &Cx,
    caller: &Caller,
    to: Option<&str>,
    shared: Option<&RunRecord>,
) -> Result<Recipient> {
    let Some(text) = to else {
        let error = || lookup::run_required().next("Or name a recipient with --to");
        return shared.map(run).ok_or_else(error);
    };
    let (allowed, recipient) = match text.parse() {
        Ok(Address::Run(id)) => {
            let found = RUNS.get(cx.tx, &id)?.ok_or_else(|| not_found(cx, caller, text))?;
            (is_in(cx, caller, &found)?, run(&found))
        }
        Ok(Address::Dispatch(id)) => {
            let mut found = DISPATCHES.get(cx.tx, &id)?.ok_or_else(|| not_found(cx, caller, text))?;
            // Mail would bring its agent back, into a folder that another now works in.
            if found.is_taken_over {
                found = TASKS.linked(cx.tx, &found.task)?.worker(cx)?.unwrap_or(found);
            }
            (is_in(cx, caller, &RUNS.linked(cx.tx, &found.run)?)?, dispatch(&found))
        }
        _ => {
            let found = find(cx, caller, text)?;
            (may_mail(cx, caller, &found)?, actor(cx, &found, shared.map(|run| &run.id))?)
        }
    };
    if !allowed {
        return Err(Error::forbidden(format!("{} has no run in common with {text}", caller.address)));
    }
    Ok(recipient)
}

/// Whether the caller may learn which run a recipient's mail lands in.
pub(crate) fn is_disclosed(cx: &Cx, caller: &Caller, run: Option<&RunId>) -> Result<bool> {
    run.map_or(Ok(true), |id| is_in(cx, caller, &RUNS.linked(cx.tx, id)?))
}

/// The actor at an address. A bare name is this machine's, or else the only one so named.
pub(crate) fn find(cx: &Cx, caller: &Caller, text: &str) -> Result<ActorRecord> {
    let found = match text.parse() {
        Ok(Address::Chat(id)) => actors::launched(cx, &Actor::Chat(id))?,
        Ok(Address::Terminal(id)) => actors::launched(cx, &Actor::Terminal(id))?,
        Ok(Address::Name { name, machine: None })
            if let id = ActorId::new(&Actor::Name(name.clone()), &caller.machine.id)
                && let Some(here) = ACTORS.get(cx.tx, &id)? =>
        {
            Some(here)
        }
        Ok(Address::Name { name, machine }) => {
            let mut named = actors::named(cx, &name)?;
            let on = machine.as_ref().unwrap_or(&caller.machine.name);
            match named.iter().position(|actor| actor.machine_name == *on) {
                Some(index) => Some(named.swap_remove(index)),
                None if machine.is_none() && named.len() == 1 => named.pop(),
                None => None,
            }
        }
        _ => None,
    };
    found.ok_or_else(|| not_found(cx, caller, text))
}

/// Addresses that the caller may know and that are a slip away from `text`, nearest first.
pub(crate) fn near_matches(cx: &Cx, caller: &Caller, text: &str) -> Result<Vec<String>> {
    /// Of each kind, newest first, so that a mistake costs the same however long the history.
    const CANDIDATES: u32 = 500;
    let paging = Paging::newest(&None, CANDIDATES)?;
    let mut known = Vec::new();
    for kind in ActorKind::ALL {
        let page =
            ACTORS_BY_KIND.within(*kind).page(cx.tx, paging, |id| match ACTORS.get(cx.tx, &id)? {
                Some(actor) if may_suggest(cx, caller, &actor)? => Ok(Some(actor.address())),
                _ => Ok(None),
            })?;
        known.extend(page.items);
    }
    known.extend(runs::held_by(cx, &caller.id)?.iter().map(|id| format!("run:{id}")));
    let workers = dispatches::within(lookup::dispatch_scope(caller), Some(TerminalState::Active));
    known.extend(workers.first(cx.tx, CANDIDATES as usize)?.iter().map(|id| format!("dispatch:{id}")));

    let typed = clipped(text, 200).to_lowercase();
    let bare = |address: &str| {
        address.split('@').next().and_then(|it| it.rsplit(':').next()).unwrap_or("").to_lowercase()
    };
    let distance = |address: &str| strsim::damerau_levenshtein(&bare(&typed), &bare(address));
    let slips = if bare(&typed).len() <= 4 { 1 } else { 2 };
    known.retain(|address| distance(address) <= slips || (typed.len() > 8 && address.starts_with(&typed)));
    known.sort_by_key(|address| distance(address));
    known.truncate(5);
    Ok(known)
}

pub(crate) fn not_found(cx: &Cx, caller: &Caller, text: &str) -> Error {
    let near = near_matches(cx, caller, text).unwrap_or_default();
    let hint = if near.is_empty() { String::new() } else { format!("; did you mean {}?", near.join(" or ")) };
    Error::new(Code::TerminalNotFound, format!("nobody has the address {:?}{hint}", clipped(text, 200)))
        .next("towline actor list")
        .with("nearMatches", near)
}
