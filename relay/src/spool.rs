//! The files of a spool, which carry a call where a sandbox denies sockets.
//!
//! The caller writes `ID.call`, with the frames that it would send on the socket, and holds a lock
//! on it for as long as it waits. The relay renames it to `ID.taken` and puts its own frames in
//! `ID.reply`. Each file is written under another name first. Ids sort by age.
//!
//! A `taken` file that the running relay did not take is left over: from a relay that was killed,
//! or from a caller that found none and renamed it itself. Nobody can hear the host's answer to it.

pub(crate) const CALL: &str = "call";
pub(crate) const TAKEN: &str = "taken";
pub(crate) const REPLY: &str = "reply";
pub(crate) const DRAFT: &str = "draft";

pub(crate) fn file(id: &str, stage: &str) -> String {
    format!("{id}.{stage}")
}
