//! From an address to an actor or a mailbox, and whether the caller may write there.

use towline_proto::calls::RunRole;
use towline_proto::records::{Activity, Liveness, TerminalState, Worker};
use towline_proto::{Actor, ActorKind, Address, Code, Error, Group, Result, RunId};

use super::actors::{self, ActorId, ActorRecord};
use super::caller::Caller;
use super::dispatches::{self, DispatchRecord};
use super::machines::{self, MachineRecord};
use super::mail::{Mailbox, Recipient};
use super::runs::{self, RunRecord};
use super::scope::{Cx, clipped};
use super::table::{Paging, Range};
use super::{access, launches, repos};

/// A closed run's mail goes to its coordinator, who no longer checks the run.
pub(super) fn run(run: &RunRecord) -> Recipient {
    let mailbox = match run.closed_at {
        None => Mailbox::Run(run.id.clone()),
        Some(_) => Mailbox::Actor(run.coordinator.clone()),
    };
    Recipient { mailbox, handle: format!("run:{}", run.id), run: Some(run.id.clone()) }
}

fn dispatch(dispatch: &DispatchRecord) -> Recipient {
    let mailbox = Mailbox::Actor(dispatch.assignee.clone());
    Recipient { mailbox, handle: format!("dispatch:{}", dispatch.id), run: Some(dispatch.run.clone()) }
}

pub(super) fn itself(actor: &ActorRecord) -> Recipient {
    Recipient { mailbox: Mailbox::Actor(actor.id.clone()), handle: actor.address(), run: None }
}

/// Where mail to an actor lands: with the run or dispatch that it shares with the sender, if any.
pub(super) fn actor(cx: &Cx, actor: &ActorRecord, shared: Option<&RunId>) -> Result<Recipient> {
    let coordinated = |id: Option<&RunId>| -> Result<_> {
        let run = id.map(|id| runs::get(cx, id)).transpose()?.flatten();
        Ok(run.filter(|run| run.coordinator == actor.id && run.closed_at.is_none()))
    };
    let held =
        dispatches::latest(cx, actor)?.filter(|held| held.status.is_active() || Some(&held.run) == shared);
    Ok(match (coordinated(shared)?, held) {
        (Some(shared), _) => run(&shared),
        (None, Some(held)) => dispatch(&held),
        (None, None) => coordinated(actor.current_run.as_ref())?.as_ref().map_or_else(|| itself(actor), run),
    })
}

