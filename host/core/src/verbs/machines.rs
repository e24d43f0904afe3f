use std::time::Duration;

use serde_json::json;
use towline_proto::calls::*;
use towline_proto::records::{Check, LinkState};
use towline_proto::work::{Answer, Query};
use towline_proto::{BUILD, Code, Error, MachineId, MachineKind, Name, Result, limits};

use super::processes::STOP_PATIENCE_MS;
use crate::caller::Caller;
use crate::io::{Output, Route, Transport};
use crate::machines::{self, MachineRecord};
use crate::rule::{Awaiting, Flow, News, Rule, Step};
use crate::scope::Cx;
use crate::table::{Paging, size};
use crate::{
    access, actors, approvals, dispatches, distro, events, launches, members, questions, reports, turns,
};

fn log(cx: &mut Cx, caller: &Caller, kind: &str, machine: &MachineRecord) -> Result<()> {
    events::log(cx, caller, kind, None, json!({"machine": machine.name}))
}

fn transport(call: &MachineAdd, caller: &Caller) -> Result<Transport> {
    match (&call.ssh, &call.wsl, call.command.is_empty()) {
        (Some(destination), None, true) => Ok(Transport::Ssh {
            destination: destination.clone(),
            config: call.ssh_config.clone(),
            client: call.ssh_client.unwrap_or(SshClient::Auto),
            agent: caller.context.ssh_agent.clone().filter(|_| caller.machine.kind == MachineKind::Host),
        }),
        (None, Some(distro), true) => Ok(Transport::Wsl { distro: distro.clone() }),
        (None, None, false) => Ok(Transport::Command(call.command.clone())),
        _ => Err(Error::invalid("give one of --ssh DEST, --wsl DISTRO or a command after --")),
    }
}

impl Flow for MachineAdd {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<MachineReply>> {
        access::require_admin(caller, "add a machine")?;
        if size(self) > 64 * limits::SUBJECT {
            return Err(Error::invalid("a machine's settings are limited to 64 KiB"));
        }
        let (name, transport) = (self.name.clone(), transport(self, caller)?);
        if machines::named(cx, name.as_str())?.is_some() {
            return Err(Error::new(Code::MachineExists, format!("there is already a machine named {name}"))
                .next(format!("towline machine connect {name}")));
        }
        let (id, kind) = (MachineId::mint(cx.random()), transport.kind());
        let remote_home = match (&self.wsl, &self.remote_home) {
            (Some(distro), Some(folder)) => Some(distro::home_in(distro, folder)?),
            _ => self.remote_home.clone(),
        };
        let relay_binary = self.relay_binary.clone();
        let route = Route { machine: id.clone(), name: name.clone(), transport, remote_home, relay_binary };
        let machine = MachineRecord {
            id,
            seq: cx.next_seq()?,
            name,
            kind,
            member: caller.machine.member.clone(),
            trusted: self.trust || kind == MachineKind::Wsl,
            route: Some(route.clone()),
            adding: true,
            joined: None,
            shared_with: Default::default(),
            max_workers: None,
        };
        machine.save(cx);
        let awaiting = Awaiting::Dial { route, accept_new_host_key: self.accept_new_host_key };
        Ok(Step::Later { memo: machine.id.to_string(), awaiting })
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, id: &str, news: News) -> Result<Step<MachineReply>> {
        let Some(mut machine) = machines::get(cx, &id.into())? else {
            return match news {
                News::Changed => self.start(cx, caller),
                _ => Err(Error::new(Code::MachineNotFound, format!("{} was removed meanwhile", self.name))),
            };
        };
        match news {
            News::Dialled(Ok(())) => {
                machine.adding = false;
                machine.save(cx);
                log(cx, caller, "machine_added", &machine)?;
            }
            News::Dialled(Err(error)) => {
                remove(cx, caller, &machine)?;
                return Ok(Step::Undone(error));
            }
            // A retry, while the first try is still dialling.
            News::Changed if machine.adding => return Ok(Step::watch(id, 600_000)),
            _ => {}
        }
        Ok(Step::Done(MachineReply { machine: machine.view(cx) }))
    }
}

impl Rule for MachineList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<MachineListReply> {
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(Paging::MOST))?;
        let page = machines::BY_AGE.whole().page(cx.tx, paging, |id| {
            let machine = machines::get(cx, &id)?.filter(|machine| access::reaches(caller, machine));
            Ok(machine.map(|machine| machine.view(cx)))
        })?;
        Ok(MachineListReply { next_cursor: page.next_cursor(), machines: page.items })
    }
}

