//! The [`Core`] itself.

use std::collections::BTreeSet;

use super::reading::{ReadOutcome, Reading};
use super::{connections, running};
use crate::admin::retention::{self, Sweep};
use crate::admin::{deletion, hosting, listener, migrate, restore};
use crate::alerts::sending::{self, Senders};
use crate::calls::{Waits, Wakeup, waits};
use crate::github::polling;
use crate::github::state::Github;
use crate::prelude::*;
use crate::records::{Links, events, machines, members, orders};
use crate::scheduler::agenda;
use crate::scheduler::timers::Timers;
use crate::transfer::driver::{self, Transfers};
use crate::transfer::wsl_paths::Drives;
use crate::work::attendance;
use crate::workers::recorded::{PlanValues, Variables};
use crate::{alerts, landing, pulls};

pub struct Core {
    host: HostState,
}

impl Core {
    /// Makes an empty store ready, or checks and migrates a used one, and starts dialling.
    pub fn open(tx: &mut Tx, now: Time, setup: Setup, out: &mut Vec<Output>) -> Result<Self> {
        let fresh = Identity { format: FORMAT, host: setup.host.clone(), epoch: 1, moves: 0 };
        let stored = IDENTITY.get(tx, Only)?;
        let identity = stored.as_ref().unwrap_or(&fresh);
        if identity.format > FORMAT {
            let message = format!(
                "the store's records are format {}, and this version reads {FORMAT}",
                identity.format
            );
            return Err(Error::new(Code::VersionMismatch, message).next("Upgrade Towline"));
        }
        if identity.host != setup.host {
            let message = format!("the store belongs to {}, but its home to {}", identity.host, setup.host);
            return Err(Error::new(Code::InvalidHome, message));
        }
        let mut host = HostState::new(setup, identity.epoch, identity.moves);
        let mut cx = Cx::new(tx, now, &mut host, out);
        if stored.is_none() {
            IDENTITY.put(cx.tx, Only, &fresh);
            add_own(&mut cx)?;
        }
        if identity.format < FORMAT {
            migrate::from_format(&mut cx, identity.format)?;
            IDENTITY.put(cx.tx, Only, &Identity { format: FORMAT, ..identity.clone() });
        }
        hosting::take_over(&mut cx)?;
        dial_all(&mut cx)?;
        hosting::publish(&mut cx)?;
        listener::reopen(&mut cx)?;
        driver::reopen(&mut cx)?;
        polling::configure(&mut cx)?;
        sending::configure(&mut cx)?;
        if !WATCHED_PULLS.whole().is_empty(cx.tx)? || !LINKED_PULLS.whole().is_empty(cx.tx)? {
            cx.memory_mut::<Timers>().pulls = Some(now);
        }
        attendance::begin(&mut cx)?;
        cx.keep();
        Ok(Self { host })
    }

    /// Gives a core that has just opened what [`Core::changed_plan_values`] last gave.
    pub fn restore_plan_values(&mut self, values: PlanValues) {
        // Those of tasks that no longer need them go once the tasks are looked at.
        self.host.effects.tasks.extend(values.keys().cloned());
        *self.host.memory.get_mut() = Variables::from_plans(values);
    }

    /// What to keep beside the store, if that has changed since the last call.
    pub fn changed_plan_values(&mut self) -> Option<&PlanValues> {
        self.host.memory.get_mut::<Variables>().take_change()
    }

    /// From now on, a listing that needs more than `bytes` waits for its driver, who must call [`Core::take_readings`].
    pub fn limit_reads(&mut self, bytes: usize) {
        self.host.read_allowance = Some(bytes);
    }

    /// Due after each commit, with a snapshot of it for each.
    pub fn take_readings(&mut self, now: Time) -> Vec<Reading> {
        Reading::take_all(&mut self.host, now, running::parse_and_step)
    }

