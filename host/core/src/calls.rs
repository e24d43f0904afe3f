//! The shapes of a verb's rule, and what a call leaves: its receipt, or its place among those that wait.

pub(crate) mod receipts;
pub(crate) mod rule;
pub(crate) mod waits;

pub(crate) use self::rule::{Awaiting, Flow, Next, Rule, Step, Wakeup};
pub(crate) use self::waits::Waits;
