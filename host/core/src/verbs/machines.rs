use std::time::Duration;

use towline_proto::BUILD;
use towline_proto::work::{Answer, Query};

use super::processes::STOP_PATIENCE_MS;
use crate::admin::{deletion, hosting};
use crate::auth::{Caller, access, agents};
use crate::calls::{Awaiting, Flow, Next, Rule, Step, Wakeup};
use crate::prelude::*;
use crate::records::{dispatches, events, launches, links, machines};
use crate::scheduler::timers::Timers;
use crate::transfer::wsl_paths;
use crate::workers::{environments, workplace};

fn log(cx: &mut Cx, caller: &Caller, kind: EventKind, machine: &MachineRecord) -> Result<()> {
    events::log(cx, caller, kind, None, json!({"machine": machine.name}))
}

fn transport(cx: &Cx, call: &MachineAdd, caller: &Caller) -> Result<Transport> {
    match (&call.ssh, &call.wsl, call.command.is_empty()) {
        (Some(destination), None, true) => Ok(Transport::Ssh {
            destination: destination.clone(),
            config: call.ssh_config.clone(),
            client: call.ssh_client.unwrap_or(SshClient::Auto),
            agent: caller.context.ssh_agent.clone().filter(|_| caller.machine.id == cx.host.setup.machine),
        }),
        (None, Some(distro), true) => Ok(Transport::Wsl { distro: distro.clone() }),
        (None, None, false) => Ok(Transport::Command(call.command.clone())),
        _ => Err(Error::invalid("give one of --ssh DEST, --wsl DISTRO or a command after --")),
    }
}

/// The host's machine, as a route names it.
fn as_adder(cx: &Cx) -> Result<Option<MachineId>> {
    machines::host(cx).map(|host| (host.kind != MachineKind::Host).then_some(host.id))
}

impl Flow for MachineAdd {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        access::require_admin(caller, "add a machine")?;
        if size(self) > 64 * limits::SUBJECT {
            return Err(Error::invalid("a machine's settings are limited to 64 KiB"));
        }
        let (name, transport) = (self.name.clone(), transport(cx, self, caller)?);
        if machines::named(cx, name.as_str())?.is_some() {
            return Err(Error::new(Code::MachineExists, format!("there is already a machine named {name}"))
                .next(format!("towline machine connect {name}")));
        }
        let (id, kind) = (MachineId::mint(cx.random()), transport.kind());
        let remote_home = match (&self.wsl, &self.remote_home) {
            (Some(distro), Some(folder)) => Some(wsl_paths::home_in(distro, folder)?),
            _ => self.remote_home.clone(),
        };
        let relay_binary = self.relay_binary.clone();
        let added_from = as_adder(cx)?;
        let route = Route {
            machine: id.clone(),
            name: name.clone(),
            transport,
            remote_home,
            relay_binary,
            added_from,
        };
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
        let awaiting = Awaiting::Dial { route: route.into(), accept_new_host_key: self.accept_new_host_key };
        Ok(Step::Later { progress: Progress::Machine(machine.id), awaiting })
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let Progress::Machine(id) = progress else { return Err(progress.unfit()) };
        let Some(mut machine) = MACHINES.get(cx.tx, id)? else {
            return match wakeup {
                Wakeup::Changed => self.start(cx, caller),
                _ => Err(Error::new(Code::MachineNotFound, format!("{} was removed meanwhile", self.name))),
            };
        };
        match wakeup {
            Wakeup::Dialled(Ok(())) => {
                machine.adding = false;
                machine.save(cx);
                log(cx, caller, EventKind::MachineAdded, &machine)?;
            }
            Wakeup::Dialled(Err(error)) => {
                deletion::remove_machine(cx, caller, &machine)?;
                return Ok(Step::Undone(error));
            }
            // A retry, while the first try is still dialling.
            Wakeup::Changed if machine.adding => {
                return Ok(Step::watch(id, 600_000).remembering(progress.clone()));
            }
            _ => {}
        }
        Ok(Step::Done(MachineReply { machine: machine.view(cx) }))
    }
}

impl Rule for MachineList {
    fn apply(&self, cx: &mut Cx, caller: &Caller) -> Result<MachineListReply> {
        let paging = Paging::oldest(&self.cursor, self.limit.unwrap_or(Paging::MOST))?;
        let page = MACHINES_BY_AGE.whole().page(cx.tx, paging, |id| {
            let machine = MACHINES.get(cx.tx, &id)?.filter(|machine| access::reaches(caller, machine));
            Ok(machine.map(|machine| machine.view(cx)))
        })?;
        Ok(MachineListReply { next_cursor: page.next_cursor(), machines: page.items })
    }
}

