//! Which machines are online.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::prelude::*;

#[derive(Clone)]
pub(crate) struct OpenLink {
    pub(crate) machine: MachineId,
    pub(crate) outbox: String,
    pub(crate) round_trip: Option<Duration>,
    pub(crate) can_pause: bool,
    pub(crate) takes_raw_chunks: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Links {
    pub(crate) open: BTreeMap<LinkId, OpenLink>,
    pub(crate) by_machine: BTreeMap<MachineId, LinkId>,
    pub(crate) dialling: BTreeMap<MachineId, (LinkState, Option<String>)>,
}

impl Links {
    pub(crate) fn to(&self, machine: &MachineId) -> Option<LinkId> {
        self.by_machine.get(machine).copied()
    }

    /// Tells the relay's present records from any that it has lost.
    pub(crate) fn outbox(&self, machine: &MachineId) -> Option<&str> {
        Some(&self.open.get(&self.to(machine)?)?.outbox)
    }

    /// Whether its relay is known to be one that would ignore a budget.
    pub(crate) fn cannot_pause(&self, machine: &MachineId) -> bool {
        self.to(machine).and_then(|link| self.open.get(&link)).is_some_and(|link| !link.can_pause)
    }

    pub(crate) fn round_trip(&self, machine: &MachineId) -> Option<Duration> {
        self.open.get(&self.to(machine)?)?.round_trip
    }

    /// With the reason, if it is not online.
    pub(crate) fn state(&self, machine: &MachineId) -> (LinkState, Option<String>) {
        match (self.to(machine), self.dialling.get(machine)) {
            (Some(_), _) => (LinkState::Online, None),
            (None, None | Some((LinkState::Online, _))) => (LinkState::Connecting, None),
            (None, Some(dialling)) => dialling.clone(),
        }
    }

    pub(crate) fn timed(&mut self, link: LinkId, time: Duration) {
        if let Some(link) = self.open.get_mut(&link) {
            link.round_trip = Some(time);
        }
    }

    pub(crate) fn dialling(&mut self, machine: MachineId, state: LinkState, error: Option<String>) {
        self.dialling.insert(machine, (state, error));
    }
}

pub(crate) fn is_online(cx: &Cx, machine: &MachineId) -> bool {
    cx.memory::<Links>().to(machine).is_some()
}

pub(crate) fn require_pausing(cx: &Cx, machine: &MachineId) -> Result<()> {
    if !cx.memory::<Links>().cannot_pause(machine) {
        return Ok(());
    }
    let name = MACHINES.linked(cx.tx, machine)?.name;
    Err(Error::new(
        Code::VersionMismatch,
        format!("{name} has an older Towline, which cannot pause a worker or hold a budget"),
    )
    .next(format!("Upgrade Towline on {name}")))
}

/// The link to a machine that must be online.
pub(crate) fn require(cx: &Cx, machine: &MachineId) -> Result<LinkId> {
    if let Some(link) = cx.memory::<Links>().to(machine) {
        return Ok(link);
    }
    let Some(machine) = MACHINES.get(cx.tx, machine)? else {
        return Err(Error::new(Code::MachineNotFound, "its machine has been removed"));
    };
    let (name, (state, cause)) = (&machine.name, machine.state(cx));
    let step = match machine.route {
        None => format!("It dials in by itself once any towline command has run on {name}"),
        Some(_) => format!("towline machine connect {name}"),
    };
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    Err(Error::new(Code::LinkDown, format!("the machine {name} is {state}{cause}")).next(step))
}

impl MachineRecord {
    pub(crate) fn state(&self, cx: &Cx) -> (LinkState, Option<String>) {
        match cx.memory::<Links>().state(&self.id) {
            // The host can only wait for it.
            (LinkState::Connecting, _) if self.route.is_none() && self.id != cx.host.setup.machine => {
                (LinkState::Offline, None)
            }
            state => state,
        }
    }
}
