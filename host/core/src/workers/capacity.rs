//! How many workers a machine has, and how many it may have.

use crate::prelude::*;
use crate::records::dispatches;

/// A worker that is being released keeps its slot until its process has ended. One that is being moved has a slot on
/// both machines.
pub(crate) fn taken(cx: &Cx, machine: &MachineId) -> Result<u64> {
    let counts = dispatches::counts(cx, machine)?;
    let own: u64 =
        [TerminalState::Active, TerminalState::ReleasePending].iter().filter_map(|it| counts.get(it)).sum();
    Ok(own + MOVES.whole().all(cx.tx)?.iter().filter(|it| it.to == *machine).count() as u64)
}

pub(crate) fn has_room(machine: &MachineRecord, load: u64) -> bool {
    machine.max_workers.is_none_or(|most| load < most.into())
}

/// Asked as each dispatch is made, in the step that makes it, so that no race can pass the cap.
pub(crate) fn require_free(cx: &Cx, machine: &MachineId) -> Result<()> {
    let Some(machine) = MACHINES.get(cx.tx, machine)? else { return Ok(()) };
    let load = taken(cx, &machine.id)?;
    if has_room(&machine, load) {
        return Ok(());
    }
    let (name, most) = (&machine.name, machine.max_workers.unwrap_or_default());
    Err(Error::new(Code::MachineBusy, format!("{name} has no free slot: workers {load}, cap {most}"))
        .next("Give worker-start --when-ready, and the host starts it once a slot is free")
        .next(format!("Or raise the cap: towline machine set {name} --max-workers N"))
        .with("maxWorkers", most))
}
