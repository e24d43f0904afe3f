//! Which agents there are, and what a launch that is restricted may ask for.

use std::collections::BTreeMap;

use towline_proto::agents::{AgentConfig, AgentLaunch, Protocol};
use towline_proto::budget::Prices;

use super::caller::Caller;
use crate::prelude::*;

pub(crate) fn protocol(cx: &Cx, name: &str) -> Option<Protocol> {
    match cx.host.config.agents.get(name) {
        Some(own) => own.protocol.or(AgentConfig::preset_protocol(name)).or(Some(Protocol::Lines)),
        None => AgentConfig::preset_protocol(name),
    }
}

/// Whether it has the built-in profiles `ask` and `edit`.
pub(crate) fn has_modes(cx: &Cx, name: &str) -> bool {
    matches!(protocol(cx, name), Some(Protocol::Claude | Protocol::Codex)) || name == "gemini"
}

pub(crate) fn prices(cx: &Cx, agent: &AgentLaunch) -> Option<Prices> {
    cx.host.config.agents.get(&agent.name)?.prices.get(agent.model.as_deref().unwrap_or("default")).copied()
}

pub(crate) fn is_unrestricted(cx: &Cx, name: &str) -> bool {
    cx.host.config.agents.get(name).is_some_and(|own| own.unrestricted)
}

/// The agent that these flags ask for, if they name one.
pub(crate) fn requested(cx: &Cx, caller: &Caller, flags: AgentFlags) -> Result<Option<AgentLaunch>> {
    let AgentFlags { agent, model, effort, permissions } = flags;
    let Some(name) = agent else {
        if model.is_some() || effort.is_some() || permissions.is_some() {
            return Err(Error::invalid("--model, --effort and --permissions go with --agent"));
        }
        return Ok(None);
    };
    if let Some(error) = &cx.host.config_error {
        return Err(error.clone());
    }
    let launch = as_configured(cx, name)?;
    for value in [model, effort, permissions].into_iter().flatten() {
        limits::check("a model, effort or profile", value, limits::SUBJECT)?;
        if value.is_empty() || value.starts_with('-') || value.contains(char::is_control) {
            return Err(Error::invalid(format!("{value:?} is not the name of a model, effort or profile")));
        }
    }
    if permissions.as_ref().is_some_and(|it| it != towline_proto::agents::REVIEW_PROFILE) {
        require_unrestricted(cx, caller, "choose --permissions")?;
    }
    require_may_start(cx, caller, name)?;
    Ok(Some(AgentLaunch {
        model: model.clone(),
        effort: effort.clone(),
        permissions: permissions.clone(),
        ..launch
    }))
}

pub(crate) fn as_configured(cx: &Cx, name: &str) -> Result<AgentLaunch> {
    if protocol(cx, name).is_none() {
        let presets = AgentConfig::PRESETS.iter().map(|(name, _)| *name);
        let known: std::collections::BTreeSet<_> =
            presets.chain(cx.host.config.agents.keys().map(String::as_str)).collect();
        let message = format!(
            "there is no agent {:?}; there are: {}",
            clipped(name, 80),
            Vec::from_iter(known).join(", ")
        );
        return Err(
            Error::new(Code::AgentNotFound, message).next("Add [agents.NAME] to the host's config.toml")
        );
    }
    Ok(AgentLaunch {
        name: name.to_owned(),
        restricted: !is_unrestricted(cx, name),
        ..AgentLaunch::default()
    })
}

/// The host's tables, for a machine's part of `machine doctor`. A teammate's machine runs nothing
/// unasked. A confined one gets no variable's value, which may be a secret that it never needs.
pub(crate) fn to_examine(cx: &Cx, machine: &MachineRecord) -> Option<BTreeMap<String, AgentConfig>> {
    let mut agents = cx.host.config.agents.clone();
    for agent in agents.values_mut() {
        agent.profiles.values_mut().for_each(|profile| profile.env.clear());
        agent.env.values_mut().filter(|_| !machine.trusted).for_each(String::clear);
    }
    (machine.joined.is_none() && !agents.is_empty()).then_some(agents)
}

/// The caller's agent, if its launch is restricted.
pub(crate) fn restriction(cx: &Cx, caller: &Caller) -> Result<Option<String>> {
    Ok(caller.record(cx)?.agent.filter(|agent| agent.restricted).map(|agent| agent.name))
}

fn refusal(agent: &str, doing: &str) -> Error {
    Error::forbidden(format!(
        "this launch of {agent} is restricted, so that it stays in its sandbox: it may not {doing}"
    ))
    .next(format!(
        "Ask a person, who can also set may_start or unrestricted under [agents.{agent}] in config.toml"
    ))
}

/// `doing` is, say, "run a command".
pub(crate) fn require_unrestricted(cx: &Cx, caller: &Caller, doing: &str) -> Result<()> {
    restriction(cx, caller)?.map_or(Ok(()), |agent| Err(refusal(&agent, doing)))
}

fn require_may_start(cx: &Cx, caller: &Caller, name: &str) -> Result<()> {
    let Some(own) = restriction(cx, caller)? else { return Ok(()) };
    let allowed = match cx.host.config.agents.get(&own).and_then(|own| own.may_start.as_ref()) {
        Some(list) => list.iter().any(|listed| listed == name),
        // These have a sandbox or prompts of their own.
        None => {
            matches!(protocol(cx, name), Some(Protocol::Claude | Protocol::Codex | Protocol::Acp))
                && !is_unrestricted(cx, name)
        }
    };
    if allowed { Ok(()) } else { Err(refusal(&own, &format!("start or instruct {name}"))) }
}

/// Giving a chat or terminal input is as good as starting it, with the permissions that it has.
pub(crate) fn require_may_instruct(cx: &Cx, caller: &Caller, actor: &ActorRecord) -> Result<()> {
    match &actor.agent {
        Some(agent) if actor.actor.kind() == ActorKind::Chat && agent.permissions.is_none() => {
            require_may_start(cx, caller, &agent.name)
        }
        _ => require_unrestricted(cx, caller, &format!("give input to {}", actor.address())),
    }
}
