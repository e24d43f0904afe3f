//! Dispatches, from the choice of a folder and the start of a process to the report.

pub(crate) mod approvals;
pub(crate) mod budgets;
pub(crate) mod capacity;
pub(crate) mod continuing;
pub(crate) mod environments;
pub(crate) mod evidence;
pub(crate) mod fallback;
pub(crate) mod hints;
pub(crate) mod launching;
pub(crate) mod lifecycle;
pub(crate) mod moving;
pub(crate) mod pauses;
pub(crate) mod placement;
pub(crate) mod quotas;
pub(crate) mod recorded;
pub(crate) mod reports;
pub(crate) mod reviews;
pub(crate) mod rounds;
pub(crate) mod start;
#[cfg(test)]
mod tests;
pub(crate) mod view;
pub(crate) mod workplace;
