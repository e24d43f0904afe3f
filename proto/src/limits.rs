//! Sizes past which Towline refuses at once, naming the limit.

use crate::{Error, Result};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A body, spec or other long text.
pub const BODY: usize = MIB;
/// A subject or title.
pub const SUBJECT: usize = KIB;
pub const FRAME: usize = 8 * MIB;
/// A frame from a peer that has not said hello yet.
pub const HELLO: usize = 256 * KIB;
pub const DEPENDENCIES: usize = 1000;
pub const OUTBOX: u64 = 256 * MIB as u64;
pub const KEEPER_LOG: u64 = 16 * MIB as u64;
/// One read of a process's output, kept small so that it cannot starve calls on the same link.
pub const OUTPUT_PAGE: usize = 256 * KIB;
/// A page that a chat shows in its transcript.
pub const VISUAL: usize = 512 * KIB;
/// A retry key, in characters.
pub const REQUEST_ID: usize = 128;
pub const DELIVERY_MESSAGES: usize = 50;
/// The records in one delivery or one page of a listing.
pub const PAGE_BYTES: usize = 4 * MIB;
/// The mail in one result for a model. Claude Code cuts a command's output at 30,000 characters, and
/// Codex at about 40 kB.
pub const TOOL_RESULT: usize = 20 * KIB;
/// What a permission prompt shows of the call that it is about.
pub const PROMPT: usize = 256 * KIB;

/// Refuses `text` if it is longer than `limit` bytes.
pub fn check(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() <= limit {
        return Ok(());
    }
    let (length, limit) = (text.len(), spelled(limit));
    Err(Error::invalid(format!("{what} is {length} bytes; the limit is {limit}")))
}

/// A limit as people write it, such as `8 MiB`.
pub fn spelled(limit: usize) -> String {
    if limit >= MIB { format!("{} MiB", limit / MIB) } else { format!("{} KiB", limit / KIB) }
}
