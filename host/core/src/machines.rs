//! The machines that the host knows.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_proto::calls::MemberRole;
use towline_proto::link::Fingerprint;
use towline_proto::records::{LinkState, Machine};
use towline_proto::{Code, Error, MachineId, MachineKind, Name, Origin, Result};

use super::access::{self, MemberId};
use super::caller::Caller;
use super::io::{Output, Route};
use super::scope::{Cx, clipped};
use super::table::{Seq, Table};
use super::{links, orders};

const MACHINES: Table<MachineRecord> = Table::new("machine");
const BY_NAME: Table<MachineId> = Table::new("machine-name");
pub(super) const BY_AGE: Table<MachineId> = Table::new("machine-age");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MachineRecord {
    pub(super) id: MachineId,
    pub(super) seq: Seq,
    pub(super) name: Name,
    pub(super) kind: MachineKind,
    pub(super) member: MemberId,
    pub(super) trusted: bool,
    /// Set if the host dials it.
    pub(super) route: Option<Route>,
    /// `machine add` has not succeeded yet.
    pub(super) adding: bool,
    /// Set if it dials the host.
    #[serde(default)]
    pub(super) joined: Option<Joined>,
    #[serde(default)]
    pub(super) shared_with: BTreeSet<MemberId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) max_workers: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Joined {
    pub(super) key: Fingerprint,
    pub(super) role: MemberRole,
    /// As its relay last said. The relay enforces it whatever is stored here.
    pub(super) accepts_work: bool,
}

impl MachineRecord {
    /// Its member's. Only an admin has machines that did not join.
    pub(super) fn role(&self) -> MemberRole {
        self.joined.as_ref().map_or(MemberRole::Admin, |joined| joined.role)
    }

    /// Whether it runs what other machines ask for.
    pub(super) fn accepts_work(&self) -> bool {
        self.joined.as_ref().is_none_or(|joined| joined.accepts_work)
    }

    pub(super) fn state(&self, cx: &Cx) -> (LinkState, Option<String>) {
        match cx.live.links.state(&self.id) {
            // The host can only wait for it.
            (LinkState::Connecting, _) if self.joined.is_some() => (LinkState::Offline, None),
            state => state,
        }
    }

    /// For what the machine itself reports, rather than one of its processes.
    pub(super) fn origin(&self) -> Origin {
        Origin { machine: self.name.clone(), kind: self.kind, uid: None, pid: None }
    }

    pub(super) fn view(&self, cx: &Cx) -> Machine {
        let (state, last_error) = self.state(cx);
        let rtt_ms = cx.live.links.round_trip(&self.id).map(|time| time.as_micros() as f64 / 1000.0);
        Machine {
            name: self.name.clone(),
            kind: self.kind,
            state,
            rtt_ms,
            trusted: self.trusted,
            max_workers: self.max_workers,
            waiting_orders: orders::count(cx, &self.id),
            last_error,
        }
    }

    pub(super) fn save(&self, cx: &mut Cx) {
        MACHINES.put(cx.tx, &self.id, self);
        BY_NAME.put(cx.tx, &self.name, &self.id);
        BY_AGE.put(cx.tx, self.seq, &self.id);
        cx.live.agenda.machine_changed(&self.id);
        cx.changed(&self.id);
    }

    pub(super) fn delete(&self, cx: &mut Cx) -> Result<()> {
        MACHINES.delete(cx.tx, &self.id);
        BY_NAME.delete(cx.tx, &self.name);
        BY_AGE.delete(cx.tx, self.seq);
        cx.live.agenda.machine_changed(&self.id);
        orders::forget(cx, &self.id)?;
        links::forget(cx, &self.id)?;
        super::repos::forget_machine(cx, &self.id)?;
        cx.output(Output::HangUp { machine: self.id.clone() });
        cx.changed(&self.id);
        links::hang_up(cx, &self.id)
    }
}

pub(super) fn get(cx: &Cx, id: &MachineId) -> Result<Option<MachineRecord>> {
    MACHINES.get_often(cx.tx, id)
}

pub(super) fn named(cx: &Cx, name: &str) -> Result<Option<MachineRecord>> {
    BY_NAME.get(cx.tx, name)?.map(|id| MACHINES.linked(cx.tx, id)).transpose()
}

/// Oldest first.
pub(super) fn all(cx: &Cx) -> Result<Vec<MachineRecord>> {
    BY_AGE.whole().all(cx.tx)?.iter().map(|id| MACHINES.linked(cx.tx, id)).collect()
}

/// A machine that the caller can see, by name.
pub(super) fn visible(cx: &Cx, caller: &Caller, name: &str) -> Result<MachineRecord> {
    if let Some(machine) = named(cx, name)?.filter(|machine| access::reaches(caller, machine)) {
        return Ok(machine);
    }
    let known = all(cx)?.into_iter().filter(|machine| access::reaches(caller, machine));
    let known: Vec<_> = known.map(|machine| machine.name.to_string()).collect();
    let message = format!("no machine is named {:?}; there are: {}", clipped(name, 80), known.join(", "));
    Err(Error::new(Code::MachineNotFound, message).next("towline machine list"))
}

pub(super) fn add_own(cx: &mut Cx) -> Result<()> {
    let machine = MachineRecord {
        id: cx.live.setup.machine.clone(),
        seq: cx.next_seq()?,
        name: Name::nearest("host"),
        kind: MachineKind::Host,
        member: MemberId::first(),
        trusted: true,
        route: None,
        adding: false,
        joined: None,
        shared_with: BTreeSet::new(),
        max_workers: None,
    };
    machine.save(cx);
    Ok(())
}

pub(super) fn dial_all(cx: &mut Cx) -> Result<()> {
    for machine in all(cx)? {
        if machine.adding {
            machine.delete(cx)?;
        } else if let Some(route) = machine.route {
            cx.output(Output::Dial { route, attendance: None });
        }
    }
    Ok(())
}
