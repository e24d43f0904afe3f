//! The resolver: the one place that turns a claim into a [`Caller`].

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_proto::link::{Context, Envelope};
use towline_proto::{
    Actor, Address, Code, DispatchId, EnvironmentId, Error, MachineId, MachineKind, Origin, Result,
    SessionId, Stamp, TerminalId,
};

use super::actors::{self, ActorId, ActorRecord};
use super::dispatches::{self, DispatchRecord};
use super::machines::MachineRecord;
use super::scope::{Cx, clipped, digest};
use super::{distro, events, launches, machines};

/// Who is calling. Only [`resolve`] makes one, and [`Asker::recall`] makes that one again.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) id: ActorId,
    pub(super) address: String,
    /// The machine that the link leads to.
    pub(super) machine: MachineRecord,
    pub(super) origin: Origin,
    pub(super) request_id: String,
    pub(super) context: Context,
    actor: Actor,
    stamped_dispatch: Option<DispatchId>,
}

impl Caller {
    pub(super) fn is_name(&self) -> bool {
        matches!(self.actor, Actor::Name(_))
    }

    /// The repository that it is in, as no other machine's is known.
    pub(super) fn project(&self) -> Option<String> {
        self.context.project.as_ref().map(|path| digest(&[self.machine.id.as_str(), path]))
    }

    /// Its record as it is now; a name may have none saved.
    pub(super) fn record(&self, cx: &Cx) -> Result<ActorRecord> {
        let saved = actors::get(cx, &self.id)?;
        Ok(saved.unwrap_or_else(|| ActorRecord::new(self.actor.clone(), &self.machine, cx.now)))
    }

    /// Makes sure that it can be answered.
    pub(super) fn register(&self, cx: &mut Cx) -> Result<()> {
        let mut record = self.record(cx)?;
        if record.is_saved() || !self.is_name() { Ok(()) } else { record.save(cx) }
    }

    /// The dispatch that it had been given when it made this call, so that a late report never
    /// settles a newer one.
    pub(super) fn dispatch(&self, cx: &Cx) -> Result<Option<DispatchRecord>> {
        let id = match &self.stamped_dispatch {
            Some(id) => Some(id.clone()),
            None => self.record(cx)?.dispatch,
        };
        let dispatch = id.map(|id| dispatches::get(cx, &id)).transpose()?.flatten();
        Ok(dispatch.filter(|dispatch| dispatch.assignee == self.id))
    }
}

/// A caller on record, for a call that the host makes for it later.
#[derive(Serialize, Deserialize)]
pub(super) struct Asker {
    actor: Actor,
    id: ActorId,
    address: String,
    pub(super) machine: MachineId,
    origin: Origin,
    cwd: Option<String>,
    /// From a relay of version 1.
    path: Option<String>,
    /// Set for as long as its machine keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) environment: Option<EnvironmentId>,
    dispatch: Option<DispatchId>,
}

impl Asker {
    pub(super) fn of(caller: &Caller) -> Self {
        Self {
            actor: caller.actor.clone(),
            id: caller.id.clone(),
            address: caller.address.clone(),
            machine: caller.machine.id.clone(),
            origin: caller.origin.clone(),
            cwd: caller.context.cwd.clone(),
            path: caller.context.path.clone(),
            environment: None,
            dispatch: caller.stamped_dispatch.clone(),
        }
    }

    /// With the rights that its machine has now. A chat's restrictions are in its record, so it needs that.
    pub(super) fn recall(&self, cx: &Cx) -> Result<Caller> {
        let exists = matches!(self.actor, Actor::Name(_)) || actors::get(cx, &self.id)?.is_some();
        let machine = machines::get(cx, &self.machine)?.filter(|_| exists);
        let gone = || Error::forbidden(format!("{}, who asked for it, has been removed", self.address));
        Ok(Caller {
            id: self.id.clone(),
            address: self.address.clone(),
            machine: machine.ok_or_else(gone)?,
            origin: self.origin.clone(),
            request_id: String::new(),
            context: Context {
                cwd: self.cwd.clone(),
                path: self.path.clone(),
                environment: self.environment.clone(),
                ..Context::default()
            },
            actor: self.actor.clone(),
            stamped_dispatch: self.dispatch.clone(),
        })
    }
}

/// Where a call came from. The link is believed over the stamp.
pub(super) fn origin(cx: &mut Cx, link: &MachineRecord, stamp: &Stamp) -> Result<Origin> {
    if stamp.machine == link.id && stamp.kind == link.kind {
        return Ok(Origin { uid: stamp.uid, pid: stamp.pid, ..link.origin() });
    }
    let claimed = json!({"claimedKind": stamp.kind, "claimedMachine": clipped(stamp.machine.as_str(), 80)});
    events::of_machine(cx, link, "stamp_mismatch", claimed)?;
    Ok(link.origin())
}

pub(super) fn resolve(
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
pub(super) fn identify(cx: &Cx, machine: &MachineRecord, envelope: &Envelope) -> Result<ActorRecord> {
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
    let owner = launch.map(|launch| actors::get(cx, &launch.actor)).transpose()?.flatten();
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
    Ok(away.map(|record| machines::get(cx, &record.machine)).transpose()?.flatten())
}

fn boundary(cx: &Cx, machine: &MachineRecord, id: &SessionId, record: Option<ActorRecord>) -> Result<Error> {
    let (id, here) = (clipped(id.as_str(), 80), distro::described(machine));
    let home = elsewhere(cx, machine, record.as_ref())?;
    let message = match home.as_ref().map(distro::described) {
        Some(home) => format!("the session {id:?} runs on {home}, but this call came from {here}"),
        None => format!("the session {id:?} was not started on {here}, where this call came from"),
    };
    let error = Error::new(Code::SessionCallerHostBoundary, message)
        .next("Make the call on the session's own machine, or from a shell with no session id")
        .with("callerMachine", machine.name.as_str())
        .with("sessionMachine", home.as_ref().map(|home| home.name.as_str()));
    Ok(match distro::of(machine).or(home.as_ref().and_then(distro::of)) {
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
    let (handle, here) = (clipped(handle.as_str(), 80), distro::described(machine));
    let mut message = format!("{handle:?} is not a terminal of {here}");
    // Other machines are not told where it runs.
    let home = elsewhere(cx, machine, record.as_ref())?.filter(|_| machine.kind == MachineKind::Host);
    if let Some(home) = home.filter(|home| distro::of(home).is_some()) {
        message += &format!("; it runs on {}, whose own towline it must call", distro::described(&home));
    }
    Err(Error::new(Code::ConsumerFenced, message)
        .next("Make the call in that terminal, or from a shell with no terminal handle"))
}

fn name(cx: &Cx, machine: &MachineRecord, text: &str) -> Result<ActorRecord> {
    let (code, why) = match text.parse()? {
        Address::Name { name, machine: on } if on.as_ref().is_none_or(|on| *on == machine.name) => {
            let fresh = ActorRecord::new(Actor::Name(name), machine, cx.now);
            return Ok(actors::get(cx, &fresh.id)?.unwrap_or(fresh));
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