impl Flow for MachineConnect {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<MachineReply>> {
        access::require_admin(caller, "connect a machine")?;
        let mut machine = machines::visible(cx, caller, self.name.as_str())?;
        if !access::acts_for(caller, &machine.member) {
            return Err(Error::forbidden(format!("only its owner may connect {}", self.name)));
        }
        let idle = cx.live.links.to(&machine.id).is_none() && !machine.adding;
        let Some(route) = machine.route.as_mut().filter(|_| idle) else {
            return Ok(Step::Done(MachineReply { machine: machine.view(cx) }));
        };
        if let (Transport::Ssh { agent, .. }, MachineKind::Host) = (&mut route.transport, caller.machine.kind)
        {
            *agent = caller.context.ssh_agent.clone().or(agent.take());
        }
        let awaiting = Awaiting::Dial { route: route.clone(), accept_new_host_key: self.accept_new_host_key };
        machine.save(cx);
        Ok(Step::Later { memo: String::new(), awaiting })
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &str, news: News) -> Result<Step<MachineReply>> {
        let News::Dialled(result) = news else { return self.start(cx, caller) };
        result?;
        Ok(Step::Done(MachineReply { machine: machines::visible(cx, caller, self.name.as_str())?.view(cx) }))
    }
}

impl Flow for MachineRemove {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<MachineRemoveReply>> {
        let machine = access::own_machine(cx, caller, &self.name, "remove")?;
        if machine.id == caller.machine.id {
            return Err(
                Error::forbidden("a machine cannot remove itself").next("Run it on the host's machine")
            );
        }
        let online = cx.live.links.to(&machine.id).is_some();
        if !self.force {
            let (running, active) =
                (launches::open_on(cx, &machine.id)?.len(), dispatches::active(cx, &machine.id)?.len());
            let why = match (running + active, online) {
                (0, true) => None,
                (0, false) => Some("is not online, so it may hold queued calls".into()),
                _ => Some(format!("has live work (processes: {running}, active dispatches: {active})")),
            };
            if let Some(why) = why {
                return Err(Error::new(Code::MachineBusy, format!("{} {why}", self.name))
                    .next(format!("To give that up: towline machine remove {} --force", self.name)));
            }
        }
        if online {
            return Ok(Step::ask(
                machine.id,
                Query::Retire { force: self.force, purge: self.purge, is_removed: true },
            ));
        }
        removed(self, cx, caller, false)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &str, news: News) -> Result<Step<MachineRemoveReply>> {
        match news {
            News::Answered(Err(error)) if !self.force => Err(error),
            News::Answered(answer) => removed(self, cx, caller, answer.is_ok()),
            _ => self.start(cx, caller),
        }
    }
}

fn removed(
    call: &MachineRemove,
    cx: &mut Cx,
    caller: &Caller,
    reached: bool,
) -> Result<Step<MachineRemoveReply>> {
    let machine = access::own_machine(cx, caller, &call.name, "remove")?;
    remove(cx, caller, &machine)?;
    log(cx, caller, "machine_removed", &machine)?;
    Ok(Step::Done(MachineRemoveReply {
        removed: machine.name,
        relay_stopped: reached,
        purged: reached && call.purge,
    }))
}

pub(super) fn remove(cx: &mut Cx, caller: &Caller, machine: &MachineRecord) -> Result<()> {
    for dispatch in dispatches::active(cx, &machine.id)? {
        reports::orphaned(cx, caller, machine, dispatch)?;
    }
    for mut launch in launches::open_on(cx, &machine.id)? {
        approvals::close(cx, &mut launch, None)?;
        turns::withdraw(cx, &mut launch, |_| true)?;
        launch.save(cx);
    }
    for actor in actors::all(cx)?.iter().filter(|actor| actor.machine == machine.id) {
        questions::withdraw(cx, &actor.id)?;
        actor.delete(cx)?;
    }
    members::void_invitations(cx, |invitation| invitation.made_on == machine.id)?;
    launches::forget_machine(cx, &machine.id)?;
    machine.delete(cx)
}

