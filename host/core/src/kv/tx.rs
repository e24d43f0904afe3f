//! The transaction that rules read and write through.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_proto::store::{Batch, Direction, LONGEST_KEY, Source, overlaid};
use towline_proto::{Code, Error, Result};

/// What finding a record costs, as the number of bytes that take as long to decode.
const LOOKUP: usize = 256;

/// The writes of one group of calls, over what is committed. Each call sees those before it.
pub struct Tx<'a> {
    source: &'a dyn Source,
    writes: Batch,
    /// What `writes` held before each change since the last [`Tx::keep`].
    undo: Vec<(String, Option<Option<Vec<u8>>>)>,
    /// What [`Tx::get_shared`] gave, until that key changes.
    decoded: RefCell<BTreeMap<String, Rc<dyn Any>>>,
    /// What [`Tx::scan_shared`] gave, until any key changes.
    scanned: RefCell<BTreeMap<String, Rc<dyn Any>>>,
    /// How many more bytes may be read, if that is limited.
    allowance: Cell<Option<usize>>,
    failure: RefCell<Option<Error>>,
    /// The record that made the group fail, by being unreadable or missing.
    damaged: RefCell<Option<String>>,
}

impl<'a> Tx<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self {
            source,
            writes: Batch::new(),
            undo: Vec::new(),
            decoded: RefCell::default(),
            scanned: RefCell::default(),
            allowance: Cell::default(),
            failure: RefCell::default(),
            damaged: RefCell::default(),
        }
    }

    /// What to commit, unless a read failed: then nothing of the group may be committed or sent.
    pub fn finish(self) -> Result<Batch> {
        self.failure.into_inner().map_or(Ok(self.writes), Err)
    }

    /// The key to [repair](crate::repair) before the group's inputs can be handled.
    pub fn damaged_key(&self) -> Option<String> {
        self.damaged.borrow().clone()
    }

    /// Puts the writes so far out of the reach of [`Tx::discard`].
    pub(crate) fn keep(&mut self) {
        self.undo.clear();
    }

    pub(crate) fn discard(&mut self) {
        while let Some((key, before)) = self.undo.pop() {
            self.forget(&key);
            match before {
                Some(value) => self.writes.insert(key, value),
                None => self.writes.remove(&key),
            };
        }
    }

    /// Has reads fail once they have taken `bytes`, which does not fail the group.
    pub(crate) fn limit_reads(&self, bytes: usize) {
        self.allowance.set(Some(bytes));
    }

    /// Ends that limit. True if it was reached, so that nothing made of the reads since can be trusted.
    pub(crate) fn lift_limit(&self) -> bool {
        self.allowance.take() == Some(0)
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        self.allowance.set(self.allowance.get().map(|left| left.saturating_sub(bytes)));
        match self.allowance.get() {
            Some(0) => Err(Error::new(Code::MachineBusy, "the call reads too much")),
            _ => Ok(()),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.spend(LOOKUP)?;
        match self.writes.get(key) {
            Some(value) => value.as_deref().map(|bytes| self.decode(key, bytes)).transpose(),
            None if !is_storable(key) => Ok(None),
            None => {
                let value = self.source.get(key).map_err(|cause| self.fail(key, cause))?;
                value.map(|bytes| self.decode(key, &bytes)).transpose()
            }
        }
    }

    /// As [`Tx::get`], for a record that is asked for again and again: it is decoded once a group.
    pub(crate) fn get_shared<T: DeserializeOwned + 'static>(&self, key: String) -> Result<Option<Rc<T>>> {
        if let Some(record) = self.decoded.borrow().get(&key).and_then(|it| it.clone().downcast().ok()) {
            return self.spend(LOOKUP / 4).map(|()| Some(record));
        }
        let record = self.get::<T>(&key)?.map(Rc::new);
        self.decoded.borrow_mut().extend(record.clone().map(|record| (key, record as _)));
        Ok(record)
    }

    pub fn put(&mut self, key: String, value: &impl Serialize) {
        debug_assert!(is_storable(&key), "{key}");
        self.write(key, Some(serde_json::to_vec(value).expect("records have string keys")));
    }

    pub(crate) fn delete(&mut self, key: String) {
        if is_storable(&key) {
            self.write(key, None);
        }
    }

    pub(crate) fn delete_all(&mut self, prefix: &str) -> Result<()> {
        let all = self.scan_bytes(prefix, None, Direction::Ascending, usize::MAX)?;
        all.into_iter().for_each(|(key, _)| self.delete(key));
        Ok(())
    }

    /// Up to `limit` entries whose keys start with `prefix`, each with the rest of its key.
    /// `after` is such a rest, from an earlier page.
    pub(crate) fn scan<T: DeserializeOwned>(
        &self,
        prefix: &str,
        after: Option<&str>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(String, T)>> {
        let decoded = |(key, value): (String, Vec<u8>)| {
            Ok((key[prefix.len()..].to_owned(), self.decode(&key, &value)?))
        };
        self.scan_bytes(prefix, after, direction, limit)?.into_iter().map(decoded).collect()
    }

    /// As [`Tx::get_shared`], for all the records whose keys start with `prefix`.
    pub(crate) fn scan_shared<T: DeserializeOwned + 'static>(&self, prefix: &str) -> Result<Rc<Vec<T>>> {
        if let Some(records) = self.scanned.borrow().get(prefix).and_then(|it| it.clone().downcast().ok()) {
            return self.spend(LOOKUP / 4).map(|()| records);
        }
        let entries = self.scan(prefix, None, Direction::Ascending, usize::MAX)?;
        let records = Rc::new(Vec::from_iter(entries.into_iter().map(|(_, record)| record)));
        self.scanned.borrow_mut().insert(prefix.to_owned(), records.clone());
        Ok(records)
    }

    /// As [`Tx::scan`], with whole keys and records that may be damaged.
    pub(crate) fn scan_bytes(
        &self,
        prefix: &str,
        after: Option<&str>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let (mut low, mut high) = (prefix.to_owned(), format!("{prefix}{}", char::MAX));
        match (after, direction) {
            (Some(after), Direction::Ascending) => low.push_str(after),
            (Some(after), Direction::Descending) => high = format!("{prefix}{after}"),
            (None, _) => {}
        }
        if low >= high {
            return Ok(Vec::new());
        }
        self.spend(2 * LOOKUP)?;
        let bounds = (Bound::Excluded(low.as_str()), Bound::Excluded(high.as_str()));
        let pending = self.writes.range::<str, _>(bounds);
        let entries = overlaid(self.source, pending, &low, &high, direction, limit);
        entries.map_err(|cause| self.fail(if prefix.is_empty() { "the records" } else { prefix }, cause))
    }

    /// A record that may be damaged.
    pub(crate) fn get_bytes(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match self.writes.get(key) {
            Some(value) => Ok(value.clone()),
            None if !is_storable(key) => Ok(None),
            None => self.source.get(key).map_err(|cause| self.fail(key, cause)),
        }
    }

    fn forget(&mut self, key: &str) {
        self.decoded.get_mut().remove(key);
        self.scanned.get_mut().clear();
    }

    fn write(&mut self, key: String, value: Option<Vec<u8>>) {
        self.forget(&key);
        let before = self.writes.insert(key.clone(), value);
        self.undo.push((key, before));
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, key: &str, bytes: &[u8]) -> Result<T> {
        self.spend(key.len() + bytes.len())?;
        serde_json::from_slice(bytes).map_err(|cause| self.damaged(key, cause))
    }

    /// As [`Tx::fail`], where the fault is in this one record.
    pub(crate) fn damaged(&self, key: &str, cause: impl std::fmt::Display) -> Error {
        if self.failure.borrow().is_none() {
            self.damaged.replace(Some(key.to_owned()));
        }
        self.fail(key, cause)
    }

    /// Marks the whole group as failed: the store does not hold what it should.
    pub(crate) fn fail(&self, key: &str, cause: impl std::fmt::Display) -> Error {
        let error = Error::new(Code::StoreFailed, format!("cannot read {key} from the store: {cause}"));
        self.failure.borrow_mut().get_or_insert(error).clone()
    }
}

