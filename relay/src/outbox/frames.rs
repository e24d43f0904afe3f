//! The outbox's records as bytes: each is a frame followed by the frame's CRC-32.

use std::io::{self, Read};
use std::path::Path;

use towline_proto::link::{Item, Record};
use towline_proto::{Time, codec, limits};

const CHECKSUM: usize = 4;
/// No entry is as short as this, and every mark is.
const LONGEST_MARK: usize = 24;

pub(super) fn encode(records: &[Record]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for record in records {
        let frame = codec::encode(record).map_err(io::Error::other)?;
        bytes.extend(&frame);
        bytes.extend(crc32fast::hash(&frame).to_be_bytes());
    }
    Ok(bytes)
}

/// How many bytes the record at the start of `bytes` says that it has.
fn stated_size(bytes: &[u8]) -> Option<usize> {
    Some(codec::HEADER + codec::body_length(*bytes.first_chunk()?, limits::FRAME).ok()? + CHECKSUM)
}

/// The record that is exactly `bytes`, whatever its length field says.
fn decode(bytes: &[u8]) -> Option<Record> {
    let (body, checksum) = bytes.get(codec::HEADER..)?.split_last_chunk::<CHECKSUM>()?;
    let mut crc = crc32fast::Hasher::new();
    crc.update(&u32::try_from(body.len()).ok()?.to_be_bytes());
    crc.update(body);
    (crc.finalize().to_be_bytes() == *checksum).then(|| codec::decode(body).ok())?
}

fn first(bytes: &[u8]) -> Option<(Record, usize)> {
    let size = stated_size(bytes)?;
    Some((decode(bytes.get(..size)?)?, size))
}

/// None at the end, and at a record that is not whole.
pub(super) fn next(from: &mut impl Read) -> io::Result<Option<Record>> {
    let mut bytes = Vec::new();
    from.take(codec::HEADER as u64).read_to_end(&mut bytes)?;
    let Some(size) = stated_size(&bytes) else { return Ok(None) };
    from.take((size - codec::HEADER) as u64).read_to_end(&mut bytes)?;
    Ok(first(&bytes).map(|(record, _)| record))
}

/// Bytes of a file that are no whole record.
pub(super) struct Gap<'a> {
    pub(super) bytes: &'a [u8],
    /// When the entry before it was made, unless the gap is known to hold nothing that the host lacks.
    pub(super) lost_since: Option<Time>,
}

impl Gap<'_> {
    /// For the machine's owner.
    pub(super) fn account(&self, aside: &Path) -> String {
        let body = self.bytes.get(codec::HEADER..self.bytes.len().saturating_sub(CHECKSUM));
        let what = match body.and_then(|body| codec::decode(body).ok()) {
            Some(Record::Entry { item: Item::Call(call), .. }) => {
                let sender = call.claim.name.map(|name| format!(" by {name:.40}")).unwrap_or_default();
                format!("It seems to have been a {:.40}{sender}: {:.300}", call.verb, call.body.as_str())
            }
            Some(Record::Entry { item: Item::Event(event), .. }) => {
                format!("It seems to have been this news of a process: {:.300}", event.as_str())
            }
            _ => "It may have been mail, a report or news of a process.".to_owned(),
        };
        format!(
            "Something that was queued in the outbox is damaged and lost\n{what}\n\
             Everything else that was queued is delivered. Its {} bytes are kept as {}",
            self.bytes.len(),
            aside.display()
        )
    }
}

/// Every whole record, and what lies between them.
pub(super) fn parse(mut bytes: &[u8]) -> (Vec<Record>, Vec<Gap<'_>>) {
    let (mut records, mut gaps) = (Vec::new(), Vec::new());
    while !bytes.is_empty() {
        if let Some((record, size)) = first(bytes) {
            records.push(record);
            bytes = &bytes[size..];
            continue;
        }
        let is_start = |at: &usize| bytes.get(*at..).and_then(first).is_some();
        let end = stated_size(bytes).into_iter().chain(1..bytes.len()).find(is_start);
        let (gap, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
        let mended = decode(gap);
        // A crash cuts short only a write that nobody has been told is queued.
        let is_cut_short = rest.is_empty() && stated_size(gap).is_some_and(|size| size > gap.len());
        gaps.push((gap, records.len(), mended.is_some() || is_cut_short || gap.len() <= LONGEST_MARK));
        records.extend(mended);
        bytes = rest;
    }
    let entry = |record: &Record| match record {
        Record::Entry { seq, at_ms, .. } => Some((*seq, Time::from_millis(*at_ms))),
        Record::Settled { .. } => None,
    };
    let mark = records.iter().rev().find_map(|record| match record {
        Record::Settled { mark } => Some(*mark),
        Record::Entry { .. } => None,
    });
    let judge = |(bytes, at, is_harmless): (_, usize, bool)| {
        let before = records[..at].iter().rev().find_map(entry);
        let is_settled = match records[at..].iter().find_map(entry) {
            Some((next, _)) => mark >= Some(next - 1),
            None => false,
        };
        let since = before.map_or_else(Time::default, |(_, at)| at);
        Gap { bytes, lost_since: (!is_harmless && !is_settled).then_some(since) }
    };
    let gaps = gaps.into_iter().map(judge).collect();
    (records, gaps)
}
