//! `host move`, `host standby` and `host store`. The host's process does the work, as jobs.

use super::team::{listen_address, require_dialable};
use crate::admin::{hosting, listener};
use crate::auth::{Caller, access};
use crate::calls::{Awaiting, Flow, Next, Step, Wakeup};
use crate::prelude::*;
use crate::records::{events, links, machines};

fn job<R>(job: HostingJob, progress: Progress) -> Step<R> {
    Step::Later { progress, awaiting: Awaiting::Hosting(job.into()) }
}

fn outcome<T: serde::de::DeserializeOwned>(result: Result<Value>) -> Result<T> {
    serde_json::from_value(result?).map_err(Error::io("the job's result"))
}

/// Tells a caller who waits for a move that the old host has refused it, and has not merely gone.
fn refusing<R>(cx: &mut Cx, step: impl FnOnce(&mut Cx) -> Result<R>) -> Result<R> {
    let host = machines::host(cx)?.name;
    step(cx).map_err(|error| error.with("host", host.as_str()))
}

fn named(cx: &Cx, caller: &Caller, name: &str, doing: &str) -> Result<MachineRecord> {
    access::require_admin(caller, doing)?;
    let machine = access::visible_machine(cx, caller, name)?;
    // Whoever has an account there can read the record, and the owner's alerts and GitHub token go with it.
    if machine.member != machines::host(cx)?.member || !access::acts_for(caller, &machine.member) {
        return Err(Error::forbidden(format!(
            "only the owner of both the host and {} may {doing}",
            machine.name
        )));
    }
    Ok(machine)
}

fn reply(cx: &Cx, machine: &MachineRecord, checks: Vec<Check>) -> Result<Step<HostingReply>> {
    Ok(Step::Done(HostingReply { machine: machine.view(cx), host: machines::host(cx)?.name, checks }))
}

fn examine<R>(cx: &Cx, machine: &MachineRecord, given: &Candidacy, needs_database: bool) -> Result<Step<R>> {
    let name = &machine.name;
    match machine.kind {
        MachineKind::Team => {
            return Err(Error::invalid(format!(
                "{name} has joined, and only a machine that the host dials can be the host"
            ))
            .next("Add one with: towline machine add NAME --ssh DEST"));
        }
        MachineKind::Wsl => {
            return Err(Error::invalid(format!("{name} is a WSL distro, which sleeps when Windows does")));
        }
        _ => links::require(cx, &machine.id)?,
    };
    if !machine.trusted && !given.trust {
        let message = format!(
            "{name} is confined, and as the host it would hold every run and secret and command every machine"
        );
        return Err(Error::forbidden(message)
            .next("To trust it with that, add --trust")
            .with("needsTrust", true));
    }
    require_dialable(given.advertise.as_deref())?;
    let listen = match (listener::settings(cx)?, &given.listen) {
        (None, None) if given.advertise.is_none() => None,
        (None, _) => {
            return Err(Error::invalid("the host has no team, so it takes no --listen or --advertise"));
        }
        (Some(_), Some(address)) => Some(listen_address(address)?),
        (Some(ours), None) => {
            let earlier = hosting::record(cx)?.listeners.get(&machine.id).map(|theirs| theirs.address);
            let usual = earlier.or(Some(ours.address).filter(|address| address.ip().is_unspecified()));
            Some(usual.ok_or_else(|| {
                Error::invalid(format!("the host listens on {}, which is its own address", ours.address))
                    .next(format!("Say where {name} is to listen, with --listen"))
            })?)
        }
    };
    let all = machines::all(cx)?;
    let examination = Examination {
        machine: machine.id.clone(),
        name: name.clone(),
        first: all.iter().find(|it| it.kind == MachineKind::Host).map(|it| it.id.clone()),
        routes: all.into_iter().filter(|it| !it.adding).filter_map(|it| it.route).collect(),
        listen,
        needs_database,
    };
    Ok(job(HostingJob::Examine(examination), Progress::Examining))
}

/// What the examination has found, and what the record itself shows to be in the way.
fn findings(cx: &Cx, candidate: &MachineRecord, result: Result<Value>) -> Result<Examined> {
    let mut examined: Examined = outcome(result)?;
    let checks = &mut examined.checks;
    for machine in machines::all(cx)? {
        let name = &machine.name;
        let (detail, remedy) = match machine.kind {
            MachineKind::Host
                if machine.id != candidate.id
                    && !links::is_online(cx, &machine.id)
                    && !hosting::is_standby(cx.tx, &candidate.id)? =>
            {
                let detail =
                    format!("{name} is offline, so nobody knows whether it can log in to {}", candidate.name);
                let remedy = Some(format!("Run any command on {name}, so that it links again"));
                checks.push(Check { name: "login".into(), ok: false, detail, remedy });
                continue;
            }
            MachineKind::Host if machine.id != candidate.id => (
                format!(
                    "while {name} is off, its own workers wait, and so do landing on its branches and sending its new commits"
                ),
                format!("Before {name} goes off, see that no task in `towline ls` waits for its base"),
            ),
            MachineKind::Team if !links::is_online(cx, &machine.id) => (
                format!("it is offline, so it has yet to learn the address of {}", candidate.name),
                format!("If the host moves before {name} is back, join again there with a new ticket"),
            ),
            _ => continue,
        };
        checks.push(Check { name: name.to_string(), ok: true, detail, remedy: Some(remedy) });
    }
    Ok(examined)
}

