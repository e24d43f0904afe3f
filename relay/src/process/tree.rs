//! Finding and ending every process of a launch.

mod common;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub(crate) use self::common::Tree;
#[cfg(unix)]
pub(crate) use self::unix::descends;
#[cfg(windows)]
pub(crate) use self::windows::descends;
