//! The role of host in the record: who has it, who may take it, and what changes when it moves.

use super::listener;
use crate::prelude::*;
use crate::records::{events, machines};

/// For a machine that finds the host gone, and has no core yet.
pub fn is_standby(tx: &Tx, machine: &MachineId) -> Result<bool> {
    Ok(HOSTING.get(tx, Only)?.is_some_and(|hosting| hosting.standbys.contains(machine)))
}

pub(crate) fn record(cx: &Cx) -> Result<HostingRecord> {
    let machine = cx.host.setup.machine.clone();
    let unmoved = HostingRecord { machine, standbys: Default::default(), listeners: Default::default() };
    Ok(HOSTING.get(cx.tx, Only)?.unwrap_or(unmoved))
}

pub(crate) fn save(cx: &mut Cx, hosting: &HostingRecord) -> Result<()> {
    HOSTING.put(cx.tx, Only, hosting);
    cx.changed(ANYTHING);
    publish(cx)
}

/// Begins a new epoch, if another machine was the host until now.
pub(crate) fn take_over(cx: &mut Cx) -> Result<()> {
    let mut hosting = record(cx)?;
    let earlier = std::mem::replace(&mut hosting.machine, cx.host.setup.machine.clone());
    if earlier == hosting.machine {
        return Ok(());
    }
    cx.host.epoch += 1;
    let (epoch, moves) = (cx.host.epoch, cx.host.epoch - cx.host.restore_epoch);
    IDENTITY.put(cx.tx, Only, &Identity { epoch, moves, ..IDENTITY.linked(cx.tx, Only)? });
    if let Some(theirs) = listener::settings(cx)? {
        // With no address of its own, it listens where the last host did.
        let ours = hosting.listeners.remove(&hosting.machine);
        listener::save(cx, Some(ours.as_ref().unwrap_or(&theirs)));
        hosting.listeners.insert(earlier.clone(), theirs);
    }
    HOSTING.put(cx.tx, Only, &hosting);
    let data = json!({"from": machines::name_of(cx, &earlier)?, "epoch": cx.host.epoch});
    events::of_machine(cx, &machines::host(cx)?, EventKind::HostMoved, data)
}

/// The machine can no longer become the host.
pub(crate) fn forget(cx: &mut Cx, machine: &MachineId) -> Result<()> {
    let Some(mut hosting) = HOSTING.get(cx.tx, Only)? else { return Ok(()) };
    hosting.standbys.remove(machine);
    hosting.listeners.remove(machine);
    save(cx, &hosting)
}

pub(crate) fn publish(cx: &mut Cx) -> Result<()> {
    let Some(HostingRecord { standbys, listeners, .. }) = HOSTING.get(cx.tx, Only)? else { return Ok(()) };
    let all = Vec::from_iter(machines::all(cx)?.into_iter().filter(|machine| !machine.adding));
    let listeners = listener::settings(cx)?.into_iter().chain(listeners.into_values());
    cx.output(Output::Roster(Roster {
        epoch: cx.host.epoch,
        first: all.iter().find(|machine| machine.kind == MachineKind::Host).map(|machine| machine.id.clone()),
        standbys,
        trusted: all.iter().filter(|machine| machine.trusted).map(|machine| machine.id.clone()).collect(),
        joined: all
            .iter()
            .filter(|machine| machine.joined.is_some())
            .map(|machine| machine.id.clone())
            .collect(),
        addresses: listeners.map(|settings| settings.advertise).collect(),
        routes: all.into_iter().filter_map(|machine| machine.route).collect(),
    }));
    Ok(())
}

/// Of each standby that could not serve the team.
pub(crate) fn warnings(cx: &Cx) -> Result<Vec<Warning>> {
    let (hosting, mut warnings) = (record(cx)?, Vec::new());
    for id in
        hosting.standbys.iter().filter(|id| **id != hosting.machine && !hosting.listeners.contains_key(id))
    {
        if listener::settings(cx)?.is_some() {
            let name = machines::name_of(cx, id)?;
            let message = format!(
                "Joined machines would not find the standby {name}. To give it an address: towline host standby {name}"
            );
            warnings.push(Warning { code: "standby_has_no_address".into(), message });
        }
    }
    Ok(warnings)
}
