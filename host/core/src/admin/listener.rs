//! Where the host listens for teammates, and whom it lets in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use towline_proto::link::{Admission, Joining};

use crate::prelude::*;
use crate::records::{events, machines, members};

/// What `team listen` waits on.
pub(crate) const TOPIC: &str = "listener";
const MACHINES_PER_MEMBER: usize = 32;
/// Strangers must not fill the event log, so in each period only so many refusals go into it.
const PERIOD: Duration = Duration::from_secs(600);
const REFUSALS_PER_PERIOD: usize = 100;

#[derive(Clone, Default)]
pub(crate) struct Listener {
    pub(crate) listened: Option<(SocketAddr, Result<Bound>)>,
    pub(crate) carriers: BTreeMap<MachineId, Carrier>,
    period_began: Time,
    /// This period's refusals, so that a machine that keeps dialling is logged once.
    logged: BTreeSet<String>,
    unlogged: u64,
}

pub(crate) fn settings(cx: &Cx) -> Result<Option<ListenerSettings>> {
    LISTENER.get(cx.tx, Only)
}

pub(crate) fn save(cx: &mut Cx, settings: Option<&ListenerSettings>) {
    match settings {
        Some(settings) => LISTENER.put(cx.tx, Only, settings),
        None => LISTENER.delete(cx.tx, Only),
    }
}

/// Listens where the store says, if anywhere.
pub(crate) fn reopen(cx: &mut Cx) -> Result<()> {
    if let Some(settings) = settings(cx)? {
        listen(cx, Some(settings.address));
    }
    Ok(())
}

pub(crate) fn listen(cx: &mut Cx, address: Option<SocketAddr>) {
    cx.output(Output::Listener(ListenerOutput::Listen(address)));
}

pub(crate) fn view(cx: &Cx) -> Result<Option<Listening>> {
    Ok(settings(cx)?.map(|ListenerSettings { address, advertise, key }| {
        let last_error = match &cx.memory::<Listener>().listened {
            Some((asked, Err(error))) if *asked == address => Some(error.message.clone()),
            _ => None,
        };
        Listening { address: address.to_string(), advertise, key: key.to_string(), last_error }
    }))
}

pub(crate) fn receive(cx: &mut Cx, input: ListenerInput) -> Result<()> {
    match input {
        ListenerInput::Listened { asked, result } => {
            if let (Some(settings), Ok(bound)) = (settings(cx)?, &result)
                && settings.key != bound.key
            {
                save(cx, Some(&ListenerSettings { key: bound.key.clone(), ..settings }));
            }
            cx.memory_mut::<Listener>().listened = Some((asked, result));
            cx.changed(TOPIC);
            Ok(())
        }
        ListenerInput::AskedAdmission(peer) => {
            let answer = admit(cx, &peer);
            if let Err(error) = &answer {
                cx.discard();
                let holder = MACHINE_KEYS.get(cx.tx, &peer.key)?.map(|holder| holder.name);
                let joining = peer.request.join.as_ref().map(|joining| joining.name.clone());
                let about =
                    json!({"machine": holder.or(joining), "key": peer.key, "queued": peer.request.queued});
                log_refusal(cx, peer.from, about, error)?;
            }
            cx.output(Output::Listener(ListenerOutput::Answer { peer: peer.number, answer }));
            Ok(())
        }
        ListenerInput::Doubted { from, error } => log_refusal(cx, from, json!({}), &error),
    }
}

fn admit(cx: &mut Cx, peer: &Peer) -> Result<Admission> {
    // A known key needs no ticket, which also makes a join safe to repeat.
    let mut machine = match (MACHINE_KEYS.get(cx.tx, &peer.key)?, &peer.request.join) {
        (Some(holder), _) => MACHINES.get(cx.tx, &holder.machine)?.ok_or_else(|| {
            let message = format!("{} has been revoked; what it had queued will not be applied", holder.name);
            Error::forbidden(message).next("To start afresh: towline uninstall, then join with a new ticket")
        })?,
        (None, Some(joining)) => join(cx, peer, joining)?,
        (None, None) => {
            return Err(Error::new(Code::LoginFailed, "the host does not know this machine's key")
                .next("Ask for a ticket, and join again"));
        }
    };
    if let Some(joined) = machine.joined.as_mut().filter(|it| it.accepts_work != peer.request.accepts_work) {
        joined.accepts_work = peer.request.accepts_work;
        machine.save(cx);
        let data = json!({"acceptsWork": peer.request.accepts_work});
        events::of_machine(cx, &machine, EventKind::MachineChanged, data)?;
    }
    cx.memory_mut::<Listener>().carriers.insert(machine.id.clone(), peer.via);
    let member = members::linked(cx, &machine.member)?;
    let host = cx.host.setup.host.clone();
    Ok(Admission { host, machine: machine.id, name: machine.name, member: member.name, role: member.role })
}

fn join(cx: &mut Cx, peer: &Peer, Joining { secret, name }: &Joining) -> Result<MachineRecord> {
    // The ticket comes first, so that a stranger learns no names. A later refusal leaves it unspent.
    let member = members::redeem(cx, secret)?;
    if machines::named(cx, name.as_str())?.is_some() {
        return Err(Error::new(Code::MachineExists, format!("there is already a machine named {name}"))
            .next("Join with another --name; the ticket is still good"));
    }
    let theirs = machines::all(cx)?.into_iter().filter(|it| it.member == member.id && it.joined.is_some());
    if theirs.count() >= MACHINES_PER_MEMBER {
        let message =
            format!("{} has reached the limit of {MACHINES_PER_MEMBER} joined machines", member.name);
        return Err(Error::forbidden(message).next("towline team revoke MACHINE"));
    }
    let machine = MachineRecord {
        id: MachineId::mint(cx.random()),
        seq: cx.next_seq()?,
        name: name.clone(),
        kind: MachineKind::Team,
        member: member.id,
        trusted: true,
        route: None,
        adding: false,
        joined: Some(Joined {
            key: peer.key.clone(),
            role: member.role,
            accepts_work: peer.request.accepts_work,
        }),
        shared_with: BTreeSet::new(),
        max_workers: None,
    };
    machine.save(cx);
    MACHINE_KEYS.put(cx.tx, &peer.key, &KeyHolder { machine: machine.id.clone(), name: name.clone() });
    let data = json!({"from": peer.from, "key": peer.key, "acceptsWork": peer.request.accepts_work});
    events::of_machine(cx, &machine, EventKind::MachineJoined, data)?;
    Ok(machine)
}

fn log_refusal(cx: &mut Cx, from: SocketAddr, mut data: Value, error: &Error) -> Result<()> {
    let listener = cx.host.memory.get_mut::<Listener>();
    if cx.now.since(listener.period_began) >= PERIOD {
        (listener.period_began, listener.logged) = (cx.now, BTreeSet::new());
    }
    let who = data["key"].as_str().map_or_else(|| from.ip().to_string(), String::from);
    let refusal = format!("{who} {}", error.message);
    if listener.logged.len() >= REFUSALS_PER_PERIOD {
        listener.unlogged += u64::from(!listener.logged.contains(&refusal));
        return Ok(());
    }
    if !listener.logged.insert(refusal) {
        return Ok(());
    }
    (data["from"], data["code"], data["message"]) = (json!(from), json!(error.code), json!(error.message));
    if listener.unlogged > 0 {
        data["unlogged"] = json!(std::mem::take(&mut listener.unlogged));
    }
    let own = MACHINES.get(cx.tx, &cx.host.setup.machine)?;
    own.map_or(Ok(()), |own| events::of_machine(cx, &own, EventKind::LinkRefused, data))
}
