//! Where the host listens for teammates, and whom it lets in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_proto::calls::{Carrier, Listening};
use towline_proto::link::{Admission, Fingerprint, Joining, Knock};
use towline_proto::{Code, Error, MachineId, MachineKind, Name, Result, Time};

use super::io::Output;
use super::machines::{self, Joined, MachineRecord};
use super::scope::Cx;
use super::table::Table;
use super::{events, members};

const SETTINGS: Table<Settings> = Table::new("door");
/// Every key that ever joined. One whose machine is gone has been revoked.
const KEYS: Table<Holder> = Table::new("machine-key");

/// What `team listen` waits on.
pub(super) const TOPIC: &str = "door";
const MACHINES_PER_MEMBER: usize = 32;
/// Strangers must not fill the event log, so in each period only so many refusals go into it.
const PERIOD: Duration = Duration::from_secs(600);
const REFUSALS_PER_PERIOD: usize = 100;

#[derive(Debug)]
pub enum DoorInput {
    /// What came of [`DoorOutput::Listen`]. After a failure, a success may follow.
    Listened { asked: SocketAddr, result: Result<Bound> },
    /// Answered by [`DoorOutput::Answer`].
    Knocked(Visit),
    /// A peer broke off because it expected another host key.
    Doubted { from: SocketAddr, error: Error },
}

#[derive(Debug)]
pub enum DoorOutput {
    /// Listen here from now on, or nowhere.
    Listen(Option<SocketAddr>),
    Answer {
        visit: u64,
        answer: Result<Admission>,
    },
}

#[derive(Clone, Debug)]
pub struct Bound {
    pub address: SocketAddr,
    /// For tickets, unless another is advertised.
    pub likely_address: String,
    pub key: Fingerprint,
}

/// A peer that has proven `key`.
#[derive(Debug)]
pub struct Visit {
    pub number: u64,
    pub key: Fingerprint,
    pub from: SocketAddr,
    pub via: Carrier,
    pub knock: Knock,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) address: SocketAddr,
    pub(super) advertise: String,
    /// The public half's fingerprint; the key itself is in a file.
    pub(super) key: Fingerprint,
}

#[derive(Serialize, Deserialize)]
struct Holder {
    machine: MachineId,
    name: Name,
}

#[derive(Default)]
pub(super) struct Door {
    pub(super) listened: Option<(SocketAddr, Result<Bound>)>,
    pub(super) carriers: BTreeMap<MachineId, Carrier>,
    period_began: Time,
    /// This period's refusals, so that a machine that keeps dialling is logged once.
    logged: BTreeSet<String>,
    unlogged: u64,
}

pub(super) fn settings(cx: &Cx) -> Result<Option<Settings>> {
    SETTINGS.get(cx.tx, "")
}

pub(super) fn save(cx: &mut Cx, settings: Option<&Settings>) {
    match settings {
        Some(settings) => SETTINGS.put(cx.tx, "", settings),
        None => SETTINGS.delete(cx.tx, ""),
    }
}

/// Listens where the store says, if anywhere.
pub(super) fn reopen(cx: &mut Cx) -> Result<()> {
    if let Some(settings) = settings(cx)? {
        listen(cx, Some(settings.address));
    }
    Ok(())
}

pub(super) fn listen(cx: &mut Cx, address: Option<SocketAddr>) {
    cx.output(Output::Door(DoorOutput::Listen(address)));
}

pub(super) fn view(cx: &Cx) -> Result<Option<Listening>> {
    Ok(settings(cx)?.map(|Settings { address, advertise, key }| {
        let last_error = match &cx.live.door.listened {
            Some((asked, Err(error))) if *asked == address => Some(error.message.clone()),
            _ => None,
        };
        Listening { address: address.to_string(), advertise, key: key.to_string(), last_error }
    }))
}

