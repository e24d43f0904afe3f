//! A start's agents: that of `--agent`, then those of `--fallback`, and what each may do.

use towline_proto::List;
use towline_proto::agents::Protocol;

use super::quotas;
use crate::auth::{Caller, agents};
use crate::prelude::*;

const MOST: usize = 8;
const BUILT_IN: [&str; 3] = ["ask", "edit", "auto"];

pub(crate) fn all(call: &WorkerStart) -> Vec<&String> {
    call.agent.iter().chain(call.fallbacks()).collect()
}

/// Refuses now a fallback that could not take over later.
pub(crate) fn admit(cx: &Cx, caller: &Caller, call: &WorkerStart) -> Result<()> {
    let all = all(call);
    let fault: String = match call.fallbacks() {
        [] => return Ok(()),
        _ if call.agent.is_none() => "--fallback goes with --agent".into(),
        list if list.len() > MOST => format!("--fallback takes up to {MOST} agents"),
        _ if (1..all.len()).any(|at| all[..at].contains(&all[at])) => {
            "--agent and --fallback name an agent twice".into()
        }
        _ => {
            // The host chooses each one's permissions in the caller's name.
            agents::require_unrestricted(cx, caller, "give --fallback")?;
            return (1..all.len()).try_for_each(|place| with_agent(cx, call, place).map(drop));
        }
    };
    Err(Error::invalid(fault))
}

/// The call as it is made for the agent at this place.
pub(crate) fn with_agent(cx: &Cx, call: &WorkerStart, place: usize) -> Result<WorkerStart> {
    let mut others = Vec::from_iter(all(call).into_iter().cloned());
    if place == 0 || place >= others.len() {
        return Ok(call.clone());
    }
    let agent = others.remove(place);
    agents::as_configured(cx, &agent)?;
    let permissions = permissions(cx, call, &others[0], &agent)?;
    Ok(WorkerStart {
        agent: Some(agent),
        permissions,
        model: None,
        effort: None,
        fallback: Some(List(others)),
        ..call.clone()
    })
}

/// A profile for `agent` that allows no more than `first` has. Only the built-in ones mean the same to two agents, so
/// any other setting of the first's counts as the strictest.
fn permissions(cx: &Cx, call: &WorkerStart, first: &str, agent: &str) -> Result<Option<String>> {
    let own = cx.host.config.agents.get(first);
    let profile = call.permissions.as_ref().or(own.and_then(|it| it.permissions.as_ref()));
    let is_built_in = |name: &&String| {
        BUILT_IN.contains(&name.as_str()) && own.is_none_or(|it| !it.profiles.contains_key(*name))
    };
    let never_asks =
        profile.is_none() && matches!(agents::protocol(cx, first), Some(Protocol::Pi | Protocol::Lines));
    let level = profile.filter(is_built_in).map_or(if never_asks { "edit" } else { "ask" }, String::as_str);
    let has_level = agents::has_modes(cx, agent)
        || cx.host.config.agents.get(agent).is_some_and(|it| it.profiles.contains_key(level));
    let why = match has_level {
        _ if agents::is_unrestricted(cx, agent) && !agents::is_unrestricted(cx, first) => {
            "it is unrestricted".into()
        }
        true => return Ok(Some(level.into())),
        false if level == "auto" || never_asks => return Ok(None),
        false => format!("it has no profile {level}"),
    };
    Err(Error::invalid(format!(
        "{agent} cannot take over from {first}, since it would be allowed more: {why}"
    ))
    .next(format!("Name another fallback, or change [agents.{agent}] in the host's config.toml")))
}

/// The places of the agents that may be started, in the order in which they are tried.
pub(crate) fn order(how: &Launching) -> impl Iterator<Item = usize> {
    let count = 1 + how.call.fallbacks().len();
    (0..count)
        .map(move |step| (how.agents.first + step) % count)
        .filter(|place| !how.agents.unfit.contains(place))
}

pub(crate) fn limit(
    cx: &Cx,
    call: &WorkerStart,
    place: usize,
    machine: &MachineId,
) -> Result<Option<QuotaRecord>> {
    all(call).get(place).map_or(Ok(None), |agent| quotas::limit(cx, machine, agent))
}

/// The first that has some quota left on this machine. A command always has.
pub(crate) fn choose(cx: &Cx, how: &Launching, machine: &MachineId) -> Result<Option<usize>> {
    for place in order(how) {
        if limit(cx, &how.call, place, machine)?.is_none() {
            return Ok(Some(place));
        }
    }
    Ok(None)
}
