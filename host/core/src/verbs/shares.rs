//! Letting another member into a run or onto a machine.

use crate::auth::{Caller, access, lookup};
use crate::calls::Rule;
use crate::mail::leases;
use crate::prelude::*;
use crate::records::{events, launches, machines, members};

fn guest(cx: &Cx, caller: &Caller, name: &Name) -> Result<MemberRecord> {
    let member = members::named(cx, name)?.ok_or_else(|| members::not_found(name))?;
    if member.id == caller.machine.member {
        return Err(Error::invalid(format!("you are {name}; name another member")));
    }
    Ok(member)
}

impl Rule for RunShare {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<RunShareReply> {
        access::require_person(caller, "share a run")?;
        let mut run = lookup::run_to_read(cx, caller, self.id.as_ref())?;
        if !access::acts_for(caller, &run.owner) {
            return Err(Error::forbidden(format!("only its owner may share {}", run.id)));
        }
        let guest = guest(cx, caller, &self.with)?;
        let role = (!self.off).then(|| self.role.unwrap_or(RunRole::View));
        if guest.role == MemberRole::Viewer && role > Some(RunRole::View) {
            return Err(Error::forbidden(format!("{} is a viewer, and only reads", guest.name)));
        }
        match role {
            Some(role) => run.shares.insert(guest.id.clone(), role),
            None => run.shares.remove(&guest.id),
        };
        run.save(cx);

        // A run left with a coordinator who may no longer read it would swallow that person's own mail.
        let machine =
            ACTORS.get(cx.tx, &run.coordinator)?.map(|it| MACHINES.get(cx.tx, &it.machine)).transpose()?;
        if role < Some(RunRole::Coordinate) && machine.flatten().is_some_and(|it| it.member == guest.id) {
            run.generation += 1;
            leases::fence(cx, &Mailbox::Run(run.id.clone()))?;
            run.bind(cx, caller)?;
        }
        let data = json!({"with": guest.name, "role": role});
        events::log(cx, caller, EventKind::RunShared, Some(&run.id), data)?;

        let mut shares = Vec::new();
        for (id, role) in &run.shares {
            let member = members::linked(cx, id)?;
            shares.extend(member.revoked_at.is_none().then_some(Share { member: member.name, role: *role }));
        }
        Ok(RunShareReply { run_id: run.id, shares })
    }
}

impl Rule for MachineShare {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<MachineShareReply> {
        let mut machine = access::own_machine(cx, caller, &self.name, "share")?;
        let (name, guest) = (&self.name, guest(cx, caller, &self.with)?);
        let mut warnings = Vec::new();
        let mut warn = |code: &str, message| warnings.push(Warning { code: code.into(), message });
        if self.off {
            machine.shared_with.remove(&guest.id);
            let theirs = machines::all(cx)?.into_iter().filter(|machine| machine.member == guest.id);
            stop_started_from(cx, &machine.id, &theirs.map(|machine| machine.id).collect::<Vec<_>>())?;
        } else if guest.role == MemberRole::Viewer {
            return Err(Error::forbidden(format!("{} is a viewer, and starts no processes", guest.name)));
        } else {
            machine.shared_with.insert(guest.id);
            if machine.trusted {
                let message = format!(
                    "{name} is trusted, so whatever {} starts there has all your rights. \
                     To prevent that: towline machine confine {name}",
                    guest.name
                );
                warn("machine_trusted", message);
            }
            if machine.kind == MachineKind::Team && !machine.accepts_work() {
                warn(
                    "work_refused",
                    format!("{name} will refuse their work until it joins with --accept-work"),
                );
            }
        }
        machine.save(cx);
        let kind = if self.off { EventKind::MachineUnshared } else { EventKind::MachineShared };
        events::log(cx, caller, kind, None, json!({"machine": name, "with": guest.name}))?;

        let mut shared_with = Vec::new();
        for id in &machine.shared_with {
            let member = members::linked(cx, id)?;
            shared_with.extend(member.revoked_at.is_none().then_some(member.name));
        }
        Ok(MachineShareReply { machine: machine.view(cx), shared_with, warnings })
    }
}

/// Stops the processes on a machine that any of `starters` ordered, and counts them.
pub(crate) fn stop_started_from(cx: &mut Cx, on: &MachineId, starters: &[MachineId]) -> Result<usize> {
    let mut stopped = 0;
    for mut launch in launches::open_on(cx, on)? {
        if ACTORS.get(cx.tx, &launch.actor)?.is_some_and(|actor| starters.contains(&actor.made_from)) {
            launch.stop(cx)?;
            stopped += 1;
        }
    }
    Ok(stopped)
}
