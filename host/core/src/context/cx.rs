//! The handling of one input.

use std::collections::BTreeSet;
use std::fmt::Display;

use sha2::{Digest, Sha256};
use towline_proto::config::Config;
use towline_proto::link::Down;
use towline_proto::{Error, Result, Time};

use super::effects::Effects;
use super::io::{LinkId, Output, Setup, Ticket};
use super::memory::{Kept, Memory};
use crate::kv::{Only, Seq, Tx};
use crate::model::{ActorId, Slot};
use crate::tables::SEQ;

/// The topic that changes with every other.
pub(crate) const ANYTHING: &str = "anything";

/// What the core holds only in memory.
#[derive(Clone)]
pub(crate) struct HostState {
    pub(crate) setup: Setup,
    pub(crate) config: Config,
    /// Why the file is not what `config` holds.
    pub(crate) config_error: Option<Error>,
    pub(crate) epoch: u64,
    /// That of the last restore, or else the first. What was queued in another may have been done since the backup.
    pub(crate) restore_epoch: u64,
    pub(crate) effects: Effects,
    pub(crate) memory: Memory,
    /// How often [`ANYTHING`] has changed.
    pub(crate) changes: u64,
    /// How much a listing may read before it becomes a [`Reading`](crate::Reading). With none, none does.
    pub(crate) read_allowance: Option<usize>,
    minted: u64,
}

impl HostState {
    pub(crate) fn new(setup: Setup, epoch: u64, moves: u64) -> Self {
        let restore_epoch = epoch.saturating_sub(moves);
        let (config, effects, memory) = (setup.config.clone(), Effects::default(), Memory::default());
        Self {
            setup,
            config,
            config_error: None,
            epoch,
            restore_epoch,
            effects,
            memory,
            changes: 0,
            read_allowance: None,
            minted: 0,
        }
    }
}

/// The handling of one input. Writes and outputs stand or fall together, by [`Cx::keep`] or
/// [`Cx::discard`].
pub(crate) struct Cx<'a, 't> {
    pub(crate) tx: &'a mut Tx<'t>,
    pub(crate) now: Time,
    pub(crate) host: &'a mut HostState,
    out: &'a mut Vec<Output>,
    kept_outputs: usize,
    kept_urgent: usize,
    /// The ids of what has changed, for the calls that wait on them.
    pub(crate) changed: BTreeSet<String>,
    /// Actors with new mail, which wakes an agent only if no call has taken it meanwhile.
    pub(crate) mailed: BTreeSet<ActorId>,
    kept_mailed: BTreeSet<ActorId>,
    /// Mail for which a wake command is due, unless a call takes it meanwhile.
    pub(crate) urgent: Vec<(ActorId, Slot)>,
    /// Waits for mail that a newer one has replaced.
    pub(crate) replaced: Vec<Ticket>,
    /// Outputs that must follow the reply of the call that caused them.
    pub(crate) last: Vec<Output>,
}

impl<'a, 't> Cx<'a, 't> {
    pub(crate) fn new(
        tx: &'a mut Tx<'t>,
        now: Time,
        host: &'a mut HostState,
        out: &'a mut Vec<Output>,
    ) -> Self {
        tx.keep();
        Self {
            tx,
            now,
            host,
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

    pub(crate) fn keep(&mut self) {
        self.tx.keep();
        (self.kept_outputs, self.kept_urgent) = (self.out.len(), self.urgent.len());
        self.kept_mailed.clone_from(&self.mailed);
    }

    pub(crate) fn discard(&mut self) {
        self.tx.discard();
        self.out.truncate(self.kept_outputs);
        self.urgent.truncate(self.kept_urgent);
        self.mailed.clone_from(&self.kept_mailed);
    }

    /// What a room keeps between inputs. No refusal takes a change to it back.
    pub(crate) fn memory<T: Kept>(&self) -> &T {
        self.host.memory.get()
    }

    pub(crate) fn memory_mut<T: Kept>(&mut self) -> &mut T {
        self.host.memory.get_mut()
    }

    pub(crate) fn output(&mut self, output: Output) {
        self.out.push(output);
    }

    pub(crate) fn send(&mut self, link: LinkId, message: Down) {
        self.output(Output::Down { link, message });
    }

    pub(crate) fn finish(&mut self) {
        self.out.append(&mut self.last);
    }

    pub(crate) fn changed(&mut self, topic: impl Display) {
        self.host.changes += 1;
        self.changed.extend([topic.to_string(), ANYTHING.to_owned()]);
    }

    pub(crate) fn last_seq(&self) -> Result<Seq> {
        Ok(SEQ.get(self.tx, Only)?.unwrap_or_default())
    }

    pub(crate) fn next_seq(&mut self) -> Result<Seq> {
        let seq = Seq(self.last_seq()?.0 + 1);
        SEQ.put(self.tx, Only, &seq);
        Ok(seq)
    }

    /// Bits for an id, which no earlier id gives away.
    pub(crate) fn random(&mut self) -> u128 {
        self.host.minted += 1;
        let hash = Sha256::new_with_prefix(self.host.setup.seed).chain_update(self.host.minted.to_be_bytes());
        hash.finalize().iter().take(16).fold(0, |bits, byte| bits << 8 | u128::from(*byte))
    }
}
