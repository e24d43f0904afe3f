//! The host's end of its links: a [`Link`] serves one of any kind, [`Dialler`] keeps machines
//! linked, and teammates' machines dial in at the [`TeamListener`].

mod dialler;
mod link;
mod listener;
mod supervisor;

pub(crate) use self::dialler::Dialler;
pub(crate) use self::link::Link;
pub(crate) use self::listener::TeamListener;
