//! Pausing a launch and letting it go on: at the host's word, for a budget, and for a provider's quota.
//!
//! An agent is paused between its turns. Any other process is suspended, with all that it has started.

use std::fs::File;
use std::sync::PoisonError;
use std::thread;
use std::time::SystemTime;

use towline_proto::Time;
use towline_proto::budget::Pause;
use towline_proto::work::{Control, Event};

use super::state::{Held, Keeper};
use crate::agents::pauses::Pauses;
use crate::prelude::*;
use crate::process::log::Writer;

/// Between one agent's return from a spent quota and the next one's on this machine.
const SPACING: Duration = Duration::from_secs(2);
/// A steady clock stands still while the machine sleeps, so the time of a reset is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

impl Held {
    fn pauses(&mut self) -> &mut Pauses {
        match self.turns().is_some() {
            true => &mut self.turns().expect("it has just been found").pauses,
            false => &mut self.plain.pauses,
        }
    }

    fn is_at_work(&mut self) -> bool {
        let is_running = self.plain.suspended.is_none();
        !self.ended && self.turns().map_or(is_running, |turns| turns.is_at_work())
    }
}

impl Keeper {
    pub(super) fn control(self: &Arc<Self>, held: &mut Held, control: Control) -> std::io::Result<()> {
        // A plain command has no events until it needs them.
        if held.logs.events.is_none() {
            held.logs.events = Some(Writer::create(self.folder.events())?);
        }
        self.keep_watch();
        self.count_time(held);
        match (held.turns(), control) {
            (Some(turns), _) => turns.control(control),
            (None, Control::Interrupt { goes_on }) => held.plain.pauses.is_interrupted = !goes_on,
            (None, Control::Resume) => held.plain.pauses.is_interrupted = false,
            (None, Control::Budget(budget)) => held.plain.pauses.budget = budget,
        }
        self.tell_time(held);
        self.follow_pauses(held);
        if matches!(control, Control::Interrupt { .. }) && held.turns().is_none() {
            held.logs.tell(&[Event::Interrupted { launch: self.folder.launch() }]);
        }
        self.changed.notify_all();
        Ok(())
    }

    /// Starts the threads that a launch with events needs, once.
    pub(super) fn keep_watch(self: &Arc<Self>) {
        self.watching.call_once(|| {
            let (writer, timer) = (self.clone(), self.clone());
            thread::spawn(move || writer.retry_events());
            thread::spawn(move || timer.keep_time());
        });
    }

    fn follow_pauses(&self, held: &mut Held) {
        if let Some(turns) = held.turns() {
            turns.advance();
            return held.perform(&self.input);
        }
        let (plain, is_ending) = (&mut held.plain, held.stopping || held.ended);
        let pause = plain.pauses.current();
        if is_ending || !plain.pauses.take_news() {
            return;
        }
        match (pause, plain.suspended.take()) {
            (Some(_), suspended) => plain.suspended = suspended.or_else(|| Some(self.tree().suspend())),
            (None, suspended) => self.tree().resume(&suspended.unwrap_or_default()),
        }
        held.logs.tell(&[Event::Paused { launch: self.folder.launch(), pause }]);
    }

    /// Brings the time at work up to date, and tells it if the launch has just come to rest.
    pub(super) fn count_time(&self, held: &mut Held) {
        let is_at_work = held.is_at_work();
        let (time_ms, has_stopped) = held.stopwatch.set(is_at_work);
        held.pauses().spent.time_ms = time_ms;
        if has_stopped {
            self.tell_time(held);
        }
    }

    fn tell_time(&self, held: &mut Held) {
        let Pauses { budget, spent, .. } = *held.pauses();
        if budget.limits.max_time_ms.is_some() {
            held.logs.tell(&[Event::Worked { launch: self.folder.launch(), time_ms: spent.time_ms }]);
            self.changed.notify_all();
        }
    }

    /// Sleeps until a limit on time is reached or a quota is reset, and acts on that.
    fn keep_time(&self) {
        let mut held = self.held();
        while !held.ended {
            let before = held.pauses().current();
            self.count_time(&mut held);
            if held.pauses().current() != before {
                self.tell_time(&mut held);
                self.follow_pauses(&mut held);
                self.changed.notify_all();
                continue;
            }
            let Pauses { budget, spent, limit, .. } = *held.pauses();
            let left = budget.limits.max_time_ms.map(|most| most.saturating_sub(spent.time_ms));
            let left = left.filter(|left| *left > 0 && held.is_at_work()).map(Duration::from_millis);
            let reset = match limit {
                Some(Pause::Limited { retry_at, .. }) => Some(retry_at.since(Time::from(SystemTime::now()))),
                _ => None,
            };
            held = match left.into_iter().chain(reset.map(|it| it.min(LONGEST_SLEEP))).min() {
                Some(Duration::ZERO) => {
                    drop(held);
                    self.retry_in_turn();
                    self.held()
                }
                Some(sleep) => {
                    self.changed.wait_timeout(held, sleep).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(held).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    /// The keepers of a machine take turns by a lock, and so need no relay or host for that.
    fn retry_in_turn(&self) {
        let turn = File::create(self.folder.retry_lock()).and_then(|file| file.lock().map(|()| file));
        let mut held = self.held();
        // It may have been resumed meanwhile.
        let Some(turns) = held.turns().filter(|turns| turns.pauses.limit.is_some()) else { return };
        turns.retry();
        held.perform(&self.input);
        self.count_time(&mut held);
        self.changed.notify_all();
        drop(held);
        turn.into_iter().for_each(|_turn| thread::sleep(SPACING));
    }
}
