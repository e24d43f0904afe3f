//! Who may see and do what.

use super::caller::Caller;
use crate::prelude::*;
use crate::records::machines;

/// Whether the caller's machine has the rights of `member`.
pub(crate) fn acts_for(caller: &Caller, member: &MemberId) -> bool {
    caller.machine.trusted && caller.machine.member == *member
}

/// Asked of every call before its rule, so that a verb that changes anything is closed to viewers
/// unless it is named here.
pub(crate) fn require_role(caller: &Caller, verb: &str, effect: Effect) -> Result<()> {
    let own_affairs = [CheckMail::VERB, TeamInvite::VERB, TeamRevoke::VERB];
    if !is_viewer(caller) || effect == Effect::Read || own_affairs.contains(&verb) {
        return Ok(());
    }
    Err(Error::forbidden(format!("{} is a viewer's machine, which only reads", caller.machine.name)))
}

/// Whether the caller sees `machine`, and has the right to start processes there.
pub(crate) fn reaches(caller: &Caller, machine: &MachineRecord) -> bool {
    is_in_reach(&caller.machine, machine)
}

fn is_in_reach(from: &MachineRecord, to: &MachineRecord) -> bool {
    from.id == to.id || (from.trusted && (from.member == to.member || to.shared_with.contains(&from.member)))
}

fn takes_work_from(from: &MachineRecord, to: &MachineRecord) -> bool {
    is_in_reach(from, to) && (from.id == to.id || to.accepts_work())
}

/// Whether the caller sees an actor, and may give it input and work. On a machine that is shared
/// with them, that is only what their own machines started.
pub(crate) fn drives(cx: &Cx, caller: &Caller, actor: &ActorRecord) -> Result<bool> {
    let Some(machine) = MACHINES.get(cx.tx, &actor.machine)? else { return Ok(false) };
    let member = &caller.machine.member;
    Ok(takes_work_from(&caller.machine, &machine)
        && (machine.member == *member
            || MACHINES.get(cx.tx, &actor.made_from)?.is_some_and(|starter| starter.member == *member)))
}

pub(crate) fn require_driving(cx: &Cx, caller: &Caller, actor: &ActorRecord) -> Result<()> {
    if drives(cx, caller, actor)? {
        return Ok(());
    }
    Err(match MACHINES.get(cx.tx, &actor.machine)? {
        _ if !caller.machine.trusted => confined(caller),
        Some(machine) if acts_for(caller, &machine.member) => takes_no_work(&machine),
        _ => Error::forbidden(format!("{} belongs to another member", actor.address())),
    })
}

/// Whether the machine that started a chat could still do so. If not, mail does not bring it back.
pub(crate) fn may_resume(cx: &Cx, actor: &ActorRecord) -> Result<bool> {
    let machines = MACHINES.get(cx.tx, &actor.made_from)?.zip(MACHINES.get(cx.tx, &actor.machine)?);
    Ok(machines.is_some_and(|(from, to)| takes_work_from(&from, &to)))
}

/// The machine that `--on` names, if the caller may start a process there.
pub(crate) fn target(cx: &Cx, caller: &Caller, on: Option<&str>) -> Result<MachineRecord> {
    match on {
        None => Ok(caller.machine.clone()),
        Some(name) if caller.machine.trusted || name == caller.machine.name.as_str() => {
            let machine = visible_machine(cx, caller, name)?;
            if takes_work_from(&caller.machine, &machine) {
                Ok(machine)
            } else {
                Err(takes_no_work(&machine))
            }
        }
        Some(_) => Err(confined(caller)),
    }
}

fn takes_no_work(MachineRecord { name, .. }: &MachineRecord) -> Error {
    Error::forbidden(format!("{name} runs only what is asked for on it"))
        .next(format!("On {name}, join again with --accept-work"))
}

/// A machine other than the host's own, for its owner who is `doing` something to it.
pub(crate) fn own_machine(cx: &Cx, caller: &Caller, name: &Name, doing: &str) -> Result<MachineRecord> {
    require_person(caller, &format!("{doing} a machine"))?;
    let machine = visible_machine(cx, caller, name.as_str())?;
    if machine.id == cx.host.setup.machine {
        return Err(Error::forbidden(format!("nobody can {doing} the host's own machine")));
    }
    if !acts_for(caller, &machine.member) {
        return Err(Error::forbidden(format!("only its owner may {doing} {name}")));
    }
    Ok(machine)
}

fn confined(caller: &Caller) -> Error {
    let name = &caller.machine.name;
    Error::forbidden(format!("the machine {name} is confined: it starts and drives processes only on itself"))
        .next(format!("On the host's machine: towline machine trust {name}"))
}

pub(crate) fn sees_run(caller: &Caller, run: &RunRecord) -> bool {
    role_in(&caller.machine, run).is_some()
}

/// Whether a coordinator on this machine gets the run's mail.
pub(crate) fn machine_sees_run(cx: &Cx, machine: &MachineId, run: &RunRecord) -> Result<bool> {
    Ok(MACHINES
        .get(cx.tx, machine)?
        .is_some_and(|machine| role_in(&machine, run) == Some(RunRole::Coordinate)))
}

