//! Every rule of the host, with no I/O and no clock: [`Core`] takes an [`Input`], a transaction
//! and the time, and gives [`Output`]s.

mod io;

pub use io::{Attendance, Input, LinkId, Output, Route, Setup, Ticket, Transport};

use towline_proto::{Result, Time};

use crate::store::Tx;

pub struct Core {}

impl Core {
    /// Makes an empty store ready, or checks and migrates a used one, and starts dialling.
    pub fn open(_tx: &mut Tx, _now: Time, _setup: Setup, _out: &mut Vec<Output>) -> Result<Self> {
        todo!()
    }

    /// If the group then fails to commit, this core is ahead of its store and must be dropped.
    pub fn handle(&mut self, _tx: &mut Tx, _now: Time, _input: Input, _out: &mut Vec<Output>) {
        todo!()
    }

    /// When to give [`Input::Tick`].
    pub fn deadline(&self) -> Option<Time> {
        todo!()
    }
}
