//! What a rule works with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use sha2::{Digest, Sha256};
use towline_proto::config::Config;
use towline_proto::link::Down;
use towline_proto::{Error, MachineId, Result, Time};

use super::actors::ActorId;
use super::door::Door;
use super::github::Github;
use super::io::{LinkId, Output, Setup, Ticket};
use super::links::Links;
use super::mail::Slot;
use super::orders::Unstored;
use super::retention::Sweep;
use super::schedule::Agenda;
use super::table::{Seq, Table};
use super::travel::Traffic;
use super::waits::Waits;
use crate::tx::Tx;

const SEQ: Table<Seq> = Table::new("seq");

/// The topic that changes with every other.
pub(super) const ANYTHING: &str = "anything";

/// What the core holds only in memory.
pub(super) struct Live {
    pub(super) setup: Setup,
    pub(super) config: Config,
    /// Why the file is not what `config` holds.
    pub(super) config_error: Option<Error>,
    pub(super) epoch: u64,
    pub(super) links: Links,
    /// Where each WSL distro has the Windows drives.
    pub(super) drives: BTreeMap<MachineId, String>,
    pub(super) door: Door,
    pub(super) github: Github,
    pub(super) waits: Waits,
    pub(super) traffic: Traffic,
    pub(super) agenda: Agenda,
    pub(super) unstored: Unstored,
    pub(super) sweep: Option<Sweep>,
    /// How often [`ANYTHING`] has changed.
    pub(super) changes: u64,
    minted: u64,
}

impl Live {
    pub(super) fn new(setup: Setup, epoch: u64) -> Self {
        Self {
            config: setup.config.clone(),
            config_error: None,
            setup,
            epoch,
            links: Links::default(),
            drives: BTreeMap::new(),
            door: Door::default(),
            github: Github::default(),
            waits: Waits::default(),
            traffic: Traffic::default(),
            agenda: Agenda::default(),
            unstored: Unstored::new(),
            sweep: None,
            changes: 0,
            minted: 0,
        }
    }
}

/// The handling of one input. Writes and outputs stand or fall together, by [`Cx::keep`] or
/// [`Cx::discard`].
pub(super) struct Cx<'a, 't> {
    pub(super) tx: &'a mut Tx<'t>,
    pub(super) now: Time,
    pub(super) live: &'a mut Live,
    out: &'a mut Vec<Output>,
    kept_outputs: usize,
    kept_urgent: usize,
    /// The ids of what has changed, for the calls that wait on them.
    changed: BTreeSet<String>,
    /// Actors with new mail, which wakes an agent only if no call has taken it meanwhile.
    mailed: BTreeSet<ActorId>,
    kept_mailed: BTreeSet<ActorId>,
    /// Mail for which a wake command is due, unless a call takes it meanwhile.
    urgent: Vec<(ActorId, Slot)>,
    /// Waits for mail that a newer one has replaced.
    replaced: Vec<Ticket>,
    /// Outputs that must follow the reply of the call that caused them.
    last: Vec<Output>,
}

impl<'a, 't> Cx<'a, 't> {
    pub(super) fn new(tx: &'a mut Tx<'t>, now: Time, live: &'a mut Live, out: &'a mut Vec<Output>) -> Self {
        tx.keep();
        Self {
            tx,
            now,
            live,
            kept_outputs: out.len(),
            kept_urgent: 0,
            out,
            changed: BTreeSet::new(),
            mailed: BTreeSet::new(),
            kept_mailed: BTreeSet::new(),
            urgent: Vec::new(),
            replaced: Vec::new(),
            last: Vec::new(),
        }
    }

    pub(super) fn keep(&mut self) {
        self.tx.keep();
        (self.kept_outputs, self.kept_urgent) = (self.out.len(), self.urgent.len());
        self.kept_mailed.clone_from(&self.mailed);
    }

    pub(super) fn discard(&mut self) {
        self.tx.discard();
        self.out.truncate(self.kept_outputs);
        self.urgent.truncate(self.kept_urgent);
        self.mailed.clone_from(&self.kept_mailed);
    }

    pub(super) fn output(&mut self, output: Output) {
        self.out.push(output);
    }

    pub(super) fn send(&mut self, link: LinkId, message: Down) {
        self.output(Output::Down { link, message });
    }

    pub(super) fn finally(&mut self, output: Output) {
        self.last.push(output);
    }

    pub(super) fn finish(&mut self) {
        self.out.append(&mut self.last);
    }

    pub(super) fn mail_came(&mut self, reader: ActorId) {
        self.mailed.insert(reader);
    }

    pub(super) fn next_mailed(&mut self) -> Option<ActorId> {
        self.mailed.pop_first()
    }

    pub(super) fn needs_action(&mut self, reader: ActorId, slot: Slot) {
        self.urgent.push((reader, slot));
    }

    pub(super) fn next_urgent(&mut self) -> Option<(ActorId, Slot)> {
        self.urgent.pop()
    }

    pub(super) fn replace_wait(&mut self, older: Ticket) {
        self.replaced.push(older);
    }

    pub(super) fn next_replaced(&mut self) -> Option<Ticket> {
        self.replaced.pop()
    }

    pub(super) fn changed(&mut self, topic: impl Display) {
        self.live.changes += 1;
        self.changed.extend([topic.to_string(), ANYTHING.to_owned()]);
    }

    pub(super) fn next_change(&mut self) -> Option<String> {
        self.changed.pop_first()
    }

    pub(super) fn last_seq(&self) -> Result<Seq> {
        Ok(SEQ.get(self.tx, "")?.unwrap_or_default())
    }

    pub(super) fn next_seq(&mut self) -> Result<Seq> {
        let seq = Seq(self.last_seq()?.0 + 1);
        SEQ.put(self.tx, "", &seq);
        Ok(seq)
    }

    /// Bits for an id, which no earlier id gives away.
    pub(super) fn random(&mut self) -> u128 {
        self.live.minted += 1;
        let hash = Sha256::new_with_prefix(self.live.setup.seed).chain_update(self.live.minted.to_be_bytes());
        hash.finalize().iter().take(16).fold(0, |bits, byte| bits << 8 | u128::from(*byte))
    }
}

/// A short, key-safe stand-in for text from outside.
pub(super) fn digest(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0xff]));
    hex::encode(&hash.finalize()[..16])
}

/// The first `most` characters of `text`, and an ellipsis if there are more.
pub(super) fn clipped(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The start of `text` as one line.
pub(super) fn one_line(text: &str, most: usize) -> String {
    clipped(&text.split_whitespace().take(most).collect::<Vec<_>>().join(" "), most)
}