fn role_in(machine: &MachineRecord, run: &RunRecord) -> Option<RunRole> {
    if run.made_on == machine.id || (machine.trusted && machine.member == run.owner) {
        return Some(RunRole::Coordinate);
    }
    run.shares.get(&machine.member).copied().filter(|_| machine.trusted)
}

pub(crate) fn has_role(caller: &Caller, run: &RunRecord, role: RunRole) -> bool {
    role_in(&caller.machine, run) >= Some(role)
}

/// For a run that the caller sees.
pub(crate) fn require_share(caller: &Caller, run: &RunRecord, role: RunRole) -> Result<()> {
    if has_role(caller, run, role) {
        return Ok(());
    }
    Err(Error::forbidden(format!("{} is not shared with you to {role}", run.id))
        .next(format!("Ask its owner for: towline run-share --id {} --with MEMBER --role {role}", run.id)))
}

pub(crate) fn sees_dispatch(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord) -> Result<bool> {
    Ok(dispatch.machine == caller.machine.id || sees_run(caller, &RUNS.linked(cx.tx, &dispatch.run)?))
}

/// For changing a run and consuming its mail.
pub(crate) fn require_coordinator(caller: &Caller, run: &RunRecord) -> Result<()> {
    let fenced = |of: &str| {
        Error::new(Code::ConsumerFenced, format!("{} is not the coordinator of {of}", caller.address))
    };
    if !sees_run(caller, run) {
        return Err(fenced("that run"));
    }
    require_share(caller, run, RunRole::Coordinate)?;
    if run.coordinator != caller.id {
        return Err(fenced(run.id.as_str()).next(format!("To become it: towline run-use --id {}", run.id)));
    }
    Ok(())
}

/// For what a person may do over the coordinator's head: with `Answer` to answer and resolve, and
/// with `Coordinate` to stop.
pub(crate) fn require_steering(caller: &Caller, run: &RunRecord, role: RunRole) -> Result<()> {
    match is_person(caller) && sees_run(caller, run) {
        true => require_share(caller, run, role),
        false => require_coordinator(caller, run),
    }
}

/// Whether [`require_role`] and [`require_steering`] would let a change through.
pub(crate) fn may_steer(caller: &Caller, run: &RunRecord, role: RunRole) -> bool {
    !is_viewer(caller) && require_steering(caller, run, role).is_ok()
}

pub(crate) fn is_viewer(caller: &Caller) -> bool {
    caller.machine.role() == MemberRole::Viewer
}

fn is_person(caller: &Caller) -> bool {
    caller.is_name() && caller.machine.trusted
}

pub(crate) fn is_admin(caller: &Caller) -> bool {
    is_person(caller) && caller.machine.role() == MemberRole::Admin
}

/// `doing` is, say, "share a run".
pub(crate) fn require_person(caller: &Caller, doing: &str) -> Result<()> {
    if is_person(caller) {
        return Ok(());
    }
    Err(Error::forbidden(format!(
        "only a name on a trusted machine may {doing}; {} is not one",
        caller.address
    ))
    .next("Run it from your own shell on a trusted machine"))
}

/// A name, and not that of an agent in somebody's own window.
pub(crate) fn is_at_keyboard(caller: &Caller) -> bool {
    caller.is_name() && caller.context.tool_call.is_none()
}

pub(crate) fn require_at_keyboard(caller: &Caller, doing: &str) -> Result<()> {
    if is_at_keyboard(caller) {
        return Ok(());
    }
    Err(Error::forbidden(format!("only a person may {doing}, and {} is not one", caller.address))
        .next("Have a person run it in their own shell"))
}

pub(crate) fn require_admin(caller: &Caller, doing: &str) -> Result<()> {
    require_person(caller, doing)?;
    if is_admin(caller) { Ok(()) } else { Err(Error::forbidden(format!("only an admin may {doing}"))) }
}

/// How many workers deep the caller is.
pub(crate) fn depth(cx: &Cx, caller: &Caller) -> Result<u32> {
    let active = caller.dispatch(cx)?.filter(|dispatch| dispatch.is_active());
    Ok(caller.record(cx)?.depth.max(active.map_or(0, |dispatch| dispatch.depth)))
}

/// The depth of a worker that the caller would start.
pub(crate) fn worker_depth(cx: &Cx, caller: &Caller) -> Result<u32> {
    let (depth, most) = (depth(cx, caller)? + 1, cx.host.config.max_depth.get());
    if depth <= most {
        return Ok(depth);
    }
    let message = format!(
        "{} is a worker, and one of its own would be {depth} deep; the limit is {most}",
        caller.address
    );
    Err(Error::new(Code::NestedWorkerDepthExceeded, message).next(
        "Do the task yourself or ask your coordinator; max_depth in the host's config.toml raises the limit",
    ))
}

/// A machine that the caller can see, by name.
pub(crate) fn visible_machine(cx: &Cx, caller: &Caller, name: &str) -> Result<MachineRecord> {
    if let Some(machine) = machines::named(cx, name)?.filter(|machine| reaches(caller, machine)) {
        return Ok(machine);
    }
    let known = machines::all(cx)?.into_iter().filter(|machine| reaches(caller, machine));
    let known: Vec<_> = known.map(|machine| machine.name.to_string()).collect();
    let message = format!("no machine is named {:?}; there are: {}", clipped(name, 80), known.join(", "));
    Err(Error::new(Code::MachineNotFound, message).next("towline machine list"))
}
