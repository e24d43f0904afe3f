//! The stored records and their states. A method here reads nothing but its own record.

mod actor;
mod dispatch;
mod event;
mod github;
mod host;
mod launch;
mod machine;
mod mail;
mod member;
mod progress;
mod receipt;
mod repo;
mod run;
mod start;
mod task;
mod text;

pub(crate) use self::actor::*;
pub(crate) use self::dispatch::*;
pub(crate) use self::event::*;
pub(crate) use self::host::*;
pub(crate) use self::launch::*;
pub(crate) use self::mail::*;
pub(crate) use self::member::*;
pub(crate) use self::progress::*;
pub(crate) use self::receipt::*;
pub(crate) use self::repo::*;
pub(crate) use self::run::*;
pub(crate) use self::start::*;
pub(crate) use self::task::*;
pub(crate) use self::text::*;
pub use self::{github::*, machine::*};
