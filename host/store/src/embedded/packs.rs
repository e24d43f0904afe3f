//! Neighbouring records share one entry of sled's tree.
//!
//! sled holds nine to sixteen entries a page whatever their size, and keeps some memory for every
//! page that it has ever made. So small records, one to an entry, cost most of its time and memory.
//! An entry lies under the key of its first record, and all of its keys are below the next entry's.
//!
//! Neighbours that arrive together, as mail, events and receipts do, are compressed. Records with scattered keys,
//! which change one at a time, seldom arrive in such numbers, and so stay quick to read and to write again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::path::Path;
use std::sync::Arc;

use sled::{IVec, Tree};
use towline_proto::store::{Batch, Direction, Entries, Source};

use super::chunks::{self, LONGEST_VALUE, damaged};
use super::compression::{compress, decompress};

const CACHE: u64 = 32 << 20;
/// Counts the commits. No text starts with this byte, so no scan meets it.
pub(super) const COMMITS: &[u8] = b"\xfecommits";
/// Starts an entry of several records. An entry of one is just its head, which starts with another tag.
const PACKED: u8 = 2;
/// Starts a packed entry that is compressed.
const COMPRESSED: u8 = 3;
/// How much is compressed together, and how much if that does not shrink enough.
const BLOCKS: [usize; 2] = [12 << 10, 6 << 10];
/// A page of these stays under the size at which sled makes a blob.
pub(super) const LONGEST_COMPRESSED: usize = 4096;
/// The lengths of a packed record's key and head.
const FRAMING: usize = 3;
/// Above every record's key, and below the store's own.
const TEXT_END: &[u8] = &[0xfe];
const SPANS_KEPT: usize = 512;

type Entry = (IVec, IVec);
/// A key, and what [`chunks`] keeps under it.
type Record<'a> = (&'a [u8], &'a [u8]);

fn unpack((key, value): &Entry) -> io::Result<Vec<Record<'_>>> {
    let Some(mut rest) = value.strip_prefix(&[PACKED]) else { return Ok(vec![(key, value)]) };
    let mut records = Vec::with_capacity(32);
    while !rest.is_empty() {
        records.push(take_record(&mut rest).ok_or_else(damaged)?);
    }
    Ok(records)
}

fn take_record<'a>(packed: &mut &'a [u8]) -> Option<Record<'a>> {
    let (&[key_length, high, low], after) = packed.split_first_chunk()?;
    let (key, after) = after.split_at_checked(key_length.into())?;
    let (head, after) = after.split_at_checked(u16::from_be_bytes([high, low]).into())?;
    *packed = after;
    Some((key, head))
}

/// An entry as [`unpack`] reads it.
fn expanded((key, value): Entry) -> io::Result<Entry> {
    Ok(match value.strip_prefix(&[COMPRESSED]) {
        Some(frame) => (key, decompress(frame)?.into()),
        None => (key, value),
    })
}

/// A packed entry of as many of the first records as fit in `size`, and their number.
fn joined(records: &[Record], size: usize) -> (Vec<u8>, usize) {
    let (mut value, mut count) = (Vec::with_capacity(size), 0);
    value.push(PACKED);
    for (key, head) in records {
        if value.len() + FRAMING + key.len() + head.len() > size {
            break;
        }
        value.push(key.len() as u8);
        value.extend((head.len() as u16).to_be_bytes());
        value.extend_from_slice(key);
        value.extend_from_slice(head);
        count += 1;
    }
    (value, count)
}

/// As [`joined`], unless they are too few or shrink too little.
fn compressed(records: &[Record], size: usize) -> Option<(Vec<u8>, usize)> {
    let (plain, count) = Some(joined(records, size)).filter(|(plain, _)| plain.len() > 2 * LONGEST_VALUE)?;
    let value = [&[COMPRESSED][..], &compress(&plain)].concat();
    (value.len() <= LONGEST_COMPRESSED).then_some((value, count))
}

/// Fills entries from the first record on, so that records added in order leave full ones behind.
fn pack(writes: &mut sled::Batch, mut records: &[Record]) {
    while let [(first, head), ..] = records {
        let block = BLOCKS.into_iter().find_map(|size| compressed(records, size));
        let (value, count) = block.unwrap_or_else(|| joined(records, LONGEST_VALUE));
        writes.insert(*first, if count > 1 { &value } else { *head });
        records = &records[count.max(1)..];
    }
}

/// The keys from one entry's up to the next one's. Those below the first entry are a span too.
struct Span {
    entry: Option<Entry>,
    next: Option<IVec>,
    /// Where each record of a packed entry starts.
    starts: Vec<u32>,
}

impl Span {
    fn new(entry: Option<Entry>, next: Option<IVec>) -> io::Result<Self> {
        let mut starts = Vec::new();
        if let Some((_, value)) = &entry
            && let Some(mut rest) = value.strip_prefix(&[PACKED])
        {
            while !rest.is_empty() {
                starts.push((value.len() - rest.len()) as u32);
                take_record(&mut rest).ok_or_else(damaged)?;
            }
        }
        Ok(Self { entry, next, starts })
    }