    /// As [`Core::handle`].
    pub fn finish_reading(&mut self, tx: &mut Tx, now: Time, read: ReadOutcome, out: &mut Vec<Output>) {
        let cx = &mut Cx::new(tx, now, &mut self.host, out);
        if let Err(error) = running::finish_reading(cx, read).and_then(|()| follow_through(cx)) {
            cx.tx.fail("a record", error);
        }
        cx.finish();
    }

    /// If the group then fails to commit, this core is ahead of its store and must be dropped.
    pub fn handle(&mut self, tx: &mut Tx, now: Time, input: Input, out: &mut Vec<Output>) {
        let cx = &mut Cx::new(tx, now, &mut self.host, out);
        let earlier = alerts::watching::mark(cx);
        let handled = match input {
            Input::Linked { link, machine, hello } => connections::welcome(cx, link, &machine, &hello),
            Input::Up { link, message } => connections::receive(cx, link, message),
            Input::Unlinked { link } => connections::close(cx, link),
            Input::RoundTrip { link, time } => {
                cx.memory_mut::<Links>().timed(link, time);
                Ok(())
            }
            Input::Dialling { machine, state, error } => {
                cx.memory_mut::<Links>().dialling(machine, state, error);
                cx.changed(ANYTHING);
                Ok(())
            }
            Input::Drives { machine, folder } => {
                cx.memory_mut::<Drives>().0.insert(machine, folder);
                Ok(())
            }
            Input::Note { ticket, note } => {
                waits::note(cx, ticket, &note);
                Ok(())
            }
            Input::Dialled { ticket, result } => running::resume(cx, ticket, Wakeup::Dialled(result)),
            Input::Configured(config) => {
                cx.host.config_error = config.map(|config| cx.host.config = config).err();
                polling::configure(cx).and_then(|()| sending::configure(cx))
            }
            Input::ClockSetBack(by) => {
                cx.memory_mut::<Waits>().set_back(by);
                cx.memory_mut::<Github>().set_back(by);
                cx.memory_mut::<Timers>().set_back(by);
                cx.memory_mut::<Senders>().set_back(by);
                cx.memory_mut::<pulls::polling::Polls>().set_back(by);
                Ok(())
            }
            Input::Listener(input) => listener::receive(cx, input),
            Input::JobDone { ticket, result } => running::resume(cx, ticket, Wakeup::JobDone(result)),
            Input::Upkeep => retention::upkeep(cx),
            Input::Notified { id, outcome } => sending::receive(cx, &id, outcome),
            Input::Github(finding) => polling::receive(cx, finding),
            Input::Tick => {
                cx.host.memory.get_mut::<Timers>().tick(now, &mut cx.host.effects);
                let due = cx.memory::<Waits>().due(now);
                let resumed = due
                    .into_iter()
                    .try_for_each(|ticket| running::resume(cx, ticket, Wakeup::TimedOut))
                    .and_then(|()| polling::tick(cx))
                    .and_then(|()| pulls::polling::tick(cx));
                resumed.and_then(|()| sending::tick(cx)).and_then(|()| retention::step(cx))
            }
        };
        // Refusals are answered where they arise. Only a failing store gets here, and the
        // transaction already holds that.
        let followed = handled.and_then(|()| follow_through(cx));
        if let Err(error) = followed.and_then(|()| alerts::watching::queue_news(cx, earlier?)) {
            cx.tx.fail("a record", error);
        }
        cx.finish();
    }

    /// When to give [`Input::Tick`].
    pub fn deadline(&self) -> Option<Time> {
        let HostState { memory, effects, .. } = &self.host;
        let is_due = memory.get::<Option<Sweep>>().is_some()
            || !effects.changed_machines.is_empty()
            || !effects.base_transfers.is_empty();
        let of_calls = [memory.get::<Waits>().deadline(), memory.get::<Transfers>().deadline()];
        let others = [
            memory.get::<Github>().deadline(),
            memory.get::<Timers>().deadline(),
            memory.get::<Senders>().deadline(),
        ];
        of_calls.into_iter().chain(others).flatten().chain(is_due.then(Time::default)).min()
    }
}

