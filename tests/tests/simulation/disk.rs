//! The outbox's file, as a crash leaves it.

use fastrand::Rng;
use towline_proto::link::{DiskFault, DiskJob, Record};

#[derive(Default)]
pub(crate) struct Disk {
    pub(crate) records: Vec<Record>,
    /// How many of them a power cut spares for certain.
    synced: usize,
    /// A failed sync has dropped what was not synced by then, and no later one brings it back.
    holed: bool,
    pub(crate) job: Option<DiskJob>,
    pub(crate) full: bool,
}

impl Disk {
    /// Does the job in hand, if there is one.
    pub(crate) fn finish(&mut self, sync_fails: bool) -> Option<Result<(), DiskFault>> {
        Some(match self.job.take()? {
            _ if self.full => Err(DiskFault::Unwritten("the disk is full".into())),
            DiskJob::Append { records, sync } => {
                self.records.extend(records);
                self.holed |= sync && sync_fails;
                if sync && !self.holed {
                    self.synced = self.records.len();
                }
                if sync && sync_fails { Err(DiskFault::Unsynced("an I/O error".into())) } else { Ok(()) }
            }
            DiskJob::Replace { kept, records } => {
                self.records.retain(|record| record.is_entry_in(&kept));
                self.records.extend(records);
                (self.synced, self.holed) = (self.records.len(), false);
                Ok(())
            }
        })
    }

    /// The process dies partway through its job.
    pub(crate) fn interrupt(&mut self, random: &mut Rng) {
        match &mut self.job {
            Some(DiskJob::Append { records, sync }) => {
                records.truncate(random.usize(..=records.len()));
                *sync = false;
            }
            _ if random.bool() => self.job = None,
            _ => {}
        }
        self.finish(false);
    }

    pub(crate) fn cut_power(&mut self, random: &mut Rng) {
        self.records.truncate(random.usize(self.synced..=self.records.len()));
    }

    /// What a starting relay reads, and syncs.
    pub(crate) fn open(&mut self) -> Vec<Record> {
        if std::mem::take(&mut self.holed) {
            self.records.truncate(self.synced);
        }
        self.synced = self.records.len();
        self.records.clone()
    }
}
