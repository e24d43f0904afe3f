//! The numbered entries, and how far each has come on its way to the disk and to the host.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::link::{Envelope, Item};
use crate::{Time, codec};

/// Settled entries are kept for a host that is restored from a backup.
const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);
const KEPT_BYTES: u64 = 16 << 20;
/// A file with less than this to gain is not rewritten.
const LITTLE_WASTE: u64 = 4 << 20;
const MARK_BYTES: u64 = 20;
/// Room for more entries than this is given back once a backlog has gone.
const USUAL_OPEN: usize = 256;
/// How much may be sent and not yet settled.
const WINDOW: u64 = 8 << 20;

/// What the outbox's file is made of. Stored as bincode: append variants, and edit nothing else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Entry {
        seq: u64,
        at_ms: u64,
        item: Item,
    },
    /// Entries up to `mark` are settled. The last such record counts.
    Settled {
        mark: u64,
    },
}

impl Record {
    pub fn is_entry_in(&self, numbers: &Range<u64>) -> bool {
        matches!(self, Self::Entry { seq, .. } if numbers.contains(seq))
    }
}

/// A settled entry. Its item is in the file, so that a busy day costs a relay little memory.
struct Kept {
    seq: u64,
    at: Time,
    size: u64,
    /// The item, if the disk did not take it.
    unwritten: Option<Box<Item>>,
}

pub(super) struct Entry {
    pub(super) seq: u64,
    pub(super) item: Item,
    /// It is refused if it cannot be written.
    pub(super) refusable: bool,
    at: Time,
    size: u64,
    settled: bool,
}

impl Entry {
    fn record(&self) -> Record {
        Record::Entry { seq: self.seq, at_ms: self.at.millis(), item: self.item.clone() }
    }

