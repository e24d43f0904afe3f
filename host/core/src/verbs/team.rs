//! Listening for teammates, inviting them and shutting them out.

use std::net::SocketAddr;
use std::time::Duration;

use towline_proto::link::JoinTicket;

use super::shares::stop_started_from;
use crate::admin::deletion;
use crate::admin::listener::{self, Listener, TOPIC};
use crate::auth::{Caller, access};
use crate::calls::{Flow, Next, Rule, Step, Wakeup};
use crate::prelude::*;
use crate::records::{dispatches, events, machines, members};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_TICKET_DAYS: u32 = 30;
const TICKETS_PER_MEMBER: usize = 32;

pub(super) fn require_dialable(advertise: Option<&str>) -> Result<()> {
    let is_dialable = |text: &str| {
        let (name, port) = text.rsplit_once(':').unwrap_or_default();
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        let named =
            plain && (1..=253).contains(&name.len()) && port.parse::<u16>().is_ok_and(|port| port > 0);
        text.parse::<SocketAddr>().map_or(named, |it| !it.ip().is_unspecified() && it.port() > 0)
    };
    if advertise.is_some_and(|text| !is_dialable(text)) {
        return Err(Error::invalid(
            "--advertise takes a name or address with a port, such as tow.example.com:7420",
        ));
    }
    Ok(())
}

pub(super) fn listen_address(text: &str) -> Result<SocketAddr> {
    text.parse().map_err(|_| {
        let text = clipped(text, 80);
        Error::invalid(format!("{text:?} is not an IP address with a port, such as 0.0.0.0:7420"))
    })
}

/// None for `--off`.
fn wanted_address(call: &TeamListen) -> Result<Option<SocketAddr>> {
    require_dialable(call.advertise.as_deref())?;
    match (&call.address, call.off) {
        (None, true) if call.advertise.is_none() => Ok(None),
        (Some(text), false) => listen_address(text).map(Some),
        _ => Err(Error::invalid("give either an address, such as 0.0.0.0:7420, or --off")),
    }
}

impl Flow for TeamListen {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        access::require_admin(caller, "change where the host listens")?;
        let address = wanted_address(self)?;
        listener::listen(cx, address);
        match address {
            Some(_) => Ok(Step::watch(TOPIC, 60_000)),
            None => listening(cx, caller, None),
        }
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let address = wanted_address(self)?;
        let result =
            match cx.memory::<Listener>().listened.clone().filter(|(asked, _)| Some(*asked) == address) {
                _ if wakeup.is_timeout() => {
                    Err(Error::new(Code::IoFailed, "the port was not opened in time"))
                }
                Some((_, result)) => result,
                None => return self.start(cx, caller),
            };
        match result {
            Ok(bound) => {
                let advertise = self.advertise.clone().unwrap_or(bound.likely_address);
                let settings = ListenerSettings { address: bound.address, advertise, key: bound.key };
                listening(cx, caller, Some(settings))
            }
            Err(error) => {
                let earlier = listener::settings(cx)?.map(|settings| settings.address);
                listener::listen(cx, earlier);
                Ok(Step::Undone(error))
            }
        }
    }
}

fn listening(
    cx: &mut Cx,
    caller: &Caller,
    settings: Option<ListenerSettings>,
) -> Result<Step<TeamListenReply>> {
    listener::save(cx, settings.as_ref());
    crate::admin::hosting::publish(cx)?;
    MemberRecord::first().save(cx);
    let data = json!({"address": settings.map(|it| it.address)});
    events::log(cx, caller, EventKind::TeamListening, None, data)?;
    Ok(Step::Done(TeamListenReply { listening: listener::view(cx)? }))
}

fn lifetime(call: &TeamInvite) -> Result<Duration> {
    let given = call.expires.as_deref().map_or(Ok(DAY), humantime::parse_duration).ok();
    given.filter(|lifetime| !lifetime.is_zero() && *lifetime <= DAY * LONGEST_TICKET_DAYS).ok_or_else(|| {
        Error::invalid(format!(
            "--expires takes a time of up to {LONGEST_TICKET_DAYS} days, such as 90m or 2days"
        ))
    })
}

impl Flow for TeamInvite {
    const UNSTORED: Option<&str> = Some("ticket");

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, _: Wakeup) -> Next<Self> {
        access::require_person(caller, "invite")?;
        let known = members::named(cx, &self.name)?;
        if known.as_ref().is_none_or(|member| member.id != caller.machine.member) {
            access::require_admin(caller, "invite anyone else")?;
        }
        let expires_at = cx.now + lifetime(self)?;
        let ListenerSettings { advertise, key, .. } = listener::settings(cx)?.ok_or_else(|| {
            Error::new(Code::InvalidTransition, "the host does not listen, so nobody could join")
                .next("towline team listen 0.0.0.0:7420")
        })?;
        let member = match known {
            Some(member) => member,
            None => MemberRecord::new(cx, self.name.clone(), self.role.unwrap_or(MemberRole::Member))?,
        };
        let MemberRecord { id, name, role, .. } = member.clone();
        if self.role.is_some_and(|asked| asked != role) {
            return Err(Error::new(Code::InvalidTransition, format!("{name} already has the role {role}"))
                .next("Leave out --role to add a machine, or revoke the member and invite them anew"));
        }
        if members::open_invitations(cx)?.iter().filter(|open| open.member == id).count()
            >= TICKETS_PER_MEMBER
        {
            let message = format!("{name} has reached the limit of {TICKETS_PER_MEMBER} unused tickets");
            return Err(Error::forbidden(message));
        }
        member.save(cx);
        let secret = members::invite(cx, id, caller.machine.id.clone(), expires_at)?;
        let data = json!({"member": name, "role": role, "until": expires_at});
        events::log(cx, caller, EventKind::TeamInvited, None, data)?;
        let ticket = JoinTicket { host: cx.host.setup.host.clone(), address: advertise, key, secret };
        Ok(Step::Done(TeamInviteReply { ticket: Some(ticket.spelled()), member: name, role, expires_at }))
    }
}

