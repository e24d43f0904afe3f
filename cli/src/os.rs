//! What differs between operating systems.

pub(crate) mod screen;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use self::unix::*;
#[cfg(windows)]
pub(crate) use self::windows::*;

pub(crate) enum Signal {
    Resized,
    /// Asks this process to end, with the status that a shell would report.
    End(u8),
}
