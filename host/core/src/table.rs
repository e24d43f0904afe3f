//! Typed views of the store's key space, and pages of them.

use std::fmt::{self, Display, Write};
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_proto::{Error, Result, limits};

use crate::tx::Tx;
use towline_proto::store::Direction;

/// A place in the one order of everything that has happened. As a key it sorts by value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Seq(pub(super) u64);

impl Display for Seq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A key within a scope, such as a run's tasks.
pub(super) struct In<S, K>(pub(super) S, pub(super) K);

impl<S: Display, K: Display> Display for In<S, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

/// The records under one prefix. A released prefix keeps its meaning, and a record's new field
/// needs a default.
pub(super) struct Table<T>(&'static str, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Table<T> {
    pub(super) const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    fn key(&self, key: impl Display) -> String {
        // Room for most keys at once: growing by steps showed in profiles.
        let mut text = String::with_capacity(96);
        _ = write!(text, "{}/{key}", self.0);
        text
    }

    pub(super) fn get(&self, tx: &Tx, key: impl Display) -> Result<Option<T>> {
        tx.get(&self.key(key))
    }

    pub(super) fn get_often(&self, tx: &Tx, key: impl Display) -> Result<Option<T>>
    where
        T: Clone + 'static,
    {
        tx.get_often(self.key(key))
    }

    /// A record that another one points to.
    pub(super) fn linked(&self, tx: &Tx, key: impl Display) -> Result<T> {
        let key = self.key(key);
        tx.get(&key)?.ok_or_else(|| tx.damaged(&key, "it is missing"))
    }

    pub(super) fn put(&self, tx: &mut Tx, key: impl Display, value: &T) {
        tx.put(self.key(key), value);
    }

    pub(super) fn delete(&self, tx: &mut Tx, key: impl Display) {
        tx.delete(self.key(key));
    }

    /// The records whose keys are `In(scope, _)`.
    pub(super) fn within(&self, scope: impl Display) -> Range<T> {
        Range(self.key(In(scope, "")), PhantomData)
    }

    pub(super) fn whole(&self) -> Range<T> {
        Range(self.key(""), PhantomData)
    }
}

pub(super) struct Range<T>(String, PhantomData<T>);

impl<T: DeserializeOwned> Range<T> {
    /// How many entries a page reads at a time.
    const STRIDE: usize = 128;

    /// For ranges that cannot grow with history, and for resets.
    pub(super) fn all(&self, tx: &Tx) -> Result<Vec<T>> {
        self.first(tx, usize::MAX)
    }

    pub(super) fn first(&self, tx: &Tx, limit: usize) -> Result<Vec<T>> {
        let entries = tx.scan(&self.0, None, Direction::Ascending, limit)?;
        Ok(entries.into_iter().map(|(_, value)| value).collect())
    }

    /// Of a range keyed by [`Seq`]: up to `limit` entries after `after`.
    pub(super) fn after(
        &self,
        tx: &Tx,
        after: Option<Seq>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(Seq, T)>> {
        let entries = tx.scan(&self.0, after.map(|seq| seq.to_string()).as_deref(), direction, limit)?;
        let numbered = |(key, value): (String, T)| {
            Ok((Seq(u64::from_str_radix(&key, 16).map_err(|cause| tx.fail(&self.0, cause))?), value))
        };
        entries.into_iter().map(numbered).collect()
    }

    pub(super) fn clear(&self, tx: &mut Tx) -> Result<()> {
        for (key, _) in tx.scan::<T>(&self.0, None, Direction::Ascending, usize::MAX)? {
            tx.delete(format!("{}{key}", self.0));
        }
        Ok(())
    }

    /// Of a range keyed by [`Seq`]: a page of what `show` makes of its entries.
    pub(super) fn page<V: Serialize>(
        &self,
        tx: &Tx,
        paging: Paging,
        show: impl FnMut(T) -> Result<Option<V>>,
    ) -> Result<Page<V>> {
        Self::merged_page(std::slice::from_ref(self), tx, paging, show)
    }

    /// As [`Range::page`], over several ranges as one.
    pub(super) fn merged_page<V: Serialize>(
        ranges: &[Self],
        tx: &Tx,
        paging: Paging,
        mut show: impl FnMut(T) -> Result<Option<V>>,
    ) -> Result<Page<V>> {
        let mut page = Page { items: Vec::new(), last: paging.after, more: false };
        let (mut bytes, mut read) = (0, 0);
        let mut stride = Self::STRIDE.min(paging.limit + 1);
        loop {
            let mut entries = Vec::new();
            for range in ranges {
                entries.extend(range.after(tx, page.last, paging.direction, stride)?);
            }
            entries.sort_by_key(|(seq, _)| *seq);
            if paging.direction == Direction::Descending {
                entries.reverse();
            }
            let ended = entries.len() < stride;
            for (seq, entry) in entries.into_iter().take(stride) {
                if let Some(item) = show(entry)? {
                    bytes += size(&item);
                    let full = page.items.len() == paging.limit || bytes > limits::PAGE_BYTES;
                    if full && !page.items.is_empty() {
                        page.more = true;
                        return Ok(page);
                    }
                    page.items.push(item);
                }
                page.last = Some(seq);
            }
            if ended {
                return Ok(page);
            }
            read += stride;
            if read >= paging.most_read {
                return Ok(Page { more: true, ..page });
            }
            stride = Self::STRIDE;
        }
    }
}

/// How many bytes a value takes in a reply.
pub(super) fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

#[derive(Clone, Copy)]
pub(super) struct Paging {
    pub(super) after: Option<Seq>,
    pub(super) limit: usize,
    direction: Direction,
    /// How many entries to look at, shown or not.
    most_read: usize,
}

impl Paging {
    pub(super) const USUAL: u32 = 100;
    pub(super) const MOST: u32 = 10_000;

    pub(super) fn oldest(cursor: &Option<String>, limit: u32) -> Result<Self> {
        let after = parse_cursor(cursor)?.map(Seq);
        Ok(Self {
            after,
            limit: check_limit(limit)? as usize,
            direction: Direction::Ascending,
            most_read: usize::MAX,
        })
    }

    /// The page may then end early, even with no items, and say that there is more.
    pub(super) fn reading_at_most(self, most_read: usize) -> Self {
        Self { most_read, ..self }
    }

    pub(super) fn newest(cursor: &Option<String>, limit: u32) -> Result<Self> {
        Ok(Self { direction: Direction::Descending, ..Self::oldest(cursor, limit)? })
    }
}

pub(super) fn parse_cursor(cursor: &Option<String>) -> Result<Option<u64>> {
    let parsed = cursor.as_deref().map(str::parse).transpose();
    parsed.map_err(|_| Error::invalid("--cursor is not one that an earlier page gave"))
}

pub(super) fn check_limit(limit: u32) -> Result<u32> {
    if limit == 0 {
        return Err(Error::invalid("--limit must be at least 1"));
    }
    Ok(limit.min(Paging::MOST))
}

pub(super) struct Page<V> {
    pub(super) items: Vec<V>,
    /// The last entry that this page covers, shown or not.
    pub(super) last: Option<Seq>,
    pub(super) more: bool,
}

impl<V> Page<V> {
    pub(super) fn next_cursor(&self) -> Option<String> {
        self.last.filter(|_| self.more).map(|seq| seq.0.to_string())
    }
}
