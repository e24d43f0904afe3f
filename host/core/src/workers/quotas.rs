//! Each agent's quota on each machine, as its launches tell of it.

use crate::auth::{Caller, access};
use crate::prelude::*;
use crate::records::{machines, tasks};

fn key<'a>(machine: &'a MachineId, agent: &str) -> In<&'a MachineId, String> {
    In(machine, digest(&[agent]))
}

/// Its record, if no new worker of that agent is to be started there.
pub(crate) fn limit(cx: &Cx, machine: &MachineId, agent: &str) -> Result<Option<QuotaRecord>> {
    Ok(QUOTAS.get(cx.tx, key(machine, agent))?.filter(QuotaRecord::is_limited))
}

/// Changes the record of the launch's agent, if it has one.
pub(crate) fn change(
    cx: &mut Cx,
    launch: &LaunchRecord,
    change: impl FnOnce(&mut QuotaRecord),
) -> Result<()> {
    let Some(agent) = ACTORS.get(cx.tx, &launch.actor)?.and_then(|actor| actor.agent) else { return Ok(()) };
    let known = QUOTAS.get(cx.tx, key(&launch.machine, &agent.name))?;
    update(
        cx,
        &launch.machine,
        known.unwrap_or(QuotaRecord { agent: agent.name, ..QuotaRecord::default() }),
        change,
    )
}

fn update(
    cx: &mut Cx,
    machine: &MachineId,
    before: QuotaRecord,
    change: impl FnOnce(&mut QuotaRecord),
) -> Result<()> {
    let mut quota = before.clone();
    change(&mut quota);
    if quota == before {
        return Ok(());
    }
    QUOTAS.put(cx.tx, key(machine, &quota.agent), &quota);
    cx.changed(ANYTHING);
    if (before.retry_at, before.is_limited()) != (quota.retry_at, quota.is_limited()) {
        cx.host.effects.changed_machines.insert(machine.clone());
    }
    if before.is_limited() != quota.is_limited() {
        WATCHED_RUNS.whole().all(cx.tx)?.iter().try_for_each(|watch| tasks::reconsider(cx, &watch.run))?;
    }
    Ok(())
}

/// The launch no longer waits for its quota. If it `was_answered`, the limit is over for all.
pub(crate) fn leave(cx: &mut Cx, launch: &LaunchRecord, was_answered: bool) -> Result<()> {
    change(cx, launch, |quota| {
        if quota.waiting.remove(&launch.id) && was_answered {
            quota.retry_at = None;
        }
    })
}

/// Ends the machine's limits whose time has come, and gives the time of the next.
pub(crate) fn expire(cx: &mut Cx, machine: &MachineId) -> Result<Option<Time>> {
    let (all, now) = (QUOTAS.within(machine).all(cx.tx)?, cx.now);
    let next = all.iter().filter_map(|quota| quota.retry_at).filter(|at| *at > now).min();
    for quota in all {
        update(cx, machine, quota, |quota| quota.retry_at = quota.retry_at.filter(|at| *at > now))?;
    }
    Ok(next)
}

/// Those that still hold, on the machines that the caller sees.
pub(crate) fn known(cx: &Cx, caller: &Caller) -> Result<Vec<Quota>> {
    let mut known = Vec::new();
    for machine in machines::all(cx)?.into_iter().filter(|machine| access::reaches(caller, machine)) {
        for quota in QUOTAS.within(&machine.id).all(cx.tx)? {
            let (is_limited, resets_at) = (quota.is_limited(), quota.resets_at.filter(|at| *at > cx.now));
            if is_limited || resets_at.is_some() && quota.used_percent.is_some() {
                let QuotaRecord { agent, used_percent, .. } = quota;
                known.push(Quota {
                    machine: machine.name.clone(),
                    agent,
                    used_percent,
                    resets_at,
                    is_limited,
                });
            }
        }
    }
    known.sort_by(|one, other| (&one.machine, &one.agent).cmp(&(&other.machine, &other.agent)));
    Ok(known)
}