    fn head(&self, key: &str) -> Option<&[u8]> {
        let (first, value) = self.entry.as_ref()?;
        if !value.starts_with(&[PACKED]) {
            return (**first == *key.as_bytes()).then_some(&**value);
        }
        let record = |start: &u32| take_record(&mut &value[*start as usize..]);
        let place = self.starts.binary_search_by_key(&Some(key.as_bytes()), |start| Some(record(start)?.0));
        Some(record(&self.starts[place.ok()?])?.1)
    }

    fn reaches(&self, key: &str) -> bool {
        self.next.as_ref().is_none_or(|next| key.as_bytes() < &**next)
    }

    fn records(&self) -> io::Result<Vec<Record<'_>>> {
        self.entry.as_ref().map_or(Ok(Vec::new()), unpack)
    }
}

/// Records in a tree. It remembers the spans that it has looked up, since a group of calls keeps
/// to a few, and so it must be told before the tree changes in any other way.
pub(super) struct Packs {
    tree: Tree,
    /// By their first keys.
    spans: RefCell<BTreeMap<IVec, Arc<Span>>>,
}

impl Packs {
    pub(super) fn of(tree: &Tree) -> Self {
        Self { tree: tree.clone(), spans: RefCell::default() }
    }

    /// Due before the tree changes.
    pub(super) fn forget(&self) {
        self.spans.take();
    }

    fn span(&self, key: &str) -> io::Result<Arc<Span>> {
        let mut spans = self.spans.borrow_mut();
        let known = spans.range::<[u8], _>((Unbounded, Included(key.as_bytes()))).next_back();
        if let Some((_, span)) = known.filter(|(_, span)| span.reaches(key)) {
            return Ok(span.clone());
        }
        let entry = self.tree.range(..=key).next_back().transpose()?.map(expanded).transpose()?;
        let mut later = self.tree.range::<&[u8], _>((Excluded(key.as_bytes()), Excluded(TEXT_END)));
        let span = Arc::new(Span::new(entry, later.next().transpose()?.map(|(key, _)| key))?);
        if spans.len() >= SPANS_KEPT {
            spans.clear();
        }
        spans.insert(span.entry.as_ref().map(|(first, _)| first.clone()).unwrap_or_default(), span.clone());
        Ok(span)
    }

    /// What sled must write to apply `batch`. The spans are forgotten, since they are about to change.
    pub(super) fn writes(&self, batch: &Batch) -> io::Result<sled::Batch> {
        let (mut writes, mut changes) = (sled::Batch::default(), batch.iter().peekable());
        while let Some((first, _)) = changes.peek() {
            let span = self.span(first)?;
            let (before, mut heads) = (span.records()?, Vec::new());
            while let Some((key, record)) = changes.next_if(|(key, _)| span.reaches(key)) {
                let head = chunks::write(&mut writes, key, span.head(key), record.as_deref());
                heads.push((key.as_bytes(), head));
            }
            let mut after = BTreeMap::from_iter(before.iter().copied());
            for (key, head) in &heads {
                match head {
                    Some(head) => after.insert(key, head),
                    None => after.remove(key),
                };
            }
            let after = Vec::from_iter(after);
            if after != before {
                if let Some((key, _)) = &span.entry {
                    writes.remove(key);
                }
                pack(&mut writes, &after);
            }
        }
        self.forget();
        Ok(writes)
    }
}

impl Source for Packs {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.span(key)?.head(key).map(|head| chunks::read(&self.tree, key, head)).transpose()
    }

    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
        let (mut found, span) = (Vec::new(), self.span(low)?);
        let first = span.entry.clone().map(Ok).into_iter();
        let later =
            (!span.reaches(high)).then(|| self.tree.range::<&str, _>((Excluded(low), Excluded(high))));
        let mut entries = first.chain(later.into_iter().flatten());
        while found.len() < limit {
            let entry = match direction {
                Direction::Ascending => entries.next(),
                Direction::Descending => entries.next_back(),
            };
            let Some(entry) = entry.transpose()? else { break };
            let entry = expanded(entry)?;
            let mut records = unpack(&entry)?;
            records.retain(|(key, _)| low.as_bytes() < *key && *key < high.as_bytes());
            if direction == Direction::Descending {
                records.reverse();
            }
            for (key, head) in records.into_iter().take(limit - found.len()) {
                let key = str::from_utf8(key).map_err(|_| damaged())?;
                found.push((key.to_owned(), chunks::read(&self.tree, key, head)?));
            }
        }
        Ok(found)
    }
}

/// What takes sled to the commit `number`.
pub(super) fn sled_batch(packs: &Packs, batch: &Batch, number: u64) -> io::Result<sled::Batch> {
    let mut writes = packs.writes(batch)?;
    writes.insert(COMMITS, &number.to_be_bytes());
    Ok(writes)
}

pub(super) fn open_sled(path: &Path) -> sled::Result<sled::Db> {
    sled::Config::new().path(path).cache_capacity(CACHE).flush_every_ms(None).open()
}
