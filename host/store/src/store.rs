//! The contract of a store.

use towline_proto::store::{Batch, Source};
use towline_proto::{Code, Error, Result};

/// The store as it was at one commit. Any thread may read it while writes go on.
pub type Snapshot = Box<dyn Source + Send>;

pub trait Store: Source {
    /// Writes all of `batch` or none, and returns once it is durable. No other commit may come between the
    /// check of `fence` and the write. An empty batch does nothing.
    fn commit(&mut self, fence: &Fence, batch: Batch) -> Result<(), Fault>;

    /// The store cannot be opened again until this is dropped.
    fn snapshot(&mut self) -> Snapshot;

    /// Asked before each transaction, so that none reads a store that is no longer the real one.
    fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Refuses while there is too little room to take up work again.
    fn check_room(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a read has met damage that only a new opening can mend.
    fn is_damaged(&self) -> bool {
        false
    }

    /// Called now and then, for work that no commit may come to set off.
    fn upkeep(&mut self) {}
}

/// A writer's right to commit: one record, as that writer last knew it. Whoever changes the record takes
/// the store over, and every earlier fence then fails.
#[derive(Clone, Debug)]
pub struct Fence {
    key: &'static str,
    record: Option<Vec<u8>>,
}

impl Fence {
    pub fn read(store: &dyn Source, key: &'static str) -> Result<Self> {
        let failed =
            |cause| Error::new(Code::StoreFailed, format!("cannot read {key} from the store: {cause}"));
        Ok(Self { key, record: store.get(key).map_err(failed)? })
    }

    /// The fence of the same writer once it has committed `batch`.
    pub fn after(&self, batch: &Batch) -> Self {
        Self { key: self.key, record: batch.get(self.key).unwrap_or(&self.record).clone() }
    }

    pub(crate) fn check(&self, store: &dyn Source) -> Result<(), Fault> {
        if Self::read(store, self.key).map_err(Fault::Clean)?.record == self.record {
            return Ok(());
        }
        Err(Fault::fenced())
    }
}

/// Why a commit failed, by what it takes to go on.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Nothing was written, and the store is sound.
    Clean(Error),
    /// The disk filled in mid-write. Opening the store again is safe.
    Full(Error),
    /// The page cache may now show what the disk does not hold, so opening again proves nothing.
    Broken(Error),
    /// The store's files have been deleted or replaced.
    Gone(Error),
    /// Another writer has taken the store over, and this one can write nothing more.
    Fenced(Error),
    /// The database is out of reach, or has lost commits. It must be taken anew.
    Away(Error),
}

impl Fault {
    pub(crate) fn fenced() -> Self {
        Self::Fenced(Error::new(Code::StoreFailed, "another host has taken the store over"))
    }

    pub(crate) fn with_unknown_effects(mut self) -> Self {
        self.error().data.effects_applied = None;
        self
    }

    fn error(&mut self) -> &mut Error {
        let (Self::Clean(error)
        | Self::Full(error)
        | Self::Broken(error)
        | Self::Gone(error)
        | Self::Fenced(error)
        | Self::Away(error)) = self;
        error
    }

    pub fn into_error(mut self) -> Error {
        self.error().clone()
    }
}
