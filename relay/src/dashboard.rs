//! The relay's side of the dashboard: a process to live in, and a word on who may ask for it.

use crate::Home;
use crate::prelude::*;

/// A web server that is a caller like any other, and so is built above this crate. Its methods block.
pub trait Dashboard: Sync {
    /// Listens again, if it was listening when the last relay of this home ended.
    fn resume(&self, home: &Home) -> Result<()>;

    /// A request of `towline dashboard`, from a process that belongs to no restricted launch.
    fn obey(&self, home: &Home, request: Value) -> Result<Value>;

    /// Such as `http://127.0.0.1:7420`, while it listens.
    fn address(&self) -> Option<String>;

    /// Frees its port for the next relay.
    fn close(&self);
}
