//! One launched process, as its relay and its keeper both see it: its folder, its logs, its children, and
//! what the two say to each other.

pub(super) mod folder;
pub(super) mod lock;
pub(super) mod log;
pub(super) mod output;
pub(super) mod plain;
pub(super) mod protocol;
pub(super) mod tree;

pub(crate) use self::folder::{Folder, Process, State};
pub(crate) use self::protocol::{AgentPlan, CliAccess, Decision, Link, Plan, TerminalPlan, Wiring};
