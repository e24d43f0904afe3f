//! Pages of a range, and the cursors that lead from one to the next.

use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_proto::store::Direction;
use towline_proto::{Error, Result, limits};

use super::table::{Range, Seq};
use super::tx::Tx;

impl<T: DeserializeOwned> Range<T> {
    /// How many entries a page reads at a time.
    const STRIDE: usize = 128;

    /// Of a range keyed by [`Seq`]: a page of what `show` makes of its entries.
    pub(crate) fn page<V: Serialize>(
        &self,
        tx: &Tx,
        paging: Paging,
        show: impl FnMut(T) -> Result<Option<V>>,
    ) -> Result<Paged<V>> {
        Self::merged_page(std::slice::from_ref(self), tx, paging, show)
    }

    /// As [`Range::page`], over several ranges as one.
    pub(crate) fn merged_page<V: Serialize>(
        ranges: &[Self],
        tx: &Tx,
        paging: Paging,
        mut show: impl FnMut(T) -> Result<Option<V>>,
    ) -> Result<Paged<V>> {
        let mut page = Paged { items: Vec::new(), last: paging.after, more: false };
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
                return Ok(Paged { more: true, ..page });
            }
            stride = Self::STRIDE;
        }
    }
}

/// How many bytes a value takes in a reply.
pub(crate) fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

#[derive(Clone, Copy)]
pub(crate) struct Paging {
    pub(crate) after: Option<Seq>,
    pub(crate) limit: usize,
    direction: Direction,
    /// How many entries to look at, shown or not.
    most_read: usize,
}

impl Paging {
    pub(crate) const USUAL: u32 = 100;
    pub(crate) const MOST: u32 = 10_000;

    pub(crate) fn oldest(cursor: &Option<String>, limit: u32) -> Result<Self> {
        let after = parse_cursor(cursor)?.map(Seq);
        let limit = check_limit(limit)? as usize;
        Ok(Self { after, limit, direction: Direction::Ascending, most_read: usize::MAX })
    }

    /// The page may then end early, even with no items, and say that there is more.
    pub(crate) fn reading_at_most(self, most_read: usize) -> Self {
        Self { most_read, ..self }
    }

    pub(crate) fn newest(cursor: &Option<String>, limit: u32) -> Result<Self> {
        Ok(Self { direction: Direction::Descending, ..Self::oldest(cursor, limit)? })
    }
}

pub(crate) fn parse_cursor(cursor: &Option<String>) -> Result<Option<u64>> {
    let parsed = cursor.as_deref().map(str::parse).transpose();
    parsed.map_err(|_| Error::invalid("--cursor is not one that an earlier page gave"))
}

pub(crate) fn check_limit(limit: u32) -> Result<u32> {
    if limit == 0 {
        return Err(Error::invalid("--limit must be at least 1"));
    }
    Ok(limit.min(Paging::MOST))
}

pub(crate) struct Paged<V> {
    pub(crate) items: Vec<V>,
    /// The last entry that this page covers, shown or not.
    pub(crate) last: Option<Seq>,
    pub(crate) more: bool,
}

impl<V> Paged<V> {
    pub(crate) fn next_cursor(&self) -> Option<String> {
        self.last.filter(|_| self.more).map(|seq| seq.0.to_string())
    }
}
