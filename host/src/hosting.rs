//! Hosting as a role, which one machine holds at a time. `docs/internals/hosting.md` has the reasons.

pub(crate) mod announcing;
mod checks;
mod copying;
pub(crate) mod database;
mod files;
pub(crate) mod incoming;
pub(crate) mod jobs;
mod protocol;
pub(crate) mod receiving;
mod role;
pub(crate) mod seeking;
pub(crate) mod standby;

pub(crate) use self::role::Role;
