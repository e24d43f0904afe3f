//! Processes, as far as the host knows of them. Only evidence ends one.

use serde::{Deserialize, Serialize};
use towline_proto::calls::Warning;
use towline_proto::records::{Activity, Liveness, Mode, ProcessStatus, Usage};
use towline_proto::work::{Exit, Order};
use towline_proto::{Code, Error, LaunchId, MachineId, Result, Time};

use super::actors::{ActorId, ActorRecord};
use super::approvals::{Asked, Prompt};
use super::leases::Lease;
use super::orders;
use super::repos::Offshoot;
use super::scope::Cx;
use super::stalls::Pause;
use super::table::{In, Table};
use super::turns::Offer;

const LAUNCHES: Table<LaunchRecord> = Table::new("launch");
/// Those that have not ended, by machine.
const OPEN: Table<LaunchId> = Table::new("launch-open");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LaunchRecord {
    pub(super) id: LaunchId,
    pub(super) actor: ActorId,
    pub(super) machine: MachineId,
    pub(super) mode: Mode,
    pub(super) status: ProcessStatus,
    pub(super) secret_hash: Option<String>,
    /// The relay's records that announced it. A relay that has lost them cannot vouch for it.
    pub(super) outbox: Option<String>,
    pub(super) pid: Option<u32>,
    /// As its machine found them.
    pub(super) program: Option<String>,
    pub(super) cwd: Option<String>,
    pub(super) activity: Activity,
    pub(super) stop_ordered: bool,
    pub(super) exit: Option<Exit>,
    /// Why it never ran.
    pub(super) failure: Option<String>,
    #[serde(default)]
    pub(super) usage: Usage,
    #[serde(default)]
    pub(super) prompts: Vec<Prompt>,
    /// Prompts of the agent's that were passed on as questions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) asked: Vec<Asked>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) ended_a_turn: bool,
    /// Its keeper can tell whether mail got to the model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) confirms: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) leases: Vec<Lease>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) pause: Option<Pause>,
    pub(super) offer: Option<Offer>,
    #[serde(default)]
    pub(super) refused_offers: u32,
    /// It is being stopped so that this launch can show its chat in a terminal.
    pub(super) gives_way_to: Option<LaunchId>,
    pub(super) offshoot: Option<Offshoot>,
    /// What its machine said that its place lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) warnings: Vec<Warning>,
    /// From when its output is kept. A launch that ended in version 1 gets one when retention first meets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ended_at: Option<Time>,
    /// Its machine has been told to delete its folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_freed: bool,
}

impl LaunchRecord {
    /// Records a launch that is about to be ordered.
    pub(super) fn begin(
        cx: &mut Cx,
        actor: &ActorRecord,
        id: &LaunchId,
        mode: Mode,
        offshoot: Option<Offshoot>,
    ) {
        let record = Self {
            id: id.clone(),
            actor: actor.id.clone(),
            machine: actor.machine.clone(),
            mode,
            status: ProcessStatus::Starting,
            secret_hash: None,
            outbox: None,
            pid: None,
            program: None,
            cwd: None,
            activity: Activity::Working,
            stop_ordered: false,
            exit: None,
            failure: None,
            usage: Usage::default(),
            prompts: Vec::new(),
            asked: Vec::new(),
            ended_a_turn: false,
            confirms: false,
            leases: Vec::new(),
            pause: None,
            offer: None,
            refused_offers: 0,
            gives_way_to: None,
            offshoot,
            warnings: Vec::new(),
            ended_at: None,
            is_freed: false,
        };
        record.save(cx);
        OPEN.put(cx.tx, In(&actor.machine, id), id);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.status == ProcessStatus::Exited
    }

    /// As last heard: mail for it waits in an order if its machine is away.
    pub(super) fn is_idle(&self) -> bool {
        self.status == ProcessStatus::Running && self.activity == Activity::Done && self.prompts.is_empty()
    }

    /// Whether only a new turn gets anything to its model. A program that has none is always idle.
    pub(super) fn is_between_turns(&self) -> bool {
        (self.ended_a_turn || self.usage != Usage::default()) && self.is_idle()
    }

    pub(super) fn liveness(&self, cx: &Cx) -> Liveness {
        let outbox = cx.live.links.outbox(&self.machine);
        match self.status {
            ProcessStatus::Exited => Liveness::Exited,
            ProcessStatus::Running if outbox.is_some() && outbox == self.outbox.as_deref() => Liveness::Live,
            _ => Liveness::Unverifiable,
        }
    }

