//! The one place that turns a claim into a [`Caller`].

use towline_proto::link::{Context, Envelope};
use towline_proto::{SessionId, Stamp, TerminalId};

use super::caller::Caller;
use crate::prelude::*;
use crate::records::{actors, events, launches};

/// Where a call came from. The link is believed over the stamp.
pub(crate) fn origin(cx: &mut Cx, link: &MachineRecord, stamp: &Stamp) -> Result<Origin> {
    if stamp.machine == link.id && stamp.kind == link.kind {
        return Ok(Origin { uid: stamp.uid, pid: stamp.pid, ..link.origin() });
    }
    let claimed = json!({"claimedKind": stamp.kind, "claimedMachine": clipped(stamp.machine.as_str(), 80)});
    events::of_machine(cx, link, EventKind::StampMismatch, claimed)?;
    Ok(link.origin())
}

pub(crate) fn resolve(
    cx: &Cx,
    machine: MachineRecord,
    origin: Origin,
    envelope: &Envelope,
) -> Result<Caller> {
    let record = identify(cx, &machine, envelope)?;
    if !matches!(record.actor, Actor::Name(_)) {
        require_live(cx, &record, envelope.claim.launch.as_deref())?;
    }
    Ok(Caller {
        address: record.address(),
        id: record.id,
        actor: record.actor,
        machine,
        origin,
        request_id: envelope.request_id.clone(),
        context: envelope.context.parse().map_err(|error| Error::invalid(clipped(&error.message, 300)))?,
        stamped_dispatch: envelope.stamp.dispatch.clone(),
    })
}

/// Whom a claim means, if it may be made from `machine`. Says nothing of whether it still runs.
pub(crate) fn identify(cx: &Cx, machine: &MachineRecord, envelope: &Envelope) -> Result<ActorRecord> {
    let claim = &envelope.claim;
    match (&claim.session, &claim.terminal, &envelope.stamp.stripped, &claim.name) {
        (Some(id), ..) | (None, None, Some(id), _) if is_conversation(cx, envelope, id)? => {
            Err(provider_id(cx, machine, id, claim.launch.as_deref())?)
        }
        (Some(id), ..) => session(cx, machine, id),
        (None, Some(handle), ..) => terminal(cx, machine, handle),
        (None, None, Some(id), _) => {
            refuse_provider_id(cx, machine, id)?;
            Err(boundary(cx, machine, id, actors::launched(cx, &Actor::Chat(id.clone()))?)?)
        }
        (None, None, None, Some(text)) => name(cx, machine, text),
        (None, None, None, None) => Err(Error::new(Code::NoActiveSenderTerminal, "the call names no caller")),
    }
}

fn session(cx: &Cx, machine: &MachineRecord, id: &SessionId) -> Result<ActorRecord> {
    match actors::launched(cx, &Actor::Chat(id.clone()))? {
        Some(record) if record.machine == machine.id => Ok(record),
        Some(record) => Err(boundary(cx, machine, id, Some(record))?),
        None => {
            refuse_provider_id(cx, machine, id)?;
            let message = format!("this host has no session {:?}", clipped(id.as_str(), 80));
            Err(Error::new(Code::SessionCallerUnknown, message)
                .next("Use the shell of a chat that this host started, or a shell with no session id"))
        }
    }
}

fn is_conversation(cx: &Cx, envelope: &Envelope, id: &SessionId) -> Result<bool> {
    let named = |context: Context| context.conversations.iter().any(|other| other == id.as_str());
    Ok(actors::launched(cx, &Actor::Chat(id.clone()))?.is_none() && envelope.context.parse().is_ok_and(named))
}

/// The launch secret tells which chat of this machine made the mistake.
fn provider_id(cx: &Cx, machine: &MachineRecord, id: &SessionId, secret: Option<&str>) -> Result<Error> {
    let message =
        format!("{:?} is the agent's own conversation id, not a session id", clipped(id.as_str(), 80));
    let error = Error::new(Code::SessionCallerProviderId, message);
    let mut open = launches::open_on(cx, &machine.id)?.into_iter();
    let launch = open.find(|launch| secret.is_some() && launch.secret_hash.as_deref() == secret);
    let owner = ACTORS.find(cx.tx, launch.map(|launch| launch.actor))?;
    Ok(match owner.map(|record| record.actor) {
        Some(Actor::Chat(right)) => error
            .next(format!("Set TOWLINE_AGENT_SESSION_ID back to {right}"))
            .with("sessionId", right.as_str()),
        _ => error.next("Unset TOWLINE_AGENT_SESSION_ID, which only Towline sets"),
    })
}

