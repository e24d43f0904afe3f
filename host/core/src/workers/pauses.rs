//! Workers that stand still and keep their tasks: what the host makes of that, and how it is put to people.

use towline_proto::budget::AccountFault;

use super::{budgets, quotas, reports};
use crate::prelude::*;
use crate::records::{dispatches, events};

/// A launch is held back from now on, or with no `pause` goes on.
pub(crate) fn receive(
    cx: &mut Cx,
    machine: &MachineRecord,
    launch: &mut LaunchRecord,
    pause: Option<Pause>,
) -> Result<()> {
    let earlier = std::mem::replace(&mut launch.control.pause, pause);
    match pause {
        _ if earlier == pause => return Ok(()),
        Some(Pause::Limited { until, retry_at }) => quotas::change(cx, launch, |quota| {
            quota.waiting.insert(launch.id.clone());
            (quota.retry_at, quota.resets_at, quota.used_percent) = (Some(retry_at), until, None);
        })?,
        Some(_) => quotas::leave(cx, launch, false)?,
        None => {}
    }
    let dispatch = dispatches::of_launch(cx, launch)?;
    let kind = if pause.is_some() { EventKind::WorkerPaused } else { EventKind::WorkerResumed };
    let data =
        json!({"address": launch.actor, "dispatchId": dispatch.as_ref().map(|it| &it.id), "pause": pause});
    events::log(cx, machine, kind, dispatch.as_ref().map(|it| &it.run), data)?;
    let Some(dispatch) = dispatch.filter(DispatchRecord::is_active) else { return Ok(()) };
    cx.host.effects.task_moved(&dispatch.task, &dispatch.run);
    cx.host.effects.launches.insert(launch.id.clone());
    if pause.is_some_and(|it| it.is_budget()) && !earlier.is_some_and(|it| it.is_budget()) {
        let (task, why) =
            (TASKS.linked(cx.tx, &dispatch.task)?, cause(cx, &dispatch, launch)?.unwrap_or_default());
        let body = format!(
            "It is paused, since {why}. It keeps its task and its work.\nA person can let it go on: towline resume {}",
            task.name()
        );
        reports::escalate(cx, &dispatch, "Worker was paused for its budget", body)?;
    }
    Ok(())
}

/// Why the dispatch's worker stands still, as a clause. None unless it is paused or its account is at fault.
pub(crate) fn cause(cx: &Cx, dispatch: &DispatchRecord, launch: &LaunchRecord) -> Result<Option<String>> {
    let named = ACTORS.get(cx.tx, &dispatch.assignee)?.and_then(|actor| Some(actor.agent?.name));
    let (agent, machine) = (named.as_deref().unwrap_or("its agent"), &dispatch.machine_name);
    Ok(Some(match (launch.pause(), launch.control.fault.filter(|_| launch.is_idle())) {
        (Some(Pause::Interrupted), _) => "it was interrupted".into(),
        (Some(Pause::Budget { measure }), _) => budgets::obstacle(cx, &TASKS.linked(cx.tx, &dispatch.task)?)?
            .unwrap_or_else(|| format!("it has reached a limit on {measure}")),
        (Some(Pause::Unmeasured), _) => {
            format!("it has a limit on cost, and {agent} gives no cost and has no prices in config.toml")
        }
        (Some(Pause::Limited { until: Some(until), .. }), _) => {
            format!("the quota of {agent} on {machine} is spent until {}", until.to_the_second())
        }
        (Some(Pause::Limited { retry_at, .. }), _) => {
            format!(
                "the provider of {agent} takes no more for now, and is asked again at {}",
                retry_at.to_the_second()
            )
        }
        (None, Some(AccountFault::Login)) => {
            format!("{agent} has lost its login on {machine}; log in there again")
        }
        (None, Some(AccountFault::Balance)) => {
            format!("the account of {agent} on {machine} has no balance left; add to it")
        }
        (None, None) => return Ok(None),
    }))
}