impl Flow for MachineConnect {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        access::require_admin(caller, "connect a machine")?;
        let mut machine = access::visible_machine(cx, caller, self.name.as_str())?;
        if !access::acts_for(caller, &machine.member) {
            return Err(Error::forbidden(format!("only its owner may connect {}", self.name)));
        }
        let idle = !links::is_online(cx, &machine.id) && !machine.adding;
        let Some(route) = machine.route.as_mut().filter(|_| idle) else {
            return Ok(Step::Done(MachineReply { machine: machine.view(cx) }));
        };
        let has_its_agent = caller.machine.id == cx.host.setup.machine && route.added_from == as_adder(cx)?;
        if let (Transport::Ssh { agent, .. }, true) = (&mut route.transport, has_its_agent) {
            *agent = caller.context.ssh_agent.clone().or(agent.take());
        }
        let awaiting =
            Awaiting::Dial { route: route.clone().into(), accept_new_host_key: self.accept_new_host_key };
        machine.save(cx);
        Ok(Step::Later { progress: Progress::Begun, awaiting })
    }

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        let Wakeup::Dialled(result) = wakeup else { return self.start(cx, caller) };
        result?;
        Ok(Step::Done(MachineReply {
            machine: access::visible_machine(cx, caller, self.name.as_str())?.view(cx),
        }))
    }
}

impl Flow for MachineRemove {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        let machine = access::own_machine(cx, caller, &self.name, "remove")?;
        if machine.id == caller.machine.id {
            return Err(
                Error::forbidden("a machine cannot remove itself").next("Run it on the host's machine")
            );
        }
        let online = links::is_online(cx, &machine.id);
        if online && !self.purge && hosting::is_standby(cx.tx, &machine.id)? {
            let message = format!("{} is a standby, and would keep the database's password", self.name);
            return Err(Error::new(Code::MachineBusy, message)
                .next(format!("towline host standby {} --off", self.name)));
        }
        if !self.force {
            let (running, active) =
                (launches::open_on(cx, &machine.id)?.len(), dispatches::active(cx, &machine.id)?.len());
            let why = match (running + active, online) {
                (0, true) => unlanded_work(cx, caller, &machine.id)?,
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

    fn resume(&self, cx: &mut Cx, caller: &Caller, _: &Progress, wakeup: Wakeup) -> Next<Self> {
        match wakeup {
            Wakeup::Answered(Err(error)) if !self.force => Err(error),
            Wakeup::Answered(answer) => removed(self, cx, caller, answer.is_ok()),
            _ => self.start(cx, caller),
        }
    }
}

/// Names the open tasks that could neither land nor go on without the machine, if there are any.
fn unlanded_work(cx: &Cx, caller: &Caller, machine: &MachineId) -> Result<Option<String>> {
    const MOST_NAMED: usize = 10;
    let (mut count, mut names) = (0, Vec::new());
    for task in TASKS.listed(cx.tx, TASKS_BY_PHASE.within(In(Phase::Open, Phase::ANYWHERE)))? {
        let is_there = match task.status {
            TaskStatus::Cancelled => false,
            TaskStatus::Completed => {
                task.result(cx)?.is_some_and(|it| it.machine == *machine && it.base != Some(it.commit))
            }
            _ => workplace::latest(cx, &task.id)?
                .is_some_and(|it| it.dispatch.machine == *machine && it.worktree.is_some() && !it.is_removed),
        };
        count += usize::from(is_there);
        if is_there && names.len() < MOST_NAMED && task.is_seen_by(cx, caller)? {
            names.push(task.name().to_owned());
        }
    }
    if count > names.len() {
        names.push(format!("{} more", count - names.len()));
    }
    Ok((count > 0)
        .then(|| format!("has the work of open tasks, so land or drop them first: {}", names.join(", "))))
}

fn removed(call: &MachineRemove, cx: &mut Cx, caller: &Caller, reached: bool) -> Next<MachineRemove> {
    let machine = access::own_machine(cx, caller, &call.name, "remove")?;
    deletion::remove_machine(cx, caller, &machine)?;
    log(cx, caller, EventKind::MachineRemoved, &machine)?;
    let purged = reached && call.purge;
    Ok(Step::Done(MachineRemoveReply { removed: machine.name, relay_stopped: reached, purged }))
}

impl Flow for MachineDoctor {
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let record =
            access::visible_machine(cx, caller, self.name.as_ref().unwrap_or(&caller.machine.name).as_str())?;
        let machine = record.view(cx);
        let online = machine.state == LinkState::Online;
        if online && matches!(wakeup, Wakeup::Changed) {
            let agents = agents::to_examine(cx, &record);
            let environment = environments::given(cx, caller, &record.id)?;
            if agents.is_none() && environment.is_none() {
                return Ok(Step::ask(record.id, Query::Health));
            }
            let query = Query::Agents { agents: agents.unwrap_or_default(), environment };
            return Ok(Step::ask(record.id, query).remembering(Progress::Examining));
        }
        // A relay of an earlier version cannot read that query.
        if online && *progress == Progress::Examining && matches!(wakeup, Wakeup::Answered(Err(_))) {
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
                wakeup.answer(
                    |answer| if let Answer::Health { checks } = answer { Some(checks) } else { None },
                )?,
            );
        }
        Ok(Step::Done(DoctorReply { machine, checks }))
    }
}