impl Flow for MachineDoctor {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<DoctorReply>> {
        self.resume(cx, caller, "", News::Changed)
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, memo: &str, news: News) -> Result<Step<DoctorReply>> {
        const WITH_AGENTS: &str = "agents";
        let record =
            machines::visible(cx, caller, self.name.as_ref().unwrap_or(&caller.machine.name).as_str())?;
        let machine = record.view(cx);
        let online = machine.state == LinkState::Online;
        if online && matches!(news, News::Changed) {
            let agents = crate::agents::to_examine(cx, &record);
            let environment = crate::environments::given(cx, caller, &record.id)?;
            if agents.is_none() && environment.is_none() {
                return Ok(Step::ask(record.id, Query::Health));
            }
            let query = Query::Agents { agents: agents.unwrap_or_default(), environment };
            return Ok(Step::ask(record.id, query).remembering(WITH_AGENTS));
        }
        // A relay of an earlier version cannot read that query.
        if online && memo == WITH_AGENTS && matches!(news, News::Answered(Err(_))) {
            return Ok(Step::ask(record.id, Query::Health));
        }
        let detail = match (&machine.last_error, machine.rtt_ms) {
            (Some(error), _) => format!("{}: {error}", machine.state),
            (None, Some(rtt)) => {
                format!("{}, round trip {rtt:.1} ms, host is Towline {BUILD}", machine.state)
            }
            (None, None) => machine.state.to_string(),
        };
        let remedy = (!online).then(|| format!("towline machine connect {}", machine.name));
        let mut checks = vec![Check { name: "link".into(), ok: online, detail, remedy }];
        if online {
            checks.extend(
                news.answer(
                    |answer| if let Answer::Health { checks } = answer { Some(checks) } else { None },
                )?,
            );
        }
        Ok(Step::Done(DoctorReply { machine, checks }))
    }
}

fn set_trust(cx: &mut Cx, caller: &Caller, name: &Name, trusted: bool) -> Result<MachineReply> {
    let (doing, event) = if trusted { ("trust", "machine_trusted") } else { ("confine", "machine_confined") };
    let machine = MachineRecord { trusted, ..access::own_machine(cx, caller, name, doing)? };
    if !trusted && machine.joined.is_some() && machine.id == caller.machine.id {
        return Err(Error::forbidden(
            "a joined machine cannot confine itself, since only your other machines could undo it",
        ));
    }
    machine.save(cx);
    log(cx, caller, event, &machine)?;
    Ok(MachineReply { machine: machine.view(cx) })
}

impl Rule for MachineTrust {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<MachineReply> {
        set_trust(cx, caller, &self.name, true)
    }
}

impl Rule for MachineConfine {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<MachineReply> {
        set_trust(cx, caller, &self.name, false)
    }
}

impl Rule for MachineSet {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<MachineReply> {
        access::require_person(caller, "cap a machine")?;
        let machine = machines::visible(cx, caller, self.name.as_str())?;
        if !access::acts_for(caller, &machine.member) {
            return Err(Error::forbidden(format!("only its owner may cap {}", self.name)));
        }
        if self.max_workers.is_some() == self.unlimited {
            return Err(Error::invalid("give one of --max-workers N and --unlimited"));
        }
        let machine = MachineRecord { max_workers: self.max_workers, ..machine };
        machine.save(cx);
        let data = json!({"machine": machine.name, "maxWorkers": machine.max_workers});
        events::log(cx, caller, "machine_capped", None, data)?;
        Ok(MachineReply { machine: machine.view(cx) })
    }
}

impl Flow for HostStop {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Result<Step<HostStopReply>> {
        access::require_admin(caller, "stop the host")?;
        if self.all {
            cx.live.agenda.pause(cx.now);
        }
        for machine in machines::all(cx)?.iter().filter(|_| self.all) {
            launches::open_on(cx, &machine.id)?.iter_mut().try_for_each(|launch| launch.stop(cx))?;
        }
        events::log(cx, caller, "host_stopped", None, json!({"all": self.all}))?;
        self.resume(cx, caller, "", News::Changed)
    }

    /// With `--all`: waits for the exits, then retires the relays one by one. The memo is the last.
    fn resume(&self, cx: &mut Cx, caller: &Caller, retired: &str, news: News) -> Result<Step<HostStopReply>> {
        let mut online = machines::all(cx)?;
        online.retain(|machine| self.all && cx.live.links.to(&machine.id).is_some());
        let mut topics = Vec::new();
        for machine in online.iter().filter(|_| retired.is_empty() && !news.is_timeout()) {
            topics.extend(launches::open_on(cx, &machine.id)?.iter().map(|launch| launch.id.to_string()));
        }
        if !topics.is_empty() {
            let patience = Duration::from_millis(STOP_PATIENCE_MS);
            return Ok(Step::Later {
                memo: String::new(),
                awaiting: Awaiting::Change { topics, patience, for_mail: false },
            });
        }
        let dialled =
            online.into_iter().filter(|machine| machine.route.is_some() && machine.id != caller.machine.id);
        if let Some(next) = dialled.map(|machine| machine.id).filter(|id| id.as_str() > retired).min() {
            return Ok(Step::ask(
                next.clone(),
                Query::Retire { force: true, purge: false, is_removed: false },
            )
            .remembering(next));
        }
        cx.finally(Output::Stop);
        Ok(Step::Done(HostStopReply { stopped: true, pid: Some(cx.live.setup.pid) }))
    }
}
