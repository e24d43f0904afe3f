//! A relay's side of the way up: the outbox, and the calls that go round it.
//!
//! Nothing here touches a socket, a disk or a clock. After any `handle_*`, carry out what
//! [`Uplink::poll_disk`], [`Uplink::poll_transmit`] and [`Uplink::poll_response`] give, and call
//! [`Uplink::handle_timeout`] at [`Uplink::poll_timeout`].

mod outbox;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::local::{Outage, Response};
use super::{Envelope, Item, Note, Outcome, Up};
use crate::codec::{self, Json};
use crate::work::Event;
use crate::{Code, Error, Time, limits};
use outbox::Outbox;
pub use outbox::Record;

const DISK_RETRY: Duration = Duration::from_secs(1);
/// What a frame or a record adds to a call.
const WRAPPING: usize = 64;

/// Whoever waits for a response. Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallerId(pub u64);

/// Work for the disk, one at a time, answered by [`Uplink::handle_disk`].
#[derive(Clone, Debug, PartialEq)]
pub enum DiskJob {
    Append {
        records: Vec<Record>,
        sync: bool,
    },
    /// Replaces the whole file in one step, by its own entries in `kept` and then `records`, and syncs it.
    Replace {
        kept: Range<u64>,
        records: Vec<Record>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum DiskFault {
    /// The file is as it was before the job.
    Unwritten(String),
    /// Nothing is known of what was written since the last sync.
    Unsynced(String),
}

enum Link {
    /// With the host's reason, if it gave one.
    Down(Option<Error>),
    Up,
    Silent,
}

/// Somebody who waits on an entry.
struct Waiter {
    caller: CallerId,
    /// Until then it waits for the host; from then on, with none, for the disk.
    deadline: Option<Time>,
    /// Set if it can be told that the outcome is unknown. Others wait until their entry is safe.
    request_id: Option<String>,
}

/// A call outside the outbox that has not been sent.
struct Unsent {
    caller: CallerId,
    envelope: Box<Envelope>,
    /// The last entry that it must not overtake.
    behind: u64,
    /// How long it waits for a link.
    held_until: Option<Time>,
}

/// The job that the disk is doing.
struct Job {
    through: u64,
    mark: u64,
    sync: bool,
    /// Only saves space, so its failure refuses nobody.
    optional: bool,
}

pub struct Uplink {
    outbox: Outbox,
    /// Numbers above this one are this incarnation's.
    first: u64,
    link: Link,
    patience: Duration,
    limit: u64,
    waiters: BTreeMap<u64, Waiter>,
    unsent: VecDeque<Unsent>,
    /// The request ids of calls that await their reply.
    sent: BTreeMap<CallerId, String>,
    /// Messages about those calls.
    asides: VecDeque<Up>,
    responses: VecDeque<(CallerId, Response)>,
    job: Option<Job>,
    disk_rests_until: Option<Time>,
    /// After a failed sync the file may have a hole, so only a new one can be trusted.
    damaged: bool,
}

impl Uplink {
    /// `records` are on disk, and so is `incarnation`, which is above any used before: an entry
    /// lost in a crash never has its number used again. A call that the host has not answered
    /// within `patience` is answered as queued.
    pub fn new(now: Time, incarnation: u32, records: Vec<Record>, patience: Duration) -> Self {
        Self {
            outbox: Outbox::recover(now, incarnation, records),
            first: u64::from(incarnation) << 32,
            link: Link::Down(None),
            patience,
            limit: limits::OUTBOX,
            waiters: BTreeMap::new(),
            unsent: VecDeque::new(),
            sent: BTreeMap::new(),
            asides: VecDeque::new(),
            responses: VecDeque::new(),
            job: None,
            disk_rests_until: None,
            damaged: false,
        }
    }

    /// Linked, and not silent.
    pub fn is_up(&self) -> bool {
        matches!(self.link, Link::Up)
    }

    /// The calls that the host has not settled, oldest first.
    pub fn queued(&self) -> impl Iterator<Item = &Envelope> {
        self.outbox.unsettled().filter_map(outbox::Entry::call)
    }

    /// Those of them that an earlier incarnation took, and so are on disk.
    pub fn recovered(&self) -> impl Iterator<Item = &Envelope> {
        self.outbox.unsettled().take_while(|entry| entry.seq <= self.first).filter_map(outbox::Entry::call)
    }

    pub fn handle_call(&mut self, now: Time, caller: CallerId, envelope: Box<Envelope>, outage: Outage) {
        let room = if outage == Outage::Queue { self.limit } else { u64::MAX };
        if let Err(refusal) = self.admit(&envelope, room) {
            return self.refuse(caller, &refusal);
        }
        let held_until = match outage {
            Outage::Queue => {
                let deadline = self.is_up().then(|| now + self.patience);
                let request_id = Some(envelope.request_id.clone());
                let seq = self.outbox.push(now, Item::Call(envelope), true);
                self.waiters.insert(seq, Waiter { caller, deadline, request_id });
                return;
            }
            Outage::Fail => None,
            Outage::Hold { ms } => Some(now + Duration::from_millis(ms)),
        };
        self.unsent.push_back(Unsent { caller, envelope, behind: self.outbox.last, held_until });
        self.fail_unsent(now);
    }

    /// A call whose sender was told elsewhere that it is queued, and so gets room beyond the limit.
    /// `caller` hears [`Response::Queued`] once it is safe here.
    pub fn handle_promised_call(&mut self, now: Time, caller: CallerId, envelope: Box<Envelope>) {
        match self.admit(&envelope, 2 * self.limit) {
            Ok(()) => self.keep(now, caller, Item::Call(envelope)),
            Err(refusal) => self.refuse(caller, &refusal),
        }
    }

    /// Never refused. `caller` hears [`Response::Queued`] once the disk or the host has it.
    pub fn handle_event(&mut self, now: Time, caller: CallerId, event: &Event) {
        self.keep(now, caller, Item::Event(Json::new(event)));
    }

    pub fn handle_typed(&mut self, caller: CallerId, text: String) {
        if self.sent.contains_key(&caller) {
            self.asides.push_back(Up::Typed { id: caller.0, text });
        }
    }

    /// The caller has gone. An entry of its stays.
    pub fn handle_hangup(&mut self, caller: CallerId) {
        self.waiters.retain(|_, waiter| waiter.caller != caller);
        self.unsent.retain(|call| call.caller != caller);
        if self.sent.remove(&caller).is_some() {
            self.asides.push_back(Up::Cancel { id: caller.0 });
        }
    }

    /// Whether a host at this mark has forgotten entries that only the file still has.
    pub fn needs_file(&self, outbox_mark: u64) -> bool {
        self.outbox.keeps_any_after(outbox_mark)
    }

    /// The host has welcomed a new link. Any older one has been through [`Uplink::handle_unlinked`].
    /// `file` may be empty unless [`Uplink::needs_file`].
    pub fn handle_linked(&mut self, outbox_mark: u64, file: Vec<Record>) {
        self.link = Link::Up;
        self.outbox.rewind(outbox_mark, file);
    }

    /// `refusal` is the host's reason for not taking a link, which callers get in place of `link_down`.
    pub fn handle_unlinked(&mut self, now: Time, refusal: Option<Error>) {
        self.asides.clear();
        for (caller, request_id) in std::mem::take(&mut self.sent) {
            self.refuse(caller, &Error::unknown("the link to the host was lost", &request_id));
        }
        self.lose_touch(now, Link::Down(refusal));
    }

    /// Why the link is down, if that is known.
    pub fn refusal(&self) -> Option<&Error> {
        if let Link::Down(refusal) = &self.link { refusal.as_ref() } else { None }
    }

    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// No link will follow the last, so nothing is held for one.
    pub fn handle_closing(&mut self) {
        self.fail_unsent(Time::from_millis(u64::MAX));
    }

    pub fn handle_silence(&mut self, now: Time) {
        if self.is_up() {
            self.lose_touch(now, Link::Silent);
        }
    }

    pub fn handle_recovery(&mut self) {
        if matches!(self.link, Link::Silent) {
            self.link = Link::Up;
        }
    }

    pub fn handle_settled(&mut self, now: Time, seq: u64, outcome: Option<Outcome>) {
        if !self.outbox.settle(now, seq) {
            return;
        }
        let waiter = self.waiters.remove(&seq);
        let heard = waiter.as_ref().is_some_and(|waiter| waiter.request_id.is_some());
        if matches!(outcome, Some(Err(_))) && !heard {
            self.outbox.push(now, Item::Event(Json::new(&Event::Unheard { seq })), false);
        }
        if let Some(waiter) = waiter {
            let response = outcome.filter(|_| heard).map_or(Response::Queued, Response::Done);
            self.responses.push_back((waiter.caller, response));
        }
    }

    pub fn handle_reply(&mut self, id: u64, outcome: Outcome) {
        if self.sent.remove(&CallerId(id)).is_some() {
            self.responses.push_back((CallerId(id), Response::Done(outcome)));
        }
    }

    pub fn handle_note(&mut self, id: u64, note: Json<Note>) {
        if self.sent.contains_key(&CallerId(id)) {
            self.responses.push_back((CallerId(id), Response::Note(note)));
        }
    }

    pub fn handle_disk(&mut self, now: Time, result: Result<(), DiskFault>) {
        let Some(job) = self.job.take() else { return };
        let fault = match result {
            Ok(()) => {
                (self.outbox.released, self.outbox.written) = (job.through, job.through);
                self.outbox.written_mark = job.mark;
                if job.sync {
                    self.outbox.synced = job.through;
                }
                (self.damaged, self.disk_rests_until) = (false, None);
                return self.answer_synced();
            }
            Err(DiskFault::Unwritten(_)) if job.optional => return,
            Err(DiskFault::Unwritten(cause)) => {
                self.turn_away(job.through, &cause);
                cause
            }
            Err(DiskFault::Unsynced(cause)) => {
                self.damaged = true;
                cause
            }
        };
        self.outbox.released = job.through;
        self.disk_rests_until = Some(now + DISK_RETRY);
        let stuck = |_: &u64, waiter: &mut Waiter| waiter.deadline.is_none() && waiter.request_id.is_some();
        for (_, waiter) in self.waiters.extract_if(..=job.through, stuck).collect::<Vec<_>>() {
            let cause = format!("the outbox cannot be saved: {fault}");
            self.refuse(waiter.caller, &Error::unknown(cause, &waiter.request_id.unwrap_or_default()));
        }
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.disk_rests_until.take_if(|until| *until <= now);
        for waiter in self.waiters.values_mut() {
            waiter.deadline.take_if(|deadline| *deadline <= now);
        }
        self.answer_synced();
        self.fail_unsent(now);
    }

    /// Now and then, so that a quiet relay too drops from its file what it no longer keeps.
    pub fn handle_upkeep(&mut self, now: Time) {
        self.outbox.drop_expired(now);
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        let held = self.unsent.iter().filter(|_| !self.is_up()).filter_map(|call| call.held_until);
        let waiting = self.waiters.values().filter_map(|waiter| waiter.deadline);
        held.chain(waiting).chain(self.disk_rests_until).min()
    }

    pub fn poll_disk(&mut self) -> Option<DiskJob> {
        let outbox = &mut self.outbox;
        let resting = self.disk_rests_until.is_some() && outbox.released == outbox.last;
        let sync = self.waiters.range(outbox.synced + 1..).any(|(_, waiter)| waiter.deadline.is_none());
        let behind =
            outbox.written < outbox.last || outbox.written_mark != outbox.mark || outbox.holds_expired;
        if self.job.is_some() || resting || !(sync || behind || self.damaged) {
            return None;
        }
        let replace = self.damaged || outbox.is_worth_rewriting();
        let optional = replace && !self.damaged;
        self.job = Some(Job { through: outbox.last, mark: outbox.mark, sync: sync || replace, optional });
        Some(match replace {
            true => {
                let (kept, records) = outbox.rewrite();
                DiskJob::Replace { kept, records }
            }
            false => DiskJob::Append { records: outbox.unwritten_records(), sync },
        })
    }

    pub fn poll_transmit(&mut self) -> Option<Up> {
        if matches!(self.link, Link::Down(_)) {
            return None;
        }
        if let Some(aside) = self.asides.pop_front() {
            return Some(aside);
        }
        let is_up = self.is_up();
        if let Some(call) = self.unsent.pop_front_if(|call| is_up && self.outbox.is_sent_through(call.behind))
        {
            self.sent.insert(call.caller, call.envelope.request_id.clone());
            return Some(Up::Call { id: call.caller.0, envelope: call.envelope });
        }
        self.outbox.send_next().map(|entry| Up::Entry { seq: entry.seq, item: entry.item.clone() })
    }

    /// Each caller gets one response that is not a note, unless it hangs up first.
    pub fn poll_response(&mut self) -> Option<(CallerId, Response)> {
        self.responses.pop_front()
    }

    fn admit(&self, envelope: &Envelope, room: u64) -> Result<(), Error> {
        let size = codec::size(envelope)? + WRAPPING;
        codec::body_length((size as u32).to_be_bytes(), limits::FRAME)?;
        if self.outbox.bytes() + size as u64 <= room {
            return Ok(());
        }
        let limit = limits::spelled(self.limit as usize);
        Err(Error::new(Code::OutboxFull, format!("the outbox has reached its limit of {limit}"))
            .next("Send it again once the host is back and has taken what is queued"))
    }

    fn keep(&mut self, now: Time, caller: CallerId, item: Item) {
        let seq = self.outbox.push(now, item, false);
        self.waiters.insert(seq, Waiter { caller, deadline: None, request_id: None });
    }

    fn refuse(&mut self, caller: CallerId, refusal: &Error) {
        self.responses.push_back((caller, Response::Done(Err(Json::new(refusal)))));
    }

    fn lose_touch(&mut self, now: Time, link: Link) {
        self.link = link;
        self.waiters.values_mut().for_each(|waiter| waiter.deadline = None);
        self.answer_synced();
        self.fail_unsent(now);
    }

    fn answer_synced(&mut self) {
        let safe = self.waiters.extract_if(..=self.outbox.synced, |_, waiter| waiter.deadline.is_none());
        self.responses.extend(safe.map(|(_, waiter)| (waiter.caller, Response::Queued)));
    }

    /// Refuses the calls that have no link and may wait no longer.
    fn fail_unsent(&mut self, now: Time) {
        let refusal = match &self.link {
            Link::Up => return,
            Link::Down(Some(refusal)) => refusal.clone(),
            _ => Error::new(Code::LinkDown, "the link to the host is down; the call was not sent")
                .next("Try again when the host is back; it reconnects by itself"),
        };
        for call in std::mem::take(&mut self.unsent) {
            match call.held_until {
                Some(until) if until > now => self.unsent.push_back(call),
                _ => self.refuse(call.caller, &refusal),
            }
        }
    }

    /// Calls that the disk would not take go round the outbox if there is a link, and are refused if not.
    fn turn_away(&mut self, through: u64, cause: &str) {
        for entry in self.outbox.withdraw(through) {
            let (Some(Waiter { caller, .. }), Item::Call(envelope)) =
                (self.waiters.remove(&entry.seq), entry.item)
            else {
                continue;
            };
            if self.is_up() {
                let place = self.unsent.partition_point(|call| call.behind < entry.seq);
                self.unsent.insert(place, Unsent { caller, envelope, behind: entry.seq, held_until: None });
            } else {
                let refusal = Error::new(Code::OutboxFull, format!("the call cannot be queued: {cause}"));
                self.refuse(caller, &refusal.next("Free some space on this machine and send it again"));
            }
        }
    }
}
