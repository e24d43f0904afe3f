//! The host's end of its links: a [`Link`] serves one of any kind, [`Dialler`] keeps machines
//! linked, and teammates' machines dial in at the [`TeamListener`].

mod dialler;
mod door;
mod link;
mod supervisor;

pub(crate) use dialler::Dialler;
pub(crate) use door::TeamListener;
pub(crate) use link::Link;