impl Rule for TeamList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TeamListReply> {
        if !caller.machine.trusted {
            return Err(Error::forbidden(format!(
                "{} is confined, and does not see the team",
                caller.machine.name
            )));
        }
        let (machines, invitations) = (machines::all(cx)?, members::open_invitations(cx)?);
        let show = |MemberRecord { id, name, role, .. }| {
            let whole = access::is_admin(caller) || id == caller.machine.member;
            let machines =
                machines.iter().filter(|it| it.member == id && (whole || access::reaches(caller, it)));
            let machines = machines.map(|machine| MemberMachine {
                name: machine.name.clone(),
                kind: machine.kind,
                state: machine.view(cx).state,
                accepts_work: machine.accepts_work(),
                key: machine.joined.as_ref().map(|joined| joined.key.to_string()),
                via: cx.memory::<Listener>().carriers.get(&machine.id).copied(),
            });
            let tickets = invitations.iter().filter(|it| whole && it.member == id).map(|it| it.expires_at);
            let is_you = id == caller.machine.member;
            Member { name, role, is_you, machines: machines.collect(), tickets: tickets.collect() }
        };
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(Paging::MOST))?;
        let mut page =
            MEMBERS_BY_AGE.whole().page(cx.tx, paging, |id| Ok(Some(show(members::linked(cx, &id)?))))?;
        if page.last.is_none() {
            page.items.push(show(MemberRecord::first()));
        }
        let next_cursor = page.next_cursor();
        Ok(TeamListReply { listening: listener::view(cx)?, next_cursor, members: page.items })
    }
}

impl Rule for TeamRevoke {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<TeamRevokeReply> {
        access::require_person(caller, "revoke")?;
        let name = &self.name;
        let member = members::named(cx, name)?.filter(|_| self.kind != Some(Revocable::Machine));
        let machine = machines::named(cx, name.as_str())?.filter(|machine| {
            self.kind != Some(Revocable::Member)
                && (access::is_admin(caller) || access::acts_for(caller, &machine.member))
        });
        let (kind, machines) = match (member, machine) {
            (Some(member), Some(machine)) if machine.member != member.id => {
                return Err(Error::invalid(format!("{name} is both a member and somebody else's machine"))
                    .next("Add --kind member or --kind machine"));
            }
            (Some(member), _) => (Revocable::Member, revoke_member(cx, caller, member)?),
            (None, Some(machine)) if machine.joined.is_none() => {
                return Err(Error::forbidden(format!("{name} did not join, so it has no key to revoke"))
                    .next(format!("towline machine remove {name}")));
            }
            (None, Some(machine)) => (Revocable::Machine, vec![machine]),
            (None, None) => {
                let message = format!("no member, and no machine that you may revoke, is named {name}");
                return Err(Error { message, ..members::not_found(name) });
            }
        };
        if machines.iter().any(|machine| machine.id == caller.machine.id) {
            return Err(
                Error::forbidden("a machine cannot revoke itself").next("Run it on another, or ask an admin")
            );
        }
        let ids: Vec<_> = machines.iter().map(|machine| machine.id.clone()).collect();
        let mut abandoned = 0;
        for machine in &machines {
            abandoned += dispatches::active(cx, &machine.id)?.len();
            deletion::remove_machine(cx, caller, machine)?;
        }
        // A process that they started elsewhere has that machine's rights, and would be a way back in.
        let mut stopped = 0;
        for elsewhere in machines::all(cx)? {
            stopped += stop_started_from(cx, &elsewhere.id, &ids)?;
        }
        let machines: Vec<_> = machines.into_iter().map(|machine| machine.name).collect();
        let data = json!({kind.as_str(): name, "machines": machines});
        events::log(cx, caller, EventKind::TeamRevoked, None, data)?;
        Ok(TeamRevokeReply { revoked: name.clone(), kind, machines, abandoned, stopped })
    }
}

/// Gives their machines, which are still to be removed.
fn revoke_member(cx: &mut Cx, caller: &Caller, mut member: MemberRecord) -> Result<Vec<MachineRecord>> {
    access::require_admin(caller, "revoke a member")?;
    if member.id == MemberId::first() {
        return Err(Error::forbidden("nobody can revoke the owner of the host's machine"));
    }
    member.revoked_at = Some(cx.now);
    member.save(cx);
    members::void_invitations(cx, |invitation| invitation.member == member.id)?;
    Ok(machines::all(cx)?.into_iter().filter(|machine| machine.member == member.id).collect())
}
