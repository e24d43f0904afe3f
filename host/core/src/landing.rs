//! The merge queue. Each branch takes one task at a time: the result is merged onto its tip, that very commit is
//! checked, and the branch moves to it only if it has not moved meanwhile. A review comes before all that. For a pull
//! request, the commit is pushed to a branch of the task's own instead.

pub(crate) mod cleaning;
pub(crate) mod dependencies;
pub(crate) mod description;
pub(crate) mod driver;
mod message;
pub(crate) mod queue;
pub(crate) mod repair;
pub(crate) mod reviewing;
mod steps;
