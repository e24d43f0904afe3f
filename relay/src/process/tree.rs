//! Finding and ending every process of a launch.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use self::unix::{Tree, descends};
#[cfg(windows)]
pub(crate) use self::windows::{Tree, descends};