    pub(super) fn call(&self) -> Option<&Envelope> {
        match &self.item {
            Item::Call(envelope) => Some(envelope),
            Item::Event(_) => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    kept: VecDeque<Kept>,
    open: VecDeque<Entry>,
    kept_bytes: u64,
    open_bytes: u64,
    flying_bytes: u64,
    /// What the file holds that is no longer needed.
    waste: u64,
    /// That is to go soon however little it is, since it may be mail that has been deleted.
    pub(super) holds_expired: bool,
    /// When the oldest entry among that waste was settled.
    oldest_dropped: Option<Time>,
    /// The last number given out.
    pub(super) last: u64,
    /// The last entry that the disk has had its turn at. Only those may be sent.
    pub(super) released: u64,
    pub(super) written: u64,
    pub(super) synced: u64,
    /// The last entry sent on this link.
    sent: u64,
    pub(super) mark: u64,
    pub(super) written_mark: u64,
}

impl Outbox {
    /// `records` are on disk.
    pub(super) fn recover(now: Time, incarnation: u32, records: Vec<Record>) -> Self {
        let mut outbox = Self::default();
        for record in records {
            match record {
                Record::Entry { seq, at_ms, item } if seq > outbox.last => {
                    outbox.last = seq - 1;
                    outbox.push(Time::from_millis(at_ms), item, false);
                }
                Record::Entry { .. } => {}
                Record::Settled { mark } => {
                    outbox.written_mark = mark;
                    outbox.waste += MARK_BYTES;
                }
            }
        }
        let mark = outbox.written_mark;
        outbox.open.iter_mut().for_each(|entry| entry.settled = entry.seq <= mark);
        outbox.written = outbox.last;
        outbox.retire(now);
        let last = outbox.last.max(u64::from(incarnation) << 32);
        Self { last, released: last, written: last, synced: last, mark, ..outbox }
    }

    pub(super) fn push(&mut self, at: Time, item: Item, refusable: bool) -> u64 {
        self.last += 1;
        let size = codec::size(&item).unwrap_or_default() as u64;
        self.open_bytes += size;
        self.open.push_back(Entry { seq: self.last, item, refusable, at, size, settled: false });
        self.last
    }

    pub(super) fn bytes(&self) -> u64 {
        self.open_bytes
    }

    pub(super) fn unsettled(&self) -> impl Iterator<Item = &Entry> {
        self.open.iter().filter(|entry| !entry.settled)
    }

    fn index_after(&self, seq: u64) -> usize {
        self.open.partition_point(|entry| entry.seq <= seq)
    }

    pub(super) fn keeps_any_after(&self, seq: u64) -> bool {
        self.kept.back().is_some_and(|kept| kept.seq > seq)
    }

    /// Starts over for a new link, with whatever the host has forgotten.
    pub(super) fn rewind(&mut self, host_mark: u64, file: Vec<Record>) {
        let mut items = BTreeMap::from_iter(file.into_iter().filter_map(|record| match record {
            Record::Entry { seq, item, .. } => Some((seq, item)),
            Record::Settled { .. } => None,
        }));
        while let Some(Kept { seq, at, size, unwritten }) = self.kept.pop_back_if(|kept| kept.seq > host_mark)
        {
            self.kept_bytes -= size;
            if let Some(item) = unwritten.map(|item| *item).or_else(|| items.remove(&seq)) {
                self.open_bytes += size;
                self.open.push_front(Entry { seq, item, refusable: false, at, size, settled: false });
            }
        }
        self.open.iter_mut().for_each(|entry| entry.settled = false);
        self.mark = self.mark.min(host_mark);
        // A host that is ahead has met a later copy of this outbox, whose numbers are spent.
        self.last = self.last.max(host_mark);
        (self.sent, self.flying_bytes) = (0, 0);
    }

    pub(super) fn is_sent_through(&self, seq: u64) -> bool {
        self.open.get(self.index_after(self.sent)).is_none_or(|next| next.seq > seq)
    }

    pub(super) fn send_next(&mut self) -> Option<&Entry> {
        let next = self.open.get(self.index_after(self.sent))?;
        if next.seq > self.released || self.flying_bytes >= WINDOW {
            return None;
        }
        self.sent = next.seq;
        self.flying_bytes += next.size;
        Some(next)
    }

    /// False if no such entry was waiting for it.
    pub(super) fn settle(&mut self, now: Time, seq: u64) -> bool {
        let found = self.open.binary_search_by_key(&seq, |entry| entry.seq).ok();
        let Some(entry) =
            found.map(|at| &mut self.open[at]).filter(|entry| !entry.settled && seq <= self.sent)
        else {
            return false;
        };
        entry.settled = true;
        self.flying_bytes -= entry.size;
        self.retire(now);
        true
    }

    fn retire(&mut self, now: Time) {
        while let Some(Entry { seq, item, at, size, .. }) = self.open.pop_front_if(|entry| entry.settled) {
            self.mark = seq;
            self.open_bytes -= size;
            self.kept_bytes += size;
            // The day counts from now: a backup is older than the host's commit, not than the call.
            let at = if self.sent == 0 { at } else { now };
            let unwritten = (seq > self.written).then(|| Box::new(item));
            self.kept.push_back(Kept { seq, at, size, unwritten });
        }
        if self.open.is_empty() {
            self.open.shrink_to(USUAL_OPEN);
        }
        while let Some(entry) =
            self.kept.pop_front_if(|entry| self.kept_bytes > KEPT_BYTES || now.since(entry.at) > KEPT_FOR)
        {
            self.kept_bytes -= entry.size;
            self.waste += entry.size + MARK_BYTES;
            self.oldest_dropped.get_or_insert(entry.at);
        }
    }

    pub(super) fn drop_expired(&mut self, now: Time) {
        /// Lets entries go in batches, so that a busy relay does not rewrite its file at every upkeep.
        const SLACK: Duration = Duration::from_secs(60 * 60);
        self.retire(now);
        self.holds_expired |= self.oldest_dropped.is_some_and(|at| now.since(at) > KEPT_FOR + SLACK);
    }

    /// Takes out the refusable entries, up to `through`, that the disk has just failed to write.
    pub(super) fn withdraw(&mut self, through: u64) -> Vec<Entry> {
        let tail = self.open.split_off(self.index_after(self.released));
        let (out, staying): (Vec<_>, Vec<_>) =
            tail.into_iter().partition(|entry| entry.refusable && entry.seq <= through);
        self.open.extend(staying);
        self.open_bytes -= out.iter().map(|entry| entry.size).sum::<u64>();
        out
    }

    pub(super) fn is_worth_rewriting(&self) -> bool {
        self.holds_expired || self.waste > LITTLE_WASTE.max(self.kept_bytes + self.open_bytes)
    }

    /// The mark goes last, so that a crash cannot keep it and lose what its settling added.
    pub(super) fn unwritten_records(&self) -> Vec<Record> {
        let mark = (self.mark != self.written_mark).then_some(Record::Settled { mark: self.mark });
        self.open.range(self.index_after(self.written)..).map(Entry::record).chain(mark).collect()
    }

    /// For a new file: the numbers of the entries to take over from the old one, and what follows them.
    pub(super) fn rewrite(&mut self) -> (Range<u64>, Vec<Record>) {
        (self.waste, self.holds_expired, self.oldest_dropped) = (0, false, None);
        let kept =
            self.kept.front().zip(self.kept.back()).map_or(0..0, |(first, last)| first.seq..last.seq + 1);
        (kept, self.open.iter().map(Entry::record).chain([Record::Settled { mark: self.mark }]).collect())
    }
}
