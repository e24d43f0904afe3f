//! Who may see and do what.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use towline_proto::{Code, Error, Result};

use super::caller::Caller;
use super::dispatches::DispatchRecord;
use super::machines::{self, MachineRecord};
use super::runs::{self, RunRecord};
use super::scope::Cx;

/// A person with machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct MemberId(String);

impl MemberId {
    /// The owner of the host's machine.
    pub(super) fn first() -> Self {
        Self("member_0".into())
    }
}

impl Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether the caller's machine has the rights of `member`.
pub(super) fn acts_for(caller: &Caller, member: &MemberId) -> bool {
    caller.machine.trusted && caller.machine.member == *member
}

/// Whether the caller sees `machine` and may start and drive processes there.
pub(super) fn reaches(caller: &Caller, machine: &MachineRecord) -> bool {
    caller.machine.id == machine.id || acts_for(caller, &machine.member)
}

pub(super) fn reaches_id(cx: &Cx, caller: &Caller, machine: &towline_proto::MachineId) -> Result<bool> {
    Ok(machines::get(cx, machine)?.is_some_and(|machine| reaches(caller, &machine)))
}

/// The machine that `--on` names, if the caller may start a process there.
pub(super) fn target(cx: &Cx, caller: &Caller, on: Option<&str>) -> Result<MachineRecord> {
    match on {
        None => Ok(caller.machine.clone()),
        Some(name) if caller.machine.trusted || name == caller.machine.name.as_str() => {
            machines::visible(cx, caller, name)
        }
        Some(_) => Err(confined(caller)),
    }
}

pub(super) fn confined(caller: &Caller) -> Error {
    let name = &caller.machine.name;
    Error::forbidden(format!("the machine {name} is confined: it starts and drives processes only on itself"))
        .next(format!("On the host's machine: towline machine trust {name}"))
}

pub(super) fn sees_run(caller: &Caller, run: &RunRecord) -> bool {
    is_in_view(&caller.machine, run)
}

pub(super) fn machine_sees_run(cx: &Cx, machine: &towline_proto::MachineId, run: &RunRecord) -> Result<bool> {
    Ok(machines::get(cx, machine)?.is_some_and(|machine| is_in_view(&machine, run)))
}

fn is_in_view(machine: &MachineRecord, run: &RunRecord) -> bool {
    (machine.trusted && machine.member == run.owner) || run.made_on == machine.id
}

pub(super) fn sees_dispatch(cx: &Cx, caller: &Caller, dispatch: &DispatchRecord) -> Result<bool> {
    Ok(dispatch.machine == caller.machine.id || sees_run(caller, &runs::linked(cx, &dispatch.run)?))
}

/// For changing a run and consuming its mail.
pub(super) fn require_coordinator(caller: &Caller, run: &RunRecord) -> Result<()> {
    let fenced = |of: &str| {
        Error::new(Code::ConsumerFenced, format!("{} is not the coordinator of {of}", caller.address))
    };
    if !sees_run(caller, run) {
        return Err(fenced("that run"));
    }
    if run.coordinator != caller.id {
        return Err(fenced(run.id.as_str()).next(format!("To become it: towline run-use --id {}", run.id)));
    }
    Ok(())
}

/// For answering, resolving and stopping, which a person may do over the coordinator's head.
pub(super) fn require_steering(caller: &Caller, run: &RunRecord) -> Result<()> {
    if caller.is_name() && acts_for(caller, &run.owner) { Ok(()) } else { require_coordinator(caller, run) }
}

/// `doing` is, say, "add a machine".
pub(super) fn require_admin(caller: &Caller, doing: &str) -> Result<()> {
    if caller.is_name() && acts_for(caller, &MemberId::first()) {
        return Ok(());
    }
    Err(Error::forbidden(format!(
        "only a name on a trusted machine may {doing}; {} is not one",
        caller.address
    ))
    .next("Run it from your own shell on the host's machine"))
}

/// How many workers deep the caller is.
pub(super) fn depth(cx: &Cx, caller: &Caller) -> Result<u32> {
    let active = caller.dispatch(cx)?.filter(|dispatch| dispatch.status.is_active());
    Ok(caller.record(cx)?.depth.max(active.map_or(0, |dispatch| dispatch.depth)))
}

/// The depth of a worker that the caller would start.
pub(super) fn worker_depth(cx: &Cx, caller: &Caller) -> Result<u32> {
    let (depth, most) = (depth(cx, caller)? + 1, cx.live.config.max_depth.get());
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
