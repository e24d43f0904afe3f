//! Reading and writing each kind of record, with the upkeep of its indexes.

pub(crate) mod accounts;
pub(crate) mod actors;
pub(crate) mod dispatches;
pub(crate) mod events;
pub(crate) mod landings;
pub(crate) mod launches;
pub(crate) mod links;
pub(crate) mod machines;
pub(crate) mod members;
pub(crate) mod moves;
pub(crate) mod orders;
pub(crate) mod runs;
pub(crate) mod tasks;

pub(crate) use self::events::Cause;
pub(crate) use self::links::Links;