pub(super) fn hear(cx: &mut Cx, input: DoorInput) -> Result<()> {
    match input {
        DoorInput::Listened { asked, result } => {
            if let (Some(settings), Ok(bound)) = (settings(cx)?, &result)
                && settings.key != bound.key
            {
                save(cx, Some(&Settings { key: bound.key.clone(), ..settings }));
            }
            cx.live.door.listened = Some((asked, result));
            cx.changed(TOPIC);
            Ok(())
        }
        DoorInput::Knocked(visit) => {
            let answer = admit(cx, &visit);
            if let Err(error) = &answer {
                cx.discard();
                let holder = KEYS.get(cx.tx, &visit.key)?.map(|holder| holder.name);
                let joining = visit.knock.join.as_ref().map(|joining| joining.name.clone());
                let about =
                    json!({"machine": holder.or(joining), "key": visit.key, "queued": visit.knock.queued});
                log_refusal(cx, visit.from, about, error)?;
            }
            cx.output(Output::Door(DoorOutput::Answer { visit: visit.number, answer }));
            Ok(())
        }
        DoorInput::Doubted { from, error } => log_refusal(cx, from, json!({}), &error),
    }
}

fn admit(cx: &mut Cx, visit: &Visit) -> Result<Admission> {
    // A known key needs no ticket, which also makes a join safe to repeat.
    let mut machine = match (KEYS.get(cx.tx, &visit.key)?, &visit.knock.join) {
        (Some(holder), _) => machines::get(cx, &holder.machine)?.ok_or_else(|| {
            let message = format!("{} has been revoked; what it had queued will not be applied", holder.name);
            Error::forbidden(message).next("To start afresh: towline uninstall, then join with a new ticket")
        })?,
        (None, Some(joining)) => join(cx, visit, joining)?,
        (None, None) => {
            return Err(Error::new(Code::LoginFailed, "the host does not know this machine's key")
                .next("Ask for a ticket, and join again"));
        }
    };
    if let Some(joined) = machine.joined.as_mut().filter(|it| it.accepts_work != visit.knock.accepts_work) {
        joined.accepts_work = visit.knock.accepts_work;
        machine.save(cx);
        events::of_machine(
            cx,
            &machine,
            "machine_changed",
            json!({"acceptsWork": visit.knock.accepts_work}),
        )?;
    }
    cx.live.door.carriers.insert(machine.id.clone(), visit.via);
    let member = members::linked(cx, &machine.member)?;
    let host = cx.live.setup.host.clone();
    Ok(Admission { host, machine: machine.id, name: machine.name, member: member.name, role: member.role })
}

fn join(cx: &mut Cx, visit: &Visit, Joining { secret, name }: &Joining) -> Result<MachineRecord> {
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
            key: visit.key.clone(),
            role: member.role,
            accepts_work: visit.knock.accepts_work,
        }),
        shared_with: BTreeSet::new(),
        max_workers: None,
    };
    machine.save(cx);
    KEYS.put(cx.tx, &visit.key, &Holder { machine: machine.id.clone(), name: name.clone() });
    let data = json!({"from": visit.from, "key": visit.key, "acceptsWork": visit.knock.accepts_work});
    events::of_machine(cx, &machine, "machine_joined", data)?;
    Ok(machine)
}

fn log_refusal(cx: &mut Cx, from: SocketAddr, mut data: Value, error: &Error) -> Result<()> {
    let door = &mut cx.live.door;
    if cx.now.since(door.period_began) >= PERIOD {
        (door.period_began, door.logged) = (cx.now, BTreeSet::new());
    }
    let who = data["key"].as_str().map_or_else(|| from.ip().to_string(), String::from);
    let refusal = format!("{who} {}", error.message);
    if door.logged.len() >= REFUSALS_PER_PERIOD {
        door.unlogged += u64::from(!door.logged.contains(&refusal));
        return Ok(());
    }
    if !door.logged.insert(refusal) {
        return Ok(());
    }
    (data["from"], data["code"], data["message"]) = (json!(from), json!(error.code), json!(error.message));
    if door.unlogged > 0 {
        data["unlogged"] = json!(std::mem::take(&mut door.unlogged));
    }
    let own = machines::get(cx, &cx.live.setup.machine)?;
    own.map_or(Ok(()), |own| events::of_machine(cx, &own, "link_refused", data))
}