fn refuse_provider_id(cx: &Cx, machine: &MachineRecord, id: &SessionId) -> Result<()> {
    let chat = actors::with_conversation(cx, &machine.id, id.as_str())?.map(|record| record.actor);
    let Some(Actor::Chat(right)) = chat else { return Ok(()) };
    let message = format!("{id} is the agent's own conversation id; its Towline session id is {right}");
    Err(Error::new(Code::SessionCallerProviderId, message)
        .next("Leave TOWLINE_AGENT_SESSION_ID as Towline set it")
        .with("sessionId", right.as_str()))
}

/// The machine of an actor, if that is not `here`.
fn elsewhere(cx: &Cx, here: &MachineRecord, record: Option<&ActorRecord>) -> Result<Option<MachineRecord>> {
    let away = record.filter(|record| record.machine != here.id);
    MACHINES.find(cx.tx, away.map(|record| &record.machine))
}

fn boundary(cx: &Cx, machine: &MachineRecord, id: &SessionId, record: Option<ActorRecord>) -> Result<Error> {
    let (id, here) = (clipped(id.as_str(), 80), described(machine));
    let home = elsewhere(cx, machine, record.as_ref())?;
    let message = match home.as_ref().map(described) {
        Some(home) => format!("the session {id:?} runs on {home}, but this call came from {here}"),
        None => format!("the session {id:?} was not started on {here}, where this call came from"),
    };
    let error = Error::new(Code::SessionCallerHostBoundary, message)
        .next("Make the call on the session's own machine, or from a shell with no session id")
        .with("callerMachine", machine.name.as_str())
        .with("sessionMachine", home.as_ref().map(|home| home.name.as_str()));
    Ok(match distro(machine).or(home.as_ref().and_then(distro)) {
        Some(distro) => error.with("distro", distro),
        None => error,
    })
}

fn terminal(cx: &Cx, machine: &MachineRecord, handle: &TerminalId) -> Result<ActorRecord> {
    let record = actors::launched(cx, &Actor::Terminal(handle.clone()))?;
    let is_own =
        |record: &ActorRecord| record.machine == machine.id && matches!(record.actor, Actor::Terminal(_));
    if let Some(own) = record.clone().filter(is_own) {
        return Ok(own);
    }
    let (handle, here) = (clipped(handle.as_str(), 80), described(machine));
    let mut message = format!("{handle:?} is not a terminal of {here}");
    // Other machines are not told where it runs.
    let home = elsewhere(cx, machine, record.as_ref())?.filter(|_| machine.kind == MachineKind::Host);
    if let Some(home) = home.filter(|home| distro(home).is_some()) {
        message += &format!("; it runs on {}, whose own towline it must call", described(&home));
    }
    Err(Error::new(Code::ConsumerFenced, message)
        .next("Make the call in that terminal, or from a shell with no terminal handle"))
}

fn name(cx: &Cx, machine: &MachineRecord, text: &str) -> Result<ActorRecord> {
    let (code, why) = match text.parse()? {
        Address::Name { name, machine: on } if on.as_ref().is_none_or(|on| *on == machine.name) => {
            let fresh = ActorRecord::new(Actor::Name(name), machine, cx.now);
            return Ok(ACTORS.get(cx.tx, &fresh.id)?.unwrap_or(fresh));
        }
        Address::Name { .. } => (Code::ConsumerFenced, format!("is not a name on {}", machine.name)),
        Address::Chat(_) => {
            (Code::SessionCallerChatNotDeclarable, "is a chat, and only its own process can act as it".into())
        }
        Address::Terminal(_) => {
            (Code::ConsumerFenced, "is a terminal, and only its own process can act as it".into())
        }
        _ => (Code::ConsumerFenced, "is not an actor that a flag can name".into()),
    };
    Err(Error::new(code, format!("{:?} {why}", clipped(text, 80)))
        .next("Use a name of your own, such as --from lead"))
}

fn require_live(cx: &Cx, record: &ActorRecord, presented: Option<&str>) -> Result<()> {
    let launch = launches::of(cx, record)?.filter(|launch| !launch.has_ended());
    let why = match launch.and_then(|launch| launch.secret_hash) {
        Some(hash) if Some(hash.as_str()) == presented => return Ok(()),
        Some(_) => "did not make this call: the launch secret is missing, wrong or old",
        None => "has no running process",
    };
    Err(Error::new(Code::SessionCallerNotLive, format!("{} {why}", record.address())))
}

pub(crate) fn distro(machine: &MachineRecord) -> Option<&str> {
    match &machine.route.as_ref()?.transport {
        Transport::Wsl { distro } => Some(distro),
        _ => None,
    }
}

/// The machine's name for a message, with its distro's.
fn described(machine: &MachineRecord) -> String {
    match distro(machine) {
        Some(distro) => format!("{} (the WSL distro {distro})", machine.name),
        None => machine.name.to_string(),
    }
}
