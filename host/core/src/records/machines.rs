//! The machines that the host knows.

use super::links::Links;
use super::orders;
use crate::prelude::*;

impl MachineRecord {
    pub(crate) fn view(&self, cx: &Cx) -> Machine {
        let (state, last_error) = self.state(cx);
        let rtt_ms = cx.memory::<Links>().round_trip(&self.id).map(|time| time.as_micros() as f64 / 1000.0);
        let is_host = self.id == cx.host.setup.machine;
        Machine {
            name: self.name.clone(),
            kind: self.kind,
            state,
            rtt_ms,
            trusted: self.trusted,
            is_host,
            // A failed read is the transaction's to tell.
            is_standby: !is_host
                && HOSTING
                    .get(cx.tx, Only)
                    .is_ok_and(|it| it.is_some_and(|it| it.standbys.contains(&self.id))),
            max_workers: self.max_workers,
            waiting_orders: orders::count(cx, &self.id),
            last_error,
        }
    }

    pub(crate) fn save(&self, cx: &mut Cx) {
        MACHINES.put(cx.tx, &self.id, self);
        MACHINES_BY_NAME.put(cx.tx, &self.name, &self.id);
        MACHINES_BY_AGE.put(cx.tx, self.seq, &self.id);
        cx.host.effects.changed_machines.insert(self.id.clone());
        cx.changed(&self.id);
    }
}

pub(crate) fn named(cx: &Cx, name: &str) -> Result<Option<MachineRecord>> {
    MACHINES_BY_NAME
        .find(cx.tx, name.parse::<Name>().ok().filter(|it| it.as_str() == name))?
        .map(|id| MACHINES.linked(cx.tx, id))
        .transpose()
}

/// Oldest first.
pub(crate) fn all(cx: &Cx) -> Result<Vec<MachineRecord>> {
    MACHINES.listed(cx.tx, MACHINES_BY_AGE.whole())
}

pub(crate) fn host(cx: &Cx) -> Result<MachineRecord> {
    let id = &cx.host.setup.machine;
    MACHINES.get(cx.tx, id)?.ok_or_else(|| cx.tx.fail("the host's own machine", "it is missing"))
}

/// For a message.
pub(crate) fn name_of(cx: &Cx, id: &MachineId) -> Result<String> {
    Ok(MACHINES.get(cx.tx, id)?.map_or_else(|| "a removed machine".into(), |it| it.name.to_string()))
}