    pub(super) fn activity(&self, cx: &Cx) -> Activity {
        match self.liveness(cx) {
            Liveness::Live if !self.prompts.is_empty() => Activity::Blocked,
            Liveness::Live => self.activity,
            Liveness::Exited => Activity::Done,
            Liveness::Unverifiable => Activity::Unknown,
        }
    }

    pub(super) fn save(&self, cx: &mut Cx) {
        LAUNCHES.put(cx.tx, &self.id, self);
        if self.has_ended() {
            OPEN.delete(cx.tx, In(&self.machine, &self.id));
            cx.changed(&self.machine);
        }
        cx.changed(&self.id);
    }

    /// Has its machine end it, now or when it is back. One that has ended may have left children.
    pub(super) fn stop(&mut self, cx: &mut Cx) -> Result<()> {
        if self.gives_way_to.take().is_some() {
            self.save(cx);
        }
        if !self.stop_ordered && super::machines::get(cx, &self.machine)?.is_some() {
            self.stop_ordered = true;
            self.save(cx);
            orders::give(cx, &self.machine, Order::Stop { launch: self.id.clone() })?;
        }
        Ok(())
    }

    /// Whether a stop is worth waiting for.
    pub(super) fn is_stopping(&self, cx: &Cx) -> bool {
        !self.has_ended() && cx.live.links.to(&self.machine).is_some()
    }

    /// Deletes an ended launch, here and on its machine.
    pub(super) fn forget(&self, cx: &mut Cx) -> Result<()> {
        LAUNCHES.delete(cx.tx, &self.id);
        if self.is_freed { Ok(()) } else { self.order(cx, Order::Forget { launch: self.id.clone() }) }
    }

    /// Deletes an ended launch's output and files. How it ended stays known.
    pub(super) fn free(&mut self, cx: &mut Cx) -> Result<()> {
        if std::mem::replace(&mut self.is_freed, true) {
            return Ok(());
        }
        self.save(cx);
        self.order(cx, Order::Forget { launch: self.id.clone() })
    }

    /// A removed machine takes no more orders.
    fn order(&self, cx: &mut Cx, order: Order) -> Result<()> {
        match super::machines::get(cx, &self.machine)? {
            Some(machine) => orders::give(cx, &machine.id, order).map(drop),
            None => Ok(()),
        }
    }

    /// Has its machine delete its variables and environment once it has ended.
    pub(super) fn delete_secrets(&self, cx: &mut Cx) -> Result<()> {
        if self.is_freed { Ok(()) } else { self.order(cx, Order::DeleteSecrets { launch: self.id.clone() }) }
    }
}

/// It reads every launch.
pub(super) fn holding_mail(cx: &Cx) -> Result<Vec<LaunchRecord>> {
    let mut all = LAUNCHES.whole().all(cx.tx)?;
    all.retain(|launch| launch.offer.is_some());
    Ok(all)
}

pub(super) fn get(cx: &Cx, id: &LaunchId) -> Result<Option<LaunchRecord>> {
    LAUNCHES.get(cx.tx, id)
}

pub(super) fn of(cx: &Cx, actor: &ActorRecord) -> Result<Option<LaunchRecord>> {
    Ok(actor.launch.as_ref().map(|id| get(cx, id)).transpose()?.flatten())
}

/// The process of a chat or terminal that is to be given input.
pub(super) fn running(cx: &Cx, actor: &ActorRecord) -> Result<LaunchRecord> {
    let launch = of(cx, actor)?.filter(|launch| !launch.has_ended() && !launch.stop_ordered);
    launch.ok_or_else(|| {
        Error::new(Code::TerminalNotRunning, format!("{} has no running process", actor.address()))
    })
}

pub(super) fn open_on(cx: &Cx, machine: &MachineId) -> Result<Vec<LaunchRecord>> {
    OPEN.within(machine).all(cx.tx)?.iter().map(|id| LAUNCHES.linked(cx.tx, id)).collect()
}

/// A relay cannot vouch for a process that it no longer knows. Most often its exit is on its way.
pub(super) fn doubt_all_but(cx: &mut Cx, machine: &MachineId, running: &[LaunchId]) -> Result<()> {
    for mut launch in open_on(cx, machine)? {
        if launch.status == ProcessStatus::Running
            && !running.contains(&launch.id)
            && launch.outbox.take().is_some()
        {
            launch.save(cx);
        }
    }
    Ok(())
}

/// A removed machine will never say how its processes ended.
pub(super) fn forget_machine(cx: &mut Cx, machine: &MachineId) -> Result<()> {
    OPEN.within(machine).clear(cx.tx)
}
