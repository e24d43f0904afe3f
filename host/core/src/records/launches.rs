//! Processes, as far as the host knows of them. Only evidence ends one.

use towline_proto::work::{Control, Launch, Order};

use super::links::{self, Links};
use super::orders;
use crate::prelude::*;

impl LaunchRecord {
    /// Records a launch that is about to be ordered.
    pub(crate) fn begin(
        cx: &mut Cx,
        actor: &ActorRecord,
        &Launch { ref id, mode, budget, .. }: &Launch,
        new_worktree: Option<LaunchWorktree>,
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
            idle_turn: None,
            control: LaunchControl { budget: budget.unwrap_or_default(), ..LaunchControl::default() },
            refused_offers: 0,
            gives_way_to: None,
            new_worktree,
            warnings: Vec::new(),
            ended_at: None,
            is_freed: false,
        };
        record.save(cx);
        OPEN_LAUNCHES.put(cx.tx, In(&actor.machine, id), id);
    }

    pub(crate) fn liveness(&self, cx: &Cx) -> Liveness {
        let outbox = cx.memory::<Links>().outbox(&self.machine);
        match self.status {
            ProcessStatus::Exited => Liveness::Exited,
            ProcessStatus::Running if outbox.is_some() && outbox == self.outbox.as_deref() => Liveness::Live,
            _ => Liveness::Unverifiable,
        }
    }

    pub(crate) fn activity(&self, cx: &Cx) -> Activity {
        match self.liveness(cx) {
            Liveness::Live if !self.prompts.is_empty() => Activity::Blocked,
            Liveness::Live if let Some(pause) = self.pause() => {
                if pause.is_limit() {
                    Activity::Limited
                } else {
                    Activity::Paused
                }
            }
            Liveness::Live => self.activity,
            Liveness::Exited => Activity::Done,
            Liveness::Unverifiable => Activity::Unknown,
        }
    }

    pub(crate) fn save(&self, cx: &mut Cx) {
        LAUNCHES.put(cx.tx, &self.id, self);
        if self.has_ended() {
            OPEN_LAUNCHES.delete(cx.tx, In(&self.machine, &self.id));
            cx.changed(&self.machine);
        }
        cx.changed(&self.id);
    }

    /// Has its machine end it, now or when it is back. One that has ended may have left children.
    pub(crate) fn stop(&mut self, cx: &mut Cx) -> Result<()> {
        if self.gives_way_to.take().is_some() {
            self.save(cx);
        }
        if !self.stop_ordered && MACHINES.get(cx.tx, &self.machine)?.is_some() {
            self.stop_ordered = true;
            self.save(cx);
            orders::give(cx, &self.machine, Order::Stop { launch: self.id.clone() })?;
        }
        Ok(())
    }

    /// Its keeper gets it now, or when its machine is back.
    pub(crate) fn control(&self, cx: &mut Cx, control: Control) -> Result<()> {
        self.order(cx, Order::Control { launch: self.id.clone(), control })
    }

    /// For a call that needs [`LaunchRecord::control`] to be obeyed.
    pub(crate) fn require_pausable(&self, cx: &Cx) -> Result<()> {
        if self.status == ProcessStatus::Running && !self.control.can_pause {
            let message = format!("{} was started by an older Towline, which cannot pause it", self.actor);
            return Err(Error::new(Code::VersionMismatch, message).next("Stop it, and start it again"));
        }
        links::require_pausing(cx, &self.machine)
    }

    /// Whether a stop is worth waiting for.
    pub(crate) fn is_stopping(&self, cx: &Cx) -> bool {
        !self.has_ended() && links::is_online(cx, &self.machine)
    }

    /// Deletes an ended launch, here and on its machine.
    pub(crate) fn forget(&self, cx: &mut Cx) -> Result<()> {
        LAUNCHES.delete(cx.tx, &self.id);
        if self.is_freed { Ok(()) } else { self.order(cx, Order::Forget { launch: self.id.clone() }) }
    }

    /// Deletes an ended launch's output and files. How it ended stays known.
    pub(crate) fn free(&mut self, cx: &mut Cx) -> Result<()> {
        if std::mem::replace(&mut self.is_freed, true) {
            return Ok(());
        }
        self.save(cx);
        self.order(cx, Order::Forget { launch: self.id.clone() })
    }

    /// A removed machine takes no more orders.
    fn order(&self, cx: &mut Cx, order: Order) -> Result<()> {
        match MACHINES.get(cx.tx, &self.machine)? {
            Some(machine) => orders::give(cx, &machine.id, order).map(drop),
            None => Ok(()),
        }
    }

    /// Has its machine delete its variables and environment once it has ended.
    pub(crate) fn delete_secrets(&self, cx: &mut Cx) -> Result<()> {
        if self.is_freed { Ok(()) } else { self.order(cx, Order::DeleteSecrets { launch: self.id.clone() }) }
    }
}

pub(crate) fn of(cx: &Cx, actor: &ActorRecord) -> Result<Option<LaunchRecord>> {
    LAUNCHES.find(cx.tx, actor.launch.as_ref())
}

/// The process of a chat or terminal that is to be given input.
pub(crate) fn running(cx: &Cx, actor: &ActorRecord) -> Result<LaunchRecord> {
    let launch = of(cx, actor)?.filter(|launch| !launch.has_ended() && !launch.stop_ordered);
    launch.ok_or_else(|| {
        Error::new(Code::TerminalNotRunning, format!("{} has no running process", actor.address()))
    })
}

pub(crate) fn open_on(cx: &Cx, machine: &MachineId) -> Result<Vec<LaunchRecord>> {
    LAUNCHES.listed(cx.tx, OPEN_LAUNCHES.within(machine))
}