fn is_storable(key: &str) -> bool {
    key.len() <= LONGEST_KEY && !key.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;
    use towline_store::Memory;

    fn values(tx: &Tx, after: Option<&str>, direction: Direction, limit: usize) -> Vec<u32> {
        tx.scan("k/", after, direction, limit).unwrap().into_iter().map(|(_, value)| value).collect()
    }

    #[test]
    fn a_scan_sees_the_groups_writes_over_committed_ones() {
        let mut memory = Memory::default();
        let mut tx = Tx::new(&memory);
        (1..=4).for_each(|n| tx.put(format!("k/{n}"), &n));
        tx.put("l/9".into(), &9);
        let batch = tx.finish().unwrap();
        memory.apply(batch);

        let mut tx = Tx::new(&memory);
        tx.delete("k/1".into());
        tx.delete("k/2".into());
        tx.put("k/5".into(), &5);
        assert_eq!(values(&tx, None, Direction::Ascending, 2), [3, 4]);
        assert_eq!(values(&tx, Some("3"), Direction::Ascending, 9), [4, 5]);
        assert_eq!(values(&tx, Some("5"), Direction::Descending, 9), [4, 3]);
    }

    #[test]
    fn a_record_that_is_asked_for_often_follows_writes_and_discards() {
        let memory = Memory::default();
        let mut tx = Tx::new(&memory);
        let seen = |tx: &Tx| {
            let alone = tx.get_shared::<u32>("k/1".into()).unwrap().map(|it| *it);
            assert_eq!(*tx.scan_shared::<u32>("k/").unwrap(), Vec::from_iter(alone));
            alone
        };
        assert_eq!(seen(&tx), None);
        tx.put("k/1".into(), &1);
        assert_eq!([seen(&tx), seen(&tx)], [Some(1); 2]);
        tx.keep();
        tx.delete("k/1".into());
        assert_eq!(seen(&tx), None);
        tx.discard();
        assert_eq!(seen(&tx), Some(1));
    }

    #[test]
    fn a_refusal_discards_only_its_own_writes() {
        let memory = Memory::default();
        let mut tx = Tx::new(&memory);
        tx.put("k/1".into(), &1);
        tx.keep();
        tx.put("k/1".into(), &7);
        tx.put("k/2".into(), &2);
        tx.discard();
        assert_eq!(values(&tx, None, Direction::Ascending, 9), [1]);
    }
}
