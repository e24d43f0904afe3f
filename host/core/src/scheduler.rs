//! What the host does unasked: starts that wait, fallbacks, releases, a run's budget, and word of stalls.

pub(crate) mod again;
pub(crate) mod agenda;
pub(crate) mod progress;
pub(crate) mod queue;
pub(crate) mod release;
mod run_budgets;
pub(crate) mod stalls;
mod takeover;
pub(crate) mod timers;