/// The own mailbox of one of `machine`'s actors, which may be a name with no record yet.
pub(super) fn sender_itself(cx: &mut Cx, machine: &MachineRecord, id: &ActorId) -> Result<Option<Recipient>> {
    if let Some(actor) = actors::get(cx, id)? {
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
pub(super) fn senders_run(cx: &Cx, caller: &Caller, given: Option<&RunId>) -> Result<Option<RunRecord>> {
    if let Some(id) = given {
        return match runs::get(cx, id)? {
            Some(run) if is_in(cx, caller, &run)? => Ok(Some(run)),
            Some(run) if access::sees_run(caller, &run) => {
                access::require_share(caller, &run, RunRole::Answer).map(|()| Some(run))
            }
            _ => Err(runs::not_found(id)),
        };
    }
    match (caller.dispatch(cx)?, runs::current(cx, caller)?) {
        (Some(dispatch), current) if dispatch.status.is_active() || current.is_none() => {
            runs::get(cx, &dispatch.run)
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
        machines::get(cx, &actor.machine)?.is_some_and(|machine| access::acts_for(caller, &machine.member));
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
    let own = machines::get(cx, &actor.machine)?.is_some_and(|it| it.member == caller.machine.member);
    match own || actor.actor.kind() != ActorKind::Name {
        true => may_mail(cx, caller, actor),
        false => has_run_in_common(cx, caller, actor),
    }
}

fn has_run_in_common(cx: &Cx, caller: &Caller, actor: &ActorRecord) -> Result<bool> {
    let working_in = dispatches::latest(cx, actor)?.map(|dispatch| dispatch.run);
    for id in working_in.into_iter().chain(runs::held_by(cx, &actor.id)?) {
        if is_in(cx, caller, &runs::linked(cx, &id)?)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Where one message of the caller's lands. `shared` is its [`senders_run`].
pub(super) fn resolve(
    cx: &Cx,
    caller: &Caller,
    to: Option<&str>,
    shared: Option<&RunRecord>,
) -> Result<Recipient> {
    let Some(text) = to else {
        let error = || runs::required().next("Or name a recipient with --to");
        return shared.map(run).ok_or_else(error);
    };
    let (allowed, recipient) = match text.parse() {
        Ok(Address::Run(id)) => {
            let found = runs::get(cx, &id)?.ok_or_else(|| not_found(cx, caller, text))?;
            (is_in(cx, caller, &found)?, run(&found))
        }
        Ok(Address::Dispatch(id)) => {
            let found = dispatches::get(cx, &id)?.ok_or_else(|| not_found(cx, caller, text))?;
            (is_in(cx, caller, &runs::linked(cx, &found.run)?)?, dispatch(&found))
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
pub(super) fn is_disclosed(cx: &Cx, caller: &Caller, run: Option<&RunId>) -> Result<bool> {
    run.map_or(Ok(true), |id| is_in(cx, caller, &runs::linked(cx, id)?))
}

/// The workers of `run` that a group means, without the caller.
pub(super) fn group(cx: &Cx, caller: &Caller, group: &Group, run: &RunRecord) -> Result<Vec<Recipient>> {
    let open = [TerminalState::Active, TerminalState::Reclaimable, TerminalState::Retained];
    let ranges = open.map(|state| dispatches::within(&run.id, Some(state)));
    let members = Range::merged_page(&ranges, cx.tx, Paging::oldest(&None, Paging::MOST)?, |id| {
        let member = dispatches::linked(cx, &id)?;
        let Worker { projection, agent: launched_as, .. } = member.worker(cx)?;
        let running = member.launch.is_some() && projection.liveness.verdict != Liveness::Exited;
        let present = member.assignee != caller.id && (member.status.is_active() || running);
        let launch = member.launch.as_ref().map(|id| launches::get(cx, id)).transpose()?.flatten();
        let (program, cwd) = launch.map(|launch| (launch.program, launch.cwd)).unwrap_or_default();
        let program = program.unwrap_or_default();
        let meant = match group {
            Group::All => true,
            Group::Idle => projection.stage.activity == Activity::Done,
            Group::Agent(agent) => {
                launched_as.as_deref().or(program.rsplit(['/', '\\']).next()) == Some(agent)
            }
            Group::Worktree(id) => cwd.is_some_and(|cwd| repos::worktree_holds(id, &member.machine, &cwd)),
        };
        Ok((present && meant).then_some(id))
    })?;
    members.items.iter().map(|id| Ok(dispatch(&dispatches::linked(cx, id)?))).collect()
}

/// The actor at an address. A bare name is this machine's, or else the only one so named.
pub(super) fn find(cx: &Cx, caller: &Caller, text: &str) -> Result<ActorRecord> {
    let found = match text.parse() {
        Ok(Address::Chat(id)) => actors::launched(cx, &Actor::Chat(id))?,
        Ok(Address::Terminal(id)) => actors::launched(cx, &Actor::Terminal(id))?,
        Ok(Address::Name { name, machine: None })
            if let id = ActorId::new(&Actor::Name(name.clone()), &caller.machine.id)
                && let Some(here) = actors::get(cx, &id)? =>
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
pub(super) fn near_matches(cx: &Cx, caller: &Caller, text: &str) -> Result<Vec<String>> {
    /// Of each kind, newest first, so that a mistake costs the same however long the history.
    const CANDIDATES: u32 = 500;
    let paging = Paging::newest(&None, CANDIDATES)?;
    let mut known = Vec::new();
    for kind in ActorKind::ALL {
        let page = actors::of_kind(*kind).page(cx.tx, paging, |id| match actors::get(cx, &id)? {
            Some(actor) if may_suggest(cx, caller, &actor)? => Ok(Some(actor.address())),
            _ => Ok(None),
        })?;
        known.extend(page.items);
    }
    known.extend(runs::held_by(cx, &caller.id)?.iter().map(|id| format!("run:{id}")));
    let workers = dispatches::within(dispatches::scope_of(caller), Some(TerminalState::Active));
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

pub(super) fn not_found(cx: &Cx, caller: &Caller, text: &str) -> Error {
    let near = near_matches(cx, caller, text).unwrap_or_default();
    let hint = if near.is_empty() { String::new() } else { format!("; did you mean {}?", near.join(" or ")) };
    Error::new(Code::TerminalNotFound, format!("nobody has the address {:?}{hint}", clipped(text, 200)))
        .next("towline actor list")
        .with("nearMatches", near)
}
