//! Every rule of the host, with no I/O and no clock: [`Core`] takes an [`Input`], a transaction
//! and the time, and gives [`Output`]s.
//!
//! A call goes from `links` to `calls`, which has `caller` resolve who is calling and then runs the
//! verb's rule from `verbs`. Rules ask `access` what the caller may do, and change the record
//! through the rooms that keep its invariants: `tasks`, `dispatches`, `mail` and `launches`.

mod access;
mod actors;
mod agents;
mod approvals;
mod brief;
mod caller;
mod calls;
mod custody;
mod deliveries;
mod dispatches;
mod distro;
mod door;
mod environments;
mod epochs;
mod events;
mod github;
mod hearing;
mod hints;
mod io;
mod launches;
mod layout;
mod leases;
mod links;
mod loops;
mod machines;
mod mail;
mod members;
mod orders;
mod passage;
mod placing;
mod plans;
mod proofs;
mod questions;
mod receipts;
mod recipients;
mod repair;
mod reports;
mod repos;
mod retention;
mod rounds;
mod rule;
mod runs;
mod schedule;
mod scope;
mod slots;
mod stalls;
mod starting;
mod table;
mod tasks;
mod travel;
mod turns;
mod tx;
mod verbs;
mod verify;
mod waits;
mod warnings;

pub use door::{Bound, DoorInput, DoorOutput, Visit};
pub use epochs::begin_epoch;
pub use github::{Errand, Failure, Finding, Issue, Kind, Poll, Polled, Post, Remark, Subject};
pub use io::{Attendance, Chore, Input, LinkId, Output, Route, Setup, Ticket, Transport};
pub use repair::repair;
pub use schedule::PlanValues;
pub use tx::Tx;
pub use verify::verify;

use serde::{Deserialize, Serialize};
use towline_proto::{Code, Error, HostId, Result, Time};

use self::rule::News;
use self::scope::{Cx, Live};
use self::table::Table;

/// What a store says about itself.
#[derive(Serialize, Deserialize)]
struct Identity {
    /// Of the records and their keys.
    format: u32,
    host: HostId,
    epoch: u64,
}

const FORMAT: u32 = 1;
/// The record that holds the epoch. A writer commits only while it is unchanged.
pub const FENCE_KEY: &str = "identity/";
const IDENTITY: Table<Identity> = Table::new("identity");

pub struct Core {
    live: Live,
}

impl Core {
    /// Makes an empty store ready, or checks and migrates a used one, and starts dialling.
    pub fn open(tx: &mut Tx, now: Time, setup: Setup, out: &mut Vec<Output>) -> Result<Self> {
        let fresh = Identity { format: FORMAT, host: setup.host.clone(), epoch: 1 };
        let stored = IDENTITY.get(tx, "")?;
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
        let mut live = Live::new(setup, identity.epoch);
        let mut cx = Cx::new(tx, now, &mut live, out);
        if stored.is_none() {
            IDENTITY.put(cx.tx, "", &fresh);
            machines::add_own(&mut cx)?;
        }
        machines::dial_all(&mut cx)?;
        door::reopen(&mut cx)?;
        travel::reopen(&mut cx)?;
        github::configure(&mut cx)?;
        custody::begin(&mut cx)?;
        cx.keep();
        Ok(Self { live })
    }

    /// Gives a core that has just opened what [`Core::changed_plan_values`] last gave.
    pub fn restore_plan_values(&mut self, values: PlanValues) {
        self.live.agenda.restore_values(values);
    }

    /// What to keep beside the store, if that has changed since the last call.
    pub fn changed_plan_values(&mut self) -> Option<&PlanValues> {
        self.live.agenda.values.take_change()
    }

    /// If the group then fails to commit, this core is ahead of its store and must be dropped.
    pub fn handle(&mut self, tx: &mut Tx, now: Time, input: Input, out: &mut Vec<Output>) {
        let cx = &mut Cx::new(tx, now, &mut self.live, out);
        let handled = match input {
            Input::Linked { link, machine, hello } => links::welcome(cx, link, &machine, &hello),
            Input::Up { link, message } => links::receive(cx, link, message),
            Input::Unlinked { link } => links::close(cx, link),
            Input::RoundTrip { link, time } => {
                cx.live.links.timed(link, time);
                Ok(())
            }
            Input::Dialling { machine, state, error } => {
                cx.live.links.dialling(machine, state, error);
                cx.changed(scope::ANYTHING);
                Ok(())
            }
            Input::Drives { machine, folder } => {
                cx.live.drives.insert(machine, folder);
                Ok(())
            }
            Input::Note { ticket, note } => {
                calls::note(cx, ticket, &note);
                Ok(())
            }
            Input::Dialled { ticket, result } => calls::resume(cx, ticket, News::Dialled(result)),
            Input::Configured(config) => {
                cx.live.config_error = config.map(|config| cx.live.config = config).err();
                github::configure(cx)
            }
            Input::ClockSetBack(by) => {
                cx.live.waits.set_back(by);
                cx.live.github.set_back(by);
                cx.live.agenda.set_back(by);
                Ok(())
            }
            Input::Door(input) => door::hear(cx, input),
            Input::Chored { ticket, result } => calls::resume(cx, ticket, News::Chored(result)),
            Input::Upkeep => retention::upkeep(cx),
            Input::Github(finding) => github::hear(cx, finding),
            Input::Tick => {
                cx.live.agenda.tick(now);
                let due = cx.live.waits.due(now);
                let resumed = due
                    .into_iter()
                    .try_for_each(|ticket| calls::resume(cx, ticket, News::TimedOut))
                    .and_then(|()| github::tick(cx));
                resumed.and_then(|()| retention::step(cx))
            }
        };
        // Refusals are answered where they arise. Only a failing store gets here, and the
        // transaction already holds that.
        if let Err(error) = handled.and_then(|()| follow_through(cx)) {
            cx.tx.fail("a record", error);
        }
        cx.finish();
    }

    /// When to give [`Input::Tick`].
    pub fn deadline(&self) -> Option<Time> {
        let sweep = self.live.sweep.as_ref().map(|_| Time::default());
        let Live { waits, github, traffic, agenda, .. } = &self.live;
        [sweep, waits.deadline(), github.deadline(), traffic.deadline(), agenda.deadline()]
            .into_iter()
            .flatten()
            .min()
    }
}

/// All that an input sets off, in the same commit.
fn follow_through(cx: &mut Cx) -> Result<()> {
    loop {
        calls::wake(cx)?;
        travel::drive(cx)?;
        if !schedule::catch_up(cx)? {
            return Ok(());
        }
    }
}