/// Records all that a machine which has passed needs as the host, but for the role itself.
fn accept(
    cx: &mut Cx,
    caller: &Caller,
    machine: &mut MachineRecord,
    given: &Candidacy,
    examined: &Examined,
) -> Result<HostingRecord> {
    let lacks = Vec::from_iter(examined.checks.iter().filter(|check| !check.ok));
    if !lacks.is_empty() && !given.force {
        let causes = Vec::from_iter(lacks.iter().map(|check| format!("{}: {}", check.name, check.detail)));
        let error =
            Error::invalid(format!("{} lacks what the host needs\n{}", machine.name, causes.join("\n")));
        let error = lacks.iter().filter_map(|check| check.remedy.clone()).fold(error, Error::next);
        return Err(error.next("To go on without that, add --force").with("checks", json!(examined.checks)));
    }
    if !std::mem::replace(&mut machine.trusted, true) {
        if !given.trust {
            return Err(Error::forbidden(format!("{} has been confined meanwhile", machine.name)));
        }
        machine.save(cx);
        events::log(cx, caller, EventKind::MachineTrusted, None, json!({"machine": machine.name}))?;
    }
    let mut hosting = hosting::record(cx)?;
    if let (Some(ours), Some((address, likely))) = (listener::settings(cx)?, examined.listened.clone()) {
        let earlier = hosting.listeners.remove(&machine.id).filter(|_| given.listen.is_none());
        let advertise = given.advertise.clone().or(earlier.map(|it| it.advertise)).unwrap_or(likely);
        hosting.listeners.insert(machine.id.clone(), ListenerSettings { address, advertise, key: ours.key });
    }
    Ok(hosting)
}

impl Flow for HostMove {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let mut machine = named(cx, caller, &self.name, "move the host")?;
        refusing(cx, |cx| match (progress, wakeup) {
            _ if machine.id == cx.host.setup.machine => reply(cx, &machine, Vec::new()),
            (Progress::Examining, Wakeup::JobDone(result)) => {
                let examined = findings(cx, &machine, result)?;
                if self.dry_run {
                    return reply(cx, &machine, examined.checks);
                }
                let mut hosting = accept(cx, caller, &mut machine, &self.candidacy(), &examined)?;
                // It takes a database over as a standby does, only without waiting.
                let is_added =
                    examined.store == StoreKind::Postgres && hosting.standbys.insert(machine.id.clone());
                hosting::save(cx, &hosting)?;
                let MachineRecord { id, name, route, .. } = machine;
                let progress = if is_added { Progress::Machine(id.clone()) } else { Progress::Begun };
                Ok(job(HostingJob::Move { machine: id, name, route }, progress))
            }
            (Progress::Machine(added), Wakeup::JobDone(Err(error))) => {
                hosting::forget(cx, added)?;
                Ok(Step::Undone(error.with("host", machines::host(cx)?.name.as_str())))
            }
            (_, Wakeup::JobDone(Err(error))) => Err(error),
            _ => examine(cx, &machine, &self.candidacy(), false),
        })
    }
}

impl Flow for HostStandby {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let mut machine = named(cx, caller, &self.name, "choose a standby")?;
        match (progress, wakeup) {
            (_, Wakeup::JobDone(_)) if self.off => reply(cx, &machine, Vec::new()),
            _ if self.off => {
                if hosting::is_standby(cx.tx, &machine.id)? {
                    hosting::forget(cx, &machine.id)?;
                    events::log(
                        cx,
                        caller,
                        EventKind::StandbyRemoved,
                        None,
                        json!({"machine": machine.name}),
                    )?;
                    if machine.id != cx.host.setup.machine && links::is_online(cx, &machine.id) {
                        return Ok(job(HostingJob::Announce(machine.id), Progress::Begun));
                    }
                }
                reply(cx, &machine, Vec::new())
            }
            _ if machine.id == cx.host.setup.machine => {
                Err(Error::invalid(format!("{} is the host", machine.name)).next("Name another machine"))
            }
            (Progress::Examining, Wakeup::JobDone(result)) => {
                let examined = findings(cx, &machine, result)?;
                if self.dry_run {
                    return reply(cx, &machine, examined.checks);
                }
                let mut hosting = accept(cx, caller, &mut machine, &self.candidacy(), &examined)?;
                // The host too, so that it can take the role back after a takeover.
                hosting.standbys.extend([machine.id.clone(), hosting.machine.clone()]);
                hosting::save(cx, &hosting)?;
                events::log(cx, caller, EventKind::StandbyAdded, None, json!({"machine": machine.name}))?;
                Ok(job(HostingJob::Announce(machine.id), Progress::Announcing(examined.checks)))
            }
            (Progress::Announcing(checks), Wakeup::JobDone(result)) => {
                reply(cx, &machine, result.map(|_| checks.clone())?)
            }
            _ => examine(cx, &machine, &self.candidacy(), true),
        }
    }
}

impl Flow for HostStore {
    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        access::require_admin(caller, "move the record")?;
        refusing(cx, |cx| {
            if let Wakeup::JobDone(result) = wakeup {
                return Ok(Step::Done(StoreReply { store: outcome(result)? }));
            }
            let host = machines::host(cx)?;
            if self.store.is_some() && caller.machine.id != host.id {
                return Err(Error::forbidden("the record is moved only from the host's machine")
                    .next(format!("Run it on {}", host.name)));
            }
            let other = hosting::record(cx)?.standbys.into_iter().find(|id| *id != host.id);
            if let (Some(StoreKind::Embedded), Some(other)) = (self.store, other) {
                let name = machines::name_of(cx, &other)?;
                return Err(Error::invalid(format!("{name} is a standby, which needs PostgreSQL"))
                    .next(format!("towline host standby {name} --off")));
            }
            if self.store == Some(StoreKind::Embedded) {
                hosting::forget(cx, &host.id)?;
            }
            Ok(job(HostingJob::Store(self.store), Progress::Begun))
        })
    }
}