/// All that an input sets off, in the same commit.
fn follow_through(cx: &mut Cx) -> Result<()> {
    loop {
        if !cx.host.effects.changed_machines.is_empty() {
            hosting::publish(cx)?;
        }
        while let Some(machine) = cx.host.effects.removed_machines.pop_first() {
            if MACHINES.get(cx.tx, &machine)?.is_none() {
                cx.memory_mut::<Links>().dialling.remove(&machine);
                connections::hang_up(cx, &machine)?;
            }
        }
        // Before any wait is woken, so that none takes a task for done whose review is about to start.
        landing::driver::drive(cx)?;
        running::wake(cx)?;
        while driver::drive(cx)? {
            running::wake(cx)?;
        }
        // Before the agenda, so that no run counts as finished while a landing of it is due.
        if !landing::driver::drive(cx)? && !agenda::catch_up(cx)? {
            return Ok(());
        }
    }
}

/// How a store has come to lack commits that were acknowledged.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// It was filled from a backup, in a new home.
    Backup,
    /// Its database went back by itself. The host's home and its standbys are as they were.
    Rollback,
}

/// Makes such a store fit to serve.
pub fn begin_epoch(tx: &mut Tx, now: Time, setup: Setup, by: Name, loss: Loss) -> Result<RestoreReply> {
    let mut never_sent = Vec::new();
    let mut core = Core::open(tx, now, setup, &mut never_sent)?;
    let cx = &mut Cx::new(tx, now, &mut core.host, &mut never_sent);
    // From the clock, so that a second restore of one backup outranks the first.
    let mut identity = IDENTITY.linked(cx.tx, Only)?;
    (identity.epoch, identity.moves) = (now.millis().max(identity.epoch + 1), 0);
    IDENTITY.put(cx.tx, Only, &identity);
    members::void_invitations(cx, |_| true)?;

    for standby in hosting::record(cx)?.standbys.iter().filter(|_| loss == Loss::Backup) {
        hosting::forget(cx, standby)?;
    }

    let mut reply = RestoreReply { epoch: identity.epoch, ..RestoreReply::default() };
    for machine in machines::all(cx)? {
        for order in orders::hold(cx, &machine.id, identity.epoch)? {
            reply.held_orders += 1;
            restore::take_back(cx, order)?;
        }
        if machine.id == cx.host.setup.machine {
            if loss == Loss::Backup {
                OUTBOX_MARKS.within(&machine.id).clear(cx.tx)?;
            }
            let fresh = ActorRecord::new(Actor::Name(by.clone()), &machine, now);
            let mut actor = ACTORS.get(cx.tx, &fresh.id)?.unwrap_or(fresh);
            actor.save(cx)?;
            RESTORE.put(cx.tx, Only, &Restore { at: now, by: actor.id });
            events::of_machine(cx, &machine, EventKind::HostRestored, json!({"epoch": identity.epoch}))?;
        } else {
            reply.machines.push(machine.name);
        }
    }
    for id in MEMBERS_BY_AGE.whole().all(cx.tx)? {
        reply.members_to_confirm.push(members::linked(cx, &id)?.name);
    }
    Ok(reply)
}

fn add_own(cx: &mut Cx) -> Result<()> {
    let machine = MachineRecord {
        id: cx.host.setup.machine.clone(),
        seq: cx.next_seq()?,
        name: Name::nearest("host"),
        kind: MachineKind::Host,
        member: MemberId::first(),
        trusted: true,
        route: None,
        adding: false,
        joined: None,
        shared_with: BTreeSet::new(),
        max_workers: None,
    };
    machine.save(cx);
    Ok(())
}

fn dial_all(cx: &mut Cx) -> Result<()> {
    for machine in machines::all(cx)? {
        if machine.adding {
            deletion::delete_machine(cx, &machine)?;
        } else if let Some(route) = machine.route.filter(|_| machine.id != cx.host.setup.machine) {
            cx.output(Output::Dial { route, dial_caller: None });
        }
    }
    Ok(())
}
