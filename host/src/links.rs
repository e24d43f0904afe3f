//! The host's end of its links: a [`Link`] serves one of any kind, and [`Dialler`] keeps machines linked.

mod dialler;
mod link;
mod pace;
mod supervisor;

pub(crate) use dialler::Dialler;
pub(crate) use link::Link;