fn set_trust(cx: &mut Cx, caller: &Caller, name: &Name, trusted: bool) -> Result<MachineReply> {
    let (doing, event) =
        if trusted { ("trust", EventKind::MachineTrusted) } else { ("confine", EventKind::MachineConfined) };
    let machine = MachineRecord { trusted, ..access::own_machine(cx, caller, name, doing)? };
    if !trusted && (machine.kind == MachineKind::Host || hosting::is_standby(cx.tx, &machine.id)?) {
        return Err(Error::forbidden(format!(
            "{name} can reach the host's record, so it cannot be confined"
        )));
    }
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
        let machine = access::visible_machine(cx, caller, self.name.as_str())?;
        if !access::acts_for(caller, &machine.member) {
            return Err(Error::forbidden(format!("only its owner may cap {}", self.name)));
        }
        if self.max_workers.is_some() == self.unlimited {
            return Err(Error::invalid("give one of --max-workers N and --unlimited"));
        }
        let machine = MachineRecord { max_workers: self.max_workers, ..machine };
        machine.save(cx);
        let data = json!({"machine": machine.name, "maxWorkers": machine.max_workers});
        events::log(cx, caller, EventKind::MachineCapped, None, data)?;
        Ok(MachineReply { machine: machine.view(cx) })
    }
}

impl Flow for HostStop {
    fn start(&self, cx: &mut Cx, caller: &Caller) -> Next<Self> {
        access::require_admin(caller, "stop the host")?;
        if self.all {
            cx.host.memory.get_mut::<Timers>().pause(cx.now);
        }
        for machine in machines::all(cx)?.iter().filter(|_| self.all) {
            launches::open_on(cx, &machine.id)?.iter_mut().try_for_each(|launch| launch.stop(cx))?;
        }
        events::log(cx, caller, EventKind::HostStopped, None, json!({"all": self.all}))?;
        self.resume(cx, caller, &Progress::Begun, Wakeup::Changed)
    }

    /// With `--all`: waits for the exits, then retires the relays one by one.
    fn resume(&self, cx: &mut Cx, caller: &Caller, progress: &Progress, wakeup: Wakeup) -> Next<Self> {
        let retired = if let Progress::Machine(last) = progress { Some(last) } else { None };
        let mut online = machines::all(cx)?;
        online.retain(|machine| self.all && links::is_online(cx, &machine.id));
        let mut topics = Vec::new();
        for machine in online.iter().filter(|_| retired.is_none() && !wakeup.is_timeout()) {
            topics.extend(launches::open_on(cx, &machine.id)?.iter().map(|launch| launch.id.to_string()));
        }
        if !topics.is_empty() {
            let patience = Duration::from_millis(STOP_PATIENCE_MS);
            return Ok(Step::Later {
                progress: Progress::Begun,
                awaiting: Awaiting::Change { topics, patience, for_mail: false },
            });
        }
        let spared = [&caller.machine.id, &cx.host.setup.machine];
        let dialled =
            online.into_iter().filter(|machine| machine.joined.is_none() && !spared.contains(&&machine.id));
        if let Some(next) = dialled.map(|machine| machine.id).filter(|id| Some(id) > retired).min() {
            return Ok(Step::ask(
                next.clone(),
                Query::Retire { force: true, purge: false, is_removed: false },
            )
            .remembering(Progress::Machine(next)));
        }
        cx.last.push(Output::Stop);
        Ok(Step::Done(HostStopReply { stopped: true, pid: Some(cx.host.setup.pid) }))
    }
}
